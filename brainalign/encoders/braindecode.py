"""Any of braindecode's models as an encoder, new or pretrained."""

import inspect
import json
import logging
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from brainalign._utils.files import absolute
from brainalign.encoders.base import Encoder
from brainalign.errors import UserError, import_extra, listing, reading, suggestion
from brainalign.registry import register
from brainalign.spec import DataSpec

log = logging.getLogger(__name__)

# The data give these, whatever a published model had.
_OF_THE_DATA = ("n_outputs", "n_chans", "chs_info", "n_times", "input_window_seconds", "sfreq")
_HEAD = "final_layer"


@register
class Braindecode(Encoder):
    """A model from braindecode, whose class scores serve as the embedding. Needs that extra.

    Args:
        model: Its class name in braindecode.models.
        options: Its own arguments, apart from the sizes and the channels.
        pretrained: A repository on Hugging Face or a folder, with config.json and
            model.safetensors. The final layer starts anew.
        frozen: Keep the published weights as they are.
        published: That config.json's settings. A checkpoint fills this in, to need no download.
    """

    def __init__(
        self,
        spec: DataSpec,
        model: str = "EEGNet",
        options: dict[str, Any] | None = None,
        pretrained: str | None = None,
        frozen: bool = False,
        published: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        known = import_extra("braindecode.models.util", "braindecode").models_dict
        if model not in known:
            raise UserError(f"braindecode has no model {model}. {suggestion(model, known)}")
        if frozen and not pretrained:
            raise UserError("Braindecode: frozen needs pretrained weights.")
        self._pretrained, self._frozen, self._published = pretrained, frozen, published
        self._fixed_parts: list[nn.Module] = []
        if pretrained and published is None:
            self._published = self._published_settings(spec, known[model])
        sizes = {"n_chans": spec.n_chans, "n_times": spec.n_times, "sfreq": spec.sfreq}
        settings = _with_layers(known[model], (self._published or {}) | (options or {}))
        try:
            self.model = known[model](
                n_outputs=spec.embed_dim, **sizes, **{"chs_info": _sensors(spec)} | settings
            )
            # LaBraM takes the channels' names with each batch.
            takes_names = "ch_names" in inspect.signature(self.model.forward).parameters
            self._names = {"ch_names": list(spec.channels)} if takes_names else {}
            with torch.no_grad():
                blank = torch.zeros(2, spec.n_chans, spec.n_times)
                shape = self.model.eval()(blank, **self._names).shape
            if shape != (2, spec.embed_dim):
                raise ValueError(f"it gives outputs of the shape {tuple(shape[1:])}")
        except (AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(
                f"braindecode's {model} does not work on {spec.n_chans} channels x {spec.n_times} "
                f"samples: {str(error).strip().partition(chr(10))[0]}\n"
                "The window may be too short, or --model.encoder.options wrong."
            ) from error
        self.model.train()

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.model(signals, **self._names)

    def load_pretrained(self) -> None:
        if not self._pretrained:
            return
        from safetensors.torch import load_file

        with reading(path := self._file("model.safetensors"), "model weights"):
            theirs = load_file(path)
        ours = {name: each for name, each in self.model.state_dict().items() if _HEAD not in name}
        fitting = {n: theirs[n] for n in ours if n in theirs and theirs[n].shape == ours[n].shape}
        fresh = [name for name in ours if name not in fitting]
        if 2 * sum(map(torch.numel, fitting.values())) <= sum(map(torch.numel, ours.values())):
            raise UserError(
                f"Braindecode: most of {self._pretrained} does not fit this model and these data: "
                f"{listing(fresh, limit=3)}.\nCheck the model, the channels and the window."
            )
        self.model.load_state_dict(fitting, strict=False)
        if fresh:
            log.warning("These do not fit the data, and start anew: %s", listing(fresh, limit=8))
        if self._frozen:
            for name, weight in self.model.named_parameters():
                weight.requires_grad_(weight.requires_grad and name not in fitting)
            self._fixed_parts = [
                part
                for name, part in self.model.named_modules()
                if f"{name}.running_mean" in fitting
            ]
            self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        """A frozen model's BatchNorm keeps its published statistics."""
        super().train(mode)
        for part in self._fixed_parts:
            part.eval()
        return self

    def resolved_options(self) -> dict[str, Any]:
        return {"published": self._published}

    def _file(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        source = str(self._pretrained)
        if absolute(source).is_dir():
            return absolute(source) / name
        try:
            return Path(hf_hub_download(source, name))
        except (OSError, ValueError) as error:
            raise UserError(
                f"Braindecode: {source} is not a folder, and its {name} could not be fetched from "
                "huggingface.co."
            ) from error

    def _published_settings(self, spec: DataSpec, cls: type) -> dict[str, Any]:
        with reading(path := self._file("config.json"), "a model's settings"):
            config = json.loads(path.read_bytes())
            names = [channel["ch_name"] for channel in config.get("chs_info") or []]
        if (rate := config.get("sfreq")) and rate != spec.sfreq:
            raise UserError(
                f"{self._pretrained} was trained at {rate:g} Hz. Set --data.rate to that."
            )
        # With as many channels, its spatial weights would fit, and land on the wrong ones.
        theirs, ours = ([name.casefold() for name in side] for side in (names, spec.channels))
        if len(theirs) == len(ours) and theirs != ours:
            raise UserError(
                f"{self._pretrained} was trained on other channels, or in another order. "
                f"Set --data.channels to: {listing(names, limit=128)}."
            )
        taken = inspect.signature(cls).parameters.keys() - _OF_THE_DATA
        return {name: value for name, value in config.items() if name in taken}


def _with_layers(cls: type, settings: dict[str, Any]) -> dict[str, Any]:
    """Settings name layers such as the activation. Nothing is imported for them."""
    found, known = (
        dict(settings),
        vars(import_extra("braindecode.modules", "braindecode")) | vars(nn),
    )
    for name, parameter in inspect.signature(cls).parameters.items():
        if isinstance(parameter.default, type) and isinstance(settings.get(name), str):
            found[name] = known.get(settings[name].rpartition(".")[2])
            if not (isinstance(found[name], type) and issubclass(found[name], nn.Module)):
                raise UserError(f"{settings[name]} is no layer of torch's or of braindecode's.")
    return found


def _sensors(spec: DataSpec) -> list[dict[str, Any]]:
    """The channels' names, with the standard positions of those in the 10-05 system."""
    import mne

    info = mne.create_info(list(spec.channels), spec.sfreq, "eeg")
    return info.set_montage("spherical_1005", False, on_missing="ignore", verbose="error")["chs"]

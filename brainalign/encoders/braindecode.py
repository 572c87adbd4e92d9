"""Any of braindecode's models as an encoder."""

from typing import Any

import torch
from torch import Tensor

from brainalign.encoders.base import Encoder
from brainalign.errors import UserError, import_extra, suggestion
from brainalign.registry import register
from brainalign.spec import DataSpec


@register
class Braindecode(Encoder):
    """A model from braindecode, whose class scores serve as the embedding. Needs that extra.

    Args:
        model: Its class name in braindecode.models.
        options: Its own arguments, apart from the sizes.
    """

    def __init__(
        self, spec: DataSpec, model: str = "EEGNet", options: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        known = import_extra("braindecode.models.util", "braindecode").models_dict
        if model not in known:
            raise UserError(f"braindecode has no model {model}. {suggestion(model, known)}")
        sizes = {"n_chans": spec.n_chans, "n_times": spec.n_times, "sfreq": spec.sfreq}
        try:
            self.model = known[model](n_outputs=spec.embed_dim, **sizes, **options or {})
            with torch.no_grad():
                shape = self.model.eval()(torch.zeros(2, spec.n_chans, spec.n_times)).shape
            if shape != (2, spec.embed_dim):
                raise ValueError(f"it gives outputs of the shape {tuple(shape[1:])}")
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(
                f"braindecode's {model} does not work on {spec.n_chans} channels x {spec.n_times} "
                f"samples: {str(error).strip().partition(chr(10))[0]}\n"
                "The window may be too short, or --model.encoder.options wrong."
            ) from error
        self.model.train()

    def forward(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.model(signals)

"""Backbones whose weights are one file: fetched by name, or the user's own."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from brainalign._utils.checksums import stamps
from brainalign._utils.files import absolute, default_cache_dir, digest, file_digest, follow_umask
from brainalign._utils.pickles import OMEGACONF_STAND_INS, TorchScriptError, read_tensors
from brainalign._utils.progress import is_watched
from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.errors import UserError, listing, reading
from brainalign.vision.backbone import Backbone


class Pretrained(Backbone):
    def __init__(self, weights: str | None) -> None:
        self.weights = absolute(weights) if weights else None

    @abstractmethod
    def download(self) -> str:
        """The path of the published weights, fetched if need be."""

    @property
    def published_file(self) -> str:
        """Say where a user finds the weights in a form that can be read."""
        return "a safetensors file or a state dictionary of them"

    def resolved_options(self) -> dict[str, Any]:
        return {"weights": self.weights and str(self.weights)}

    def fingerprint(self) -> str:
        stored = self.weights_file.resolve()
        content = _digest_of_weights(stored, *stamps([stored]))
        # The hub's cache names each large file by its digest.
        if (
            not self.weights
            and re.fullmatch("[0-9a-f]{64}", stored.name)
            and stored.name != content
        ):
            raise UserError(f"{stored} is damaged. Delete it, and {self.name} is fetched again.")
        return digest([type(self).__name__, self.recipe_options() | {"weights": content}])

    @cached_property
    def weights_file(self) -> Path:
        if self.weights and not self.weights.is_file():
            raise UserError(f"--data.backbone.weights: {self.weights} is not a file.")
        try:
            return self.weights or Path(self.download())
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"The weights of {self.name} could not be fetched.\nOn a machine that is offline, "
                "name a file of them with --data.backbone.weights, or pass --data.features."
            ) from error

    def read_weights(self, prefix: str = "") -> dict[str, Tensor]:
        """The tensors whose names begin with `prefix`, under the rest of their names."""
        from safetensors import safe_open

        path = self.weights_file
        with reading(path, "model weights"):
            with path.open("rb") as file:
                # By content, since the hub's cache stores files under their digests.
                is_safetensors = file.read(9)[8:] == b"{"
            if is_safetensors:
                with safe_open(path, "pt") as stored:
                    names = [name for name in list(stored.keys()) if name.startswith(prefix)]
                    return {name.removeprefix(prefix): stored.get_tensor(name) for name in names}
            try:
                content = read_tensors(path, "model weights", OMEGACONF_STAND_INS)
            except TorchScriptError as error:
                raise UserError(
                    f"{error}\nGive --data.backbone.weights {self.published_file}."
                ) from error
            state = content.get("model") or content.get("state_dict") or content
            state = {name.removeprefix("module."): tensor for name, tensor in state.items()}
        return {
            n.removeprefix(prefix): tensor for n, tensor in state.items() if n.startswith(prefix)
        }

    def fill(self, network: nn.Module, weights: dict[str, Tensor]) -> None:
        """Load weights that must fit exactly."""
        ours = {name: tensor.shape for name, tensor in network.state_dict().items()}
        theirs = {name: tensor.shape for name, tensor in weights.items()}
        wrong = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
        if wrong := [name for name in wrong if not name.endswith("num_batches_tracked")]:
            raise UserError(
                f"{self.weights_file} does not hold weights of {self.name}. Missing, extra or of "
                f"another shape: {listing(wrong, limit=3)}."
            )
        network.load_state_dict(weights, strict=False)


@lru_cache(maxsize=16)
def _digest_of_weights(path: Path, stamp: tuple[str, int, int, int]) -> str:
    """Digest each version of a file once, since every split and view asks for it."""
    return file_digest(path)


def fetch_weights(url: str) -> str:
    """The path of a file that is not on the hub, fetched into our cache if need be."""
    import pooch

    name, folder = url.rpartition("/")[2], default_cache_dir() / "weights"
    if not (folder / name).is_file():
        follow_umask(Path(pooch.retrieve(url, None, name, folder, progressbar=is_watched())))
    return str(folder / name)


def with_preprocessing(
    network: nn.Module, mean: Sequence[float], std: Sequence[float], size: int | Sequence[int]
) -> nn.Module:
    """Put a model's own input size and pixel statistics in front of it."""
    from torchvision.transforms import InterpolationMode, Normalize, Resize

    size = (size, size) if isinstance(size, int) else tuple(size)
    resize = [] if size == (IMAGE_SIZE, IMAGE_SIZE) else [Resize(size, InterpolationMode.BICUBIC)]
    return nn.Sequential(*resize, Normalize(mean, std), network)

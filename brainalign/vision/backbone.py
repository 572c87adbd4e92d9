"""What every vision backbone offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from brainalign._utils.files import digest
from brainalign._utils.networks import weights_digest
from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.errors import UserError
from brainalign.registry import Plugin, to_recipe


class Tap(NamedTuple):
    """Where inside a network features are taken, and how."""

    layer: int
    # class, mean, or a grid's rows and columns.
    pooling: str | tuple[int, int]


class Layer(NamedTuple):
    """A layer's maps (batch, width, rows, columns), and any class token (batch, width)."""

    maps: Tensor
    token: Tensor | None


class Backbone(Plugin, ABC):
    """A frozen image model. Its constructor only notes options: `load` does the work."""

    kind = "backbone"
    # Whether it may run in 16 bits, where a comparison with float32 shows that its features hold.
    # A subclass that adds methods must say so again.
    tunable = False

    @property
    def cpu_batch_size(self) -> int:
        """The number of images that a CPU embeds at once. A small batch fits its fast memory."""
        return 8

    @property
    def name(self) -> str:
        """What folders of ready features call this model."""
        return type(self).__name__

    @abstractmethod
    def load(self) -> nn.Module:
        """A network from RGB images (batch, 3, 224, 224) in 0 to 1, to features (batch, width)."""

    def load_text(self, device: torch.device) -> Callable[[list[str]], Tensor]:
        """A function from sentences to their features (sentences, width), for `Text` views."""
        raise UserError(
            f"Text: {self.name} has no text tower. Give the view a backbone that has, as OpenCLIP."
        )

    def layers(
        self, network: Any, images: Tensor, numbers: list[int], with_output: bool
    ) -> tuple[list[Layer], Any]:
        """Return these layers in rising order, and if asked the output, from one pass."""
        raise UserError(f"Layers: {self.name} gives only its final embedding.")

    def tap(self, network: nn.Module, images: Tensor, taps: list[Tap | None]) -> list[Tensor]:
        """Features (batch, width) for each tap. None stands for the final embedding."""
        numbers = sorted({tap.layer for tap in taps if tap})
        if not numbers:
            return [network(images)] * len(taps)
        try:
            layers, output = self.layers(network, images, numbers, None in taps)
        except AssertionError as error:
            raise UserError(f"Layers: {self.name} has no layer {numbers[-1]}: {error}") from error
        by_number = dict(zip(numbers, layers, strict=True))
        return [self._pooled(by_number[tap.layer], tap.pooling) if tap else output for tap in taps]

    def _pooled(self, layer: Layer, pooling: str | tuple[int, int]) -> Tensor:
        if isinstance(pooling, tuple):
            rows, columns = layer.maps.shape[-2:]
            if pooling[0] > rows or pooling[1] > columns:
                raise UserError(
                    f"Layers: a layer of {self.name} has only {rows} x {columns} positions. "
                    "Set pooling to a smaller grid."
                )
            return nn.functional.adaptive_avg_pool2d(layer.maps.float(), pooling).flatten(1)
        if pooling == "mean":
            return layer.maps.float().flatten(2).mean(2)
        if layer.token is None:
            raise UserError(f"Layers: {self.name} has no class token. Set pooling to mean.")
        return layer.token

    def fingerprint(self) -> str:
        """Identifies the options, the weights and the output. Override it if loading is slow."""
        network = self.load().eval()
        probe = torch.rand(1, 3, IMAGE_SIZE, IMAGE_SIZE, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            output = network(probe).half()
        return digest([to_recipe(self), weights_digest(network, output)])

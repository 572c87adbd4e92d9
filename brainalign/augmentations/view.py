"""What every image view offers, and the two that change nothing."""

import hashlib
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from brainalign.errors import UserError
from brainalign.files import digest
from brainalign.registry import Plugin, register, to_recipe

IMAGE_SIZE = 224


class View(Plugin, ABC):
    """An image view."""

    kind = "view"

    @abstractmethod
    def apply(self, images: Tensor) -> Tensor:
        """Transform RGB images (batch, 3, 224, 224), float32 grey levels from 0 to 255."""

    @property
    def name(self) -> str:
        """The name of this view's array in a file of ready features."""
        return type(self).__name__

    def __call__(self, images: Tensor) -> Tensor:
        """The view of uint8 images (batch, 3, 224, 224), as uint8.

        The rounding matters: CLIP tells a smooth gradient from an 8-bit one.
        """
        return self.apply(images.float()).round().clamp(0, 255).to(torch.uint8)

    def fingerprint(self) -> str:
        """Identifies the view by its options and its output, so that edited code is noticed."""
        probe = torch.randint(
            256,
            (1, 3, IMAGE_SIZE, IMAGE_SIZE),
            dtype=torch.uint8,
            generator=torch.Generator().manual_seed(0),
        )
        return digest([to_recipe(self), hashlib.sha256(self(probe).numpy().tobytes()).hexdigest()])


@register
class Original(View):
    """The image as it is."""

    @property
    def name(self) -> str:
        return "original"

    def apply(self, images: Tensor) -> Tensor:
        return images


@register
class Stored(View):
    """Features that were computed elsewhere, taken by name from --data.features.

    Args:
        name: The array in the .npz file, or the sub-folder in NeuroBridge's feature folder.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def apply(self, images: Tensor) -> Tensor:
        raise UserError(f"The view {self.name} cannot be computed. Pass it with --data.features.")

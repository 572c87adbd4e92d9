"""What every image view offers, and those that change no pixels."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from brainalign._utils.files import digest
from brainalign.errors import UserError
from brainalign.registry import Plugin, register, to_recipe

IMAGE_SIZE = 224


class View(Plugin, ABC):
    """An image view."""

    kind = "view"
    # The side of the images that `apply` gets. It always returns 224.
    input_size = IMAGE_SIZE
    # Its features are (channels, cells) flattened, with this many cells of a grid over the image.
    n_cells = 1

    @abstractmethod
    def apply(self, images: Tensor) -> Tensor:
        """Transform RGB images (batch, 3, 224, 224), float32 grey levels from 0 to 255."""

    @property
    def name(self) -> str:
        """The name of this view's array in a file of ready features."""
        return type(self).__name__

    def parts(self) -> list["View"]:
        """The views that a backbone has to see for this one."""
        return [self]

    def members(self) -> list["View"]:
        """The views whose features `combine` takes. A plain view has none."""
        return [] if (parts := self.parts()) == [self] else parts

    def combine(self, features: list[np.ndarray]) -> np.ndarray:
        """Its members' features (images, width) to this view's."""
        return np.mean(features, axis=0)

    def __call__(self, images: Tensor) -> Tensor:
        """The view of uint8 images (batch, 3, 224, 224), as uint8.

        The rounding matters: CLIP tells a smooth gradient from an 8-bit one.
        """
        return self.apply(images.float()).round().clamp(0, 255).to(torch.uint8)

    def fingerprint(self) -> str:
        """Identifies the view by its options and its output, so that edited code is noticed."""
        probe = torch.randint(
            256,
            (1, 3, self.input_size, self.input_size),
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
        name: The array in the .npz file, or the sub-folder of NeuroBridge's feature folder.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def apply(self, images: Tensor) -> Tensor:
        raise UserError(f"The view {self.name} cannot be computed. Pass it with --data.features.")


class _SeveralViews(View):
    """Made of other views' features.

    Args:
        views: Those views.
    """

    def __init__(self, views: list[View]) -> None:
        if not views:
            raise UserError(f"{type(self).__name__} needs at least one view.")
        self.views = views

    def parts(self) -> list[View]:
        return [part for view in self.views for part in view.parts()]

    def apply(self, images: Tensor) -> Tensor:
        raise TypeError(
            f"{type(self).__name__} joins features, and has no pixels. Apply its parts."
        )


@register
class MeanOfViews(_SeveralViews):
    """The mean of several views' features, as in NeuroBridge."""

    @property
    def name(self) -> str:
        return "+".join(view.name for view in self.parts())


@register
class Stack(_SeveralViews):
    """Several views' features side by side, for --model.mixer to weigh."""

    @property
    def name(self) -> str:
        return f"stack of {', '.join(view.name for view in self.views)}"

    def members(self) -> list[View]:
        return self.views

    def combine(self, features: list[np.ndarray]) -> np.ndarray:
        return stacked(features)


def assembled(
    view: View, fetch: Callable[[View], np.ndarray], stored: Collection[str] = ()
) -> np.ndarray:
    """A view's features: fetched if it is plain or `stored` names it, else made of its members'."""
    if view.name in stored or not (members := view.members()):
        return fetch(view)
    features = [assembled(member, fetch, stored) for member in members]
    if len(widths := {rows.shape[-1] for rows in features}) > 1:
        raise UserError(
            f"--data.views: {view.name} joins features of the widths {sorted(widths)}.\n"
            "Give each width a role of its own."
        )
    return view.combine(features)


def stacked(features: list[np.ndarray]) -> np.ndarray:
    """Features (images, width), or stacks of them, as one stack (images, depth, width)."""
    return np.concatenate([rows.reshape(len(rows), -1, rows.shape[-1]) for rows in features], 1)


def to_pillow(images: Tensor) -> list[Image.Image]:
    return [Image.fromarray(image) for image in images.byte().permute(0, 2, 3, 1).cpu().numpy()]


def from_pillow(pictures: list[np.ndarray]) -> Tensor:
    """Arrays (height, width, 3) to a batch (n, 3, height, width)."""
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)

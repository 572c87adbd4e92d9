"""Features from inside a backbone, or from another backbone than the run's own."""

import inspect
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from torch import Tensor

from brainalign.augmentations.view import Original, View, stacked
from brainalign.errors import UserError
from brainalign.registry import register
from brainalign.vision.backbone import Backbone, Layer
from brainalign.vision.text import Text


@register
class Layers(View):
    """A view's features after chosen blocks or stages. All come from one forward pass.

    Args:
        layers: One, counted from 0, or a list for a stack of them. null is the final embedding.
        pooling: The class token, the mean over the image, or the means in a grid, such as 3 for
            3 x 3 or [2, 4] for its rows and columns.
        view: What the backbone sees. Default: the image as it is.
        backbone: Default: data.backbone.
    """

    def __init__(
        self,
        layers: int | list[int] | None = None,
        pooling: Literal["class", "mean"] | int | tuple[int, int] = "class",
        view: View | None = None,
        backbone: Backbone | None = None,
    ) -> None:
        self.view = view or Original()
        if self.view.members() or isinstance(self.view, Layers | Text):
            raise UserError("Layers takes one plain view. For several, make a Stack of Layers.")
        if layers == [] or np.min(layers or 0) < 0:
            raise UserError(f"Layers: name at least one layer, counted from 0, and not {layers}.")
        if not isinstance(pooling, str):
            pooling = (pooling, pooling) if isinstance(pooling, int) else (pooling[0], pooling[1])
            if min(pooling) < 1:
                raise UserError(f"Layers: a grid needs at least one row and column, not {pooling}.")
            self.n_cells = pooling[0] * pooling[1]
        self.layers, self.pooling, self.backbone = layers, pooling, backbone
        self.input_size = self.view.input_size

    @property
    def name(self) -> str:
        numbers = "_".join(map(str, np.ravel(self.layers or 0)))
        stack = "s" * isinstance(self.layers, list)
        how = self.pooling if isinstance(self.pooling, str) else "grid_{}x{}".format(*self.pooling)
        where = "" if self.layers is None else f"_layer{stack}_{numbers}_{how}"
        return (f"{self.backbone.name}_" if self.backbone else "") + self.view.name + where

    def parts(self) -> list[View]:
        if not isinstance(self.layers, list):
            return [self]
        return [Layers(number, self.pooling, self.view, self.backbone) for number in self.layers]

    def combine(self, features: list[np.ndarray]) -> np.ndarray:
        return stacked(features)

    def apply(self, images: Tensor) -> Tensor:
        return self.view.apply(images)


def backbone_names(views: Mapping[str, View], default: Backbone) -> list[str]:
    """Name the backbones that these views go through. A view may have one of its own."""
    parts = (part for view in views.values() for part in view.parts())
    backbones = ((part.backbone if isinstance(part, Layers | Text) else None) for part in parts)
    return list(dict.fromkeys((backbone or default).name for backbone in backbones))


def timm_layers(
    network: Any, images: Tensor, numbers: list[int], with_output: bool
) -> tuple[list[Layer], Tensor | None]:
    """Do the work of `Backbone.layers` for a timm model."""
    if not hasattr(network, "forward_intermediates"):
        raise UserError(f"Layers: timm gives no access to the layers of {type(network).__name__}.")
    offered = "return_prefix_tokens" in inspect.signature(network.forward_intermediates).parameters
    with_token = offered and getattr(network, "cls_token", None) is not None
    found = network.forward_intermediates(
        images,
        indices=numbers,
        stop_early=not with_output,
        intermediates_only=not with_output,
        **({"return_prefix_tokens": True} if with_token else {}),
    )
    final, found = found if with_output else (None, found)
    layers = [
        Layer(layer[0], layer[1][:, 0]) if with_token else Layer(layer, None) for layer in found
    ]
    return layers, None if final is None else network.forward_head(final)

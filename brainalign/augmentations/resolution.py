"""Views that throw detail away."""

from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from brainalign.augmentations.view import IMAGE_SIZE, View, from_pillow, to_pillow
from brainalign.errors import check_range
from brainalign.registry import register


@register
class LowResolution(View):
    """Down to a few pixels and up again, with Pillow.

    Args:
        size: The side of the small image. NeuroBridge has 22, and HyFI 32.
        filter: NeuroBridge has bilinear, and HyFI bicubic.
    """

    def __init__(self, size: int = 22, filter: Literal["bilinear", "bicubic"] = "bilinear") -> None:
        check_range("LowResolution: size", size, 1, IMAGE_SIZE)
        self.size = size
        self.filter = filter

    @property
    def name(self) -> str:
        return f"low_resolution_{self.filter}_{self.size}"

    def apply(self, images: Tensor) -> Tensor:
        method = Image.Resampling[self.filter.upper()]
        small = (picture.resize((self.size, self.size), method) for picture in to_pillow(images))
        large = [np.asarray(picture.resize((IMAGE_SIZE, IMAGE_SIZE), method)) for picture in small]
        return from_pillow(large).to(images)


@register
class Mosaic(View):
    """Square tiles of one colour.

    Args:
        tile: About how many pixels wide a tile is.
    """

    def __init__(self, tile: int = 5) -> None:
        check_range("Mosaic: tile", tile, 1, IMAGE_SIZE)
        self.tile = tile

    @property
    def name(self) -> str:
        return f"mosaic_{self.tile}"

    def apply(self, images: Tensor) -> Tensor:
        n_tiles = IMAGE_SIZE // self.tile
        small = interpolate(images, n_tiles, mode="bilinear", antialias=False)
        source = torch.arange(IMAGE_SIZE, device=images.device) * n_tiles // IMAGE_SIZE
        return small[..., source[:, None], source]

"""Views that simplify an image's colours."""

import numpy as np
import torch
from torch import Tensor

from brainalign.augmentations.model_views import ModelView
from brainalign.augmentations.view import View, from_pillow, to_pillow
from brainalign.errors import check_range
from brainalign.registry import register


@register
class Greyscale(View):
    """Luminance alone."""

    @property
    def name(self) -> str:
        return "greyscale"

    def apply(self, images: Tensor) -> Tensor:
        luma = images.new_tensor([0.299, 0.587, 0.114])[:, None, None]
        return (images * luma).sum(1, keepdim=True).expand_as(images)


@register
class SegmentColour(ModelView):
    """Each region that SAM finds, filled with its mean colour. Needs the sam extra.

    Args:
        model: A SAM on Hugging Face, or a folder with one.
        points_per_side: The grid of points that prompts it.
    """

    task = "mask-generation"

    def __init__(self, model: str = "facebook/sam-vit-base", points_per_side: int = 16) -> None:
        check_range("SegmentColour: points_per_side", points_per_side, 1, 64)
        self.model = model
        self.points_per_side = points_per_side

    @property
    def name(self) -> str:
        return "segment_colour"

    def apply(self, images: Tensor) -> Tensor:
        segment = self.pipeline_on(images.device)
        filled = []
        for picture in to_pillow(images):
            masks = segment(picture, points_per_crop=self.points_per_side)["masks"]
            regions = [torch.as_tensor(mask).cpu().numpy() for mask in masks]
            filled.append(fill_regions(np.asarray(picture), regions))
        return from_pillow(filled).to(images)


def fill_regions(pixels: np.ndarray, masks: list[np.ndarray]) -> np.ndarray:
    """Flatten (height, width, 3). Small masks lie on large ones, and the rest is one region."""
    regions = np.zeros(pixels.shape[:2], int)
    for number, mask in enumerate(sorted(masks, key=np.count_nonzero, reverse=True), start=1):
        regions[mask] = number
    filled = np.empty(pixels.shape, np.float32)
    for number in np.unique(regions):
        filled[regions == number] = pixels[regions == number].mean(0)
    return filled

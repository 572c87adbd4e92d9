"""HyFI's two views: a blur that spares the centre, and an even one."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from brainalign.augmentations.view import View
from brainalign.errors import UserError
from brainalign.registry import register

# OpenCV does not compute its smallest kernels. These are their left halves, in 256ths.
_SMALL_KERNELS = {1: [], 3: [64], 5: [16, 64], 7: [8, 28, 56], 9: [4, 13, 30, 51]}
_MAX_KERNEL = 447


@register
class GaussianBlur(View):
    """An even Gaussian blur, as OpenCV computes it.

    Args:
        kernel_size: The odd number of taps. Sigma follows from it.
    """

    def __init__(self, kernel_size: int = 31) -> None:
        if kernel_size % 2 == 0 or not 1 <= kernel_size <= _MAX_KERNEL:
            raise UserError(
                f"A blur's kernel_size must be odd and from 1 to {_MAX_KERNEL}, not {kernel_size}."
            )
        self.kernel_size = kernel_size

    @property
    def name(self) -> str:
        return f"gaussian_blur_{self.kernel_size}"

    def apply(self, images: Tensor) -> Tensor:
        rows, columns = (_blur_matrix(self.kernel_size, n).to(images) for n in images.shape[-2:])
        return (rows @ images @ columns.T + 0.5).floor()


@register
class FoveaBlur(View):
    """A blend of the image and its blur that is sharpest at the centre.

    Args:
        kernel_size: The odd number of taps of the blur.
        decay: How fast sharpness falls from the centre to the corners.
        peak: The sharp image's share at the centre. HyFI's code has 0.5, its paper 1.
    """

    def __init__(self, kernel_size: int = 51, decay: float = 3.0, peak: float = 0.5) -> None:
        self.blur = GaussianBlur(kernel_size)
        self.decay = decay
        self.peak = peak

    @property
    def name(self) -> str:
        decay = f"_decay_{self.decay:g}" if self.decay != 3 else ""
        peak = f"_peak_{self.peak:g}" if self.peak != 0.5 else ""
        return f"fovea_blur_{self.blur.kernel_size}{decay}{peak}"

    def apply(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        rows, columns = np.ogrid[:height, :width]
        radius = np.hypot(rows - height // 2, columns - width // 2)
        corner = math.hypot(height - 1 - height // 2, width - 1 - width // 2)
        sharpness = self.peak * np.exp(-self.decay * np.minimum(1, radius / corner))
        return torch.lerp(self.blur.apply(images), images, torch.from_numpy(sharpness).to(images))


def _taps(kernel_size: int) -> list[int]:
    """Gaussian weights in 256ths, as for 8-bit images in OpenCV. Sums of them are exact."""
    left = _SMALL_KERNELS.get(kernel_size)
    if left is None:
        half = kernel_size // 2
        sigma = 0.3 * (half - 1) + 0.8
        weights = np.exp(-0.5 * (np.arange(-half, half + 1) / sigma) ** 2)
        # Rounding the running sum carries each tap's error over to the next.
        running = np.round(np.cumsum(256 * weights[:half] / weights.sum()))
        left = np.diff(running, prepend=0).astype(int).tolist()
    return [*left, 256 - 2 * sum(left), *reversed(left)]


@cache
def _blur_matrix(kernel_size: int, length: int) -> Tensor:
    """(length, length): the blur along one axis, mirrored at the edges without repeating them."""
    sources = np.pad(np.arange(length), kernel_size // 2, mode="reflect")
    matrix = np.zeros((length, length), np.float32)
    for offset, tap in enumerate(_taps(kernel_size)):
        matrix[np.arange(length), sources[offset : offset + length]] += tap / 256
    return torch.from_numpy(matrix)

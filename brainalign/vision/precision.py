"""Half precision for a frozen backbone, where the device has it and the features hold."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from brainalign._utils.layers import in_full_precision

# The rounding error's variance, as a share of the features' variance between images.
MOST_ERROR_VARIANCE = 0.01
# Instructions of x86 and of Arm that multiply in bfloat16. Without them it is slower than float32.
_BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")


def half_precision_of(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type in which the device computes faster than in float32, if it has one."""
    if device.type == "cuda":
        return torch.float16
    is_native = any(map(torch.cpu.get_capabilities().get, _BFLOAT16_INSTRUCTIONS))
    if device.type == "cpu" and is_native and torch.backends.mkldnn.is_available():
        return torch.bfloat16
    return None


def features_hold(rounded: np.ndarray, exact: np.ndarray) -> bool:
    """Tell whether features (images, width) from half precision are close to float32's.

    The error is set against the differences between the images. A cosine would hide it, because
    a layer's features are mostly a constant that all images share.
    """
    error = np.square(rounded - exact).mean()
    return bool(error <= MOST_ERROR_VARIANCE * exact.var(0).mean())


def keep_in_float32(parts: Iterable[nn.Module]) -> None:
    """Have the convolutions in these parts of a network compute in float32 on a CPU.

    bfloat16 has 8 significant bits, which is too few for a network's first layers. A GPU's float16
    has 11, and is left as it is.
    """
    for part in parts:
        for layer in part.modules():
            if isinstance(layer, nn.Conv2d):
                layer.forward = partial(_in_float32_on_a_cpu, layer.forward)  # type: ignore[method-assign]


def keep_first_convolution_in_float32(network: nn.Module) -> None:
    """Keep the first convolution in float32, which keeps a ViT's residual stream there too."""
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    keep_in_float32(convolutions[:1])


def correct_for_rounding(parts: Iterable[nn.Module]) -> None:
    """Have the convolutions in these parts keep their mean output in bfloat16."""
    for part in parts:
        for layer in part.modules():
            if type(layer) is nn.Conv2d:
                layer.__class__ = _CorrectedConv2d


class _CorrectedConv2d(nn.Conv2d):
    """A convolution with a bias, whose mean output in bfloat16 is that of float32.

    Rectified inputs have a large mean, so rounded weights would shift each output by a constant.
    The shift is measured on the first batch. It is cancelled by changing one weight for each
    output: the weight on the input channel that is nearest to a constant.
    """

    _rounded: tuple[Tensor, Tensor] | None = None

    def forward(self, maps: Tensor) -> Tensor:
        if not (maps.is_cpu and torch.is_autocast_enabled("cpu")):
            return super().forward(maps)
        self._rounded = self._rounded or self._rounded_for(maps)
        return nn.functional.conv2d(maps, *self._rounded, self.stride, self.padding)

    def _rounded_for(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        assert self.bias is not None
        variance, mean = torch.var_mean(maps.float(), (0, 2, 3))
        # The floor on the variance passes over channels that are constant only by being silent.
        steadiest = (mean.square() / (variance + 0.01 * variance.mean())).nan_to_num(0).argmax()
        weight, bias = self.weight.bfloat16(), self.bias.bfloat16()
        shift = ((self.weight - weight).sum((2, 3)) * mean).sum(1) + self.bias - bias
        centre = self.kernel_size[0] // 2
        weight[:, steadiest, centre, centre] += (shift / mean[steadiest]).nan_to_num(0, 0, 0)
        return weight, bias


def _in_float32_on_a_cpu(convolve: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return in_full_precision(convolve)(images) if images.is_cpu else convolve(images)

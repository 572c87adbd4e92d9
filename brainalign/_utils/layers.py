"""Stand-ins for torch's layers: faster ones, and ones that keep float32 under any precision."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

# A GPU's fast kernels need half-precision rows of a multiple of 16 bytes, and 17 x 250 is none.
_MULTIPLE = 8
_FEWEST_PRODUCTS_FOR_ONEDNN = 2**25


class FastLinear(nn.Linear):
    """Under autocast it pads its input and weights with zeros, and on a CPU it trains by oneDNN."""

    def forward(self, features: Tensor) -> Tensor:
        device = features.device.type
        if not self.training or features.ndim != 2:
            return super().forward(features)
        if not torch.is_autocast_enabled(device):
            return inner_products(features, self.weight, self.bias)
        if self.in_features % _MULTIPLE and features.dtype != torch.float64:
            dtype = torch.get_autocast_dtype(device)
            padded = [_NarrowAndPad.apply(rows, dtype) for rows in (features, self.weight)]
            return functional.linear(padded[0], padded[1], self.bias)
        return super().forward(features)


def inner_products(
    x: Tensor, y: Tensor, bias: Tensor | None = None, anyway: bool = False
) -> Tensor:
    """Of all rows (n, width) with all rows (m, width), as (n, m). Not for use under autocast.

    A CPU uses oneDNN in training, or `anyway`.
    """
    training = torch.is_grad_enabled() and (x.requires_grad or y.requires_grad)
    if (training or anyway) and _suits_onednn(x, len(y)):
        return functional.linear(x.to_mkldnn(), y.contiguous() if anyway else y, bias).to_dense()
    return functional.linear(x, y, bias)


def _suits_onednn(features: Tensor, width: int) -> bool:
    """torch's default is MKL, which leaves half of an AMD processor's speed unused."""
    return (
        features.is_cpu
        and features.dtype == torch.float32
        and features.numel() * width >= _FEWEST_PRODUCTS_FOR_ONEDNN
        and torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
    )


class _NarrowAndPad(torch.autograd.Function):
    """One pass each way, where a cast and a pad would take three."""

    @staticmethod
    def forward(context: Any, rows: Tensor, dtype: torch.dtype) -> Tensor:
        context.width, context.dtype = rows.shape[1], rows.dtype
        padded = rows.new_empty(len(rows), context.width + -context.width % _MULTIPLE, dtype=dtype)
        padded[:, : context.width] = rows
        padded[:, context.width :] = 0
        return padded

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient[:, : context.width].to(context.dtype), None


class Dropout(nn.Dropout):
    """On the CPU, torch draws its mask slowly and on one core.

    This splits each 64-bit draw into four, so its probability is exact to 1 in 65,536.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and values.is_cpu and 0 < self.p < 0.99):
            return super().forward(values)
        draws = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        uniform = draws.view(torch.int16)[: values.numel()].view(values.shape)
        kept = uniform >= round((self.p - 0.5) * 2**16)
        return values * kept.to(values.dtype).div_(1 - self.p)


_HALF = (torch.float16, torch.bfloat16)


def widen(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALF else value


def in_full_precision(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Run `method` outside autocast, with half-precision arguments widened."""

    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Tensor:
        device = next(arg.device for arg in (*args, *kwargs.values()) if isinstance(arg, Tensor))
        with torch.autocast(device.type, enabled=False):
            return method(*map(widen, args), **{key: widen(arg) for key, arg in kwargs.items()})

    return wrapper


class FullPrecisionModule(nn.Module):
    """A module whose parameters follow `.to(device)` and `.double()`, but not `.half()`."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return tensor.to(converted.device) if converted.dtype in _HALF else converted

        return super()._apply(convert, recurse)


class FullPrecisionLinear(nn.Linear):
    """Computes in at least float32, whatever its weights are stored in."""

    def forward(self, features: Tensor) -> Tensor:
        return in_full_precision(nn.functional.linear)(features, self.weight, self.bias)


def scalar_parameter(value: float, learned: bool) -> nn.Parameter:
    dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
    return nn.Parameter(torch.tensor(value, dtype=dtype), requires_grad=learned)

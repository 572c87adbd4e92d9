"""Keep delicate arithmetic in float32 under every trainer precision. float64 passes through."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import torch
from torch import Tensor, nn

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

"""Norms that neither overflow nor have infinite gradients."""

from typing import Any

import torch
from torch import Tensor

# Its square, and the inverse of that, fit in float32.
TINY = 1e-15


def norm(vectors: Tensor) -> Tensor:
    """(..., width) to (..., 1), never below TINY."""
    return _Norm.apply(vectors)


class _Norm(torch.autograd.Function):
    """One pass over the vectors each way, where torch's own backward takes three."""

    generate_vmap_rule = True

    @staticmethod
    def forward(vectors: Tensor) -> Tensor:
        return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp_min(TINY)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        context.save_for_backward(*inputs, output)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        vectors, length = context.saved_tensors
        return vectors * torch.ops.aten.threshold_backward(gradient / length, length, TINY)


def acosh(values: Tensor) -> Tensor:
    """Of values that rounding may have put below 1, where the gradient is then zero."""
    return _Acosh.apply(values)[0]


class _Acosh(torch.autograd.Function):
    """Written out, since torch's own is not vectorised on the CPU, with sinh kept for later."""

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor) -> tuple[Tensor, Tensor]:
        cosh = values.clamp_min(1 + torch.finfo(values.dtype).eps)
        sinh = (cosh - 1).sqrt_().mul_((cosh + 1).sqrt_())
        return cosh.add_(sinh).log_(), sinh

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor], output: tuple[Tensor, Tensor]) -> None:
        context.set_materialize_grads(False)
        context.save_for_backward(*inputs, output[1])

    @staticmethod
    def backward(context: Any, gradient: Tensor | None, _: None) -> Tensor | None:
        values, sinh = context.saved_tensors
        if gradient is None:
            return None
        return torch.ops.aten.threshold_backward(gradient / sinh, values, 1)


def bounded(vectors: Tensor) -> Tensor:
    """Shorten rows (..., width) whose squared norm could overflow, keeping their direction."""
    with torch.no_grad():
        factor = vectors.abs().amax(-1, keepdim=True).mul_(1e-12).clamp_min_(1).reciprocal_()
    return vectors * factor


def unit(vectors: Tensor) -> Tensor:
    """Rows (..., width) scaled to length 1. The zero vector stays zero."""
    vectors = bounded(vectors)
    return vectors / norm(vectors)

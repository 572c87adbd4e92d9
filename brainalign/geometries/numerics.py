"""Norms that neither overflow nor have infinite gradients."""

import torch
from torch import Tensor

# Its square, and the inverse of that, fit in float32.
TINY = 1e-15


def norm(vectors: Tensor) -> Tensor:
    """(..., width) to (..., 1), never below TINY."""
    return vectors.square().sum(-1, keepdim=True).clamp_min(TINY**2).sqrt()


def bounded(vectors: Tensor) -> Tensor:
    """Shorten rows (..., width) whose squared norm could overflow, keeping their direction."""
    with torch.no_grad():
        largest = torch.maximum(vectors.amax(-1, keepdim=True), -vectors.amin(-1, keepdim=True))
        factor = (1e12 / largest.abs()).clamp_max(1)
    return vectors * factor


def unit(vectors: Tensor) -> Tensor:
    """Rows (..., width) scaled to length 1. The zero vector stays zero."""
    vectors = bounded(vectors)
    return vectors / norm(vectors)

"""Compare each query with its own interpolation of each image, when t comes from the query."""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from brainalign._utils.precision import in_full_precision
from brainalign.geometries import Geometry
from brainalign.geometries.numerics import TINY, unit
from brainalign.training.method import Measure

_PAIRS_AT_ONCE = 2**20


@in_full_precision
def compare_at_own_t(
    queries: Tensor, t: Tensor, start: Tensor, end: Tensor, geometry: Geometry, measure: Measure
) -> Tensor:
    """Queries (n, width) with their t (n, 1), and images' ends (m, width), to (n, m)."""
    if geometry.isotropic:
        step = max(1, _PAIRS_AT_ONCE // len(start))
        pieces = zip(queries.split(step), t.split(step), strict=True)
        return torch.cat(
            [_in_three_axes(*piece, start, end, geometry, measure) for piece in pieces]
        )

    def row(query: Tensor, own_t: Tensor) -> Tensor:
        return measure(query[None], geometry.interpolate(start, end, own_t.expand(len(start), 1)))

    # MemoryCache for the backward pass, the rows would take n x m x width of memory.
    rows = [checkpoint(row, *pair, use_reentrant=False) for pair in zip(queries, t, strict=True)]
    return torch.cat(rows)


def _in_three_axes(
    queries: Tensor, t: Tensor, start: Tensor, end: Tensor, geometry: Geometry, measure: Measure
) -> Tensor:
    """A query and two ends span three dimensions, so each pair is rotated into those."""
    first = unit(start)
    # Twice, because for parallel ends the first remainder is rounding error in any direction.
    second = unit(_without(unit(_without(end, first)), first))
    along_first, along_second = queries @ first.T, queries @ second.T
    rest = queries.square().sum(1, keepdim=True) - along_first.square() - along_second.square()
    local_queries = torch.stack([along_first, along_second, rest.clamp_min(TINY).sqrt()], -1)
    axes = torch.stack([first, second, torch.zeros_like(first)], 1)
    local_start, local_end = ((axes @ points[..., None])[None, ..., 0] for points in (start, end))
    local_images = geometry.interpolate(local_start, local_end, t[:, None])
    paired = torch.vmap(measure)(local_queries.reshape(-1, 1, 3), local_images.reshape(-1, 1, 3))
    return paired.view(len(queries), len(start))


def _without(vectors: Tensor, directions: Tensor) -> Tensor:
    return vectors - (vectors * directions).sum(1, keepdim=True) * directions

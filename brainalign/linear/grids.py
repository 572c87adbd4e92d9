"""Variants of lenders' weights, by which a borrower may look at other places in the image."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_STEPS = (0, 1), (1, 0), (0, -1), (-1, 0)


@dataclass(frozen=True)
class Projection:
    """Inputs that are linear in the features: `features @ weights`, with weights (features, k)."""

    weights: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weights

    def on_features(self, on_inputs: Tensor) -> Tensor:
        """Turn weights on these inputs (k, m) into the same weights on the features."""
        return self.weights @ on_inputs


@dataclass(frozen=True)
class ProjectionByCell:
    """The part of a `Projection` that comes from each cell of one view, as (cells x k) inputs.

    Attributes:
        weights: Of all the features (features, k).
        view: The view's columns among the features, which run as channels x cells.
    """

    weights: Tensor
    view: slice
    cells: int

    def __call__(self, features: Tensor) -> Tensor:
        by_cell = features[:, self.view].unflatten(1, (-1, self.cells))
        return torch.einsum("nic,ick->nck", by_cell, self._by_cell).flatten(1)

    def on_features(self, on_inputs: Tensor) -> Tensor:
        """Turn weights on these inputs (cells x k, m) into the same weights on the features."""
        on_view = torch.einsum(
            "ick,ckm->icm", self._by_cell, on_inputs.unflatten(0, (self.cells, -1))
        )
        weights = on_inputs.new_zeros(len(self.weights), on_inputs.shape[1])
        weights[self.view] = on_view.flatten(0, 1)
        return weights

    @property
    def _by_cell(self) -> Tensor:
        return self.weights[self.view].unflatten(0, (-1, self.cells))


def spatial_variants(
    weights: Tensor, widths: list[int], cells: list[int]
) -> list[Projection | ProjectionByCell]:
    """List weights (features, k) moved by a cell in each direction, and each view's by cell."""
    if set(cells) == {1}:
        return []
    views = list(zip(weights.split(widths), cells, strict=True))
    moved = [torch.cat([_moved(*view, *step) for view in views]) for step in _STEPS]
    ends = torch.tensor(widths).cumsum(0).tolist()
    return [
        *map(Projection, moved),
        *(
            ProjectionByCell(weights, slice(end - width, end), count)
            for end, width, count in zip(ends, widths, cells, strict=True)
        ),
    ]


def _moved(weights: Tensor, cells: int, down: int, right: int) -> Tensor:
    """Move one view's weights (channels x cells, k) across its grid, if it has a square one."""
    side = math.isqrt(cells)
    if side == 1 or side * side != cells:
        return weights
    grid = weights.unflatten(0, (-1, side, side))
    return functional.pad(grid, (0, 0, right, -right, down, -down)).flatten(0, 2)

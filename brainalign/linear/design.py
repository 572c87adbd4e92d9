"""The image features that a response is predicted from, and how much each of them counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from brainalign._utils.layers import inner_products
from brainalign.linear.ridge import Ridge, evenly

# A larger problem is solved in the span of this many images' features.
MOST_DIMENSIONS = 3000
_ROWS_AT_ONCE, _N_PROBES = 2048, 128


def compressed(features: Tensor, takes_root: Tensor) -> Tensor:
    """The square root evens out the long tail of rectified activations."""
    return features.clamp_min(0).sqrt() if takes_root else features


@dataclass(frozen=True)
class Design:
    """All the views side by side, as `(compressed(features) - mean) * scale`.

    Attributes:
        views: Features (images, channels x cells) of each.
        cells: The number of each one's grid cells.
        takes_root: Whether each one's features are never negative (views,).
    """

    views: list[Tensor]
    cells: list[int]
    takes_root: Tensor
    mean: Tensor
    scale: Tensor

    @classmethod
    def of(cls, views: list[Tensor], cells: list[int]) -> "Design":
        """Each feature is standardised, and each view has the same share."""
        takes_root = torch.stack([view.min() >= 0 for view in views])
        means, scales = [], []
        for view, root in zip(views, takes_root, strict=True):
            some = compressed(view[evenly(len(view), _ROWS_AT_ONCE)], root)
            variance, mean = torch.var_mean(some, 0)
            # A feature that is nearly always silent would otherwise count as much as any.
            variance = (variance + 0.01 * variance.mean()) * view.shape[1] * len(views)
            means.append(mean)
            scales.append(variance.rsqrt().where(variance > 0, 0))
        return cls(views, cells, takes_root, torch.cat(means), torch.cat(scales))

    def with_view(self, inputs: Tensor, scale: float) -> "Design":
        """Add further inputs (images, width), which are only multiplied by `scale`."""
        zeros = inputs.new_zeros(inputs.shape[1])
        return Design(
            [*self.views, inputs],
            [*self.cells, 1],
            torch.cat([self.takes_root, self.takes_root.new_zeros(1)]),
            torch.cat([self.mean, zeros]),
            torch.cat([self.scale, zeros + scale]),
        )

    def centred(self, images: Tensor) -> Tensor:
        """Return some images' compressed features about their mean, as (images, features)."""
        pairs = zip(self.views, self.takes_root, strict=True)
        joined = torch.cat([compressed(view[images], root) for view, root in pairs], 1)
        return joined.sub_(self.mean)

    def mapped(self, functions: Sequence[Callable[[Tensor], Tensor]]) -> list[Tensor]:
        """Apply each function to all the images' `centred` features, a piece at a time."""
        pieces = torch.arange(len(self.views[0])).split(_ROWS_AT_ONCE) if functions else ()
        by_piece = [
            [function(rows) for function in functions] for rows in map(self.centred, pieces)
        ]
        return [torch.cat(results) for results in zip(*by_piece, strict=True)]

    def rows(self, images: Tensor) -> Tensor:
        """Return some images' weighted features, as (images, features)."""
        return self.centred(images).mul_(self.scale)

    def reduced(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The rows, or if too large their coordinates, with the axes (features, dimensions)."""
        if min(len(images), len(self.mean)) <= MOST_DIMENSIONS:
            return self.rows(images), None
        landmarks = self.rows(images[evenly(len(images), MOST_DIMENSIONS)])
        products = inner_products(landmarks, landmarks, anyway=True)
        products.diagonal().add_(1e-3 * products.diagonal().mean())
        axes = torch.linalg.solve_triangular(
            torch.linalg.cholesky(products), landmarks, upper=False
        )
        pieces = images.split(_ROWS_AT_ONCE)
        return torch.cat([inner_products(self.rows(p), axes, anyway=True) for p in pieces]), axes.T

    def relevance(self, ridge: Ridge, targets: Tensor, penalty: float) -> Tensor:
        """Factors (features,) for the views, cells and channels with more weight than expected.

        This is a step of MacKay's evidence maximisation, for a fit of white targets (n, k) on
        `rows`. It finds where in the image the recorded population looks, and at what.
        """
        variances = (ridge.spectrum + penalty)[:, None]
        size = (ridge.rotated(targets).square() / variances).mean()
        probes = ridge.basis @ (torch.randn(len(variances), _N_PROBES).to(size) * variances.sqrt())
        found = ridge.weights(targets, penalty).square().mean(1)
        expected = size * ridge.weights(probes, penalty).square().mean(1)
        widths, factors = [view.shape[1] for view in self.views], []
        for cells, *sides in zip(
            self.cells, found.split(widths), expected.split(widths), strict=True
        ):
            above, below = (side.view(-1, cells) for side in sides)
            whole, by_cell, by_channel = (
                (above.sum(axes, True) / below.sum(axes, True)).nan_to_num(1, 1).clamp(0.1, 10)
                for axes in ((0, 1), 0, 1)
            )
            # A channel's evidence rests on few weights, so it moves half as far as a cell's.
            factors.append((by_cell * (by_channel / whole).sqrt()).flatten())
        return torch.cat(factors)

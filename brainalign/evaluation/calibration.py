"""Score a subject's test queries all together. Results are then transductive."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from brainalign.errors import check_range
from brainalign.registry import Plugin, register


class Calibration(Plugin, ABC):
    """Uses the whole set of a subject's test queries, and none of their labels."""

    kind = "calibration"

    @abstractmethod
    def score(self, queries: Tensor, gallery: Tensor) -> Tensor:
        """Points (n, width) and (m, width) to scores (n, m), higher for a better match."""


@register
class CSLS(Calibration):
    """Whitens each side, and lowers the cosines of whatever is near to everything.

    Args:
        neighbours: How many nearest on the other side say how crowded a point's place is.
        shrinkage: The share of the covariance that is replaced by its mean variance.
    """

    def __init__(self, neighbours: int = 2, shrinkage: float = 0.85) -> None:
        check_range("CSLS: neighbours", neighbours, 1, 1000)
        check_range("CSLS: shrinkage", shrinkage, 0.001, 1)
        self.neighbours = neighbours
        self.shrinkage = shrinkage
        # A gallery, and its whitened form. Subjects and batches of queries share one.
        self._latest = (torch.empty(0, dtype=torch.float64),) * 2

    def score(self, queries: Tensor, gallery: Tensor) -> Tensor:
        # On the host, since Apple's GPUs have no float64.
        gallery = gallery.detach().cpu().double()
        if not gallery.equal(self._latest[0]):
            self._latest = gallery.clone(), self._whitened(gallery)
        cosines = self._whitened(queries.cpu().double()) @ self._latest[1].T
        crowding = [
            cosines.topk(min(self.neighbours, size), axis).values.mean(axis, keepdim=True)
            for axis, size in enumerate(cosines.shape)
        ]
        wide = torch.promote_types(queries.dtype, torch.float32)
        return (2 * cosines - crowding[0] - crowding[1]).to(wide).to(queries.device)

    def _whitened(self, points: Tensor) -> Tensor:
        """By the symmetric inverse root, which keeps both sides on the same axes."""
        centred = points - points.mean(0)
        left, sizes, axes = torch.linalg.svd(centred, full_matrices=False)
        variances = sizes.square() / len(points)
        shrunk = torch.lerp(variances, variances.sum() / points.shape[1], self.shrinkage)
        return functional.normalize((left * sizes * shrunk.clamp_min(1e-30).rsqrt()) @ axes)

"""HoroPCA (Chami et al. 2021): points of hyperbolic space, projected onto a hyperbolic plane.

The projection slides each point along horospheres, so it keeps the point's Busemann coordinates
towards two ideal points. Those are chosen so that the projected points lie farthest apart.
Here the curvature is -1, and a point is its space coordinates on the hyperboloid.
"""

import math

import torch
from torch import Tensor

from brainalign.geometries.numerics import acosh

_STARTS = 8


def horopca(points: Tensor, steps: int = 60) -> Tensor:
    """Points (n, width) to points (n, 2), in float64. The first lands on the origin."""
    centred = _moved_to_origin(points.double(), _centroid(points.double()))
    left, sizes, _ = torch.linalg.svd(centred, full_matrices=False)
    # The same points along their principal axes, which may be far fewer than the width.
    centred = torch.nn.functional.pad(left * sizes, (0, 1))
    start = max(_starts(centred), key=lambda ideal: float(_spread(centred, ideal)))
    ideal = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([ideal], max_iter=steps, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        (value := -_spread(centred, ideal)).backward()
        return value

    optimiser.step(loss)
    best = ideal.detach() if _spread(centred, ideal) > _spread(centred, start) else start
    projected = _project(centred, best)
    return _moved_to_origin(projected, projected[0])


def on_disk(points: Tensor) -> Tensor:
    """Points (n, 2) in the Poincaré disk."""
    return points / (1 + _time(points))


def _project(points: Tensor, ideal: Tensor) -> Tensor:
    """Points (n, width) and directions (2, width) to points (n, 2), all on one side of the spine.

    The spine is the geodesic between the ideal points. Each point turns about it, and so keeps its
    distance from it and its place along it.
    """
    ideal = ideal / ideal.norm(dim=1, keepdim=True)
    a, b = (_time(points) - points @ ideal.T).unbind(1)
    cosh_squared = 4 * a * b / (ideal[0] - ideal[1]).square().sum()
    along = cosh_squared.sqrt() * ((a / b).log() / 2).sinh()
    return torch.stack([along, (cosh_squared - 1).clamp_min(1e-18).sqrt()], 1)


def _spread(points: Tensor, ideal: Tensor) -> Tensor:
    """The mean squared distance between the projected points."""
    projected = _project(points, ideal)
    projected = _moved_to_origin(projected, _centroid(projected.detach()))
    return acosh(_time(projected) * _time(projected).T - projected @ projected.T).square().mean()


def _starts(points: Tensor) -> list[Tensor]:
    """Pairs of directions in the principal plane whose spine passes just clear of the points."""
    reach = points.norm(dim=1).max().asinh() + 0.1
    opening = reach.tanh().acos() * torch.tensor([-1, 1])
    angles = [2 * math.pi * turn / _STARTS + opening for turn in range(_STARTS)]
    rest = points.new_zeros(2, points.shape[1] - 2)
    return [torch.cat([torch.stack([angle.cos(), angle.sin()], 1), rest], 1) for angle in angles]


def _time(points: Tensor) -> Tensor:
    return (1 + points.square().sum(-1, keepdim=True)).sqrt()


def _centroid(points: Tensor) -> Tensor:
    space, time = points.mean(0), _time(points).mean()
    return space / (time.square() - space.square().sum()).sqrt()


def _moved_to_origin(points: Tensor, centre: Tensor) -> Tensor:
    """The isometry, a Lorentz boost, that takes `centre` (width,) to the origin."""
    return points + centre * ((points @ centre)[:, None] / (1 + _time(centre)) - _time(points))

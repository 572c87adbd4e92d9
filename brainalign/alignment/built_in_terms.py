"""The loss terms of ATM, VE-SDN and MERU, and the plain squared error."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from brainalign.alignment.losses import Loss
from brainalign.alignment.terms import Pairs, Term, ViewTerm
from brainalign.errors import UserError, check_range
from brainalign.geometries import Geometry
from brainalign.geometries.numerics import norm, unit
from brainalign.registry import register
from brainalign.spec import DataSpec

# MERU's least radius of a cone. Its own margin, 1e-8, vanishes in float32.
_CONE_RADIUS, _MARGIN = 0.1, 1e-6


@register
class ViewContrast(ViewTerm):
    """The contrastive loss between the responses and another view.

    Args:
        view: A role in data.views.
        loss: Default: the model's own, whose temperature it then shares.
    """

    tunable = True

    def __init__(self, view: str, loss: Loss | None = None, **kwargs: Any) -> None:
        super().__init__(view, **kwargs)
        self.loss = loss

    def forward(self, pairs: Pairs) -> Tensor:
        affinities = pairs.geometry.affinity(pairs.brain, self.points(pairs))
        return (self.loss or pairs.loss).of(affinities, pairs.targets)


@register
class MSE(ViewTerm):
    """The mean squared difference between the coordinates of a response and of its image."""

    tunable = True

    def forward(self, pairs: Pairs) -> Tensor:
        return functional.mse_loss(pairs.brain, self.points(pairs))


@register
class Prototypes(Term):
    """VE-SDN's: turns each image towards a running mean of the responses to its concept.

    Args:
        momentum: A prototype's share in its next value, at first and in the end.
        rising_epochs: Those over which it goes from one to the other, on a cosine.
    """

    tunable = True

    def __init__(
        self, momentum: tuple[float, float] = (0.5, 0.99), rising_epochs: int = 25, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        for value in momentum:
            check_range("Prototypes: momentum", value, 0, 1)
        check_range("Prototypes: rising_epochs", rising_epochs, 1, 10**6)
        self.momentum, self.rising_epochs = momentum, rising_epochs
        # No buffers, since their size is the run's, and weight averaging must leave them alone.
        self.prototypes, self.present_momentum = torch.empty(0), torch.zeros(())

    def build(self, spec: DataSpec, width: int, geometry: Geometry) -> None:
        self._width = width

    def start_epoch(self, epoch: int, n_concepts: int, like: Tensor) -> None:
        if not len(self.prototypes):
            self.prototypes = unit(torch.randn(n_concepts, self._width))
        self.prototypes = self.prototypes.to(like)
        first, last = self.momentum
        risen = (1 - math.cos(math.pi * min(1, (epoch - 1) / self.rising_epochs))) / 2
        self.present_momentum = self.present_momentum.to(like).fill_(first + risen * (last - first))

    def forward(self, pairs: Pairs) -> Tensor:
        # A product adds in the same order every time, which index_add on a GPU does not.
        alike = (pairs.concepts[:, None] == pairs.concepts).to(pairs.brain)
        shares = alike.sum(1).reciprocal()
        with torch.no_grad():
            means = shares[:, None] * (alike @ pairs.brain)
            moved = unit(torch.lerp(means, self.prototypes[pairs.concepts], self.present_momentum))
            # Rows of one concept may round differently, so all write the first one's value.
            moved = moved[alike.argmax(1)]
            self.prototypes[pairs.concepts] = moved
        misses = 1 - (unit(pairs.images) * moved).sum(1)
        return (shares * misses).sum() / shares.sum()

    def get_extra_state(self) -> Tensor:
        return self.prototypes

    def set_extra_state(self, state: Tensor) -> None:
        self.prototypes = state.clone()


@register
class EntailmentCone(ViewTerm):
    """MERU's: the angle by which a point lies outside the cone of a more general one.

    Args:
        inside: The side that is to lie inside. The cone's apex is the view, or else the other side.
        weight: Its factor.
    """

    tunable = True

    def __init__(
        self, inside: Literal["image", "brain"] = "image", weight: float = 0.2, **kwargs: Any
    ) -> None:
        super().__init__(weight=weight, **kwargs)
        self.inside = inside

    def build(self, spec: DataSpec, width: int, geometry: Geometry) -> None:
        if geometry.on_hyperboloid(torch.zeros(1, width)) is None:
            raise UserError(
                f"EntailmentCone needs a hyperbolic geometry, and not {type(geometry).__name__}."
            )
        super().build(spec, width, geometry)

    def forward(self, pairs: Pairs) -> Tensor:
        inner, other = (pairs.images, pairs.brain)[:: 1 if self.inside == "image" else -1]
        on_hyperboloid: Any = pairs.geometry.on_hyperboloid
        (x, k), (y, _) = map(on_hyperboloid, (self.points(pairs) if self.view else other, inner))
        x_time, y_time = ((1 / k + norm(points).square()).sqrt() for points in (x, y))
        product = k * ((x * y).sum(1, keepdim=True) - x_time * y_time)
        sinh = (product.square() - 1).clamp_min(_MARGIN).sqrt()
        cosine = (y_time + product * x_time) / (norm(x) * sinh + _MARGIN**2)
        angle = cosine.clamp(_MARGIN - 1, 1 - _MARGIN).acos()
        sine = 2 * _CONE_RADIUS / (k**0.5 * norm(x)).clamp_min(_CONE_RADIUS)
        return (angle - sine.clamp_max(1 - _MARGIN).asin()).relu().mean()

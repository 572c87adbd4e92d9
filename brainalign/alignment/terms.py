"""What every further loss term offers, and how a model adds them up."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainalign._utils.layers import widen
from brainalign._utils.networks import as_built
from brainalign.alignment.losses import Loss
from brainalign.errors import UserError
from brainalign.geometries import Geometry
from brainalign.projectors import Linear, Projector
from brainalign.registry import Plugin
from brainalign.spec import DataSpec

# The log's columns for terms begin with this.
LOGGED_AS = "term_"
_NEVER = 2**62


@dataclass(frozen=True)
class Pairs:
    """A training batch as a loss term sees it. Under DDP too, it is the whole batch.

    Attributes:
        brain: The responses' points (batch, width).
        images: The point of each one's image (batch, width).
        features: That image's features (batch, feature width), by view role.
        targets: Its number among the training images (batch,).
        concepts: Its concept's number (batch,).
        subjects: Subject indices (batch,).
        geometry: The model's space.
        loss: The model's contrastive loss.
    """

    brain: Tensor
    images: Tensor
    features: dict[str, Tensor]
    targets: Tensor
    concepts: Tensor
    subjects: Tensor
    geometry: Geometry
    loss: Loss


class Term(Plugin, nn.Module, ABC):
    """A term that is added to the training loss. It runs in at least float32.

    It is computed and logged in every epoch, and counts only in its own.

    Args:
        weight: Its factor. The model's own loss has 1.
        first_epoch: The first in which it counts, from 1. With -25, it counts in the last 25.
        last_epoch: The last, counted in the same way. Default: the last of all.
    """

    kind = "term"
    # The roles in data.views that it reads.
    view_roles: tuple[str, ...] = ()

    def __init__(
        self, weight: float = 1.0, first_epoch: int = 1, last_epoch: int | None = None
    ) -> None:
        super().__init__()
        if not 0 <= weight < torch.inf or 0 in (first_epoch, last_epoch):
            raise UserError(
                f"{type(self).__name__}: weight must be 0 or more, and epochs count from 1."
            )
        self.weight, self.first_epoch, self.last_epoch = weight, first_epoch, last_epoch

    def build(self, spec: DataSpec, width: int, geometry: Geometry) -> None:
        """Make any layers, for points of this width."""

    def start_epoch(self, epoch: int, n_concepts: int, like: Tensor) -> None:
        """Before each epoch, from 1. `like` has the device and the type for any state."""

    @abstractmethod
    def forward(self, pairs: Pairs) -> Tensor:
        """The term before its weight, as a scalar."""

    def epochs(self, n_epochs: int) -> range:
        """Those in which it counts, in a run of so many. An endless run has -1."""
        ends = self.first_epoch, self.last_epoch or (n_epochs if n_epochs > 0 else _NEVER)
        if n_epochs < 0 and min(ends) < 0:
            raise UserError("--model.terms: counting from the end needs --trainer.max_epochs.")
        first, last = (end if end > 0 else n_epochs + 1 + end for end in ends)
        return range(max(first, 1), (last if n_epochs < 0 else min(last, n_epochs)) + 1)

    def recipe_options(self) -> dict[str, Any]:
        return as_built(self, super().recipe_options())


class ViewTerm(Term):
    """A term with points of its own, from another view of each image such as its text.

    Args:
        view: A role in data.views. Without one, its points are the model's own for the images.
        projector: Applied to that view's features, after they are scaled to unit length.
            Default: a linear layer to the width of the points.
    """

    def __init__(
        self,
        view: str | None = None,
        projector: Callable[[int], Projector] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if projector and not view:
            raise UserError(f"{type(self).__name__}: a projector needs a view.")
        self.view, self._make_projector = view, projector
        self.view_roles = (view,) if view else ()

    def build(self, spec: DataSpec, width: int, geometry: Geometry) -> None:
        if self.view is None:
            return
        if self.view in spec.stacks:
            raise UserError(f"--model.terms: {self.view} is a stack. Use a MeanOfViews.")
        size, make = spec.views[self.view], self._make_projector
        self.projector = make(size) if make else Linear(size, width)
        if self.projector.out_features != width:
            raise UserError(
                f"--model.terms: {self.view} is projected to {self.projector.out_features}, and "
                f"the points are {width} wide. Leave the term's projector out, or set its width."
            )

    def points(self, pairs: Pairs) -> Tensor:
        """The view's features, projected and lifted: (batch, width)."""
        if self.view is None:
            return pairs.images
        return pairs.geometry.lift(self.projector(functional.normalize(pairs.features[self.view])))


class Terms(nn.ModuleList):
    """A model's terms. What changes by the epoch is in tensors, so that a CUDA graph follows it."""

    # Whether each counts in this epoch, times its weight, and its sum over the epoch's rows.
    factors = sums = torch.empty(0)

    def __iter__(self) -> Iterator[Term]:
        return super().__iter__()  # type: ignore[return-value]

    def check_epochs(self, n_epochs: int) -> None:
        for term in self:
            if n_epochs and not term.epochs(n_epochs):
                raise UserError(
                    f"--model.terms: {type(term).__name__} would count in none of the epochs. "
                    "Change its first_epoch or last_epoch, or --trainer.max_epochs."
                )

    def settled_from(self, n_epochs: int) -> int:
        """The epoch from which the same terms count to the end."""
        spans = [term.epochs(n_epochs) for term in self]
        ends = [span.stop for span in spans if span.stop <= (n_epochs if n_epochs > 0 else _NEVER)]
        return max([span.start for span in spans] + ends)

    def start_epoch(self, epoch: int, n_epochs: int, n_concepts: int, like: Tensor) -> None:
        if self.factors.device != like.device or not len(self.factors):
            self.factors, self.sums = like.new_zeros(len(self)), like.new_zeros(len(self) + 1)
        factors = [term.weight * (epoch in term.epochs(n_epochs)) for term in self]
        self.factors.copy_(like.new_tensor(factors))
        self.sums.zero_()
        for term in self:
            term.start_epoch(epoch, n_concepts, like)

    def forward(self, pairs: Pairs) -> Tensor:
        with torch.autocast(pairs.brain.device.type, enabled=False):
            values = torch.stack([_checked(term, widen(term(pairs))) for term in self])
        self.sums.add_(functional.pad(values.detach(), (0, 1), value=1), alpha=len(pairs.brain))
        return (self.factors * values).sum()

    def logged_values(self) -> dict[str, Tensor]:
        """Each term's mean over the epoch, before its weight."""
        names = ["_".join([type(term).__name__, *term.view_roles]) for term in self]
        counts = Counter(names)
        return {
            LOGGED_AS + name + f"_{at + 1}" * (counts[name] > 1): self.sums[at] / self.sums[-1]
            for at, name in enumerate(names)
        }


def _checked(term: Term, value: Any) -> Tensor:
    name = type(term).__name__
    if not isinstance(value, Tensor) or value.ndim:
        raise UserError(f"--model.terms: {name} must return one number, as a tensor. Take a mean.")
    if torch.is_grad_enabled() and not value.requires_grad:
        raise UserError(
            f"--model.terms: {name} depends on nothing that is learned, so it has no effect.\n"
            "Give the side that it acts on a projector."
        )
    return value

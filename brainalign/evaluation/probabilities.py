"""From scores to probabilities, fitted on queries that training has not seen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

# Fewer held-out images would not tell a model's accuracy to within ten points.
FEWEST_HELD_OUT = 80
_NEARLY_AS_MANY = 1.25


def log_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """The cross-entropy of scores (queries, gallery), given the true columns (queries,).

    As in Platt scaling, the labels are a little in doubt. So a few queries that are all answered
    rightly do not make for certainty.
    """
    return cross_entropy(scores, targets, label_smoothing=1 / (len(targets) + 2))


def least_log_loss(scores: Tensor, targets: Tensor) -> float:
    """Return the `log_loss` of scores (queries, gallery) at their best sharpness."""
    centred = scores - scores.mean(1, keepdim=True)
    return _least(lambda factor: log_loss(factor * centred, targets).item(), centred)[1]


def fit_sharpness(galleries: Sequence[tuple[Tensor, Tensor]], n_images: int) -> float:
    """Find the factor on the scores whose softmax gives the true images the most probability.

    Args:
        galleries: Scores (queries, images) and the true columns (queries,), for each gallery.
        n_images: How many different images were asked about. As in Platt scaling, each answer is
            a little in doubt, so that a few right ones do not make for certainty.
    """
    doubt = 1 / (n_images + 2)

    def loss(factor: float) -> float:
        margins = []
        for scores, targets in galleries:
            logits, true = factor * scores.double(), targets[:, None]
            others = logits.scatter(1, true, -torch.inf).logsumexp(1, keepdim=True)
            margins.append(logits.gather(1, true) - others)
        odds = torch.cat(margins)
        return binary_cross_entropy_with_logits(odds, torch.full_like(odds, 1 - doubt)).item()

    return _least(loss, galleries[0][0])[0]


def _least(loss: Callable[[float], float], scores: Tensor) -> tuple[float, float]:
    """Find the factor on scores of this spread for which a loss is least, and that loss."""
    from scipy.optimize import minimize_scalar

    unit = 1 / (scores.var(1, correction=0).mean().sqrt().item() or 1)
    found = minimize_scalar(
        lambda exponent: loss(unit * math.exp(exponent)), bounds=(-5, 5), options={"xatol": 0.02}
    )
    return unit * math.exp(found.x), float(found.fun)


@dataclass(frozen=True)
class Probabilities:
    """What makes probabilities of one subject's scores, and for which queries.

    Attributes:
        sharpness: The factor on the scores before their softmax.
        fewest: The fewest trials that a query may average.
        most: The most that it may average.
    """

    sharpness: float
    fewest: float
    most: float

    @classmethod
    def for_means_of(cls, repetitions: float, sharpness: float) -> Self:
        """Make them for queries that average about as many trials as those they were fitted on."""
        return cls(sharpness, repetitions / _NEARLY_AS_MANY, repetitions * _NEARLY_AS_MANY)

    @property
    def scope(self) -> str:
        """The queries that they are for, in words."""
        fewest, most = math.ceil(self.fewest), max(math.ceil(self.fewest), int(self.most))
        if most == 1:
            return "single epochs"
        return (
            f"means of {fewest} trials" if fewest == most else f"means of {fewest} to {most} trials"
        )

"""From scores to probabilities, fitted on queries that training has not seen."""

import math

from torch import Tensor
from torch.nn.functional import cross_entropy


def log_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """The cross-entropy of scores (queries, gallery), given the true columns (queries,).

    As in Platt scaling, the labels are a little in doubt. So a few queries that are all answered
    rightly do not make for certainty.
    """
    return cross_entropy(scores, targets, label_smoothing=1 / (len(targets) + 2))


def fit_sharpness(scores: Tensor, targets: Tensor) -> tuple[float, float]:
    """The factor on the scores whose softmax has the least `log_loss`, and that loss."""
    from scipy.optimize import minimize_scalar

    centred = scores - scores.mean(1, keepdim=True)
    unit = 1 / (centred.square().mean().sqrt().item() or 1)
    found = minimize_scalar(
        lambda exponent: log_loss(unit * math.exp(exponent) * centred, targets).item(),
        bounds=(-5, 5),
        options={"xatol": 0.02},
    )
    return unit * math.exp(found.x), float(found.fun)

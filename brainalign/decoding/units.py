"""Refuse signals whose size shows that they are not what they are taken for."""

from pathlib import Path

import torch
from torch import Tensor

from brainalign.data.preprocessing.recorded import Recorded, coupling
from brainalign.data.preprocessing.whitening import (
    MOST_SCALE_RATIO,
    WHITENED,
    Whitening,
    scale_ratio,
    typical_spread,
)
from brainalign.errors import UserError

# For a size that the user has vouched for, or that a checkpoint before format 3 knows roughly.
_LOOSE_RATIO = 30.0
# A few trials differ more from the usual one than many do.
_FEW_TRIALS, _RATIO_FOR_FEW = 10, 5.0
_MOST_EXTRA_COUPLING = 0.25


def spread_of(signals: Tensor) -> float:
    """Return the spread of the median live channel of signals (n, channels, times)."""
    spread = typical_spread(signals)
    return float(spread[spread > 0].median().nan_to_num())


def size_difference(signals: Tensor, whitening: Whitening, n_averaged: int, vouched: bool) -> str:
    """Say if signals (n, channels, times) are in another unit, as in "are 9 times as large".

    This rough test is for a size that the user vouches for, and for a whitening without a `level`.
    """
    limit = _RATIO_FOR_FEW if len(signals) < _FEW_TRIALS else MOST_SCALE_RATIO
    within = overall = scale_ratio(typical_spread(signals), whitening.spread)
    if is_rough := whitening.spread is None and whitening.matrix is not None:
        # The matrix has brought the spread over all trials to 1, and drift is part of that.
        assert whitening.matrix is not None
        model, usual = signals[:, : len(whitening.matrix)], 1 / whitening.matrix.diagonal().abs()
        usual = usual.nan_to_num(posinf=0)
        within = scale_ratio(typical_spread(model), usual)
        overall = scale_ratio(model.double().std((0, 2)), usual)
    limit = _LOOSE_RATIO if vouched or is_rough else limit
    is_other = within > limit or overall * n_averaged**0.5 < 1 / limit
    return f"are {within:.3g} times as large" if is_other else ""


def check_whitened(signals: Tensor, recorded: Recorded | None, path: Path) -> None:
    """Refuse signals that are not of unit size, or are more correlated than the `recorded` ones."""
    spread = spread_of(signals)
    if not WHITENED[0] < spread < WHITENED[1]:
        cause = f"their standard deviation is {spread:.2g}"
    elif recorded and coupling(signals) > recorded.coupling + _tolerance(signals):
        cause = "their channels are more correlated than in training"
    else:
        return
    raise UserError(
        f"{path}: the signals are taken as already whitened, but {cause}.\n"
        "Say which they are, with --preprocessed false or true."
    )


def _tolerance(signals: Tensor) -> float:
    """A correlation from few samples is far from zero by chance."""
    return _MOST_EXTRA_COUPLING + float(torch.tensor(signals[:, 0].numel()).rsqrt())

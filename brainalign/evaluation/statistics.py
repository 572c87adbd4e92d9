"""Intervals and t-tests. The unit is the subject in a study, and the concept in a run."""

import warnings
from statistics import NormalDist

import numpy as np

ALPHA = 0.05


def interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95 % t interval of the mean along the last axis. NaN for a single value."""
    from scipy import stats

    count = values.shape[-1]
    with warnings.catch_warnings(action="ignore"):
        half = stats.t.ppf(0.975, count - 1) * values.std(-1, ddof=1) / count**0.5
    return values.mean(-1) - half, values.mean(-1) + half


def wilson(hits: float, count: int) -> tuple[float, float]:
    """The 95 % interval of a share of independent units, which may be hit in part."""
    z = NormalDist().inv_cdf(1 - ALPHA / 2)
    half = z * (hits * (count - hits) / count + z**2 / 4) ** 0.5
    low, high = ((hits + z**2 / 2 + side * half) / (count + z**2) for side in (-1, 1))
    return max(low, 0), min(high, 1)


def p_above_zero(values: np.ndarray) -> np.ndarray:
    """One-sided t-tests of rows (tests, units)."""
    from scipy import stats

    with warnings.catch_warnings(action="ignore"):
        return np.nan_to_num(stats.ttest_1samp(values, 0, 1, alternative="greater").pvalue, nan=1)


def paired_p(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two-sided paired t-tests of rows (tests, subjects).

    Differences that do not vary give no estimate of their spread, and so no evidence: p is 1.
    """
    from scipy import stats

    with warnings.catch_warnings(action="ignore"):
        p = stats.ttest_rel(first, second, axis=1).pvalue
    return np.where(np.ptp(first - second, axis=1) < 1e-9, 1.0, p)


def holm(p: np.ndarray) -> np.ndarray:
    """p-values (tests,) adjusted so that the chance of any false finding is held."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1)

"""How much recording it takes to reach an accuracy, read off a study's calibration curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from brainalign.studies.fine_tuning import AXES, SCRATCH

_MOST_ROUND_LEVELS = 6
_STEPS = 0.01, 0.02, 0.05, 0.1, 0.2


@dataclass(frozen=True)
class Curves:
    """One variant's calibration curves.

    Attributes:
        labels: The variant's, on the grid's axes.
        by_start: Each curve's points in order, as rows of `Summary.curve`.
    """

    labels: list[str]
    by_start: dict[str, pd.DataFrame]

    @property
    def best_from_scratch(self) -> float | None:
        return self.by_start[SCRATCH]["top1"].max() if SCRATCH in self.by_start else None

    def levels(self) -> list[float]:
        """List round top-1 accuracies that some curve reaches, and the best from scratch."""
        best = max(points["top1"].max() for points in self.by_start.values())
        step = next(step for step in _STEPS if best / step <= _MOST_ROUND_LEVELS)
        levels = {*np.arange(step, best + 1e-9, step).round(2).tolist()}
        return sorted(levels | ({self.best_from_scratch or 0.0} - {0.0}))

    def needed(self, start: str, top1: float) -> str:
        """Say how much recording first reaches an accuracy, on straight lines between points."""
        points = self.by_start[start]
        by_minutes = all(curve["minutes"].notna().all() for curve in self.by_start.values())
        amounts = (points["minutes"] if by_minutes else points["share"].astype(float)).to_numpy()
        accuracies = points["top1"].to_numpy()
        if not (is_reached := accuracies >= top1 - 1e-9).any():
            return "not reached"
        first = int(is_reached.argmax())
        between = slice(max(0, first - 1), first + 1)
        amount = np.interp(top1, accuracies[between], amounts[between])
        # Nothing was measured below the first point.
        is_bound = first == 0 and amount > 0 and accuracies[0] > top1 + 1e-9
        said = f"{amount:.3g} minutes" if by_minutes else f"{100 * amount:.3g} % of the images"
        return f"{said} or less" if is_bound else said


def curves_in(curve: pd.DataFrame, axes: list[str]) -> list[Curves]:
    """Divide `Summary.curve`, whose labels are on these axes, among the grid's variants."""
    of_grid = [axis for axis in axes if axis not in AXES]
    found: dict[tuple[str, ...], dict[str, pd.DataFrame]] = {}
    for (*labels, start), points in curve.groupby([*of_grid, "start"], sort=False):
        found.setdefault(tuple(map(str, labels)), {})[str(start)] = points
    return [Curves(list(labels), by_start) for labels, by_start in found.items()]

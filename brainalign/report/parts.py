"""What a report is made of."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from brainalign.studies.tables import Table

STYLE: Any = {
    # A name such as `$a$` is text.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "figure.constrained_layout.use": True,
}
WIDTH = 6.4
CHANCE: dict[str, Any] = {"color": "0.35", "linestyle": ":", "linewidth": 1.2}


@dataclass
class Drawing:
    """A figure and its numbers, with the name of their files.

    One that shows stimuli is uploaded only if asked.
    """

    name: str
    figure: Figure
    caption: str
    numbers: pd.DataFrame
    shows_stimuli: bool = False


@dataclass
class Section:
    title: str
    drawings: list[Drawing] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    # Whether the reader has to open it.
    folded: bool = False

    @property
    def has_content(self) -> bool:
        return bool(self.drawings or self.tables)


Part = Drawing | Table


def new_figure(height: float = 3.4) -> Figure:
    """Made without pyplot, so that no window system is needed and nothing is kept."""
    return Figure((WIDTH, height))


def shortened(name: str, length: int) -> str:
    return name if len(name) <= length else f"{name[: length - 1]}…"


def error_bars(table: pd.DataFrame, column: str) -> np.ndarray:
    """From the columns `low` and `high`, in points: (2, rows)."""
    return 100 * table[["low", "high"]].sub(table[column], axis=0).abs().fillna(0).to_numpy().T


def bar_colours(significant: pd.Series) -> list[str]:
    """Grey for the bars that are not significant."""
    return ["C0" if each else "0.72" for each in significant]


def table_of(title: str, numbers: pd.DataFrame, heads: dict[str, str]) -> Table:
    """Of these columns, with fractions in %."""
    shown = numbers[list(heads)].map(lambda x: f"{100 * x:.1f}" if isinstance(x, float) else str(x))
    return Table(title, [list(heads.values()), *shown.to_numpy().tolist()])

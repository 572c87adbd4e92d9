"""What a report is made of."""

from dataclasses import dataclass, field
from typing import Any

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


class LeftOut(Exception):
    """A section does not apply. The message is its one line of explanation."""


@dataclass
class Drawing:
    """A figure, with the name of its files. One that shows stimuli is uploaded only if asked."""

    name: str
    figure: Figure
    caption: str
    shows_stimuli: bool = False


@dataclass
class Section:
    title: str
    drawings: list[Drawing] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


Part = Drawing | Table


def new_figure(height: float = 3.4) -> Figure:
    """Made without pyplot, so that no window system is needed and nothing is kept."""
    return Figure((WIDTH, height))


def shortened(name: str, length: int) -> str:
    return name if len(name) <= length else f"{name[: length - 1]}…"

"""The figures that show the stimuli themselves."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from brainalign._utils.text import one_line
from brainalign.analysis.finished_run import FinishedRun, NotApplicableError
from brainalign.augmentations import View
from brainalign.data.names import concept_name
from brainalign.errors import UserError
from brainalign.report.parts import WIDTH, Drawing, Part, new_figure, shortened
from brainalign.studies.tables import Table
from brainalign.vision.images import read_image
from brainalign.vision.text import has_text

_ROWS, _NEAREST, _MOST_VIEWS = 4, 5, 4
# A picture with the words beneath it, in units of a column's width.
_ROW_HEIGHT = 1.2
# A picture (3, size, size), the words beneath it, and whether it is framed.
Cell = tuple[np.ndarray, str, bool]


def retrievals(run: FinishedRun) -> Iterator[Part]:
    stored, files = run.stored, run.image_files
    ids, ranks = stored["gallery"].tolist(), stored["ranks"]
    rows = [["outcome", "seen", "its rank", "ranked first"]]
    for outcome, fitting in ("successes", ranks == 1), ("failures", ranks > 1):
        grid, numbers = [], []
        for query in evenly(np.flatnonzero(fitting), _ROWS):
            seen = stored["targets"][query]
            best = np.argsort(-stored["scores"][query], kind="stable")[:_NEAREST]
            found = [(picture(files[at]), title_of(ids[at], ids), at == seen) for at in best]
            grid.append([(picture(files[seen]), title_of(ids[seen], ids), False), *found])
            numbers += [
                (query, ids[seen], rank, ids[at], stored["scores"][query, at])
                for rank, at in enumerate(best, start=1)
            ]
            rows.append([outcome, ids[seen], str(ranks[query]), ids[best[0]]])
        if grid:
            heads = ["Seen", *(f"Rank {rank}" for rank in range(1, len(grid[0])))]
            caption = (
                f"{len(grid)} of the {fitting.sum():,} {outcome}, evenly spaced. The seen image is "
                "framed where it is among the best."
            )
            table = pd.DataFrame(numbers, columns=["query", "seen", "rank", "image", "score"])
            yield Drawing(outcome, picture_grid(grid, heads), caption, table, shows_stimuli=True)
    yield Table("The queries shown", rows)


def views(run: FinishedRun) -> Iterator[Part]:
    files, probe = run.image_files, run.probe
    ids = probe.stage.images
    drawable = [(role, view) for role, view in probe.data.views.items() if not has_text(view)]
    for number, (role, view) in enumerate(drawable[:_MOST_VIEWS], start=1):
        features = torch.nn.functional.normalize(probe.features[role].flatten(1).cpu())
        grid, numbers = [], []
        for image in evenly(np.arange(len(ids)), _ROWS - 1):
            likeness = features @ features[image]
            likeness[image] = -torch.inf
            nearest = likeness.topk(min(_NEAREST - 1, len(ids) - 1)).indices.tolist()
            numbers += [(ids[image], ids[at], float(likeness[at])) for at in nearest]
            viewed = _viewed(files[image], view.parts()[-1])
            first = [(picture(files[image]), title_of(ids[image], ids), False), (viewed, "", False)]
            grid.append(
                first + [(picture(files[at]), title_of(ids[at], ids), False) for at in nearest]
            )
        heads = ["Image", "View", *(f"Nearest {rank}" for rank in range(1, len(grid[0]) - 1))]
        last = " The last of its parts is shown." if len(view.parts()) > 1 else ""
        caption = (
            f"The view {role} ({shortened(view.name, 80)}), and the other test images that are "
            f"nearest by the cosine of its features.{last}"
        )
        table = pd.DataFrame(numbers, columns=["image", "neighbour", "cosine"])
        yield Drawing(
            f"view_{number}", picture_grid(grid, heads), caption, table, shows_stimuli=True
        )


def _viewed(path: Path, view: View) -> np.ndarray:
    try:
        return view(torch.tensor(picture(path, view.input_size))[None])[0].numpy()
    except UserError as error:
        raise NotApplicableError(f"The view {view.name} cannot be drawn here.") from error


def picture(path: Path, size: int = 160) -> np.ndarray:
    try:
        return read_image(path, [size])[0]
    except UserError as error:
        raise NotApplicableError(f"{path.name} cannot be read as an image.") from error


def title_of(image: str, gallery: Sequence[str]) -> str:
    """Its concept, unless all the images share one folder."""
    folder, _, name = image.rpartition("/")
    alike = all(other.startswith(f"{folder}/") for other in gallery)
    words = one_line(name if alike else concept_name(folder)).replace("_", " ")
    return textwrap.fill(shortened(words, 26), 16)


def evenly(values: np.ndarray, count: int) -> list[int]:
    """Chosen by position alone, so that the examples are not the prettiest."""
    places = np.linspace(0, len(values) - 1, min(count, len(values)))
    return values[places.round().astype(int)].tolist()


def picture_grid(grid: list[list[Cell]], heads: list[str]) -> Figure:
    """On one pair of axes, since laying out thirty takes a second."""
    width = max(len(heads), 5)
    figure = new_figure(0.5 + len(grid) * _ROW_HEIGHT * WIDTH / width)
    figure.set_layout_engine("none")
    margin = 0.25 / figure.get_figheight()
    axes = figure.add_axes((0, margin, 1, 1 - 2 * margin))
    for row, cells in enumerate(grid):
        for column, (pixels, title, framed) in enumerate(cells):
            left, top = column + 0.05, row * _ROW_HEIGHT
            extent = left, left + 0.9, top + 0.9, top
            axes.imshow(pixels.transpose(1, 2, 0), extent=extent, interpolation="none")
            axes.text(column + 0.5, top + 0.94, title, fontsize=7, ha="center", va="top")
            if framed:
                axes.add_patch(
                    Rectangle(
                        (left, top), 0.9, 0.9, fill=False, color="#009e73", lw=3.5, clip_on=False
                    )
                )
    for column, head in enumerate(heads):
        axes.text(column + 0.5, -0.05, head, fontsize=9, ha="center", va="bottom")
    axes.set(xlim=(0, width), ylim=(len(grid) * _ROW_HEIGHT, 0))
    axes.set_axis_off()
    return figure

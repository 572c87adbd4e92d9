"""What the responses tell apart: categories, and the likeness of images."""

from collections.abc import Iterator

import numpy as np

from brainalign import analysis
from brainalign.analysis.finished_run import FinishedRun
from brainalign.report.parts import (
    CHANCE,
    Drawing,
    Part,
    bar_colours,
    error_bars,
    new_figure,
    shortened,
)

_MOST_CATEGORIES = 30


def categories(run: FinishedRun, given: str | None) -> Iterator[Part]:
    found = analysis.accuracy_by_category(run, given)
    shown = found.nlargest(_MOST_CATEGORIES, "images").sort_values("pairwise")
    figure = new_figure(1 + 0.24 * len(shown))
    axes, places = figure.subplots(), np.arange(len(shown))
    errors = error_bars(shown, "pairwise")
    axes.barh(places, 100 * shown["pairwise"], xerr=errors, color=bar_colours(shown["significant"]))
    axes.axvline(50, **CHANCE)
    names = [f"{shortened(row.category, 24)} ({row.images})" for row in shown.itertuples()]
    axes.set_yticks(places, names)
    axes.set(xlabel="Pairwise accuracy in the whole gallery (%)", xlim=(0, 100))
    caption = (
        f"{len(shown)} of {len(found)} categories, with their sizes and 95 % intervals. "
        "A bar is blue if its images are also told from each other, after Holm's correction."
    )
    yield Drawing("categories", figure, caption, found)


def similarity(run: FinishedRun) -> Iterator[Part]:
    found = analysis.representational_similarity(run)
    means = found.groupby("view", sort=False)["correlation"].mean()
    figure = new_figure(1.4 + 0.3 * len(means))
    axes, places = figure.subplots(), np.arange(len(means))
    axes.barh(places, means, 0.6)
    axes.set_yticks(places, [shortened(str(role), 24) for role in means.index])
    axes.set(xlabel="Correlation of the similarities between images")
    axes.invert_yaxis()
    caption = "Images that are alike in a view should have responses that are alike. "
    if np.isnan(ceiling := found["ceiling"].mean()):
        caption += "There is no noise ceiling, since the images were not repeated."
    else:
        axes.axvline(ceiling, color="0.2", linestyle="--")
        caption += f"The dashed line is the noise ceiling, {ceiling:.2f}: the best to hope for."
    yield Drawing("similarity", figure, caption, found)

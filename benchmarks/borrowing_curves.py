"""Draw the manual's calibration curves: python borrowing_curves.py FIGURE TITLE=STUDY_DIR ...

Each study comes from `brainalign study --fine_tune`. Its subjects and draws are averaged.
"""

import sys

from matplotlib.axes import Axes
from matplotlib.figure import Figure

import brainalign


def draw(axes: Axes, title: str, study_dir: str) -> None:
    results = brainalign.open(study_dir).results
    means = 100 * results.groupby(["start", "share"])["top1"].mean()
    print(title, means.unstack().round(1).to_string(), sep="\n")
    for start in results["start"].unique():
        shares, top1 = 100 * means[start].index.astype(float), means[start].to_numpy()
        axes.plot(shares, top1, "o-", label="Alone" if start == "scratch" else "Borrowing")
    axes.set(title=title, xlabel="Training images used (%)", ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    output, *studies = sys.argv[1:]
    figure = Figure(figsize=(3.2 * len(studies), 3), layout="constrained")
    (row,) = figure.subplots(1, len(studies), sharey=True, squeeze=False)
    for axes, study in zip(row, studies, strict=True):
        draw(axes, *study.rsplit("=", 1))
    row[0].set_ylabel("Top-1 accuracy (%)")
    row[0].legend(loc="lower right", frameon=False)
    figure.savefig(output, dpi=150)

"""HyFI's analyses of where responses and images lie."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from matplotlib.patches import Circle
from torch import Tensor

from brainalign.analysis.finished_run import FinishedRun, NotApplicableError
from brainalign.analysis.horopca import horopca, on_disk
from brainalign.report.parts import Drawing, Part, new_figure
from brainalign.report.pictures import evenly, picture, picture_grid

_EXTREMES, _MOST_ON_DISK = 6, 150


def root_distances(run: FinishedRun) -> Iterator[Part]:
    points, root_k = _hyperbolic_points(run)
    figure = new_figure()
    axes = figure.subplots()
    distances = {name: rows.norm(dim=1).asinh() / root_k for name, rows in points.items()}
    edges = np.histogram_bin_edges(torch.cat(list(distances.values())), 60).tolist()
    for name, values in distances.items():
        axes.hist(
            values, edges, alpha=0.65, weights=np.full(len(values), 100 / len(values)), label=name
        )
    axes.set(xlabel="Distance from the root", ylabel="Share of the points (%)")
    figure.legend(loc="outside upper center", ncols=4)
    caption = (
        "How far the test responses and images lie from the origin of the hyperbolic space. Points "
        "near it are close to everything, and so carry little detail. HyFI expects an interpolated "
        "image to lie nearer than its views (its Figure 5)."
    )
    numbers = pd.concat(
        pd.DataFrame({"kind": name.strip(), "distance": each}) for name, each in distances.items()
    )
    yield Drawing("root_distances", figure, caption, numbers)


def disk(run: FinishedRun) -> Iterator[Part]:
    points = {
        name: rows[evenly(np.arange(len(rows)), _MOST_ON_DISK)]
        for name, rows in _hyperbolic_points(run)[0].items()
    }
    everything = torch.cat(list(points.values()))
    projected = on_disk(horopca(torch.cat([torch.zeros_like(everything[:1]), everything])))[1:]
    figure = new_figure(3.7)
    whole, near = figure.subplots(1, 2)
    for axes in whole, near:
        for name, rows in zip(
            points, projected.split(list(map(len, points.values()))), strict=True
        ):
            axes.scatter(
                *rows.T, s=7, alpha=0.7, linewidths=0, label=name if axes is whole else None
            )
        axes.plot(0, 0, "k+", label="root" if axes is whole else None)
        axes.add_artist(Circle((0, 0), 1, fill=False, color="0.35"))
        axes.set_aspect("equal")
    whole.set(xlim=(-1.03, 1.03), ylim=(-1.03, 1.03), title="The disk")
    whole.set_axis_off()
    near.set_title("Enlarged")
    figure.legend(loc="outside upper center", ncols=5, markerscale=2)
    caption = (
        "The hyperbolic space flattened to a disk by HoroPCA (Chami et al. 2021), with its origin "
        "in the middle and its rim infinitely far away. It shows how the kinds of point lie to "
        "each other. Most of each distance is lost in the flattening (HyFI's Figure 10)."
    )
    kinds = [name.strip() for name, rows in points.items() for _ in rows]
    numbers = pd.DataFrame({"kind": kinds, "x": projected[:, 0], "y": projected[:, 1]})
    yield Drawing("poincare_disk", figure, caption, numbers)


def positions(run: FinishedRun) -> Iterator[Part]:
    t, images = _positions(run)
    figure = new_figure(2.6)
    axes = figure.subplots()
    axes.hist(t, 50, range=(0, 1))
    axes.set(xlabel="t, from the semantic view (0) to the perceptual (1)", ylabel="Count")
    caption = (
        "The model places each image between its two views, and t says where. A high t leans on "
        f"how the image looks, and a low one on what it shows. The mean is {t.mean():.2f} (HyFI's "
        "Figure 6)."
    )
    yield Drawing(
        "t", figure, caption, pd.DataFrame({"image": run.stored["gallery"][images], "t": t})
    )


def extreme_positions(run: FinishedRun) -> Iterator[Part]:
    t, images = _positions(run)
    order, files = t.argsort(kind="stable"), run.image_files
    grid = [
        [(picture(files[images[row]]), f"t = {t[row]:.3f}", False) for row in rows[:_EXTREMES]]
        for rows in (order, order[::-1])
    ]
    caption = (
        "The images that lie nearest to their semantic view (above) and their perceptual (below)."
    )
    shown = np.concatenate([order[:_EXTREMES], order[::-1][:_EXTREMES]])
    numbers = pd.DataFrame({"image": run.stored["gallery"][images[shown]], "t": t[shown]})
    figure = picture_grid(grid, [""] * len(grid[0]))
    yield Drawing("t_extremes", figure, caption, numbers, shows_stimuli=True)


@torch.no_grad()
def _positions(run: FinishedRun) -> tuple[np.ndarray, np.ndarray]:
    """Each t, and the image that it belongs to."""
    if (found := run.model.positions(*run.probe.embedded())) is None:
        raise NotApplicableError("This model does not interpolate between two views.")
    return found[0].cpu().numpy(), found[1].cpu().numpy()


@torch.no_grad()
def _hyperbolic_points(run: FinishedRun) -> tuple[dict[str, Tensor], float]:
    """Points (n, width) by kind, rescaled to curvature -1, and the factor that did so."""
    rescaled = {}
    for kind, points in run.model.points_by_kind(*run.probe.embedded()).items():
        if (found := run.model.geometry.on_hyperboloid(points)) is None:
            raise NotApplicableError("This model's space is not hyperbolic.")
        root_k = float(found[1]) ** 0.5
        rescaled[kind] = found[0].cpu().double() * root_k
    return rescaled, root_k

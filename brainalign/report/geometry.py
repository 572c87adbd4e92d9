"""HyFI's analyses of where responses and images lie."""

from collections.abc import Iterator

import numpy as np
import torch
from matplotlib.patches import Circle
from torch import Tensor

from brainalign.alignment import InterpolatedAlignment
from brainalign.alignment.several_views import SeveralViewAlignment
from brainalign.analysis.horopca import horopca, on_disk
from brainalign.geometries import Lorentz
from brainalign.report.evidence import Evidence
from brainalign.report.parts import Drawing, LeftOut, Part, new_figure
from brainalign.report.pictures import evenly, picture, picture_grid

_EXTREMES, _MOST_ON_DISK = 6, 150


def root_distances(run: Evidence) -> Iterator[Part]:
    points = _hyperbolic_points(run)
    figure = new_figure()
    axes = figure.subplots()
    distances = {name: own.norm(dim=1).asinh() / _root_k(run) for name, own in points.items()}
    edges = np.histogram_bin_edges(torch.cat(list(distances.values())), 60).tolist()
    for name, own in distances.items():
        axes.hist(own, edges, alpha=0.65, weights=np.full(len(own), 100 / len(own)), label=name)
    axes.set(xlabel="Distance from the root", ylabel="Share of the points (%)")
    figure.legend(loc="outside upper center", ncols=4)
    yield Drawing("root_distances", figure, "Test responses and images, as in HyFI's Figure 5.")


def disk(run: Evidence) -> Iterator[Part]:
    points = {
        name: own[evenly(np.arange(len(own)), _MOST_ON_DISK)]
        for name, own in _hyperbolic_points(run).items()
    }
    everything = torch.cat(list(points.values()))
    projected = on_disk(horopca(torch.cat([torch.zeros_like(everything[:1]), everything])))[1:]
    figure = new_figure(3.7)
    whole, near = figure.subplots(1, 2)
    for axes in whole, near:
        for name, own in zip(points, projected.split(list(map(len, points.values()))), strict=True):
            axes.scatter(
                *own.T, s=7, alpha=0.7, linewidths=0, label=name if axes is whole else None
            )
        axes.plot(0, 0, "k+", label="root" if axes is whole else None)
        axes.add_artist(Circle((0, 0), 1, fill=False, color="0.35"))
        axes.set_aspect("equal")
    whole.set(xlim=(-1.03, 1.03), ylim=(-1.03, 1.03), title="The disk")
    whole.set_axis_off()
    near.set_title("Enlarged")
    figure.legend(loc="outside upper center", ncols=5, markerscale=2)
    caption = "By HoroPCA (Chami et al. 2021), centred on the root, as in HyFI's Figure 10."
    yield Drawing("poincare_disk", figure, caption)


def positions(run: Evidence) -> Iterator[Part]:
    t, _ = _positions(run)
    figure = new_figure(2.6)
    axes = figure.subplots()
    axes.hist(t, 50, range=(0, 1))
    axes.set(xlabel="t, from the semantic view (0) to the perceptual (1)", ylabel="Count")
    caption = f"The mean is {t.mean():.2f} on the test set. As in HyFI's Figure 6."
    yield Drawing("t", figure, caption)


def extreme_positions(run: Evidence) -> Iterator[Part]:
    t, images = _positions(run)
    order, files = t.argsort(kind="stable"), run.image_files
    grid = [
        [(picture(files[images[row]]), f"t = {t[row]:.3f}", False) for row in rows[:_EXTREMES]]
        for rows in (order, order[::-1])
    ]
    caption = "The images with the lowest t (above) and the highest (below)."
    yield Drawing(
        "t_extremes", picture_grid(grid, [""] * len(grid[0])), caption, shows_stimuli=True
    )


@torch.no_grad()
def _positions(run: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Each t, and the image that it belongs to."""
    model = run.model
    if not isinstance(model, InterpolatedAlignment):
        raise LeftOut("This model does not interpolate between two views.")
    probe = run.probe
    if model.gate_input == "brain":
        t = model.embed_responses(probe.signals, probe.subjects)[:, -1]
        return t.cpu().numpy(), probe.stage.targets
    return model.position(probe.features)[:, 0].cpu().numpy(), np.arange(len(probe.gallery))


@torch.no_grad()
def _hyperbolic_points(run: Evidence) -> dict[str, Tensor]:
    """Points (n, width) by kind, rescaled to curvature -1."""
    model = run.model
    if not isinstance(model.geometry, Lorentz):
        raise LeftOut("This model's space is not hyperbolic.")
    probe = run.probe
    brain = model.embed_responses(probe.signals, probe.subjects)
    points = {"brain": brain, "image": probe.gallery}
    if isinstance(model, SeveralViewAlignment):
        each = model.view_points(probe.features).unbind(1)
        points = {"brain": brain} | {
            f" {role}": own for role, own in zip(model.view_roles, each, strict=True)
        }
        points |= {"centroid": probe.gallery} if probe.gallery.ndim == 2 else {}
    if isinstance(model, InterpolatedAlignment):
        start, end = model.ends(probe.features)
        between = probe.gallery
        if model.gate_input == "brain":
            brain, t = brain[:, :-1], brain[:, -1:]
            between = model.geometry.interpolate(start[probe.targets], end[probe.targets], t)
        points = {"brain": brain, "semantic": start, "perceptual": end, "interpolated": between}
    return {name: own.cpu().double() * _root_k(run) for name, own in points.items()}


def _root_k(run: Evidence) -> float:
    return run.model.geometry.logged_values()["curvature"].item() ** 0.5

"""HyFI (Jo et al. 2026): each image is a point between two of its views."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from brainalign._utils.layers import FullPrecisionLinear, in_full_precision
from brainalign._utils.networks import evaluating
from brainalign.alignment.base import Alignment, ProjectorFactory
from brainalign.data.batches import Batch
from brainalign.errors import UserError
from brainalign.geometries import Geometry
from brainalign.geometries.numerics import TINY, unit
from brainalign.projectors import Linear
from brainalign.registry import register
from brainalign.spec import DataSpec
from brainalign.training.method import Measure


@register
class InterpolatedAlignment(Alignment):
    """Places each image on the geodesic from its semantic view to its perceptual view.

    Args:
        geometry: The space.
        semantic_projector: Applied to the semantic features.
        perceptual_projector: Applied to the perceptual features.
        normalize_semantic: Scale the semantic features to unit length before their projector.
        gate_input: What the position t is computed from. original is a third role in data.views.
            With brain, each query meets its own interpolation of every image.
        gate_bias: Give a bias to the layer that chooses the position t.
        learn_brain_scale: Learn a factor before the brain side's lift. Otherwise it is 1.
        learn_image_scale: The same for the image side.
        lift_brain: Lift the brain side. On the sphere, false leaves it un-normalised.
    """

    tunable = True

    def __init__(
        self,
        geometry: Geometry,
        semantic_projector: ProjectorFactory = Linear,
        perceptual_projector: ProjectorFactory = Linear,
        normalize_semantic: bool = True,
        gate_input: Literal["semantic", "perceptual", "original", "brain"] = "semantic",
        gate_bias: bool = True,
        learn_brain_scale: bool = True,
        learn_image_scale: bool = False,
        lift_brain: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if gate_input == "brain" and self.calibration:
            raise UserError("--model.calibration needs one gallery, and gate_input brain has many.")
        self.geometry = geometry
        self._make_projectors = semantic_projector, perceptual_projector
        self.normalize_semantic = normalize_semantic
        self.gate_input = gate_input
        self.view_roles = ("semantic", "perceptual", *(["original"] * (gate_input == "original")))
        self.gate_bias = gate_bias
        self.learn_brain_scale = learn_brain_scale
        self.learn_image_scale = learn_image_scale
        self.lift_brain = lift_brain

    def build_image_side(self, spec: DataSpec) -> int:
        make_semantic, make_perceptual = self._make_projectors
        self.semantic_projector = make_semantic(spec.views["semantic"])
        self.perceptual_projector = make_perceptual(spec.views["perceptual"])
        widths = spec.views | {"brain": self.brain_projector.out_features}
        self.gate = FullPrecisionLinear(widths[self.gate_input], 1, self.gate_bias)
        if self.semantic_projector.out_features != self.perceptual_projector.out_features:
            raise UserError("--model: the semantic and perceptual projectors differ in width.")
        return self.semantic_projector.out_features

    def position(self, features: dict[str, Tensor]) -> Tensor:
        """t (n, 1), from the gate's input: 0 at the semantic end and 1 at the perceptual."""
        return self.gate(features[self.gate_input]).sigmoid()

    def ends(self, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The semantic and the perceptual points, each (images, width)."""
        semantic = features["semantic"]
        if self.normalize_semantic:
            semantic = functional.normalize(semantic, dim=-1)
        start = self.image_scale(self.semantic_projector(semantic))
        end = self.image_scale(self.perceptual_projector(features["perceptual"]))
        return self.geometry.lift(start), self.geometry.lift(end)

    def embed_images(self, features: dict[str, Tensor]) -> Tensor:
        """With t from the brain there is no point yet, only both ends: (images, 2, width)."""
        if self.gate_input == "brain":
            return torch.stack(self.ends(features), 1)
        return self.geometry.interpolate(*self.ends(features), self.position(features))

    def place_brain(self, vectors: Tensor) -> Tensor:
        """With t from the brain, it rides along as a last column: (batch, width + 1)."""
        points = super().place_brain(vectors)
        if self.gate_input == "brain":
            return torch.cat([points, self.position({"brain": vectors})], 1)
        return points

    def plain_points(self, brain: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.gate_input != "brain":
            return brain, images
        return brain[:, :-1], self.geometry.interpolate(images[:, 0], images[:, 1], brain[:, -1:])

    def logged_values(self, batch: Batch) -> dict[str, Tensor]:
        if self.gate_input == "brain":
            # As in testing, so that looking changes no statistics and draws no dropout.
            with evaluating(self):
                t = self.embed_brain(batch.signals, batch.subjects)[:, -1]
        else:
            t = self.position(self.mix(batch.some_images()))
        return super().logged_values(batch) | {"t": t.float().mean()}

    def compare(self, brain: Tensor, images: Tensor, measure: Measure) -> Tensor:
        if self.gate_input != "brain":
            return measure(brain, images)
        # Giving each image the t of its own response would leak the answer.
        start, end = images.unbind(1)
        return compare_at_own_t(brain[:, :-1], brain[:, -1:], start, end, self.geometry, measure)

    def positions(
        self, brain: Tensor, features: dict[str, Tensor], targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.gate_input == "brain":
            return brain[:, -1], targets
        t = self.position(self.mix(features))[:, 0]
        return t, torch.arange(len(t))

    def points_by_kind(
        self, brain: Tensor, features: dict[str, Tensor], targets: Tensor
    ) -> dict[str, Tensor]:
        start, end = self.ends(self.mix(features))
        t, rows = self.positions(brain, features, targets)
        between = self.geometry.interpolate(start[rows], end[rows], t[:, None])
        brain = brain[:, : start.shape[1]]
        return {"brain": brain, "semantic": start, "perceptual": end, "interpolated": between}


_PAIRS_AT_ONCE = 2**20


@in_full_precision
def compare_at_own_t(
    queries: Tensor, t: Tensor, start: Tensor, end: Tensor, geometry: Geometry, measure: Measure
) -> Tensor:
    """Queries (n, width) with their t (n, 1), and images' ends (m, width), to (n, m)."""
    if geometry.isotropic:
        step = max(1, _PAIRS_AT_ONCE // len(start))
        pieces = zip(queries.split(step), t.split(step), strict=True)
        return torch.cat(
            [_in_three_axes(*piece, start, end, geometry, measure) for piece in pieces]
        )

    def row(query: Tensor, own_t: Tensor) -> Tensor:
        return measure(query[None], geometry.interpolate(start, end, own_t.expand(len(start), 1)))

    # Kept for the backward pass, the rows would take n x m x width of memory.
    rows = [checkpoint(row, *pair, use_reentrant=False) for pair in zip(queries, t, strict=True)]
    return torch.cat(rows)


def _in_three_axes(
    queries: Tensor, t: Tensor, start: Tensor, end: Tensor, geometry: Geometry, measure: Measure
) -> Tensor:
    """A query and two ends span three dimensions, so each pair is rotated into those."""
    first = unit(start)
    # Twice, because for parallel ends the first remainder is rounding error in any direction.
    second = unit(_without(unit(_without(end, first)), first))
    along_first, along_second = queries @ first.T, queries @ second.T
    rest = queries.square().sum(1, keepdim=True) - along_first.square() - along_second.square()
    local_queries = torch.stack([along_first, along_second, rest.clamp_min(TINY).sqrt()], -1)
    axes = torch.stack([first, second, torch.zeros_like(first)], 1)
    local_start, local_end = ((axes @ points[..., None])[None, ..., 0] for points in (start, end))
    local_images = geometry.interpolate(local_start, local_end, t[:, None])
    paired = torch.vmap(measure)(local_queries.reshape(-1, 1, 3), local_images.reshape(-1, 1, 3))
    return paired.view(len(queries), len(start))


def _without(vectors: Tensor, directions: Tensor) -> Tensor:
    return vectors - (vectors * directions).sum(1, keepdim=True) * directions

"""Alignment with any number of views of each image: their points fused, or their scores."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainalign._utils.layers import FullPrecisionLinear
from brainalign.alignment.base import Alignment, ProjectorFactory
from brainalign.data.batches import Batch
from brainalign.errors import UserError
from brainalign.front_layers.base import Front
from brainalign.geometries import Geometry
from brainalign.projectors import Linear, Projector
from brainalign.registry import register
from brainalign.spec import DataSpec
from brainalign.training.method import Measure


class SeveralViewAlignment(Alignment):
    """Gives each view a projector of its own, and lifts them all.

    Args:
        geometry: The space.
        views: Two or more roles in data.views.
        normalize_features: Scale the features to unit length first.
        image_projector: Made anew for each view.
        learn_brain_scale: Learn a factor before the brain side's lift. Otherwise it is 1.
        learn_image_scale: The same for the image side.
        lift_brain: Lift the brain side. On the sphere, false leaves it un-normalised.
    """

    def __init__(
        self,
        geometry: Geometry,
        views: list[str],
        normalize_features: bool = True,
        image_projector: ProjectorFactory = Linear,
        learn_brain_scale: bool = True,
        learn_image_scale: bool = False,
        lift_brain: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(set(views)) < max(2, len(views)):
            raise UserError(f"--model.views needs two or more different roles, not {views}.")
        self.geometry = geometry
        self.view_roles = tuple(views)
        self.normalize_features = normalize_features
        self._make_image_projector = image_projector
        self.learn_brain_scale = learn_brain_scale
        self.learn_image_scale = learn_image_scale
        self.lift_brain = lift_brain

    def build_image_side(self, spec: DataSpec) -> int:
        made = [self._make_image_projector(spec.views[role]) for role in self.view_roles]
        self.image_projector = nn.ModuleList(made)
        return _one_width(made, "image")

    def view_points(self, features: dict[str, Tensor]) -> Tensor:
        """(images, views, width)."""
        points = []
        for role, projector in zip(self.view_roles, self.image_projector, strict=True):
            vectors = features[role]
            if self.normalize_features:
                vectors = functional.normalize(vectors, dim=-1)
            points.append(self.geometry.lift(self.image_scale(projector(vectors))))
        return torch.stack(points, 1)

    def points_by_kind(
        self, brain: Tensor, features: dict[str, Tensor], targets: Tensor
    ) -> dict[str, Tensor]:
        views = zip(self.view_roles, self.view_points(self.mix(features)).unbind(1), strict=True)
        # A legend would leave out a role that begins with an underscore.
        points = {"brain": brain} | {f" {role}": view for role, view in views}
        gallery = self.embed_gallery(features)
        return points | ({"centroid": gallery} if gallery.ndim == 2 else {})

    def _named(self, weights: Tensor) -> dict[str, Tensor]:
        """Weights (views,) as they are logged."""
        return {
            f"weight_{role}": weight for role, weight in zip(self.view_roles, weights, strict=True)
        }


@register
class CentroidAlignment(SeveralViewAlignment):
    """HyFI for more than two views: each image lies at their weighted centroid.

    As HyFI's t, the weights are computed from the first view's features.
    """

    tunable = True

    def build_image_side(self, spec: DataSpec) -> int:
        self.gate = FullPrecisionLinear(spec.views[self.view_roles[0]], len(self.view_roles))
        return super().build_image_side(spec)

    def weights(self, features: dict[str, Tensor]) -> Tensor:
        """(images, views), each row summing to 1."""
        return self.gate(features[self.view_roles[0]]).softmax(1)

    def embed_images(self, features: dict[str, Tensor]) -> Tensor:
        return self.geometry.centroid(self.view_points(features), self.weights(features))

    def logged_values(self, batch: Batch) -> dict[str, Tensor]:
        weights = self.weights(self.mix(batch.some_images())).mean(0)
        return super().logged_values(batch) | self._named(weights)


@register
class FusedScoreAlignment(SeveralViewAlignment):
    """Scores one brain point against each view, or teacher, and ranks by a learned mix of those.

    Args:
        fused_weight: The weight of the mix's loss. Each teacher's own has 1.
    """

    tunable = True

    def __init__(self, fused_weight: float = 0.25, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if fused_weight <= 0:
            raise UserError("--model.fused_weight must be above 0, or the mix is never learned.")
        self.fused_weight = fused_weight

    def build_image_side(self, spec: DataSpec) -> int:
        self.teacher_logits = nn.Parameter(torch.zeros(len(self.view_roles)))
        return super().build_image_side(spec)

    def embed_images(self, features: dict[str, Tensor]) -> Tensor:
        """A point for each teacher: (images, views, width)."""
        return self.view_points(features)

    def compare(self, brain: Tensor, images: Tensor, measure: Measure) -> Tensor:
        return self._fuse([measure(brain, teacher) for teacher in images.unbind(1)])

    def pair_loss(
        self, brain_points: Tensor, image_points: Tensor, targets: Tensor | None = None
    ) -> Tensor:
        each = [self.geometry.affinity(brain_points, teacher) for teacher in image_points.unbind(1)]
        fused = self.fused_weight * self.loss.of(self._fuse(each), targets)
        return sum((self.loss.of(affinities, targets) for affinities in each), fused)

    def plain_points(self, brain: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        return brain, images[:, 0]

    def logged_values(self, batch: Batch) -> dict[str, Tensor]:
        weights = self.teacher_logits.softmax(0)
        return super().logged_values(batch) | self._named(weights)

    def _fuse(self, matrices: list[Tensor]) -> Tensor:
        weights = self.teacher_logits.to(matrices[0].dtype).softmax(0)
        return (weights[:, None, None] * torch.stack(matrices)).sum(0)


@register
class BranchAlignment(SeveralViewAlignment):
    """As in CognitionCapturer, each view has a brain encoder of its own. Their scores are averaged.

    The branches are trained side by side, each on its own loss. Terms act on the first.
    """

    tunable = True

    def build_brain_side(self, spec: DataSpec) -> int:
        specs = [replace(spec, views={role: spec.views[role]}) for role in self.view_roles]
        made = [self._make_brain_projector(each.embed_dim) for each in specs]
        self.encoder: Any = nn.ModuleList(map(self._make_encoder, specs))
        self.front: Any = nn.ModuleList(Front(self._make_front, each) for each in specs)
        self.brain_projector: Any = nn.ModuleList(made)
        return _one_width(made, "brain")

    def embed_brain(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """A point for each branch: (batch, views, width)."""
        signals = self.montage(signals)
        vectors = [
            project(encode(front(signals, subjects), subjects))
            for front, encode, project in zip(
                self.front, self.encoder, self.brain_projector, strict=True
            )
        ]
        return self.place_brain(torch.stack(vectors, 1))

    def embed_images(self, features: dict[str, Tensor]) -> Tensor:
        return self.view_points(features)

    def compare(self, brain: Tensor, images: Tensor, measure: Measure) -> Tensor:
        return torch.stack(list(map(measure, brain.unbind(1), images.unbind(1)))).mean(0)

    def pair_loss(
        self, brain_points: Tensor, image_points: Tensor, targets: Tensor | None = None
    ) -> Tensor:
        each = map(self.geometry.affinity, brain_points.unbind(1), image_points.unbind(1))
        return torch.stack([self.loss.of(affinities, targets) for affinities in each]).sum()

    def plain_points(self, brain: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        return brain[:, 0], images[:, 0]

    def points_by_kind(
        self, brain: Tensor, features: dict[str, Tensor], targets: Tensor
    ) -> dict[str, Tensor]:
        return super().points_by_kind(brain.flatten(0, 1), features, targets)


def _one_width(projectors: list[Projector], side: str) -> int:
    if len(widths := {projector.out_features for projector in projectors}) > 1:
        raise UserError(
            f"--model: the views are projected to the widths {sorted(widths)}. "
            f"Set --model.{side}_projector.width."
        )
    return widths.pop()

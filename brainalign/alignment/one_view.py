"""Alignment with a single view of each image."""

from typing import Any, Literal

from torch import Tensor
from torch.nn import functional

from brainalign.alignment.base import Alignment, ProjectorFactory
from brainalign.geometries import Geometry, Sphere
from brainalign.projectors import Linear
from brainalign.registry import register
from brainalign.spec import DataSpec


class OneViewAlignment(Alignment):
    """Projects one view's features and lifts them.

    Args:
        view: The role in data.views to use.
        normalize_features: Scale the features to unit length first.
        image_projector: Applied to the features.
    """

    lift_images = True

    def __init__(
        self,
        view: str = "semantic",
        normalize_features: bool = True,
        image_projector: ProjectorFactory = Linear,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.view = view
        self.view_roles = (view,)
        self.normalize_features = normalize_features
        self._make_image_projector = image_projector

    def build_image_side(self, spec: DataSpec) -> int:
        self.image_projector = self._make_image_projector(spec.views[self.view])
        return self.image_projector.out_features

    def embed_images(self, features: dict[str, Tensor]) -> Tensor:
        vectors = features[self.view]
        if self.normalize_features:
            vectors = functional.normalize(vectors, dim=-1)
        vectors = self.image_scale(self.image_projector(vectors))
        return self.geometry.lift(vectors) if self.lift_images else vectors


@register
class EuclideanAlignment(OneViewAlignment):
    """As CLIP does it: trains on dot products and ranks by cosine.

    Args:
        normalize: Which side is scaled to unit length for the loss.
    """

    tunable = True

    def __init__(
        self, normalize: Literal["image", "brain", "both", "neither"] = "image", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.geometry = Sphere()
        self.lift_brain = normalize in ("brain", "both")
        self.lift_images = normalize in ("image", "both")


@register
class HyperbolicAlignment(OneViewAlignment):
    """Lifts both sides into a curved space, and trains and ranks by distance.

    Args:
        geometry: The space.
        learn_brain_scale: Learn a factor before the brain side's lift. Otherwise it is 1.
        learn_image_scale: The same for the image side.
    """

    tunable = True

    def __init__(
        self,
        geometry: Geometry,
        learn_brain_scale: bool = True,
        learn_image_scale: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.geometry = geometry
        self.learn_brain_scale = learn_brain_scale
        self.learn_image_scale = learn_image_scale

"""How responses and images become points, and points become scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from brainalign.alignment.losses import Loss
from brainalign.alignment.pairwise import Measure
from brainalign.alignment.scale import Scale
from brainalign.data.batches import Batch
from brainalign.encoders import Encoder
from brainalign.errors import UserError
from brainalign.geometries import Geometry
from brainalign.mixers import Mixer
from brainalign.projectors import Projector
from brainalign.registry import Plugin
from brainalign.spec import DataSpec

EncoderFactory = Callable[[DataSpec], Encoder]
ProjectorFactory = Callable[[int], Projector]
MixerFactory = Callable[[int, int], Mixer]

_RESPONSES_AT_ONCE = 256


class Embedder(Plugin, LightningModule, ABC):
    """The part of `Alignment` that a method may override.

    Sizes come from the data, so parts are given as factories and made in `build`. Each part is
    kept under the name of its option, which is how a checkpoint learns what was built.
    """

    geometry: Geometry
    loss: Loss
    spec: DataSpec | None
    # The roles in data.views that `embed_images` reads.
    view_roles: tuple[str, ...]
    learn_brain_scale = False
    learn_image_scale = False
    lift_brain = True

    _make_encoder: EncoderFactory
    _make_brain_projector: ProjectorFactory
    _make_mixer: MixerFactory | None

    @abstractmethod
    def build_image_side(self, spec: DataSpec) -> int:
        """Make the image side's layers, and return the width of its points."""

    @abstractmethod
    def embed_images(self, features: dict[str, Tensor]) -> Tensor:
        """Features (images, feature width) by view role, to points (images, width)."""

    def build(self, spec: DataSpec) -> None:
        """Make the layers for data of this shape."""
        self.check_views(list(spec.views))
        self.encoder = self._make_encoder(spec)
        self.brain_projector = self._make_brain_projector(spec.embed_dim)
        width, image_width = self.brain_projector.out_features, self.build_image_side(spec)
        if width != image_width:
            raise UserError(
                f"--model: the brain side is {width} wide and the image side {image_width}. "
                "Give their projectors the same width."
            )
        self.brain_scale = Scale(width, self.learn_brain_scale)
        self.image_scale = Scale(width, self.learn_image_scale)
        self._build_mixers(spec)
        self.spec = spec

    def check_views(self, roles: list[str]) -> None:
        if missing := [role for role in self.view_roles if role not in roles]:
            raise UserError(
                f"--data.views: {type(self).__name__} needs a view named {missing[0]}, and there "
                f"are only {', '.join(roles)}."
            )

    def as_input(self, values: Any) -> Tensor:
        """An array or a tensor, on this model's device and in its precision."""
        return torch.as_tensor(values, dtype=self.dtype, device=self.device)  # type: ignore[arg-type]

    def mix(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        """The features with each stack (images, depth, width) mixed down to (images, width)."""
        return features | {
            role: self.mixer[n](features[role]) for n, role in enumerate(self._stacked)
        }

    def embed_gallery(self, features: dict[str, Tensor]) -> Tensor:
        """Features as the data hold them, to points."""
        return self.embed_images(self.mix(features))

    def embed_brain(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """(batch, n_chans, n_times) and subject indices (batch,) to points (batch, width)."""
        return self.place_brain(self.brain_projector(self.encoder(signals, subjects)))

    @torch.no_grad()
    def embed_responses(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """`embed_brain` outside training, for any number of responses on any device."""
        pieces = (own.split(_RESPONSES_AT_ONCE) for own in (signals, subjects.to(self.device)))
        return torch.cat(
            [self.embed_brain(self.as_input(own), who) for own, who in zip(*pieces, strict=True)]
        )

    def place_brain(self, vectors: Tensor) -> Tensor:
        """Projected responses (batch, width) to points."""
        vectors = self.brain_scale(vectors)
        return self.geometry.lift(vectors) if self.lift_brain else vectors

    def forward(self, signals: Tensor, subjects: Tensor, gallery: dict[str, Tensor]) -> Tensor:
        """Scores (responses, images), higher for a better match."""
        return self.score(self.embed_brain(signals, subjects), self.embed_gallery(gallery))

    def compare(self, brain: Tensor, images: Tensor, measure: Measure) -> Tensor:
        """Take one of the geometry's measures between all embeddings, as (responses, images)."""
        return measure(brain, images)

    def score(self, brain: Tensor, images: Tensor) -> Tensor:
        return self.compare(brain, images, self.geometry.score)

    def pair_loss(
        self, brain_points: Tensor, image_points: Tensor, targets: Tensor | None = None
    ) -> Tensor:
        """The loss of points (batch, width) that belong together row by row.

        `targets` (batch,) are equal for rows that show the same image.
        """
        affinities = self.compare(brain_points, image_points, self.geometry.affinity)
        return self.loss.of(affinities, targets)

    def logged_values(self, batch: Batch) -> dict[str, Tensor]:
        """Scalars to log once an epoch, given its last batch."""
        scales = {
            name: module.log_value.exp()
            for name, module in self.named_children()
            if isinstance(module, Scale) and module.learned
        }
        return self.geometry.logged_values() | self.loss.logged_values() | scales

    def recipe_options(self) -> dict[str, Any]:
        """A list holds parts that were all made by one option."""
        options = super().recipe_options()
        built = {name: self._modules.get(name, value) for name, value in options.items()}
        return {
            name: own[0] if isinstance(own, nn.ModuleList) else own for name, own in built.items()
        }

    def _build_mixers(self, spec: DataSpec) -> None:
        self._stacked = [role for role in self.view_roles if role in spec.stacks]
        if self._stacked and self._make_mixer:
            sizes = [(spec.stacks[role], spec.views[role]) for role in self._stacked]
            self.mixer = nn.ModuleList(self._make_mixer(*size) for size in sizes)
        elif self._stacked:
            raise UserError(f"The view {self._stacked[0]} is a stack. Add --model.mixer ViewMixer.")
        elif self._make_mixer:
            raise UserError("--model.mixer has no stack of views to mix. Set it to null.")

"""Contrastive alignment: how responses and images become points, and points a loss."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from brainalign._utils.layers import FullPrecisionModule, in_full_precision, scalar_parameter, widen
from brainalign._utils.networks import as_built
from brainalign.alignment.losses import Loss
from brainalign.alignment.terms import Pairs, Term, Terms
from brainalign.data.batches import Batch
from brainalign.encoders import Encoder
from brainalign.errors import UserError
from brainalign.front_layers.base import Front, FrontFactory
from brainalign.front_layers.montage import Montage
from brainalign.mixers import Mixer
from brainalign.projectors import Identity, Projector
from brainalign.spec import DataSpec
from brainalign.training.loop import GradientMethod

EncoderFactory = Callable[[DataSpec], Encoder]
ProjectorFactory = Callable[[int], Projector]
MixerFactory = Callable[[int, int], Mixer]


class Alignment(GradientMethod):
    """Embeds responses and images in one geometry, and trains true pairs to be near.

    Sizes come from the data, so parts are given as factories and made in `build`. Each part is
    kept under the name of its option, which is how a checkpoint learns what was built.

    Args:
        encoder: The brain encoder.
        loss: The contrastive loss.
        brain_projector: Applied to the encoder's output.
        mixer: Made anew for each view that is a stack, to turn it into one vector.
        front: Layers before the encoder, in order.
        terms: Further terms of the training loss.
    """

    learn_brain_scale = False
    learn_image_scale = False
    lift_brain = True

    def __init__(
        self,
        encoder: EncoderFactory,
        loss: Loss,
        brain_projector: ProjectorFactory = Identity,
        mixer: MixerFactory | None = None,
        front: list[FrontFactory] | None = None,
        terms: list[Term] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._make_encoder = encoder
        self._make_brain_projector = brain_projector
        self._make_mixer = mixer
        self._make_front = front or []
        self.loss = loss
        self.terms = Terms(terms)

    @property
    def training_roles(self) -> tuple[str, ...]:
        of_terms = (role for term in self.terms for role in term.view_roles)
        return tuple(dict.fromkeys([*self.view_roles, *of_terms]))

    @abstractmethod
    def build_image_side(self, spec: DataSpec) -> int:
        """Make the image side's layers, and return the width of its points."""

    @abstractmethod
    def embed_images(self, features: dict[str, Tensor]) -> Tensor:
        """Features (images, feature width) by view role, to points (images, width)."""

    def build(self, spec: DataSpec) -> None:
        self.check_views(list(spec.views))
        self.montage = Montage(spec.channels, self.channels) if self.channels else nn.Identity()
        seen = replace(spec, channels=self.channels or spec.channels)
        width, image_width = self.build_brain_side(seen), self.build_image_side(spec)
        if width != image_width:
            raise UserError(
                f"--model: the brain side is {width} wide and the image side {image_width}. "
                "Give their projectors the same width."
            )
        self.brain_scale = Scale(width, self.learn_brain_scale)
        self.image_scale = Scale(width, self.learn_image_scale)
        self._build_mixers(spec)
        for term in self.terms:
            term.build(spec, width, self.geometry)
        self.spec = spec

    def build_brain_side(self, spec: DataSpec) -> int:
        self.encoder = self._make_encoder(spec)
        self.front = Front(self._make_front, spec)
        self.brain_projector = self._make_brain_projector(spec.embed_dim)
        return self.brain_projector.out_features

    def load_pretrained(self) -> None:
        for part in self.modules():
            if isinstance(part, Encoder):
                part.load_pretrained()

    def mix(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        """The features with each stack (images, depth, width) mixed down to (images, width)."""
        return features | {
            role: self.mixer[n](features[role]) for n, role in enumerate(self._stacked)
        }

    def embed_gallery(self, features: dict[str, Tensor]) -> Tensor:
        return self.embed_images(self.mix(features))

    def embed_brain(self, signals: Tensor, subjects: Tensor) -> Tensor:
        encoded = self.encoder(self.front(self.montage(signals), subjects), subjects)
        return self.place_brain(self.brain_projector(encoded))

    def place_brain(self, vectors: Tensor) -> Tensor:
        """Projected responses (batch, width) to points."""
        vectors = self.brain_scale(vectors)
        return self.geometry.lift(vectors) if self.lift_brain else vectors

    def features_of(self, batch: Batch, rows: slice) -> dict[str, Tensor]:
        """Return the features that `embed_images` gets for some rows of a training batch."""
        return self.mix(batch.paired_features(rows))

    def embed_pairs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The points of a training batch's responses, and those of their images."""

        def brain(rows: slice) -> Tensor:
            return self.embed_brain(batch.signals[rows], batch.subjects[rows])

        def images(rows: slice) -> Tensor:
            return self.embed_images(self.features_of(batch, rows))

        n_rows = len(batch.signals)
        return self.embed_rows(brain, n_rows, "brain"), self.embed_rows(images, n_rows, "images")

    def plain_points(self, brain: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return each side of the true pairs as points (batch, width), for the loss terms."""
        return brain, images

    def batch_loss(self, batch: Batch) -> Tensor:
        points = self.embed_pairs(batch)
        loss = self.pair_loss(*points, batch.targets)
        if not self.terms:
            return loss
        brain, images = map(widen, self.plain_points(*points))
        features = {role: widen(rows) for role, rows in batch.paired_features().items()}
        labels = batch.targets, self._concepts[batch.targets], batch.subjects
        return loss + self.terms(Pairs(brain, images, features, *labels, self.geometry, self.loss))

    def pair_loss(
        self, brain_points: Tensor, image_points: Tensor, targets: Tensor | None = None
    ) -> Tensor:
        affinities = self.compare(brain_points, image_points, self.geometry.affinity)
        return self.loss.of(affinities, targets)

    def logged_values(self, batch: Batch) -> dict[str, Tensor]:
        scales = {"brain_scale": self.brain_scale, "image_scale": self.image_scale}
        learned = {name: scale.log_value.exp() for name, scale in scales.items() if scale.learned}
        parts = self.geometry, self.loss, self.terms
        return {
            name: value for part in parts for name, value in part.logged_values().items()
        } | learned

    def on_train_start(self) -> None:
        concepts = self.data.prepared.stages["train"].concept_numbers
        self._concepts = torch.as_tensor(concepts, device=self.device)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        if not self.terms:
            return
        epoch, n_epochs = self.current_epoch + 1, self.trainer.max_epochs or -1
        n_concepts = len(self.data.prepared.stages["train"].concepts)
        self.terms.start_epoch(epoch, n_epochs, n_concepts, self.brain_scale.log_value.detach())
        # Figures from before the loss has its last form say nothing of when to stop.
        if epoch <= self.terms.settled_from(n_epochs):
            for stopping in self.trainer.early_stopping_callbacks:
                worst = torch.tensor(torch.inf if stopping.mode == "min" else -torch.inf)
                stopping.load_state_dict(stopping.state_dict() | {"best_score": worst})

    def check_schedule(self, n_epochs: int) -> None:
        self.terms.check_epochs(n_epochs)

    def recipe_options(self) -> dict[str, Any]:
        return as_built(self, super().recipe_options())

    def _build_mixers(self, spec: DataSpec) -> None:
        self._stacked = [role for role in self.view_roles if role in spec.stacks]
        if self._stacked and self._make_mixer:
            sizes = [(spec.stacks[role], spec.views[role]) for role in self._stacked]
            self.mixer = nn.ModuleList(self._make_mixer(*size) for size in sizes)
        elif self._stacked:
            raise UserError(f"The view {self._stacked[0]} is a stack. Add --model.mixer ViewMixer.")
        elif self._make_mixer:
            raise UserError("--model.mixer has no stack of views to mix. Set it to null.")


class Scale(FullPrecisionModule):
    """Keeps vectors near the origin before a lift. Learned from width^-0.5, or else fixed at 1."""

    def __init__(self, width: int, learned: bool) -> None:
        super().__init__()
        self.learned = learned
        self.log_value = scalar_parameter(-0.5 * math.log(width) if learned else 0.0, learned)

    @in_full_precision
    def forward(self, vectors: Tensor) -> Tensor:
        return vectors * self.log_value.exp() if self.learned else vectors

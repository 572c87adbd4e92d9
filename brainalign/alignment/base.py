"""Contrastive alignment: how responses and images become points, and points a loss."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from brainalign._utils.layers import FullPrecisionModule, in_full_precision, scalar_parameter
from brainalign.alignment.losses import Loss
from brainalign.data.batches import Batch
from brainalign.encoders import Encoder
from brainalign.errors import UserError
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
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._make_encoder = encoder
        self._make_brain_projector = brain_projector
        self._make_mixer = mixer
        self.loss = loss

    @abstractmethod
    def build_image_side(self, spec: DataSpec) -> int:
        """Make the image side's layers, and return the width of its points."""

    @abstractmethod
    def embed_images(self, features: dict[str, Tensor]) -> Tensor:
        """Features (images, feature width) by view role, to points (images, width)."""

    def build(self, spec: DataSpec) -> None:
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

    def mix(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        """The features with each stack (images, depth, width) mixed down to (images, width)."""
        return features | {
            role: self.mixer[n](features[role]) for n, role in enumerate(self._stacked)
        }

    def embed_gallery(self, features: dict[str, Tensor]) -> Tensor:
        return self.embed_images(self.mix(features))

    def embed_brain(self, signals: Tensor, subjects: Tensor) -> Tensor:
        return self.place_brain(self.brain_projector(self.encoder(signals, subjects)))

    def place_brain(self, vectors: Tensor) -> Tensor:
        """Projected responses (batch, width) to points."""
        vectors = self.brain_scale(vectors)
        return self.geometry.lift(vectors) if self.lift_brain else vectors

    def embed_pairs(
        self, batch: Batch, features: Callable[[slice], dict[str, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """Points for a training batch's responses, and for the `features` of some of its rows."""
        signals, subjects, n_rows = batch.signals, batch.subjects, len(batch.signals)
        return (
            self.embed_rows(
                lambda rows: self.embed_brain(signals[rows], subjects[rows]), n_rows, "brain"
            ),
            self.embed_rows(lambda rows: self.embed_images(features(rows)), n_rows, "images"),
        )

    def batch_loss(self, batch: Batch) -> Tensor:
        points = self.embed_pairs(batch, lambda rows: self.mix(batch.paired_features(rows)))
        return self.pair_loss(*points, batch.targets)

    def pair_loss(
        self, brain_points: Tensor, image_points: Tensor, targets: Tensor | None = None
    ) -> Tensor:
        affinities = self.compare(brain_points, image_points, self.geometry.affinity)
        return self.loss.of(affinities, targets)

    def logged_values(self, batch: Batch) -> dict[str, Tensor]:
        scales = {"brain_scale": self.brain_scale, "image_scale": self.image_scale}
        learned = {name: scale.log_value.exp() for name, scale in scales.items() if scale.learned}
        return self.geometry.logged_values() | self.loss.logged_values() | learned

    def recipe_options(self) -> dict[str, Any]:
        """A list holds parts that were all made by one option."""
        options = super().recipe_options()
        built = {name: self._modules.get(name, value) for name, value in options.items()}
        return {
            name: part[0] if isinstance(part, nn.ModuleList) else part
            for name, part in built.items()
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


class Scale(FullPrecisionModule):
    """Keeps vectors near the origin before a lift. Learned from width^-0.5, or else fixed at 1."""

    def __init__(self, width: int, learned: bool) -> None:
        super().__init__()
        self.learned = learned
        self.log_value = scalar_parameter(-0.5 * math.log(width) if learned else 0.0, learned)

    @in_full_precision
    def forward(self, vectors: Tensor) -> Tensor:
        return vectors * self.log_value.exp() if self.learned else vectors

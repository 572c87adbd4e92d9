"""The training and evaluation loop that every method shares."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from brainalign.alignment import checkpoint as checkpoints
from brainalign.alignment.distributed import embed_in_shares
from brainalign.alignment.losses import Loss
from brainalign.alignment.pairwise import Measure
from brainalign.alignment.scale import Scale
from brainalign.alignment.tuning import Tuning
from brainalign.data import BrainData
from brainalign.data.batches import Batch
from brainalign.encoders import Encoder
from brainalign.errors import UserError, check_range
from brainalign.evaluation import Retrieval
from brainalign.geometries import Geometry
from brainalign.projectors import Identity, Projector
from brainalign.registry import Plugin, to_recipe
from brainalign.seeds import derived_seed
from brainalign.spec import DataSpec

EncoderFactory = Callable[[DataSpec], Encoder]
ProjectorFactory = Callable[[int], Projector]


class DivergedError(UserError):
    """Training produced NaN or infinity."""


class Alignment(Plugin, LightningModule, ABC):
    """Embeds responses and images in one geometry, and trains true pairs to be near.

    Sizes come from the data, so parts are given as factories and made in `build`. Each part is
    kept under the name of its option, which is how a checkpoint learns what was built.

    Args:
        encoder: The brain encoder.
        loss: The contrastive loss.
        brain_projector: Applied to the encoder's output.
        learning_rate: AdamW's constant learning rate.
        weight_decay: AdamW's weight decay. At 0, this is Adam.
        betas: AdamW's two decay rates.
    """

    kind = "model"

    geometry: Geometry
    # The roles in data.views that `embed_images` reads.
    view_roles: tuple[str, ...]
    learn_brain_scale = False
    learn_image_scale = False
    lift_brain = True
    # How to train on a GPU, if all the parts allow it. The command line sets both.
    prefer_bfloat16 = False
    prefer_cuda_graphs = True

    def __init__(
        self,
        encoder: EncoderFactory,
        loss: Loss,
        brain_projector: ProjectorFactory = Identity,
        learning_rate: float = 3e-4,
        weight_decay: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        super().__init__()
        if learning_rate < 0 or weight_decay < 0:
            raise UserError("--model.learning_rate and --model.weight_decay cannot be negative.")
        for beta in betas:
            check_range("--model.betas", beta, 0, 0.99999)
        self._make_encoder = encoder
        self._make_brain_projector = brain_projector
        self.loss = loss
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.betas = betas
        self.seed = torch.initial_seed()
        self.spec: DataSpec | None = None
        # Those that the weights had met before this run, and that no test may use either.
        self.inherited_concepts: list[str] = []
        # Every process scores every query, so nothing is padded or counted twice.
        self.retrieval = Retrieval(sync_on_compute=False)
        # The latest validation's or test's scores (queries, gallery), on the host.
        self.scores = torch.empty(0, 0)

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
        self.spec = spec

    def check_views(self, roles: list[str]) -> None:
        if missing := [role for role in self.view_roles if role not in roles]:
            raise UserError(
                f"--data.views: {type(self).__name__} needs a view named {missing[0]}, and there "
                f"are only {', '.join(roles)}."
            )

    def embed_brain(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """(batch, n_chans, n_times) and subject indices (batch,) to points (batch, width)."""
        return self.place_brain(self.brain_projector(self.encoder(signals, subjects)))

    def place_brain(self, vectors: Tensor) -> Tensor:
        """Projected responses (batch, width) to points."""
        vectors = self.brain_scale(vectors)
        return self.geometry.lift(vectors) if self.lift_brain else vectors

    def forward(self, signals: Tensor, subjects: Tensor, gallery: dict[str, Tensor]) -> Tensor:
        """Scores (responses, images), higher for a better match."""
        return self.score(self.embed_brain(signals, subjects), self.embed_images(gallery))

    def compare(self, brain: Tensor, images: Tensor, measure: Measure) -> Tensor:
        """Take one of the geometry's measures between all embeddings, as (responses, images)."""
        return measure(brain, images)

    def score(self, brain: Tensor, images: Tensor) -> Tensor:
        return self.compare(brain, images, self.geometry.score)

    def batch_loss(self, batch: Batch) -> Tensor:
        return self.pair_loss(*self.embed_pairs(batch, batch.paired_features))

    def embed_pairs(
        self, batch: Batch, features: Callable[[slice], dict[str, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """Points for a training batch's responses, and for the `features` of some of its rows."""

        def brain(share: slice) -> Tensor:
            return self.embed_brain(batch.signals[share], batch.subjects[share])

        def images(share: slice) -> Tensor:
            return self.embed_images(features(share))

        if not self._distributed:
            return brain(slice(None)), images(slice(None))
        n_rows, step = len(batch.signals), (self.seed, self.current_epoch, len(self._train_losses))
        return (
            embed_in_shares(brain, n_rows, self.trainer, derived_seed(*step, "brain")),
            embed_in_shares(images, n_rows, self.trainer, derived_seed(*step, "images")),
        )

    def pair_loss(self, brain_points: Tensor, image_points: Tensor) -> Tensor:
        """The loss of points (batch, width) that belong together row by row."""
        return self.loss(self.compare(brain_points, image_points, self.geometry.affinity))

    def logged_values(self, batch: Batch) -> dict[str, Tensor]:
        """Scalars to log once an epoch, given its last batch."""
        scales = {
            name: module.log_value.exp()
            for name, module in self.named_children()
            if isinstance(module, Scale) and module.learned
        }
        return self.geometry.logged_values() | self.loss.logged_values() | scales

    def recipe_options(self) -> dict[str, Any]:
        options = super().recipe_options()
        return {name: self._modules.get(name, value) for name, value in options.items()}

    @property
    def data(self) -> BrainData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def configure_model(self) -> None:
        self.set_up_for(self.data)
        # torch synchronises BatchNorm only on GPUs.
        if self._distributed and self.trainer.strategy.root_device.type == "cuda":
            nn.SyncBatchNorm.convert_sync_batchnorm(self)

    def set_up_for(self, data: BrainData) -> None:
        """Build with seeded weights, unless already built."""
        if self.spec is None:
            spec = data.prepare().spec
            # Whatever filling the caches drew from the generator must not reach the weights.
            torch.manual_seed(self.seed)
            try:
                self.build(spec)
            except ValueError as error:
                raise UserError(f"--model: {error}") from error
            to_recipe(self)  # What a checkpoint could not describe is refused now.

    def configure_optimizers(self) -> torch.optim.Optimizer:
        learned = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Lightning will not clip scaled float16 gradients for a fused optimiser.
        fused = not (self.trainer.gradient_clip_val and "mixed" in self.trainer.precision)
        return torch.optim.AdamW(
            learned, self.learning_rate, self.betas, weight_decay=self.weight_decay, fused=fused
        )

    def on_fit_start(self) -> None:
        self._record = checkpoints.record_of(self, self.data)

        self.tuning = Tuning(self)

    def on_train_epoch_start(self) -> None:
        # A resumed run then draws the same order and dropout as an unbroken one.
        torch.manual_seed(derived_seed(self.seed, self.current_epoch))
        self._train_losses: list[tuple[Tensor, int]] = []

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.tuning.check(first_of_epoch=not self._train_losses)

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.tuning.step(batch)
        self._train_losses.append((loss.detach(), len(batch.signals)))
        self._last_batch = batch
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not self.tuning.backward():
            super().backward(loss, *args, **kwargs)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Any) -> None:
        if not self.tuning.replay:
            optimizer.zero_grad()

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        if self.tuning.steps_optimizer:
            optimizer_closure()
        else:
            optimizer.step(closure=optimizer_closure)

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this forty times a step, and a Module searches itself each time.
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def on_train_end(self) -> None:
        del self.tuning  # Its graphs hold the device's memory, and cannot be copied or pickled.

    def on_train_epoch_end(self) -> None:
        """Look at the device once an epoch, and before a checkpoint is written."""
        with torch.no_grad(), self.trainer.precision_plugin.forward_context():
            found = {"train_loss": _weighted_mean(self._train_losses)}
            found |= self.logged_values(self._last_batch)
            size = nn.utils.get_total_norm(self.parameters())
        *values, size = torch.stack(
            [own.float().reshape(()) for own in (*found.values(), size)]
        ).cpu()
        if not (values[0] + size).isfinite():
            raise DivergedError(
                f"The loss or the weights turned non-finite in epoch {self.current_epoch + 1}. "
                "Lower --model.learning_rate, or check the scale of the data."
            )
        # On a GPU, `self.log` takes as long for each value as a whole step.
        logged = dict(zip(found, values, strict=True))
        self.trainer.callback_metrics.update(logged)
        row = {name: value.item() for name, value in logged.items()} | {"epoch": self.current_epoch}
        for logger in self.loggers:
            logger.log_metrics(row, step=self.global_step - 1)
            logger.save()

    def on_validation_epoch_start(self) -> None:
        self._start_scoring()

    def on_test_epoch_start(self) -> None:
        self._start_scoring()

    def on_predict_epoch_start(self) -> None:
        self._start_scoring()

    def validation_step(self, batch: Batch) -> None:
        brain_points, gallery = self._score(batch)
        loss = self.pair_loss(brain_points, gallery[batch.targets])
        self._val_losses.append((loss, len(brain_points)))

    def test_step(self, batch: Batch) -> None:
        self._score(batch)

    def predict_step(self, batch: Batch) -> Tensor:
        return self.score(*self._embed(batch))

    def on_validation_epoch_end(self) -> None:
        self._log({"val_loss": _weighted_mean(self._val_losses)})
        self._finish_scoring("val")

    def on_test_epoch_end(self) -> None:
        self._finish_scoring("test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[checkpoints.KEY] = self._record

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._record = checkpoint[checkpoints.KEY]
        self.inherited_concepts = self._record["trained_concepts"]

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any) -> "Alignment":  # type: ignore[override]
        """Lightning's own version imports whatever class a checkpoint names."""
        return checkpoints.load_model(checkpoint_path)

    def _start_scoring(self) -> None:
        self.retrieval.reset()
        self._gallery: Tensor | None = None
        self._score_rows: list[Tensor] = []
        self._val_losses: list[tuple[Tensor, int]] = []

    def _embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Points for the batch's responses, and for the whole gallery."""
        if self._gallery is None:
            self._gallery = self.embed_images(batch.gallery)
        return self.embed_brain(batch.signals, batch.subjects), self._gallery

    def _score(self, batch: Batch) -> tuple[Tensor, Tensor]:
        points = self._embed(batch)
        self._score_rows.append(self.score(*points))
        self.retrieval.update(self._score_rows[-1], batch.targets)
        return points

    def _finish_scoring(self, prefix: str) -> None:
        self.scores = torch.cat(self._score_rows).cpu()
        metrics = self.retrieval.compute()
        self._log({f"{prefix}_{name}": value.float() for name, value in metrics.items()})

    def _log(self, values: dict[str, Tensor]) -> None:
        # The processes must agree on when to stop.
        self.log_dict(values, sync_dist=self._distributed)

    @property
    def _distributed(self) -> bool:
        return self._trainer is not None and self.trainer.world_size > 1


def _weighted_mean(losses: list[tuple[Tensor, int]]) -> Tensor:
    """Of losses with their batch sizes. Equal sizes are summed together, to launch few kernels."""
    sizes = Counter(size for _, size in losses)
    sums = (torch.stack([loss for loss, n in losses if n == size]).sum() * size for size in sizes)
    return reduce(torch.add, sums) / sum(sizes.elements())

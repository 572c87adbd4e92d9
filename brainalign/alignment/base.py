"""The training and evaluation loop that every method shares."""

from collections import Counter
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from brainalign.alignment import checkpoint as checkpoints
from brainalign.alignment.distributed import embed_in_shares
from brainalign.alignment.embedder import Embedder, EncoderFactory, MixerFactory, ProjectorFactory
from brainalign.alignment.history import History
from brainalign.alignment.losses import Loss
from brainalign.alignment.schedule import Schedule, rate_factor
from brainalign.alignment.scoring import Scoring
from brainalign.alignment.tuning import Tuning
from brainalign.data import BrainData
from brainalign.data.batches import Batch
from brainalign.errors import UserError, check_range
from brainalign.evaluation.calibration import Calibration
from brainalign.evaluation.metrics import retrieval_metrics
from brainalign.projectors import Identity
from brainalign.registry import to_recipe
from brainalign.seeds import derived_seed


class DivergedError(UserError):
    """Training produced NaN or infinity."""


class Alignment(Embedder):
    """Embeds responses and images in one geometry, and trains true pairs to be near.

    Args:
        encoder: The brain encoder.
        loss: The contrastive loss.
        brain_projector: Applied to the encoder's output.
        learning_rate: AdamW's learning rate, at its highest.
        weight_decay: AdamW's weight decay. At 0, this is Adam.
        betas: AdamW's two decay rates.
        schedule: How the rate goes on after the warm-up, until trainer.max_epochs.
        warmup_epochs: Epochs over which the rate first rises.
        mixer: Made anew for each view that is a stack, to turn it into one vector.
        calibration: Score each subject's test queries together. The result is then transductive.
    """

    kind = "model"
    # How to train on a GPU, if all the parts allow it. The command line sets these.
    prefer_bfloat16 = False
    prefer_cuda_graphs: bool | None = None
    prefer_fused_steps = False

    def __init__(
        self,
        encoder: EncoderFactory,
        loss: Loss,
        brain_projector: ProjectorFactory = Identity,
        learning_rate: float = 3e-4,
        weight_decay: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.999),
        schedule: Schedule = "constant",
        warmup_epochs: int = 0,
        mixer: MixerFactory | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        super().__init__()
        if min(learning_rate, weight_decay, warmup_epochs) < 0:
            raise UserError(
                "--model.learning_rate, .weight_decay and .warmup_epochs cannot be negative."
            )
        for beta in betas:
            check_range("--model.betas", beta, 0, 0.99999)
        self._make_encoder = encoder
        self._make_brain_projector = brain_projector
        self._make_mixer = mixer
        self.loss = loss
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.betas = betas
        self.schedule = schedule
        self.warmup_epochs = warmup_epochs
        self.calibration = calibration
        self.seed = torch.initial_seed()
        self.spec = None
        # What the weights had met before this fit. No test may use that either.
        self.history = History()
        # The checksum of another run's checkpoint, if this one began with its weights.
        self.started_from: str | None = ""
        # The latest validation's or test's scores (queries, gallery), on the host.
        self.scores = torch.empty(0, 0)

    @property
    def transductive(self) -> bool:
        return self.calibration is not None

    def batch_loss(self, batch: Batch) -> Tensor:
        points = self.embed_pairs(batch, lambda share: self.mix(batch.paired_features(share)))
        return self.pair_loss(*points, batch.targets)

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

    @property
    def data(self) -> BrainData:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, BrainData):
            raise UserError(
                "The model takes its sizes from a brainalign DataModule, such as Recordings or "
                "ThingsEEG2. Pass one: trainer.fit(model, datamodule=data)."
            )
        return data

    def prepare_data(self) -> None:
        # Callbacks that average weights copy the model before `configure_model`.
        self.set_up_for(self.data)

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

    def configure_optimizers(self) -> Any:
        learned = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Lightning will not clip scaled float16 gradients for a fused optimiser.
        fused = not (self.trainer.gradient_clip_val and "mixed" in self.trainer.precision)
        optimizer = torch.optim.AdamW(
            learned, self.learning_rate, self.betas, weight_decay=self.weight_decay, fused=fused
        )
        if self.schedule == "constant" and not self.warmup_epochs:
            return optimizer
        if (n_epochs := self.trainer.max_epochs or 0) < 1 and self.schedule == "cosine":
            raise UserError("--model.schedule cosine needs an end. Set --trainer.max_epochs.")
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda epoch: rate_factor(epoch, self.schedule, self.warmup_epochs, n_epochs)
        )
        return [optimizer], [scheduler]

    def on_fit_start(self) -> None:
        self.record = checkpoints.record_of(self, self.data)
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
        self._scoring = Scoring(self)
        self._val_losses: list[tuple[Tensor, int]] = []

    def validation_step(self, batch: Batch) -> None:
        points, _ = self._scoring.add(batch)
        loss = self.pair_loss(points, self._scoring.gallery[batch.targets], batch.targets)
        self._val_losses.append((loss, len(points)))

    def on_validation_epoch_end(self) -> None:
        self.scores = self._scoring.scores()
        self._log_metrics("val_{}", loss=_weighted_mean(self._val_losses).item())

    def on_test_epoch_start(self) -> None:
        self._scoring = Scoring(self)

    def test_step(self, batch: Batch) -> None:
        self._scoring.add(batch)

    def on_test_epoch_end(self) -> None:
        self._keep_test_scores()
        self._log_metrics("test_{}_transductive" if self.transductive else "test_{}")

    def on_predict_epoch_start(self) -> None:
        self._scoring = Scoring(self)

    def predict_step(self, batch: Batch) -> Tensor:
        return self._scoring.add(batch)[1]

    def on_predict_epoch_end(self) -> None:
        self._keep_test_scores()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[checkpoints.KEY] = self.record

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A Trainer that is made in Python reads the file by itself.
        checkpoints.upgrade(checkpoint, "The file")
        self.record = checkpoint[checkpoints.KEY]
        self.history = History.of(self.record)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any) -> "Alignment":  # type: ignore[override]
        """Lightning's own version imports whatever class a checkpoint names."""
        return checkpoints.load_model(checkpoint_path)

    def _keep_test_scores(self) -> None:
        if self.calibration:
            subjects = self.data.prepare().stages["test"].subjects
            self.scores = self._scoring.calibrated(self.calibration, subjects)
        else:
            self.scores = self._scoring.scores()

    def _log_metrics(self, pattern: str, **more: float) -> None:
        found = retrieval_metrics(self.scores, self._scoring.targets()) | more
        # The processes must agree on when to stop.
        self.log_dict({pattern.format(name): own for name, own in found.items()}, sync_dist=True)

    @property
    def _distributed(self) -> bool:
        return self._trainer is not None and self.trainer.world_size > 1


def _weighted_mean(losses: list[tuple[Tensor, int]]) -> Tensor:
    """Of losses with their batch sizes. Equal sizes are summed together, to launch few kernels."""
    sizes = Counter(size for _, size in losses)
    sums = (torch.stack([loss for loss, n in losses if n == size]).sum() * size for size in sizes)
    return reduce(torch.add, sums) / sum(sizes.elements())

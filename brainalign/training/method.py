"""What runs, reports and decoders need of any method: points, scores and a checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from brainalign._utils.seeds import seed_all
from brainalign.caveats import Caveat, as_records
from brainalign.config.effects import Effect
from brainalign.data import BrainData
from brainalign.data.batches import Batch
from brainalign.data.preprocessing.whitening import WHITENED
from brainalign.data.stages import Stage
from brainalign.errors import UserError
from brainalign.evaluation.calibration import Calibration
from brainalign.evaluation.metrics import retrieval_metrics
from brainalign.geometries import Geometry
from brainalign.registry import Plugin, to_recipe
from brainalign.spec import DataSpec
from brainalign.training import checkpoint as checkpoints
from brainalign.training.history import History

Measure = Callable[[Tensor, Tensor], Tensor]

_RESPONSES_AT_ONCE = 256
_QUERIES_AT_ONCE = 1024


class Method(Plugin, LightningModule, ABC):
    """Turns responses and images into points, and ranks the images for each response.

    Args:
        calibration: Score each subject's test queries together. The result is then transductive.
    """

    kind = "model"
    geometry: Geometry
    # The roles in data.views that it reads.
    view_roles: tuple[str, ...]
    # Whether it is trained step by step, so that the options for that apply.
    takes_steps = True
    # Whether its options choose among data.views, so that a run leaves the others out.
    chooses_views = False
    # Whether it can build on the models of other recordings, by `borrow`.
    borrows = False

    def __init__(self, calibration: Annotated[Calibration | None, Effect.TESTING] = None) -> None:
        super().__init__()
        self.calibration = calibration
        self.seed = torch.initial_seed()
        self.spec: DataSpec | None = None
        # The channel names used in pre-training, if they are not the data's.
        self.channels: tuple[str, ...] | None = None
        # What the weights met before this fit, which must not be in its test set.
        self.history = History()
        # The checksums of other runs' checkpoints, if this one began with them or borrowed.
        self.started_from: str | None = ""
        # What a checkpoint says of the model and its training data. It is empty until a fit.
        self.record: dict[str, Any] = {}
        # The latest validation's or test's scores (queries, gallery), on the host.
        self.scores = torch.empty(0, 0)

    @abstractmethod
    def build(self, spec: DataSpec) -> None:
        """Make the layers or the buffers for data of this shape."""

    @abstractmethod
    def embed_brain(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """Take signals (batch, n_chans, n_times) and subjects (batch,) to points (batch, width)."""

    @abstractmethod
    def embed_gallery(self, features: dict[str, Tensor]) -> Tensor:
        """Take features by view role, as the data hold them, to points (images, width)."""

    def compare(self, brain: Tensor, images: Tensor, measure: Measure) -> Tensor:
        """Take one of the geometry's measures between all embeddings, as (responses, images)."""
        return measure(brain, images)

    def score(self, brain: Tensor, images: Tensor) -> Tensor:
        return self.compare(brain, images, self.geometry.score)

    def score_means(self, brain: Tensor, images: Tensor, repetitions: Tensor) -> Tensor:
        """Score responses that average so many trials (responses,). Few methods can use that."""
        return self.score(brain, images)

    def forward(self, signals: Tensor, subjects: Tensor, gallery: dict[str, Tensor]) -> Tensor:
        """Score preprocessed responses against images, as (responses, images). Higher is better."""
        self._check_whitened(signals)
        return self.score(self.embed_brain(signals, subjects), self.embed_gallery(gallery))

    def points_by_kind(
        self, brain: Tensor, features: dict[str, Tensor], targets: Tensor
    ) -> dict[str, Tensor]:
        """Return the points (n, width) that a report draws. `targets` are rows of `features`."""
        return {"brain": brain, "image": self.embed_gallery(features)}

    def positions(
        self, brain: Tensor, features: dict[str, Tensor], targets: Tensor
    ) -> tuple[Tensor, Tensor] | None:
        """Return each t (n,) and the row of its image (n,), if the model interpolates views."""
        return None

    @torch.no_grad()
    def embed_responses(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """Embed any number of responses from any device, outside training."""
        pieces = (rows.split(_RESPONSES_AT_ONCE) for rows in (signals, subjects.to(self.device)))
        return torch.cat(
            [self.embed_brain(self.as_input(rows), who) for rows, who in zip(*pieces, strict=True)]
        )

    @torch.no_grad()
    def embed_features(self, features: Mapping[str, Any]) -> Tensor:
        """Embed images from arrays of their features by view role, outside training."""
        return self.embed_gallery({role: self.as_input(rows) for role, rows in features.items()})

    def embed_stage(self, stage: Stage, spec: DataSpec) -> Tensor:
        """Embed all the rows of a stage, as (rows, width)."""
        points = []
        for subject, block in stage.blocks_by_subject.items():
            for start in range(0, len(block.rows), _RESPONSES_AT_ONCE):
                signals = np.asarray(block.signals[block.rows[start : start + _RESPONSES_AT_ONCE]])
                subjects = torch.full((len(signals),), spec.subject_index(subject))
                points.append(self.embed_responses(torch.from_numpy(signals), subjects))
        return torch.cat(points)

    @torch.no_grad()
    def score_queries(self, points: Tensor, gallery: Tensor, repetitions: Any) -> Tensor:
        """Score each of any number of points alone, as (queries, gallery) on the host.

        Args:
            repetitions: The number of trials that each query averages (queries,).
        """
        pieces = (rows.split(_QUERIES_AT_ONCE) for rows in (points, self.as_input(repetitions)))
        return torch.cat(
            [
                self.score_means(some, gallery, counts).cpu()
                for some, counts in zip(*pieces, strict=True)
            ]
        )

    def as_input(self, values: Any) -> Tensor:
        """Return an array or a tensor on this model's device and in its precision."""
        return torch.as_tensor(values, dtype=self.dtype, device=self.device)  # type: ignore[arg-type]

    @property
    def training_roles(self) -> tuple[str, ...]:
        """The roles in `view_roles`, and any that only training reads."""
        return self.view_roles

    def load_pretrained(self) -> None:
        """Put in any published weights that a new run starts from."""

    def check_schedule(self, n_epochs: int) -> None:
        """Refuse options that a run of so many epochs would never reach."""

    def check_views(self, roles: list[str]) -> None:
        if missing := [role for role in self.training_roles if role not in roles]:
            raise UserError(
                f"--data.views: {type(self).__name__} needs a view named {missing[0]}, and there "
                f"are only {', '.join(roles)}."
            )

    @property
    def transductive(self) -> bool:
        return self.calibration is not None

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
        # Callbacks that average weights copy the model before `setup`.
        self.set_up_for(self.data)

    def setup(self, stage: str) -> None:
        # Only the first of DDP's processes has been through `prepare_data`.
        self.set_up_for(self.data)

    def build_for(self, spec: DataSpec, channels: Sequence[str] | None = None) -> None:
        """Build for data of this shape. `channels` are those of pre-training, if they differ."""
        self.channels = tuple(channels) if channels else None
        self.build(spec)
        self.spec = spec

    def set_up_for(self, data: BrainData, channels: Sequence[str] | None = None) -> None:
        """Build with seeded weights, unless already built."""
        if self.spec is None:
            spec = data.prepared.spec
            # Whatever filling the caches drew from the generator must not reach the weights.
            seed_all(self.seed)
            try:
                self.build_for(spec, channels)
                self.load_pretrained()
            except (TypeError, ValueError) as error:
                if isinstance(error, TypeError) and "unexpected keyword" not in str(error):
                    raise
                raise UserError(f"--model: {error}") from error
            to_recipe(self)  # What a checkpoint could not describe is refused now.

    def inherit(self, weights: Mapping[str, Tensor], history: History) -> None:
        """Take another run's weights, together with what they have met."""
        self.load_state_dict(weights)
        self.history = history

    def borrow(self, path: Path, checkpoint: dict[str, Any], data: BrainData) -> list[str]:
        """Take what a checkpoint can lend to the coming fit on `data`, and name its lenders."""
        raise NotImplementedError

    def note_start(self, checksum: str | None) -> None:
        """Have checkpoints record the checksums of the files that this fit builds on."""
        self.started_from = checksum

    def add_caveats(self, caveats: Iterable[Caveat]) -> None:
        """Have checkpoints record further caveats on how the weights came about."""
        self.record["caveats"] += as_records(caveats)

    def on_fit_start(self) -> None:
        self.record = checkpoints.record_of(self, self.data, self.history, self.started_from)

    def on_validation_epoch_start(self) -> None:
        # Each batch's points and targets. Under DDP every process scores every query.
        self._embedded: list[tuple[Tensor, Tensor]] = []

    on_test_epoch_start = on_predict_epoch_start = on_validation_epoch_start

    def validation_step(self, batch: Batch) -> None:
        self._embed(batch)

    def test_step(self, batch: Batch) -> None:
        self._embed(batch)

    def predict_step(self, batch: Batch) -> Tensor:
        """Return a batch's scores (batch, gallery)."""
        start, points = sum(len(targets) for _, targets in self._embedded), self._embed(batch)
        repetitions = self.data.prepared.stages["test"].repetitions[start : start + len(points)]
        return self.score_means(points, self._gallery, self.as_input(repetitions))

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val_{}", self._keep_scores(is_test=False))

    def on_test_epoch_end(self) -> None:
        pattern = "test_{}_transductive" if self.transductive else "test_{}"
        self._log_metrics(pattern, self._keep_scores(is_test=True))

    def on_predict_epoch_end(self) -> None:
        self._keep_scores(is_test=True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[checkpoints.KEY] = self.record

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A Trainer that is made in Python reads the file by itself.
        checkpoints.upgrade(checkpoint, "The file")
        self.record = checkpoint[checkpoints.KEY]
        self.history = History.of(self.record)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any) -> "Method":  # type: ignore[override]
        """Load without running code. Lightning's version imports whatever a checkpoint names."""
        return load_model(checkpoint_path)

    def _embed(self, batch: Batch) -> Tensor:
        """Embed a batch's responses, and keep their points until the epoch's end."""
        if not self._embedded:
            self._gallery = self.embed_gallery(batch.gallery)
        points = self.embed_brain(batch.signals, batch.subjects)
        self._embedded.append((points, batch.targets))
        return points

    def _keep_scores(self, is_test: bool) -> Tensor:
        """Score the embedded batches into `self.scores`, and return their targets (queries,)."""
        points, targets = map(torch.cat, zip(*self._embedded, strict=True))
        stage = self.data.prepared.stages["test" if is_test else "val"]
        templates = stage.templates
        gallery = self.embed_features(templates.features) if templates else self._gallery
        self.scores = self.score_queries(points, gallery, stage.repetitions[: len(points)])
        if is_test and self.calibration:
            subjects = stage.subjects[: len(points)]
            for subject in set(subjects):
                rows = torch.tensor([who == subject for who in subjects])
                calibrated = self.compare(points[rows], gallery, self.calibration.score)
                self.scores[rows] = calibrated.to(self.scores)
        if templates:
            owners = torch.from_numpy(templates.owners)
            sums = self.scores.new_zeros(len(points), len(stage.images))
            self.scores = sums.index_add_(1, owners, self.scores) / owners.bincount()
        return targets.cpu()

    def _log_metrics(self, pattern: str, targets: Tensor) -> None:
        metrics = retrieval_metrics(self.scores, targets)
        # The processes must agree on when to stop.
        self.log_dict({pattern.format(name): metrics[name] for name in metrics}, sync_dist=True)

    def _check_whitened(self, signals: Tensor) -> None:
        """Refuse signals that plainly lack the whitening of training, and would score at chance."""
        treatments = self.record.get("preprocessing", {}).values()
        if self.training or all(steps["whitening"] == "none" for steps in treatments):
            return
        size = signals.detach().float().square().mean().sqrt().item()
        if size and not WHITENED[0] < size < WHITENED[1]:
            raise UserError(
                f"These signals have a size of {size:.2g}, and this model takes whitened ones, of "
                "about 1.\nUse brainalign.load(path).rank, or first pass them through "
                "brainalign.load(path).preprocess."
            )


def load_model(path: str | Path) -> Method:
    """Load only the network in a checkpoint, on the CPU and in evaluation mode. It needs no data.

    The network takes signals that have been through the run's preprocessing and whitening, as
    `Decoder.preprocess` returns them. To rank images for recordings, use `load`.
    """
    return checkpoints.model_in(checkpoints.read_checkpoint(path), Path(path))

"""What runs, reports and decoders need of any method: points, scores and a checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from brainalign._utils.seeds import seed_all
from brainalign.data import BrainData
from brainalign.data.batches import Batch
from brainalign.errors import UserError
from brainalign.evaluation.calibration import Calibration
from brainalign.evaluation.metrics import retrieval_metrics
from brainalign.geometries import Geometry
from brainalign.registry import Plugin, to_recipe
from brainalign.spec import DataSpec
from brainalign.training import checkpoint as checkpoints
from brainalign.training.history import History
from brainalign.training.steps import FastPaths

Measure = Callable[[Tensor, Tensor], Tensor]

_RESPONSES_AT_ONCE = 256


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
    # A run sets this. A Trainer that is made in Python keeps the precision that it is given.
    fast_paths = FastPaths()

    def __init__(self, calibration: Calibration | None = None) -> None:
        super().__init__()
        self.calibration = calibration
        self.seed = torch.initial_seed()
        self.spec: DataSpec | None = None
        # Those that its layers were made for, if it was pre-trained on others than the data's.
        self.channels: tuple[str, ...] | None = None
        # What the weights met before this fit, which must not be in its test set.
        self.history = History()
        # The checksum of another run's checkpoint, if this one began with its weights.
        self.started_from: str | None = ""
        # The latest validation's or test's scores (queries, gallery), on the host.
        self.scores = torch.empty(0, 0)

    @abstractmethod
    def build(self, spec: DataSpec) -> None:
        """Make the layers for data of this shape, and set `self.spec`."""

    @abstractmethod
    def embed_brain(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """(batch, n_chans, n_times) and subject indices (batch,) to points (batch, width)."""

    @abstractmethod
    def embed_gallery(self, features: dict[str, Tensor]) -> Tensor:
        """Features by view role, as the data hold them, to points (images, width)."""

    def compare(self, brain: Tensor, images: Tensor, measure: Measure) -> Tensor:
        """Take one of the geometry's measures between all embeddings, as (responses, images)."""
        return measure(brain, images)

    def score(self, brain: Tensor, images: Tensor) -> Tensor:
        return self.compare(brain, images, self.geometry.score)

    def forward(self, signals: Tensor, subjects: Tensor, gallery: dict[str, Tensor]) -> Tensor:
        """Scores (responses, images), higher for a better match."""
        return self.score(self.embed_brain(signals, subjects), self.embed_gallery(gallery))

    def points_by_kind(
        self, brain: Tensor, features: dict[str, Tensor], targets: Tensor
    ) -> dict[str, Tensor]:
        """What a report draws, each (n, width). `targets` (responses,) are rows of `features`."""
        return {"brain": brain, "image": self.embed_gallery(features)}

    def positions(
        self, brain: Tensor, features: dict[str, Tensor], targets: Tensor
    ) -> tuple[Tensor, Tensor] | None:
        """If it interpolates between two views: each t (n,), and the row of its image (n,)."""
        return None

    @torch.no_grad()
    def embed_responses(self, signals: Tensor, subjects: Tensor) -> Tensor:
        """`embed_brain` outside training, for any number of responses on any device."""
        pieces = (rows.split(_RESPONSES_AT_ONCE) for rows in (signals, subjects.to(self.device)))
        return torch.cat(
            [self.embed_brain(self.as_input(rows), who) for rows, who in zip(*pieces, strict=True)]
        )

    def as_input(self, values: Any) -> Tensor:
        """An array or a tensor, on this model's device and in its precision."""
        return torch.as_tensor(values, dtype=self.dtype, device=self.device)  # type: ignore[arg-type]

    @property
    def training_roles(self) -> tuple[str, ...]:
        """`view_roles`, and any that only training reads."""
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

    def set_up_for(self, data: BrainData) -> None:
        """Build with seeded weights, unless already built."""
        if self.spec is None:
            spec = data.prepare().spec
            # Whatever filling the caches drew from the generator must not reach the weights.
            seed_all(self.seed)
            try:
                self.build(spec)
                self.load_pretrained()
            except (TypeError, ValueError) as error:
                if isinstance(error, TypeError) and "unexpected keyword" not in str(error):
                    raise
                raise UserError(f"--model: {error}") from error
            to_recipe(self)  # What a checkpoint could not describe is refused now.

    def on_fit_start(self) -> None:
        self.record = checkpoints.record_of(self, self.data, self.history, self.started_from)

    def on_validation_epoch_start(self) -> None:
        # Each batch's points, scores and targets. Under DDP every process scores every query.
        self._ranked: list[tuple[Tensor, Tensor, Tensor]] = []

    on_test_epoch_start = on_predict_epoch_start = on_validation_epoch_start

    def predict_step(self, batch: Batch) -> Tensor:
        """Scores (batch, gallery)."""
        if not self._ranked:
            self._gallery = self.embed_gallery(batch.gallery)
        points = self.embed_brain(batch.signals, batch.subjects)
        self._ranked.append((points, self.score(points, self._gallery), batch.targets))
        return self._ranked[-1][1]

    def validation_step(self, batch: Batch) -> None:
        self.predict_step(batch)

    def test_step(self, batch: Batch) -> None:
        self.predict_step(batch)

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
        """Lightning's version imports whatever class a checkpoint names."""
        return load_model(checkpoint_path)

    def _keep_scores(self, is_test: bool) -> Tensor:
        """Returns the targets (queries,)."""
        points, scores, targets = map(torch.cat, zip(*self._ranked, strict=True))
        stage, gallery = self.data.prepare().stages["test"], self._gallery
        templates = stage.templates if is_test else None
        if templates:
            gallery = self.embed_gallery(
                {role: self.as_input(rows) for role, rows in templates.features.items()}
            )
            scores = self.score(points, gallery)
        self.scores = scores.cpu()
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


def load_model(path: str | Path) -> Method:
    """The trained model in a checkpoint, on the CPU and ready to evaluate. It needs no data."""
    return checkpoints.model_in(checkpoints.read_checkpoint(path), Path(path))

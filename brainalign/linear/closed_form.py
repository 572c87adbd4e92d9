"""A method whose training is one calculation on all the training rows."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainalign._utils.seeds import seeded
from brainalign.errors import UserError
from brainalign.geometries import Geometry, Sphere
from brainalign.linear.training_set import TrainingSet
from brainalign.spec import DataSpec
from brainalign.training.method import Method

log = logging.getLogger(__name__)


class ClosedFormMethod(Method):
    """A method that is fitted in one calculation, with no optimiser.

    A subclass names the roles that it reads in `view_roles`, registers its buffers in `build`, and
    fills them in `solve`. Points are compared by their cosine, unless it sets another `geometry`.
    """

    takes_steps = False
    view_roles: tuple[str, ...] = ("image",)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.geometry: Geometry = Sphere()
        self.automatic_optimization = False

    @abstractmethod
    def solve(self, train: TrainingSet) -> None:
        """Fill the buffers from the training set."""

    def report_choices(self, choices: dict[str, float]) -> None:
        """Send the settings that `solve` has chosen to the run's log and to W&B."""
        log.info("Chosen: %s", ", ".join(f"{name} {value:.3g}" for name, value in choices.items()))
        for logger in self.loggers:
            logger.log_metrics(choices, step=0)
            logger.save()

    def build_for(self, spec: DataSpec, channels: Sequence[str] | None = None) -> None:
        self.check_views(list(spec.views))
        for role in spec.stacks:
            raise UserError(f"--data.views.{role} is a stack. Give each member a role of its own.")
        super().build_for(spec, channels)

    def configure_optimizers(self) -> None:
        return None

    @torch.no_grad()
    def on_fit_start(self) -> None:
        super().on_fit_start()
        device = self.device
        # Apple's GPUs, among others, lack the decompositions that the algebra needs.
        self.to(device if device.type == "cuda" else "cpu")
        # The run's seed has no part in it, so that a study's seeds agree.
        with seeded(0, self.device):
            before = {name: _copied(value) for name, value in vars(self).items()}
            self.solve(self._training_set())
        self._check_solution(before)
        self.to(device)

    # `Trainer.fit` always begins an epoch. These three end it before its first step.

    def on_train_start(self) -> None:
        self.trainer.should_stop = True

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int:
        return -1

    def training_step(self, batch: Any) -> None:
        return None

    def _check_solution(self, before: dict[str, Any]) -> None:
        """Refuse a fit that a checkpoint would lose, given the attributes from before `solve`."""
        method = type(self).__name__
        for name, value in vars(self).items():
            if name not in before or not _is_same(before[name], value):
                raise UserError(
                    f"{method}.solve changes self.{name}, which a checkpoint would not keep.\n"
                    f"Make it a tensor with self.register_buffer({name!r}, ...) in build."
                )
        for name, values in self.state_dict().items():
            if not values.isfinite().all():
                raise UserError(f"{method}.solve has left NaN or infinite values in {name}.")

    def _training_set(self) -> TrainingSet:
        data = self.data
        stage, spec = data.prepared.stages["train"], data.prepared.spec
        samples, first_row = {}, 0
        for subject, block in stage.blocks_by_subject.items():
            converted = data.prepared.responses[subject].rows["train"]
            places = block.places_of(converted.row_of_trial[converted.sampled])
            rows = np.where(places >= 0, first_row + places, -1)
            samples[spec.subject_index(subject)] = converted.sample, rows
            first_row += len(block.rows)
        return TrainingSet(
            blocks=[(block.signals, block.rows) for block in stage.blocks],
            images=torch.from_numpy(stage.targets),
            subjects=torch.tensor([spec.subject_index(subject) for subject in stage.subjects]),
            repetitions=torch.from_numpy(stage.repetitions),
            samples=samples,
            concepts=torch.from_numpy(stage.concept_numbers),
            features={role: self.as_input(stage.features[role]) for role in self.view_roles},
            cells={role: data.views[role].n_cells for role in self.view_roles},
            tests_other_subjects=data.subject_choice.leaves_out,
        )


def _copied(value: Any) -> Any:
    return torch.as_tensor(value).clone() if isinstance(value, Tensor | np.ndarray) else value


def _is_same(before: Any, value: Any) -> bool:
    if isinstance(before, Tensor) and isinstance(value, Tensor | np.ndarray):
        return torch.equal(before, torch.as_tensor(value))
    return before is value

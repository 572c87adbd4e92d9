"""Refuse calibration curves that would mislead or fail, before any of their runs is made."""

from brainalign.data import BrainData
from brainalign.errors import UserError
from brainalign.linear import EncodingModel
from brainalign.linear.training_set import FEWEST_CONCEPTS
from brainalign.studies.runner import Job, history_in


def check_curve_runs(jobs: list[Job], data: BrainData) -> None:
    """Refuse a curve's runs on too few concepts, or with a start that had their data."""
    count, share = len(data.prepared.stages["train"].concepts), data.split_options.train_fraction
    for shared in (job.shared for job in jobs):
        if isinstance(shared.setup.model, EncodingModel) and count < FEWEST_CONCEPTS:
            raise UserError(
                f"--fine_tune: a share of {share:g} leaves {count} training concepts, and the "
                f"encoding model needs {FEWEST_CONCEPTS}. Start with a larger share."
            )
        # Pre-training's subjects are not the new recording, so its start may have met them.
        for start in () if _is_pre_training(data) else shared.starts:
            if history_in(start).trained_sessions_among(data, "train"):
                raise UserError(
                    f"--fine_tune: {start} was trained on the new recording itself, so the curve "
                    "would show a saving that is none. Leave that model out."
                )


def _is_pre_training(data: BrainData) -> bool:
    return data.subject_choice.leaves_out or data.split_options.tests_another_day

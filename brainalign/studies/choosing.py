"""Choose one of a study's variants by its validation figures, so that only it is tested."""

from collections.abc import Sequence

import pandas as pd

from brainalign.data.preparation import Prepared
from brainalign.errors import UserError, listing
from brainalign.studies.folder import PlannedRun
from brainalign.studies.results import VALIDATION_METRICS
from brainalign.studies.runner import Job


def checked_figure(choose_by: object) -> str | None:
    if choose_by is not None and choose_by not in VALIDATION_METRICS:
        raise UserError(
            f"--choose_by takes {listing(VALIDATION_METRICS)}, and not {choose_by}. "
            "A test figure cannot choose."
        )
    return choose_by


class FairChoice:
    """Refuses a study whose validation figures cannot be compared, or rest on test trials.

    Show it each run's data with `inspect`.
    """

    def __init__(self, runs: Sequence[PlannedRun]) -> None:
        self._run_in = {run.folder.path: run for run in runs}
        # By the runs' subjects and fold, the first variant's name and validation set.
        self._validation: dict[object, tuple[str, object]] = {}
        self._tested: set[tuple[object, str, int]] = set()
        self._learned_from: set[tuple[object, str, int]] = set()

    def inspect(self, jobs: list[Job], prepared: Prepared) -> None:
        stage = prepared.stages["val"]
        if len(stage.images) < 2:
            raise UserError("--choose_by needs validation data. Add --data.val_fraction 0.1.")
        identity = prepared.identities["val"]
        validation = identity["images"], identity["trials"], len(stage)
        for run in (self._run_in[job.folder.path] for job in jobs):
            name = ", ".join(run.variant.labels.values())
            first = self._validation.setdefault((*run.subjects, run.fold), (name, validation))
            if first[1] != validation:
                raise UserError(
                    f"--choose_by: the variants {first[0]} and {name} are validated on different "
                    "queries, so their figures cannot be compared.\nKeep the split, the subjects "
                    "and --data.train_repetitions out of the grid."
                )
        for subject, table in prepared.tables.items():
            is_tested = (table["role"] == "test") & ~table["set_aside"]
            is_learned_from = table["side"] == "train"
            for trials, marked in (self._tested, is_tested), (self._learned_from, is_learned_from):
                pairs = zip(table["file"][marked], table["number"][marked], strict=True)
                trials.update((subject, file, number) for file, number in pairs)
        if not self._tested.isdisjoint(self._learned_from):
            raise UserError(
                "--choose_by: some runs train or validate on trials that others test on, so test "
                "data would steer the choice.\nChoose on one fixed split."
            )


def best_variant(results: pd.DataFrame, figure: str) -> str:
    """Name the folder of the variant with the best mean over subjects. The first wins a tie."""
    by_subject = results.groupby(["_variant", "subject"], sort=False)[figure].mean()
    return by_subject.groupby("_variant", sort=False).mean().idxmax()

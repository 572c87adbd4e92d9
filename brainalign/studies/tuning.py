"""Choose one of a study's variants by its validation figures, so that only it is tested."""

from collections.abc import Sequence

import pandas as pd

from brainalign.data import BrainData
from brainalign.errors import UserError, listing
from brainalign.studies.folder import PlannedRun
from brainalign.studies.results import VALIDATION_METRICS
from brainalign.studies.runner import Job

NEEDS_VALIDATION = "--choose_by needs validation data. Add --data.val_fraction 0.1."


def checked_figure(choose_by: object) -> str | None:
    """Return the value of --choose_by, or refuse one that is not a validation figure."""
    if choose_by is not None and choose_by not in VALIDATION_METRICS:
        raise UserError(
            f"--choose_by takes {listing(VALIDATION_METRICS)}, and not {choose_by}. "
            "A test figure cannot choose."
        )
    return choose_by


class TuningCheck:
    """Refuses a study whose validation figures cannot be compared, or rest on test trials.

    The constructor checks the folds, and `inspect` checks each run's prepared data.
    """

    def __init__(self, runs: Sequence[PlannedRun]) -> None:
        self._run_in = {run.folder.path: run for run in runs}
        # By the runs' subjects and fold, the first variant's name and validation set.
        self._validation: dict[object, tuple[str, object]] = {}
        # A subject's trials, as (subject, file, number), and concepts, as (subject, concept).
        self._tested: set[tuple[object, ...]] = set()
        self._learned_from: set[tuple[object, ...]] = set()
        folds_of: dict[str, set[object]] = {}
        for run in runs:
            folds_of.setdefault(_name_of(run), set()).add((*run.subjects, run.fold))
        first, *others = folds_of
        for other in others:
            if folds_of[other] != folds_of[first]:
                raise _not_comparable(first, other)

    def inspect(self, jobs: list[Job], data: BrainData) -> None:
        prepared = data.prepared
        stage = prepared.stages["val"]
        if len(stage.images) < 2:
            raise UserError(NEEDS_VALIDATION)
        identity = prepared.identities["val"]
        validation = identity["images"], identity["trials"], len(stage)
        for run in (self._run_in[job.folder.path] for job in jobs):
            key, name = (*run.subjects, run.fold), _name_of(run)
            first_name, expected = self._validation.setdefault(key, (name, validation))
            if validation != expected:
                raise _not_comparable(first_name, name)
        is_zero_shot = not any(caveat.code.startswith("seen_") for caveat in prepared.caveats)
        for subject, table in prepared.tables.items():
            tested = table[(table["role"] == "test") & ~table["set_aside"]]
            learned_from = table[table["side"] == "train"]
            for known, trials in (self._tested, tested), (self._learned_from, learned_from):
                pairs = zip(trials["file"], trials["number"], strict=True)
                known.update((subject, file, number) for file, number in pairs)
                if is_zero_shot:
                    concepts = trials["concept"][~trials["whitens_only"]].unique()
                    known.update((subject, concept) for concept in concepts)
        if not self._tested.isdisjoint(self._learned_from):
            raise UserError(
                "--choose_by: some runs learn from concepts or trials that others test on, so test "
                "data would steer the choice.\nChoose on one fixed split."
            )


def _name_of(run: PlannedRun) -> str:
    return ", ".join(run.variant.labels.values())


def _not_comparable(first: str, second: str) -> UserError:
    return UserError(
        f"--choose_by: the variants {first} and {second} are validated on different queries, so "
        "their figures cannot be compared.\nKeep the split, the subjects and "
        "--data.train_repetitions out of the grid."
    )


def best_variant(results: pd.DataFrame, figure: str) -> str:
    """Name the folder of the variant with the best mean over subjects. The first wins a tie."""
    by_subject = results.groupby(["_variant", "subject"], sort=False)[figure].mean()
    return by_subject.groupby("_variant", sort=False).mean().idxmax()

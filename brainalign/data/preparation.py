"""From a run's chosen trials to its stages, with the cheap checks first."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from brainalign._utils.files import digest
from brainalign.augmentations import View
from brainalign.caveats import Caveat
from brainalign.data import templates
from brainalign.data.cache import CachedResponses, MemoryCache, cached_responses
from brainalign.data.choosing import ChosenTrials, roles_in_effect
from brainalign.data.features import Computation, ImageFeatures, features_of
from brainalign.data.identity import StageDigests, StageName
from brainalign.data.names import concept_key, subject_label
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.timing import check_same_times
from brainalign.data.preprocessing.treatment import Treatment
from brainalign.data.preprocessing.whitening import MOST_SCALE_RATIO, scale_ratio
from brainalign.data.readers.source import SIDES, Side, Source, rate_of
from brainalign.data.selection import Selection
from brainalign.data.splits.leaks import check_disjoint
from brainalign.data.splits.options import SplitOptions
from brainalign.data.stages import Stage, join
from brainalign.data.trials import COLUMNS, positions_of, trial_ids
from brainalign.errors import UserError, counted_reasons, listing
from brainalign.registry import to_recipe
from brainalign.spec import DataSpec, Subject
from brainalign.vision.text import picture_parts

_MOST_LINES = 8
_ROLE_OF: dict[StageName, str] = {"train": "train", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Request:
    """What is wanted of the chosen trials.

    Attributes:
        root: The data set's folder, for messages.
        treatment_of: Gives the treatment of a subject's files.
        ready_features: A file or folder of features, if there is one.
        templates: A folder of other images of the test concepts, if they are wanted.
        seconds_per_trial: The time from one image to the next, if the files need not tell it.
        fitted: A checkpoint's preprocessing, for the subjects that are to get it and no new fit.
        refuses_leaks: Whether a leak is an error. For a stored run it is a caveat.
    """

    root: Path
    split: SplitOptions
    treatment_of: Callable[[Source], Treatment]
    views: Mapping[str, View]
    computation: Computation
    ready_features: Path | None
    templates: Path | None
    seconds_per_trial: float | None
    fitted: Mapping[Subject, Preprocessing]
    refuses_leaks: bool


@dataclass(frozen=True)
class Prepared:
    """A data set with all its caches filled.

    Attributes:
        tables: Each subject's table of trials, with the roles that the fold gives them.
        notes: How it was read.
        caveats: What a reader of any result on it must know.
        unused_options: Each option that had no effect, with the reason.
        feature_origins: For extracted features, a digest of what each side's came from.
        training_minutes: The recording time of the trials that are trained on, without breaks.
    """

    spec: DataSpec
    layout: str
    tables: dict[Subject, pd.DataFrame]
    responses: dict[Subject, CachedResponses]
    stages: dict[StageName, Stage]
    notes: list[str]
    caveats: list[Caveat]
    unused_options: dict[str, str]
    feature_origins: dict[Side, str]
    training_minutes: float | None

    @cached_property
    def identities(self) -> dict[StageName, StageDigests]:
        """The digests of each stage that has rows."""
        return {name: self._identity(name) for name, stage in self.stages.items() if len(stage)}

    def trials(self) -> pd.DataFrame:
        """Make the table of all trials, with each one's `role`, or why it was `dropped`."""
        tables = []
        for subject, table in self.tables.items():
            table = table.copy()
            for reason, numbers in self.responses[subject].dropped_trials.items():
                table.loc[numbers, "dropped"] = reason
            table["role"] = roles_in_effect(table)
            tables.append(table.assign(trial=trial_ids(table))[["trial", *COLUMNS, "role"]])
        return pd.concat(tables, ignore_index=True)

    def trials_of_rows(self, name: StageName) -> pd.DataFrame:
        """List a stage's trials, with each one's `position` and the `row` it is averaged into."""
        if name not in self._trials_of_rows:
            self._trials_of_rows[name] = self._list_trials(name)
        return self._trials_of_rows[name]

    @cached_property
    def _trials_of_rows(self) -> dict[StageName, pd.DataFrame]:
        return {}

    def _list_trials(self, name: StageName) -> pd.DataFrame:
        stage, side = self.stages[name], _side_of(name)
        parts, first_row = [], 0
        for subject, block in stage.blocks_by_subject.items():
            converted, table = self.responses[subject].rows[side], self.tables[subject]
            rows = block.places_of(converted.row_of_trial)
            trials, rows = converted.trials[rows >= 0], first_row + rows[rows >= 0]
            positions = positions_of(table, list(self.tables).index(subject))[trials]
            parts.append(table.loc[trials, ["file", "number"]].assign(position=positions, row=rows))
            first_row += len(block.rows)
        return pd.concat(parts, ignore_index=True)

    def _identity(self, name: StageName) -> StageDigests:
        stage, side = self.stages[name], _side_of(name)
        subjects = list(dict.fromkeys(stage.subjects))
        responses = [self.responses[subject] for subject in subjects]
        identity = {
            "responses": digest([converted.digests[side] for converted in responses]),
            "images": digest(stage.images + ([stage.templates.key] if stage.templates else [])),
            "features": stage.features_digest,
            "responses_origin": digest([converted.origin for converted in responses]),
        }
        if side in self.feature_origins:
            identity["features_origin"] = self.feature_origins[side]
        if name != "train":
            tables = (self.tables[subject] for subject in subjects)
            in_use = (
                table[(table["role"] == _ROLE_OF[name]) & ~table["set_aside"]] for table in tables
            )
            identity["trials"] = digest(list(map(trial_ids, in_use)))
            identity["recordings"] = digest([converted.recordings for converted in responses])
        return {part: value[:16] for part, value in identity.items()}


def prepare(chosen: ChosenTrials, request: Request, memory: MemoryCache) -> Prepared:
    """Convert the responses, compute the features, and refuse or note every leak."""
    shown = {side: chosen.shown(side) for side in SIDES}
    in_use = {name: chosen.images_in_use(role) for name, role in _ROLE_OF.items()}
    _check_apart(shown, in_use, request)
    doubts = chosen.doubts()
    if doubts and request.refuses_leaks:
        raise UserError("\n".join(doubts[0]))
    responses = _convert(chosen, request)
    _check_has_rows(chosen, responses, shown, request)
    found = _features(chosen, shown, request, memory)
    notes = [note for converted in responses.values() for note in converted.notes]
    notes = chosen.notes + notes + found.notes
    caveats = [
        caveat
        for converted in responses.values()
        for caveat in converted.caveats + converted.faults
    ]
    caveats += [Caveat("unclear_reading", finding=doubt.finding) for doubt in doubts]
    caveats += _leaks(chosen, shown, found, request)

    stages: dict[StageName, Stage] = {}
    for name, images in in_use.items():
        side = _side_of(name)
        rows = {subject: responses[subject].rows[side] for subject in images}
        stages[name] = join(rows, images, shown[side], found.of[side], found.sketches[side])
    if request.templates:
        others = templates.templates_for(
            stages["test"], request.templates, request.views, request.computation
        )
        stages["test"] = replace(stages["test"], templates=others)
        caveats.append(Caveat("templates"))

    unused = dict(chosen.unused_options)
    if unwanted := set(request.split.without_concepts):
        count = len({name for name in shown["train"].values() if concept_key(name) in unwanted})
        notes.append(f"{count:,} concepts are kept out of training by --data.without_concepts.")
        if not count:
            reason = "none of them is trained on. Check the names, or drop it."
            unused["data.without_concepts"] = reason
    selections = chosen.selections
    return Prepared(
        spec=_spec(responses, chosen.subjects.train, found),
        layout="; ".join(dict.fromkeys(one.source.layout for one in selections.values())),
        tables={subject: selection.trials for subject, selection in selections.items()},
        responses=responses,
        stages=stages,
        notes=list(dict.fromkeys(notes)),
        caveats=list(dict.fromkeys(caveats)),
        unused_options=unused,
        feature_origins=found.origins,
        training_minutes=_minutes(chosen, responses, stages["train"], request),
    )


def _side_of(stage: StageName) -> Side:
    return "test" if stage == "test" else "train"


def _spec(
    responses: Mapping[Subject, CachedResponses], subjects: list[Subject], found: ImageFeatures
) -> DataSpec:
    first, features = responses[subjects[0]], found.of["train"]
    if len(first.times) > 1:
        rate = rate_of(first.times)
    else:
        recorded = first.preprocessing.recorded
        rate = first.treatment.rate or (recorded.rate if recorded else 1.0)
    return DataSpec(
        channels=tuple(first.channels),
        times=tuple(first.times),
        sfreq=rate,
        subjects=tuple(subjects),
        views={role: values.shape[-1] for role, values in features.items()},
        stacks={role: values.shape[1] for role, values in features.items() if values.ndim == 3},
    )


def _minutes(
    chosen: ChosenTrials,
    responses: Mapping[Subject, CachedResponses],
    train: Stage,
    request: Request,
) -> float | None:
    total = 0.0
    for subject, block in train.blocks_by_subject.items():
        source = chosen.selections[subject].source
        if not (seconds := request.seconds_per_trial or source.seconds_per_trial()):
            return None
        total += seconds * np.isin(responses[subject].rows["train"].row_of_trial, block.rows).sum()
    return float(total / 60)


def _check_apart(
    shown: Mapping[Side, dict[str, str]],
    in_use: Mapping[StageName, Mapping[Subject, set[str]]],
    request: Request,
) -> None:
    """Refuse a fold, whoever made it, that has a concept or an image in two stages."""
    root, trained, tested = request.root, shown["train"], shown["test"]
    if not request.split.allow_seen_images:
        check_disjoint(trained.values(), tested.values(), "training and test concepts", root)
        check_disjoint(trained, tested, "training and test images", root)
    elif not set(trained.values()) & set(tested.values()):
        raise UserError("--data.allow_seen_images: no test concept is trained on. Drop it.")
    training, validation = (
        {trained[image] for images in in_use[name].values() for image in images}
        for name in ("train", "val")
    )
    check_disjoint(training, validation, "training and validation concepts", root)


def _check_has_rows(
    chosen: ChosenTrials,
    responses: Mapping[Subject, CachedResponses],
    shown: Mapping[Side, dict[str, str]],
    request: Request,
) -> None:
    for side in SIDES:
        if empty := [who for who in chosen.on(side) if not responses[who].rows[side].images]:
            size = responses[empty[0]].treatment.repetitions[side]
            hint = f" --data.{side}_repetitions needs {size} of one image." if size else ""
            if side == "test" and not chosen.selections[empty[0]].shown(side):
                hint = " Their files have no test block. Test on others, with --data.test_subjects."
            who = listing(map(subject_label, empty))
            if dropped := responses[empty[0]].dropped:
                hint += f" Left out: {counted_reasons(dropped)}."
            raise UserError(f"{request.root}: there are no {side} trials for {who}.{hint}")
    if len(shown["test"]) < 2:
        raise UserError(f"{request.root} has only one test image, and ranking needs two or more.")


def _leaks(
    chosen: ChosenTrials,
    shown: Mapping[Side, dict[str, str]],
    found: ImageFeatures,
    request: Request,
) -> list[Caveat]:
    """Refuse the leaks that the features show, or else return them as caveats."""
    if request.split.allow_seen_images:
        is_mixed = any(map(_trains_on_a_test_session, chosen.selections.values()))
        return [Caveat("seen_in_same_session" if is_mixed else "seen_images")]
    if not found.copies:
        return []
    count = len({tested for tested, _ in found.copies})
    if not request.refuses_leaks:
        return [Caveat("copied_pictures", count=count)]
    test_images, training_images = list(shown["test"]), list(shown["train"])
    pairs = [
        f"{test_images[tested]} is a copy of the training image {training_images[trained]}"
        for tested, trained in sorted(found.copies)
    ]
    listed = ("\n  " if len(pairs) <= _MOST_LINES else "; ").join(pairs)
    raise UserError(
        f"{request.ready_features or request.root}: {count:,} test image(s) have the pixels or the "
        f"features of training images:\n  {listed}\n"
        "The result would not be zero-shot. Keep each picture on one side."
    )


def _trains_on_a_test_session(selection: Selection) -> bool:
    trials = selection.assigned
    trained, tested = (set(trials["session"][trials["role"] == role]) for role in SIDES)
    return not trained.isdisjoint(tested)


def _features(
    chosen: ChosenTrials,
    shown: Mapping[Side, dict[str, str]],
    request: Request,
    memory: MemoryCache,
) -> ImageFeatures:
    """Runs on subjects who saw the same images share one reading of the features."""
    views, ready, how = request.views, request.ready_features, request.computation
    stimuli = chosen.stimuli
    key = [to_recipe(how.backbone), list(to_recipe(dict(views)).items()), ready, how.cache_dir]
    key += [how.caption_folders, [list(concepts.items()) for concepts in shown.values()]]
    if ready:
        key.append([stimuli.orders(side) for side in shown])
    elif any(map(picture_parts, views.values())):
        key.append([stimuli.places_of(list(ids), side) for side, ids in shown.items()])
    return memory.get("features", key, partial(features_of, shown, stimuli, views, ready, how))


def _convert(chosen: ChosenTrials, request: Request) -> dict[Subject, CachedResponses]:
    """Convert every subject's responses, on the first one's channels and times."""
    responses: dict[Subject, CachedResponses] = {}
    cache_dir = request.computation.cache_dir
    for subject, selection in chosen.selections.items():
        converted = cached_responses(selection, request.treatment_of(selection.source), cache_dir)
        first_subject, first = next(iter(responses.items()), (subject, converted))
        if converted.channels != first.channels:
            matched = replace(converted.treatment, channels=first.channels)
            converted = cached_responses(selection, matched, cache_dir)
        if converted.faults and request.refuses_leaks:
            raise UserError(f"{converted.faults[0]}\nTake one away, or name it in --data.ignore.")
        if subject in request.fitted:
            converted = _as_fitted(converted, request.fitted[subject], selection, cache_dir)
        check_same_times(
            converted.times, first.times, selection.source.files[0], subject_label(first_subject)
        )
        responses[subject] = converted
    return responses


def _as_fitted(
    responses: CachedResponses, stored: Preprocessing, selection: Selection, cache_dir: Path
) -> CachedResponses:
    """Give the responses a checkpoint's whitening, which is theirs unless the files changed."""
    same_form = (responses.channels, responses.treatment.whitening) == (
        stored.channels,
        stored.treatment.whitening,
    )
    # Without `recorded`, a checkpoint cannot tell that the files are now in another unit.
    if not (same_form and stored.recorded):
        return responses
    refitted = responses.preprocessing.sessions
    kept = {name: whitening for name, whitening in stored.sessions.items() if name in refitted}
    if all(whitening.agrees_with(refitted[name]) for name, whitening in kept.items()):
        return responses
    for name, whitening in kept.items():
        factor = scale_ratio(refitted[name].spread, whitening.spread)
        if not 1 / MOST_SCALE_RATIO < factor < MOST_SCALE_RATIO:
            raise UserError(
                f"{selection.source.files[0]}: the signals are {factor:.3g} times as large as in "
                "training.\nRestore them, or start a new run."
            )
    return cached_responses(selection, responses.treatment, cache_dir, kept)

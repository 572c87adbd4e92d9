"""From a data set's files to one table of trials, and from a fold to each subject's selection."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from brainalign.data.cache import cached_trials
from brainalign.data.names import subject_label
from brainalign.data.readers.reader import OpenFiles, Reader
from brainalign.data.readers.source import SIDES, Doubt, Side
from brainalign.data.selection import Selection
from brainalign.data.splits.base import ROLES, Fold
from brainalign.data.splits.options import SplitOptions
from brainalign.data.splits.subjects import Subjects
from brainalign.data.stimuli import Rehoused, Stimuli
from brainalign.data.trials import COLUMNS, ONE_SESSION, trial_ids
from brainalign.errors import UserError, listing
from brainalign.spec import Subject

_SIDE_OF = {"train": "train", "validation": "train", "whitening": "train", "test": "test"}
_BY_IMAGE = (
    "Each image was taken as its own concept, so the split is by image, and test images may show "
    "what training images show. A column `concept` prevents it."
)


class OpenData:
    """A run's subjects, with their files open and their trials in one table.

    Args:
        needs_images: Whether the image files must be there.
        files_tell_order: False leaves the column `order` empty, whatever the files say.

    Attributes:
        trials: The table of all subjects' trials, one subject after another.
    """

    def __init__(
        self, reader: Reader, subjects: Subjects, needs_images: bool, files_tell_order: bool
    ) -> None:
        self.subjects, self._needs_images = subjects, needs_images
        self.files: OpenFiles = reader.open(subjects.everyone)
        sources = self.files.sources
        paths = (path for source in sources.values() for path in source.files)
        if missing := [path for path in paths if not path.exists()]:
            raise UserError(
                f"Missing from the data set: {listing(missing, limit=12)}.\nCopy or download them."
            )
        self._lists_slowly = any(source.lists_slowly for source in sources.values())
        if needs_images and self._lists_slowly:
            for side in SIDES:
                self.files.stimuli.check([], side)
        tables = [
            cached_trials(source, reader.places.cache_dir).assign(subject=subject)
            for subject, source in sources.items()
        ]
        self.trials = pd.concat(tables, ignore_index=True)
        if not files_tell_order:
            self.trials["order"] = np.nan
        ends = np.cumsum([len(table) for table in tables]).tolist()
        self._rows_of = dict(zip(sources, map(slice, [0, *ends], ends), strict=True))
        self._has_image = (self.trials["image"] != "").to_numpy()

    def folds(self, options: SplitOptions) -> list[Fold]:
        """Return the folds, whose masks follow the trials that have an image."""
        return options.folds(self.trials[self._has_image], self.subjects)

    def subjects_in(self, fold: Fold, role: str) -> list[Subject]:
        """List the subjects that have trials in use in a role."""
        there = set(self.trials["subject"][self._has_image][fold.in_use(role)].unique())
        return [subject for subject in self.subjects.everyone if subject in there]

    def table(self, options: SplitOptions) -> pd.DataFrame:
        """List every trial with its role. If no fold is chosen, each has a column of roles."""
        folds, table = self.folds(options), self.trials[list(COLUMNS)]
        is_one = options.fold is not None or len(folds) == 1
        roles = {}
        for fold in [options.chosen(folds)] if is_one else folds:
            assigned = self._with_roles(fold)
            roles["role" if is_one else f"role_{fold.name}"] = roles_in_effect(assigned)
        return table.assign(trial=trial_ids(table), **roles)[["trial", *COLUMNS, *roles]]

    def chosen(self, options: SplitOptions, by_session: bool) -> "ChosenTrials":
        """Apply the fold that the options name."""
        fold = options.chosen(self.folds(options))
        trials, subjects = self._with_roles(fold), self.subjects
        if options.split:
            # A user's fold need not have trials of every subject on every side.
            subjects = Subjects(*(self.subjects_in(fold, side) for side in SIDES))
            for side, named in zip(SIDES, subjects, strict=True):
                if not named:
                    split = type(options.split).__name__
                    raise UserError(
                        f"{split}'s fold {fold.name} has no {side} trials of this run's subjects.\n"
                        "A split across subjects needs --data.protocol joint."
                    )
        selections = {}
        for subject, source in self.files.sources.items():
            of_subject = trials.iloc[self._rows_of[subject]].reset_index(drop=True)
            if (of_subject["side"] != "").any():
                is_apart = by_session or source.keeps_sessions_apart
                selections[subject] = Selection(source, of_subject, is_apart)
            elif subject in subjects.everyone:
                raise UserError(f"The split leaves no trials of {subject_label(subject)}.")
        stimuli = self._stimuli(selections)
        notes = [*self.files.notes, *options.notes(self.trials), *_notes_on_whitening(selections)]
        if options.draws_test_concepts(self.trials) and self.files.images_are_concepts:
            notes.append(_BY_IMAGE)
        unused = options.unused(self.trials)
        chosen = ChosenTrials(selections, subjects, stimuli, notes, unused)
        if self._needs_images and not self._lists_slowly:
            for side in SIDES:
                stimuli.check(sorted(chosen.shown(side)), side)
        return chosen

    def _with_roles(self, fold: Fold) -> pd.DataFrame:
        """Return the table with `role` and `set_aside`, and the columns that `Selection` needs."""
        trials, rows = self.trials, np.flatnonzero(self._has_image)
        roles, sides = (np.full(len(trials), "", object) for _ in range(2))
        for role in ROLES:
            chosen = rows[getattr(fold, role)]
            roles[chosen], sides[chosen] = role, _SIDE_OF[role]
        set_aside = np.zeros(len(trials), bool)
        set_aside[rows[fold.set_aside]] = True
        dropped = trials["dropped"].to_numpy(object, copy=True)
        if len(unused := np.flatnonzero((roles == "") & (dropped == ""))):
            dropped[unused] = _why_unused(trials, roles, unused)
        texts = {"role": roles, "side": sides, "dropped": dropped}
        return trials.assign(
            **{name: pd.Series(values, dtype=object) for name, values in texts.items()},
            set_aside=set_aside,
            whitens_only=roles == "whitening",
        )

    def _stimuli(self, selections: Mapping[Subject, Selection]) -> Stimuli:
        """Return the images, also if the fold tests on some from the training images' folder."""
        homes: dict[str, Side] = {}
        for selection in selections.values():
            if selection.source.keeps_test_images_apart:
                trials = selection.assigned
                home = trials["split"].where(trials["split"] != "", "train")
                moved = home != trials["side"]
                homes.update(zip(trials["image"][moved], home[moved], strict=True))
        return Rehoused(self.files.stimuli, homes) if homes else self.files.stimuli


@dataclass(frozen=True)
class ChosenTrials:
    """The trials of one run, by subject.

    Attributes:
        notes: Sentences on how the files were read and split.
        unused_options: The split's options that had no effect, each with the reason.
    """

    selections: dict[Subject, Selection]
    subjects: Subjects
    stimuli: Stimuli
    notes: list[str]
    unused_options: dict[str, str]

    def on(self, side: Side) -> dict[Subject, Selection]:
        """Return the selections of the subjects who are trained on, or of those who are tested."""
        return {subject: self.selections[subject] for subject in getattr(self.subjects, side)}

    def doubts(self) -> list[Doubt]:
        return [doubt for one in self.selections.values() for doubt in one.source.doubts()]

    def shown(self, side: Side) -> dict[str, str]:
        """Map the images of a side's subjects to their concepts, also any that are set aside."""
        shown: dict[str, str] = {}
        for selection in self.on(side).values():
            shown |= selection.shown(side)
        return shown

    def images_in_use(self, role: str) -> dict[Subject, set[str]]:
        """Find each subject's images that have a role and are not set aside."""
        side: Side = "test" if role == "test" else "train"
        images = {}
        for subject, selection in self.on(side).items():
            trials = selection.assigned
            trials = trials[(trials["side"] == side) & ~trials["whitens_only"]]
            in_use = (trials["role"] == role) & ~trials["set_aside"]
            images[subject] = set(trials["image"][in_use].unique())
            if len(others := trials[~in_use & trials["image"].isin(images[subject])]):
                raise UserError(
                    f"Some trials of {others['image'].iloc[0]} have the role {role}, and "
                    f"{trial_ids(others)[0]} has not.\n"
                    "A subject's trials of one image are averaged, so treat them alike."
                )
        return images


def roles_in_effect(trials: pd.DataFrame) -> pd.Series:
    """Return each trial's role. A dropped trial has none, and neither has an unused test trial."""
    # A training trial that is set aside still has a part in its session's whitening.
    roles = trials["role"].mask(trials["set_aside"], "whitening")
    is_unused = (trials["set_aside"] & (trials["side"] == "test")) | (trials["dropped"] != "")
    return roles.mask(is_unused, "")


def _why_unused(trials: pd.DataFrame, roles: np.ndarray, unused: np.ndarray) -> np.ndarray:
    """Give a reason (unused,) for each of the trials at these positions, which have no role."""
    some = trials.iloc[unused]
    is_test_concept = some["concept"].isin(trials["concept"][roles == "test"].unique())
    in_training = some["session"].isin(trials["session"][roles == "train"].unique())
    return np.where(is_test_concept & in_training, "test concept in training", "not in this fold")


def _notes_on_whitening(selections: Mapping[Subject, Selection]) -> list[str]:
    return [
        f"{subject_label(subject)} {session} has too few training trials for a whitening of its "
        f"own, and gets that of {other}."
        for subject, selection in selections.items()
        for session, other in selection.whitened_with.items()
        if other != ONE_SESSION
    ]

"""Single trials to the rows that a model trains and is tested on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from brainalign.caveats import Caveat
from brainalign.data.preprocessing.averaging import LEFT_OVER, Averager, averaged
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.levels import FLAT, TRIALS_JUDGED, Moments
from brainalign.data.preprocessing.sessions import AS_THEY_ARE, FEWEST_TO_CALIBRATE, SessionFit
from brainalign.data.preprocessing.treatment import REJECTED, Treatment
from brainalign.data.preprocessing.whitening import Whitening
from brainalign.data.readers.source import SIDES, Side, Trials
from brainalign.data.selection import Selection
from brainalign.errors import UserError, counted_reasons

_MOST_TRIALS_SAMPLED, _MOST_VALUES_SAMPLED = 2048, 2**23


@dataclass(frozen=True)
class Rows:
    """One side of one subject's responses, after averaging.

    Attributes:
        signals: float32 (rows, channels, samples).
        images: The image id of each row.
        trials: The trials that were read (n,), as their numbers in the subject's table of trials.
        row_of_trial: The row (n,) that each is averaged into, or `LEFT_OVER`.
        is_wild: Whether each (n,) was so large that it has been damped.
        sampled: The positions in `trials` (k,) of some that are also kept singly. They show how
            noisy a trial is, so only a training side with repetitions has any.
        sample: Their signals (k, channels, samples).
    """

    signals: np.ndarray
    images: list[str]
    trials: np.ndarray
    row_of_trial: np.ndarray
    is_wild: np.ndarray
    sampled: np.ndarray
    sample: np.ndarray

    @property
    def repetitions(self) -> np.ndarray:
        """The number of trials in each row (rows,)."""
        return np.bincount(self.row_of_trial[self.row_of_trial != LEFT_OVER])

    @property
    def n_trials(self) -> int:
        """The number of single trials that went into the rows."""
        return int((self.row_of_trial != LEFT_OVER).sum())


@dataclass(frozen=True)
class Responses:
    """One subject's converted data.

    Attributes:
        unusable: The numbers of the trials that could not be cut or were rejected, by reason.
        faults: Why a new run must not use these data. A stored run gets them as caveats.
    """

    rows: dict[Side, Rows]
    preprocessing: Preprocessing
    bad_channels: list[str]
    unusable: dict[str, list[int]]
    notes: list[str]
    caveats: list[Caveat]
    faults: list[Caveat]

    @property
    def treatment(self) -> Treatment:
        return self.preprocessing.treatment

    @property
    def channels(self) -> list[str]:
        return self.preprocessing.channels

    @property
    def times(self) -> list[float]:
        return self.preprocessing.times

    @property
    def dropped_trials(self) -> dict[str, list[int]]:
        """The numbers of all the trials that the conversion dropped, by reason."""
        left_over = [
            number
            for rows in self.rows.values()
            for number in rows.trials[rows.row_of_trial == LEFT_OVER].tolist()
        ]
        return self.unusable | ({"left over from averaging": left_over} if left_over else {})


def convert(
    selection: Selection, treatment: Treatment, fitted: Mapping[str, Whitening]
) -> Responses:
    """Convert both sides. A session that is not among the `fitted` ones is fitted on its own."""
    conversion = None
    for session in selection.sessions:
        for side in SIDES:
            files = selection.read(session, side, treatment.span)
            if conversion is None:
                first = next((trials for trials in files if trials.images), files[0])
                conversion = _Conversion(selection, Preprocessing.starting_from(treatment, first))
                del first
            conversion.add(session, side, files, fitted.get(session))
            del files  # Gigabytes, perhaps, that must go before the next ones come.
        selection.source.release()
    assert conversion is not None
    return conversion.finish()


def reconvert(selection: Selection, earlier: Responses, side: Side, size: int | None) -> Responses:
    """Give one side of `earlier` another number of repetitions in each row.

    Single trials are only averaged. Otherwise that side is read again, and keeps its whitening.
    """
    old, treatment = earlier.rows[side], earlier.treatment
    treatment = replace(treatment, repetitions=treatment.repetitions | {side: size})
    steps = replace(earlier.preprocessing, treatment=treatment)
    if earlier.treatment.repetitions[side] == 1:
        signals, images, new_row = averaged(old.images, old.signals, size)
        rows = replace(old, signals=signals, images=images, row_of_trial=new_row[old.row_of_trial])
    else:
        conversion = _Conversion(selection, steps)
        for session in selection.sessions:
            files = selection.read(session, side, treatment.span)
            conversion.add(session, side, files, steps.sessions[session])
            del files
            selection.source.release()
        rows = conversion.rows(side)
    return replace(earlier, rows=earlier.rows | {side: rows}, preprocessing=steps)


def _sampled(selection: Selection, most: int) -> np.ndarray:
    """Mark (trials,) evenly spread training trials of images that were shown more than once."""
    trials = selection.trials
    images = trials["image"][(trials["side"] == "train") & ~trials["whitens_only"]]
    repeated = images.index[images.duplicated(keep=False)]
    count = min(len(repeated), most, _MOST_TRIALS_SAMPLED)
    return trials.index.isin(repeated[np.arange(count) * len(repeated) // max(1, count)])


class _Conversion:
    """Takes each session's training trials and then its test trials."""

    def __init__(self, selection: Selection, preprocessing: Preprocessing) -> None:
        self._selection, self._preprocessing = selection, preprocessing
        self._whitens_only = selection.trials["whitens_only"].to_numpy()
        self._n_sessions_in = selection.assigned.groupby("file")["session"].nunique()
        shape = len(preprocessing.channels), len(preprocessing.times)
        repetitions = preprocessing.treatment.repetitions
        self._averagers = {side: Averager(repetitions[side], *shape) for side in SIDES}
        self._averaged: dict[Side, list[int]] = {side: [] for side in SIDES}
        self._wild: dict[Side, list[int]] = {side: [] for side in SIDES}
        self._is_sampled = _sampled(selection, _MOST_VALUES_SAMPLED // (shape[0] * shape[1]))
        self._sample: dict[Side, list[Tensor]] = {side: [] for side in SIDES}
        self._sessions: dict[str, Whitening] = {}
        self._bad_channels: set[str] = set()
        self._unusable: dict[str, list[int]] = defaultdict(list)
        self._notes: list[str] = []
        self._caveats: list[Caveat] = []

    def add(self, session: str, side: Side, files: list[Trials], stored: Whitening | None) -> None:
        """Whiten and average a session's trials. Without a `stored` whitening, fit one first."""
        steps = self._preprocessing
        whitening = stored or self._sessions.get(session) or steps.unfitted(files)
        files = [steps.without_rejected(trials, whitening) for trials in files]
        self._take_note_of(files)
        recordings, fit = self._recordings(files), None
        if side == "train" and not stored:
            self._check_has_trials(files)
            fit = SessionFit(steps, recordings, whitening)
            whitening = fit.whitening
            self._notes += fit.notes
        self._sessions[session] = whitening
        for name, trials in recordings.items():
            own = whitening.of_recordings.get(name, whitening)
            if side == "test":
                own = self._for_test_trials(name, trials, own)
            if not self._whitens_only[trials.numbers].all():
                timed = fit.timed(name) if fit else None
                self._average(side, trials, steps.whitened(trials, own, timed))

    def rows(self, side: Side) -> Rows:
        signals, images, row_of_trial = self._averagers[side].finish()
        trials = np.array(self._averaged[side], np.int64)
        is_wild, sampled = np.isin(trials, self._wild[side]), self._is_sampled[trials].nonzero()[0]
        sample = torch.cat([torch.empty(0, *signals.shape[1:]), *self._sample[side]]).numpy()
        return Rows(signals, images, trials, row_of_trial, is_wild, sampled, sample)

    def finish(self) -> Responses:
        selection, sessions = self._selection, self._sessions
        used = dict.fromkeys(name for whitening in sessions.values() for name in whitening.channels)
        return Responses(
            rows={side: self.rows(side) for side in SIDES},
            preprocessing=replace(
                self._preprocessing, sessions=sessions, whitened_with=selection.whitened_with
            ),
            bad_channels=[name for name in used if name in self._bad_channels],
            unusable=dict(self._unusable),
            notes=list(dict.fromkeys(self._notes)),
            caveats=list(dict.fromkeys(self._caveats)),
            faults=selection.faults(self._preprocessing.treatment.span),
        )

    def _recordings(self, files: list[Trials]) -> dict[str, Trials]:
        """Name the trials of each file, and of each session where a file holds several."""
        table, recordings = self._selection.trials, {}
        for trials in (trials for trials in files if trials.images):
            file = table["file"].iloc[trials.numbers[0]]
            sessions = table["session"].to_numpy()[trials.numbers]
            if self._preprocessing.treatment.robust and self._n_sessions_in[file] > 1:
                for session in dict.fromkeys(sessions):
                    in_session = np.flatnonzero(sessions == session)
                    recordings[f"{file} {session}"] = trials.only(in_session)
            else:
                recordings[file] = trials
        return recordings

    def _for_test_trials(self, name: str, trials: Trials, whitening: Whitening) -> Whitening:
        """Return a whitening that suits a recording, also if that has had no part in this one."""
        steps, table = self._preprocessing, self._selection.trials
        file, session = table[["file", "session"]].iloc[trials.numbers[0]]
        trained = table["file"][(table["side"] == "train") & (table["session"] == session)]
        if not (steps.treatment.robust and whitening.level):
            return whitening
        moments = Moments.of(steps.some_signals(trials, whitening, TRIALS_JUDGED))
        if not (how := whitening.level.difference(moments, len(set(trials.images)))):
            return whitening
        if (trained == file).any():
            self._caveats.append(Caveat("unlike_test_trials", recording=name, how=how))
            return whitening
        # Within a session of training, nothing tells another gain from averages, say.
        can_calibrate = (
            steps.treatment.whitening != "none"
            and how != FLAT
            and len(moments) >= FEWEST_TO_CALIBRATE
        )
        if len(trained) or not can_calibrate:
            remedy = ", or name it as a session of its own" * can_calibrate
            raise UserError(
                f"Compared with the training trials, the signals of {name} {how}, and it has only "
                f"test trials.\nBring them to the same unit and offset{remedy}. {AS_THEY_ARE}"
            )
        self._caveats.append(Caveat("whitened_by_test_trials", recording=name))
        return SessionFit(
            steps, {name: trials}, Whitening(whitening.channels, bad=whitening.bad)
        ).whitening

    def _average(self, side: Side, trials: Trials, pieces: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Add a file's whitened trials to their rows, apart from those that only whiten."""
        averager, is_kept = self._averagers[side], ~self._whitens_only[trials.numbers]
        self._averaged[side] += trials.numbers[is_kept].tolist()
        rows = torch.full((len(is_kept),), LEFT_OVER)
        rows[is_kept] = averager.assign([trials.images[at] for at in np.flatnonzero(is_kept)])
        start = 0
        for signals, is_wild in pieces:
            piece, start = slice(start, start + len(signals)), start + len(signals)
            self._wild[side] += trials.numbers[piece][is_wild.numpy()].tolist()
            self._sample[side].append(signals[self._is_sampled[trials.numbers[piece]]])
            kept = slice(None) if is_kept[piece].all() else is_kept[piece]
            averager.add(rows[piece][kept], signals[kept])

    def _take_note_of(self, files: list[Trials]) -> None:
        for trials in files:
            for reason, numbers in trials.dropped.items():
                self._unusable[reason] += numbers
            self._bad_channels.update(trials.bad_channels if trials.images else ())
            self._notes += trials.notes
            self._caveats += trials.caveats

    def _check_has_trials(self, files: list[Trials]) -> None:
        if any(trials.images for trials in files):
            return
        if self._preprocessing.treatment.reject and files[0].dropped.get(REJECTED):
            raise UserError(
                f"--data.reject: every training trial of {files[0].path} exceeds it. Raise it, "
                "or mark the noisy channels as bad."
            )
        if lost := {reason: len(numbers) for reason, numbers in self._unusable.items()}:
            start, end = self._preprocessing.treatment.span
            raise UserError(
                f"{files[0].path} has no training trials left. Left out: {counted_reasons(lost)}.\n"
                f"Each needs {start:g} to {end:g} s without a break or a bad span. A shorter "
                "--data.window and --data.baseline need less."
            )
        if self._preprocessing.treatment.whitening != "none":
            raise UserError(
                f"{files[0].path} has no training trials to estimate its whitening from, and "
                "test trials are never used for that.\n"
                "Mark some as train, or in a Fold as whitening, or set --data.whitening none."
            )

"""New signals through a checkpoint's preprocessing, each with its own session's whitening."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from brainalign.data.names import session_label, subject_label
from brainalign.data.preprocessing.channels import positions_in
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.levels import TRIALS_JUDGED, Moments
from brainalign.data.preprocessing.sessions import FEWEST_TO_CALIBRATE, SessionFit, check_one_gain
from brainalign.data.preprocessing.whitening import WHITENED, Whitening
from brainalign.data.readers.source import Trials
from brainalign.data.readers.tables import column_name
from brainalign.data.trials import ONE_SESSION
from brainalign.decoding.calibration import SessionWhitenings
from brainalign.decoding.inputs import SignalOptions, file_of, read_signals
from brainalign.decoding.matching import Matching
from brainalign.decoding.units import check_whitened, size_difference, spread_of
from brainalign.errors import UserError, counted_reasons, listing
from brainalign.spec import Subject

_MOST_STEP_IN_GAIN, _MOST_SHARE_LOST = 1.7, 0.1
_AS_THEY_ARE = "To take them as they are, give --scale 1."


@dataclass(frozen=True)
class Training:
    """What a checkpoint knows of its data: each subject's preprocessing, the options, the rate."""

    preprocessing: dict[Subject, Preprocessing]
    options: dict[str, Any]
    rate: float


class ModelInput:
    """Signals as a model's input.

    Args:
        average_by: The metadata column by which the trials will be averaged, if any.
        recalibrate: Fit a new whitening even for a session that has one.

    Attributes:
        notes: What was done to them.
        calibrated: The notes that tell of a new whitening.
        wild: The numbers of the trials that `pieces` has damped.
        n_averaged: How many trials each epoch is the mean of.
        is_as_in_training: False if they lack many channels, or are of another gain or offset.
    """

    def __init__(
        self,
        signals: Any,
        options: SignalOptions,
        training: Training,
        calibration: SessionWhitenings,
        scratch: Path,
        average_by: str | None = None,
        recalibrate: bool = False,
    ) -> None:
        self._options, self._training, self._calibration = options, training, calibration
        file = file_of(signals, options.subject, training.options)
        self.subject, self._path = file.subject, file.path
        everyone = training.preprocessing
        self._stored = everyone.get(file.subject) or next(iter(everyone.values()))  # type: ignore[arg-type]
        self.given = read_signals(signals, file, self._stored, training.options, options, scratch)
        self.notes: list[str] = list(self.given.trials.notes)
        self.calibrated: list[str] = []
        self.n_averaged, self.is_as_in_training = options.averaged or self.given.n_averaged, True
        self.wild: set[int] = set()
        self._average_by = average_by
        if not self.given.trials.images:
            raise UserError(f"{file.path} has no usable trials: {self._dropped([])}.")

        treatment = self._stored.treatment
        self._by_makers = treatment.prewhitened != "none"
        preprocessed = self._is_preprocessed()
        method = treatment.prewhitened if self._by_makers else treatment.whitening
        trials, steps = self._matched(preprocessed)
        self._steps = replace(steps, treatment=replace(steps.treatment, whitening=method))
        self._groups: list[tuple[Trials, Whitening]] = []
        if preprocessed or method == "none":
            if options.session is not None or recalibrate:
                raise UserError(
                    "A session chooses the whitening, and these epochs get none. Drop it."
                )
            self._add(trials, self._unwhitened(trials, preprocessed))
        else:
            self._name_subject()
            for session, group in self._by_session(trials):
                self._add(group, self._whitening(group, session, recalibrate))
        self._account(trials)

    @property
    def numbers(self) -> np.ndarray:
        """The numbers of the trials that are decoded, in order."""
        return np.sort(np.concatenate([trials.numbers for trials, _ in self._groups]))

    def pieces(self) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield the trials' numbers (n,) and their signals (n, n_chans, n_times)."""
        for trials, whitening in self._groups:
            numbers, start = trials.numbers, 0
            for signals, is_wild in self._steps.whitened(trials, whitening) if len(numbers) else ():
                some, start = numbers[start : start + len(signals)], start + len(signals)
                self.wild.update(some[is_wild.numpy()].tolist())
                yield some, signals

    def _is_preprocessed(self) -> bool:
        if self._options.preprocessed is not None:
            return self._options.preprocessed
        if self._by_makers and not self._stored.recorded:
            # A checkpoint before format 3 takes volts and tesla, which no whitening leaves.
            trials, steps = self._matched(preprocessed=True)
            return spread_of(steps.some_signals(trials, Whitening(steps.channels))) > WHITENED[0]
        return self._by_makers

    def _matched(self, preprocessed: bool) -> tuple[Trials, Preprocessing]:
        trials, options, stored = self.given.trials, self._options, self._stored
        if scale := options.scale:
            trials = trials.changed(lambda epochs: epochs * scale)
        matching = Matching(trials, stored, self._training.rate)
        matching.keep_known_channels()
        if preprocessed and not self._by_makers:
            matching.leave_as_they_are()
        else:
            if not options.cleaned:
                matching.match_band(self.given.is_cut)
                matching.match_reference()
            matching.match_baseline(options.cleaned or preprocessed)
            if self._by_makers and stored.recorded and not (preprocessed or options.cleaned):
                matching.take_off_prestimulus()
        matching.match_times()
        self.notes += [note for note in matching.notes if note not in self.notes]
        return matching.trials, matching.steps

    def _unwhitened(self, trials: Trials, preprocessed: bool) -> Whitening:
        """The channels as they are, less those that were bad in all of this subject's training."""
        sessions = list(self._stored.sessions.values())
        is_known = self.subject in self._training.preprocessing
        bad = [
            name
            for name in self._steps.channels
            if all(name in session.bad for session in sessions)
        ]
        whitening = Whitening(self._steps.channels, bad=bad if is_known and sessions else [])
        if preprocessed:
            self.notes.append("The epochs are taken as already preprocessed, and not whitened.")
            if self._options.scale is None:
                recorded = None if self._options.preprocessed else self._stored.recorded
                check_whitened(self._steps.some_signals(trials, whitening), recorded, self._path)
            return whitening
        # A stranger's signals have a level of their own, and only their unit can be checked.
        fitted = [
            replace(whitening, spread=session.spread, level=session.level if is_known else None)
            for session in sessions
        ]
        return self._fitting_whitening(trials, fitted, "") if fitted else whitening

    def _fitting_whitening(
        self, trials: Trials, whitenings: list[Whitening], remedy: str
    ) -> Whitening:
        """Return the first whitening that was fitted on trials of this size and level."""
        judged, vouched = trials.sample(TRIALS_JUDGED), self._options.scale == 1
        signals = self._steps.some_signals(judged, first := whitenings[0], TRIALS_JUDGED)
        if first.level:
            moments, counts = Moments.of(signals), (self._count_images(trials), self.n_averaged)
            for whitening in whitenings:
                if whitening.level and not whitening.level.difference(moments, *counts):
                    if not vouched:
                        check_one_gain(
                            whitening.level, moments, judged, _MOST_STEP_IN_GAIN, _AS_THEY_ARE
                        )
                    self._note_lost_channels(whitening, moments, trials)
                    return whitening
        if first.level and not vouched:
            how = first.level.difference(moments, *counts)
        else:
            is_told = self._options.scale is not None or self._options.preprocessed is not None
            how = size_difference(signals, first, self.n_averaged, is_told)
            self.is_as_in_training &= not first.level
        if how:
            raise UserError(
                f"{self._path}: compared with those of training, the signals {how}.\n{remedy}"
                + "Mark any broken channel as bad. " * ("channels" in how)
                + "If they are in another unit, give the factor that undoes it, as in --scale 1e-6 "
                "for microvolts where training had volts. If each is the mean of N trials, give "
                f"--averaged N. {_AS_THEY_ARE}"
            )
        return first

    def _note_lost_channels(self, whitening: Whitening, moments: Moments, trials: Trials) -> None:
        """Name the flat channels. A model that lacks many is surer than it should be."""
        assert whitening.level
        names = np.array(whitening.channels)[
            whitening.level.flat_channels(moments).numpy()
        ].tolist()
        # A neuron may well be silent in a few trials.
        is_telling = len(moments) >= FEWEST_TO_CALIBRATE or (
            "misc" not in trials.kind_of.values() and bool(moments.variances.any())
        )
        flat = [name for name in names if name not in trials.bad_channels and is_telling]
        if flat:
            self.notes.append(f"These channels are flat: {listing(flat, limit=20)}.")
        n_lost = len(flat) + len(set(names).intersection(trials.bad_channels))
        self.is_as_in_training &= n_lost <= _MOST_SHARE_LOST * int(
            (whitening.level.power > 0).sum()
        )

    def _suits(self, trials: Trials, whitening: Whitening) -> bool:
        """Tell whether trials are like those that a session's whitening was fitted on."""
        if not whitening.level or self._options.scale == 1:
            return True
        moments = Moments.of(self._steps.some_signals(trials, whitening, TRIALS_JUDGED))
        counts = self._count_images(trials), self.n_averaged
        levels = (one.level for one in (whitening, *whitening.of_recordings.values()))
        return any(level and not level.difference(moments, *counts) for level in levels)

    def _count_images(self, trials: Trials) -> int:
        """Count the images that the trials show, or at most can show."""
        column = self._average_by and column_name(self._average_by)
        labels = self.given.table.get(column, self.given.true_images)
        if labels is None:
            return len(trials.numbers)
        return len({label or at for at, label in enumerate(np.array(labels)[trials.numbers])})

    def _name_subject(self) -> None:
        known = list(self._training.preprocessing) if not self._by_makers else []
        known += [subject for subject in self._calibration.sessions if subject not in known]
        # To a checkpoint before format 3, signals without a name are a stranger's.
        if self.subject is not None or not self._stored.recorded:
            return
        if len(known) != 1:
            choices = f"{listing(map(subject_label, known), 12)}, or " if known else ""
            raise UserError(
                f"{self._path}: it is not clear whose these are, which decides their whitening.\n"
                f"Give --subject: {choices}any other name for a new person."
            )
        self.subject = known[0]

    def _by_session(self, trials: Trials) -> Iterator[tuple[str, Trials]]:
        named = np.array(self.given.sessions, object)[trials.numbers]
        if (given := self._options.session) is not None:
            named[:] = ONE_SESSION if given == ONE_SESSION else session_label(given)
        elif not self._stored.recorded and list(self._stored.sessions) == [ONE_SESSION]:
            # A checkpoint before format 3 does not say which sessions it has pooled.
            named[:] = ONE_SESSION
        for session in dict.fromkeys(named.tolist()):
            yield session, trials.only(np.flatnonzero(named == session))

    def _whitening(self, trials: Trials, session: str, recalibrate: bool) -> Whitening:
        is_known = self.subject in self._training.preprocessing and not self._by_makers
        trained = self._stored.sessions if is_known else {}
        calibrated = self._calibration.sessions.get(self.subject, {})  # type: ignore[arg-type]
        if is_known and session not in calibrated and not recalibrate:
            lender = self._stored.whitened_with.get(session, session)
            # A session that borrowed its whitening in training is new, if that does not suit it.
            if lender == session or self._suits(trials, trained[lender]):
                session = lender
        available = trained | calibrated
        if session == ONE_SESSION and available and session not in available:
            if len(available) == 1:
                session = next(iter(available))
            elif self._stored.recorded:
                raise UserError(
                    f"{self._path}: it is not clear of which session these are, which decides "
                    f"their whitening.\nGive --session: {listing(available, 12)}, or any other "
                    "name for a new one."
                )
        if recalibrate or session not in available:
            return self._calibrate(trials, session, "session" if available else "subject")
        remedy = (
            "If they are from another day or amplifier, give a new --session, which calibrates it. "
            "If they are already whitened, give --preprocessed true. "
        )
        usual = available[session]
        whitening = self._fitting_whitening(trials, [usual, *usual.of_recordings.values()], remedy)
        origin = "its calibration" if session in calibrated else "training"
        self.notes.append(f"Whitening is that of {self._whose(session)} in {origin}.")
        return whitening

    def _calibrate(self, trials: Trials, session: str, new: str) -> Whitening:
        unfitted = self._steps.unfitted([trials])
        kept = self._steps.without_rejected(trials, unfitted)
        if self.n_averaged > 1:
            raise UserError(
                f"{self._path}: {self._whose(session)} is a new {new}, whose whitening needs "
                "single trials, and not averages.\nCalibrate once on those, with "
                "--save_calibration and then --calibration, or with decoder.calibrate."
            )
        if len(kept.images) < FEWEST_TO_CALIBRATE:
            raise UserError(
                f"{self._path}: {self._whose(session)} is a new {new}, whose whitening needs "
                f"{FEWEST_TO_CALIBRATE} trials or more, and not {len(kept.images)}.\nCalibrate "
                "once on enough of them, with --save_calibration and then --calibration, or with "
                "decoder.calibrate."
            )
        whitening = SessionFit(self._steps, {session: kept}, unfitted).whitening
        if self.subject is not None:
            self._calibration.sessions.setdefault(self.subject, {})[session] = whitening
        self.calibrated.append(
            f"Whitening ({self._steps.treatment.whitening}) was estimated from the "
            f"{len(kept.images):,} given epochs of {self._whose(session)}, a new {new}."
        )
        self.notes.append(self.calibrated[-1])
        return whitening

    def _add(self, trials: Trials, whitening: Whitening) -> None:
        self._groups.append(
            (self._steps.without_rejected(replace(trials, dropped={}), whitening), whitening)
        )

    def _account(self, trials: Trials) -> None:
        dropped = self._dropped([group for group, _ in self._groups])
        if not len(self.numbers):
            raise UserError(f"{self._path} has no usable trials: {dropped}.")
        if dropped:
            self.notes.append(f"Not decoded: {dropped}.")
        used = {
            at
            for _, whitening in self._groups
            for at in positions_in(trials.channels, whitening.channels)
        }
        bad = [
            name
            for at, name in enumerate(trials.channels)
            if at in used and name in trials.bad_channels
        ]
        if bad:
            self.notes.append(f"Bad channels were set to zero: {listing(bad, limit=20)}.")

    def _whose(self, session: str) -> str:
        who = "an unnamed person" if self.subject is None else subject_label(self.subject)
        return who if session == ONE_SESSION else f"{who} {session}"

    def _dropped(self, groups: list[Trials]) -> str:
        """Say how many trials were lost in reading or in these groups, and why."""
        counts: Counter[str] = Counter()
        for trials in self.given.trials, *groups:
            counts.update({reason: len(numbers) for reason, numbers in trials.dropped.items()})
        counts += self.given.left_out
        return counted_reasons(counts) if counts else ""

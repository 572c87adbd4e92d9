"""Single trials to the rows that a model trains and is tested on."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from brainalign.data.preprocessing.averaging import Averager, averaged
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.treatment import REJECTED, Treatment
from brainalign.data.preprocessing.whitening import Whitening
from brainalign.data.readers.source import SPLITS, Source, Split, Trials
from brainalign.errors import UserError

_LEFT_OVER = "left over from averaging"


@dataclass(frozen=True)
class Rows:
    """One subject's responses of one split, after averaging.

    Attributes:
        signals: float32 (rows, channels, samples).
        images: The image id of each row.
        shown: The concept of each image, also of those left with no row.
        n_trials: The single trials that went into the rows.
    """

    signals: np.ndarray
    images: list[str]
    shown: dict[str, str]
    n_trials: int


@dataclass(frozen=True)
class Responses:
    """One subject's converted data, with the trials that were dropped by reason."""

    rows: dict[Split, Rows]
    preprocessing: Preprocessing
    bad_channels: list[str]
    dropped: dict[str, int]
    notes: list[str]
    caveats: list[str]
    faults: list[str]

    @property
    def treatment(self) -> Treatment:
        return self.preprocessing.treatment

    @property
    def channels(self) -> list[str]:
        return self.preprocessing.channels

    @property
    def times(self) -> list[float]:
        return self.preprocessing.times


def convert(source: Source, treatment: Treatment, fitted: Mapping[str, Whitening]) -> Responses:
    """Sessions that are not among the `fitted` ones are fitted on their training trials."""
    conversion = None
    for session in source.sessions:
        for split in SPLITS:
            files = source.read(session, split, treatment.span)
            first = next((trials for trials in files if trials.images), files[0])
            conversion = conversion or _Conversion(Preprocessing.starting_from(treatment, first))
            is_kept = split == "test" or session not in source.test_sessions
            conversion.add(session, split, files, fitted.get(session), is_kept)
            del files, first  # Gigabytes, perhaps, that must go before the next ones come.
    source.release()
    assert conversion is not None
    return conversion.finish(dict(source.whitened_with))


def reconvert(source: Source, earlier: Responses, split: Split, size: int | None) -> Responses:
    """`earlier` with another number of repetitions in one split's rows.

    Single trials are only averaged. Otherwise that split is read again, and keeps its whitening.
    """
    old, treatment = earlier.rows[split], earlier.treatment
    treatment = replace(treatment, repetitions=treatment.repetitions | {split: size})
    steps = replace(earlier.preprocessing, treatment=treatment)
    if earlier.treatment.repetitions[split] == 1:
        signals, images, n_trials = averaged(old.images, old.signals, size)
    else:
        conversion = _Conversion(steps)
        for session in source.sessions:
            if split == "test" or session not in source.test_sessions:
                files = source.read(session, split, treatment.span)
                conversion.add(session, split, files, steps.sessions[session], is_kept=True)
                del files
        source.release()
        signals, images, n_trials = conversion.averagers[split].finish()
    dropped = Counter(earlier.dropped)
    dropped[_LEFT_OVER] += old.n_trials - n_trials
    rows = earlier.rows | {split: Rows(signals, images, old.shown, n_trials)}
    return replace(earlier, rows=rows, preprocessing=steps, dropped=dict(+dropped))


class _Conversion:
    """Takes each session's training trials and then its test trials."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        shape = len(preprocessing.channels), len(preprocessing.times)
        repetitions = preprocessing.treatment.repetitions
        self.averagers = {split: Averager(repetitions[split], *shape) for split in SPLITS}
        self.shown: dict[Split, dict[str, str]] = {split: {} for split in SPLITS}
        self.sessions: dict[str, Whitening] = {}
        self.bad_channels: set[str] = set()
        self.dropped: Counter[str] = Counter()
        self.remarks: dict[str, list[str]] = {"notes": [], "caveats": [], "faults": []}
        self.n_files: Counter[Split] = Counter()
        self.n_read = 0

    def add(
        self,
        session: str,
        split: Split,
        files: list[Trials],
        stored: Whitening | None,
        is_kept: bool,
    ) -> None:
        steps, averager = self.preprocessing, self.averagers[split]
        whitening = stored or self.sessions.get(session) or steps.unfitted(files)
        files = [steps.without_rejected(trials, whitening) for trials in files]
        self._note(split, files if is_kept else [replace(each, shown={}) for each in files])
        pieces: list[Iterable[Tensor]] = [steps.timed(trials, whitening) for trials in files]
        if split == "train" and not stored:
            self._check_has_trials(files)
            whitening, pieces = steps.fit(files, whitening)
        self.sessions[session] = whitening
        if not is_kept:
            self.dropped["used only to whiten a test session"] += sum(len(f.images) for f in files)
            return
        for trials, timed in zip(files, pieces, strict=True):
            rows, start = averager.assign(trials.images), 0
            for signals in steps.whitened(trials, whitening, timed):
                averager.add(rows[start : start + len(signals)], signals)
                start += len(signals)
            self.n_read += len(rows)

    def finish(self, whitened_with: dict[str, str]) -> Responses:
        rows = {}
        for split, averager in self.averagers.items():
            signals, images, n_trials = averager.finish()
            shown = self.shown[split]
            if self.n_files[split] > 1:
                shown = dict(sorted(shown.items()))
            rows[split] = Rows(signals, images, shown, n_trials)
        unused = self.n_read - sum(each.n_trials for each in rows.values())
        dropped = dict(self.dropped + Counter({_LEFT_OVER: unused}))
        used = dict.fromkeys(name for each in self.sessions.values() for name in each.channels)
        bad = [name for name in used if name in self.bad_channels]
        remarks = {kind: list(dict.fromkeys(said)) for kind, said in self.remarks.items()}
        fitted = replace(self.preprocessing, sessions=self.sessions, whitened_with=whitened_with)
        return Responses(rows, fitted, bad, dropped, **remarks)

    def _note(self, split: Split, files: list[Trials]) -> None:
        self.n_files[split] += len(files)
        for trials in files:
            self.shown[split] |= trials.shown
            self.dropped += Counter(trials.dropped)
            self.bad_channels.update(trials.bad_channels if trials.images else ())
            for kind, said in self.remarks.items():
                said += getattr(trials, kind)

    def _check_has_trials(self, files: list[Trials]) -> None:
        if any(trials.images for trials in files):
            return
        if self.preprocessing.treatment.reject and files[0].dropped.get(REJECTED):
            raise UserError(
                f"--data.reject: every training trial of {files[0].path} exceeds it. Raise it, "
                "or mark the noisy channels as bad."
            )
        if self.preprocessing.treatment.whitening != "none":
            raise UserError(
                f"{files[0].path} has no training trials to estimate its whitening from, and "
                "test trials are never used for that.\n"
                "Mark some trials as train, or set --data.whitening none."
            )

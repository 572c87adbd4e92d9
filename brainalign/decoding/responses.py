"""Bring new epochs to the channels, times and scale that a checkpoint was trained on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign.data.names import subject_id, subject_in, subject_label
from brainalign.data.preprocessing.conversion import Treatment
from brainalign.data.preprocessing.timing import TimeAxis, covers, rate_of
from brainalign.data.preprocessing.whitening import ESTIMATORS
from brainalign.data.readers.epochs import as_trials
from brainalign.data.readers.source import piece_slices
from brainalign.errors import UserError, listing
from brainalign.spec import DataSpec, Subject

# What had been done to the public preprocessed files before we read them.
_DONE_BY_AUTHORS = {"ThingsEEG2": "mvnn", "ThingsMEG": "zscore"}
# Whitened signals have about this spread, averaged or not. Volts and tesla are far below it.
_WHITENED = (0.01, 5.0)
_MOST_SCALE_RATIO = 30


@dataclass(frozen=True)
class _Map:
    """`matrix @ (signals - offset)`, from the channels `inputs` to the model's."""

    inputs: list[str]
    matrix: Tensor
    offset: Tensor


class Responses:
    """Epochs as a model's input. `notes` says what was done to them, and what was assumed."""

    def __init__(
        self,
        epochs: Any,
        record: dict[str, Any],
        subject: Subject | None = None,
        session: str | None = None,
        preprocessed: bool | None = None,
    ) -> None:
        self._spec, self._epochs = DataSpec(**record["spec"]), epochs
        self._path = Path(getattr(epochs, "filename", None) or "The epochs")
        if not epochs.preload:
            epochs.drop_bad(verbose="error")
        if not len(epochs):
            raise UserError(f"{self._path}: there are no epochs.")
        self._trials = as_trials(epochs, self._path, pd.Series(range(len(epochs))), {}, {})
        self.subject = subject_in(self._path) if subject is None else subject_id(subject)
        self.notes: list[str] = []

        known = record["preprocessing"].get(self.subject)
        typical = dict(known or next(iter(record["preprocessing"].values())))
        stored = typical.pop("sessions")
        self._treatment = Treatment(**typical)
        method: str = self._treatment.whitening
        if record["data"]["options"]["whitening"] == "auto" and method == "none":
            method = _DONE_BY_AUTHORS.get(record["data"]["plugin"], "none")
        self._positions(self._spec.channels)
        if judged := preprocessed is None:
            preprocessed = method != "none" and self._looks_preprocessed(stored)
        if session is not None and (preprocessed or method == "none"):
            raise UserError("A session chooses the whitening, and these epochs get none. Drop it.")
        self._choose_times(with_baseline=not preprocessed)

        self._sessions = self._session_of_each(list(stored), session)
        self._maps: dict[str | None, _Map] = {}
        for name in dict.fromkeys(self._sessions.tolist()):
            if preprocessed or method == "none":
                self._maps[name] = self._unchanged()
            elif known and name in stored and (not judged or self._is_in_units_of(stored[name])):
                self._maps[name] = self._stored(stored[name], name)
            else:
                self._maps[name] = self._estimated(method, name, known is not None)
        if preprocessed:
            self.notes.append("The epochs are taken as already preprocessed, and not whitened.")
        if bad := [name for name in self._trials.bad_channels if self._is_used(name)]:
            self.notes.append(f"Bad channels were set to zero: {listing(bad, limit=20)}.")

    def __len__(self) -> int:
        return len(self._sessions)

    def pieces(self) -> Iterator[Tensor]:
        """The epochs in order, as (n, n_chans, n_times)."""
        for piece, signals in self._timed():
            treated = torch.empty(len(signals), self._spec.n_chans, self._spec.n_times)
            for name, own in self._maps.items():
                rows = torch.from_numpy(self._sessions[piece] == name)
                inputs = self._checked(signals[rows], own.inputs)
                treated[rows] = own.matrix @ (inputs - own.offset[:, None])
            yield treated

    def _timed(self) -> Iterator[tuple[slice, Tensor]]:
        """Pieces (n, recorded channels, n_times), with bad channels at zero."""
        trials = self._trials
        for piece in piece_slices(len(trials.images), len(trials.channels) * len(trials.times)):
            signals = self._time_axis(trials.read(piece)[..., self._crop])[..., self._window]
            signals[:, self._positions(trials.bad_channels)] = 0
            yield piece, signals

    def _checked(self, signals: Tensor, names: list[str]) -> Tensor:
        picked = signals[:, self._positions(names)]
        if not (finite := picked.sum((0, 2)).isfinite()).all():
            broken = listing(np.array(names)[~finite.numpy()])
            raise UserError(
                f"{self._path}: NaN or infinite samples in {broken}.\n"
                "Drop those epochs, or mark the channel as bad."
            )
        return picked

    def _positions(self, names: Any) -> list[int]:
        channels = self._trials.channels
        found = {name.casefold(): n for n, name in enumerate(channels)}
        found |= {name: n for n, name in enumerate(channels)}
        positions = [found.get(name, found.get(name.casefold(), -1)) for name in names]
        if missing := [name for name, at in zip(names, positions, strict=True) if at < 0]:
            raise UserError(
                f"{self._path}: the model needs these EEG or MEG channels, which are missing: "
                f"{listing(missing, limit=20)}.\nRename or interpolate them."
            )
        return positions

    def _is_used(self, name: str) -> bool:
        used = (at for own in self._maps.values() for at in self._positions(own.inputs))
        return self._trials.channels.index(name) in used

    def _choose_times(self, with_baseline: bool) -> None:
        times, wanted, treatment = self._trials.times, self._spec.times, self._treatment
        half_sample = 0.5 / self._epochs.info["sfreq"]
        slack = half_sample + 1e-6
        too_short = (
            f"{self._path}: the epochs run from {times[0]:g} to {times[-1]:g} s, and the model "
            "needs {:g} to {:g} s{}.\nCut longer epochs."
        )
        baseline = treatment.baseline if with_baseline else None
        if baseline and not covers(times, baseline, half_sample):
            if self._epochs.baseline is None:
                raise UserError(too_short.format(*baseline, " for their baseline"))
            baseline = None
        # Resampling depends on an epoch's ends, so it gets the stretch that it had in training.
        start, end = treatment.span if treatment.continuous else (-np.inf, np.inf)
        self._crop = slice(*np.searchsorted(times, [start - slack, end + slack]))
        if len(cropped := times[self._crop]) < 2:
            raise UserError(too_short.format(wanted[0], wanted[-1], ""))
        rate = treatment.rate or self._spec.sfreq
        self._time_axis = TimeAxis(cropped, baseline, rate, None, self._path)
        first = round((wanted[0] - self._time_axis.times[0]) * rate)
        self._window = slice(first, first + len(wanted))
        if first < 0 or self._window.stop > len(self._time_axis.times):
            raise UserError(too_short.format(wanted[0], wanted[-1], ""))
        if not np.isclose(recorded := rate_of(times), rate, rtol=1e-6):
            self.notes.append(f"The epochs were resampled from {recorded:g} to {rate:g} Hz.")

    @cached_property
    def _spreads(self) -> np.ndarray:
        """Standard deviations (2, n_chans) of the first epochs: within each, and over all."""
        first = self._trials.read(slice(0, 32))[:, self._positions(self._spec.channels)]
        return np.stack([np.median(first.std(2), axis=0), first.std((0, 2))])

    def _is_in_units_of(self, stored: dict[str, Any]) -> bool:
        """Whether this whitening brings the model's channels near to unit scale."""
        # A model's channels are the first of the matrix's columns.
        gains = stored["matrix"].diagonal().abs().numpy() * self._spreads
        live = gains[0] > 0
        within, overall = np.median(gains[:, live], axis=1) if live.any() else (1, 1)
        return bool(within < _MOST_SCALE_RATIO and overall > 1 / _MOST_SCALE_RATIO)

    def _looks_preprocessed(self, stored: dict[str, Any]) -> bool:
        spread = np.nanmedian(self._spreads[0])
        if not stored:
            return bool(spread > _WHITENED[0])
        as_recorded = any(map(self._is_in_units_of, stored.values()))
        return not as_recorded and bool(_WHITENED[0] < spread < _WHITENED[1])

    def _session_of_each(self, stored: list[str], given: str | None) -> np.ndarray:
        """None stands for a session that is not known."""
        names: list[Any] = [given]
        metadata = self._epochs.metadata
        if given is None and stored == ["all"]:
            names = ["all"]
        elif given is None and metadata is not None and "session" in metadata:
            names = metadata["session"].tolist()
        elif given is None and (match := re.search(r"ses-[a-zA-Z0-9]+", self._path.name)):
            names = [match[0]]
        labels = np.array([_session_label(name) for name in names], object)
        return np.broadcast_to(labels, len(self._epochs))

    def _unchanged(self) -> _Map:
        n_chans = self._spec.n_chans
        return _Map(list(self._spec.channels), torch.eye(n_chans), torch.zeros(n_chans))

    def _stored(self, stored: dict[str, Any], session: str | None) -> _Map:
        # A channel that was flat or bad in training has no weight, and need not be there.
        needed = stored["matrix"].any(0)
        inputs = [name for name, own in zip(stored["channels"], needed, strict=True) if own]
        self.notes.append(f"Whitening is that of {self._whose(session)} in training.")
        return self._without_bad(inputs, stored["matrix"][:, needed], stored["offset"][needed])

    def _estimated(self, method: str, session: str | None, known: bool) -> _Map:
        inputs = list(self._spec.channels)
        if method == "mvnn":
            picked = set(self._positions(inputs))
            inputs += sorted(own for n, own in enumerate(self._trials.channels) if n not in picked)
        own = self._sessions == session
        pieces = (
            self._checked(signals[torch.from_numpy(own[piece])], inputs)
            for piece, signals in self._timed()
            if own[piece].any()
        )
        matrix, offset = ESTIMATORS[method](pieces)
        why = "new session, or in other units" if known else "new subject"
        self.notes.append(
            f"Whitening ({method}) was estimated from the {own.sum():,} given epochs of "
            f"{self._whose(session)}, a {why}."
        )
        return self._without_bad(inputs, matrix[: self._spec.n_chans], offset)

    def _without_bad(self, inputs: list[str], matrix: Tensor, offset: Tensor) -> _Map:
        bad = self._positions(self._trials.bad_channels)
        rows, columns = (
            torch.tensor([at not in bad for at in self._positions(names)], dtype=torch.bool)
            for names in (self._spec.channels, inputs)
        )
        return _Map(inputs, matrix.float() * rows[:, None] * columns, offset.float())

    def _whose(self, session: str | None) -> str:
        who = "an unnamed person" if self.subject is None else subject_label(self.subject)
        return who if session in (None, "all") else f"{who} {session}"


def _session_label(name: object) -> str | None:
    """`2`, `2.0` and `ses-02` are one session."""
    if name is None or name == "all":
        return name
    text = str(name).strip().removeprefix("ses-").removesuffix(".0")
    return f"ses-{int(text):02d}" if text.isdecimal() else f"ses-{text}"

"""Single trials to the rows that a model trains and is tested on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from brainalign.data.selection import Channels, pick_channels, pick_window
from brainalign.data.source import Method, Source, Trials
from brainalign.data.whitening import Whitening, z_score
from brainalign.errors import UserError, listing


@dataclass(frozen=True)
class Treatment:
    """Everything that is done to trials on their way into the cache."""

    channels: Channels
    window: tuple[float, float] | None
    whitening: Method


@dataclass(frozen=True)
class Rows:
    """One subject's responses of one split, after averaging.

    Attributes:
        signals: float32 (rows, channels, samples).
        images: The image id of each row.
        concepts: The concept of each row.
        n_trials: The single trials that went into them.
    """

    signals: np.ndarray
    images: list[str]
    concepts: list[str]
    n_trials: int


@dataclass(frozen=True)
class Responses:
    """One subject's converted data."""

    train: Rows
    test: Rows
    channels: list[str]
    times: list[float]
    whitening: Whitening | None
    notes: list[str]


def convert(source: Source, treatment: Treatment) -> Responses:
    trials = source.read("train")
    path, notes = trials.path, trials.notes
    train, channels, times = _average(trials, treatment.channels, treatment.window)
    # It may hold a whole file in memory.
    del trials

    trials = source.read("test")
    test, _, test_times = _average(trials, channels, treatment.window)
    check_same_times(test_times, times, trials.path, path)

    whitening = None
    if treatment.whitening == "zscore":
        if not train.images:
            raise UserError(
                f"{path} has no training trials to estimate its scaling from, and test trials are "
                "never used for that.\nMark some trials as train, or set --data.whitening none."
            )
        whitening = z_score(train.signals)
        for rows in (train, test):
            if rows.images:
                whitening.apply_in_place(rows.signals)
    notes = list(dict.fromkeys(notes + trials.notes))
    return Responses(train, test, channels, times, whitening, notes)


def check_same_times(
    times: list[float], expected: list[float], name: Path | str, other: Path | str
) -> None:
    if len(times) != len(expected) or not np.allclose(times, expected, rtol=0, atol=1e-6):
        first, second = (
            f"{len(axis)} samples from {axis[0]:g} to {axis[-1]:g} s" for axis in (times, expected)
        )
        raise UserError(
            f"{name} has {first}, but {other} has {second}.\n"
            "Give them the same rate, and choose a --data.window that both cover."
        )


def _average(
    trials: Trials, channels: Channels, window: tuple[float, float] | None
) -> tuple[Rows, list[str], list[float]]:
    """One row per image, in the order of the ids, with its channel names and times."""
    picks = pick_channels(channels, trials.channels, trials.path)
    samples = pick_window(window, trials.times, trials.path)
    names = [trials.channels[pick] for pick in picks]
    times = trials.times[samples].round(9).tolist()
    bad = np.isin(names, trials.bad_channels)

    ids, row_of_trial, counts = np.unique(trials.images, return_inverse=True, return_counts=True)
    sums = torch.zeros(len(ids), len(picks), len(times), dtype=torch.float32)
    for numbers, piece in trials.pieces():
        with np.errstate(over="ignore"):
            signals = np.asarray(piece[:, :, samples][:, picks], dtype=np.float32)
        signals[:, bad] = 0
        _check_finite(signals, numbers, names, trials)
        sums.index_add_(0, torch.from_numpy(row_of_trial[numbers]), torch.from_numpy(signals))
    means = sums.div_(torch.from_numpy(counts)[:, None, None]).numpy()
    images = ids.tolist()
    concepts = [trials.concepts[image] for image in images]
    return Rows(means, images, concepts, len(trials.images)), names, times


def _check_finite(
    signals: np.ndarray, numbers: np.ndarray, channels: list[str], trials: Trials
) -> None:
    broken = ~np.isfinite(signals).all(axis=2)
    if broken.any():
        first = broken.any(axis=1).argmax()
        raise UserError(
            f"{trials.path} has NaN or infinite samples, first in a response to "
            f"{trials.images[numbers[first]]} (channel "
            f"{listing(np.array(channels)[broken[first]])}).\n"
            "Drop or repair those trials, or leave the channel out with --data.channels."
        )

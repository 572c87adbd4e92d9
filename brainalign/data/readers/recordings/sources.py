"""A lab's subject: files of epochs or continuous recordings, session by session."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from brainalign.data.readers.recordings.copies import copies_among
from brainalign.data.readers.recordings.trial_files import ContinuousFile, TrialFile
from brainalign.data.readers.source import ONE_SESSION, Source, Span, Split, Trials

# A session with fewer training trials is whitened with another.
_FEWEST_TO_WHITEN = 8


class LabFiles(Source):
    """Several files, each with the labels of its trials.

    Args:
        files: In the order of their names.
        labels: For each, `image`, `concept`, `split` and `session` by the trials' numbers.
        by_session: Whether each session has its own whitening.
        settings: The options that their reading depends on.
        test_sessions: Those that are not trained on.
    """

    layout = "MNE epochs"
    default_whitening = "zscore"

    def __init__(
        self,
        files: list[TrialFile],
        labels: list[pd.DataFrame],
        by_session: bool,
        settings: Any,
        test_sessions: Collection[str],
    ) -> None:
        self._whitened_as = _whitening_sessions(pd.concat(labels), by_session, test_sessions)
        self.test_sessions = [name for name in test_sessions if self._whitened_as.get(name) == name]
        # A test session that gets another's whitening has no use for its training trials.
        idle = set(test_sessions) - set(self.test_sessions)
        self._files, self._labels, self._settings = files, [], settings
        for file, each in zip(files, labels, strict=True):
            unused = each["session"].isin(idle) & (each["split"] == "train")
            file.left_out += Counter({"of a training concept in a test session": int(unused.sum())})
            self._labels.append(each[~unused])
        self.sessions = list(dict.fromkeys(self._whitened_as.values()))
        self.whitened_with = {name: to for name, to in self._whitened_as.items() if name != to}

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(path for file in self._files for path in file.paths))

    def settings(self) -> Any:
        labels = [each[["image", "concept", "split", "session"]].to_json() for each in self._labels]
        return [self._settings, self._whitened_as, labels, *self.test_sessions]

    def sensors(self) -> Any:
        return self._files[0].info

    def known_images(self, split: Split) -> list[str]:
        labels = pd.concat(self._labels)
        is_idle = labels["session"].isin(self.test_sessions) & (labels["split"] == "train")
        return labels["image"][(labels["split"] == split) & ~is_idle].tolist()

    def seconds_per_trial(self) -> float | None:
        gaps = [
            gap for file in self._files if isinstance(file, ContinuousFile) for gap in file.gaps()
        ]
        return float(np.median(gaps)) if gaps else None

    def presentations(self) -> list[list[str]]:
        pairs = zip(self._files, self._labels, strict=True)
        return [each["image"].reindex(file.order).dropna().tolist() for file, each in pairs]

    def read(self, session: str, split: Split, span: Span) -> list[Trials]:
        found = []
        for file, labels in zip(self._files, self._labels, strict=True):
            sessions = labels["session"].map(self._whitened_as)
            if not (sessions == session).any():
                file.release()
                continue
            wanted = labels[(sessions == session) & (labels["split"] == split)]
            trials = file.trials(wanted["image"], span)
            # What is no trial belongs to no split, and is reported once.
            is_first = split == "train" and session == sessions.iloc[0]
            dropped = Counter(trials.dropped) + (file.left_out if is_first else Counter())
            shown = dict(sorted(zip(wanted["image"], wanted["concept"], strict=True)))
            found.append(replace(trials, shown=shown, dropped=dict(dropped)))
        if (session, split) == (self.sessions[0], "train") and len(self._files) > 1:
            pairs = zip(self._files, self._labels, strict=True)
            whole = [file.as_recorded(labels["image"], span) for file, labels in pairs]
            found[0] = replace(found[0], faults=copies_among(whole))
        return found

    def release(self) -> None:
        for file in self._files:
            file.release()


class ContinuousLabFiles(LabFiles):
    layout = "continuous recordings"
    continuous = True


def _whitening_sessions(
    labels: pd.DataFrame, by_session: bool, test_sessions: Collection[str]
) -> dict[str, str]:
    """For each session, the one that it is whitened with: itself, or the last that can be."""
    n_training = (
        (labels["split"] == "train").groupby(labels["session"].to_numpy(), sort=False).sum()
    )
    able = [name for name, count in n_training.items() if count >= _FEWEST_TO_WHITEN]
    trained = [name for name in able if name not in test_sessions]
    if not (by_session and trained):
        return dict.fromkeys(n_training.index, ONE_SESSION)
    found, last = {}, trained[0]
    for name in n_training.index:
        last = name if name in trained else last
        found[name] = name if name in able else last
    return found

"""A lab's subject: files of epochs or continuous recordings, each with its trials' labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from brainalign.caveats import Caveat
from brainalign.data.readers.recordings.copies import copies_among
from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.recordings.trial_files import ContinuousFile, TrialFile
from brainalign.data.readers.source import Source, Span, Trials
from brainalign.data.trials import trials_in_file

# The column of each trial's position among those of its file.
_POSITION = "_position"


class LabelledFile(NamedTuple):
    """A file, with `image`, `concept`, `session` and perhaps `split` by its trials' positions."""

    file: TrialFile
    labels: pd.DataFrame


class LabFiles(Source):
    """One subject's files.

    Args:
        files: By their names in the table of trials, in the order of those names.
        reading: The options by which they were read.
    """

    layout = "MNE epochs"
    default_whitening = "zscore"

    def __init__(self, files: Mapping[str, LabelledFile], reading: Reading) -> None:
        self._files, self._reading = files, reading

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(path for file, _ in self._files.values() for path in file.paths))

    def trials(self) -> pd.DataFrame:
        tables = []
        for name, (file, labels) in self._files.items():
            positions = labels.index.to_numpy()
            columns = {
                "session": labels["session"],
                "number": file.rows[positions],
                "order": np.argsort(file.order)[positions].astype(float),
                "onset": file.onsets[positions],
                "concept": labels["concept"],
                "split": labels.get("split", ""),
                _POSITION: positions,
            }
            tables.append(trials_in_file(name, labels["image"].tolist(), **columns))
        return pd.concat(tables, ignore_index=True)

    def left_out(self) -> Counter[str]:
        return sum((file.left_out for file, _ in self._files.values()), Counter())

    def key(self, trials: pd.DataFrame, whitened_as: Mapping[str, str]) -> Any:
        # Stored runs are known on other machines by a digest of this, so its form must stay.
        counts, labels = [], []
        for name, (file, _) in self._files.items():
            of_file = trials[trials["file"] == name]
            unused = of_file["dropped"][of_file["side"] == ""].value_counts().to_dict()
            counts.append(sorted((dict(file.left_out) | unused).items()))
            used = of_file[of_file["side"] != ""].set_index(_POSITION)
            sides = used[["image", "concept", "side", "session"]].rename(columns={"side": "split"})
            labels.append(sides.to_json())
        key: list[Any] = [[asdict(self._reading), counts], dict(whitened_as), labels]
        if whitening_only := np.flatnonzero(trials["whitens_only"]).tolist():
            key.append(whitening_only)
        return key

    def sensors(self) -> Any:
        return next(iter(self._files.values())).file.info

    def seconds_per_trial(self) -> float | None:
        files = (file for file, _ in self._files.values() if isinstance(file, ContinuousFile))
        gaps = [gap for file in files for gap in file.gaps()]
        return float(np.median(gaps)) if gaps else None

    def read(self, file: str, trials: pd.DataFrame, span: Span) -> Trials:
        return self._files[file].file.trials(*_wanted(trials), span)

    def faults(self, trials: pd.DataFrame, span: Span) -> list[Caveat]:
        if len(self._files) < 2:
            return []
        return copies_among(
            [
                file.as_recorded(*_wanted(trials[trials["file"] == name]), span)
                for name, (file, _) in self._files.items()
            ]
        )

    def release(self) -> None:
        for file, _ in self._files.values():
            file.release()


class ContinuousLabFiles(LabFiles):
    layout = "continuous recordings"
    continuous = True


def _wanted(trials: pd.DataFrame) -> tuple[pd.Series, np.ndarray]:
    """Return the trials' images by their positions in their file, and their rows in the table."""
    return trials["image"].set_axis(trials[_POSITION]), trials.index.to_numpy()

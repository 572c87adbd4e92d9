"""A lab's subject: files of epochs or continuous recordings, each with its trials' labels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from brainalign.caveats import Caveat
from brainalign.data.readers.recordings.copies import copies_among
from brainalign.data.readers.recordings.entries import NOT_CHOSEN, NOT_IN_LOG
from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.recordings.trial_files import ContinuousFile, TrialFile
from brainalign.data.readers.recordings.trial_table import NOT_AMONG_ROWS, WITHOUT_IMAGE
from brainalign.data.readers.source import Doubt, Source, Span, Trials
from brainalign.data.trials import ONE_SESSION, trials_in_file

# The column of each trial's position among those of its file.
_POSITION = "_position"
_OTHER_SESSION = "in another session"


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
        others = (_without_image(name, *labelled) for name, labelled in self._files.items())
        return pd.concat([*tables, *(table for table in others if len(table))], ignore_index=True)

    def doubts(self) -> list[Doubt]:
        return [doubt for file, _ in self._files.values() for doubt in file.doubts]

    def key(self, trials: pd.DataFrame, whitened_as: Mapping[str, str]) -> Any:
        # Stored runs are known on other machines by a digest of this, so its form must stay.
        counts, labels, further = [], [], []
        for name, (file, _) in self._files.items():
            of_file = trials[trials["file"].isin([name, f"{name} marks"])]
            unused = of_file["dropped"][of_file["side"] == ""].value_counts().to_dict()
            unused.pop(NOT_CHOSEN, None)
            counts.append(sorted((dict.fromkeys(self._always_counted(file), 0) | unused).items()))
            used = of_file[of_file["side"] != ""].set_index(_POSITION)
            sides = used[["image", "concept", "side", "session"]].rename(columns={"side": "split"})
            labels.append(sides.to_json())
            further += file.particulars()
        key: list[Any] = [[self._reading.key(), counts], dict(whitened_as), labels]
        whitening_only = np.flatnonzero(trials["whitens_only"]).tolist()
        return key + [part for part in (whitening_only, further) if part]

    def _always_counted(self, file: TrialFile) -> list[str]:
        """List the reasons that `key` has a count for, even if that is 0."""
        reasons = [NOT_AMONG_ROWS, _OTHER_SESSION]
        if not isinstance(file, ContinuousFile):
            return reasons
        if self._reading.trials_from == "table":
            return [*reasons, WITHOUT_IMAGE, "without an onset", "cut out of the recording"]
        return [*reasons, WITHOUT_IMAGE, *[NOT_IN_LOG] * ("code" in self._reading.columns)]

    def segment_span(self) -> Span | None:
        """Return the times that the trials cover, if the files hold epochs joined end to end."""
        first = next(iter(self._files.values())).file
        return first.segment_span() if isinstance(first, ContinuousFile) else None

    def sensors(self) -> Any:
        return next(iter(self._files.values())).file.info

    def seconds_per_trial(self) -> float | None:
        files = (file for file, _ in self._files.values() if isinstance(file, ContinuousFile))
        gaps = [gap for file in files for gap in file.gaps()]
        return float(np.median(gaps)) if gaps else None

    def read(self, file: str, trials: pd.DataFrame, span: Span) -> Trials:
        return self._files[file].file.trials(*_wanted(trials), span)

    def unusable(self, trials: pd.DataFrame, span: Span) -> pd.Series:
        reasons = pd.Series("", trials.index, dtype=object)
        for name, (file, _) in self._files.items():
            positions = trials[_POSITION][(trials["file"] == name) & (trials[_POSITION] >= 0)]
            reasons[positions.index] = file.unusable(span)[positions.astype(int)]
        return reasons[reasons != ""]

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


def _without_image(name: str, file: TrialFile, labels: pd.DataFrame) -> pd.DataFrame:
    """Make the table's part for a file's rows and marks that are no trials of this run."""
    elsewhere = np.setdiff1d(np.arange(len(file.rows)), labels.index)
    columns = {"number": file.rows[elsewhere], "onset": file.onsets[elsewhere]}
    in_other_session = pd.DataFrame(columns).assign(origin="rows", dropped=_OTHER_SESSION)
    parts = [part for part in (file.entries.others, in_other_session) if len(part)]
    others = pd.concat(parts or [in_other_session])
    table = trials_in_file(
        name,
        [""] * len(others),
        concept="",
        session=file.file.session or ONE_SESSION,
        **{column: others[column].tolist() for column in ("number", "onset", "dropped")},
        **{_POSITION: -1},
    )
    files = [name if origin == "rows" else f"{name} {origin}" for origin in others["origin"]]
    return table.assign(file=pd.Series(files, dtype=object))


def _wanted(trials: pd.DataFrame) -> tuple[pd.Series, np.ndarray]:
    """Return the trials' images by their positions in their file, and their rows in the table."""
    return trials["image"].set_axis(trials[_POSITION]), trials.index.to_numpy()

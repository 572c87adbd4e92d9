"""The options that stand for how a lab's files were read before those options existed."""

from typing import Any

from brainalign.data.readers.recordings.module import Recordings
from brainalign.registry import plugins

EARLIER_READING = {
    "filter": None,
    "resampling": "mne",
    "task": "all",
    "modality": "all",
    "whiten_by": "subject",
    "exclude": None,
    "onsets_from": "file",
    "subject_pattern": "(?i)(?<![a-z0-9])sub-([a-z0-9]+)",
}


def earlier_reading(plugin: str) -> dict[str, Any]:
    """Those for a data set of this name in checkpoint format 2 or run format 1."""
    reader = plugins("data").get(plugin.rpartition(".")[2])
    return dict(EARLIER_READING) if reader and issubclass(reader, Recordings) else {}

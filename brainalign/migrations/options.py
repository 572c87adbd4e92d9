"""What the options in earlier runs and checkpoints mean today."""

import json
from typing import Any

from brainalign.data import Recordings
from brainalign.registry import plugins

# jsonargparse writes this before a text that might have been a function or a device.
UNWRITTEN = "Unable to serialize instance "
# How a lab's files were read before these options existed.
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
    """Return `EARLIER_READING` for a data set that has those options, and else nothing."""
    return dict(EARLIER_READING) if _is_a_labs(plugin) else {}


def without_damping(plugin: str) -> dict[str, Any]:
    """Return the option that takes trials as they are, for a data set that has it."""
    return {"robust": False} if _is_a_labs(plugin) else {}


def _is_a_labs(plugin: str) -> bool:
    data_set = plugins("data").get(plugin.rpartition(".")[2])
    return bool(data_set and issubclass(data_set, Recordings))


def upgraded_config(config: dict[str, Any], run_format: int) -> dict[str, Any]:
    """Return today's form of a configuration that was written in a run of this format."""
    # This option changed only the rounding.
    config = {name: value for name, value in config.items() if name != "fused_steps"}
    if run_format < 4 and isinstance(data := config.get("data"), dict) and "init_args" in data:
        options = without_damping(data.get("class_path", "")) | data["init_args"]
        config["data"] = data | {"init_args": options}
    if run_format > 1:
        return config
    config = json.loads(json.dumps(config, default=str).replace(UNWRITTEN, ""))
    # The default baseline was written as its span, and meant none for files of epochs.
    options = config["data"].get("init_args", {}) if isinstance(config.get("data"), dict) else {}
    if options.get("baseline") == [-0.2, 0]:
        options["baseline"] = "auto"
    if options:
        options |= earlier_reading(config["data"].get("class_path", "")) | options
    return config


def upgraded_copy(content: dict[str, Any]) -> dict[str, Any]:
    """Return a file's options without the one that any copy of a format 1 configuration has."""
    if content.get("fused_steps") is not False:
        return content
    return {name: value for name, value in content.items() if name != "fused_steps"}


def options_not_compared(run_format: int) -> list[str]:
    """Name the options that a run of this format may differ in, since its digests decide."""
    reading = [name for name in EARLIER_READING if name != "filter" and run_format == 1]
    return [f"data.{name}" for name in reading + ["robust"] * (run_format < 4)]


def knows_start_by_content(run_format: int) -> bool:
    """Tell whether a run has the checksum of the weights that it started from."""
    return run_format > 1

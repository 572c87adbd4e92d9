"""Read the files of run format 1 as those of the present format."""

import json
from typing import Any

from brainalign.data.readers.recordings.migration import earlier_reading
from brainalign.evaluation.results import marked_caveats

# jsonargparse writes this before a text that might have been a function or a device.
UNWRITTEN = "Unable to serialize instance "
# Format 1 kept its caveats among the notes on the data. These are their first words.
_CAVEATS = ("These are the OSF release", "Only ", "No list of images", "Neither images nor")


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    config = json.loads(json.dumps(config, default=str).replace(UNWRITTEN, ""))
    # The default baseline was written as its span, and meant none for files of epochs.
    options = config["data"].get("init_args", {}) if isinstance(config.get("data"), dict) else {}
    if options.get("baseline") == [-0.2, 0]:
        options["baseline"] = "auto"
    if options:
        options |= earlier_reading(config["data"].get("class_path", "")) | options
    return config


def upgraded_metrics(metrics: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    notes = metrics["data"]["notes"]
    caveats = marked_caveats(metrics) + [note for note in notes if note.startswith(_CAVEATS)]
    if config.get("init_from"):
        caveats.append("Training started from weights that may have met the test subjects.")
    return {"caveats": caveats, "code": {}, "started_from": None} | metrics

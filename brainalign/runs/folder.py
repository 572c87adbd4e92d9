"""The folder that holds one run, in any released format."""

import json
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from brainalign._utils.files import absolute, atomic_file, write_json
from brainalign._utils.text import one_line
from brainalign.config.files import read_options
from brainalign.data.options import PLACES
from brainalign.errors import UserError, listing, reading
from brainalign.evaluation.metrics import true_columns
from brainalign.evaluation.probabilities import fit_sharpness
from brainalign.evaluation.results import Result, marked_caveats
from brainalign.training.migration import earlier_reading

FORMAT_VERSION = 2
# What each file holds in every format. The configuration's last are at its end.
_IN_MANIFEST = ("selected_by", "tested_checkpoint")
_IN_CONFIG = ("trainer", "model", "data", "plugins", "early_stopping", "select_by")
_IN_METRICS = (
    *("top1", "top5", "mrr", "median_rank", "pairwise", "n_train", "n_queries", "gallery_size"),
    *("selected_by", "transductive", "simulated", "data"),
)
_RESTORE = "Restore it, or start the run again in another folder."
_TEST_AGAIN = "Delete it, and `brainalign evaluate` on its folder writes it again."


class RunFolder:
    """Without a path, a new folder under `runs/`. Nothing is written until it is claimed."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = absolute(path or new_folder("runs"))
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.json"
        self.scores_file = self.path / "scores.npz"
        self.validation_file = self.path / "validation.npz"
        self.last_checkpoint = self.path / "checkpoints" / "last.ckpt"
        self.best_checkpoint = self.path / "checkpoints" / "best.ckpt"
        self.log_file = self.path / "log.txt"
        self._manifest_file = self.path / "run.json"

    @property
    def started(self) -> bool:
        return self._manifest_file.is_file() and self.config_file.is_file()

    @property
    def finished(self) -> bool:
        return self.metrics_file.is_file()

    def check_usable(self) -> None:
        """Refuse a damaged run, and a folder in which a new run would overwrite others' files."""
        results = self.metrics_file, self.scores_file, self.last_checkpoint.parent
        if self._manifest_file.is_file():
            self.manifest()
            if self.config_file.exists() or any(path.exists() for path in results):
                self.config()
        elif self.path.is_file() or any(path.exists() for path in (self.config_file, *results)):
            raise UserError(
                f"{self.path} is in use, and not by a brainalign run: it has no run.json.\n"
                "Restore that file, or choose another --run_dir."
            )

    def check_started(self) -> None:
        """Refuse what is not a run's folder, or no longer a whole one."""
        for file in self._manifest_file, self.config_file:
            if not file.is_file():
                raise UserError(
                    f"{self.path} is not a run's folder: it has no {file.name}.\n"
                    "Name a folder that `brainalign fit` made, or restore that file."
                )
        self.manifest()

    def start(self, config: dict[str, Any], selected_by: str, checkpoint: Path | None) -> None:
        """Note the configuration, and which checkpoint will be tested."""
        manifest = {"selected_by": selected_by, "tested_checkpoint": checkpoint and checkpoint.name}
        write_json(self._manifest_file, {"format_version": FORMAT_VERSION, **manifest})
        self.write_config(config)

    def write_config(self, config: dict[str, Any]) -> None:
        with atomic_file(self.config_file) as file:
            file.write(_as_yaml(config))

    def has_config(self, config: dict[str, Any]) -> bool:
        """Whether it was written with this very one, which is far quicker told than it is read."""
        return (
            self.started
            and bool(self.manifest())
            and self.config_file.read_bytes() == _as_yaml(config)
        )

    def manifest(self) -> dict[str, Any]:
        with reading(self._manifest_file, "a run's manifest", _RESTORE):
            manifest = json.loads(self._manifest_file.read_bytes())
            _check_has(manifest, ["format_version"])
            if manifest["format_version"] not in range(1, FORMAT_VERSION + 1):
                raise UserError(
                    f"{self.path} has run format {manifest['format_version']}, and this release "
                    f"reads formats up to {FORMAT_VERSION}. Upgrade brainalign."
                )
            _check_has(manifest, _IN_MANIFEST)
        return manifest

    @property
    def tested_checkpoint(self) -> Path:
        if (name := self.manifest()["tested_checkpoint"]) is None:
            raise UserError(f"{self.path} kept no weights: --trainer.enable_checkpointing was off.")
        return self.best_checkpoint if name == self.best_checkpoint.name else self.last_checkpoint

    def config(self) -> dict[str, Any]:
        with reading(self.config_file, "a run's configuration", _RESTORE):
            config = read_options(self.config_file)
            _check_has(config, _IN_CONFIG)
            config.pop("fused_steps", None)  # Format 1 has it. It changed only the rounding.
            return self.upgraded(config)

    def plugins(self) -> list[str]:
        """The files and modules that the run imported. They are not to be trusted on its word."""
        with reading(self.config_file, "a run's configuration", _RESTORE):
            return list(map(str, self._as_written().get("plugins", [])))

    def places(self, moved: Mapping[str, Any]) -> dict[str, Any]:
        """Where its data were when it last ran, unless `moved` says otherwise."""
        with reading(self.config_file, "a run's configuration", _RESTORE):
            options = self._as_written().get("data", {}).get("init_args", {})
            return {**moved, **{name: moved.get(name) or options.get(name) for name in PLACES}}

    def _as_written(self) -> dict[str, Any]:
        return read_options(self.config_file) if self.started else {}

    def upgraded(self, config: dict[str, Any]) -> dict[str, Any]:
        """What a configuration that was written in this folder's format means today."""
        is_old = self.started and self.manifest()["format_version"] == 1
        return upgraded_config(config) if is_old else config

    def metrics(self) -> dict[str, Any]:
        with reading(self.metrics_file, "a run's result", _TEST_AGAIN):
            metrics = json.loads(self.metrics_file.read_bytes())
            _check_has(metrics, _IN_METRICS)
            metrics.setdefault("zero_shot", True)
            return metrics if "caveats" in metrics else upgraded_metrics(metrics, self.config())

    def scores(self) -> dict[str, np.ndarray]:
        return _arrays_in(self.scores_file)

    def validation_scores(self) -> dict[str, np.ndarray]:
        """Nothing, if the run held no concepts out."""
        return _arrays_in(self.validation_file) if self.validation_file.is_file() else {}

    def probabilities(self) -> dict[str, float] | None:
        """The factor that makes logits of the scores, and the trials in each validation row."""
        if not (self.finished and (held_out := self.validation_scores())):
            return None
        with reading(self.validation_file, "scores"):
            sharpness, _ = fit_sharpness(
                torch.from_numpy(held_out["scores"]), true_columns(held_out)
            )
            return {"sharpness": sharpness, "repetitions": float(held_out["repetitions"])}

    def check_finished(self) -> None:
        if not self.finished:
            raise UserError(
                f"{self.path} has not finished: it has no metrics.json. "
                "Repeat its `brainalign fit` command."
            )

    def log(self) -> list[str]:
        """The lines that the run has printed as part of a study."""
        content = self.log_file.read_bytes() if self.log_file.is_file() else b""
        lines = map(one_line, content.decode(errors="replace").splitlines())
        return [line[:300] for line in lines if line]

    def finish(self, result: Result, validation: dict[str, Any]) -> None:
        """Write the result. The metrics come last, because they mark the run as finished."""
        result.save_scores(self.scores_file)
        if validation:
            with atomic_file(self.validation_file) as file:
                np.savez(file, **validation)
        selected_by = self.manifest()["selected_by"]
        write_json(self.metrics_file, {"selected_by": selected_by} | result.metrics())


def new_folder(parent: str) -> Path:
    return Path(parent, f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")


def checkpoint_at(path: str | Path) -> Path:
    """The checkpoint that a run's folder tested, or else the file itself."""
    folder = RunFolder(path)
    if not folder.path.is_dir():
        return folder.path
    folder.check_started()
    return folder.tested_checkpoint


def _as_yaml(config: dict[str, Any]) -> bytes:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(config, None, dumper, encoding="utf-8", sort_keys=False, allow_unicode=True)


def _arrays_in(path: Path) -> dict[str, np.ndarray]:
    remedy = "Delete metrics.json beside it, and `brainalign evaluate` writes both again."
    with reading(path, "scores", remedy), np.load(path) as file:
        return dict(file)


def _check_has(content: dict[str, Any], keys: Sequence[str]) -> None:
    if missing := [key for key in keys if key not in content]:
        raise ValueError(f"it lacks {listing(missing, limit=3)}")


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

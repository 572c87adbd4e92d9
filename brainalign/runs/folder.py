"""The folder that holds one run, in any released format."""

import json
import secrets
import shutil
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from brainalign._utils.files import absolute, atomic_file, atomic_folder, write_json
from brainalign._utils.text import one_line
from brainalign.config.files import read_options
from brainalign.data import BrainData
from brainalign.data.module import PLACES
from brainalign.data.names import subject_id
from brainalign.errors import UserError, listing, reading
from brainalign.evaluation.metrics import rows_of_subject, true_columns
from brainalign.evaluation.probabilities import FEWEST_HELD_OUT, Probabilities, fit_sharpness
from brainalign.evaluation.results import Result, caveat_entries
from brainalign.migrations.options import upgraded_config
from brainalign.migrations.runs import upgraded_metrics
from brainalign.migrations.significance import retested, upgraded_scores
from brainalign.registry import from_recipe
from brainalign.spec import Subject
from brainalign.training.checkpoint import KEY, read_checkpoint

FORMAT_VERSION = 4
# The keys that each file has in every format. Some come last in the file, so a missing one means
# that it was cut short.
_IN_MANIFEST = ("selected_by", "tested_checkpoint")
_IN_CONFIG = ("trainer", "model", "data", "plugins", "early_stopping", "select_by")
_IN_METRICS = (
    *("top1", "top5", "mrr", "median_rank", "pairwise", "n_train", "n_queries", "gallery_size"),
    *("selected_by", "transductive", "simulated", "data"),
)
# validation.npz holds evenly spaced rows, which are enough for probabilities and ensembles.
_MOST_VALIDATION_ROWS = 2000
# A run's folder lies this deep in its study's, at most.
_DEPTH_IN_STUDY = 5
_RESTORE = "Restore it, or start the run again in another folder."
_TEST_AGAIN = "Delete it, and `brainalign evaluate` on its folder writes it again."


class RunFolder:
    """The files of one run. Without a path, it is a new folder under `runs/`, not yet made."""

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
        self._untested_file = self.path / "validation.json"

    @property
    def started(self) -> bool:
        return self._manifest_file.is_file() and self.config_file.is_file()

    @property
    def finished(self) -> bool:
        return self.metrics_file.is_file()

    @property
    def trained(self) -> bool:
        """Whether it has finished, or has been trained and validated and waits to be tested."""
        return self.finished or self._untested_file.is_file()

    @property
    def format_version(self) -> int:
        return self.manifest()["format_version"] if self.started else FORMAT_VERSION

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
        """Compare the bytes of config.yaml, which is faster than parsing it."""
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
            _check_has(config := self._options(), _IN_CONFIG)
            return upgraded_config(config, self.format_version)

    def plugins(self) -> list[str]:
        """List the files and modules that the run imported. That is no reason to trust them."""
        with reading(self.config_file, "a run's configuration", _RESTORE):
            return list(map(str, self._as_written().get("plugins", [])))

    def places(self, moved: Mapping[str, Any]) -> dict[str, Any]:
        """Return where the run's data were when it last ran, unless `moved` says otherwise."""
        with reading(self.config_file, "a run's configuration", _RESTORE):
            options = self._as_written().get("data", {}).get("init_args", {})
            return {**moved, **{name: moved.get(name) or options.get(name) for name in PLACES}}

    def _as_written(self) -> dict[str, Any]:
        return self._options() if self.started else {}

    def _options(self) -> dict[str, Any]:
        """Read config.yaml. If given epochs are gone from the cache, their copy is the root."""
        config = read_options(self.config_file)
        data = config.get("data")
        options = data.get("init_args", {}) if isinstance(data, dict) else {}
        if (root := options.get("root")) and not Path(root).exists():
            options["root"] = str(self._copy_of_epochs(Path(root)) or root)
        return config

    def keep_epochs(self, root: Path) -> None:
        """Copy given epochs out of the cache, unless the run's study has done so."""
        if not self._copy_of_epochs(root):
            copy_epochs(root, self.path)

    def _copy_of_epochs(self, root: Path) -> Path | None:
        holders = self.path, *self.path.parents[:_DEPTH_IN_STUDY]
        owners = [self.path, *(path for path in holders if (path / "study.json").is_file())]
        return next(filter(Path.is_dir, (path / "epochs" / root.name for path in owners)), None)

    def metrics(self) -> dict[str, Any]:
        with reading(self.metrics_file, "a run's result", _TEST_AGAIN):
            metrics = upgraded_metrics(self._stored_metrics(), self.config, self.validation_scores)
            return retested(metrics, self.scores)

    def _stored_metrics(self) -> dict[str, Any]:
        with reading(self.metrics_file, "a run's result", _TEST_AGAIN):
            metrics = json.loads(self.metrics_file.read_bytes())
            _check_has(metrics, _IN_METRICS)
            return metrics

    def latest_figures(self) -> dict[str, Any]:
        """Return a finished run's metrics, or an untested run's validation figures and caveats."""
        if self.finished:
            return self.metrics()
        with reading(self._untested_file, "a run's result", "Delete it, and repeat the study."):
            figures = json.loads(self._untested_file.read_bytes())
            _check_has(figures, ["val_top1", "simulated", "caveat_codes"])
            return figures

    def note_minutes(self, minutes: float | None) -> None:
        """Update a finished run's minutes of recording, which an option may give afterwards."""
        if self.finished and minutes and self.metrics().get("training_minutes") != minutes:
            write_json(self.metrics_file, self._stored_metrics() | {"training_minutes": minutes})

    def scores(self) -> dict[str, np.ndarray]:
        arrays = _arrays_in(self.scores_file)
        return arrays if "concepts" in arrays else self._earlier_scores

    @cached_property
    def _earlier_scores(self) -> dict[str, np.ndarray]:
        def data() -> BrainData:
            recipe = read_checkpoint(self.tested_checkpoint)[KEY]["data"]
            return self.data_from(recipe, {})

        data_set = self._stored_metrics()["data"]["name"]
        with reading(self.scores_file, "scores"):
            return upgraded_scores(_arrays_in(self.scores_file), data_set, data)

    def data_from(self, recipe: dict[str, Any], moved: Mapping[str, Any]) -> BrainData:
        """Build the data of a checkpoint's recipe, at their `places`."""
        places = self.places(moved)
        options = recipe["options"] | {name: str(places[name]) for name in PLACES if places[name]}
        return from_recipe(recipe | {"options": options})

    def validation_scores(self) -> dict[str, np.ndarray]:
        """Return the arrays of validation.npz, or nothing if the run held no concepts out."""
        return _arrays_in(self.validation_file) if self.validation_file.is_file() else {}

    def probabilities(self) -> dict[Subject, Probabilities]:
        """Calibrate each subject's scores on their validation data, if there are enough."""
        if not (self.finished and (held_out := self.validation_scores())):
            return {}
        found = {}
        with reading(self.validation_file, "scores"):
            scores, targets = torch.from_numpy(held_out["scores"]), true_columns(held_out)
            for subject in map(subject_id, set(held_out["subjects"].tolist())):
                rows = rows_of_subject(held_out, subject)
                if (n_images := len(targets[rows].unique())) >= FEWEST_HELD_OUT:
                    sharpness = fit_sharpness([(scores[rows], targets[rows])], n_images)
                    found[subject] = Probabilities.for_means_of(
                        float(held_out["repetitions"]), sharpness
                    )
        return found

    def check_finished(self) -> None:
        if not self.finished:
            raise UserError(
                f"{self.path} has not finished: it has no metrics.json. "
                "Repeat its `brainalign fit` command."
            )

    def log(self) -> list[str]:
        """Return the lines that the run has printed as part of a study."""
        content = self.log_file.read_bytes() if self.log_file.is_file() else b""
        lines = map(one_line, content.decode(errors="replace").splitlines())
        return [line[:300] for line in lines if line]

    def finish(self, result: Result, validation: Result | None) -> None:
        """Write the result. The metrics come last, because they mark the run as finished."""
        result.save_scores(self.scores_file)
        figures = self._save_validation(validation) if validation else {}
        selected_by = self.manifest()["selected_by"]
        write_json(self.metrics_file, {"selected_by": selected_by} | result.metrics() | figures)
        self._untested_file.unlink(missing_ok=True)

    def finish_untested(self, validation: Result) -> None:
        """Write only the validation figures, for a study that chooses by them."""
        figures = self._save_validation(validation) | {"simulated": validation.data.simulated}
        write_json(self._untested_file, figures | caveat_entries(validation.caveats))

    def _save_validation(self, validation: Result) -> dict[str, Any]:
        """Write validation.npz, and return the figures over all the validation rows."""
        prepared = validation.data.prepared
        stage = prepared.stages["val"]
        gallery, step = np.array(stage.images), -(-len(stage) // _MOST_VALIDATION_ROWS)
        trained = [prepared.responses[subject].rows["train"] for subject in prepared.spec.subjects]
        n_trials = sum(rows.n_trials for rows in trained)
        with atomic_file(self.validation_file) as file:
            np.savez(
                file,
                scores=validation.scores[::step].float().numpy(),
                queries=gallery[stage.targets[::step]],
                gallery=gallery,
                subjects=np.array(stage.subjects[::step]),
                repetitions=n_trials / sum(len(rows.images) for rows in trained),
            )
        return validation.as_validation()


def copy_epochs(root: Path, folder: Path) -> None:
    """Copy the folder of epochs that were given in Python into a run's or a study's folder."""
    if not (copy := folder / "epochs" / root.name).is_dir():
        with atomic_folder(copy) as partial:
            shutil.copytree(root, partial, dirs_exist_ok=True)


def new_folder(parent: str) -> Path:
    return Path(parent, f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")


def checkpoint_at(path: str | Path) -> Path:
    """Return the checkpoint that a run's folder tested, or else the file itself."""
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

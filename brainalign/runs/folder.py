"""The folder that holds one run."""

import json
import secrets
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from brainalign.errors import UserError, reading
from brainalign.evaluation.results import Result
from brainalign.files import absolute, atomic_file, write_json
from brainalign.text import one_line

FORMAT_VERSION = 1


class RunFolder:
    """Without a path, a new folder under `runs/`. Nothing is written until it is claimed."""

    def __init__(self, path: str | Path | None = None) -> None:
        name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}"
        self.path = absolute(path or Path("runs") / name)
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.json"
        self.scores_file = self.path / "scores.npz"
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
        """Refuse a folder in which a new run would overwrite something that is not ours."""
        ours = self.config_file, self.metrics_file, self.scores_file, self.last_checkpoint.parent
        if self._manifest_file.is_file():
            self.manifest()
        elif self.path.is_file() or any(path.exists() for path in ours):
            raise UserError(
                f"--run_dir: {self.path} is in use, and not by a brainalign run. Choose another."
            )

    def start(self, config: dict[str, Any], selected_by: str, checkpoint: Path) -> None:
        """Note the configuration, and which checkpoint will be tested."""
        manifest = {"selected_by": selected_by, "tested_checkpoint": checkpoint.name}
        write_json(self._manifest_file, {"format_version": FORMAT_VERSION, **manifest})
        with atomic_file(self.config_file) as file:
            yaml.safe_dump(config, file, encoding="utf-8", sort_keys=False, allow_unicode=True)

    def manifest(self) -> dict[str, Any]:
        with reading(self._manifest_file, "JSON"):
            manifest = json.loads(self._manifest_file.read_bytes())
            if manifest["format_version"] != FORMAT_VERSION:
                raise UserError(
                    f"{self.path} has run format {manifest['format_version']}, and this release "
                    f"reads format {FORMAT_VERSION}. Upgrade brainalign."
                )
        return manifest

    @property
    def tested_checkpoint(self) -> Path:
        best = self.manifest()["tested_checkpoint"] == self.best_checkpoint.name
        return self.best_checkpoint if best else self.last_checkpoint

    def config(self) -> dict[str, Any]:
        with reading(self.config_file, "YAML"):
            return dict(yaml.safe_load(self.config_file.read_bytes()))

    def metrics(self) -> dict[str, Any]:
        with reading(self.metrics_file, "JSON"):
            return json.loads(self.metrics_file.read_bytes())

    def log(self) -> list[str]:
        """The lines that the run has printed as part of a study."""
        content = self.log_file.read_bytes() if self.log_file.is_file() else b""
        lines = map(one_line, content.decode(errors="replace").splitlines())
        return [line[:300] for line in lines if line]

    def finish(self, result: Result) -> None:
        """Write the result. The metrics come last, because they mark the run as finished."""
        result.save_scores(self.scores_file)
        selected_by = self.manifest()["selected_by"]
        write_json(self.metrics_file, {"selected_by": selected_by} | result.metrics())


def checkpoint_at(path: str | Path) -> Path:
    """The checkpoint that a run's folder tested, or else the file itself."""
    folder = RunFolder(path)
    if not folder.path.is_dir():
        return folder.path
    if not folder.started:
        raise UserError(f"{folder.path} is not a run's folder. Name one, or a checkpoint.")
    return folder.tested_checkpoint

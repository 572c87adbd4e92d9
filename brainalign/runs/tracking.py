"""Weights & Biases. Nothing here runs, and wandb is not imported, unless it was asked for."""

import logging
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from brainalign._utils.files import atomic_file
from brainalign.errors import UserError
from brainalign.evaluation.metrics import FIGURES

log = logging.getLogger(__name__)


@dataclass
class Tracking:
    """Log to Weights & Biases.

    Args:
        project: The W&B project.
        entity: The user or team. Default: your own default.
        group: Default: in a study, its folder's name.
        name: Default: the run's folder.
        offline: Only write files, for `wandb sync`.
    """

    project: str = "brainalign"
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    offline: bool = False

    def for_study(self, folder: Path) -> "Tracking":
        """The settings of the run that holds a study's summary."""
        group = self.group or folder.name
        return replace(self, group=group, name=f"{group} summary")

    def start(self, folder: Path, job_type: str, config: dict[str, Any] | None = None) -> Any:
        """The W&B run of this folder, which is the same one each time that W&B allows it."""
        import wandb

        def start_as(run_id: str) -> Any:
            return wandb.init(
                entity=self.entity,
                project=self.project,
                group=self.group,
                name=self.name or folder.name,
                job_type=job_type,
                id=run_id,
                resume="allow",
                dir=str(folder),
                config=config,
                allow_val_change=True,
                mode="offline" if self.offline else None,
            )

        id_file = folder / "wandb" / "id"
        stored = id_file.read_bytes().strip() if id_file.is_file() else b""
        try:
            if stored.isalnum():
                try:
                    return start_as(stored.decode())
                except wandb.errors.CommError as error:
                    # W&B never takes a deleted run's id again, and may only time out on it.
                    log.warning("W&B does not resume its run (%s). Starting another.", error)
            tracked = start_as(secrets.token_hex(8))
        except wandb.Error as error:
            raise UserError(
                f"--wandb: {error}\nRun `wandb login`, or set --wandb.offline true."
            ) from error
        with atomic_file(id_file) as file:
            file.write(tracked.id.encode())
        return tracked


@contextmanager
def finishing_wandb() -> Iterator[None]:
    """End any W&B run afterwards, so that the next run in this process gets one of its own."""
    exit_code = 1
    try:
        yield
        exit_code = 0
    finally:
        if wandb := sys.modules.get("wandb"):
            wandb.finish(exit_code)


def apart_if_transductive(metrics: dict[str, Any]) -> dict[str, Any]:
    """Rename transductive test figures, since W&B puts values of one name in one column."""
    if not metrics["transductive"]:
        return metrics
    figures = {"by_subject", *FIGURES, "p_value", "pairwise_from_drift"}
    return {
        f"{name}_transductive" if name in figures else name: value
        for name, value in metrics.items()
    }

"""Runs inside a SLURM job. Lightning assumes that srun has started each of the job's tasks."""

import logging
import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lightning import Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from brainalign.errors import UserError

log = logging.getLogger(__name__)


def srun_tasks() -> int:
    """How many copies of this command srun has started. A batch script's own command is one."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) if _is_ours_to_choose() else 1


def is_first_process() -> bool:
    """Of those that DDP, srun or torchrun have started."""
    ranks = ("RANK", "LOCAL_RANK", "NODE_RANK", *["SLURM_PROCID"] * (srun_tasks() > 1))
    return all(os.environ.get(name, "0") == "0" for name in ranks)


def cluster_environment() -> ClusterEnvironment | None:
    """None leaves the choice to Lightning."""
    if not _is_ours_to_choose():
        return None
    if srun_tasks() == 1:
        return LightningEnvironment()
    # Lightning insists on this, which srun sets only when it is asked for in those words.
    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(srun_tasks() // _srun_nodes()))
    return SLURMEnvironment(auto_requeue=False)


def check_tasks(trainer: Trainer) -> None:
    """Otherwise devices would idle, or processes wait for others that never come."""
    tasks, nodes = srun_tasks(), _srun_nodes()
    if tasks > 1 and (trainer.num_devices * nodes, trainer.num_nodes) != (tasks, nodes):
        raise UserError(
            f"srun has started {tasks} tasks on {nodes} node(s), and the Trainer has "
            f"{trainer.num_devices} device(s) on each of {trainer.num_nodes}.\n"
            f"Use `srun -n 1`, or --config ddp.yaml --trainer.devices {tasks // nodes} "
            f"--trainer.num_nodes {nodes}."
        )
    by_hand = "NODE_RANK" in os.environ
    if tasks == 1 and trainer.num_nodes > 1 and _is_ours_to_choose() and not by_hand:
        raise UserError("--trainer.num_nodes: start the command with srun, one task for each GPU.")


@contextmanager
def without_hpc_checkpoints() -> Iterator[None]:
    """In a job, a Trainer that is given no checkpoint loads any `hpc_ckpt` that it finds."""
    before = os.environ.get("SLURM_JOB_NAME")
    # This name is Lightning's documented switch for its own handling of SLURM.
    os.environ["SLURM_JOB_NAME"] = "interactive"
    try:
        yield
    finally:
        del os.environ["SLURM_JOB_NAME"]
        if before is not None:
            os.environ["SLURM_JOB_NAME"] = before


@contextmanager
def requeued_on_signal(can_resume: bool) -> Iterator[None]:
    """On SIGUSR1, have the job queued again. The SIGTERM that follows saves the last epoch."""

    def requeue(*_: object) -> None:
        if not can_resume:
            log.warning("The job is not requeued, since without --run_dir it would start over.")
        elif is_first_process():
            subprocess.run(["scontrol", "requeue", job], check=False)

    job = os.environ.get("SLURM_JOB_ID", "")
    if not job or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGUSR1, requeue)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, before)


def _is_ours_to_choose() -> bool:
    return SLURMEnvironment.detect() and not TorchElasticEnvironment.detect()


def _srun_nodes() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_NODES", 1))

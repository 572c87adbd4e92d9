"""A study's runs as one SLURM job array."""

import logging
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from getpass import getuser
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities.exceptions import SIGTERMException

from brainalign._utils.files import digest
from brainalign.errors import UserError, import_extra
from brainalign.studies.workers import Task

log = logging.getLogger(__name__)

# SLURM's default limit on the size of an array.
_MOST_JOBS = 1000
_POLL_SECONDS = 10
_OURS = ("job_name", "array", "nodes", "ntasks", "ntasks_per_node", "output", "error", "signal")


class JobArray:
    """The jobs of the study in `folder`, which are known to SLURM by a name of their own."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._parameters = _parameters(settings)
        if "%" in str(folder):
            raise UserError(f"--slurm: SLURM reads the % in {folder} as a placeholder. Rename it.")
        self._submitit = import_extra("submitit", "slurm")
        if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
            raise UserError("--slurm: this machine has no sbatch. Submit from a login node.")
        self._logs = folder / "slurm"
        self._name = f"brainalign-{digest(str(folder))[:12]}"

    def run(
        self,
        function: Callable[..., bool],
        tasks: Sequence[Task],
        is_finished: Callable[[int], bool],
    ) -> Generator[tuple[int, str]]:
        """Submit the tasks, and yield each one's position as it ends. Ctrl-C cancels the jobs."""
        waiting = list(range(len(tasks)))
        try:
            if self._in_queue():
                log.info("Waiting for this study's earlier jobs, named %s", self._name)
                yield from self._wait(waiting, is_finished)
            if waiting:
                self._submit(function, [tasks[number] for number in waiting])
                yield from self._wait(waiting, is_finished)
        except KeyboardInterrupt:
            subprocess.run(["scancel", f"--name={self._name}", f"--user={getuser()}"], check=False)
            raise
        yield from ((number, f" (SLURM's logs are in {self._logs})") for number in waiting)

    def _submit(self, function: Callable[..., bool], tasks: list[Task]) -> None:
        executor = self._submitit.SlurmExecutor(self._logs / "%j", max_num_timeout=100)
        executor.update_parameters(job_name=self._name, **self._parameters)
        count = min(len(tasks), _MOST_JOBS)
        try:
            jobs = executor.submit_array([_Job(function, tasks[i::count]) for i in range(count)])
        except self._submitit.core.utils.FailedJobError as error:
            raise UserError(f"--slurm: {str(error).strip()[:400]}") from error
        log.info("Submitted %d runs as job %s", len(tasks), jobs[0].job_id.partition("_")[0])

    def _wait(
        self, waiting: list[int], is_finished: Callable[[int], bool]
    ) -> Generator[tuple[int, str]]:
        """Wait until the queue is clear. Run folders tell the outcome, so no pickle is read."""
        queued = True
        while queued:
            time.sleep(_POLL_SECONDS)
            queued = self._in_queue()
            for number in list(filter(is_finished, waiting)):
                waiting.remove(number)
                yield number, ""

    def _in_queue(self) -> bool:
        command = ["squeue", "--noheader", f"--name={self._name}", "--format=%i"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        if answer.returncode:
            raise UserError(
                f"--slurm: squeue failed: {answer.stderr.strip()[:400]}\n"
                "Any jobs go on. Repeat the command to wait for them."
            )
        return bool(answer.stdout.strip())


@dataclass
class _Job:
    function: Callable[..., bool]
    tasks: Sequence[Task]

    def __call__(self) -> None:
        try:
            for task in self.tasks:
                self.function(*task.arguments)
        except SIGTERMException:
            # Pre-emption follows this with the signal on which submitit requeues the job.
            signal.pause()

    def checkpoint(self) -> Any:
        """Have the same job run after a requeue, since runs resume from their folders."""
        return import_extra("submitit", "slurm").helpers.DelayedSubmission(self)


def _parameters(settings: Mapping[str, Any]) -> dict[str, Any]:
    """submitit's parameters, from sbatch's options."""
    options = {name.replace("-", "_"): str(value) for name, value in settings.items()}
    for name, value in options.items():
        if not re.fullmatch(r"[a-z][a-z_]*=.+", setting := f"{name}={value}"):
            raise UserError(f"--slurm takes NAME=VALUE, as in partition=gpu, not {setting!r}.")
    if taken := options.keys() & _OURS:
        raise UserError(f"--slurm: the study itself sets {taken.pop()}.")
    numbers = {
        "time": options.pop("time", "60"),
        "array_parallelism": options.pop("at_once", "256"),
    }
    if not all(re.fullmatch(r"[1-9]\d*", number) for number in numbers.values()):
        raise UserError("--slurm: time (in minutes) and at_once must be whole numbers above 0.")
    return {name: int(number) for name, number in numbers.items()} | {
        "stderr_to_stdout": True,
        "additional_parameters": options,
    }

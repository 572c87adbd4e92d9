"""Check a study's folder, fill the caches, have the runs done, and write the tables."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from brainalign._utils.files import claimed
from brainalign._utils.resources import usable_cores, usable_memory
from brainalign.data.cache import MemoryCache
from brainalign.errors import UserError
from brainalign.evaluation.results import marks
from brainalign.runs import fitting, option_checks
from brainalign.runs.inputs import Inputs, check_current, checksum_of_start
from brainalign.runs.tracking import finishing_wandb
from brainalign.studies import slurm
from brainalign.studies.folder import PlannedRun, StudyFolder
from brainalign.studies.job import carry_out
from brainalign.studies.plan import Plan, Shared
from brainalign.studies.results import results_of
from brainalign.studies.summary import Summary, summary_of
from brainalign.studies.tables import (
    as_terminal,
    overview,
    with_caveats,
    write_results,
    write_summaries,
)
from brainalign.studies.workers import Hardware, Task, in_workers
from brainalign.training.checkpoint import KEY, read_checkpoint
from brainalign.training.cluster import requeued_on_signal
from brainalign.training.history import History

_LINES_OF_LOG = 3


def drive(plan: Plan, hardware: Hardware) -> None:
    study = plan.study
    if hardware.slurm is None:
        environments = worker_environments(hardware.devices, plan.device, plan.device_was_chosen)
    else:
        array = slurm.JobArray(study.path, hardware.slurm)

    with claimed(study.path, "--study_dir"), requeued_on_signal(can_resume=True):
        study.check_plan(plan.record, plan.runs)
        _check_started(plan)
        inputs, data_bytes = _fill_caches(plan)
        study.write_plan(plan.record)
        _write_rows(plan)

        def run_all(runs: list[PlannedRun]) -> list[str]:
            tasks = [_task(run, plan.shared[run.folder.path], inputs) for run in runs]
            if hardware.slurm is None:
                each = hardware.workers_per_device
                if each == "auto":
                    each = workers_per_gpu(plan.device, len(environments), data_bytes)
                outcomes = in_workers(carry_out, tasks, environments * int(each))
            else:
                outcomes = array.run(carry_out, tasks, lambda number: runs[number].folder.finished)
            with closing(outcomes):
                return _follow(study, runs, outcomes)

        waiting = [run for run in plan.runs if not run.folder.finished]
        try:
            failures = run_all([run for run in waiting if not run.after])
            # The last checkpoint of a run that failed is no start.
            if later := [run for run in waiting if run.after and run.after.finished]:
                failures += run_all(later)
        finally:
            summary = summary_of(study, _write_rows(plan))
            write_summaries(study, summary)
        if plan.tracking:
            _track(study, plan, summary)
    if failures:
        print(as_terminal(with_caveats(summary)), f"Study folder: {study.path}", sep="\n")
        raise UserError(
            f"{len(failures)} of {len(plan.runs)} runs failed. The first:\n{failures[0]}"
        )


def _write_rows(plan: Plan) -> pd.DataFrame:
    study = plan.study
    if plan.folds:
        write_results(results_of(study, plan.runs, pooled=False), study.path / "folds.csv")
    write_results(results := results_of(study, plan.runs), study.results_file)
    return results


def _task(run: PlannedRun, shared: Shared, inputs: dict[Path, Inputs]) -> Task:
    arguments = shared.setup.as_plain, run.options, shared.classes, inputs.get(run.folder.path)
    return Task(arguments, run.data_key)


def _check_started(plan: Plan) -> None:
    """Refuse a changed configuration before any new run could be made with it."""
    # A variant's runs on the same data differ only in these few options.
    resolved: dict[tuple[int, str], dict[str, Any]] = {}
    for run in plan.runs:
        if not run.folder.started:
            run.folder.check_usable()
            continue
        variant = plan.shared[run.folder.path].setup
        if (key := (id(variant), run.data_key)) not in resolved:
            resolved[key] = variant.varied(run.options).resolved_config()
        config: dict[str, Any] = resolved[key] | {"seed_everything": run.seed}
        config["init_from"] = run.options.get("init_from", config["init_from"])
        if config["wandb"]:
            config["wandb"] = config["wandb"] | {"name": run.options["wandb.name"]}
        if not run.folder.has_config(config):
            fitting.check_folder(variant.varied(run.options), run.folder, "--study_dir")


def _fill_caches(plan: Plan) -> tuple[dict[Path, Inputs], int]:
    """Also refuses runs that are out of date, or would leak, before any other is made.

    Returns each run's inputs by its folder, and the bytes of the largest run's data.
    """
    memory, sizes, inputs = MemoryCache(), [0], {}
    runs_on: dict[str, list[PlannedRun]] = {}
    for run in plan.runs:
        runs_on.setdefault(run.data_key, []).append(run)
    history_in = cache(lambda path: History.of(read_checkpoint(path)[KEY]))
    # In the plan's order, since a feature's last bits depend on the batch it was computed in.
    for key, runs in runs_on.items():
        try:
            prepared = (data := plan.data_of(key)).prepare_from(memory, plan.device)
        except Exception as error:
            # A finished run cannot be shown to be current without its data.
            if any(run.folder.finished for run in runs):
                raise
            # The runs on these data will meet it again, and log it. The others can go on.
            print(f"Some data cannot be prepared: {error}", file=sys.stderr)
            continue
        if not any(run.folder.started for run in runs):
            option_checks.check_data(data)
        identities = data.identities()
        for run in runs:
            shared = plan.shared[run.folder.path]
            start = (
                run.after.tested_checkpoint if run.after and run.after.finished else shared.start
            )
            now = Inputs(identities, shared.code, checksum_of_start(start))
            check_current(run.folder, now, "--study_dir")
            inputs[run.folder.path] = now
            if shared.start and not run.folder.started:
                history_in(shared.start).check_unseen(data, "test", shared.start)
        n_rows = sum(map(len, prepared.stages.values()))
        features = sum(rows.nbytes for rows in prepared.stages["train"].features.values())
        sizes.append(4 * n_rows * prepared.spec.n_chans * prepared.spec.n_times + features)
    torch.cuda.empty_cache()
    return inputs, max(sizes)


def _follow(
    study: StudyFolder, runs: list[PlannedRun], outcomes: Iterator[tuple[int, str]]
) -> list[str]:
    """Report each run as it ends, and return what went wrong."""
    failures = {}
    for count, (number, remark) in enumerate(outcomes, start=1):
        folder = runs[number].folder
        name = study.name_of(folder.path)
        if folder.finished:
            metrics = folder.metrics()
            outcome = f"top-1 {metrics['top1']:.1%}{marks(metrics)}"
        else:
            lines = [
                f"failed{remark}. Its log is {folder.log_file}",
                *folder.log()[-_LINES_OF_LOG:],
            ]
            outcome = "\n    ".join(lines)
            failures[number] = f"{name}: {outcome}"
        print(f"[{count}/{len(runs)}] {name}: {outcome}", file=sys.stderr, flush=True)
    return [failures[number] for number in sorted(failures)]


def _track(study: StudyFolder, plan: Plan, summary: Summary) -> None:
    import wandb

    with finishing_wandb():
        tracked = plan.tracking.for_study(study.path).start(study.path, "summary", plan.record)
        tables = {"summary": overview(summary), "comparisons": summary.comparisons}
        tracked.log({name: wandb.Table(dataframe=table) for name, table in tables.items()})


_MOST_PER_GPU = 4
_BYTES_FOR_A_MODEL = 16 * 2**30
_HOST_BYTES_FOR_A_WORKER = 8 * 2**30


def workers_per_gpu(device: torch.device, n_devices: int, data_bytes: int) -> int:
    """One worker leaves a large GPU idle between runs, and while Python queues each step."""
    if device.type != "cuda":
        return 1
    # Signals are kept on the device only if they take at most half of what is free.
    by_memory = torch.cuda.get_device_properties(device).total_memory // (
        _BYTES_FOR_A_MODEL + 2 * data_bytes
    )
    by_host = usable_memory() // (n_devices * _HOST_BYTES_FOR_A_WORKER)
    return max(1, min(_MOST_PER_GPU, by_memory, by_host, usable_cores() // (2 * n_devices)))


def worker_environments(
    devices: int | list[int] | None, device: torch.device, was_chosen: bool
) -> list[dict[str, str]]:
    """The environment variables of a worker on each device. `device` is what a lone fit would use.

    A worker sees its GPU as the only one, so a run's configuration is the same on any of them.
    """
    if device.type != "cuda":
        if isinstance(devices, list):
            raise UserError("--devices names GPUs, and none is in use. Give a number of workers.")
        return [{}] * (devices or 1)
    if was_chosen:
        if devices:
            raise UserError("Choose a study's GPUs with --devices, and drop --trainer.devices.")
        return [{}]
    count = torch.cuda.device_count()
    chosen = devices if isinstance(devices, list) else list(range(devices or count))
    if max(chosen) >= count:
        raise UserError(
            f"--devices asks for GPU {max(chosen)}, and there are only 0 to {count - 1}."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(count)))
    return [{"CUDA_VISIBLE_DEVICES": names[index]} for index in chosen]

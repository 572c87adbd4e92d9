"""Check a study's folder, have its runs done, and write the tables."""

from collections.abc import Callable, Generator

import pandas as pd

from brainalign._utils.files import claimed
from brainalign._utils.seeds import global_state_borrowed
from brainalign.errors import UserError
from brainalign.runs.folder import copy_epochs
from brainalign.runs.tracking import finishing_wandb
from brainalign.studies import slurm
from brainalign.studies.curve_checks import check_curve_runs
from brainalign.studies.devices import worker_environments, workers_per_gpu
from brainalign.studies.folder import StudyFolder
from brainalign.studies.job import carry_out
from brainalign.studies.plan import Plan
from brainalign.studies.results import results_of
from brainalign.studies.runner import Executor, Runner
from brainalign.studies.summary import Summary, summary_of
from brainalign.studies.tables import (
    as_terminal,
    overview,
    with_caveats,
    write_results,
    write_summaries,
)
from brainalign.studies.tuning import TuningCheck, best_variant
from brainalign.studies.workers import Hardware, Task, in_workers
from brainalign.training.cluster import requeued_on_signal


def drive(plan: Plan, hardware: Hardware) -> None:
    # The seed draws a calibration curve's shares, though not for its first and last points.
    used_by_some = ["data.split_seed"] if min(plan.record["fine_tune"] or [1]) < 1 else []
    study, runner = plan.study, Runner(plan.jobs, plan.device, "--study_dir", used_by_some)
    execute = _executor(plan, hardware, runner)
    with claimed(study.path, "--study_dir"), requeued_on_signal(can_resume=True):
        study.check_plan(plan.record, plan.runs)
        with global_state_borrowed():
            if plan.choose_by:
                runner.check(TuningCheck(plan.runs).inspect)
            else:
                runner.check(check_curve_runs if plan.record["fine_tune"] else None)
        study.write_plan(plan.record)
        for root in plan.roots_of_given_epochs:
            copy_epochs(root, study.path)
        _write_rows(study)
        try:
            failures = _train_and_test(plan, runner, execute)
        finally:
            summary = summary_of(study, _write_rows(study))
            write_summaries(study, summary)
        if plan.tracking:
            with global_state_borrowed():
                _track(plan, summary)
    if failures:
        print(as_terminal(with_caveats(summary)), f"Study folder: {study.path}", sep="\n")
        raise UserError(
            f"{len(failures)} of {len(plan.runs)} runs failed. The first:\n{failures[0]}"
        )


def _train_and_test(plan: Plan, runner: Runner, execute: Executor) -> list[str]:
    """Have the runs done, and return a description of each failure."""
    study, jobs = plan.study, plan.jobs
    if plan.choose_by:
        if failures := list(runner.run(jobs, execute, study.path, tests=False)):
            return failures
        chosen = best_variant(results_of(study, plan.runs), plan.choose_by)
        study.write_plan(plan.record | {"chosen": chosen})
        jobs = [
            job for job, run in zip(jobs, plan.runs, strict=True) if run.variant_folder == chosen
        ]
    return list(runner.run(jobs, execute, study.path))


def _executor(plan: Plan, hardware: Hardware, runner: Runner) -> Executor:
    if hardware.slurm is not None:
        array = slurm.JobArray(plan.study.path, hardware.slurm)
        return lambda tasks, is_done: array.run(carry_out, tasks, is_done)
    environments = worker_environments(hardware.devices, plan.device, plan.device_was_chosen)

    def on_this_machine(tasks: list[Task], _: Callable[[int], bool]) -> Generator[tuple[int, str]]:
        per_device = hardware.workers_per_device
        if per_device == "auto":
            per_device = workers_per_gpu(plan.device, len(environments), runner.most_data_bytes)
        return in_workers(carry_out, tasks, environments * int(per_device))

    return on_this_machine


def _write_rows(study: StudyFolder) -> pd.DataFrame:
    runs = study.runs()
    if any(run.fold for run in runs):
        write_results(results_of(study, runs, pooled=False), study.path / "folds.csv")
    write_results(results := results_of(study, runs), study.results_file)
    return results


def _track(plan: Plan, summary: Summary) -> None:
    import wandb

    folder = plan.study.path
    config = {name: value for name, value in plan.study.plan().items() if name != "runs"}
    with finishing_wandb():
        tracked = plan.tracking.for_study(folder).start(folder, "summary", config)
        tables = {"summary": overview(summary), "comparisons": summary.comparisons}
        tracked.log({name: wandb.Table(dataframe=table) for name, table in tables.items()})

"""Inside a SLURM job, with the variables that Slurm 22.05 sets."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from commands import INTERRUPTIBLE, Run
from fakes import Interrupt, Study
from lightning import Callback
from trainings import DDP, SMALL, in_two_processes

from brainalign._utils import resources
from brainalign.cli.main import main
from brainalign.studies.devices import workers_per_gpu

RECORDED = "--config=hyfi.yaml", *SMALL, *DDP, "--trainer.callbacks=trainings.Record"


@pytest.fixture
def sbatch(monkeypatch):
    # Lightning leaves this behind in any process that has run DDP.
    monkeypatch.delenv("NODE_RANK", raising=False)

    def enter(tasks, **more):
        job = {"JOB_ID": 7, "JOB_NAME": "job", "PROCID": 0, "LOCALID": 0, "NODEID": 0}
        for name, value in (job | {"NTASKS": tasks} | more).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return enter


@pytest.mark.parametrize("more", [{}, {"NTASKS_PER_NODE": 4}])
@pytest.mark.slow
def test_a_job_of_several_tasks_runs_one_command(cli, things, sbatch, more):
    alone = cli.fit(name="alone")
    sbatch(4, **more)
    assert cli.fit().same_weights(alone)
    cli(*cli.study("--data.subjects=[1]"))
    assert Run(Path("study/runs/001/sub-01/seed-0"), "").same_weights(alone)
    assert "does not repeat" not in cli("evaluate", "run")


@pytest.mark.slow
def test_a_job_of_one_task_trains_on_all_its_devices(things, sbatch, launch):
    sbatch(1)
    process = launch("fit", *RECORDED, "--run_dir=run")
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    assert sorted(path.name for path in Path("run").glob("steps-*")) == ["steps-0.pt", "steps-1.pt"]


def as_a_task_of_srun(environment):
    rank = environment.pop("LOCAL_RANK")
    os.environ.update(environment | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank})
    torch.set_num_threads(1)
    assert main(["fit", *RECORDED, "--run_dir=run"]) == 0


def test_sruns_tasks_are_the_processes(cli, things, sbatch, monkeypatch):
    sbatch(2, STEP_NUM_TASKS=2, STEP_NUM_NODES=1)
    in_two_processes(as_a_task_of_srun)
    assert len(list(Path("run").glob("steps-*"))) == 2
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "2")
    assert "--trainer.devices 2" in cli.fit_error(name="one")
    assert "srun -n 1" in cli.error(*cli.study())


def test_several_nodes_need_srun(cli, things, sbatch):
    sbatch(2)
    assert "start the command with srun" in cli.fit_error(
        "--config=ddp.yaml", "--trainer.num_nodes=2"
    )


class Requeued(Callback):
    armed = False

    def on_train_batch_end(self, trainer, *_):
        if Requeued.armed and trainer.global_step == 7:
            signal.raise_signal(signal.SIGUSR1)
            signal.raise_signal(signal.SIGTERM)


def test_a_requeued_job_ends_as_an_unbroken_one(cli, things, sbatch, monkeypatch, tmp_path):
    words = "--trainer.callbacks=test_cluster.Requeued", "--trainer.max_epochs=6"
    unbroken = cli.fit(*words, name="unbroken")
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > asked\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    sbatch(1)
    with monkeypatch.context() as patch:
        patch.setattr(Requeued, "armed", True)
        assert main(["fit", *cli.SMALL, *words, "--run_dir=run"]) == 143
    assert Path("asked").read_text() == "requeue 7\n"
    run = cli.fit(*words)
    assert "Resuming" in run.output and run.metrics == unbroken.metrics


def test_ctrl_c_says_how_to_resume(cli, things, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(Interrupt, "epoch", 2)
        patch.setattr("signal.signal", lambda *_: None)
        main(["fit", *cli.SMALL, *INTERRUPTIBLE])
    (folder,) = Path("runs").resolve().iterdir()
    assert stop.value.code == 130
    assert f"repeat the command with --run_dir {folder}\n" in capsys.readouterr().err
    assert "Resuming" in cli.fit(*INTERRUPTIBLE, name=folder).output


@pytest.mark.parametrize(
    "subjects",
    [["--data.subjects=[1,2,3]"], ["--data.subjects=[3,1,2]", "--data.test_subjects=[1,2,3]"]],
)
def test_loso_over_subjects_that_are_all_listed(cli, subjects):
    study = Study(subjects=(1, 2, 3))
    study.write_images(Path("data/things-eeg2"))
    study.write_ubp(Path("data/things-eeg2"))
    cli("study", "--config=hyfi_loso.yaml", *cli.study(*subjects)[2:])
    folds = [Run(path, "").metrics["data"] for path in sorted(Path("study").glob("runs/*/*/*"))]
    assert [fold["subjects"] for fold in folds] == [[2, 3], [1, 3], [1, 2]]


GIB = 2**30


@pytest.mark.parametrize(
    ("variables", "group", "files", "workers"),
    [
        ({}, "0::/", {}, 4),
        ({"MEM_PER_NODE": 20 * 1024}, "0::/", {}, 2),
        ({"MEM_PER_NODE": 0}, "0::/", {}, 4),
        ({"MEM_PER_CPU": 1800, "CPUS_ON_NODE": 16}, "0::/", {}, 3),
        ({"CPUS_ON_NODE": 4}, "0::/", {}, 2),
        ({}, "0::/job/task", {"job/memory.max": 20 * GIB, "job/task/memory.max": "max"}, 2),
        ({}, "3:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 12 * GIB}, 1),
    ],
)
def test_workers_are_counted_from_the_jobs_share(
    monkeypatch, sbatch, variables, group, files, workers
):
    sbatch(1, **variables)
    for name, limit in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{limit}\n")
    Path("membership").write_text(group)
    monkeypatch.setattr(resources, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(resources, "_GROUPS", Path())
    node = SimpleNamespace(total_memory=80 * GIB, available=500 * GIB, rss=GIB)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: node)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: node)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: node)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert workers_per_gpu(torch.device("cuda"), 1, GIB // 2) == workers

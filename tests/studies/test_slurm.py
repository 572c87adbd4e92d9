import os
import signal
import subprocess
from pathlib import Path

import pytest
from commands import TROUBLED, same_results, wait_until

from brainalign.studies import slurm

pytestmark = pytest.mark.slow


def test_a_pre_empted_job_resumes_its_runs(cli, things, monkeypatch):
    """submitit's local executor stands in for the cluster, and sends the same signals."""
    submitit = pytest.importorskip("submitit")
    jobs = []

    class Cluster(submitit.LocalExecutor):
        def update_parameters(self, **parameters):
            assert parameters["additional_parameters"] == {"cpus_per_task": "1"}
            super().update_parameters(timeout_min=parameters["time"])

        def submit_array(self, functions):
            jobs.extend(map(self.submit, functions))
            wait_until(Path("hanging").exists)
            Path("mishap").unlink()
            os.kill(int(Path("pid").read_text()), signal.SIGUSR2)
            return jobs

    monkeypatch.setattr(submitit, "SlurmExecutor", Cluster)
    monkeypatch.setattr(slurm.shutil, "which", lambda name: name)
    monkeypatch.setattr(slurm.JobArray, "_in_queue", lambda _: jobs and not jobs[0].done())
    monkeypatch.setattr(slurm, "_POLL_SECONDS", 0.2)
    monkeypatch.setattr(slurm, "_MOST_JOBS", 1)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    cli(*cli.study(*TROUBLED, name="unbroken"))
    Path("mishap").write_text("hang")
    cli(*cli.study(*TROUBLED, "--slurm", "cpus-per-task=1"))
    assert "Resuming from" in Path("study/runs/001/sub-02/seed-0/log.txt").read_text()
    assert same_results("unbroken", "study")


@pytest.mark.skipif("BRAINALIGN_TEST_SLURM" not in os.environ, reason="it submits real jobs")
def test_on_a_real_slurm(cli, things, launch, monkeypatch):
    """The variable holds a command that pre-empts the jobs, such as an srun of higher priority."""
    cli(*cli.study(*TROUBLED, name="unbroken"))
    Path("mishap").write_text("hang")
    words = cli.study(*TROUBLED, "--slurm", "time=20")
    process = launch(*words)
    wait_until(lambda: Path("hanging").exists() or process.poll() is not None)
    process.kill()
    Path("mishap").unlink()
    subprocess.run(os.environ["BRAINALIGN_TEST_SLURM"], shell=True, check=True)
    monkeypatch.setattr(slurm.JobArray, "_submit", lambda *_: pytest.fail("submitted twice"))
    cli(*words)
    assert any("Resuming from" in log.read_text() for log in Path("study").rglob("log.txt"))
    assert same_results("unbroken", "study")

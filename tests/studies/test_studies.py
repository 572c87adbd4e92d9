import os
import re
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from commands import TROUBLED, Run, configured, same_results, wait_until
from fakes import Study

from brainalign.data import module, preparation
from brainalign.data.cache import MemoryCache
from brainalign.runs import fitting
from brainalign.studies.devices import worker_environments, workers_per_gpu


def summary_md():
    return re.sub(" +", " ", Path("study/summary.md").read_text())


def test_each_run_is_an_ordinary_run(cli, things):
    command = cli.study(
        "--seeds=[0,1]", "--model.learning_rate=1", grid="model.learning_rate: [0.01, 0.02]"
    )
    assert "8 runs, of which 0 have finished" in cli(*command, "--dry_run")
    assert not Path("study").exists()
    shown = cli(*command)
    results = pd.read_csv("study/results.csv")
    assert results[["model.learning_rate", "subject", "seed"]].to_numpy().tolist() == [
        [rate, subject, seed] for rate in (0.01, 0.02) for subject in (1, 2) for seed in (0, 1)
    ]
    alone = cli.fit("--model.learning_rate=0.02", "--data.subjects=[2]", "--seed_everything=1")
    assert Run(Path("study", results["run"][7]), "").same_weights(alone)
    assert results["top1"][7] == alone.metrics["top1"]
    mean = f"{100 * results['top1'][4:].mean():.1f} / {100 * results['top5'][4:].mean():.1f}"
    assert f"  {mean}\n" in shown
    assert f"| {mean} |\n" in summary_md()
    assert f"& {mean} \\\\\n" in Path("study/summary.tex").read_text()
    logs = [Path("study", run, "log.txt").read_text() for run in results["run"]]
    assert len({re.search(r"in process (\d+)", log)[1] for log in logs}) == 1


def test_the_same_command_finishes_a_study_and_another_is_refused(cli, things):
    cli(*cli.study())
    whole, kept = (
        Path("study/results.csv").read_text(),
        Path("study/runs/001/sub-01/seed-0/metrics.json"),
    )
    before = kept.stat().st_mtime_ns
    shutil.rmtree("study/runs/001/sub-02")
    assert "learning_rate: 0.0003 -> 0.1" in cli.error(*cli.study("--model.learning_rate=0.1"))
    assert "seeds: [0] -> [1]" in cli.error(*cli.study("--seeds=[1]"))
    assert "sub-01/seed-0 -> no such run" in cli.error(*cli.study("--protocol=joint"))
    assert not Path("study/runs/001/sub-02").exists()
    cli(*cli.study())
    assert Path("study/results.csv").read_text() == whole and kept.stat().st_mtime_ns == before


def test_a_loso_preset_leaves_each_subject_out(cli, things):
    cli("study", "--config=hyfi_loso.yaml", *cli.study()[2:], "--protocol=loso")
    for tested, trained in (1, 2), (2, 1):
        data = Run(Path(f"study/runs/001/sub-0{tested}/seed-0"), "").metrics["data"]
        assert (data["subjects"], data["test_subjects"]) == ([trained], [tested])


def test_a_failed_run_leaves_a_hole_and_the_rest_go_on(cli, things):
    message = cli.error(
        *cli.study("--data.subjects=[1]", grid="model.encoder: [TSConv, EEGProject]")
    )
    assert "1 of 2 runs failed" in message and "too short for TSConv" in message
    assert pd.read_csv("study/results.csv")["top1"].isna().tolist() == [True, False]
    assert "| TSConv | missing | missing |" in summary_md()


def test_labels_stay_text(cli, things):
    cli(*cli.study("--data.subjects=[1]", grid='name: {"=1+1": {}, "../<b>|x": {}}'))
    assert pd.read_csv("study/results.csv")["name"].tolist() == ["'=1+1", "../<b>|x"]
    assert r"| ../\<b\>\|x |" in summary_md()
    assert r"../\textless{}b\textgreater{}\textbar{}x &" in Path("study/summary.tex").read_text()
    assert sorted(path.name for path in Path("study/runs").iterdir()) == ["001_1-1", "002_b-x"]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("model.encoder: [EEGProject, TSconvv]", "Did you mean TSConv?"),
        ("model.learning_rate: 0.1", "needs a list of values"),
        ("seed_everything: [1, 2]", "--seeds"),
        ("a: [1]\nmodel: {}", "only `grid:`"),
    ],
)
def test_mistakes_come_before_any_run(cli, things, grid, message):
    assert message in cli.error(*cli.study(grid=grid))
    assert not Path("study").exists()


def test_fit_refuses_a_grid(cli):
    assert "brainalign study" in cli.fit_error("--config=hyfi_table3.yaml")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--protocol=loso"], "Use --config hyfi_loso.yaml"),
        (["--config=ubp_loso.yaml", "--protocol=intra"], "Use --config ubp.yaml"),
        (["--config=ddp.yaml"], "--devices"),
        (["--devices=0"], "'[0]'"),
        (["--devices=[0,1]"], "number of workers"),
        (["--slurm", "time=1:00:00"], "in minutes"),
        (["--slurm", "partition=a\nrm -r x"], "NAME=VALUE"),
    ],
)
def test_other_mistakes_do_too(cli, things, words, message):
    assert message in cli.error(*cli.study(*words))
    assert not Path("study").exists()


def test_a_joint_model_is_scored_on_each_subject(cli):
    study = Study(noise=3)
    study.write_images(Path("data/things-eeg2"))
    study.write_ubp(Path("data/things-eeg2"))
    cli(*cli.study("--protocol=joint"))
    results = pd.read_csv("study/results.csv")
    assert results["subject"].tolist() == [1, 2] and set(results["run"]) == {
        "runs/001/joint/seed-0"
    }
    run = Run(Path("study", results["run"][0]), "")
    assert run.metrics["n_train"] == 72
    stored = np.load(run.path / "scores.npz")
    best = stored["gallery"][np.argsort(-stored["scores"])[:, :5]]
    hits = (best == stored["queries"][:, None]).any(1)
    assert results["top5"].tolist() == [hits[stored["subjects"] == n].mean() for n in (1, 2)]


def test_a_method_in_a_grid_lies_beneath_the_typed_options(cli, things):
    cli(*cli.study("--data.subjects=[1]", grid="config: [hyfi.yaml, neurobridge.yaml]"))
    small = "--config=neurobridge.yaml", *cli.SMALL[1:]
    alone = Run(Path("alone"), cli("fit", *small, "--run_dir=alone"))
    assert Run(Path("study", pd.read_csv("study/results.csv")["run"][1]), "").same_weights(alone)


def test_the_held_out_subject_does_not_reach_its_folds_weights(cli):
    study, root = Study(subjects=(1, 2, 3)), Path("data/recordings")
    words = (
        *("study", "--config=hyfi_loso.yaml", "--config=recordings.yaml", *cli.SMALL[1:]),
        *("--plugins=fakes", "--data.val_fraction=0.25", "--select_by=val_top1"),
        *("--trainer.max_epochs=8", "--early_stopping.patience=2", "--model.learning_rate=0.01"),
    )

    def scramble(epochs, subject):
        if subject == 3:
            rng = np.random.default_rng(0)
            epochs.apply_function(lambda signals: rng.normal(size=signals.shape))
            epochs.metadata = epochs.metadata.iloc[rng.permutation(len(epochs))]

    study.write_epochs(root)
    cli(*words, "--study_dir=before")
    study.write_epochs(root, scramble)
    cli(*words, "--study_dir=after")
    for subject, same in (3, True), (1, False):
        before, after = (
            Run(Path(n, f"runs/001/sub-0{subject}/seed-0"), "") for n in ("before", "after")
        )
        assert before.same_weights(after) == same
    best = [
        torch.load(f"{n}/runs/001/sub-03/seed-0/checkpoints/best.ckpt") for n in ("before", "after")
    ]
    assert best[0]["epoch"] == best[1]["epoch"]


def test_two_workers_give_what_one_gives(cli, things):
    cli(*cli.study(*TROUBLED, name="one"))
    cli(*cli.study(*TROUBLED, "--devices=2", name="two"))
    assert same_results("one", "two")
    logs = [log.read_text() for log in Path("two").rglob("log.txt")]
    assert len({re.search(r"in process (\d+)", log)[1] for log in logs}) == 2


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", ["SIGKILL", "Ctrl-C"])
@pytest.mark.slow
def test_a_killed_study_leaves_no_worker_and_resumes(cli, things, launch, ending):
    cli(*cli.study(*TROUBLED, name="unbroken"))
    Path("mishap").write_text("hang")
    process = launch(*cli.study(*TROUBLED, "--devices=2"))
    wait_until(lambda: Path("hanging").exists() or process.poll() is not None)
    assert "Another process is working in" in cli.error(*cli.study(*TROUBLED))
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(family) >= 3
    if ending == "SIGKILL":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
    wait_until(lambda: all(map(has_ended, family)))
    said = process.communicate()[0]
    assert "Traceback" not in said and process.returncode in (130, -9)
    assert "GPU available" not in said
    assert ending == "SIGKILL" or "leaked" not in said
    Path("mishap").unlink()
    cli(*cli.study(*TROUBLED))
    assert same_results("unbroken", "study")


@pytest.mark.parametrize(
    ("mishap", "message"), [("raise", "nobody expected this"), ("die", "its worker died")]
)
@pytest.mark.slow
def test_a_crash_is_reported_with_its_log(cli, things, mishap, message):
    Path("mishap").write_text(mishap)
    error = cli.error(*cli.study(*TROUBLED, grid="model.learning_rate: [0.01, 0.02]"))
    assert "4 of 8 runs failed" in error and message in error
    assert Path(re.search(r"Its log is (.+)", error)[1]).is_file()
    results = pd.read_csv("study/results.csv")
    assert results["top1"].isna().tolist() == (results["subject"] == 2).tolist()


def test_a_worker_loads_the_data_once(cli, things, monkeypatch):
    calls = []
    for home, name in (module, "place"), (preparation, "features_of"):
        real = getattr(home, name)
        monkeypatch.setattr(
            home, name, lambda *a, f=real, **k: calls.append(f.__name__) or f(*a, **k)
        )
    kept = MemoryCache()
    for subject, seed in (1, 0), (1, 1), (2, 0):
        words = f"--data.subjects=[{subject}]", f"--seed_everything={seed}"
        fitting.fit(configured(*cli.SMALL, *words), kept)
    # The training and the test signals of each subject.
    assert calls == ["features_of", *["place"] * 4]


@pytest.mark.parametrize(
    ("gib", "data_gib", "cores", "workers"),
    [(80, 0.4, 16, 4), (80, 9, 16, 2), (12, 0.4, 16, 1), (80, 0.4, 4, 2)],
)
def test_workers_share_a_gpu_that_has_room(monkeypatch, gib, data_gib, cores, workers):
    memory = SimpleNamespace(total_memory=gib * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: memory)
    monkeypatch.setattr("brainalign.studies.devices.usable_memory", lambda: 2**37)
    monkeypatch.setattr("brainalign.studies.devices.usable_cores", lambda: cores)
    assert workers_per_gpu(torch.device("cuda"), 1, int(data_gib * 2**30)) == workers


def test_each_worker_sees_one_of_the_allowed_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    for devices, names in (None, "467"), (2, "46"), ([2, 0], "74"):
        environments = worker_environments(devices, torch.device("cuda"), was_chosen=False)
        assert "".join(own["CUDA_VISIBLE_DEVICES"] for own in environments) == names


@pytest.mark.parametrize(("typed", "named"), [("1", []), ("auto", []), ("[2]", [2]), ("2,", [2])])
def test_a_count_of_devices_names_none(cli, typed, named):
    assert configured(*cli.SMALL, f"--trainer.devices={typed}").named_devices == named


@pytest.mark.slow
def test_finished_runs_drop_their_optimiser_and_are_skipped_without_parsing(
    cli, things, monkeypatch
):
    words = "--seeds=[0,1]", "--select_by=val_loss", "--data.val_fraction=0.25"
    cli(*cli.study(*words))
    files = list(Path("study").rglob("*.ckpt"))
    assert len(files) == 8 and not any("optimizer_states" in torch.load(file) for file in files)
    assert "--init_from" in cli.fit_error(*words[1:], f"--ckpt_path={files[0]}")
    monkeypatch.setattr("brainalign.runs.fitting.check_folder", None)
    cli(*cli.study(*words))
    cli(*cli.study("--data.subjects=[1]", "--keep_optimizer=true", name="kept"))
    assert "optimizer_states" in torch.load(next(Path("kept").rglob("last.ckpt")))


def test_slurm_would_take_a_percent_sign_for_a_placeholder(cli, things):
    assert "placeholder" in cli.error(*cli.study("--slurm", "time=5", name="50%train"))
    assert not list(Path().glob("50*"))

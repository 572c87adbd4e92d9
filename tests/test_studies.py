import shutil
from pathlib import Path

import pandas as pd
import pytest


def study_command(cli, *arguments, grid=None):
    if grid:
        Path("grid.yaml").write_text(f"grid:\n  {grid}")
        arguments = (*arguments, "--config=grid.yaml")
    return "study", *cli.SMALL, "--study_dir=study", *arguments


def test_each_run_is_an_ordinary_run(cli, things):
    command = study_command(
        cli, "--seeds=[0,1]", "--model.learning_rate=1", grid="model.learning_rate: [0.01, 0.02]"
    )
    assert "8 runs, of which 0 have finished" in cli(*command, "--dry_run")
    assert not Path("study").exists()
    shown = cli(*command)
    results = pd.read_csv("study/results.csv")
    assert results[["model.learning_rate", "subject", "seed"]].to_numpy().tolist() == [
        [rate, subject, seed] for rate in (0.01, 0.02) for subject in (1, 2) for seed in (0, 1)
    ]
    alone = cli.fit("--model.learning_rate=0.02", "--data.subjects=[2]", "--seed_everything=1")
    assert type(alone)(Path("study", results["run"][7]), "").same_weights(alone)
    assert results["top1"][7] == alone.metrics["top1"]
    assert (
        f"| {100 * results['top1'][4:].mean():.1f} / {100 * results['top5'][4:].mean():.1f} |\n"
        in shown
    )
    assert Path("study/summary.md").read_text() in shown


def test_the_same_command_finishes_a_study_and_another_is_refused(cli, things):
    cli(*study_command(cli))
    whole, kept = (
        Path("study/results.csv").read_text(),
        Path("study/runs/001/sub-01/seed-0/metrics.json"),
    )
    before = kept.stat().st_mtime_ns
    shutil.rmtree("study/runs/001/sub-02")
    assert "learning_rate: 0.0003 -> 0.1" in cli.error(
        *study_command(cli, "--model.learning_rate=0.1")
    )
    assert "seeds: [0] -> [1]" in cli.error(*study_command(cli, "--seeds=[1]"))
    assert not Path("study/runs/001/sub-02").exists()
    cli(*study_command(cli))
    assert Path("study/results.csv").read_text() == whole and kept.stat().st_mtime_ns == before


def test_a_loso_preset_leaves_each_subject_out(cli, things):
    cli("study", "--config=hyfi_loso.yaml", *cli.SMALL[1:], "--study_dir=study")
    for tested, trained in (1, 2), (2, 1):
        data = pd.read_json(f"study/runs/001/sub-0{tested}/seed-0/metrics.json")["data"]
        assert (data["subjects"], data["test_subjects"]) == ([trained], [tested])


def test_a_failed_run_leaves_a_hole_and_the_rest_go_on(cli, things):
    message = cli.error(
        *study_command(cli, "--data.subjects=[1]", grid="model.encoder: [TSConv, EEGProject]")
    )
    assert "1 of 2 runs failed" in message and "too short for TSConv" in message
    assert pd.read_csv("study/results.csv")["top1"].isna().tolist() == [True, False]
    assert "| TSConv | missing | missing |" in Path("study/summary.md").read_text()


def test_labels_stay_text(cli, things):
    cli(*study_command(cli, "--data.subjects=[1]", grid='name: {"=1+1": {}, "../<b>|x": {}}'))
    assert pd.read_csv("study/results.csv")["name"].tolist() == ["'=1+1", "../<b>|x"]
    assert r"| ../\<b\>\|x |" in Path("study/summary.md").read_text()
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
    assert message in cli.error(*study_command(cli, grid=grid))
    assert not Path("study").exists()


def test_fit_refuses_a_grid(cli):
    assert "brainalign study" in cli.fit_error("--config=hyfi_table3.yaml")

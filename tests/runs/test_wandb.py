"""The real client, offline. What it wrote is read back from its own files."""

import json
from pathlib import Path

import pandas as pd
import pytest
from commands import INTERRUPTIBLE, Run, interrupted
from fakes import Interrupt
from wandb_files import TRACKED, read_back

from brainalign.cli.main import main


def test_a_study_has_a_wandb_run_for_each_run(cli, things):
    cli(*cli.study(*TRACKED, "--seeds=[0,1]", name="2024"))
    ids = set()
    for row in pd.read_csv("2024/results.csv").itertuples():
        (logged,), run = read_back(f"2024/{row.run}"), Run(Path("2024", row.run), "")
        ids.add(logged.run.run_id)
        assert (logged.run.run_group, logged.run.display_name) == ("2024", row.run)
        assert logged.config["seed_everything"] == row.seed
        assert logged.config["data"]["init_args"]["subjects"] == [row.subject]
        local = pd.read_csv(run.path / "logs/version_0/metrics.csv")
        for name in "train_loss", "curvature", "brain_scale", "logit_scale", "t":
            sent = [step[name] for step in logged.history if name in step]
            assert len(sent) == 2 and sent == pytest.approx(local[name].dropna().tolist())
        assert logged.history[-1]["test_top5"] == logged.summary["top5"] == row.top5
    assert len(ids) == 4
    (summary,) = read_back("2024")
    assert summary.run.run_group == "2024"
    table = json.loads(next(Path("2024").glob("wandb/off*/**/summary*.table.json")).read_text())
    means = dict(zip(table["columns"], table["data"][0], strict=True))
    assert means["top5_mean"] == pytest.approx(pd.read_csv("2024/results.csv")["top5"].mean())
    assert not [*Path("2024").rglob("*.png"), *Path().glob("wandb"), *Path().glob("config.yaml")]


def test_a_resumed_run_keeps_its_id(cli, things, monkeypatch):
    words = *TRACKED, "--trainer.callbacks=fakes.Interrupt"
    with monkeypatch.context() as patch:
        patch.setattr(Interrupt, "epoch", 1)
        patch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit):
            main(["fit", *cli.SMALL, "--run_dir=run", *words])
    first = read_back("run")[0].run.run_id
    cli.fit(*words)
    assert {logged.run.run_id for logged in read_back("run")} == {first}
    assert "top1" in read_back("run")[-1].summary


def test_without_the_overlay_wandb_is_never_started(cli, things, monkeypatch):
    monkeypatch.setattr("wandb.init", lambda **_: pytest.fail("it was started"))
    cli.fit()
    assert not list(Path().rglob("wandb"))


@pytest.mark.parametrize("fault", ["deleted in W&B", "emptied", "zeroed"])
def test_a_run_that_wandb_cannot_resume_gets_a_new_id(cli, things, monkeypatch, fault):
    import wandb

    interrupted(cli, monkeypatch, *TRACKED)
    id_file, init = Path("run/wandb/id"), wandb.init
    first = id_file.read_text()

    def refusing(**settings):
        if settings["id"] == first:
            raise wandb.errors.CommError(f"run {first} was previously created and deleted")
        return init(**settings)

    monkeypatch.setattr(wandb, "init", refusing)
    id_file.write_text({"emptied": "", "zeroed": "\0" * 16}.get(fault, first))
    assert "Resuming" in cli.fit(*INTERRUPTIBLE, *TRACKED).output
    (logged,) = (own for own in read_back("run") if "top1" in own.summary)
    assert logged.run.run_id == id_file.read_text() != first and logged.run.run_id.isalnum()

"""Every shipped YAML through the real command line, with a small stand-in for each backbone."""

import json
import re
import shlex
import zlib
from pathlib import Path

import fake_meg as meg
import pandas as pd
import pytest
import stand_ins
from commands import configured

from brainalign.config.differences import changes
from brainalign.config.files import presets
from brainalign.config.grid import variants
from brainalign.config.layers import ConfigLayers
from brainalign.config.values import dotted
from brainalign.runs.setup import Setup

GRIDS = sorted(name for name, path in presets().items() if path.parent.name == "grids")
OVERLAYS = [name for name, path in presets().items() if path.read_text().startswith("# Overlay")]
METHODS = sorted(set(presets()) - {*GRIDS, *OVERLAYS})
SIMULATED = "--config=demo.yaml", "--data.train_concepts=8", "--data.test_concepts=4"


@pytest.fixture(autouse=True)
def _small_stand_ins(monkeypatch, tmp_path_factory):
    stand_ins.put_in(monkeypatch.setattr)
    monkeypatch.setenv("BRAINALIGN_CACHE", str(tmp_path_factory.getbasetemp() / "preset_cache"))


@pytest.mark.parametrize("preset", METHODS)
@pytest.mark.slow
def test_methods(cli, tmp_path, preset):
    data = SIMULATED
    if "meg" in preset:
        meg.write_fif(tmp_path / "data" / "things-meg", subjects=(1, 2, 3))
        meg.write_images(tmp_path / "data" / "things-meg")
        data = ()
    cli("fit", f"--config={preset}", *data, "--trainer.max_epochs=2", "--run_dir=run")
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["data"]["subjects"] == ([2, 3] if "loso" in preset else [1])
    assert metrics["data"]["test_subjects"] == [1]
    assert f"MRR {metrics['mrr']:.3f}" in cli("evaluate", "run")
    assert "already finished" in cli("fit", "--config=run/config.yaml", "--run_dir=run")


# Those for other data sets are tried on their own files.
@pytest.mark.parametrize("overlay", sorted({*OVERLAYS} - {"alljoined.yaml", "things_eeg1.yaml"}))
def test_overlays(cli, things, study, tmp_path, overlay):
    study.write_epochs(tmp_path / "data" / "recordings")
    size = (
        ("--data.train_concepts=100", "--data.test_concepts=20") if overlay == "demo.yaml" else ()
    )
    run = cli.fit(
        f"--config={overlay}", *size, "--trainer.max_epochs=30", "--model.learning_rate=0.02"
    )
    assert run.metrics["pairwise"] > 0.8
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("evaluate", run.path)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.slow
def test_grids(cli, grid):
    """Runs enough of a grid's variants to use each value of each axis."""
    method = grid.partition("_")[0].replace("all", "hyfi")
    base = [f"--config={method}.yaml", *SIMULATED, "--data.test_subjects=[1]"]
    everything = variants(ConfigLayers([grid]).grid)
    seen, sample = set(), {}
    for variant in sorted(everything, key=lambda own: hash_of(own.labels)):
        if not seen.issuperset(variant.labels.items()):
            seen.update(variant.labels.items())
            sample[len(sample)] = dict(variant.options)
    Path("sample.yaml").write_text(json.dumps({"grid": {"sample": sample}}))
    chosen = grid if len(sample) == len(everything) else "sample.yaml"
    base.append("--plugins=stand_ins")
    cli("study", *base, f"--config={chosen}", "--trainer.max_epochs=1", "--study_dir=study")
    results = pd.read_csv("study/results.csv")
    configs = {Path("study", run, "config.yaml").read_text() for run in results["run"]}
    assert len(configs) == len(sample) and results["top1"].notna().all()


def hash_of(labels):
    return zlib.crc32(str(labels).encode())


RELEASED = json.loads((Path(__file__).parents[1] / "data" / "presets_0.2.1.json").read_text())
# The defaults that the changelog lists as changed, and the options that it lists as new.
CHANGED = {
    **{"data.baseline": "auto", "model.scheduler_interval": "epoch", "data.train_fraction": 1.0},
    **{"data.allow_seen_images": False, "data.test_fraction": 0.2},
}
CHANGED_FOR_LABS = {
    **dict.fromkeys(("data.rate", "data.filter", "data.exclude", "data.onsets_from"), "auto"),
    "data.trials_from": "table",
    "data.onset_unit": "s",
    "data.resampling": "exact",
    "data.whiten_by": "session",
    "data.order": "as_shown",
    "data.robust": True,
}


# ATM now has its authors' settings, as the changelog says.
@pytest.mark.parametrize("layers", [layers for layers in RELEASED if "atm" not in layers])
def test_a_preset_resolves_as_it_did_in_0_2_1(layers):
    setup, released = Setup(ConfigLayers(layers.split())), dict(RELEASED[layers])
    assert released.pop("fused_steps") is False
    now = setup.plain(setup.config)
    now["trainer"] = {name: now["trainer"][name] for name in released["trainer"]}
    for_labs = released["data"]["class_path"] in ("Recordings", "Simulation")
    values = dict(dotted(now))
    changed = {name: values[name] for name, _ in changes(released, now)}
    expected = CHANGED | (CHANGED_FOR_LABS if for_labs else {})
    if for_labs:
        del expected["data.test_fraction"]  # They always had it.
    assert changed == expected


def test_a_copy_of_a_released_configuration_is_read():
    Path("copy.yaml").write_text(json.dumps(RELEASED["hyfi.yaml"]))
    assert Setup(ConfigLayers(["copy.yaml"])).model.geometry.loss_curvature == 0.07


def test_the_changelogs_options_give_the_released_atm():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    words = shlex.split(re.search(r"For the old settings, add `([^`]+)`", changelog)[1])
    setup, released = configured("--config=atm.yaml", *words), RELEASED["atm.yaml"]
    found = {name for name, _ in changes(released, setup.as_plain) if "trainer." not in name}
    assert found == {*CHANGED, "fused_steps", "model.encoder.token_per_subject"}
    assert setup.config.trainer.max_epochs == released["trainer"]["max_epochs"]

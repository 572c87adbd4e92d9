"""Every shipped YAML through the real command line, with a small stand-in for each backbone."""

import json
import zlib
from pathlib import Path

import pandas as pd
import pytest
import stand_ins
import test_things_meg as meg

from brainalign.cli.arguments import Arguments
from brainalign.cli.lightning import BrainalignCLI
from brainalign.presets import presets
from brainalign.studies.grid import variants

GRIDS = sorted(name for name, path in presets().items() if path.parent.name == "grids")
OVERLAYS = [name for name, path in presets().items() if path.read_text().startswith("# Overlay")]
METHODS = sorted(set(presets()) - {*GRIDS, *OVERLAYS})
SIMULATED = "--config=demo.yaml", "--data.train_concepts=8", "--data.test_concepts=4"


@pytest.fixture(autouse=True)
def _small_stand_ins(monkeypatch, tmp_path_factory):
    stand_ins.put_in(monkeypatch.setattr)
    monkeypatch.setenv("BRAINALIGN_CACHE", str(tmp_path_factory.getbasetemp() / "preset_cache"))


@pytest.mark.parametrize("preset", METHODS)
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


@pytest.mark.parametrize("overlay", OVERLAYS)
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
def test_grids(cli, grid):
    """Runs enough of a grid's variants to use each value of each axis."""
    method = grid.partition("_")[0].replace("all", "hyfi")
    base = [f"--config={method}.yaml", *SIMULATED, "--data.test_subjects=[1]"]
    everything = variants(Arguments([f"--config={grid}"]).grid)
    seen, sample = set(), {}
    for variant in sorted(everything, key=lambda own: hash_of(own.labels)):
        if not seen.issuperset(variant.labels.items()):
            seen.update(variant.labels.items())
            sample[len(sample)] = dict(word[2:].split("=", 1) for word in variant.words)
    Path("sample.yaml").write_text(json.dumps({"grid": {"sample": sample}}))
    chosen = grid if len(sample) == len(everything) else "sample.yaml"
    base.append("--plugins=stand_ins")
    cli("study", *base, f"--config={chosen}", "--trainer.max_epochs=1", "--study_dir=study")
    results = pd.read_csv("study/results.csv")
    configs = {Path("study", run, "config.yaml").read_text() for run in results["run"]}
    assert len(configs) == len(sample) and results["top1"].notna().all()


def hash_of(labels):
    return zlib.crc32(str(labels).encode())


def test_neurobridges_settings():
    for preset, encoder, end in (
        ("neurobridge", "EEGProject", 1),
        ("neurobridge_meg", "TSConv", 0.995),
    ):
        cli = BrainalignCLI("fit", [f"--config={preset}.yaml"])
        data, config = cli.datamodule, cli.config
        assert config.model.init_args.encoder.class_path.endswith(encoder)
        assert (cli.model.learning_rate, data.drop_last, data.window[1]) == (1e-4, True, end)
        assert (
            data.views["image"].name
            == "gaussian_blur_15+gaussian_noise_25+low_resolution_bilinear_22+mosaic_5"
        )
        assert [vars(own) | {"_arguments": 0} for own in data.augmentations] == [
            {"_arguments": 0, "once": True, "probability": 0.3, "width": 5}
        ]
        assert not cli.model.loss.raw_scale.requires_grad and config.early_stopping is None

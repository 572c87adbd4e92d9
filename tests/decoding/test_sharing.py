"""`export`, `load` and `features`."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import PLUGIN, assert_reproduces, held_out_epochs, scores

import brainalign
from brainalign.registry import plugins


@pytest.mark.parametrize("method", [(), ("--config=ubp.yaml", "--data.backbone=TinyBackbone")])
def test_an_export_decodes_alone(cli, things, study, tmp_path, method):
    run = cli.fit(
        *method, "--trainer.max_epochs=3", "--data.val_fraction=0.3", "--select_by=val_loss"
    )
    stored = dict(np.load(run.path / "scores.npz"))
    cli("export", "run", "--output=model.pt")
    assert brainalign.open("run").export("model.pt") == tmp_path / "model.pt"
    assert str(tmp_path).encode() not in Path("model.pt").read_bytes()
    assert "--init_from" in cli.fit_error(*method, "--ckpt_path=model.pt", name="more")
    cli.fit(*method, "--trainer.max_epochs=1", "--init_from=model.pt", name="more")
    shutil.move(things / "test_images", "candidates")
    for folder in things, "run", "cache":
        shutil.rmtree(folder)
    held_out_epochs(study, unit=1).save("sub-01-epo.fif", verbose="error")
    words = "--epochs=sub-01-epo.fif", "--images=candidates", "--average_by=image", "--top_k=99"
    cli("decode", "model.pt", *words, "--output=ranked.csv")
    assert_reproduces(pd.read_csv("ranked.csv"), stored)


def test_an_export_is_a_third_of_the_size(cli, things):
    wide = (
        f"--model.{side}_projector={{class_path: Linear, init_args: {{width: 9000}}}}"
        for side in ("brain", "semantic", "perceptual")
    )
    run = cli.fit(*wide)
    assert brainalign.open("run").export("model.pt").stat().st_size < 0.35 * run.last.stat().st_size


def test_no_other_file_is_overwritten(cli, things, study):
    run = cli.fit()
    features = "features", *cli.SMALL[:2], f"--images={things}"
    assert "is not an export" in cli.error("export", "run", f"--output={run.last}")
    assert "is not an export" in cli.error("export", "run", "--output=run/metrics.json")
    assert "is not from" in cli.error(*features, f"--output={study.write_npz('theirs.npz')}")
    assert "no effect" in cli.error(*features, "--output=f.npz", "--data.subjects=[2]")
    assert "must end in .npz" in cli.error(*features, "--output=f.npy")


@pytest.mark.slow
def test_load_takes_plug_ins(cli, things, study, monkeypatch):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    Path("shared_encoder.py").write_text(PLUGIN.format(name="Shared"))
    cli.fit("--plugins=shared_encoder.py", "--model.encoder=Shared")
    cli("export", "run", "--output=model.pt")
    code = """
import brainalign, fakes, pytest
with pytest.raises(brainalign.UserError, match="plugins="):
    brainalign.load("model.pt")
print(type(brainalign.load("model.pt", plugins="shared_encoder.py").model.encoder).__name__)
"""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Shared\n"


@pytest.mark.parametrize("preset", ["hyfi.yaml", "neurobridge.yaml", "multiblur.yaml"])
def test_written_features_train_the_same_model(cli, things, preset):
    method = f"--config={preset}", "--data.backbone=TinyBackbone"
    for _ in "once", "again":
        cli("features", *method, "--images", things, "--output", "f.npz")
    more = *method, "--data.batch_size=16", "--trainer.max_epochs=2", "--data.rate=5000"
    cli("fit", *more, "--run_dir=extracted")
    shutil.rmtree(things / "test_images")
    cli("fit", *more, "--run_dir=ready", "--data.features=f.npz")
    ready, extracted = (scores(brainalign.open(name)) for name in ("ready", "extracted"))
    assert np.array_equal(ready, extracted)


def test_features_of_a_flat_folder_serve_trials_that_name_no_folder(cli, study):
    study.write_images(Path("nested"), ("images", "images"))
    Path("flat").mkdir()
    for image in Path("nested").rglob("*.png"):
        shutil.copy(image, "flat")
    epochs = study.epochs(1)
    epochs.metadata["image"] = epochs.metadata["image"].str.rpartition("/")[2]
    layers = "hyfi.yaml", {"data.backbone": "TinyBackbone"}
    written = brainalign.features(*layers, images="flat", output="f.npz")
    ready, extracted = (
        brainalign.fit(*layers, {"trainer.max_epochs": 1}, source, epochs=epochs).scores["scores"]
        for source in ({"data.features": written}, {"data.images": "flat"})
    )
    assert np.array_equal(ready, extracted)


def test_an_export_is_not_named_as_another_format(cli, things):
    cli.fit()
    assert "not a .onnx file" in cli.error("export", "run", "--output=model.onnx")
    assert not Path("model.onnx").exists()


def test_the_bare_network_takes_only_preprocessed_signals(cli, study):
    study.write_epochs(Path("data/recordings"))
    run = cli.fit("--config=recordings.yaml", f"--data.features={study.write_npz('ready.npz')}")
    model, epochs = brainalign.load_model(run.last), held_out_epochs(study).pick("eeg")
    features = torch.from_numpy(study.features("test"))
    gallery, subjects = {"semantic": features, "perceptual": 2 * features}, torch.zeros(8).long()
    with pytest.raises(brainalign.UserError, match="takes whitened ones"):
        model(torch.from_numpy(epochs.get_data()[:8]).float(), subjects, gallery)
    signals = brainalign.load("run").preprocess(epochs, average_by="image")
    order = np.argsort(epochs.metadata["image"].unique())
    found = model(signals[order], subjects, gallery).detach().numpy()
    assert found == pytest.approx(scores(run), abs=1e-4)

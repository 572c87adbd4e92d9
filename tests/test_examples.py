"""The demo, the real sample and installed copies."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fakes import Study

CHECKOUT = Path(__file__).parents[1]


def test_the_demo_learns_and_says_that_it_is_simulated(cli):
    small = "--data.train_concepts=150", "--data.test_concepts=40", "--data.n_subjects=2"
    training = "--trainer.max_epochs=20", "--model.learning_rate=0.003"
    run = cli.fit("--config=demo.yaml", *small, *training)
    assert 0.15 < run.metrics["top1"] < 0.9
    assert run.metrics["simulated"] and np.load(run.path / "scores.npz")["simulated"]
    for output in (run.output, cli("evaluate", run.path)):
        figures = [line for line in output.splitlines() if "%" in line]
        assert figures and all("simulated" in line for line in figures)
    (folder,) = Path("cache/simulations").glob("[!.]*")
    as_lab = cli.fit(
        "--config=recordings.yaml", f"--data.root={folder}", "--data.subjects=[2]", name="lab"
    )
    assert as_lab.metrics["simulated"]


def test_the_demo_never_stands_in_for_named_data(cli):
    assert "--data.root" in cli.fit_error("--config=demo.yaml", "--data.root=mine")


def test_a_fold_of_the_real_sample(samples, tmp_path):
    example = runpy.run_path(str(CHECKOUT / "examples" / "real_sample.py"))
    sample = samples / "things_eeg2"
    example["write_fold"](sample, 2, tmp_path / "fold" / "sub-01-epo.fif")
    accuracy = example["pairwise_accuracy"](sample, tmp_path / "fold", [0.07, 0.39], 0)
    (stored,) = map(np.load, tmp_path.glob("fold_*/scores.npz"))
    assert (
        stored["queries"].tolist()
        == np.load(sample / "sub-01_channel_mean.npz")["images"][2::5].tolist()
    )
    scores = stored["scores"]
    assert accuracy == pytest.approx((scores < scores.diagonal()[:, None]).sum() / (40 * 39))


@pytest.mark.install
@pytest.mark.weights
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_finds_its_preset_and_the_default_data(tmp_path, source):
    def pip(*arguments):
        offline = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"
        subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], check=True)

    if source == "wheel":
        pip("wheel", CHECKOUT, "--wheel-dir=dist")
        (package,) = tmp_path.glob("dist/*.whl")
    elif (CHECKOUT / ".git").exists():
        package = f"git+{CHECKOUT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    pip("install", package, "--target=site")

    study = Study(n_train=2, n_test=2, subjects=[1])
    study.write_images(tmp_path / "data" / "things-eeg2")
    study.write_ubp(tmp_path / "data" / "things-eeg2")
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = [
        sys.executable,
        "-c",
        "from brainalign.config.files import *; print(find_config('hyfi.yaml'))",
    ]
    assert subprocess.check_output(where, env=installed, text=True).startswith(
        str(tmp_path / "site")
    )
    subprocess.run(
        ["site/bin/brainalign", "fit", "--config", "hyfi.yaml"], env=installed, check=True
    )
    (metrics,) = tmp_path.glob("runs/*/metrics.json")
    assert json.loads(metrics.read_text())["n_train"] == 6

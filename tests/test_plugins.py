"""Every registered plug-in keeps its contract, and outside ones are as much at home as ours."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from fakes import options

import brainalign
from brainalign.alignment import InfoNCE
from brainalign.augmentations import GaussianNoise, Mosaic
from brainalign.encoders import EEGProject
from brainalign.front_layers import TimeMix
from brainalign.geometries import Lorentz
from brainalign.registry import plugins
from brainalign.testing import check_plugin

CHECKOUT = Path(__file__).parents[1]
EXAMPLE = CHECKOUT / "examples" / "plugin_package"
MODEL = {"encoder": EEGProject, "loss": InfoNCE()}
OPTIONS = {
    "MeanOfViews": {"views": [Mosaic(), GaussianNoise()]},
    "EuclideanAlignment": MODEL,
    "UncertaintyAlignment": MODEL | {"view": "medium"},
    "HyperbolicAlignment": MODEL | {"geometry": Lorentz()},
    "InterpolatedAlignment": MODEL | {"geometry": Lorentz()},
    "CentroidAlignment": MODEL | {"geometry": Lorentz(), "views": ["a", "b", "c"]},
    "FusedScoreAlignment": MODEL | {"geometry": Lorentz(), "views": ["a", "b"]},
    "BranchAlignment": MODEL | {"geometry": Lorentz(), "views": ["a", "b"]},
    "PerSubject": {"layer": TimeMix},
    "ViewContrast": {"view": "text"},
    "Stack": {"views": [Mosaic(), GaussianNoise()]},
    "SegmentColour": {"points_per_side": 2},
    "ThingsEEG2": options(),
    "ThingsMEG": options(),
    "Recordings": options(),
    "Simulation": options(n_subjects=1, train_concepts=2, test_concepts=2),
}
DOWNLOADS = ("OpenCLIP", "Timm", "SegmentColour")
# `Stored` has no pixels to check. The others need a file, and have tests of their own.
ELSEWHERE = ("Stored", "Depth", "Alljoined", "ThingsEEG1", "MERU", "HyCoCLIP")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.weights] * (name in DOWNLOADS))
        for name in plugins()
        if name not in ELSEWHERE
    ],
)
def test_the_contract(name, things, study, tmp_path):
    if name == "Recordings":
        study.write_epochs(tmp_path / "data" / "recordings")
    if name == "ThingsMEG":
        import fake_meg

        fake_meg.write_fif(tmp_path / "data" / "things-meg")
        fake_meg.write_images(tmp_path / "data" / "things-meg")
    check_plugin(plugins()[name], **OPTIONS.get(name, {}))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: self.linear(x)[:, :3], "shape"),
        (lambda self, x: self.linear(x) / 0, "not finite"),
        (lambda self, x: self.linear(x.detach()), "no gradient"),
        (lambda self, x: self.linear(x) + self.unsaved, "saved and loaded"),
        (lambda self, x: self.linear(x - x.mean(0)), "rows affect each other"),
    ],
)
def test_the_contract_catches_faults(monkeypatch, forward, message):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())

    @brainalign.register
    class Faulty(brainalign.Projector):
        def __init__(self, in_features):
            super().__init__()
            self.out_features, self.unsaved = 4, torch.randn(4)
            self.linear = torch.nn.Linear(in_features, 4)

        def forward(self, vectors):
            return forward(self, vectors)

    with pytest.raises(AssertionError, match=message):
        check_plugin(Faulty)


EVERY_KIND = """
import torch
import brainalign
from brainalign.alignment import HyperbolicAlignment
from brainalign.data import ThingsEEG2

@brainalign.register
class Flip(brainalign.View):
    def apply(self, images):
        return images.flip(-1)

@brainalign.register
class Gain(brainalign.Augmentation):
    def apply(self, signals):
        return signals * (1 + torch.rand_like(signals) / 10)

@brainalign.register
class Quarters(brainalign.Backbone):
    def load(self):
        return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten())

@brainalign.register
class Squash(brainalign.Projector):
    def __init__(self, in_features: int):
        super().__init__()
        self.out_features = in_features

    def forward(self, vectors):
        return vectors.tanh()

@brainalign.register
class RowsOnly(brainalign.Loss):
    def forward(self, affinities):
        return -affinities.log_softmax(1).diagonal().mean()

@brainalign.register
class MyModel(HyperbolicAlignment):
    pass

@brainalign.register
class MyData(ThingsEEG2):
    pass
"""


def test_a_file_may_bring_every_kind(cli, things, monkeypatch):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    Path("every_kind.py").write_text(EVERY_KIND)
    run = cli.fit(
        *("--plugins=every_kind.py", "--model=MyModel", "--data=MyData", "--model.loss=RowsOnly"),
        *("--model.brain_projector=Squash", "--data.backbone=Quarters"),
        *("--data.views={semantic: Flip}", "--data.augmentations=[Gain]"),
    )
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("evaluate", "run")
    assert "[every_kind]" in cli("list")
    for name in ("Flip", "Gain", "Quarters", "Squash", "RowsOnly"):
        check_plugin(plugins()[name])


@pytest.mark.install
@pytest.mark.slow
def test_an_installed_package_and_a_broken_one_beside_it(things, study, tmp_path):
    offline = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", EXAMPLE, "--target=site", *offline], check=True
    )
    broken = tmp_path / "site" / "broken-1.0.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (broken / "entry_points.txt").write_text("[brainalign.plugins]\nbroken = exits_on_import\n")
    (tmp_path / "site" / "exits_on_import.py").write_text("raise SystemExit('no licence')")

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    fit = python(
        *("-m", "brainalign", "fit", "--config=hyfi.yaml", "--run_dir=run"),
        *("--model.encoder=MyEncoder", "--model.geometry=CityBlock", "--trainer.max_epochs=2"),
        f"--data.features={study.write_npz(tmp_path / 'f.npz')}",
    )
    assert "exits_on_import is broken and was skipped: no licence" in fit.stderr
    reloaded = python(
        "-c",
        "import brainalign, brainalign.testing as testing\n"
        "model = brainalign.load_model('run/checkpoints/last.ckpt')\n"
        "for part in model.encoder, model.geometry:\n"
        "    testing.check_plugin(type(part))\n"
        "    print(type(part).__module__, type(part).__name__)",
    )
    assert reloaded.stdout == "my_plugins MyEncoder\nmy_plugins CityBlock\n"
    with pytest.raises(brainalign.UserError, match="no plug-in named CityBlock"):
        brainalign.load_model("run/checkpoints/last.ckpt")


def test_the_manual_shows_that_package():
    assert (EXAMPLE / "my_plugins.py").read_text() in (CHECKOUT / "docs" / "plugins.md").read_text()

"""A data set written from scratch."""

import inspect
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from commands import assert_reproduces
from fakes import CHANNELS, SPLITS

import brainalign
from brainalign.registry import plugins
from brainalign.testing import Pixels, check_plugin

TRAINING = {"data.backbone": Pixels, "trainer.max_epochs": 30, "model.learning_rate": 0.02}


class PersonFiles(brainalign.DataSet):
    """One archive for each person, in microvolts."""

    def __init__(self, gain: float = 1e-6, **kwargs):
        super().__init__(**kwargs)
        self.gain = gain

    def find_subjects(self):
        return [path.stem.removeprefix("person") for path in self.root.glob("person*.npz")]

    def files(self, subject):
        return [self.root / f"person{subject}.npz"]

    def read(self, subject):
        stored = np.load(self.files(subject)[0])
        trials = pd.DataFrame({"image": stored["images"]})
        info = mne.create_info(CHANNELS, 250, "eeg")
        return mne.EpochsArray(self.gain * stored["eeg"], info, metadata=trials, verbose="error")


@pytest.fixture(autouse=True)
def archives(study, monkeypatch):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    study.write_images(Path("lab"), ("images", "images"))

    def write(subject, sign=1):
        eeg = np.concatenate([study.eeg(subject, split)[:, :2] for split in SPLITS])
        images = np.repeat(study.ids["train"] + study.ids["test"], 2)
        np.savez(
            f"lab/person0{subject}.npz", eeg=sign * np.concatenate(eeg).astype(float), images=images
        )

    write(1), write(2)
    return write


def fit(more=(), **keywords):
    data = {"data": PersonFiles, "data.root": "lab"}
    return brainalign.fit("hyfi.yaml", "recordings.yaml", data, TRAINING, dict(more), **keywords)


def test_it_trains_and_decodes_in_under_40_lines(cli):
    assert len(inspect.getsourcelines(PersonFiles)[0]) < 40
    check_plugin(brainalign.register(PersonFiles), root="lab")
    run = fit()
    assert run.metrics["pairwise"] > 0.8 and run.metrics["data"]["name"] == "PersonFiles"
    data = PersonFiles(root="lab", views={"any": None}, backbone=None)
    epochs = data.read("01")
    epochs = epochs[epochs.metadata["image"].isin(run.scores["gallery"]).to_numpy()]
    gallery = [Path("lab/images", image) for image in run.scores["gallery"]]
    assert_reproduces(run.decoder().rank(epochs, gallery, 99, average_by="image"), run.scores)
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("evaluate", run.path)


def test_it_is_read_again_only_after_a_change(archives, monkeypatch):
    once = {"trainer.max_epochs": 1}
    fit(once, run_dir="run")
    with monkeypatch.context() as patch:
        patch.setattr(PersonFiles, "read", None)
        fit(once | {"data.window": [0, 0.02]})
    archives(1, sign=-1)
    with pytest.raises(brainalign.UserError, match="out of date"):
        fit(once, run_dir="run")


def test_a_study_leaves_each_subject_out():
    data = {"data": PersonFiles, "data.root": "lab", "data.val_fraction": 0.2}
    study = brainalign.study("hyfi_loso.yaml", "recordings.yaml", data, TRAINING)
    assert [run.metrics["data"]["subjects"] for run in study.runs] == [[2], [1]]


class Forgetful(PersonFiles):
    def files(self, subject):
        return []

    def read(self, subject):
        return PersonFiles.read(
            PersonFiles(root=self.root, views={"any": None}, backbone=None), subject
        )


class Unsteady(PersonFiles):
    def read(self, subject):
        return super().read(subject).apply_function(lambda x: x * np.random.default_rng().uniform())


class Bare(PersonFiles):
    def read(self, subject):
        return super().read(subject).get_data()


@pytest.mark.parametrize(
    ("cls", "message"),
    [(Forgetful, "files does not name"), (Unsteady, "other signals"), (Bare, "must be mne.Epochs")],
)
def test_the_contract_finds(cls, message):
    with pytest.raises((AssertionError, brainalign.UserError), match=message):
        check_plugin(brainalign.register(cls), root="lab")

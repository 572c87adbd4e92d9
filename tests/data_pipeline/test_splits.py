"""The table of trials, and splits as plug-ins."""

import re
import sys
from pathlib import Path

import labs
import numpy as np
import pandas as pd
import pytest
import torch
from fakes import Study, options

import brainalign
from brainalign import Fold, UserError
from brainalign.data import ThingsEEG2
from brainalign.data.splits import ConceptFolds, GivenSplit, HeldOutConcepts
from brainalign.evaluation.presentation import Presentation, Scored
from brainalign.evaluation.significance import against_chance, against_chance_in_folds
from brainalign.registry import plugins
from brainalign.testing import check_plugin

MANUAL = Path(__file__).parents[2] / "docs" / "splits.md"
READY = {"data.features": "features.npz", "data.views": {"image": "FoveaBlur"}}
LAB = "ridge.yaml", "recordings.yaml", READY, {"data.root": "lab", "data.window": [0, 0.3]}


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr("brainalign.registry._plugins", plugins())
    yield
    sys.modules.pop("later_sessions", None)


@pytest.fixture
def later_sessions():
    """The options for the plug-in in the manual."""
    code = re.search(r"(?s)```python\n(.*?)```", MANUAL.read_text())[1]
    assert len(code.splitlines()) < 40
    Path("later_sessions.py").write_text(code)
    return {"plugins": "later_sessions.py", "data.split": "LaterSessions"}


@pytest.fixture
def bids():
    """Subject 1 has three sessions and subject 2 has two. The third holds nothing but noise."""
    world = labs.World(n=80)
    for subject, session in (1, 1), (1, 2), (1, 3), (2, 1), (2, 2):
        raw, table = world.recording(
            seed=10 * subject + session, noise=500 if session == 3 else 0.5
        )
        name = f"sub-0{subject}_ses-0{session}_task-view_eeg.fif"
        labs.write(f"sub-0{subject}/ses-0{session}/eeg/{name}", raw, table)
    return world


def test_the_manuals_split_in_a_study_on_bids(bids, later_sessions):
    study = brainalign.study(*LAB, later_sessions, study_dir="study")
    folds = pd.read_csv("study/folds.csv").set_index(["subject", "fold"])
    assert folds.index.tolist() == [(1, "ses-02"), (1, "ses-03"), (2, "ses-02")]
    assert (folds["pairwise"] > 0.9).tolist() == [True, False, True]
    assert study.results["top1"].tolist() == pytest.approx(folds["top1"].groupby("subject").mean())
    assert re.search(r"ses-02 +ses-03\n.*\n[\d.]+ \(2\) +[\d.]+ \(1\)", repr(study))

    run = study.runs[1]
    roles = run.trials().groupby(["session", "role"]).size().to_dict()
    assert roles == {
        **{("ses-01", "train"): 60, ("ses-01", ""): 20, ("ses-02", ""): 80},
        **{("ses-03", "test"): 20, ("ses-03", "whitening"): 60},
    }
    alone = brainalign.fit(*LAB, later_sessions, {"data.fold": "ses-03"})
    assert np.array_equal(alone.scores["scores"], run.scores["scores"])
    assert run.evaluate()["mrr"] == run.metrics["mrr"]
    with pytest.raises(UserError, match="has the folds ses-02, ses-03"):
        brainalign.fit(*LAB, later_sessions)
    with pytest.raises(UserError, match="not tested on the same recordings"):
        brainalign.ensemble(*study.runs[:2])
    before = run.path.joinpath("metrics.json").stat().st_mtime_ns
    brainalign.study(*LAB, later_sessions, study_dir="study")
    assert run.path.joinpath("metrics.json").stat().st_mtime_ns == before


def write_raw_eeg2(root, study, n_sessions):
    """Sessions in the authors' raw layout, whose responses follow the images' features."""
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(12, 4, 1)) * np.hanning(100)
    for session in range(1, n_sessions + 1):
        folder = root / f"sub-01/ses-0{session}"
        folder.mkdir(parents=True)
        for side, name in ("train", "training"), ("test", "test"):
            features = study.features(side)
            shown = rng.permutation(np.tile(np.arange(len(features)), 2))
            signals = np.zeros((5, 300 * len(shown) + 2000))
            signals[:4] = 0.2 * rng.normal(size=signals[:4].shape)
            for place, image in enumerate(shown):
                onset = 500 + 300 * place
                signals[:4, onset : onset + 100] += np.tensordot(features[image], mixing, 1)
                signals[4, onset] = image + 1
            names = ["Pz", "O1", "Oz", "O2", "stim"]
            stored = {"raw_eeg_data": signals, "ch_names": names, "sfreq": 1000}
            np.save(folder / f"raw_eeg_{name}.npy", stored)


def test_the_manuals_split_in_a_study_on_raw_things_eeg2(later_sessions):
    fake, root = Study(n_train=20), Path("data/things-eeg2")
    fake.write_images(root)
    fake.write_npz("features.npz")
    write_raw_eeg2(root, fake, n_sessions=3)
    layers = "ridge.yaml", READY, {"data.window": [0, 0.1]}
    study = brainalign.study(*layers, later_sessions, study_dir="study")
    assert pd.read_csv("study/folds.csv")["fold"].tolist() == ["ses-02", "ses-03"]
    for run, session in zip(study.runs, ("ses-02", "ses-03"), strict=True):
        assert run.metrics["pairwise"] > 0.65
        trials = run.trials().set_index("trial")
        assert set(trials["session"][trials["role"] == "train"]) == {"ses-01"}
        tested = trials.loc[run.scores["trials"]]
        assert len(tested) == 16 and set(tested["session"]) == {session}
        images = run.scores["queries"][run.scores["query_of_trial"]]
        assert images.tolist() == tested["image"].tolist()
    by_option = {"data.test_sessions": [3]}
    assert set(brainalign.fit(*layers, by_option).scores["trials"]) == set(tested.index)


def test_the_table_of_trials(cli, bids, later_sessions):
    trials = brainalign.trials(*LAB, {"data.subjects": [2], "data.val_fraction": 0.1})
    assert trials["role"].value_counts().to_dict() == {"train": 108, "test": 40, "validation": 12}
    assert trials["trial"].is_unique and trials["concept"].str.startswith("kind").all()
    _, table = bids.recording(seed=21)
    first = trials[trials["session"] == "ses-01"]
    assert first["image"].tolist() == table["image"].tolist()
    assert first["onset"].tolist() == pytest.approx(table["onset"].tolist())
    by_fold = brainalign.trials(*LAB, later_sessions)
    assert by_fold.columns[-2:].tolist() == ["role_ses-02", "role_ses-03"]
    assert "240 trials" in cli("trials", "--config=hyfi.yaml", *labs.LAB, "--output=trials.csv")
    Path("mine.csv").write_text("a,b\n")
    assert "--output" in cli.error("trials", "--config=hyfi.yaml", *labs.LAB, "--output=mine.csv")


def test_a_result_says_which_trials_each_query_averages(bids):
    run = brainalign.fit(*LAB, {"data.test_repetitions": 2})
    scores, trials = run.scores, run.trials().set_index("trial")
    assert np.bincount(scores["query_of_trial"]).tolist() == [2] * 20
    images = scores["queries"][scores["query_of_trial"]]
    assert trials["image"][scores["trials"]].tolist() == images.tolist()
    assert (trials["role"] == "test").sum() == 40


def test_folds_on_things(things, study):
    study.write_npz("features.npz")
    tested = []
    for number in 1, 2:
        data = ThingsEEG2(**options(features="features.npz", fold=(number, 2)))
        stage = data.prepared.stages["test"]
        tested += stage.images
        for image, features in zip(stage.images, stage.features["semantic"], strict=True):
            side = "train" if image in study.ids["train"] else "test"
            assert np.array_equal(features, study.features(side)[study.ids[side].index(image)])
    assert sorted(tested) == sorted(study.ids["train"] + study.ids["test"])


def _first(trials):
    return trials["session"] == "ses-01"


def _tested(trials):
    return trials["split"] == "test"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda t: [Fold("a", _first(t), ~_first(t))], "training and test concepts overlap"),
        (lambda t: [Fold("a", _first(t), _tested(t))], "the roles train and test"),
        (lambda t: [Fold("../a", ~_tested(t), _tested(t))], "a name of its own"),
        (lambda t: [Fold("a", t.index[:5], _tested(t))], "True or False for each"),
        (lambda t: [], "one or more"),
        (lambda t: [Fold(n, ~_tested(t), _tested(t)) for n in ("01", "1")], "a name of its own"),
        (lambda t: Fold("a", _tested(t) & False, _tested(t)), "has no train trials"),
        (
            lambda t: [Fold("a", _first(t) & ~_tested(t), _tested(t), ~_first(t) & ~_tested(t))],
            "treat them alike",
        ),
    ],
)
def test_any_fold_is_checked(bids, make, message):
    class Faulty(brainalign.Split):
        def folds(self, trials):
            return make(trials)

    with pytest.raises(UserError, match=message):
        labs.lab(split=Faulty()).prepare()


def test_the_split_seed_draws_a_plug_ins_concepts_too(bids):
    def tested(seed):
        data = labs.lab(split=HeldOutConcepts(), split_seed=seed)
        assert not data.unused_options()
        return data.prepared.stages["test"].concepts

    assert tested(0) != tested(1)


def test_seen_images_within_a_session_have_a_caveat_of_their_own():
    class SecondShowings(brainalign.Split):
        def folds(self, trials):
            is_repeat = trials["image"].duplicated()
            yield Fold("second", train=~is_repeat, test=is_repeat)

    labs.write("sub-01_raw.fif", *labs.World().recording(repeats=2))
    prepared = labs.lab(split=SecondShowings(), allow_seen_images=True).prepared
    assert [caveat.code for caveat in prepared.caveats] == ["seen_in_same_session"]


@pytest.mark.parametrize("split", [GivenSplit, HeldOutConcepts, ConceptFolds])
def test_the_built_in_splits_keep_the_contract(split):
    check_plugin(split)


def test_folds_that_share_images_do_not_count_them_twice():
    fold = Scored(torch.randn(6, 6) + 0.8 * torch.eye(6), Presentation.of(range(6), range(6)))
    once, in_folds = against_chance(fold), against_chance_in_folds
    assert in_folds([fold] * 3, ["abcdef"] * 3) == once
    assert in_folds([fold] * 2, ["abcdef", "abcxyz"]).p_value == min(1, 2 * once.p_value)
    assert in_folds([fold] * 2, ["abcdef", "uvwxyz"]) == against_chance(fold, fold)

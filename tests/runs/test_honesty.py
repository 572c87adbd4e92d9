"""Test data influence nothing, and results mean what they say."""

import numpy as np
import pytest
from fakes import Study, options

from brainalign.alignment import Alignment
from brainalign.data import ThingsEEG2

LEARN = "--trainer.max_epochs=12", "--model.learning_rate=0.01", "--data.batch_size=64"
SELECT = "--data.val_fraction=0.25", "--early_stopping.monitor=val_top1", "--select_by=val_loss"


@pytest.mark.parametrize("selection", [(), SELECT], ids=["last epoch", "validation"])
@pytest.mark.parametrize("source", ["things", "lab"])
def test_replacing_the_test_set_leaves_the_weights_bit_identical(cli, tmp_path, source, selection):
    runs = []
    for name, study in {"a": Study(), "b": Study(n_test=13, test_name="other")}.items():
        if source == "things":
            study.write_images(tmp_path / name)
            study.write_ubp(tmp_path / name)
        else:
            study.write_epochs(tmp_path / name)
        overlay = ["--config=recordings.yaml"] if source == "lab" else []
        places = f"--data.root={name}", f"--data.cache_dir=cache_{name}"
        runs.append(
            cli.fit(*overlay, *places, *selection, "--trainer.max_epochs=4", name=f"run_{name}")
        )
    assert [run.metrics["gallery_size"] for run in runs] == [8, 13]
    assert runs[0].same_weights(runs[1])


def test_true_labels_are_learned_and_shuffled_labels_give_chance(cli, tmp_path):
    study = Study(n_train=100, n_test=200, subjects=[1])
    data = "--data.root=set", f"--data.features={study.write_npz(tmp_path / 'features.npz')}"
    study.write_ubp(tmp_path / "set")
    assert cli.fit(*data, *LEARN, name="true").metrics["top1"] > 0.5

    pairwise = []
    for seed in range(4):

        def shuffle(stored, split, seed=seed):
            if split == "train":
                np.random.default_rng(seed).shuffle(stored["img"])

        study.write_ubp(tmp_path / "set", shuffle)
        metrics = cli.fit(
            *data, *LEARN, f"--seed_everything={seed}", name=f"shuffled{seed}"
        ).metrics
        assert metrics["top1"] <= 0.03
        pairwise.append(metrics["pairwise"])
    assert np.mean(pairwise) == pytest.approx(0.5, abs=0.06)


def test_the_test_set_is_scored_once_and_after_training(cli, things, monkeypatch):
    calls = []

    def recorded(step):
        return lambda self, batch: calls.append(step.__name__) or step(self, batch)

    for name in ("training_step", "validation_step", "test_step"):
        monkeypatch.setattr(Alignment, name, recorded(getattr(Alignment, name)))
    cli.fit()
    assert calls == ["training_step"] * 6 + ["test_step"]


def test_validation_holds_out_whole_training_concepts_for_all_subjects(things, study):
    stages = ThingsEEG2(**options(subjects=[1, 2], val_fraction=0.25)).prepare().stages
    assert (len(stages["val"].concepts), len(stages["val"]), len(stages["train"])) == (3, 18, 54)
    assert not set(stages["val"].concepts) & set(stages["train"].concepts)
    assert sorted(stages["val"].images + stages["train"].images) == study.ids["train"]


def test_test_figures_cannot_be_monitored(cli, things):
    assert "test_top1" in cli.fit_error("--early_stopping.monitor=test_top1")
    assert "--data.val_fraction" in cli.fit_error("--select_by=val_top1")


def test_a_checkpoint_is_not_scored_on_concepts_it_trained_on(cli, things):
    run = cli.fit()
    message = cli.error(
        "validate", *cli.SMALL, f"--ckpt_path={run.last}", "--data.val_fraction=0.25"
    )
    assert "concepts overlap" in message


def test_a_held_out_subject_does_not_reach_the_weights(cli, things):
    own = cli.fit(name="own")
    other = cli.fit("--data.test_subjects=[2]")
    assert other.same_weights(own)
    assert np.load(other.path / "scores.npz")["subjects"].tolist() == [2] * 8

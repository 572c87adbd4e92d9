"""An option is applied or refused."""

from pathlib import Path

import mne
import numpy as np
import pytest
from commands import assert_reproduces, configured, held_out_epochs
from fakes import options

import brainalign
from brainalign.data import Recordings

LAB = "--config=recordings.yaml", "--data.batch_size=16"


def with_offsets(study, subject=1):
    """Epochs from -0.02 s, each with an offset of its own in every channel."""
    epochs = study.epochs(subject, unit=1)
    signals = np.pad(epochs.get_data(), [(0, 0), (0, 0), (5, 0)])
    signals += np.random.default_rng(0).normal(0, 20, (*signals.shape[:2], 1))
    return mne.EpochsArray(
        signals, epochs.info, tmin=-0.02, metadata=epochs.metadata, verbose="error"
    )


def test_a_baseline_is_taken_off_epochs(cli, study):
    study.write_images(root := Path("data/recordings"), ("images", "images"))
    study.write_images(Path("candidates"))
    epochs = with_offsets(study)
    epochs.save(root / "sub-01-epo.fif", fmt="double", verbose="error")

    def signals(**changes):
        data = Recordings(**options(whitening="none", **changes))
        return data.prepare().responses[1].rows["test"].signals

    expected = study.eeg(1, "test").astype(float).mean(1)
    assert signals(baseline=(-0.02, -0.004))[..., 5:] == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(signals(), signals(baseline=None))
    assert "do not cover -0.2 to 0 s" in cli.fit_error(*LAB, "--data.baseline=[-0.2,0]")

    run = cli.fit(*LAB, "--data.baseline=[-0.02,-0.004]")
    table = brainalign.load(run.path).rank(
        epochs["split == 'test'"], "candidates/test_images", 99, average_by="image", subject=1
    )
    assert_reproduces(table, np.load(run.path / "scores.npz"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--data.protocol=loso"], "Use --config hyfi_loso.yaml"),
        (["--config=hyfi_loso.yaml", "--data.protocol=intra"], "Use --config hyfi.yaml"),
        (["--data.views.spare=Original"], "InterpolatedAlignment does not read spare"),
        (["--model=EuclideanAlignment"], "does not read perceptual"),
        (["--data.baseline=[-0.2,0]"], "do not cover -0.2 to 0 s"),
        (["--data.session_repetitions=[1,1]"], "for raw recordings"),
        (["--data.split_seed=1"], "no concepts are drawn"),
        ([*LAB, "--data.test_fraction=0.5"], "come with a split"),
        (
            ["--data.views.semantic={class_path: Layers, init_args: {pooling: mean}}"],
            "pooling has no",
        ),
        (["--data.augmentations=[SubjectMixing]", "--data.group_by_image=true"], "two or more"),
        (["--trainer.check_val_every_n_epoch=2"], "needs validation data"),
        (["--trainer.limit_val_batches=2"], "needs validation data"),
        (["--trainer.gradient_clip_algorithm=value"], "needs --trainer.gradient_clip_val"),
        (["--trainer.sync_batchnorm=false"], "cannot be off"),
        (["--trainer.overfit_batches=2"], "not supported"),
        (["--trainer.model_registry=mine"], "not supported"),
        (["--trainer.limit_test_batches=0"], "every run is tested"),
        (
            [
                "--data.val_fraction=0.3",
                "--select_by=val_loss",
                "--trainer.check_val_every_n_epoch=9",
            ],
            "nothing is validated",
        ),
        (["--cuda_graphs=true"], "needs a GPU"),
        (["--ckpt_path=a.ckpt", "--init_from=b"], "Drop one"),
    ],
)
def test_fit(cli, things, study, words, message):
    study.write_epochs(Path("data/recordings"))
    assert message in cli.fit_error(*words)
    assert not Path("run").exists()


def test_test_validate_and_predict(cli, study):
    study.write_epochs(Path("data/recordings"))
    run = cli.fit(*LAB, "--data.val_fraction=0.3", "--select_by=val_loss")
    cli.fit(*LAB, name="other")
    stored = "--config=run/config.yaml", "--run_dir=run"
    refused = {
        "--data.whitening=none": "data.whitening: zscore -> none",
        "--data.baseline=[0,0.008]": "data.baseline: None -> (0.0, 0.008)",
        "--data.test_fraction=0.5": "come with a split",
        "--data.augmentations=[SignalNoise]": "no effect",
        "--data.train_repetitions=1": "no effect",
        "--model.learning_rate=0.1": "no effect",
        "--trainer.max_epochs=1": "no effect",
        "--select_by=last_epoch": "no effect",
        "--init_from=other": "no effect",
        "--trainer.devices=2": "one device",
        "--config=wandb.yaml": "does not log to W&B",
        "--wandb.project=mine": "does not log to W&B",
    }
    for command in "test", "validate", "predict":
        for option, message in refused.items():
            assert message in cli.error(command, *stored, option), (command, option)
    assert "different weights" in cli.error("test", *stored, "--ckpt_path=other")
    assert "no effect" in cli.error("validate", *stored, "--data.test_repetitions=1")
    as_trained = "--data.whitening=zscore", "--trainer.max_epochs=2", "--select_by=val_loss"
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("test", *stored, *as_trained)


def test_a_checkpoint_alone_points_to_its_configuration(cli, things):
    cli.fit()
    for words in ["--ckpt_path=run/checkpoints/last.ckpt", "--data.root=data"], ["--run_dir=run"]:
        message = cli.error("test", *words)
        assert "No method is chosen" in message and "--config run/config.yaml" in message


@pytest.mark.parametrize(
    ("words", "grid", "message"),
    [
        (["--data.protocol=loso"], None, "Use --config hyfi_loso.yaml"),
        ([], "data.protocol: [intra, loso]", "Use --config hyfi_loso.yaml"),
        (["--protocol=joint", "--data.protocol=intra"], None, "one option"),
        (["--data.subjects=[1]", "--data.test_subjects=[2]"], None, "trains on whom it tests"),
        (["--config=seeded.yaml"], None, "--seeds '[3]'"),
        (["--config=placed.yaml"], None, "for one run"),
        (["--wandb.name=mine"], None, "names its runs itself"),
        (["--slurm", "--workers_per_device=2"], None, "each run is a job"),
        (["--data.split_seed=1"], None, "no concepts are drawn"),
        (["--config=hyfi_table3.yaml"], "method: {a: {}}", "has the axis method too"),
        ([], "data.rate: [125]\n  slow: {a: {data.rate: 50}}", "both set --data.rate"),
        (["--data.features=f.npz"], "data.backbone.gain: [1, 2]", "each of the grid's backbones"),
    ],
)
def test_study(cli, things, study, words, grid, message):
    study.write_npz("f.npz")
    Path("seeded.yaml").write_text("seed_everything: 3")
    Path("placed.yaml").write_text("run_dir: here")
    assert message in cli.error(*cli.study(*words, grid=grid))
    assert not Path("study/runs").exists()


def test_the_other_commands(cli, things, study):
    cli.fit()
    held_out_epochs(study, unit=1).save("sub-01-epo.fif", verbose="error")
    decode = "decode", "run", "--epochs=sub-01-epo.fif", "--output=out.csv"
    images = f"--images={things / 'test_images'}"
    for words, message in {
        ("prepare", *cli.SMALL, "--run_dir=here"): "only fills the caches",
        ("prepare", *cli.SMALL, "--data.views.spare=Original"): "does not read spare",
        ("evaluate", "run", "--trainer.accelerator=abacus"): "--trainer: ",
        ("evaluate", "run", "--data.backbone.weights=a.pt"): "takes no file of weights",
        ("report", "run", "--run=runs/001"): "for a study's folder",
        ("report", "run", "--wandb.images=true"): "nothing is uploaded",
        (*decode, f"--features={study.write_npz('f.npz')}", "--weights=a.pt"): "is for --images",
        (*decode, images, "--weights=a.pt"): "takes no file of weights",
        (*decode, images, "--session=2", "--preprocessed=true"): "chooses the whitening",
    }.items():
        assert message in cli.error(*words), words


def rescaled(study, path, factor, only=""):
    stored = dict(np.load(study.write_npz(path)))
    for view in "fovea_blur_51", "gaussian_blur_31":
        stored[view][[only in name for name in stored["images"]]] *= factor
    np.savez(path, **stored)
    return path


@pytest.mark.parametrize("factor", [0.5, 10])
def test_features_on_another_scale(cli, things, study, factor):
    run = cli.fit(f"--data.features={study.write_npz('f.npz')}")
    other, epochs = rescaled(study, "other.npz", factor), held_out_epochs(study, unit=1)
    with pytest.raises(brainalign.UserError, match=r"other\.npz: the semantic features .* norm of"):
        brainalign.load(run.path).rank(epochs, other)
    assert "norm of" in cli.error("evaluate", "run", "--data.features=other.npz")
    assert "norm of" in cli.error(
        "test", "-c", "run/config.yaml", "--run_dir=run", "--data.features=other.npz"
    )
    apart = rescaled(study, "apart.npz", factor, only="probe")
    assert "norm of" in cli.fit_error(f"--data.features={apart}", name="apart")


def test_a_model_that_normalises_its_features_takes_any_scale(cli, things, study):
    features = f"--data.features={study.write_npz('f.npz')}"
    run = cli.fit("--config=hyperbolic.yaml", features)
    table = brainalign.load(run.path).rank(
        held_out_epochs(study, unit=1), rescaled(study, "other.npz", 10), 99, average_by="image"
    )
    assert_reproduces(table, np.load(run.path / "scores.npz"))


@pytest.mark.parametrize("limit", [1, 1.0])
def test_one_batch_is_not_taken_for_all(limit):
    setup = configured("--config=hyfi.yaml", f"--trainer.limit_train_batches={limit}")
    assert repr(setup.as_plain["trainer"]["limit_train_batches"]) == repr(limit)

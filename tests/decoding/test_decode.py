import shutil
from pathlib import Path

import continuous
import mne
import numpy as np
import pandas as pd
import pytest
import torch
from commands import assert_reproduces, held_out_epochs
from fakes import CHANNELS, Study

import brainalign
from brainalign.decoding import candidates
from brainalign.training.checkpoint import FORMAT_VERSION, KEY

LAB = "--config=recordings.yaml", "--data.batch_size=16"
LEARN = "--trainer.max_epochs=30", "--model.learning_rate=0.02", "--early_stopping=null"


@pytest.fixture
def lab(study):
    study.write_images(Path("candidates"))
    return study.write_epochs(Path("data/recordings"))


@pytest.fixture
def decoder(cli, lab):
    return brainalign.load(cli.fit(*LAB, *LEARN).path)


def decode(cli, run, *more, epochs="sub-01-epo.fif", source="--images=candidates/test_images"):
    said = cli("decode", run, f"--epochs={epochs}", source, "--output=out.csv", *more)
    return pd.read_csv("out.csv"), said


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--data.whitening=mvnn", "--data.channels=[Oz,P3]", "--data.window=[0.008,0.03]"],
        ["--data.rate=125", "--model.gate_input=brain"],
        ["--model.encoder=ATM", "--data.rate=2500", "--data.subjects=[1,2]"],
        [
            "--config=neurobridge.yaml",
            *LAB,
            "--data.backbone=TinyBackbone",
            "--trainer.max_epochs=2",
        ],
    ],
)
def test_a_lone_checkpoint_reproduces_its_runs_scores(cli, study, lab, words, tmp_path):
    run = cli.fit(*LAB, *words)
    stored, subject = dict(np.load(run.path / "scores.npz")), run.metrics["data"]["subjects"][-1]
    shutil.move(run.last, "moved.ckpt")
    for folder in run.path, lab, tmp_path / "cache":
        shutil.rmtree(folder)
    epochs = held_out_epochs(study, subject)
    epochs.reorder_channels(np.random.default_rng(0).permutation(epochs.ch_names).tolist())
    epochs.save(name := f"sub-0{subject}_task-x-epo.fif", verbose="error")
    table, said = decode(cli, "moved.ckpt", "--average_by=image", "--top_k=99", epochs=name)
    assert list(table) == ["epoch", "rank", "image", "score"]
    assert f"that of sub-0{subject} in training" in said
    assert_reproduces(table, stored, subject)


def test_preprocessed_files_are_not_treated_twice(cli, study, things):
    features = study.write_npz("features.npz")
    run = cli.fit(f"--data.features={features}")
    held_out_epochs(study, unit=1).save("sub-01-epo.fif", verbose="error")
    words = "--average_by=image", "--top_k=99"
    table, said = decode(cli, run.path, *words, source=f"--features={features}")
    assert "already preprocessed" in said
    assert_reproduces(table, np.load(run.path / "scores.npz"))
    held_out_epochs(study).save("sub-01-epo.fif", overwrite=True, verbose="error")
    files = "--epochs=sub-01-epo.fif", f"--features={features}", "--output=out.csv"
    assert "--preprocessed false" in cli.error("decode", run.path, *files)
    assert "for their baseline" in cli.error("decode", run.path, *files, "--preprocessed=false")
    said = cli("decode", run.path, *files, "--preprocessed=false", "--cleaned=true")
    assert "(mvnn) was estimated" in said
    mixed = held_out_epochs(study, unit=1)
    mixed.apply_function(lambda own: own / 3 + own[:, :1], "eeg", channel_wise=False)
    with pytest.raises(brainalign.UserError, match="more correlated than in training"):
        brainalign.load(run.path).embed_brain(mixed)


def test_nor_are_epochs_that_the_user_has_whitened(decoder, study):
    epochs, train = held_out_epochs(study), study.epochs(1)["split == 'train'"].get_data("eeg")
    expected = decoder.embed_brain(epochs, subject=1)
    mean, spread = train.mean((0, 2))[:, None], train.std((0, 2))[:, None]
    epochs.pick("eeg").apply_function(lambda own: (own - mean) / spread, channel_wise=False)
    with pytest.raises(brainalign.UserError, match="--preprocessed true"):
        decoder.embed_brain(epochs)
    assert decoder.embed_brain(epochs, preprocessed=True) == pytest.approx(expected, abs=1e-4)


def test_epochs_that_drift_keep_their_stored_whitening(cli, study):
    def drift(epochs, subject=None):
        epochs._data += np.random.default_rng(0).normal(0, 1e-2, (len(epochs), 1, 1))

    study.write_epochs(Path("data/recordings"), drift)
    decoder, epochs = brainalign.load(cli.fit(*LAB).path), held_out_epochs(study)
    drift(epochs)
    for some in epochs, epochs[0]:
        notes = decoder.rank(some, "data/recordings/images").attrs["notes"]
        assert notes[1:] == ["Whitening is that of sub-01 in training."] and "STI" in notes[0]


def test_continuous_recordings_get_their_baseline_and_rate(cli, study):
    study.write_images(Path("lab"), ("images", "images"))
    study.write_images(Path("candidates"))
    raw, table = continuous.recording(study)
    continuous.save(raw, table, Path("lab/sub-01_raw.fif"))
    run = cli.fit(
        *LAB, "--data.root=lab", "--data.window=[0,0.036]", "--data.rate=125", "--data.filter=null"
    )
    table = table[table["split"] == "test"]
    events = np.ones((len(table), 3), int)
    events[:, 0] = raw.time_as_index(table["onset"], use_rounding=True)
    cut = {"metadata": table, "baseline": None, "verbose": "error"}
    decoder = brainalign.load(run.path)
    # These reach as far beyond the window as the filter against aliases does.
    longer = mne.Epochs(raw, events, tmin=-0.34, tmax=0.18, **cut)
    found = decoder.rank(longer, "candidates/test_images", 99, average_by="image", subject=1)
    assert_reproduces(found, np.load(run.path / "scores.npz"))
    with pytest.raises(brainalign.UserError, match=r"-0\.2 to 0 s for their baseline"):
        decoder.embed_brain(mne.Epochs(raw, events, tmin=0, tmax=0.06, **cut))


def test_a_new_subject_is_whitened_by_the_given_recordings(cli, decoder, study):
    epochs = held_out_epochs(study, 2, unit=3e-4)
    epochs.save("sub-07-epo.fif", verbose="error")
    table, said = decode(cli, "run", "--top_k=1", epochs="sub-07-epo.fif")
    assert "estimated from the 32 given epochs of sub-07, a new subject" in said
    assert table["epoch"].tolist() == list(range(32))
    assert ("images/" + table["image"] == epochs.metadata["image"].to_numpy()).mean() > 0.5


def test_mistakes_are_named(decoder, study):
    def refusal(epochs, images="candidates/test_images", **options):
        with pytest.raises(brainalign.UserError) as error:
            decoder.rank(epochs, images, **options)
        return str(error.value)

    epochs = held_out_epochs(study)
    assert "missing: Pz, O2" in refusal(epochs.copy().drop_channels(["Pz", "O2"]))
    assert "0 to 0.02 s, and the model needs 0 to 0.036 s" in refusal(epochs.copy().crop(0, 0.02))
    assert "Did you mean image?" in refusal(epochs, average_by="imag")
    assert "no images" in refusal(epochs, [])
    assert "absent does not exist" in refusal(epochs, "absent")
    assert "more than once" in refusal(epochs, 2 * [next(Path("candidates").rglob("*.png"))])
    np.savez("narrow.npz", images=["a/b"], fovea_blur_51=[[1.0]], gaussian_blur_31=[[1.0]])
    assert "1 wide" in refusal(epochs, "narrow.npz")
    epochs._data[3, CHANNELS.index("Oz"), 2] = np.nan
    assert "trial 3 (channel Oz)" in refusal(epochs)
    epochs.info["bads"] = ["Oz"]
    assert "set to zero: Oz" in decoder.rank(epochs, "candidates/test_images").attrs["notes"][-1]


@pytest.mark.parametrize("order", "CF")
def test_a_gallery_in_pieces_ranks_as_a_whole_one(decoder, study, monkeypatch, order):
    rng, epochs = np.random.default_rng(0), held_out_epochs(study)
    ids = [f"many/{number}.png" for number in range(50)]
    features = {
        role: rng.normal(0, 0.3, (50, 12)).astype("f4", order) for role in decoder.spec.views
    }
    np.savez(
        "many.npz",
        images=ids,
        fovea_blur_51=features["semantic"],
        gaussian_blur_31=features["perceptual"],
    )
    monkeypatch.setattr(candidates, "IMAGES_AT_ONCE", 7)
    monkeypatch.setattr("brainalign.decoding.gallery._MOST_QUERIES_AT_ONCE", 5)
    table = decoder.rank(epochs, "many.npz", top_k=9, subject=1)
    monkeypatch.setattr(candidates.FeatureFile, "pieces", None)  # It is cached now.
    images = decoder.model.embed_images({k: torch.tensor(own) for k, own in features.items()})
    assert decoder.embed_images("many.npz") == pytest.approx(
        images.detach().numpy(), rel=1e-4, abs=1e-5
    )
    best = decoder.model.score(torch.tensor(decoder.embed_brain(epochs, subject=1)), images).topk(9)
    assert table["image"].tolist() == [ids[number] for number in best.indices.flatten()]
    assert table["score"].tolist() == pytest.approx(best.values.flatten().tolist(), abs=1e-4)


def test_tied_scores_count_against_decoding_as_they_do_in_testing(decoder, study, monkeypatch):
    epochs, images = held_out_epochs(study), "candidates/test_images"
    monkeypatch.setattr("brainalign.decoding.gallery._MOST_QUERIES_AT_ONCE", 3)
    accuracy = decoder.rank(epochs, images, average_by="image").attrs["accuracy"]
    tested = brainalign.open("run").metrics
    for name in "top1", "top5", "mrr", "median_rank", "pairwise", "n_queries":
        assert accuracy[name] == pytest.approx(tested[name])
    monkeypatch.setattr(decoder.model, "score", lambda x, y: torch.zeros(len(x), len(y)))
    tied = decoder.rank(epochs, images).attrs["accuracy"]
    assert (tied["top1"], tied["top5"], tied["median_rank"]) == (0, 0, 8)


def test_names_stay_text_and_other_files_stay_whole(cli, decoder, study):
    Path("odd/=1+1").mkdir(parents=True)
    shutil.copy(next(Path("candidates").rglob("*.png")), "odd/=1+1/<script>.PNG")
    Path("odd/=1+1/._litter.png").touch()
    held_out_epochs(study).save("sub-01-epo.fif", verbose="error")
    assert set(decode(cli, "run", source="--images=odd")[0]["image"]) == {"'=1+1/<script>.PNG"}
    words = "--epochs=sub-01-epo.fif", "--images=odd", "--output=sub-01-epo.fif"
    assert "is not a table from decode" in cli.error("decode", "run", *words)


@pytest.mark.parametrize(
    "kept",
    ["study_format_1/runs/001/sub-01/seed-0", "checkpoint_format_2", "run_format_2"],
    ids=["1", "2", "3"],
)
def test_each_released_checkpoint_decodes(study, kept):
    run = Path(__file__).parents[1] / "data" / kept
    epochs, features = held_out_epochs(study, unit=1), study.write_npz("features.npz")
    table = brainalign.load(run / "checkpoints/last.ckpt").rank(
        epochs, features, 99, average_by="image", subject=1
    )
    assert_reproduces(table, np.load(run / "scores.npz"))


def test_every_checkpoint_format_is_kept():
    kept = Path(__file__).parents[1].glob("data/**/*.ckpt")
    versions = {torch.load(path)[KEY]["format_version"] for path in kept}
    assert versions == set(range(1, FORMAT_VERSION + 1))


def test_fine_tuning_starts_from_the_weights_and_remembers_their_concepts(cli, things):
    source = cli.fit(*LEARN, name="source")
    onto = "--init_from=source", "--data.subjects=[2]"
    assert cli.fit(*onto, "--model.learning_rate=0", name="still").same_weights(source)
    tuned, scratch = cli.fit(*onto, "--data.val_fraction=0.5"), cli.fit(onto[1], name="scratch")
    assert tuned.metrics["mrr"] > scratch.metrics["mrr"] and not tuned.same_weights(source)
    assert tuned.checkpoint["global_step"] == 4
    assert len(tuned.checkpoint[KEY]["trained_concepts"]) == 12
    assert "times" in cli.fit_error(*onto, "--data.window=[0,0.02]", name="other")

    swapped = Study()
    swapped.ids = {
        split: [own.replace("thing", "new").replace("probe", "thing") for own in ids]
        for split, ids in swapped.ids.items()
    }
    swapped.write_images(Path("swapped"))
    swapped.write_ubp(Path("swapped"))
    assert "not be zero-shot" in cli.fit_error(*onto, "--data.root=swapped", name="other")


def test_subject_tokens_start_afresh_for_other_subjects(cli, things):
    atm = "--model.encoder=ATM", "--data.rate=2500", "--trainer.max_epochs=1"
    cli.fit(*atm, "--data.subjects=[1,2]", name="source")
    assert "apart from encoder." in cli.fit(*atm, "--init_from=source/checkpoints/last.ckpt").output

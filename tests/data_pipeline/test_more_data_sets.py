"""THINGS-EEG1, Alljoined, transfer between data sets, and calibration curves."""

import pickle
import shutil
import zlib
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from commands import (
    INTERRUPTIBLE,
    assert_reproduces,
    configured,
    held_out_epochs,
    interrupted,
    scores,
)
from fakes import CHANNELS, N_TIMES, SPLITS, Study, options

import brainalign
from brainalign.data import Alljoined, ThingsEEG1
from brainalign.data.names import concept_of, image_id
from brainalign.errors import UserError
from brainalign.testing import check_plugin

LEARN = "--trainer.max_epochs=30", "--model.learning_rate=0.02"
AS_RECORDED = "--data.filter=null", "--data.whitening=none", "--data.baseline=null"
EEG1 = "-c=hyfi.yaml", "-c=things_eeg1.yaml", "--data.features=ready.npz", *AS_RECORDED


def code_of(image):
    """What is planted: a number that only this image has."""
    return zlib.crc32(image.encode()) % 10**6 / 10**6


def write_eeg1(table, subject, names=("Oz", "Pz", "Fz"), in_ms=False):
    """Each image's code stands in Oz from 20 ms after its onset."""
    folder = Path(f"data/things-eeg1/sub-{subject:02d}/eeg")
    folder.mkdir(parents=True)
    images, starts = table["stim"].map(image_id), (table["onset"] * 250).round().astype(int)
    signals = np.random.default_rng(subject).normal(0, 1e-9, (len(names), starts.max() + 500))
    for lag in range(5, 15):
        signals[0, starts + lag] = 1e-5 * images.map(code_of)
    raw = mne.io.RawArray(signals, mne.create_info(list(names), 250, "eeg"), verbose="error")
    raw.export(folder / f"sub-{subject:02d}_task-rsvp_eeg.vhdr", verbose="error")
    if in_ms:
        table = table.assign(onset=(1000 * table["onset"]).round().astype(int))
    table.to_csv(folder / f"sub-{subject:02d}_task-rsvp_events.tsv", sep="\t", index=False)
    if not Path("ready.npz").exists():
        ids = images.unique().tolist()
        rows = np.random.default_rng(0).normal(size=(len(ids), 16))
        rows[:, 0] = [*map(code_of, ids)]
        np.savez("ready.npz", images=ids, fovea_blur_51=rows, gaussian_blur_31=rows)


def assert_paired(stage, sample, unit):
    planted = np.concatenate(
        [block.signals[block.rows][:, :, sample].max(1) for block in stage.blocks]
    )
    assert planted / unit == pytest.approx(stage.features["semantic"][stage.targets, 0], abs=1e-3)


@pytest.mark.parametrize("in_ms", [False, True])
def test_the_real_table_of_things_eeg1(samples, in_ms):
    table = pd.read_csv(samples / "things_eeg1" / "sub-02_task-rsvp_events.tsv.gz", sep="\t")
    write_eeg1(table.drop(columns=["sample"] * in_ms), 2, in_ms=in_ms)
    prepared = configured(*EEG1, "--data.window=[0,0.08]").data.prepare()
    train, test = prepared.stages["train"], prepared.stages["test"]
    assert (len(train.images), len(test.images), len(train.concepts)) == (19_848, 200, 1654)
    assert prepared.responses[2].rows["test"].n_trials == 2400
    assert prepared.responses[2].dropped == {"test concept in training": 2400}
    assert prepared.training_minutes == pytest.approx(19_848 / 600)
    for stage in train, test:
        assert_paired(stage, 10, 1e-5)
    listed = samples / "things_eeg2" / "image_metadata.npy"
    tested_there = set(np.load(listed, allow_pickle=True).item()["test_img_files"])
    fewer = configured(*EEG1, "--data.window=[0,0.08]", f"--data.without_concepts={listed}").data
    for stage, count in (train, 155), (fewer.prepare().stages["train"], 0):
        assert len(tested_there & {Path(image).name for image in stage.images}) == count


def small_table():
    shown = [(concept, number, 0) for number in range(3) for concept in range(10)]
    shown += [(concept, 9, 1) for concept in (0, 1, 2)] * 2
    table = pd.DataFrame(shown, columns=["object", "number", "isteststim"])
    paths = [f"stimuli\\c{concept}\\c{concept}_{n:02d}s.jpg" for concept, n, _ in shown]
    return table.assign(stim=paths, onset=1 + np.arange(len(table)) / 10, duration=50)


def test_things_eeg1s_exclusions_and_odd_subjects(cli):
    assert "download things-eeg1" in cli.error("prepare", *EEG1[:2])
    table, many = small_table(), ["Oz", "Pz", "Fz", *(f"X{n}" for n in range(124))]
    write_eeg1(table, 2)
    write_eeg1(table[:30].drop(columns="isteststim"), 1)
    write_eeg1(table, 18)
    write_eeg1(table, 49, many, in_ms=True)
    data = configured(*EEG1, "--data.protocol=joint").data
    assert data.chosen_subjects() == ([2, 49], [2, 49]) and data.prepare().spec.n_times == 250
    assert configured(*EEG1, "--data.subjects=[49]").data.prepare().spec.channels == ("Pz", "Oz")
    loso = "--data.protocol=loso", "--data.subjects=[1,18]", "--data.test_subjects=[49]"
    stages = configured(*EEG1, *loso).data.prepare().stages
    assert len(stages["train"]) == 2 * 21 and stages["test"].concepts == ["c0", "c1", "c2"]
    assert_paired(
        configured(*EEG1, *loso, "--data.window=[0,0.08]").data.prepare().stages["train"], 10, 1e-5
    )
    check_plugin(ThingsEEG1, **options(features="ready.npz", filter=None))
    assert "no test block" in cli.error("prepare", *EEG1, "--data.subjects=[1]")


def test_subjects_49_and_50_are_read_as_the_others_are():
    cap = ["Oz", "Pz", "FCz", *(f"E{n}" for n in range(60))]
    write_eeg1(table := small_table(), 2, cap)
    shutil.copytree(
        first := Path("data/things-eeg1/sub-02/eeg"),
        odd := Path("data/things-eeg1/sub-49/eeg"),
        ignore=lambda _, names: names,
    )
    table.to_csv(odd / "sub-49_task-rsvp_events.tsv", sep="\t", index=False)
    against_cz = mne.io.read_raw(first / "sub-02_task-rsvp_eeg.vhdr").get_data()
    against_fcz = against_cz - against_cz[2]
    against_fcz[2] = -against_cz[2]
    unconnected = np.random.default_rng(0).normal(0, 1e-3, (64, against_cz.shape[1]))
    names = [name.replace("FCz", "Cz") for name in cap] + [f"X{n}" for n in range(64)]
    raw = mne.io.RawArray(np.vstack([against_fcz, unconnected]), mne.create_info(names, 250, "eeg"))
    raw.export(odd / "sub-49_task-rsvp_eeg.vhdr", verbose="error")
    for reference in "null", "average":
        words = "--data.protocol=loso", "--data.channels=null", f"--data.reference={reference}"
        prepared = configured(*EEG1, *words, "--data.whitening=none").data.prepare()
        assert sorted(prepared.spec.channels) == sorted(cap)
        ours, theirs = (prepared.responses[who].rows["train"].signals for who in (2, 49))
        assert np.abs(ours - theirs).max() < 1e-4 * np.abs(ours).max()


def write_alljoined(study, root=Path("data/alljoined"), spelt=lambda concept: concept):
    """Shuffled and ragged, with dropped trials and oddballs. Returns the rows that were kept."""
    rng, planned = np.random.default_rng(0), []
    for split, first in zip(SPLITS, (0, 16_540), strict=True):
        for at, (image, eeg) in enumerate(zip(study.ids[split], study.eeg(1, split), strict=True)):
            path, concept = f"/srv/x/{first + at:05d}.jpg", spelt(concept_of(image))
            planned += [
                (f"stim_{split}", path, concept, False, image, each) for each in eeg[: 2 + at % 3]
            ]
            planned += [(f"stim_{split}", path, concept, True, image, None)] * (at % 2)
    planned.append(("oddball", "16741.jpg", "toy", False, "", None))
    columns = ["partition", "image_path", "category_name", "dropped", "id", "eeg"]
    table = pd.DataFrame([planned[at] for at in rng.permutation(len(planned))], columns=columns)
    (folder := root / "preprocessed_eeg" / "sub-01").mkdir(parents=True)
    table.iloc[:, :4].assign(subject=1).to_parquet(
        folder / "experiment_metadata_categories.parquet"
    )
    kept = table[table["eeg"].notna()]
    for split, name in zip(SPLITS, ("training", "test"), strict=True):
        eeg = np.stack(kept["eeg"][kept["partition"] == f"stim_{split}"].tolist()).astype(float)
        stored = {"preprocessed_eeg_data": eeg, "ch_names": CHANNELS, "configs": {}}
        # Its authors resample from 256 Hz, which leaves the times a fifth of a sample late.
        content = pickle.dumps(stored | {"times": 0.00078125 + np.arange(N_TIMES) / 250}, 5)
        (folder / f"preprocessed_eeg_{name}_flat.npy").write_bytes(content)
    study.write_images(Path("named"))
    (root / "stimuli" / "images").mkdir(parents=True)
    for row in kept.drop_duplicates("id").itertuples():
        (source,) = Path("named").glob(f"*/{row.id}")
        source.rename(root / "stimuli" / "images" / Path(row.image_path).name)
    return kept


def test_alljoined_pairs_ragged_trials_with_things_eeg2s_ids(cli, study):
    kept = write_alljoined(study)
    study.write_metadata(Path("data/alljoined"))
    prepared = configured(*cli.SMALL, "-c=alljoined.yaml", "--data.channels=null").data.prepare()
    for split in SPLITS:
        stage = prepared.stages[split]
        assert stage.images == sorted(study.ids[split])
        means = [
            np.mean(kept["eeg"][kept["id"] == image].tolist(), 0, float) for image in stage.images
        ]
        assert stage.blocks[0].signals == pytest.approx(np.array(means), abs=1e-5)
    assert prepared.responses[1].dropped == {"by the data set's authors": 22}
    check_plugin(Alljoined)
    run = cli.fit("-c=alljoined.yaml", *LEARN)
    assert run.metrics["pairwise"] > 0.9 and "does not repeat" not in cli("evaluate", "run")
    (path,) = Path("data").rglob("*.parquet")
    table = pd.read_parquet(path)
    table.assign(category_name=table["category_name"][::-1].tolist()).to_parquet(path)
    assert "calls it" in cli.fit_error("-c=alljoined.yaml", name="a")
    table.assign(dropped=False).to_parquet(path)
    assert "paired row by row" in cli.fit_error("-c=alljoined.yaml", name="b")


def test_another_data_sets_test_concepts_are_refused_under_any_name(cli):
    target = Study(test_name="ice_cream")
    write_alljoined(target, spelt=lambda concept: concept.replace("_", " ").title())
    # Its training concepts are Alljoined's test concepts, in other pictures.
    source = Study()
    source.ids["train"][:9] = [f"ice-cream{n // 3}/other_{n}.png" for n in range(9)]
    source.write_epochs(Path("lab"))
    lab = "-c=recordings.yaml", "--data.root=lab", "--data.val_fraction=0.3"
    cli.fit(*lab, name="leaky")
    message = cli.fit_error("-c=alljoined.yaml", "--init_from=leaky")
    assert "ice_cream0, ice_cream1, ice_cream2" in message and "--data.without_concepts" in message
    target.write_metadata(Path("listed"))
    clean = cli.fit(*lab, "--data.without_concepts=listed/image_metadata.npy", name="clean")
    assert "3 concepts are kept out" in clean.output
    Path("listed/image_metadata.npy").unlink()
    assert "already finished" in cli("fit", "-c=clean/config.yaml", "--run_dir=clean")
    tuned = cli.fit("-c=alljoined.yaml", "--init_from=clean")
    assert "5 of its 7 channels are among these 5" in tuned.output
    assert "none of them" in cli.fit_error(*lab, "--data.without_concepts=[dog]", name="idle")


def test_channels_are_matched_by_name(cli, things, study, monkeypatch):
    source = cli.fit(*LEARN, name="source")
    onto = "--init_from=source", "--data.channels=[O2,Fz,Oz,O1,Pz,P3]"
    still = cli.fit(*onto, "--model.learning_rate=0", name="still")
    assert scores(still) == pytest.approx(scores(source), abs=1e-4)
    fewer = "--init_from=source", "--data.channels=[Oz,Fz,P3]"
    unbroken = cli.fit(*INTERRUPTIBLE, *fewer, name="unbroken")
    interrupted(cli, monkeypatch, *fewer)
    run = cli.fit(*INTERRUPTIBLE, *fewer)
    assert run.same_weights(unbroken) and run.checkpoint["state_dict"]["montage.weight"][:, 1].any()
    assert f"MRR {run.metrics['mrr']:.3f}" in cli("test", "-c=run/config.yaml", "--run_dir=run")
    epochs = held_out_epochs(study, unit=1)
    table = brainalign.load("run").rank(epochs, things / "test_images", 8, average_by="image")
    assert_reproduces(table, np.load("run/scores.npz"))
    again = cli.fit(
        "--init_from=run", "--data.channels=[P3,Oz,Fz]", "--model.learning_rate=0", name="again"
    )
    assert scores(again) == pytest.approx(scores(run), abs=1e-4)
    assert "none of those channels" in cli.fit_error(
        "--init_from=source", "--data.channels=[Cz]", name="a"
    )
    assert "'[0, 0.036]'" in cli.fit_error("--init_from=source", "--data.window=[0,0.02]", name="b")


def test_a_new_subjects_layer_starts_from_the_others_mean(cli):
    Study(subjects=(1, 2, 3)).write_epochs(Path("lab"))
    words = "-c=recordings.yaml", "--data.root=lab"
    words += ("--model.front=[{class_path: PerSubject, init_args: {layer: ChannelMix}}]",)
    left_out = cli.fit(
        *words, *LEARN, "--data.subjects=[2,3]", "--data.test_subjects=[1]", name="source"
    )
    still = cli.fit(*words, "--init_from=source", "--model.learning_rate=0")
    assert scores(still) == pytest.approx(scores(left_out), abs=1e-3)


@pytest.mark.slow
def test_the_calibration_curve_starts_at_the_loso_figure_and_rises(tmp_path):
    small = {"data.backbone": "Pixels", "plugins": "brainalign.testing", "data.rate": 50}
    small |= {"data.test_concepts": 50, "model.learning_rate": 1e-3, "trainer.max_epochs": 20}
    layers = "hyfi_loso.yaml", "demo.yaml", small, {"data.test_subjects": [1, 2]}
    plain = brainalign.study(*layers, seeds=[0, 1], study_dir="study").results
    study = brainalign.study(*layers, seeds=[0, 1], fine_tune=[0.25, 1], study_dir="study")
    curve = study.results.groupby(["start", "minutes"])["mrr"].mean()
    tuned, scratch = curve["other subjects"], curve["scratch"]
    assert tuned.index.tolist() == pytest.approx([0, 100 * 4 / 60, 400 * 4 / 60])
    assert tuned.iloc[0] == pytest.approx(plain["mrr"].mean())
    assert (tuned.diff().dropna() > 0).all() and scratch.iloc[0] < tuned.iloc[1]
    assert "against minutes" in repr(study) and "differ" not in str(study.summary["obstacle"])
    study.report(analyses="none")
    assert len(pd.read_csv("study/report_figures/calibration_curve.csv")) == 5
    with pytest.raises(UserError, match="needs something to start from"):
        brainalign.study("hyfi.yaml", "demo.yaml", small, fine_tune=[1])

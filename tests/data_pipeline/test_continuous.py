"""A lab's continuous recordings and their tables."""

import shutil

import mne
import numpy as np
import pandas as pd
import pytest
from continuous import WINDOW, recording, save
from fakes import CHANNELS, SPLITS, everything, options

from brainalign.data import Recordings
from brainalign.data.readers import tables
from brainalign.data.summary import summarise
from brainalign.errors import UserError


@pytest.fixture
def root(study, tmp_path):
    study.write_images(tmp_path / "lab", ("images", "images"))
    return tmp_path / "lab"


def lab(**overrides):
    as_recorded = {"whitening": "none", "filter": None}
    return Recordings(**options(root="lab", window=WINDOW) | as_recorded | overrides)


def assert_planted(study, data, subject=1, tolerance=1e-5):
    for split in SPLITS:
        expected = study.eeg(subject, split).astype(float).mean(1)[..., 1:]
        rows = data.prepare().responses[subject].rows[split]
        assert rows.images == study.ids[split]
        assert 1e5 * rows.signals[..., 1:] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("name", "table", "tolerance"),
    [
        ("sub-01_raw.fif", "sub-01_events.csv", 1e-5),
        ("sub-01.edf", "sub-01.csv", 1e-3),
        ("sub-01/recording_raw.fif", "events.csv", 1e-5),
        ("only_raw.fif", "only.csv", 1e-5),
    ],
)
def test_formats_and_names(study, root, name, table, tolerance):
    save(*recording(study, first_samp=777), root / name, table)
    assert_planted(study, lab(onsets_from="file"), tolerance=tolerance)


@pytest.mark.parametrize("whitening", ["auto", "mvnn"])
def test_volts_train_with_no_option_set(cli, study, root, whitening):
    save(*recording(study), root / "sub-01_raw.fif")
    training = "--trainer.max_epochs=30", "--model.learning_rate=0.01", "--data.window=[0, 0.036]"
    run = cli.fit(
        "--config=recordings.yaml", "--data.root=lab", f"--data.whitening={whitening}", *training
    )
    assert run.metrics["pairwise"] > 0.8


def test_the_whole_epoch_by_default(study, root):
    save(*recording(study), root / "sub-01_raw.fif")
    times = lab(window=None).prepare().spec.times
    assert (times[0], times[-1], len(times)) == (-0.2, 1, 301)


def test_bids(study, root):
    (root / "images").rename(root / "stimuli")
    for run, keep in (1, slice(50)), (2, slice(50, None)):
        raw, table = recording(study, keep=keep)
        raw.rename_channels({"STI": "Trigger"}).set_channel_types(
            {"Trigger": "eeg"}, on_unit_change="ignore"
        )
        table["stim_file"] = table.pop("image").str.removeprefix("images/")
        table.loc[999] = {"onset": 0.5, "split": "n/a", "stim_file": "n/a"}
        stem = f"sub-01_ses-{run}_task-view"
        folder = root / "sub-01" / f"ses-{run}" / "eeg"
        save(raw, table, folder / f"{stem}_eeg.fif", f"{stem}_events.tsv", sep="\t")
        channels = pd.DataFrame(
            {"name": raw.ch_names, "type": ["EEG"] * 7 + ["TRIG"], "status": "good"}
        )
        channels.to_csv(folder / f"{stem}_channels.tsv", sep="\t", index=False)
    shutil.copy(folder / f"{stem}_eeg.fif", folder / "sub-01_ses-2_task-rest_eeg.fif")
    shutil.copytree(root / "sub-01", root / "derivatives" / "sub-01")

    data = lab()
    assert_planted(study, data)
    assert "2 event without an image" in summarise(data) and "task-rest" in summarise(data)

    channels.loc[2, "status"] = "bad"
    channels.to_csv(folder / f"{stem}_channels.tsv", sep="\t", index=False)
    assert not everything(lab().test_dataloader())[0][:, 2].any()

    (folder / f"{stem}_events.tsv").unlink()
    with pytest.raises(UserError, match=rf"no table of trials: .*{stem}_eeg\.fif"):
        lab().prepare()


def test_subjects_differ_in_channel_order_and_repetitions(study, root):
    save(*recording(study), root / "sub-01_raw.fif")
    raw, table = recording(study, 2)
    save(
        raw.reorder_channels(CHANNELS[::-1]),
        table.drop_duplicates("image"),
        root / "sub-02_raw.fif",
    )
    responses = lab(subjects=[1, 2]).prepare().responses
    assert [own.rows["test"].n_trials for own in responses.values()] == [32, 8]
    assert responses[2].channels == CHANNELS
    assert responses[2].rows["test"].signals == pytest.approx(
        responses[1].rows["test"].signals, abs=5e-6
    )


def test_bad_stretches_and_the_edges_are_dropped_and_reported(study, root):
    raw, table = recording(study)
    victim = study.ids["test"][0]
    onsets = table["onset"][table["image"].str.endswith(victim)]
    raw.set_annotations(mne.Annotations(onsets, 0.01, "BAD_blink"))
    table.loc[999] = {
        "image": table["image"].iloc[0],
        "split": table["split"].iloc[0],
        "onset": 0.1,
    }
    save(raw, table, root / "sub-01_raw.fif")
    data = lab()
    assert data.prepare().responses[1].dropped == {"BAD_blink": 4, "beyond the recording": 1}
    assert "4 BAD_blink" in summarise(data)
    stage = data.prepare().stages["test"]
    assert (len(stage), stage.images) == (7, study.ids["test"])


def test_a_channel_that_is_bad_only_in_the_test_run_leaves_training_alone(study, root):
    raw, table = recording(study)
    save(raw, table[table["split"] == "train"], root / "sub-01_run-1_raw.fif")
    save(raw, table[table["split"] == "test"], root / "sub-01_run-2_raw.fif")
    before = lab(whitening="mvnn").identity("train")
    raw.info["bads"] = ["Pz"]
    raw._data[3] = np.nan
    save(raw, table[table["split"] == "test"], root / "sub-01_run-2_raw.fif")
    data = lab(whitening="mvnn")
    assert data.identity("train") == before
    assert not everything(data.test_dataloader())[0][:, 3].any()


TYPED = {
    "semicolons and decimal commas": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "byte-order mark and CRLF": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "header": lambda t: t.to_csv(index=False, header=["Stim File ", " SPLIT", "Onset"]),
    "blank rows": lambda t: "\n" + t.to_csv(index=False).replace("\n", "\n\n,,\n"),
    "windows paths": lambda t: t.to_csv(index=False).replace("images/", "D:/x/").replace("/", "\\"),
    "quotes and spaces": lambda t: t.to_csv(index=False, quoting=1).replace(",", ", "),
    "empty column": lambda t: t.assign(concept="").to_csv(index=False),
    "index column and any order": lambda t: t[::-1].to_csv(),
}


@pytest.mark.parametrize("form", TYPED)
def test_tables_as_people_save_them(study, root, form):
    raw, table = recording(study)
    save(raw, table, root / "sub-01_raw.fif", "sub-01.csv")
    (root / "sub-01.csv").write_bytes(TYPED[form](table).encode())
    assert_planted(study, lab())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda t: t.assign(onset=1000 * t["onset"]).to_csv(), "--data.onset_unit ms"),
        (lambda t: t.assign(onset=1.0).to_csv(), "two images at the onset 1"),
        (lambda t: t.to_csv().replace(",0.8\n", ",soon\n"), "onset is 'soon' in row 2"),
        (lambda t: t.to_csv().replace(",0.8\n", ",\n"), "onset is empty in row 2"),
        (lambda t: t.to_csv().replace("onset", "time"), "no column named onset"),
        (lambda t: t.to_csv().replace("split", "Onset"), "more than one column named onset"),
        (lambda t: t.to_csv().replace(",0.8\n", ',"1,000.8"\n'), "both commas"),
        (lambda t: t[:0].to_csv(), "names no images"),
        (lambda t: t.to_csv().replace("probe", "pr\udce9be"), "in UTF-8"),
        (lambda t: "", "cannot be read as a table"),
    ],
)
def test_unusable_tables(study, root, text, message):
    raw, table = recording(study)
    save(raw, table, root / "sub-01_raw.fif", "sub-01.csv")
    (root / "sub-01.csv").write_bytes(text(table).encode(errors="surrogateescape"))
    with pytest.raises(UserError, match=rf"(?s)sub-01\.csv.*{message}"):
        lab().prepare()


def test_an_enormous_table_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(UserError, match="over 50 MB"):
        tables.read_table(tmp_path / "big.csv")


@pytest.mark.parametrize("name", ["sub-01_raw.fif", "sub-01.edf"])
def test_a_truncated_recording(study, root, name):
    save(*recording(study), root / name)
    (root / name).write_bytes((root / name).read_bytes()[:-9000])
    with pytest.raises(UserError, match=f"(?s){name} .*truncated"):
        lab().prepare()


def test_the_eeglab_sample_agrees_with_mne(samples, study, root):
    """It has no image identities, so its 80 squares are dealt out to 20 images in turn."""
    for file in (samples / "eeglab").iterdir():
        shutil.copy(file, root)
    raw = mne.io.read_raw(root / "eeglab_data.set", verbose="error")
    squares = raw.annotations.description == "square"
    images = np.tile(study.ids["train"][:15] + study.ids["test"][:5], 4)
    table = pd.DataFrame({"onset": raw.annotations.onset, "image": "n/a", "split": "n/a"})
    table.loc[squares, "image"] = images
    table.loc[squares, "split"] = np.tile(["train"] * 15 + ["test"] * 5, 4)
    table.to_csv(root / "eeglab_data_events.tsv", sep="\t", index=False)

    events, _ = mne.events_from_annotations(raw, {"square": 1}, verbose="error")
    epochs = mne.Epochs(
        raw, events, tmin=-0.2, tmax=1, baseline=(None, 0), picks="eeg", verbose="error"
    )
    expected = epochs.get_data()
    data = lab(window=None, train_repetitions=1, test_repetitions=1, exclude=None)
    responses = data.prepare().responses[1]
    actual = np.concatenate([responses.rows[split].signals for split in SPLITS])
    in_row_order = (
        expected.reshape(4, 20, *expected.shape[1:]).swapaxes(0, 1).reshape(expected.shape)
    )
    assert np.abs(actual - in_row_order).max() <= 1e-6 * np.abs(expected).max()
    assert responses.times == pytest.approx(epochs.times)
    assert (responses.channels, responses.dropped) == (
        epochs.ch_names,
        {"event without an image": 74},
    )

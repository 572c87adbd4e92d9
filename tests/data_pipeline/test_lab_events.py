"""Trials are found without editing files, at the right times and on the right channels."""

import gzip
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from labs import NAMES, RATE, World, cut, lab, n_trials, responses, rows, write

from brainalign.data.summary import summarise
from brainalign.errors import UserError

BIDS = "sub-01/eeg/sub-01_task-view_eeg.fif"


@pytest.fixture
def recorded():
    """A recording, its table, and the rows that they give when all is plain."""
    raw, table = World().recording()
    write("plain/sub-01_raw.fif", raw, table)
    Path("lab/plain").rename("plain")
    return raw, table, rows(root="plain", filter=None)


def assert_gives(expected, tolerance=1e-5, **changes):
    assert rows(filter=None, **changes) == pytest.approx(expected, abs=tolerance)


def with_triggers(raw, onsets, codes, name="STI", kind="stim", unit=1):
    pulses = np.zeros((1, raw.n_times))
    for onset, code in zip(onsets, np.broadcast_to(codes, len(onsets)), strict=True):
        pulses[0, round(onset * RATE) :][:3] = code * unit
    channel = mne.io.RawArray(pulses, mne.create_info([name], RATE, kind), verbose="error")
    return raw.copy().add_channels([channel], force_update_info=True)


@pytest.mark.parametrize(("unit", "factor"), [("ms", 1000), ("samples", RATE)])
def test_columns_rows_and_units(recorded, unit, factor):
    raw, table, expected = recorded
    targets = table[:5].assign(onset=table["onset"][:5] + 0.5, target=1)
    table = pd.concat([table.assign(target=0), targets], ignore_index=True)
    folder, _, name = (table["image"].str.partition("/")[at] for at in range(3))
    theirs = pd.DataFrame(
        {
            "Time": (factor * table["onset"]).round().astype(int),
            "object": folder,
            "stim name": name.str.removesuffix(".png"),
            "is test": (table["split"] == "test").astype(int),
            "target": table["target"],
        }
    )
    write(BIDS, raw, theirs)
    columns = {"image": "{object}/{stim name}.png", "onset": "time", "split": "is test == 1"}
    for condition in "target == 0", "target != True", ["target < 1"], "target not in [1, 2]":
        assert_gives(expected, columns=columns, rows=condition, onset_unit=unit)
    assert responses(columns=columns, rows="target=0", onset_unit=unit).dropped == {
        "not among the chosen rows": 5
    }


def test_seconds_are_not_taken_for_milliseconds(recorded):
    write(BIDS, *recorded[:2])
    with pytest.raises(UserError, match=r"0.001.* s apart"):
        rows(onset_unit="ms")


@pytest.mark.parametrize("separator", ",.\u00a0'")
def test_milliseconds_with_a_thousands_separator(recorded, separator):
    raw, table, expected = recorded
    typed = [f"{1000 * onset:,.0f}".replace(",", separator) for onset in table["onset"]]
    write(BIDS, raw, table.assign(onset=typed))
    assert_gives(expected, onset_unit="ms")


def test_seconds_with_what_may_be_a_thousands_separator(recorded):
    raw, table, _ = recorded
    write(BIDS, raw, table.assign(onset=[f"{n:,}" for n in range(900, 4900, 100)]))
    with pytest.raises(UserError, match="'1,000' in row 2, which may be"):
        rows()


SAVED = {
    "title": lambda t: ("Experiment 1, day 2\nSaved by the lab\n\n" + t.to_csv()).encode(),
    "title and tabs": lambda t: ("Onsets; images\n" + t.to_csv(sep="\t", index=False)).encode(),
    "Excel's hint": lambda t: ("sep=;\n" + t.to_csv(sep=";", decimal=",")).encode(),
    "UTF-16": lambda t: t.to_csv(sep="\t", index=False).encode("utf-16"),
    "pasted together": lambda t: (t[:9].to_csv() + t[9:].to_csv()).encode(),
    "keywords": lambda t: (
        t.to_csv().replace("train", "Train.").replace("test", "\uff54est").encode()
    ),
    "footer": lambda t: (t.to_csv(index=False) + "Total: 40\n").encode(),
    "spaces": lambda t: t.to_csv(sep=" ", index=False).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_people_save_them(recorded, form):
    raw, table, expected = recorded
    write("sub-01_raw.fif", raw).with_name("sub-01.csv").write_bytes(SAVED[form](table))
    assert_gives(expected)


def test_an_excel_file(recorded):
    raw, table, expected = recorded
    write("sub-01_raw.fif", raw)
    with pd.ExcelWriter("lab/sub-01.xlsx") as book:
        pd.DataFrame({"Notes": ["Slept well"]}).to_excel(book, sheet_name="notes")
        table.to_excel(book, sheet_name="trials", startrow=2, startcol=1)
    assert_gives(expected)


def test_an_open_quote_swallows_no_rows(recorded):
    raw, table, _ = recorded
    text = table.assign(remark="x").to_csv(index=False).replace(",x\n", ',"x\n', 1)
    write("sub-01_raw.fif", raw).with_name("sub-01.csv").write_text(text)
    with pytest.raises(UserError, match="never closed"):
        rows()


def test_bids_events_that_are_no_trials(recorded):
    raw, table, _ = recorded
    extra = [
        {"onset": np.nan, "image": table["image"][0], "split": table["split"][0]},
        {"onset": -2.0, "image": table["image"][0], "split": table["split"][0]},
        {"onset": table["onset"][4] - 0.5, "duration": 1.9, "trial_type": "BAD_blink"},
        {"onset": table["onset"][9], "duration": 0.1, "trial_type": "badElectrode"},
    ]
    write(BIDS, raw, pd.concat([table.assign(trial_type="badger"), pd.DataFrame(extra)]))
    assert responses().dropped == {
        "without an onset": 1,
        "beyond the recording": 1,
        "BAD_blink": 2,
        "badElectrode": 1,
        "event without an image": 2,
    }


def test_trials_from_annotations(recorded):
    raw, table, expected = recorded
    marks = mne.Annotations([*table["onset"], 1], 0, [*table["image"], "start"])
    write("sub-01_raw.fif", raw.set_annotations(marks))
    split = {"split": "code in [kind03*]"}
    assert_gives(expected, trials_from="annotations", codes=["*.png"], columns=split)
    write("sub-01_raw.fif", raw, table.drop(columns="onset"))
    with pytest.raises(UserError, match="40 trials, and its recording 41 marks"):
        rows(trials_from="annotations")
    assert_gives(expected, trials_from="annotations", codes=["*.png"])


def test_triggers_joined_to_a_log_elsewhere(recorded):
    raw, table, expected = recorded
    codes = np.arange(40) % 3 + 1
    onsets = [*table["onset"], *(table["onset"] + 0.6)]
    write("sub-01_raw.fif", with_triggers(raw, onsets, [*codes, *[99] * 40]))
    log = table.drop(columns="onset").rename(columns={"image": "thisImg"}).assign(trigger=codes)
    write("logs/sub-01_2026.none", table=log)
    write("logs/sub-02_2026.none", table=log[::-1])
    joined = {"trials_from": "triggers", "table": "logs/*.tsv"}
    assert_gives(expected, columns={"image": "thisImg"}, codes=["1-3"], **joined)
    assert_gives(expected, columns={"image": "thisImg", "code": "trigger"}, **joined)
    write("logs/sub-01_2026.none", table=log.assign(trigger=np.roll(codes, 1)))
    with pytest.raises(UserError, match="from row 2 on, its codes are not"):
        rows(columns={"image": "thisImg", "code": "trigger"}, **joined)


def test_a_list_of_what_each_code_means(recorded):
    raw, table, expected = recorded
    codes = table["image"].str[4:7].astype(int) + 1
    write("sub-01_raw.fif", with_triggers(raw, table["onset"], codes, "Line 9", "eeg", 1e-6))
    write("codes.none", table=table.drop(columns="onset").assign(n=codes).sort_values("n"))
    options = {"trials_from": "Line 9", "table": "codes.tsv", "columns": {"code": "n"}}
    assert_gives(expected, channels=NAMES, **options)


@pytest.mark.parametrize("marked", [True, False])
def test_a_cropped_recording(recorded, marked):
    raw, table, expected = recorded
    if marked:
        raw.set_annotations(mne.Annotations(table["onset"], 0, "image"))
    for clock, onsets in {"acquisition": table["onset"], "file": table["onset"] - 1.5}.items():
        write("sub-01_raw.fif", raw.copy().crop(1.5), table.assign(onset=onsets))
        assert_gives(expected, onsets_from=clock)
        if marked:
            assert_gives(expected)
        else:
            with pytest.raises(UserError, match=r"--data.onsets_from"):
                rows()


def test_eeglab_boundaries(recorded):
    raw, table, expected = recorded
    start = round(RATE * (table["onset"][19] + 0.5))
    shorter = mne.io.RawArray(np.delete(raw.get_data(), range(start, start + 30), 1), raw.info)
    write(
        "sub-01.set", shorter.set_annotations(mne.Annotations(start / RATE, 0.3, "boundary")), table
    )
    with pytest.raises(UserError, match=r"--data.onsets_from"):
        rows()
    assert_gives(expected, 1e-4, onsets_from="acquisition")
    moved = table["onset"] - 0.3 * (table.index > 19)
    shorter.annotations.append(moved, 0, "image")
    for onsets in table["onset"], moved:
        write("sub-01.set", shorter, table.assign(onset=onsets))
        assert_gives(expected, 1e-4)
    assert responses(window=(0, 0.6)).dropped == {"across a break": 1}


def test_a_pause_in_an_edf_file(recorded):
    raw, table, expected = recorded
    path = write("sub-01.edf", raw.set_annotations(mne.Annotations(table["onset"], 0, "x")), table)
    content = bytearray(path.read_bytes())
    content[192:197] = b"EDF+D"
    path.write_bytes(content)
    assert_gives(expected, 1e-3)
    last = b"+%d\x14\x14" % (int(content[236:244]) - 1)
    path.write_bytes(content.replace(last, b"+99\x14\x14"))
    # The annotations count the pause as the table does, so they confirm nothing.
    for source in "table", "annotations":
        with pytest.raises(UserError, match="has a gap"):
            rows(trials_from=source)


@pytest.mark.parametrize(
    "name", ["TRIG", "HEOG", "ECG Chest", "EOG1", "Status", "EXG3", "CQ.Oz", "BatteryPercent"]
)
def test_a_channel_that_is_named_as_no_eeg_stays_out(recorded, name):
    raw, table, expected = recorded
    write("sub-01_raw.fif", with_triggers(raw, table["onset"], 1, name, "eeg"), table)
    assert_gives(expected)
    assert f"not EEG): {name}." in summarise(lab())
    assert name in responses(exclude=None).channels


def test_no_electrode_is_left_out_for_its_name():
    systems = [mne.channels.make_standard_montage(name) for name in ("easycap-M1", "biosemi256")]
    names = [*(name for each in systems for name in each.ch_names), "E12", "M1", "Ch 3", "EEG 001"]
    names = list(dict.fromkeys(names))
    write("sub-01-epo.fif", World().epochs(names=names))
    assert responses().channels == names


def test_a_trigger_of_any_name_is_silenced(recorded):
    raw, table, _ = recorded
    write("sub-01_raw.fif", with_triggers(raw, table["onset"], range(1, 41), "E7", "eeg"), table)
    assert not rows()[:, 6].any() and "E7 steps like a trigger" in summarise(lab())


def channel_table(names, kinds="EEG", **more):
    table = pd.DataFrame({"name": names, "type": kinds, **more})
    table.to_csv("lab/sub-01/eeg/sub-01_task-view_channels.tsv", sep="\t", index=False)


def test_a_table_of_channels_must_fit(recorded):
    write(BIDS, *recorded[:2])
    channel_table([f"E{number}" for number in range(6)])
    with pytest.raises(UserError, match=r"channels\.tsv does not fit .* lacks O1"):
        rows()
    channel_table(NAMES, status="noisy")
    with pytest.raises(UserError, match="good or bad, not noisy"):
        rows()
    channel_table([name.upper() for name in NAMES], status=["bad", *["n/a"] * 5])
    assert responses().bad_channels == ["O1"]


def test_meg_sensors_typed_other(recorded):
    raw, table, _ = recorded
    write(BIDS, raw.set_channel_types(dict.fromkeys(NAMES, "mag"), on_unit_change="ignore"), table)
    channel_table(NAMES, "OTHER")
    assert responses().channels == NAMES


def test_an_eye_channel_is_no_part_of_an_average_projector(recorded):
    raw, table, _ = recorded
    write(BIDS, raw.copy().set_eeg_reference(projection=True, verbose="error"), table)
    channel_table(NAMES, ["EEG"] * 5 + ["EOG"])
    found = rows(filter=None)
    write(BIDS, raw.drop_channels("P4").set_eeg_reference(verbose="error"), table)
    assert_gives(found)


def test_one_sample_per_trial(cli, recorded):
    write("sub-01-epo.fif", cut(*recorded[:2], tmin=0.15, tmax=0.15))
    data = lab(window=None)
    assert (data.prepare().spec.times, data.prepare().spec.sfreq) == ((0.15,), 100)
    assert n_trials(window=None) == [30, 10]
    words = "--config=recordings.yaml", "--data.root=lab", "--data.features=features.npz"
    run = cli.fit(*words, "--trainer.max_epochs=30", "--model.learning_rate=0.01")
    assert run.metrics["pairwise"] > 0.8
    files = "--epochs=lab/sub-01-epo.fif", "--features=features.npz", "--output=out.csv"
    assert "40 queries" in cli("decode", "run", *files)
    assert "Use zscore" in cli.error("prepare", *cli.SMALL[:2], *words, "--data.whitening=mvnn")


def test_the_real_table_of_things_eeg1(samples):
    events = Path("lab/sub-02/eeg/sub-02_task-rsvp_events.tsv")
    events.parent.mkdir(parents=True)
    events.write_bytes(
        gzip.decompress((samples / "things_eeg1" / f"{events.name}.gz").read_bytes())
    )
    table = pd.read_csv(events, sep="\t")
    seconds = table["onset"].max() / (1000 if (in_ms := table["onset"].max() > 1e5) else 1) + 2
    signals = np.random.default_rng(0).normal(size=(2, round(100 * seconds)))
    raw = mne.io.RawArray(signals, mne.create_info(2, 100, "eeg"), verbose="error")
    write("sub-02/eeg/sub-02_task-rsvp_eeg.fif", raw)
    data = lab(
        features=None,
        columns={"image": "stim", "split": "isteststim == 1"},
        onset_unit="ms" if in_ms else "s",
    )
    assert data.open().trials["split"].value_counts().to_dict() == {"train": 22248, "test": 2400}


def test_a_cropped_recording_in_bids(recorded):
    raw, table, expected = recorded
    write(BIDS, raw.copy().crop(1.5), table.assign(onset=table["onset"] - 1.5))
    assert_gives(expected)
    write(BIDS, raw.set_annotations(mne.Annotations(table["onset"], 0, "image")).crop(1.5), table)
    assert_gives(expected)


def test_brainvision_markers_and_pauses(recorded):
    raw, table, expected = recorded
    # The writer rounds down.
    raw.set_annotations(mne.Annotations(table["onset"] + 0.002, 0, "Stimulus/S  7"))
    markers = write("sub-01.vhdr", raw, table).with_suffix(".vmrk")
    markers.write_text(markers.read_text() + "Mk99=New Segment,,150,1,0\n")
    assert_gives(expected, 1e-4)
    write("sub-01.none", table=table.assign(onset=table["onset"] + 0.5))
    with pytest.raises(UserError, match="has a gap"):
        rows()
    assert_gives(expected, 1e-4, trials_from="annotations", codes=[7])


def test_a_table_for_epochs_without_metadata(recorded):
    raw, table, _ = recorded
    write("sub-01-epo.fif", epochs := cut(raw, table).drop([5], verbose="error"))
    expected, epochs.metadata = rows(), None
    for listed in table, table.drop(index=5):
        write("sub-01-epo.fif", epochs, listed, "sub-01.tsv")
        assert_gives(expected, table="*.tsv")
    write("sub-01-epo.fif", epochs, table[3:], "sub-01.tsv")
    with pytest.raises(UserError, match=r"37 rows, and there are 39 epochs"):
        rows(table="*.tsv")


def test_without_marks_only_a_reading_that_fits_is_taken(recorded):
    raw, table, expected = recorded
    last = table["onset"].max()
    write("sub-01_raw.fif", raw.copy().crop(3, last + 1), table)
    assert_gives(expected)
    # Either its first trials were cropped off, or its last ones.
    write("sub-01_raw.fif", raw.copy().crop(10), table)
    with pytest.raises(UserError, match="not clear from where"):
        rows()

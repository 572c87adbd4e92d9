"""Every row, mark and file is a trial or is named, whatever the triggers and logs are like."""

from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from labs import NAMES, World, lab, n_trials, responses, rows, write

import brainalign
from brainalign import UserError
from brainalign.data.readers.recordings.triggers import marks_on
from brainalign.data.readers.tables import read_table

RATE, BUTTON = 200, 1024
BY_CODE = {"trials_from": "triggers", "columns": {"code": "trigger"}}


@pytest.fixture
def world():
    return World()


def with_line(line, first_samp=0):
    signals = np.random.default_rng(0).normal(0, 1e-5, (len(NAMES), len(line)))
    info = mne.create_info([*NAMES, "STI101"], RATE, ["eeg"] * len(NAMES) + ["stim"])
    return mne.io.RawArray(np.vstack([signals, line]), info, first_samp, verbose="error")


def table_of_trials(**options):
    return lab(filter=None, **options).prepare().trials()


@pytest.mark.parametrize("seed", range(40))
def test_the_trials_kept_are_those_planted_and_the_rest_is_counted(world, seed):
    rng = np.random.default_rng(seed)
    is_held, has_ramps, has_high_bits, is_lookup, has_mask = rng.random(5) < 0.5
    shown = np.concatenate([rng.permutation(40), rng.integers(40, size=rng.integers(30))])
    shown = shown[np.diff(shown, prepend=-1) != 0]
    codes, starts = shown + 1, 200 + 200 * np.arange(len(shown))
    is_catch = (np.arange(len(shown)) >= 40) & (rng.random(len(shown)) < 0.3)
    codes[is_catch] = 41 + np.arange(is_catch.sum()) % 2
    line = np.zeros(starts[-1] + 400, int)
    for start, code in zip(starts, codes, strict=True):
        line[start : start + (200 if is_held else 20)] = code
        if has_ramps and not is_held and code & (code - 1):
            line[start], line[start + 20] = code & (code - 1), code & -code
    presses = np.sort(rng.choice(starts, 5, replace=False)) + rng.choice([-5, 5, 15, 100], 5)
    for press in presses:
        line[press : press + 10] |= BUTTON
    resting = 0xC000 * (has_high_bits and not is_held)
    raw = with_line(line | resting, first_samp=int(rng.integers(3)) * 777)
    spoilt = rng.choice(len(shown), 4, replace=False)
    marks = ["BAD_blink", "bad movement", "badChannel", "EDGE boundary"]
    raw.set_annotations(mne.Annotations(starts[spoilt] / RATE + 0.1, [0.05, 0.1, 0, 0], marks))
    images = np.array([*world.images, "", ""])
    logged = np.arange(1, 44 - 1) if is_lookup else codes
    log = pd.DataFrame({"trigger": logged, "image": images[logged - 1]})
    write("sub-01_raw.fif", raw, log)
    try:
        table = table_of_trials(**BY_CODE, trigger_mask=255 if has_mask else None)
    except UserError as error:
        assert not has_mask and ("--data.trigger_mask" in str(error) or "in order" in str(error))
        return
    is_kept = ~is_catch & ~np.isin(np.arange(len(shown)), spoilt)
    kept = table[table["dropped"] == ""]
    assert kept["image"].tolist() == images[codes[is_kept] - 1].tolist()
    assert (kept["onset"] * RATE).round().tolist() == starts[is_kept].tolist()
    of_rows = table[table["file"] == "sub-01_raw.fif"]
    assert len(of_rows) == len(shown) and table["trial"].is_unique
    n_marks = (table["file"] == "sub-01_raw.fif marks").sum()
    assert n_marks == 0 if has_mask else len(presses) <= n_marks <= 2 * len(presses)
    n_unused = (table["file"] == "sub-01_raw.fif codes").sum()
    assert n_unused == (len(set(logged) - set(codes)) if is_lookup else 0)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(0, 9), (16, 1), (18, 1), (19, 9), (3, 1), (0, 9)], {9: 19}),
        ([(0, 9), (7, 9), (2, 9), (5, 9)], {9: 7, 18: 2, 27: 5}),
        ([(0, 9), (5, 9), (7, 1), (2, 9), (0, 9)], {9: 5, 18: 2}),
        ([(0, 9), (5, 1), (0, 1), (5, 1), (0, 9)], {9: 5, 11: 5}),
        ([(0, 2), (0xFF00, 9), (0xFF07, 3), (0xFF00, 9), (0xFF01, 3), (0xFF00, 9)], {11: 7, 23: 1}),
        ([(0, 9), (-32768 + 5, 9), (0, 9)], {9: 32773}),
        ([(129, 9), (131, 9), (133, 9), (135, 9)], {0: 129, 9: 131, 18: 133, 27: 135}),
    ],
    ids=["ramps", "held", "ramp between", "one sample", "high bits", "sign", "no resting level"],
)
def test_the_marks_on_a_line(runs, expected):
    found = marks_on(np.repeat(*zip(*runs, strict=True)), RATE, None)
    assert dict(zip(found["sample"], found["code"], strict=True)) == expected


def test_a_button_that_hides_an_image_is_refused_until_its_bit_is_masked(world):
    line = np.zeros(8400)
    for number in range(40):
        line[200 + 200 * number :][:20] = number + 1
    line[995:1030] += 256
    write(
        "sub-01_raw.fif",
        with_line(line),
        pd.DataFrame({"trigger": range(1, 41), "image": world.images}),
    )
    with pytest.raises(UserError, match=r"(?s)from 256 to 261.*--data.trigger_mask 255"):
        rows(**BY_CODE)
    assert sum(n_trials(**BY_CODE, trigger_mask=255)) == 40
    with pytest.raises(UserError, match=r"needs --data.trials_from triggers"):
        lab(trigger_mask=255)


def test_codes_that_the_table_lacks_are_shown(world):
    write(
        "sub-01_raw.fif",
        with_line(np.repeat([0, 77, 0, 78, 0], 300)),
        pd.DataFrame({"trigger": [1], "image": world.images[:1]}),
    )
    with pytest.raises(UserError, match="1 x 77, 1 x 78"):
        rows(**BY_CODE)


def test_a_refusal_for_no_trials_says_where_they_went(world):
    raw, table = world.recording()
    write(
        "sub-01_raw.fif", raw.set_annotations(mne.Annotations(0, raw.times[-1], "BAD_all")), table
    )
    with pytest.raises(UserError, match="Left out: 30 BAD_all"):
        rows()
    Path("lab/sub-01_raw.fif").unlink()
    write("sub-01-epo.fif", world.epochs())
    with pytest.raises(UserError, match="40 not among the chosen rows"):
        rows(rows="split == neither")


@pytest.mark.parametrize(
    "logged", ["all events", "the images' events", "the cleaned epochs", "codes"]
)
def test_a_log_beside_cleaned_epochs_with_catch_trials(world, logged):
    raw, table = world.recording()
    table["code"] = 1 + table["image"].str[4:7].astype(int)
    table.loc[[3, 20], "image"] = ""
    onsets = raw.time_as_index([*table["onset"], *(table["onset"][:5] + 0.6)], use_rounding=True)
    events = np.c_[onsets, 0 * onsets, [*table["code"], *[99] * 5]][onsets.argsort()]
    epochs = mne.Epochs(
        raw, events, list(range(1, 41)), -0.2, 0.3, None, preload=True, verbose="error"
    )
    write("sub-01-epo.fif", epochs.drop([7, 8]), table.drop(index=[7, 8]))
    expected = table.drop(index=[3, 7, 8, 20])["image"].tolist()
    log = {
        "all events": pd.concat(
            [table, table[:5].assign(onset=table["onset"] + 0.6, image="")]
        ).sort_values("onset"),
        "the images' events": table,
        "the cleaned epochs": table.drop(index=[7, 8]),
        "codes": table.sort_values("code"),
    }[logged]
    write("sub-01-epo.none", table=log.drop(columns="onset"))
    found = table_of_trials(columns={"code": "code"} if logged == "codes" else None)
    assert found["image"][found["dropped"] == ""].tolist() == expected
    assert (found["dropped"] == "dropped by hand").sum() == 2
    assert (found["dropped"] == "event without an image").sum() == 2


def test_a_log_beside_epochs_that_were_sorted_is_refused(world):
    epochs = world.epochs()
    table, epochs.metadata = epochs.metadata, None
    write("sub-01-epo.fif", epochs[np.arange(40)[::-1]], table)
    with pytest.raises(UserError, match="since been sorted"):
        rows()


def test_every_other_file_is_named(world):
    write("sub-01-epo.fif", world.epochs())
    for name in "notes.docx", "README", "sub-01_eyes.asc", "spare.png", "sub-01_behaviour.mat":
        Path("lab", name).write_text("x")
    notes = " ".join(lab().prepare().notes)
    assert all(path.name in notes for path in Path("lab").iterdir())


@pytest.mark.parametrize(
    ("text", "remarks"),
    [
        ('a\t"\tx\nb\tno\tx\nc\t"\tx\n', ['"', "no", '"']),
        ('a\t"big" dog\tx\nb\t5"\tx\n', ['"big" dog', '5"']),
        ('"a"\t"say ""hi"""\t"x"\n"b"\t"1, 2"\t"x"\n', ['say "hi"', "1, 2"]),
        (
            'a\t"two\nlines"\tx\nb\t"a\ttab"\tx\nc\tno\tx\nd\tno\tx\n',
            ["two\nlines", "a\ttab", "no", "no"],
        ),
        ('a\t"open\tx\nb\tno\tx\n', ['"open', "no"]),
    ],
)
def test_no_quote_in_a_tsv_swallows_a_row(text, remarks):
    Path("t.tsv").write_text("image\tremark\tlast\n" + text)
    table = read_table(Path("t.tsv"), ["image"])
    assert table["remark"].tolist() == remarks and set(table["last"]) == {"x"}


def test_two_stray_quotes_in_a_csv_are_refused():
    Path("t.csv").write_text('image,key\na,"\nb,x\nc,"\nd,x\n')
    with pytest.raises(UserError, match="quote in line 2 is never closed"):
        read_table(Path("t.csv"), ["image"])


@pytest.mark.parametrize("numbers", [[7, None, 12], ["007", None, "1e3"], [1.5, None, 2.25]])
def test_numbers_in_metadata_stay_as_they_were_typed(numbers):
    signals = np.random.default_rng(0).normal(size=(30, 3))
    table = {"n": numbers * 10, "split": ["train", "train", "test"] * 10}
    layers = "ridge.yaml", {"data.columns": {"image": "{n}.png"}}
    found = brainalign.trials(*layers, epochs=brainalign.epochs_from_array(signals, table))
    assert set(found["image"]) == {f"{numbers[0]}.png", f"{numbers[2]}.png", ""}


def test_an_annotation_that_names_a_badger_is_a_trial(world):
    raw, table = world.recording()
    table["concept"] = ["badger", "badge", *table["image"][2:]]
    write(
        "sub-01_raw.fif",
        raw.set_annotations(mne.Annotations(table["onset"], 0, table["concept"])),
        table,
    )
    assert not responses().dropped and not responses(trials_from="annotations").dropped


def pulses():
    line = np.zeros(42000)
    for number in range(40):
        line[1000 + 1000 * number :][:50] = number + 1
    return line


def write_lines(world, **lines):
    noise = np.random.default_rng(0).normal(0, 1e-5, (len(NAMES), 42000))
    info = mne.create_info([*NAMES, *lines], 1000, ["eeg"] * len(NAMES) + ["stim"] * len(lines))
    raw = mne.io.RawArray(np.vstack([noise, *lines.values()]), info, verbose="error")
    write("sub-01_raw.fif", raw, pd.DataFrame({"trigger": range(1, 41), "image": world.images}))


def assert_as_planted(world, **options):
    kept = table_of_trials(**BY_CODE | options).query("dropped == ''")
    assert kept["image"].tolist() == world.images and kept["onset"].tolist() == [*range(1, 41)]


@pytest.mark.parametrize(
    ("samples", "level"),
    [(slice(7000, 7003), 6), (4020, 0), (5500, 8)],
    ids=["slow bits", "bounce", "spike"],
)
def test_a_glitch_is_refused_until_brief_levels_are_passed_over(world, samples, level):
    line = pulses()
    line[samples] = level
    write_lines(world, STI=line)
    with pytest.raises(UserError, match=r"--data\.shortest_trigger"):
        rows(**BY_CODE)
    assert_as_planted(world, shortest_trigger=0.005)


def test_a_response_box_on_another_line_adds_no_trials(world):
    write_lines(world, UPPT001=pulses(), UPPT002=np.roll(pulses() == 9, 500))
    with pytest.raises(UserError, match="have codes in common"):
        rows(**BY_CODE)
    assert_as_planted(world, trials_from="UPPT001")


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_lost_trial_is_not_made_up_for_by_a_catch_trial(world, is_cut):
    raw, table = world.recording()
    raw.set_annotations(mne.Annotations(table["onset"].drop(2), 0, "7"))
    log = table.drop(columns="onset").assign(target=table.index == 30)
    if is_cut:
        write("sub-01-epo.fif", mne.Epochs(raw, tmax=0.3, preload=True, verbose="error"), log)
    else:
        write("sub-01_raw.fif", raw, log)
    options = {"rows": "target == 0"} | ({} if is_cut else {"trials_from": "annotations"})
    with pytest.raises(UserError, match="only without the rows 31"):
        rows(**options)
    assert sum(n_trials(**options, codes=7)) == 39


@pytest.mark.parametrize("separator", ["\t", ","])
def test_stray_quotes_in_rows_that_end_early(separator):
    text = 'image|note|a|b\nw|"hm\nx|no\ny|so"\n' + "z|no||\n" * 5
    (path := Path("t.csv")).write_text(text.replace("|", separator))
    if separator == ",":
        with pytest.raises(UserError, match="never closed"):
            read_table(path, ["image"])
    else:
        assert read_table(path, ["image"])["note"].tolist()[:3] == ['"hm', "no", 'so"']


def test_a_letter_of_another_encoding_matters_only_where_it_is_used(world):
    raw, table = world.recording()
    path = write("sub-01_raw.fif", raw).with_suffix(".csv")
    table.assign(note="Käse").to_csv(path, index=False, encoding="cp1252")
    assert sum(n_trials()) == 40
    with pytest.raises(UserError, match="note has a letter that is not in UTF-8, in row 1"):
        rows(rows="note == Käse")


def test_numbers_that_differ_in_their_zeros_are_different_labels(world):
    raw, table = world.recording()
    write("sub-01_raw.fif", raw, table.assign(v=["001", "1", "1.0", "02"] * 10))
    for value, count in ("001", 10), ("1", 20), ("2", 10):
        listed = lab(rows=f"v == {value}", columns={"split": "onset > 30"}).list_trials()
        assert (listed["dropped"] == "").sum() == count


@pytest.mark.parametrize("name", ["sub-01_raw.fif", "sub-01.vhdr"])
def test_the_list_of_trials_shows_bad_spans_before_any_signal_is_read(world, name):
    raw, table = world.recording()
    write(name, raw.set_annotations(mne.Annotations(table["onset"][:5] + 0.1, 0.1, "BAD_x")), table)
    listed = lab().list_trials()
    assert listed["dropped"].tolist() == ["BAD_x"] * 5 + [""] * 35
    assert listed["role"].tolist() == lab().prepare().trials()["role"].tolist()


def test_a_cropped_copy_that_has_forgotten_its_start_is_pointed_out(world):
    raw, table = world.recording()
    write(
        "sub-01.vhdr", raw.set_annotations(mne.Annotations(table["onset"], 0, "7")).crop(2.5), table
    )
    assert "s from the onsets" in " ".join(lab().prepare().notes)

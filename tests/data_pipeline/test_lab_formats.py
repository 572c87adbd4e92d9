"""The formats that labs keep, their channels' types, their clocks, and their pictures."""

import re
import struct
import unicodedata
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from labs import NAMES, World, cut, lab, responses, rows, write
from PIL import Image
from scipy.io import loadmat, savemat

import brainalign
from brainalign import UserError
from brainalign.data.readers.recordings import channel_types
from brainalign.errors import reading
from brainalign.runs import folder
from brainalign.vision.images import read_image

TINY = "ridge.yaml", {"data.backbone": "TinyBackbone"}


@pytest.fixture
def world():
    return World()


def assert_alike(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape and np.abs(found - expected).max() < tolerance


@pytest.fixture
def as_fif(world):
    """A world's epochs, and the rows that they give as a FIF file, which is then taken away."""
    path = write("sub-01-epo.fif", epochs := world.epochs())
    expected = rows()
    path.unlink()
    return epochs, expected


def test_eeglabs_epochs(as_fif):
    epochs, expected = as_fif
    write("sub-01.set", epochs, epochs.metadata)
    assert_alike(rows(), expected)


def as_structures(records):
    return pd.DataFrame(records).astype(object).to_records(index=False)


def test_an_eeglab_epoch_is_named_by_its_event_at_time_zero(as_fif):
    epochs, expected = as_fif
    epochs.events[:, 2], epochs.event_id = np.arange(1, 41), {str(n): n for n in range(1, 41)}
    write("sub-01.set", epochs, epochs.metadata.assign(code=np.arange(1, 41))[::-1])
    stored = loadmat("lab/sub-01.set", simplify_cells=True)
    events, listed = [], []
    for event in stored["event"]:
        events += [event, event | {"type": "press", "latency": event["latency"] + 20}]
        listed.append(
            {
                "event": np.array([len(events) - 1, len(events)]),
                "eventlatency": np.array([0, 200], object),
                "eventtype": np.array([event["type"], "press"], object),
            }
        )
    changed = {"event": events, "epoch": listed, "chanlocs": stored["chanlocs"]}
    kept = {name: value for name, value in stored.items() if not name.startswith("_")}
    savemat("lab/sub-01.set", kept | {name: as_structures(changed[name]) for name in changed})
    assert_alike(rows(columns={"code": "code"}), expected)


def as_fieldtrip(epochs, **fields):
    trial, time = np.empty((2, 1, len(epochs)), object)
    for number, values in enumerate(epochs.get_data()):
        trial[0, number], time[0, number] = values, epochs.times[None]
    labels = np.array(epochs.ch_names, object)[:, None]
    return {"trial": trial, "time": time, "label": labels, "fsample": 100.0} | fields


def test_fieldtrips_epochs_with_a_table_or_their_trialinfo(as_fif):
    epochs, expected = as_fif
    numbers = epochs.metadata["image"].str[4:7].astype(float).to_numpy()
    content = as_fieldtrip(epochs, trialinfo=np.c_[numbers + 1, numbers >= 30])
    savemat("lab/sub-01_clean.mat", {"cleaned": content, "cfg": {"demean": "no"}})
    epochs.metadata.to_csv("lab/trials.csv", index=False)
    assert_alike(rows(), expected)
    Path("lab/trials.csv").unlink()
    columns = {"image": "{trialinfo_1}.png", "split": "trialinfo_2 == 1"}
    table = lab(columns=columns).open().trials
    assert table["image"].tolist() == [f"{n + 1:.0f}.png" for n in numbers]
    content["time"][0, 3] = content["time"][0, 3] + 0.1
    savemat("lab/sub-01_clean.mat", {"cleaned": content})
    with pytest.raises(UserError, match="different lengths or starts"):
        rows()


def test_a_log_beside_fieldtrips_sorted_trials_is_refused(as_fif):
    epochs, expected = as_fif
    epochs.metadata.to_csv("lab/sub-01.csv", index=False)
    spans = 100.0 * np.arange(40)[:, None] + [1, 51]
    savemat("lab/sub-01.mat", {"data": as_fieldtrip(epochs, sampleinfo=spans)})
    assert_alike(rows(), expected)
    savemat("lab/sub-01.mat", {"data": as_fieldtrip(epochs[::-1], sampleinfo=spans[::-1])})
    with pytest.raises(UserError, match="since been sorted"):
        rows()


@pytest.mark.parametrize("bits", [16, 32])
def test_neuroscans_files_of_either_width(world, bits):
    raw, table = world.recording()
    samples = (1e7 * raw.get_data()).T.round().astype(f"<i{bits // 8}").tobytes()
    header = bytearray(900 + 75 * len(NAMES))
    header[:11] = b"Version 3.0"
    for form, at, value in (
        ("<H", 370, 6),
        ("<H", 376, 100),
        ("<i", 886, len(header) + len(samples)),
        ("<i", 894, 1),
    ):
        struct.pack_into(form, header, at, value)
    for number, name in enumerate(NAMES):
        start = 900 + 75 * number
        header[start : start + 2] = name.encode()
        for at, value in (19, 10 + 7 * number), (23, 20 + number**2), (59, 20.48), (71, 1):
            struct.pack_into("<f", header, start + at, value)
    path = write("sub-01_raw.fif", raw, table)
    expected = rows()
    path.unlink()
    Path("lab/sub-01.cnt").write_bytes(bytes(header) + samples + struct.pack("<Bii", 1, 0, 0))
    with pytest.raises(UserError, match=r"--data.sample_bits 16 or 32"):
        rows()
    assert_alike(rows(sample_bits=bits), expected, 0.02)


def test_brainvisions_segments_are_read_whole_by_default(as_fif):
    epochs, _ = as_fif
    joined = mne.io.RawArray(np.hstack(epochs.get_data()), epochs.info, verbose="error")
    header = write("sub-01.vhdr", joined, epochs.metadata.drop(columns="onset"))
    header.write_text(
        header.read_text().replace("[Binary Infos]", "SegmentationType=MARKERBASED\n[Binary Infos]")
    )
    marks = [
        f"{kind},{51 * n + at},1,0"
        for n in range(40)
        for kind, at in (("New Segment,", 1), ("Stimulus,S  1", 21))
    ]
    lines = [f"Mk{number}={mark}" for number, mark in enumerate(marks, start=1)]
    start = header.with_suffix(".vmrk").read_text().partition("[Marker Infos]")[0]
    header.with_suffix(".vmrk").write_text(start + "[Marker Infos]\n" + "\n".join(lines) + "\n")
    found = responses(trials_from="annotations", window=None, whitening="none")
    assert not found.dropped and found.times == pytest.approx(epochs.times.tolist())
    order = epochs.metadata["image"].argsort()[:30]
    assert_alike(
        found.rows["train"].signals, epochs.apply_baseline((-0.2, 0)).get_data()[order], 1e-9
    )
    with pytest.raises(UserError, match=r"(?s)30 across a break.*--data.window"):
        rows(trials_from="annotations", window=(0, 0.8))


@pytest.mark.parametrize("count", [b"-1", b"0", b"3"])
def test_an_edf_whose_header_counts_too_few_records_is_whole(world, count):
    path = write("sub-01.edf", *world.recording())
    expected, content = rows(), bytearray(path.read_bytes())
    content[236:244] = count.ljust(8)
    path.write_bytes(content)
    assert_alike(rows(), expected)


@pytest.mark.parametrize("name", ["sub-01.npy", "sub-01.mat", "sub-01.csv"])
def test_the_lines_that_convert_another_file_work(world, name, monkeypatch):
    raw, table = world.recording()
    signals = cut(raw, table).get_data()
    Path("lab").mkdir()
    monkeypatch.chdir("lab")
    table.to_csv("trials.csv", index=False)
    {
        "npy": lambda: np.save(name, signals),
        "mat": lambda: savemat(name, {"NAME": signals}),
        "csv": lambda: pd.DataFrame(raw.get_data().T, columns=NAMES).to_csv(name),
    }[name[-3:]]()
    options = {"root": ".", "features": "../features.npz"}
    with pytest.raises(UserError, match=re.escape(name)) as refusal:
        rows(**options)
    names = {
        "brainalign": brainalign,
        "mne": mne,
        "np": np,
        "pd": pd,
        "pymatreader": __import__("pymatreader"),
    }
    code = "\n".join(line[2:] for line in str(refusal.value).splitlines() if line.startswith("  "))
    exec(code, names | {"HZ": 100, "S": -0.2, "NAMES": NAMES})
    assert len(rows(**options, table="trials.csv")) == 40


def test_a_librarys_advice_is_not_cut_short():
    Path("file").write_text("content")
    with pytest.raises(UserError, match="pip install that") as refusal, reading(Path("file"), "it"):
        raise RuntimeError("A long story. " * 80 + "\nSo:\n    pip install that")
    assert "right file" not in str(refusal.value) and "damaged" not in str(refusal.value)


def test_spike_counts_need_not_pose_as_eeg(world):
    rng, shown = np.random.default_rng(0), np.tile(np.arange(40), 5)
    counts = rng.poisson(np.exp(1 + 0.5 * world.latent[shown] @ rng.normal(size=(6, 20)) / 2))
    names = ["eye field", "trigger unit", *(f"unit {n}" for n in range(18))]
    epochs = brainalign.epochs_from_array(
        counts, {"image": np.array(world.images)[shown]}, channels=names
    )
    views = {"image": {"class_path": "Stored", "init_args": {"name": "fovea_blur_51"}}}
    run = brainalign.fit(
        "ridge.yaml", {"data.features": "features.npz", "data.views": views}, epochs=epochs
    )
    decoder = run.decoder()
    assert decoder.channels == names and run.metrics["pairwise"] > 0.85
    assert decoder.rank(counts, "features.npz").equals(decoder.rank(epochs, "features.npz"))
    assert run.report().is_file()
    with pytest.raises(UserError, match="Give rate"):
        brainalign.epochs_from_array(np.ones((2, 3, 4)), {"image": ["a", "b"]})
    with pytest.raises(UserError, match=r"must be \(1, channels\)"):
        brainalign.epochs_from_array(counts, {"image": ["a"]})


def test_an_array_is_copied_and_its_start_is_rounded():
    signals, table = np.ones((2, 3, 60)), {"image": ["a", "b"]}
    epochs = brainalign.epochs_from_array(signals, table, rate=256, start=-0.2)
    signals[:] = 0
    assert epochs.get_data().min() == 1 and epochs.tmin == -51 / 256
    with pytest.raises(UserError, match="whole number of samples"):
        brainalign.epochs_from_array(signals, table, rate=20, start=0.025)


def test_eeglabs_own_types_and_a_trackers_names(world):
    raw, table = world.recording(names=[*NAMES, "X1", "X2", "Pupil_left", "R-AREA", "A1"])
    types = ["EEG"] * 5 + ["", "EYE", "ET", "EEG", "", "REF"]
    places = np.array(
        list(zip(raw.ch_names, types, strict=True)), [("labels", object), ("type", object)]
    )
    sizes = {"nbchan": 11.0, "pnts": float(raw.n_times), "trials": 1.0, "srate": 100.0, "xmin": 0.0}
    content = sizes | {"data": 1e6 * raw.get_data(), "chanlocs": places, "event": [], "epoch": []}
    write("sub-01.none", table=table)
    for form in content, {"EEG": content}:
        savemat("lab/sub-01.set", form, appendmat=False)
        prepared = lab().prepare()
        assert list(prepared.spec.channels) == [*NAMES, "A1"]
        assert all(
            name in " ".join(prepared.notes) for name in ("X1", "X2", "Pupil_left", "R-AREA")
        )
    assert responses(channels=["Oz", "X1"]).channels == ["Oz", "X1"]


def test_electrodes_of_a_wrong_type_are_used_by_name_or_without_their_table(world):
    write("sub-01_raw.fif", *world.recording())
    expected = rows()
    write("sub-01_channels.none", table=pd.DataFrame({"name": NAMES, "type": "MISC"}))
    with pytest.raises(UserError, match=r"name them in --data.channels"):
        rows()
    assert_alike(rows(channels=NAMES), expected)
    assert_alike(rows(ignore="*_channels.tsv"), expected)


def ctf_recording(world, seed):
    raw, table = world.recording(seed, names=[*NAMES, "R1", "R2"])
    raw.set_channel_types(
        dict.fromkeys(NAMES, "mag") | {"R1": "ref_meg", "R2": "ref_meg"}, on_unit_change="ignore"
    )
    matrix = {
        "nrow": 6,
        "ncol": 2,
        "row_names": NAMES,
        "col_names": ["R1", "R2"],
        "data": np.full((6, 2), 0.5),
    }
    scales = {"save_calibrated": True, "rowcals": np.ones(6), "colcals": np.ones(2)}
    with raw.info._unlock():
        raw.info["comps"] = [{"ctfkind": 0x47334252, "kind": 3, "data": matrix, **scales}]
    return raw, table


def test_ctf_runs_of_two_grades_are_refused_until_one_is_chosen(world):
    (first, table), (second, other) = ctf_recording(world, 0), ctf_recording(world, 1)
    write("sub-01_run-1_raw.fif", first.copy().apply_gradient_compensation(3), table)
    write("sub-01_run-2_raw.fif", second.copy().apply_gradient_compensation(3), other)
    expected = rows()
    write("sub-01_run-2_raw.fif", second, other)
    with pytest.raises(UserError, match=r"(?s)grades differ.*--data.compensation 3"):
        rows()
    assert_alike(rows(compensation=3), expected)


def test_a_cropped_file_that_both_clocks_fit_is_refused(world):
    raw, table = world.recording()
    write("sub-01_raw.fif", mne.concatenate_raws([raw.copy(), raw]).crop(10), table)
    with pytest.raises(UserError, match=r"--data.onsets_from"):
        rows()
    stored = lab()
    stored.adopt({}, refuses_leaks=False)
    assert [caveat.code for caveat in stored.prepare().caveats] == ["unclear_reading"]


@pytest.mark.parametrize("at_the_start", [False, True])
def test_an_epochs_ends_are_filtered_against_aliases(world, at_the_start):
    raw, table = world.recording(rate=1000)
    raw.crop(table["onset"][0] - 0.2 if at_the_start else 0)
    slow, fast = (np.sin(2 * np.pi * hertz * raw.times + 1) for hertz in (5, 333))
    table["onset"] -= raw.first_time
    write("sub-01_raw.fif", mne.io.RawArray(np.tile(slow + fast, (6, 1)), raw.info), table)
    found = responses(filter=None, baseline=None, whitening="none", window=(-0.2, 0.3))
    onsets = table.sort_values("image")["onset"].to_numpy()[:30, None]
    errors = found.rows["train"].signals[:, 0] - np.sin(2 * np.pi * 5 * (onsets + found.times) + 1)
    # Only a trial at the very start of a recording has no margin.
    assert (np.abs(errors).max(1) > 0.01).sum() <= at_the_start and not found.dropped


def disc(radius):
    y, x = np.mgrid[-16:16, -16:16]
    return x**2 + y**2 < radius**2


def shape_on_nothing(mask, colour):
    return Image.fromarray(np.dstack([np.full((32, 32, 3), colour), 255 * mask]).astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "drawn"),
    [
        ("fraction.tif", lambda mask: Image.fromarray((0.1 + 0.8 * mask).astype("f4"))),
        ("float.tif", lambda mask: Image.fromarray((20 + 200.0 * mask).astype("f4"))),
        ("32 bits.tif", lambda mask: Image.fromarray((20 + 200 * mask).astype("i4"))),
        ("16 bits.png", lambda mask: Image.fromarray((60000 * mask).astype("u2"))),
        ("one bit.png", Image.fromarray),
        ("white.png", lambda mask: shape_on_nothing(mask, 255)),
        ("black.png", lambda mask: shape_on_nothing(mask, 0)),
        ("white on grey alpha.png", lambda mask: shape_on_nothing(mask, 255).convert("LA")),
        ("palette.gif", lambda mask: shape_on_nothing(mask, 255)),
        ("ink.tif", lambda mask: Image.fromarray(mask).convert("CMYK")),
    ],
)
def test_a_shape_shows_in_any_mode(name, drawn):
    drawn(disc(8)).save(name)
    (pixels,) = read_image(Path(name), [32])
    assert abs(pixels[0][disc(7)].mean() - pixels[0][~disc(9)].mean()) > 100


def test_pictures_that_cannot_be_shown_one_way_are_refused():
    Image.fromarray(np.linspace(-1, 1, 16, dtype="f4").reshape(4, 4)).save("contrast.tif")
    frames = [Image.new("L", (4, 4), level) for level in (0, 255)]
    frames[0].save("film.gif", save_all=True, append_images=frames[1:])
    Image.fromarray(np.linspace(0, 1.5, 16, dtype="f4").reshape(4, 4)).save("over.tif")
    refusals = {"contrast.tif": "-1 to 1", "over.tif": "0 to 1.5", "film.gif": "an animation"}
    for name, message in refusals.items():
        with pytest.raises(UserError, match=message):
            read_image(Path(name), [4])


def pictured(names, pictures, listed=None):
    for name, picture in zip(names, pictures, strict=True):
        Path(name).parent.mkdir(exist_ok=True)
        picture.save(name)
    signals = np.random.default_rng(0).normal(size=(len(names), 5))
    return brainalign.epochs_from_array(signals, {"image": listed or names})


def colours(count=12):
    return [
        Image.new("RGB", (8, 8), tuple(rgb))
        for rgb in np.random.default_rng(0).integers(256, size=(count, 3))
    ]


def test_a_blank_set_is_refused_and_one_of_fine_detail_is_not():
    names = [f"{number}.png" for number in range(12)]
    dark = [Image.fromarray((100 * disc(n + 2)).astype("u2")) for n in range(12)]
    with pytest.raises(UserError, match="come out blank or identical"):
        brainalign.fit(*TINY, epochs=pictured(names, dark))
    cells = np.random.default_rng(0).permuted(np.tile(np.arange(196) % 2, (12, 1)), axis=1)
    textures = [Image.fromarray(np.tile(cell.reshape(14, 14) > 0, (16, 16))) for cell in cells]
    assert brainalign.fit(*TINY, epochs=pictured(names, textures)).metrics["zero_shot"]


def test_names_match_across_case_and_unicode_forms_unless_two_files_would():
    stored = [unicodedata.normalize("NFD", f"Bilder/Caf\xe9{n}.PNG") for n in range(12)]
    listed = [f"C:\\task\\bilder\\caf\xe9{n}.png" for n in range(12)]
    run = brainalign.fit(*TINY, epochs=(epochs := pictured(stored, colours(), listed)))
    assert run.decoder().rank(epochs, "Bilder").attrs["accuracy"]["n_queries"] == 12
    brainalign.features(*TINY, images="Bilder", output="ready.npz")
    again = brainalign.fit(*TINY, {"data.features": "ready.npz"}, epochs=epochs)
    assert again.scores["scores"] == pytest.approx(run.scores["scores"], abs=1e-4)
    colours(1)[0].save("Bilder/CAF\xc90.png")
    if len(list(Path("Bilder").iterdir())) == 13:  # The file system tells such names apart.
        with pytest.raises(UserError, match="may be any of"):
            brainalign.fit(*TINY, epochs=epochs)


def test_candidates_may_be_in_memory_and_other_files_among_them_are_named():
    names, pictures = [f"shown/{number}.png" for number in range(12)], colours()
    decoder = brainalign.fit(*TINY, epochs=(epochs := pictured(names, pictures))).decoder()
    Path("shown/photo.heic").write_text("x")
    assert "photo.heic" in " ".join(decoder.rank(epochs, "shown").attrs["notes"])
    expected = decoder.rank(epochs, names)
    assert decoder.rank(epochs, dict(zip(names, pictures, strict=True))).equals(expected)
    for arrays in np.stack(pictures), np.stack(pictures) / 255:
        table = decoder.rank(epochs, arrays)
        assert table["score"].equals(expected["score"])
        assert ("shown/" + table["image"] + ".png").tolist() == expected["image"].tolist()
    with pytest.raises(UserError, match=r"shape \(3, 8, 8\)"):
        decoder.rank(epochs, [np.zeros((3, 8, 8))])
    for one in pictures[0], np.asarray(pictures[0]):
        with pytest.raises(UserError, match="several pictures"):
            decoder.rank(epochs, one)


def test_an_earlier_run_whose_channels_are_read_differently_says_so(world, monkeypatch):
    write("sub-01_raw.fif", *world.recording(names=[*NAMES, "Pupil"]))
    views = {"image": {"class_path": "Stored", "init_args": {"name": "fovea_blur_51"}}}
    options = {"data.root": "lab", "data.features": "features.npz", "data.views": views}
    with monkeypatch.context() as earlier:
        earlier.setattr(channel_types, "_not_brain", lambda kinds: [])
        earlier.setattr(folder, "FORMAT_VERSION", 3)
        run = brainalign.fit("ridge.yaml", "recordings.yaml", options, run_dir="run")
    assert brainalign.open("run").metrics == run.metrics
    with pytest.raises(UserError, match=r"(?s)not read now: Pupil.*reads them differently"):
        brainalign.open("run").evaluate(cache_dir="other cache")

"""Every file, subject and session of a lab's folder is accounted for."""

import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from labs import World, cut, lab, n_trials, responses, rows, write

from brainalign.data.summary import summarise
from brainalign.errors import UserError

BIDS = "sub-01/eeg/sub-01_task-{}_eeg.fif"


@pytest.fixture
def world():
    return World()


@pytest.mark.parametrize(
    ("names", "subjects"),
    [
        (["sub-control-01", "sub-control-02"], ["control-01", "control-02"]),
        (["sub-Jörg", "sub-Jürgen_run-1"], ["Jörg", "Jürgen"]),
        (["sub-01", "sub_02", "Sub03", "subject 4", "sub05_run2"], [1, 2, 3, 4, 5]),
        (["sub-P_01/sub-P_01", "sub-P_02/view"], ["P_01", "P_02"]),
        (["sub-01-run1", "sub-01-run2", "sub-a-ses-1", "sub-a-ses-2"], [1, "a"]),
        (["a/b/c/d/e/sub-07", "subset/sub-08"], [7, 8]),
    ],
)
def test_subjects_stay_apart(world, names, subjects):
    for seed, name in enumerate(names):
        write(f"{name}-epo.fif", world.epochs(seed))
    prepared = lab(protocol="joint").prepare()
    assert list(prepared.responses) == subjects
    assert sum(each.rows["test"].n_trials for each in prepared.responses.values()) == 10 * len(
        names
    )


@pytest.mark.parametrize(
    ("names", "message", "pattern", "subjects"),
    [
        (["sub-P_01", "sub-P_02"], "of one person", r"sub-(P_\d+)", ["P_01", "P_02"]),
        (["P1", "P2"], "whose these are", r"P(\d+)", [1, 2]),
        (["sub-01/sub-02", "sub-03"], "whose .* is: sub-02, sub-01", r"sub-(\d+)", [2, 3]),
    ],
)
def test_unclear_subjects_need_a_pattern(world, names, message, pattern, subjects):
    for seed, name in enumerate(names):
        write(f"{name}-epo.fif", world.epochs(seed))
    with pytest.raises(UserError, match=f"(?s){message}.*subject_pattern"):
        lab().prepare()
    assert lab(subject_pattern=pattern).find_subjects() == subjects


def test_the_summary_says_what_was_not_read_and_why(world):
    raw, table = world.recording()
    write(BIDS.format("view"), raw, table)
    write(BIDS.format("rest"), raw, pd.DataFrame({"onset": [1], "trial_type": ["start"]}))
    write(BIDS.format("sleep"), raw)
    write("sub-01/eeg/sub-01_task-view_eeg.edf", raw)
    write("sub-01/eeg/sub-01_task-view_run-9_eeg.none", table=table)
    for name in (
        "sub-emptyroom/meg/sub-emptyroom_task-noise_meg.fif",
        "sub-01/meg/sub-01_acq-crosstalk_meg.fif",
        "sub-01/meg/sub-01_task-view_markers.sqd",
        "derivatives/sub-01-epo.fif",
        "sub-02_raw.fif",
        "pilot_raw.fif",
    ):
        Path("lab", name).parent.mkdir(parents=True, exist_ok=True)
        Path("lab", name).touch()
    said = summarise(lab())
    assert (
        "Read for sub-01: sub-01_task-view_eeg.fif." in said and "30 training and 10 test" in said
    )
    reasons = dict(
        line.split("Not read (")[1].split("): ") for line in said.splitlines() if "Not read" in line
    )
    assert {
        why: [Path(n).name for n in names[:-1].split(", ")] for why, names in reasons.items()
    } == {
        "BIDS keeps no recordings there": ["derivatives"],
        "a calibration": ["sub-01_acq-crosstalk_meg.fif", "sub-01_task-view_markers.sqd"],
        "an empty room": ["sub-emptyroom_task-noise_meg.fif"],
        "no subject in the name": ["pilot_raw.fif"],
        "read in another format": ["sub-01_task-view_eeg.edf"],
        "a task without images": ["sub-01_task-rest_eeg.fif", "sub-01_task-sleep_eeg.fif"],
        "no recording uses it": ["sub-01_task-view_run-9_events.tsv"],
        "other subjects": ["sub-02"],
    }


def test_tasks_are_never_mixed_unasked(world):
    for seed, task in enumerate(["view", "imagery"]):
        write(BIDS.format(task), *world.recording(seed))
    with pytest.raises(UserError, match=r"(?s)several tasks: imagery, view.*--data.task"):
        lab().prepare()
    with pytest.raises(UserError, match=r"no task-veiw. It has: imagery, view"):
        lab(task="veiw").prepare()
    assert n_trials(task="view") == [30, 10]
    assert n_trials(task=["view", "imagery"]) == n_trials(task="all") == [60, 20]


def test_the_task_may_be_the_split(world):
    raw, table = world.recording()
    for split, own in table.groupby("split"):
        write(BIDS.format(split), raw, own.drop(columns="split"))
    assert n_trials(task=["train", "test"], columns={"split": "task"}) == [30, 10]


def test_meg_beside_eeg(world):
    raw, table = world.recording()
    write(BIDS.format("view"), raw, table)
    kinds = {"O1": "mag", "Oz": "mag"}
    both = raw.copy().set_channel_types(kinds, on_unit_change="ignore")
    write("sub-01/meg/sub-01_task-view_meg.fif", both, table)
    with pytest.raises(UserError, match=r"eeg, meg in separate files.*--data.modality"):
        lab().prepare()
    assert [len(responses(modality=kind).channels) for kind in ("eeg", "meg")] == [6, 2]
    shutil.rmtree("lab/sub-01/eeg")
    assert [len(responses(modality=kind).channels) for kind in (None, "eeg")] == [6, 4]


@pytest.mark.parametrize("in_metadata", [False, True])
def test_each_session_has_its_own_whitening(world, in_metadata):
    days = [world.epochs(day) for day in (1, 2)]
    days[1]._data *= 50
    if in_metadata:
        for day, epochs in enumerate(days, 1):
            epochs.metadata = epochs.metadata.assign(session=day)
        write("sub-01-epo.fif", mne.concatenate_epochs(days, verbose="error"))
    else:
        for day, epochs in enumerate(days, 1):
            write(f"sub-01/ses-{day}/sub-01-epo.fif", epochs)
    first, second = (rows(sessions=[day]) for day in (1, "ses-02"))
    assert rows() == pytest.approx((first + second) / 2, abs=1e-5)
    assert list(responses().preprocessing.sessions) == ["ses-01", "ses-02"]
    assert list(responses(whiten_by="subject").preprocessing.sessions) == ["all"]
    with pytest.raises(UserError, match="has no ses-03"):
        rows(sessions=[1, 3])


def test_a_session_of_test_trials_gets_a_training_sessions_whitening(world):
    epochs = world.epochs()
    write("sub-01-epo.fif", epochs)
    expected = rows()
    shutil.rmtree("lab")
    for day, split in (1, "train"), (2, "test"):
        write(f"sub-01_ses-{day}-epo.fif", epochs[f"split == '{split}'"])
    assert rows() == pytest.approx(expected, abs=1e-6)
    assert "ses-02 has too few training trials" in summarise(lab())


@pytest.mark.parametrize("naming", ["bids", "neuromag"])
def test_split_files_count_once(world, naming):
    raw, table = world.recording(repeats=16)
    Path("lab").mkdir()
    parts = {"split_size": 2**20 + 200_000, "split_naming": naming, "verbose": "error"}
    assert len(cut(raw, table).save("lab/sub-01_epo.fif", **parts)) > 2
    assert len(raw.save("lab/sub-02_eeg.fif", **parts)) > 2
    table.to_csv("lab/sub-02.csv")
    assert n_trials(subject=1) == n_trials(subject=2) == [480, 160]
    assert "Not read" not in summarise(lab(protocol="joint"))


COPIES = {
    "old/sub-01-epo.fif": lambda epochs: epochs,
    "sub-01_run-2-epo.fif": lambda epochs: epochs[np.random.default_rng(0).permutation(40)[:25]],
    "sub-01_clean-epo.fif": lambda e: e.copy().drop([3, 9]).filter(None, 15).resample(50),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_refused(world, name):
    write("sub-01-epo.fif", epochs := world.epochs())
    with mne.use_log_level("error"):
        write(name, COPIES[name](epochs))
    with pytest.raises(UserError, match=r"(?s)hold the same trials.*--data.ignore"):
        lab(rate=50).prepare()
    assert n_trials(ignore=name) == [30, 10]


def test_runs_in_one_order_are_no_copies(world):
    epochs = world.epochs()
    for run in 1, 2:
        again = epochs.copy()
        again._data += np.random.default_rng(run).normal(0, 5e-6, again._data.shape)
        write(f"sub-01_run-{run}-epo.fif", again)
    assert n_trials() == [60, 20]


def test_inherited_tables(world):
    raw, table = world.recording()
    write(BIDS.format("view"), raw, table)
    expected = rows(channels=["O1", "Oz", "O2", "Pz", "P3"])
    Path("lab/sub-01/eeg/sub-01_task-view_events.tsv").rename("lab/task-view_events.tsv")
    kinds = {"name": raw.ch_names, "type": ["EEG"] * 4 + ["n/a", "VEOG"]}
    pd.DataFrame(kinds).to_csv("lab/task-view_channels.tsv", sep="\t", index=False)
    Path("lab").rename("lab [2]")
    assert rows(root="lab [2]") == pytest.approx(expected)


def test_brainvision_headers_are_followed(world):
    header = write("sub-01/view.vhdr", *world.recording())
    header.with_suffix(".eeg").rename(header.with_name("amplifier7.eeg"))
    with pytest.raises(UserError, match=r"(?s)not there: view\.eeg.*DataFile="):
        lab().prepare()
    header.write_text(header.read_text().replace("DataFile=view", "DataFile=amplifier7"))
    assert n_trials() == [30, 10] and "Not read" not in summarise(lab())


def test_active_shielding_is_not_called_damage(world):
    raw, table = world.recording()
    with raw.info._unlock():
        raw.info["maxshield"] = True
    write("sub-01_raw.fif", raw, table)
    with pytest.raises(UserError, match="Run MaxFilter") as refusal:
        lab().prepare()
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"filter": (1, 30)}, "already cut into epochs"),
        ({"notch": 50}, "already cut into epochs"),
        ({"onset_unit": "ms"}, "epochs need no onsets"),
        ({"trials_from": "triggers"}, "epochs need no onsets"),
        ({"codes": [99]}, "40 mark that --data.codes does not choose"),
        ({"ignore": "old"}, "nothing under .* matches old"),
        ({"exclude": ["Fp1"]}, "has no channel Fp1"),
        ({"columns": {"imgae": "stim"}}, "Did you mean image"),
        ({"columns": {"concept": "object"}}, "no column named object"),
        ({"rows": "split"}, "is no condition"),
        ({"rows": "__import__('os') == 1"}, "no column named __import__"),
        ({"rows": "image < 3"}, "cannot be compared with a number"),
        ({"subject_pattern": "sub-"}, "one group"),
        ({"filter": (30, 1)}, r"must be \[low, high\]"),
        ({"reject": -1}, "must be above 0"),
        ({"modality": "meg"}, "has no MEG channels"),
    ],
)
def test_options_are_used_or_refused(world, changes, message):
    write("sub-01-epo.fif", world.epochs())
    with pytest.raises(UserError, match=message):
        lab(**changes).prepare()


def test_a_plain_events_table_serves_only_a_lone_recording(world):
    raw, table = world.recording()
    write("sub-01/first_raw.fif", raw, table, "events.tsv")
    assert n_trials() == [30, 10]
    write("sub-01/second_raw.fif", raw)
    with pytest.raises(UserError, match="have no table of trials"):
        n_trials()

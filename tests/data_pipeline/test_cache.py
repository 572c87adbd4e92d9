import errno
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from fakes import everything, options

from brainalign._utils.checksums import cached_folder, keep_latest
from brainalign.data import Recordings, ThingsEEG2, cache
from brainalign.data import signals as placing
from brainalign.data.readers.recordings.sources import LabFiles


def signals(**overrides):
    return everything(ThingsEEG2(**options(**overrides)).test_dataloader())[0]


def test_sources_are_converted_once_and_never_changed(things, monkeypatch):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in things.rglob("*")}

    before, cold = snapshot(), signals()
    monkeypatch.setattr(cache, "convert", None)
    assert np.array_equal(signals(), cold)
    assert isinstance(
        ThingsEEG2(**options()).prepare().responses[1].rows["train"].signals, np.memmap
    )
    assert snapshot() == before


def test_a_changed_source_is_noticed_even_with_its_old_date(things, study):
    before = signals()
    stats = {path: path.stat() for path in things.rglob("*.pt")}
    study.write_ubp(things, lambda stored, _: stored.update(eeg=-stored["eeg"]))
    for path, stat in stats.items():
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert np.array_equal(signals(), -before)


def test_changed_options_are_noticed(things):
    whole = signals()
    assert np.array_equal(
        signals(channels=["O2", "fz"], window=(0.004, 0.012)), whole[:, [6, 0], 1:4]
    )


@pytest.mark.parametrize("name", ["index.json", "test.npy"])
def test_a_damaged_cache_is_rebuilt(things, tmp_path, name):
    before = signals()
    (path,) = (tmp_path / "cache" / "responses").rglob(name)
    path.write_bytes(path.read_bytes()[:-40])
    assert np.array_equal(signals(), before)


def test_a_full_disk_leaves_nothing_to_trust(cli, things, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        message = cli.fit_error()
    assert str(tmp_path / "cache") in message and "No space left" in message
    assert not [path for path in (tmp_path / "cache").rglob("*.*") if path.suffix != ".lock"]
    assert cli.fit().metrics["n_train"] == 36


def test_streaming_trains_the_same_weights(cli, things):
    several = "--data.subjects=[1,2]", "--data.val_fraction=0.25"
    resident = cli.fit(*several, "--data.placement=device", name="resident")
    assert cli.fit(*several, "--data.placement=stream").same_weights(resident)


def test_data_too_large_for_the_device_stream(things, monkeypatch):
    data = ThingsEEG2(**options())
    assert isinstance(data.train_dataloader().signals, placing.ResidentSignals)
    monkeypatch.setattr(placing, "usable_memory", lambda: 10_000)
    assert isinstance(ThingsEEG2(**options()).train_dataloader().signals, placing.StreamedSignals)


@pytest.mark.parametrize(
    ("batch_size", "drop_last", "sizes"),
    [
        (16, False, [16, 16, 4]),
        (16, True, [16, 16]),
        (64, True, [36]),
        (18, False, [18, 18]),
        (35, False, [35]),
    ],
)
def test_an_epoch_has_each_row_once_with_its_own_image(things, study, batch_size, drop_last, sizes):
    epoch = list(
        ThingsEEG2(**options(batch_size=batch_size, drop_last=drop_last)).train_dataloader()
    )
    assert [len(batch.signals) for batch in epoch] == sizes
    targets = torch.cat([batch.targets for batch in epoch]).tolist()
    assert len(set(targets)) == len(targets) and targets != sorted(targets)
    expected = study.eeg(1, "train").astype(np.float32).mean(1)[targets]
    assert np.array_equal(everything(epoch)[0], expected)


WRITER = """
import os, resource, signal, sys
import numpy as np
from fakes import options
from brainalign.data import ThingsEEG2

save = np.save

def prepare():
    ThingsEEG2(**options()).prepare()

def killed():
    np.save = lambda file, rows: (save(file, rows[:1]), file.flush(), os.kill(os.getpid(), 9))
    prepare()

def out_of_room():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
    try:
        prepare()
    except OSError as error:
        os._exit(7 if "cache" in error.filename else 1)

def counted():
    np.save = lambda file, rows: (save(file, rows), os.write(1, b"saved "))
    prepare()

def together(*jobs):
    children = [os.fork() or (job(), os._exit(0)) for job in jobs]
    codes = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    print(codes, flush=True)

together(out_of_room)
together(killed)
together(counted, counted, counted)
"""


@pytest.mark.slow
def test_no_room_then_a_kill_then_three_processes_at_once(things, tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    shown = subprocess.check_output([sys.executable, "-c", WRITER], env=environment, text=True)
    # One process saves each side's four arrays, and the others wait for it.
    assert shown == "[7]\n[-9]\n" + "saved " * 8 + "[0, 0, 0]\n"
    assert not list((tmp_path / "cache").rglob("*.partial"))
    identities = [
        ThingsEEG2(**options(cache_dir=name)).identity("train") for name in ("cache", "new")
    ]
    assert identities[0] == identities[1]


@pytest.mark.parametrize("order", [(None, 2, 1, 3), (1, None, 2)])
@pytest.mark.parametrize("split", ["train", "test"])
def test_other_repetitions_are_made_from_the_cache_and_equal_a_first_conversion(
    study, tmp_path, monkeypatch, split, order
):
    study.repetitions["train"] = 4
    root, real, read = study.write_epochs(tmp_path / "lab"), LabFiles.read, []
    monkeypatch.setattr(LabFiles, "read", lambda *a: read.append(a[2]["side"].iloc[0]) or real(*a))
    for at, size in enumerate(order):
        chosen = options(root=root, whitening="mvnn", **{f"{split}_repetitions": size})
        fresh = Recordings(**chosen, cache_dir=f"fresh{at}").prepare().responses[1]
        read.clear()
        found = Recordings(**chosen).prepare().responses[1]
        assert read == (["train", "test"] if at == 0 else [] if 1 in order[:at] else [split])
        assert (found.digests, found.dropped) == (fresh.digests, fresh.dropped)


def test_only_the_latest_folders_are_kept(tmp_path):
    for name in "abc":
        cached_folder(tmp_path / name, lambda folder: (folder / "x").write_bytes(bytes(1000)))
        os.utime(tmp_path / name, (ord(name), ord(name)))
    keep_latest(tmp_path / "a", 2500)
    assert sorted(path.parent.name for path in tmp_path.glob("*/x")) == ["a", "c"]

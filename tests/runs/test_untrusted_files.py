"""Data files, checkpoints and run folders never run code."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import brainalign
from brainalign._utils.pickles import read_pickled_dict
from brainalign.errors import UserError


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


SAVERS = {
    "bare": lambda value, path, protocol: path.write_bytes(pickle.dumps(value, protocol)),
    "torch": lambda value, path, protocol: torch.save(value, path, pickle_protocol=protocol),
    "numpy": lambda value, path, protocol: np.save(path, value),
}


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_honest_pickles_load_whole(tmp_path, saver, protocol):
    cube = np.arange(24.0).reshape(2, 3, 4)
    stored = {
        "half": cube.astype(np.float16),
        "big_endian": cube.astype(">f8"),
        "fortran": np.asfortranarray(cube),
        "permuted": cube.transpose(1, 0, 2),
        "text": np.array([["é", "bc"]]),
        "objects": np.array(["a", "b"], object),
        "scalars": [np.float64(0.5), np.str_("Oz")],
    }
    SAVERS[saver](stored, tmp_path / "data.npy", protocol)
    np.testing.assert_equal(read_pickled_dict(tmp_path / "data.npy", ("half",)), stored)


@pytest.mark.parametrize("saver", SAVERS)
def test_a_foreign_callable_is_named_and_not_called(tmp_path, saver):
    SAVERS[saver]({"eeg": MakesAFolder()}, tmp_path / "data.npy", 4)
    with pytest.raises(
        UserError, match=r"data\.npy was not loaded: it names the callable \w+\.mkdir"
    ):
        read_pickled_dict(tmp_path / "data.npy", ("eeg",))
    assert not Path("ran").exists()


def test_raw_bytes_cannot_become_objects(tmp_path):
    class Forged:
        def __reduce__(self):
            return np.ndarray, ((1,), "O", bytes(8))

    (tmp_path / "data.npy").write_bytes(pickle.dumps({"eeg": Forged()}))
    with pytest.raises(UserError, match="cannot be read"):
        read_pickled_dict(tmp_path / "data.npy", ("eeg",))


def test_feature_files(cli, things, study, tmp_path):
    torch.save(
        MakesAFolder(), study.write_hyfi_features(tmp_path / "hyfi") / "RN50_k51_g3_train.pt"
    )
    assert "RN50_k51_g3_train.pt was not loaded" in cli.fit_error("--data.features=hyfi")
    assert not Path("ran").exists()


def test_checkpoints(cli, things):
    run = cli.fit()
    torch.save(run.checkpoint | {"extra": MakesAFolder()}, run.last)
    for command in (["evaluate", run.path], ["test", *cli.SMALL, f"--ckpt_path={run.last}"]):
        assert "last.ckpt was not loaded" in cli.error(*command)
    assert not Path("ran").exists()


def test_class_paths_in_a_run_are_never_imported(cli, things, tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("import os\nos.mkdir('ran')\nclass Model: ...")
    monkeypatch.syspath_prepend(tmp_path)
    run = cli.fit()
    named = {"_class_path": "stranger.Model", "_instantiator": "stranger.Model"}
    checkpoint = run.checkpoint | {"hyper_parameters": named}
    torch.save(checkpoint, run.last)
    cli("test", *cli.SMALL, f"--ckpt_path={run.last}")
    brainalign.Alignment.load_from_checkpoint(run.last)

    config = {"plugins": ["stranger", str(tmp_path / "stranger.py")], "model": "stranger.Model"}
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    cli("evaluate", run.path)

    checkpoint["brainalign"]["model"]["options"]["encoder"]["plugin"] = "stranger.Model"
    torch.save(checkpoint, run.last)
    assert "no plug-in named stranger.Model" in cli.error("evaluate", run.path)
    assert "stranger" not in sys.modules and not Path("ran").exists()

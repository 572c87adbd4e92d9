"""The functions and objects that notebooks, scripts and the command line share."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from brainalign._utils.files import absolute, default_cache_dir
from brainalign._utils.progress import quiet_libraries
from brainalign._utils.seeds import global_state_borrowed
from brainalign.api.results import Run, Study
from brainalign.config.files import presets
from brainalign.config.layers import ConfigLayers, Layer, Option
from brainalign.config.plugin_files import import_plugins
from brainalign.data import Recordings
from brainalign.data.cache import MemoryCache
from brainalign.data.readers.given_epochs import folder_of
from brainalign.decoding.sharing import write_features
from brainalign.errors import UserError
from brainalign.registry import plugins
from brainalign.runs import fitting
from brainalign.runs.folder import RunFolder, new_folder
from brainalign.runs.setup import Setup
from brainalign.studies.driver import drive
from brainalign.studies.folder import StudyFolder
from brainalign.studies.plan import Plan
from brainalign.studies.workers import Hardware
from brainalign.training.cluster import requeued_on_signal


@quiet_libraries()
@global_state_borrowed()
def fit(*layers: Layer, epochs: Any = None, run_dir: str | os.PathLike | None = None) -> Run:
    """Prepare what is missing, train, and test once. With the same `run_dir`, it resumes.

    Args:
        layers: Presets' names, paths and dictionaries of options, later over earlier. Names may
            be nested or dotted, and a value may be a plug-in or its class.
        epochs: `mne.Epochs` by subject, with each trial's `image` in their metadata. They take the
            place of the method's data set, as `recordings.yaml` would have them.
        run_dir: Default: a new folder under `runs/`.
    """
    setup = Setup(_with_epochs([*layers, {"run_dir": run_dir} if run_dir else {}], epochs))
    with requeued_on_signal(can_resume=bool(setup.config.run_dir)):
        return Run(fitting.fit(setup, MemoryCache()).path)


@quiet_libraries()
def study(
    *layers: Layer,
    epochs: Any = None,
    seeds: Iterable[int] | None = None,
    protocol: Literal["intra", "loso", "joint"] | None = None,
    folds: int | None = None,
    fine_tune: Iterable[float] | None = None,
    choose_by: str | None = None,
    devices: int | list[int] | None = None,
    workers_per_device: int | Literal["auto"] = 1,
    slurm: Mapping[str, Any] | None = None,
    study_dir: str | os.PathLike | None = None,
) -> Study:
    """Do a run for each variant, subject, fold and seed. With the same `study_dir`, it resumes.

    Args:
        layers: As for `fit`. A grid's file, or `{"grid": {...}}`, gives the variants.
        epochs: As for `fit`.
        seeds: Default: 0.
        protocol: Default: the preset's.
        folds: Cross-validate over this many folds of the concepts, and pool them for each subject.
        fine_tune: For calibration curves: shares of the new recording's training images. On each,
            one model builds on other subjects, sessions or runs, and another starts from scratch.
        choose_by: val_top1, val_top5, val_pairwise or val_mrr. Every variant is trained, and only
            the one with the best mean of this figure is tested.
        devices: How many GPUs or CPU workers, or a list of GPUs. Default: every GPU.
        workers_per_device: Or auto, for up to 4 on a GPU with room for them.
        slurm: Submit a job array with these sbatch options.
        study_dir: Default: a new folder under `studies/`.
    """
    hardware = Hardware(None if devices in ("auto", -1) else devices, workers_per_device, slurm)
    hardware.warm_up()
    folder = StudyFolder(study_dir or new_folder("studies"))
    with global_state_borrowed():
        common = _with_epochs(layers, epochs)
        plan = Plan(folder, common, seeds, protocol, folds, fine_tune, choose_by)
    drive(plan, hardware)
    return Study(folder.path)


def open(path: str | os.PathLike) -> Run | Study:
    """Open the finished run or the study in a folder."""
    folder = RunFolder(os.fspath(path))
    if StudyFolder(folder.path).started:
        return Study(folder.path)
    if not folder.started:
        lacking = "config.yaml" if (folder.path / "run.json").exists() else "run.json or study.json"
        raise UserError(
            f"{folder.path} is neither a run's folder nor a study's: it has no {lacking}."
        )
    folder.check_started()
    folder.check_finished()
    return Run(folder.path)


@quiet_libraries()
@global_state_borrowed()
def trials(*layers: Layer, epochs: Any = None) -> pd.DataFrame:
    """List the trials that `fit` would find, and what it would do with each. No signal is read.

    The columns are `trial`, those that a `Split` sees, and `role`. For a split with several folds
    of which none is chosen, there is a column `role_NAME` for each.

    Args:
        layers: As for `fit`.
        epochs: As for `fit`.
    """
    return Setup(_with_epochs(layers, epochs), "trials").data.list_trials()


@quiet_libraries()
@global_state_borrowed()
def features(*layers: Layer, images: str | os.PathLike, output: str | os.PathLike) -> Path:
    """Write the features of a folder's images, in the form that `data.features` reads.

    Args:
        layers: As for `fit`. They choose the views and the backbone.
        images: The folder, which is searched at any depth.
        output: An `.npz` file.
    """
    setup = Setup(ConfigLayers(layers), "features")
    return write_features(setup, absolute(images), absolute(output))


def _with_epochs(given: Iterable[Layer], epochs: Any) -> ConfigLayers:
    layers = ConfigLayers(given)
    if epochs is None:
        return layers
    options = dict(layers.values())
    cache = absolute(options.get("data.cache_dir") or default_cache_dir())
    root = folder_of(epochs if isinstance(epochs, Mapping) else {1: epochs}, cache)
    if options.get("data.root") not in (None, str(root)):
        raise UserError("epochs= and data.root both name the data. Drop one.")
    import_plugins(layers.plugins)
    items: list[Any] = [*layers.items, Option("data.root", str(root))]
    if not options.get("data.images"):
        items.append(Option("data.images", "."))
    # The overlay goes right above the method, so that it undoes none of the user's options.
    chosen = [at for at, item in enumerate(items) if "data" in dict(ConfigLayers([item]).values())]
    if chosen and plugins().get(str(options["data"]).rpartition(".")[2]) is not Recordings:
        last = max(at for at, item in enumerate(items) if at in chosen or item in layers.methods)
        items.insert(last + 1, presets()["recordings.yaml"])
    layers.items = ConfigLayers(items).items  # In place, so that a grid stays.
    return layers

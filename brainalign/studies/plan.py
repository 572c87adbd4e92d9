"""From a study's layers to the plain configuration of each of its runs."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import cloudpickle

from brainalign.config.grid import Variant, variants
from brainalign.config.layers import Layers, Option
from brainalign.config.plugin_code import code_digests
from brainalign.data import BrainData, Recordings
from brainalign.data.module import content_key
from brainalign.data.subjects import SubjectChoice
from brainalign.errors import UserError
from brainalign.registry import from_recipe, plugins, to_recipe
from brainalign.runs import fitting, option_checks
from brainalign.runs.folder import RunFolder
from brainalign.runs.setup import Setup
from brainalign.spec import Subject
from brainalign.studies import fine_tuning
from brainalign.studies.folder import PlannedRun, StudyFolder, fold_folders
from brainalign.studies.growth import variant_folders
from brainalign.training.cluster import srun_tasks

_MOST_FOLDS = 100


@dataclass(frozen=True)
class Shared:
    """What a variant's runs share.

    Attributes:
        setup: The variant's own.
        code: Digests of the user's classes.
        start: The weights to start from.
        classes: Pickled. A worker cannot import a notebook's, or know which a call registered.
    """

    setup: Setup
    code: dict[str, str]
    start: Path | None
    classes: bytes


class Plan:
    """A study's runs, by variant, subject and seed. Making it checks every variant."""

    def __init__(
        self,
        study: StudyFolder,
        common: Layers,
        seeds: Any,
        protocol: str | None,
        folds: Any = None,
        fine_tune: Any = None,
    ) -> None:
        seeds = None if seeds is None else _checked(seeds)
        if folds is not None and folds not in range(2, _MOST_FOLDS + 1):
            raise UserError(f"--folds must be a whole number from 2 to {_MOST_FOLDS}, not {folds}.")
        if (tasks := srun_tasks()) > 1:
            raise UserError(f"srun has started {tasks} tasks, and a study is one. Use `srun -n 1`.")
        for option in {"run_dir", "seed_everything", "ckpt_path"}.intersection(common.typed):
            raise UserError(f"--{option} is for one run. A study takes --study_dir and --seeds.")
        self.study, self._seeds, self.folds = study, seeds or [0], folds and int(folds)
        self.runs: list[PlannedRun] = []
        self.shared: dict[Path, Shared] = {}
        # The data of the runs, by their content key.
        self._recipes: dict[str, dict[str, object]] = {}
        self._backbones: dict[Path, object] = {}
        shares = fine_tuning.checked_shares(fine_tune)
        record = {"grid": json.loads(json.dumps(common.grid, default=str)), "fine_tune": shares}
        folders = variant_folders(record, study.plan() if study.started else None)
        waiting = iter(folders)
        begun = {study.name_of(path).split("/")[1] for path in study.started_runs()}
        for variant in variants(common.grid):
            name, (first, *later) = next(waiting), fine_tuning.stages_of(variant, shares)
            setup = Setup(_layers(common, variant, protocol), "study")
            option_checks.check_selection(setup)
            # Options that a study has been run with are not refused afterwards.
            if name not in begun:
                option_checks.check_new_run(setup)
                _check_overridden(setup, seeds, folds)
                self._check_backbone(setup.data)
            self._note_hardware(setup, first=not self.runs)
            data = setup.data
            pairs = data.subject_choice.folds(data.find_subjects(), data.root)
            self._add_runs(setup, first, name, pairs)
            for stage in later:
                start = name if stage.labels["start"] == fine_tuning.PRE_TRAINED else None
                alone = [(test, test) for _, test in pairs]
                self._add_runs(
                    fine_tuning.on_own_data(setup, stage), stage, next(waiting), alone, start
                )
        self.record = record | {
            "subjects": list(dict.fromkeys(each for run in self.runs for each in run.subjects)),
            "seeds": self._seeds,
            "folders": folders,
            "folds": self.folds,
        }
        study.check_plan(self.record, self.runs)

    def _add_runs(
        self,
        setup: Setup,
        variant: Variant,
        name: str,
        pairs: list[tuple[list[Subject], list[Subject]]],
        start_variant: str | None = None,
    ) -> None:
        """`pairs` are the subjects that each run is trained and tested on."""
        data, tracking, known = setup.data, setup.made.wandb, plugins().values()
        sent = [cls for cls in setup.classes if cls in known or cls.__module__ == "__main__"]
        setup = setup.varied({"keep_optimizer": bool(setup.config.keep_optimizer)})
        digests, start = code_digests(setup.classes), fitting.start_of(setup)
        shared = Shared(setup, digests, start, cloudpickle.dumps(sent))
        is_joint = data.subject_choice.protocol == "joint"
        for train, test in pairs:
            recipe = _recipe_of(data, train, test)
            for seed in self._seeds:
                place = self.study.run_folder(name, None if is_joint else test[0], seed)
                for fold, path in fold_folders(place, self.folds).items():
                    part = {"fold": (fold, self.folds)} if fold else {}
                    of_data = {"subjects": train, "test_subjects": test, **part}
                    options: dict[str, Any] = {"seed_everything": seed, "run_dir": str(path)}
                    options |= {f"data.init_args.{key}": of_data[key] for key in of_data}
                    if tracking:
                        options["wandb.group"] = tracking.group or self.study.path.name
                        options["wandb.name"] = self.study.name_of(path)
                    after = None
                    if start_variant:
                        earlier = self.study.run_folder(start_variant, test[0], seed)
                        after = RunFolder(fold_folders(earlier, self.folds)[fold])
                        options["init_from"] = str(after.path)
                    key = self._note_data(recipe | {"options": recipe["options"] | part})
                    self.shared[path] = shared
                    self.runs.append(
                        PlannedRun(variant, test, seed, RunFolder(path), fold, options, key, after)
                    )

    def data_of(self, key: str) -> BrainData:
        return from_recipe(self._recipes[key])

    def _note_data(self, recipe: dict[str, Any]) -> str:
        self._recipes[key := content_key(recipe)] = recipe
        return key

    def _check_backbone(self, data: BrainData) -> None:
        backbone = to_recipe(data.backbone)
        file = data.features
        if file and file.is_file() and self._backbones.setdefault(file, backbone) != backbone:
            raise UserError(
                f"--data.features: {data.features} would stand for each of the grid's backbones.\n"
                "Give each variant a file of its own, or drop the option."
            )

    def _note_hardware(self, setup: Setup, first: bool) -> None:
        trainer = setup.make_trainer([], logger=False)
        if trainer.num_devices * trainer.num_nodes > 1 or setup.config.trainer.strategy != "auto":
            raise UserError(
                "Each run of a study has one device. Drop ddp.yaml and --trainer.devices, and "
                "spread the runs with --devices."
            )
        if first:
            self.device = trainer.strategy.root_device
            self.device_was_chosen = bool(setup.named_devices)
            self.tracking = setup.made.wandb


def _recipe_of(data: BrainData, train: list[Subject], test: list[Subject]) -> dict[str, Any]:
    # The study's whole pool of subjects may be no valid choice for any one run.
    pool = data.subject_choice
    data.subject_choice = SubjectChoice(pool.protocol, train, test)
    recipe = to_recipe(data)
    data.subject_choice = pool
    return recipe


def _checked(seeds: Any) -> list[int]:
    numbers = list(seeds) if isinstance(seeds, Iterable) else []
    if not numbers or not all(
        isinstance(seed, Integral) and 0 <= int(seed) < 2**32 for seed in numbers
    ):
        raise UserError(f"seeds takes a list of whole numbers as in [0, 1], not {seeds!r}.")
    return sorted(set(map(int, numbers)))


def _layers(common: Layers, variant: Variant, protocol: str | None) -> Layers:
    """The variant comes last, so that its labels are true whatever else was given."""
    varied = Layers(Option(*pair) for pair in variant.options)
    if protocol and "data.protocol" in varied.typed:
        raise UserError("The grid sets data.protocol, so leave out --protocol.")
    if protocol and "data.protocol" in common.typed:
        raise UserError("--protocol and --data.protocol are one option. Drop one.")
    chosen = [Option("data.protocol", protocol)] if protocol else []
    return Layers([*common.followed_by(varied).items, *chosen])


def _check_overridden(setup: Setup, seeds: list[int] | None, folds: int | None) -> None:
    """The study sets these for each run, over whatever a file says."""
    config, tracking = setup.config, setup.made.wandb
    if config.run_dir or config.ckpt_path:
        raise UserError("run_dir and ckpt_path are for one run. Take them out of the files.")
    if config.seed_everything != 0 and not seeds:
        raise UserError(
            f"seed_everything is for one run. Add --seeds '[{config.seed_everything}]'."
        )
    if folds and not isinstance(setup.data, Recordings):
        raise UserError(f"--folds: {setup.data.data_set} has a fixed test set. Drop it.")
    if folds and (config.data.init_args.fold or setup.data.allow_seen_images):
        raise UserError("--folds goes with neither --data.fold nor --data.allow_seen_images.")
    if tracking and tracking.name:
        raise UserError("--wandb.name: a study names its runs itself. Use --wandb.group.")

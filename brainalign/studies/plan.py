"""From a study's layers to the plain configuration of each of its runs."""

import json
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import cloudpickle

from brainalign.config.grid import Variant, variants
from brainalign.config.layers import Layers, Option
from brainalign.config.plugin_code import code_digests
from brainalign.data import BrainData
from brainalign.data.subjects import SubjectChoice
from brainalign.errors import UserError
from brainalign.registry import from_recipe, plugins, to_recipe
from brainalign.runs import fitting, option_checks
from brainalign.runs.folder import RunFolder
from brainalign.runs.setup import Setup
from brainalign.spec import Subject
from brainalign.studies.folder import PlannedRun, StudyFolder
from brainalign.training.cluster import srun_tasks


@dataclass(frozen=True)
class Shared:
    """What a variant's runs share.

    Attributes:
        code: Digests of the user's classes.
        start: The weights to start from.
        classes: Pickled. A worker cannot import a notebook's, or know which a call registered.
    """

    code: dict[str, str]
    start: Path | None
    classes: bytes


class Plan:
    """A study's runs, by variant, subject and seed. Making it checks every variant."""

    def __init__(
        self, study: StudyFolder, common: Layers, seeds: Any, protocol: str | None
    ) -> None:
        seeds = None if seeds is None else _checked(seeds)
        if (tasks := srun_tasks()) > 1:
            raise UserError(f"srun has started {tasks} tasks, and a study is one. Use `srun -n 1`.")
        for option in {"run_dir", "seed_everything", "ckpt_path"}.intersection(common.typed):
            raise UserError(f"--{option} is for one run. A study takes --study_dir and --seeds.")
        self.study = study
        self.runs: list[PlannedRun] = []
        # Options that a study has been run with are not refused afterwards.
        self.is_new = not study.started_runs()
        self.shared: dict[Path, Shared] = {}
        # The data of the runs, by their content key.
        self._recipes: dict[str, dict[str, object]] = {}
        self._backbones: dict[Path, object] = {}
        for number, variant in enumerate(variants(common.grid), start=1):
            setup = Setup(_layers(common, variant, protocol), "study")
            option_checks.check_selection(setup)
            if self.is_new:
                option_checks.check_new_run(setup)
                _check_overridden(setup, seeds)
                self._check_backbone(setup.data)
            self._note_hardware(setup, first=number == 1)
            data, tracking = setup.data, setup.made.wandb
            known = plugins().values()
            sent = [cls for cls in setup.classes if cls in known or cls.__module__ == "__main__"]
            shared = Shared(
                code_digests(setup.classes), fitting.start_of(setup), cloudpickle.dumps(sent)
            )
            plain = setup.plain(setup.config)
            for train, test in data.subject_choice.folds(data.find_subjects(), data.root):
                key = self._note_data(data, train, test)
                joint = data.subject_choice.protocol == "joint"
                for seed in seeds or [0]:
                    path = study.run_folder(number, variant, None if joint else test[0], seed)
                    config = deepcopy(plain)
                    config |= {"seed_everything": seed, "run_dir": str(path)}
                    config["data"]["init_args"] |= {"subjects": train, "test_subjects": test}
                    if tracking:
                        group = tracking.group or study.path.name
                        config["wandb"] |= {"group": group, "name": study.name_of(path)}
                    self.shared[path] = shared
                    self.runs.append(PlannedRun(variant, test, seed, RunFolder(path), config, key))
        self.record = {
            "grid": json.loads(json.dumps(common.grid, default=str)),
            "subjects": list(dict.fromkeys(each for run in self.runs for each in run.subjects)),
            "seeds": seeds or [0],
        }
        study.check_plan(self.record, self.runs)

    def data_of(self, key: str) -> BrainData:
        return from_recipe(self._recipes[key])

    def _note_data(self, data: BrainData, train: list[Subject], test: list[Subject]) -> str:
        # The study's whole pool of subjects may be no valid choice for any one run.
        pool = data.subject_choice
        data.subject_choice = SubjectChoice(pool.protocol, train, test)
        key = data.content_key()
        self._recipes[key] = to_recipe(data)
        data.subject_choice = pool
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


def _check_overridden(setup: Setup, seeds: list[int] | None) -> None:
    """The study sets these for each run, over whatever a file says."""
    config, tracking = setup.config, setup.made.wandb
    if config.run_dir or config.ckpt_path:
        raise UserError("run_dir and ckpt_path are for one run. Take them out of the files.")
    if config.seed_everything != 0 and not seeds:
        raise UserError(
            f"seed_everything is for one run. Add --seeds '[{config.seed_everything}]'."
        )
    if tracking and tracking.name:
        raise UserError("--wandb.name: a study names its runs itself. Use --wandb.group.")

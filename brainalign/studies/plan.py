"""From a study's layers to its runs: variants x subjects x folds x seeds."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from brainalign.config.grid import Variant, variants
from brainalign.config.layers import ConfigLayers, Option
from brainalign.data import BrainData
from brainalign.data.names import subject_label
from brainalign.data.splits.concepts import MOST_FOLDS
from brainalign.data.splits.subjects import Subjects
from brainalign.errors import UserError, listing
from brainalign.registry import to_recipe
from brainalign.runs import option_checks
from brainalign.runs.folder import RunFolder
from brainalign.runs.setup import Setup
from brainalign.spec import Subject
from brainalign.studies import fine_tuning
from brainalign.studies.folder import StudyFolder
from brainalign.studies.growth import variant_folders
from brainalign.studies.runner import Job, SharedSetup
from brainalign.studies.tuning import NEEDS_VALIDATION, checked_figure
from brainalign.training.cluster import srun_tasks


@dataclass(frozen=True)
class _FoldOfStudy:
    """A fold that a study runs.

    Attributes:
        name: The fold's name, or None if the study has no folds.
        options: The data's options that choose it.
        tested: The subjects that have test trials in it.
    """

    name: str | None
    options: dict[str, Any]
    tested: list[Subject]


class Plan:
    """The runs of a study. The constructor checks each variant, and takes `study`'s arguments.

    Attributes:
        record: The content of study.json.
        runs: The runs, as the tables know them.
        jobs: The same runs in the same order, as the runner needs them.
        roots_of_given_epochs: The folders of epochs that were given in Python.
    """

    def __init__(
        self,
        study: StudyFolder,
        common: ConfigLayers,
        seeds: Any,
        protocol: str | None,
        folds: Any = None,
        fine_tune: Any = None,
        choose_by: Any = None,
    ) -> None:
        seeds = None if seeds is None else _checked(seeds)
        _check_study_options(common, folds, fine_tune, choose_by)
        self.study, self._seeds, self._n_folds = study, seeds or [0], folds and int(folds)
        self.choose_by = checked_figure(choose_by)
        self.jobs: list[Job] = []
        self.roots_of_given_epochs: set[Path] = set()
        self._entries: list[dict[str, Any]] = []
        self._backbones: dict[Path, object] = {}
        shares = fine_tuning.checked_shares(fine_tune)
        listed = variants(common.grid)
        setups = [Setup(_layers(common, variant, protocol), "study") for variant in listed]
        record: dict[str, Any] = {
            "grid": json.loads(json.dumps(common.grid, default=str)),
            "fine_tune": shares,
            "head_start": shares and fine_tuning.head_start_of(setups),
        }
        folders = variant_folders(record, study.plan() if study.started else None)
        waiting = iter(folders)
        begun = {study.name_of(path).split("/")[1] for path in study.started_runs()}
        for variant, setup in zip(listed, setups, strict=True):
            stages = {next(waiting): stage for stage in fine_tuning.stages_of(variant, record)}
            data = setup.data
            groups = data.subject_choice.for_a_study(data.find_subjects(), data.root)
            self._check_variant(setup, groups, is_new=begun.isdisjoint(stages), seeds=seeds)
            if shares:
                self._add_curves(setup, stages, groups, record["head_start"])
            else:
                self._add_runs(setup, next(iter(stages)), groups)
        tested = (subject for entry in self._entries for subject in entry["subjects"])
        self.record: dict[str, Any] = record | {
            "subjects": list(dict.fromkeys(tested)),
            "seeds": self._seeds,
            "folders": folders,
            "folds": self._n_folds,
            "choose_by": self.choose_by,
            "chosen": None,
            "runs": self._entries,
        }
        self.runs = study.runs_in(self.record)
        study.check_plan(self.record, self.runs)

    def _check_variant(
        self, setup: Setup, groups: dict[str, Subjects], is_new: bool, seeds: list[int] | None
    ) -> None:
        one_run = setup
        if setup.data.split_options.split:
            # Whether a plug-in gives validation trials shows only in a run, so check the first.
            subjects = next(iter(groups.values()))
            options = (
                _subject_options(subjects)
                | self._folds_of(setup.data.for_subjects(subjects))[0].options
            )
            one_run = setup.varied({f"data.init_args.{name}": options[name] for name in options})
        option_checks.check_selection(one_run)
        # Options that a study has been run with are not refused afterwards.
        if is_new:
            option_checks.check_new_run(one_run)
            _check_overridden(setup, seeds, self._n_folds)
            self._check_backbone(setup.data)
        if self.choose_by and not one_run.data.has_validation:
            raise UserError(NEEDS_VALIDATION)
        if self.choose_by and setup.config.trainer.enable_checkpointing is False:
            raise UserError("--choose_by tests later, so it needs --trainer.enable_checkpointing.")
        self._note_hardware(setup, first=not self.jobs)

    def _add_curves(
        self, setup: Setup, stages: dict[str, Variant], groups: dict[str, Subjects], head_start: str
    ) -> None:
        """Add the runs of a variant's calibration curves, given their points by folder."""
        alone = {label: Subjects(group.test, group.test) for label, group in groups.items()}
        pre_training = None
        for folder, stage in stages.items():
            if stage.labels["share"] == "0":
                self._add_runs(setup, pre_training := folder, groups)
            else:
                start = None if stage.labels["start"] == fine_tuning.SCRATCH else pre_training
                own = fine_tuning.on_own_data(setup, stage, head_start)
                self._add_runs(own, folder, alone, start)

    def _add_runs(
        self,
        setup: Setup,
        variant_folder: str,
        groups: dict[str, Subjects],
        start_variant: str | None = None,
    ) -> None:
        """Add a variant's runs. Each starts from its counterpart in `start_variant`, if given."""
        study, tracking = self.study, setup.made.wandb
        shared = SharedSetup.of(setup.varied({"keep_optimizer": bool(setup.config.keep_optimizer)}))
        if setup.data.has_given_epochs:
            self.roots_of_given_epochs.add(setup.data.root)
        for label, subjects in groups.items():
            data = setup.data.for_subjects(subjects)
            recipe, folds = to_recipe(data), self._folds_of(data)
            for seed, fold in ((seed, fold) for seed in self._seeds for fold in folds):
                path = study.run_folder(variant_folder, label, seed, fold.name)
                options: dict[str, Any] = {"seed_everything": seed}
                if tracking:
                    options["wandb.group"] = tracking.group or study.path.name
                    options["wandb.name"] = study.name_of(path)
                after = None
                if start_variant:
                    after = RunFolder(study.run_folder(start_variant, label, seed, fold.name))
                of_data = _subject_options(subjects) | fold.options
                self.jobs.append(Job.of(shared, path, of_data, options, recipe, after))
                self._entries.append(
                    {
                        "folder": study.name_of(path),
                        "variant": variant_folder,
                        "subjects": fold.tested,
                        "seed": seed,
                        "fold": fold.name,
                    }
                )

    def _folds_of(self, data: BrainData) -> list[_FoldOfStudy]:
        """List the folds to run on these data, whose subjects are one run's."""
        options, tested = data.split_options, data.chosen_subjects().test
        if options.split and self._n_folds:
            raise UserError("--data.split has folds of its own. Drop --folds.")
        if count := self._n_folds:
            numbers = range(1, count + 1)
            return [_FoldOfStudy(str(n), {"fold": (n, count)}, tested) for n in numbers]
        if not options.split:
            return [_FoldOfStudy(None, {}, tested)]
        opened = data.open()
        folds = opened.folds(options)
        if options.fold is not None:
            return [_FoldOfStudy(None, {}, opened.subjects_in(options.chosen(folds), "test"))]
        found = [
            _FoldOfStudy(fold.name, {"fold": _as_parsed(fold.name)}, who)
            for fold in folds
            if (who := opened.subjects_in(fold, "test"))
        ]
        if not found:
            raise UserError(
                f"{type(options.split).__name__} gives no test trials of "
                f"{listing(map(subject_label, tested))}. Leave them out with --data.test_subjects."
            )
        return found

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


def _as_parsed(name: str) -> int | str:
    """Return a fold's name as the parser would read it back from config.yaml."""
    return int(name) if name.isdecimal() else name


def _subject_options(subjects: Subjects) -> dict[str, Any]:
    return {"subjects": subjects.train, "test_subjects": subjects.test}


def _check_study_options(common: ConfigLayers, folds: Any, fine_tune: Any, choose_by: Any) -> None:
    if folds is not None and folds not in range(2, MOST_FOLDS + 1):
        raise UserError(f"--folds must be a whole number from 2 to {MOST_FOLDS}, not {folds}.")
    if choose_by and fine_tune:
        raise UserError("--choose_by tests one variant, and --fine_tune needs all. Drop one.")
    if (tasks := srun_tasks()) > 1:
        raise UserError(f"srun has started {tasks} tasks, and a study is one. Use `srun -n 1`.")
    for option in {"run_dir", "seed_everything", "ckpt_path"}.intersection(common.typed):
        raise UserError(f"--{option} is for one run. A study takes --study_dir and --seeds.")


def _checked(seeds: Any) -> list[int]:
    numbers = list(seeds) if isinstance(seeds, Iterable) else []
    if not numbers or not all(
        isinstance(seed, Integral) and 0 <= int(seed) < 2**32 for seed in numbers
    ):
        raise UserError(f"seeds takes a list of whole numbers as in [0, 1], not {seeds!r}.")
    return sorted(set(map(int, numbers)))


def _layers(common: ConfigLayers, variant: Variant, protocol: str | None) -> ConfigLayers:
    """Put a variant's options last, so that no other layer can override them."""
    varied = ConfigLayers(Option(*pair) for pair in variant.options)
    if protocol and "data.protocol" in varied.typed:
        raise UserError("The grid sets data.protocol, so leave out --protocol.")
    if protocol and "data.protocol" in common.typed:
        raise UserError("--protocol and --data.protocol are one option. Drop one.")
    chosen = [Option("data.protocol", protocol)] if protocol else []
    return ConfigLayers([*common.followed_by(varied).items, *chosen])


def _check_overridden(setup: Setup, seeds: list[int] | None, folds: int | None) -> None:
    """Refuse a file's values for the options that the study sets for each run."""
    config, tracking = setup.config, setup.made.wandb
    if config.run_dir or config.ckpt_path:
        raise UserError("run_dir and ckpt_path are for one run. Take them out of the files.")
    if config.seed_everything != 0 and not seeds:
        raise UserError(
            f"seed_everything is for one run. Add --seeds '[{config.seed_everything}]'."
        )
    if folds and (config.data.init_args.fold or setup.data.split_options.allow_seen_images):
        raise UserError("--folds goes with neither --data.fold nor --data.allow_seen_images.")
    if tracking and tracking.name:
        raise UserError("--wandb.name: a study names its runs itself. Use --wandb.group.")

"""From a study's command line to the command line of each of its runs."""

import json
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from brainalign.cli import fit, option_checks
from brainalign.cli.arguments import Arguments
from brainalign.cli.lightning import BrainalignCLI
from brainalign.data import BrainData
from brainalign.data.subjects import SubjectChoice
from brainalign.errors import UserError
from brainalign.registry import from_recipe, to_recipe
from brainalign.runs.cluster import srun_tasks
from brainalign.runs.folder import RunFolder
from brainalign.spec import Subject
from brainalign.studies.folder import PlannedRun, StudyFolder
from brainalign.studies.grid import Variant, variants


@dataclass(frozen=True)
class Shared:
    """What a variant's runs share: digests of the user's code, and weights to start from."""

    code: dict[str, str]
    start: Path | None


class Plan:
    """A study's runs, by variant, subject and seed. Making it checks every variant."""

    def __init__(self, study: StudyFolder, options: Namespace, fit_words: list[str]) -> None:
        if (tasks := srun_tasks()) > 1:
            raise UserError(f"srun has started {tasks} tasks, and a study is one. Use `srun -n 1`.")
        common = Arguments(fit_words)
        self.runs: list[PlannedRun] = []
        # Options that a study has been run with are not refused afterwards.
        self.is_new = not study.started_runs()
        self.shared: dict[Path, Shared] = {}
        # The data of the runs, by their content key.
        self._recipes: dict[str, dict[str, object]] = {}
        self._backbones: dict[Path, object] = {}
        for number, variant in enumerate(variants(common.grid), start=1):
            words = _words(common, variant, options.protocol)
            cli = BrainalignCLI("study", words)
            option_checks.check_selection(cli)
            if self.is_new:
                option_checks.check_new_run(cli)
                _check_overridden(cli, options)
                self._check_backbone(cli.datamodule)
            self._note_hardware(cli, first=number == 1)
            data, tracking = cli.datamodule, cli.config_init.wandb
            shared = Shared(cli.code_digests(), fit.start_of(cli))
            if tracking and not tracking.group:
                words.append(f"--wandb.group={study.path.name}")
            for train, test in data.subject_choice.folds(data.find_subjects(), data.root):
                key = self._note_data(data, train, test)
                joint = data.subject_choice.protocol == "joint"
                for seed in options.seeds:
                    path = study.run_folder(number, variant, None if joint else test[0], seed)
                    own = [
                        f"--data.subjects={json.dumps(train)}",
                        f"--data.test_subjects={json.dumps(test)}",
                        f"--seed_everything={seed}",
                        f"--run_dir={path}",
                    ]
                    if tracking:
                        own.append(f"--wandb.name={study.name_of(path)}")
                    self.shared[path] = shared
                    self.runs.append(
                        PlannedRun(variant, test, seed, RunFolder(path), words + own, key)
                    )
        self.record = {
            "grid": json.loads(json.dumps(common.grid, default=str)),
            "subjects": list(dict.fromkeys(each for run in self.runs for each in run.subjects)),
            "seeds": options.seeds,
        }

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
        is_one_file = data.features and data.features.is_file()
        if (
            data.features
            and is_one_file
            and self._backbones.setdefault(data.features, backbone) != backbone
        ):
            raise UserError(
                f"--data.features: {data.features} would stand for each of the grid's backbones.\n"
                "Give each variant a file of its own, or drop the option."
            )

    def _note_hardware(self, cli: BrainalignCLI, first: bool) -> None:
        trainer = cli.make_trainer([], logger=False)
        if trainer.num_devices * trainer.num_nodes > 1 or cli.config.trainer.strategy != "auto":
            raise UserError(
                "Each run of a study has one device. Drop ddp.yaml and --trainer.devices, and "
                "spread the runs with --devices."
            )
        if first:
            self.device = trainer.strategy.root_device
            self.device_was_chosen = bool(cli.named_devices)
            self.tracking = cli.config_init.wandb


def _words(common: Arguments, variant: Variant, protocol: str | None) -> list[str]:
    """The variant comes last, so that its labels are true whatever else was typed."""
    words = Arguments(common.without_grid()).followed_by(Arguments(variant.words))
    if protocol is None:
        return words
    if any(word.startswith("--data.protocol=") for word in variant.words):
        raise UserError("The grid sets data.protocol, so leave out --protocol.")
    if "data.protocol" in common.options:
        raise UserError("--protocol and --data.protocol are one option. Drop one.")
    return [*words, f"--data.protocol={protocol}"]


def _check_overridden(cli: BrainalignCLI, options: Namespace) -> None:
    """The study sets these for each run, over whatever a file says."""
    config, tracking = cli.config, cli.config_init.wandb
    if config.run_dir or config.ckpt_path:
        raise UserError("run_dir and ckpt_path are for one run. Take them out of the files.")
    if config.seed_everything != 0 and not options.seeds_were_given:
        raise UserError(
            f"seed_everything is for one run. Add --seeds '[{config.seed_everything}]'."
        )
    if tracking and tracking.name:
        raise UserError("--wandb.name: a study names its runs itself. Use --wandb.group.")

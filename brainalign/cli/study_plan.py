"""From a study's command line to the command line of each of its runs."""

import json
from argparse import Namespace
from pathlib import Path

from brainalign.cli import fit
from brainalign.cli.arguments import Arguments
from brainalign.cli.lightning import BrainalignCLI
from brainalign.data import BrainData
from brainalign.errors import UserError
from brainalign.presets import presets
from brainalign.registry import from_recipe, to_recipe
from brainalign.runs.folder import RunFolder
from brainalign.spec import Subject
from brainalign.studies.folder import PlannedRun, StudyFolder
from brainalign.studies.grid import Variant, variants


class Plan:
    """A study's runs, by variant, subject and seed. Making it checks every variant."""

    def __init__(self, study: StudyFolder, options: Namespace, fit_words: list[str]) -> None:
        common = Arguments(fit_words)
        self.runs: list[PlannedRun] = []
        # The data of the runs, by their content key.
        self._recipes: dict[str, dict[str, object]] = {}
        for number, variant in enumerate(variants(common.grid), start=1):
            words = _words(common, variant, options.protocol)
            cli = BrainalignCLI("study", words)
            fit.check_selection(cli)
            self._note_hardware(cli, first=number == 1)
            data, tracking = cli.datamodule, cli.config_init.wandb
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
        recipe = to_recipe(data)
        recipe["options"] |= {"subjects": train, "test_subjects": test}
        key = from_recipe(recipe).content_key()
        self._recipes[key] = recipe
        return key

    def _note_hardware(self, cli: BrainalignCLI, first: bool) -> None:
        trainer = cli.make_trainer([], logger=False)
        if trainer.world_size > 1 or cli.config.trainer.strategy != "auto":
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
    for method in Arguments(words).methods:
        _check_protocol(method, protocol)
    return [*words, f"--data.protocol={protocol}"]


def _check_protocol(method: Path, protocol: str) -> None:
    """A method's settings differ by protocol, so a preset made for this one must be used."""
    endings = {"intra": "", "loso": "_loso"}
    if method in presets().values() and protocol in endings:
        sibling = f"{method.stem.removesuffix('_loso')}{endings[protocol]}.yaml"
        if sibling != method.name and sibling in presets():
            raise UserError(
                f"--protocol {protocol}: {method.name} has its authors' settings for another "
                f"protocol. Use --config {sibling}."
            )

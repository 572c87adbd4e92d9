"""`brainalign validate`, `test` and `predict`: the Trainer's methods, on a checkpoint."""

from pathlib import Path
from typing import Any

from brainalign.alignment.checkpoint import load_model
from brainalign.alignment.compatibility import check_fits
from brainalign.cli import option_checks
from brainalign.cli.lightning import BrainalignCLI
from brainalign.errors import UserError
from brainalign.evaluation.results import caveat_lines, describe, marks
from brainalign.runs.folder import RunFolder, checkpoint_at
from brainalign.runs.reopening import preprocessing_in
from brainalign.runs.scoring import score


def run(command: Any, arguments: list[str]) -> None:
    cli = BrainalignCLI(command, arguments)
    data, path = cli.datamodule, _checkpoint(cli, command)
    if command == "validate" and not data.val_fraction:
        raise UserError("There are no validation data. Train with --data.val_fraction 0.05.")
    option_checks.check_scoring(cli, command, path)
    trainer = cli.make_lone_trainer([], logger=cli.config_init.trainer.logger or False)
    model = load_model(path)
    # Under another root, the same names may stand for other people.
    if str(data.root) == model.record["data"]["options"]["root"]:
        data.fitted = preprocessing_in(model.record)
    data.prepare(trainer.strategy.root_device)
    option_checks.check_data(data, cli.arguments.options)
    cli.model.set_up_for(data)
    check_fits(model.record, cli.model, data, path, "val" if command == "validate" else "test")
    model.calibration = cli.model.calibration
    result = score(trainer, model, data, command)
    if command == "predict":
        output = RunFolder(cli.config.run_dir).path / "predictions.npz"
        result.save_scores(output)
        print(f"Scores{marks(result.metrics())}: {output}{caveat_lines(result.caveats)}")
    else:
        print(describe(result.metrics(), "Validation" if command == "validate" else "Test"))


def _checkpoint(cli: BrainalignCLI, command: str) -> Path:
    run_dir, named = cli.config.run_dir, cli.config.ckpt_path
    if not (run_dir or named):
        raise UserError(f"{command} needs trained weights. Give --ckpt_path, or a run's --run_dir.")
    if not named:
        (folder := RunFolder(run_dir)).check_started()
        return folder.tested_checkpoint
    path = checkpoint_at(named)
    if run_dir and command != "predict" and not path.is_relative_to(RunFolder(run_dir).path):
        raise UserError("--ckpt_path and --run_dir name different weights. Drop one.")
    return path

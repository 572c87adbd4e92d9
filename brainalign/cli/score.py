"""`brainalign validate`, `test` and `predict`: the Trainer's methods, on a checkpoint."""

from pathlib import Path

from brainalign.cli.lightning import BrainalignCLI
from brainalign.errors import UserError
from brainalign.evaluation.results import Result, describe, marks
from brainalign.files import absolute
from brainalign.runs.callbacks import CheckpointCheck
from brainalign.runs.folder import RunFolder


def run(command: str, arguments: list[str]) -> None:
    cli = BrainalignCLI(command, arguments)
    model, data, checkpoint = cli.model, cli.datamodule, _checkpoint(cli, command)
    if command == "validate" and not data.val_fraction:
        raise UserError("There are no validation data. Train with --data.val_fraction 0.05.")
    trainer = cli.make_lone_trainer(
        [CheckpointCheck(checkpoint, "val" if command == "validate" else "test")],
        logger=cli.config_init.trainer.logger or False,
    )
    if command == "validate":
        trainer.validate(model, datamodule=data, ckpt_path=checkpoint, verbose=False)
        print(describe(Result(model.scores, data, "val").metrics(), "Validation"))
    elif command == "test":
        trainer.test(model, datamodule=data, ckpt_path=checkpoint, verbose=False)
        print(describe(Result(model.scores, data, "test", model.transductive).metrics()))
    else:
        trainer.predict(model, datamodule=data, ckpt_path=checkpoint, return_predictions=False)
        output = RunFolder(cli.config.run_dir).path / "predictions.npz"
        result = Result(model.scores, data, "test", model.transductive)
        result.save_scores(output)
        print(f"Scores{marks(result.metrics())}: {output}")


def _checkpoint(cli: BrainalignCLI, command: str) -> Path:
    if cli.config.ckpt_path:
        return absolute(cli.config.ckpt_path)
    folder = RunFolder(cli.config.run_dir)
    if not folder.started:
        raise UserError(f"{command} needs trained weights. Give --ckpt_path, or a run's --run_dir.")
    return folder.tested_checkpoint

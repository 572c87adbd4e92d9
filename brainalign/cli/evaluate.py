"""`brainalign evaluate`: score a finished run again, from its checkpoint's recipe."""

from argparse import ArgumentParser

from lightning import Trainer

from brainalign.alignment.checkpoint import KEY, model_in, read_checkpoint
from brainalign.cli.plugins import import_trusted
from brainalign.errors import UserError, listing
from brainalign.evaluation.results import Result, describe
from brainalign.files import claimed
from brainalign.runs.callbacks import CheckpointCheck, LastCheckpoint
from brainalign.runs.folder import RunFolder
from brainalign.runs.reopening import PLACES, data_in


def run(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(f"brainalign {command}", description="Score a finished run again.")
    parser.add_argument("run_dir", metavar="RUN_DIR")
    parser.add_argument("--plugins", action="append", default=[], metavar="FILE_OR_MODULE")
    parser.add_argument("--trainer.accelerator", dest="accelerator", default="auto")
    for place in PLACES:
        parser.add_argument(f"--data.{place}", dest=place, help="If it has moved.")
    options = vars(parser.parse_args(arguments))

    folder = RunFolder(options["run_dir"])
    if not folder.started:
        raise UserError(f"{folder.path} is not a run's folder. `brainalign fit` makes one.")
    path = folder.tested_checkpoint
    if not (folder.finished or _training_over(folder)):
        raise UserError(f"{folder.path} has not finished. Repeat its `brainalign fit` command.")
    import_trusted(options["plugins"], folder.config())

    checkpoint = read_checkpoint(path)
    record = checkpoint[KEY]
    model, data = model_in(checkpoint, path), data_in(record, options)
    trainer = Trainer(
        accelerator=options["accelerator"],
        devices=1,
        precision=record["precision"],
        logger=False,
        enable_progress_bar=False,
        callbacks=[CheckpointCheck(path, "test", record)],
    )
    trainer.test(model, datamodule=data, verbose=False)

    result = Result(model.scores, data, "test", model.transductive)
    print(describe(result.metrics()))
    if not folder.finished:
        with claimed(folder.path, "RUN_DIR"):
            folder.finish(result)
    stored, current = folder.metrics()["data"]["test"], data.identity("test")
    if changed := [part for part in current if current[part] != stored[part]]:
        print(f"The test {listing(changed)} differ from those behind {folder.metrics_file}.")


def _training_over(folder: RunFolder) -> bool:
    last = folder.last_checkpoint
    return last.is_file() and LastCheckpoint.is_final(read_checkpoint(last))

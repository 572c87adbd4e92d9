"""`brainalign evaluate`: score a finished run again, from its checkpoint's recipe."""

import math
from argparse import ArgumentParser
from typing import Any

from lightning.pytorch.plugins.environments import LightningEnvironment

from brainalign.alignment.checkpoint import load_model, read_checkpoint
from brainalign.alignment.compatibility import check_fits
from brainalign.cli.lightning import new_trainer
from brainalign.cli.plugins import import_trusted
from brainalign.data.identity import changed_parts
from brainalign.errors import UserError, listing
from brainalign.evaluation.results import describe
from brainalign.files import claimed
from brainalign.runs.checkpointing import LastCheckpoint
from brainalign.runs.folder import RunFolder
from brainalign.runs.reopening import add_places, data_in
from brainalign.runs.scoring import score

_FIGURES = ("top1", "top5", "mrr", "median_rank", "pairwise")


def run(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(f"brainalign {command}", description="Score a finished run again.")
    parser.add_argument("run_dir", metavar="RUN_DIR")
    parser.add_argument("--plugins", action="append", default=[], metavar="FILE_OR_MODULE")
    parser.add_argument("--trainer.accelerator", dest="accelerator", default="auto")
    add_places(parser)
    options = vars(parser.parse_args(arguments))

    folder = RunFolder(options["run_dir"])
    folder.check_started()
    if not (folder.finished or _training_over(folder)):
        raise UserError(f"{folder.path} has not finished. Repeat its `brainalign fit` command.")
    stored = folder.metrics() if folder.finished else None
    import_trusted(options["plugins"], folder.plugins())

    model = load_model(path := folder.tested_checkpoint)
    data = data_in(model.record, folder.places(options))
    trainer = new_trainer(
        [LightningEnvironment()],
        accelerator=options["accelerator"],
        devices=1,
        precision=model.record["precision"],
        logger=False,
        enable_progress_bar=False,
    )
    data.prepare(trainer.strategy.root_device)
    check_fits(model.record, model, data, path, "test")
    result = score(trainer, model, data)
    metrics = result.metrics()
    if stored is None:
        with claimed(folder.path, "RUN_DIR"):
            folder.finish(result)
        return print(describe(metrics))
    remarks = _differences(stored, metrics, folder)
    if not remarks:
        metrics["caveats"] = list(dict.fromkeys(metrics["caveats"] + stored["caveats"]))
    print(describe(metrics), *remarks, sep="\n")


def _differences(stored: dict[str, Any], now: dict[str, Any], folder: RunFolder) -> list[str]:
    remarks = []
    if changed := changed_parts(stored["data"]["test"], now["data"]["test"]):
        remarks.append(
            f"The test {listing(changed)} differ from those behind {folder.metrics_file}."
        )
    if not all(math.isclose(stored[name], now[name], abs_tol=1e-9) for name in _FIGURES):
        remarks.append(
            f"This does not repeat {folder.metrics_file}, which has top-1 {stored['top1']:.1%} and "
            f"MRR {stored['mrr']:.3f} on {stored['n_queries']:,} queries."
        )
        if not changed and stored["n_queries"] == now["n_queries"]:
            remarks.append(
                "The data are the same, so the weights or the code are not, unless another device "
                "has rounded a near tie the other way."
            )
    return remarks


def _training_over(folder: RunFolder) -> bool:
    last = folder.last_checkpoint
    return last.is_file() and LastCheckpoint.is_final(read_checkpoint(last))

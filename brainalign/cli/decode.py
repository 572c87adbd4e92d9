"""`brainalign decode`: rank images for new recordings."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch

from brainalign.cli.plugins import import_trusted
from brainalign.data.readers.epochs import open_epochs
from brainalign.decoding import load
from brainalign.errors import UserError
from brainalign.files import absolute
from brainalign.runs.folder import RunFolder
from brainalign.text import one_line, write_csv

_HEAD = b"epoch,rank,image,score"


def run(command: str, arguments: list[str]) -> None:
    options = _parse(command, arguments)
    output = absolute(options.output)
    _check_output(output)
    if options.weights and options.features:
        raise UserError("--weights is for --images. Ready features need no backbone.")
    import_trusted(options.plugins, RunFolder(options.run).plugins())
    on_gpu = options.accelerator != "cpu" and torch.cuda.is_available()
    decoder = load(options.run, "cuda" if on_gpu else "cpu", options.cache_dir, options.weights)
    # The notes are printed below, all together.
    logging.getLogger("brainalign.decoding").setLevel(logging.ERROR)
    try:
        table = decoder.rank(
            open_epochs(absolute(options.epochs)),
            options.images or options.features,
            options.top_k,
            average_by=options.average_by,
            subject=options.subject,
            session=options.session,
            preprocessed=options.preprocessed and options.preprocessed == "true",
        )
    finally:
        logging.getLogger("brainalign.decoding").setLevel(logging.NOTSET)
    write_csv(table, output)
    for note in table.attrs["notes"]:
        print(one_line(note))
    label = " (by a model trained on simulated data)" if decoder.simulated else ""
    print(
        f"The top {table['rank'].max():,} for {table['epoch'].nunique():,} queries{label}: {output}"
    )


def _parse(command: str, arguments: list[str]) -> Namespace:
    parser = ArgumentParser(f"brainalign {command}", description="Rank images for new recordings.")
    add = parser.add_argument
    add("run", metavar="RUN_DIR", help="A run's folder, or a checkpoint.")
    add("--epochs", required=True, metavar="FILE", help="MNE epochs, such as sub-01-epo.fif.")
    candidates = parser.add_mutually_exclusive_group(required=True)
    candidates.add_argument("--images", metavar="DIR", help="The candidates, at any depth.")
    candidates.add_argument("--features", metavar="FILE.npz", help="Their ready features.")
    add("--output", required=True, metavar="FILE.csv")
    add("--top_k", type=int, default=5, help="Images for each epoch. Default: 5.")
    add("--average_by", metavar="COLUMN", help="Average the epochs that agree in this metadata.")
    add("--subject", help="Default: from the file's name, else a new subject.")
    add("--session", help="A stored session, or any other name for a new one.")
    add("--preprocessed", choices=("true", "false"), help="Default: judged by the signals' scale.")
    add("--weights", metavar="FILE", help="A local file of the backbone's weights.")
    add("--cache_dir", metavar="DIR")
    add("--trainer.accelerator", dest="accelerator", choices=("auto", "cpu"), default="auto")
    add("--plugins", action="append", default=[], metavar="FILE_OR_MODULE")
    return parser.parse_args(arguments)


def _check_output(path: Path) -> None:
    """Only an earlier table is overwritten, so that a slip of the hand costs no recording."""
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_HEAD)) not in (_HEAD, b""):
                raise UserError(f"--output: {path} exists, and is not a table from decode.")

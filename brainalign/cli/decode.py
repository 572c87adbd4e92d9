"""`brainalign decode`: rank images for new recordings."""

import logging
from argparse import SUPPRESS, ArgumentError, ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

import jsonargparse

from brainalign._utils.files import absolute, check_replaceable
from brainalign._utils.text import one_line, write_csv
from brainalign.data import Recordings
from brainalign.data.readers.recordings.opening import open_epochs
from brainalign.decoding import load
from brainalign.decoding.accuracy import describe
from brainalign.decoding.calibration import FILE_START
from brainalign.decoding.inputs import READING_OPTIONS
from brainalign.errors import UserError
from brainalign.registry import option_parameters
from brainalign.runs.reopening import device_for

_HEAD = b"epoch,rank,image,score"


def run(command: str, arguments: list[str]) -> None:
    options = _parse(command, arguments)
    output = absolute(options.output)
    check_replaceable(output, _HEAD, "--output", "a table from decode")
    if options.save_calibration:
        check_replaceable(
            absolute(options.save_calibration), FILE_START, "--save_calibration", "one"
        )
    if options.weights and options.features:
        raise UserError("--weights is for --images. Ready features need no backbone.")
    places = options.cache_dir, options.weights, options.calibration, options.plugins
    decoder = load(options.run, device_for(options.accelerator), *places)
    # The notes are printed below, all together.
    logging.getLogger("brainalign.decoding").setLevel(logging.ERROR)
    try:
        table = decoder.rank(
            options.recording or open_epochs(absolute(options.epochs)),
            options.images or options.features,
            options.top_k,
            average_by=options.average_by,
            subject=options.subject,
            session=options.session,
            scale=options.scale,
            averaged=options.averaged,
            cleaned=options.cleaned == "true",
            preprocessed=options.preprocessed and options.preprocessed == "true",
            reading={name: getattr(options, name) for name in READING_OPTIONS if name in options},
        )
    finally:
        logging.getLogger("brainalign.decoding").setLevel(logging.NOTSET)
    if options.save_calibration:
        decoder.calibration.save(options.save_calibration)
    write_csv(table, output)
    for note in table.attrs["notes"]:
        print(one_line(note))
    if accuracy := table.attrs.get("accuracy"):
        print(describe(accuracy))
    label = " (by a model trained on simulated data)" if decoder.simulated else ""
    print(
        f"The top {table['rank'].max():,} for {table['epoch'].nunique():,} queries{label}: {output}"
    )


def _parse(command: str, arguments: list[str]) -> Namespace:
    parser = ArgumentParser(f"brainalign {command}", description="Rank images for new recordings.")
    add, truths = parser.add_argument, ("true", "false")
    add("run", metavar="RUN_DIR", help="A run's folder, or a checkpoint.")
    signals = parser.add_mutually_exclusive_group(required=True)
    signals.add_argument("--epochs", metavar="FILE", help="MNE epochs, such as sub-01-epo.fif.")
    signals.add_argument("--recording", metavar="FILE", help="Any recording that fit takes.")
    candidates = parser.add_mutually_exclusive_group(required=True)
    candidates.add_argument("--images", metavar="DIR", help="The candidates, at any depth.")
    candidates.add_argument("--features", metavar="FILE.npz", help="Their ready features.")
    add("--output", required=True, metavar="FILE.csv")
    add("--top_k", type=int, default=5, help="Images for each epoch. Default: 5.")
    add("--average_by", metavar="COLUMN", help="Average the epochs that agree in this metadata.")
    add("--subject", help="Default: from the file's name, else the model's only subject.")
    add("--session", help="A stored session, or any other name for a new one.")
    add("--calibration", metavar="FILE.json", help="The saved whitening of new sessions.")
    add("--save_calibration", metavar="FILE.json", help="Save it, to decode single trials later.")
    add("--scale", type=float, help="The factor that brings the signals to the training's unit.")
    add("--averaged", type=int, metavar="N", help="Each epoch is already the mean of N trials.")
    add("--cleaned", choices=truths, help="They were filtered and referenced as in training.")
    add("--preprocessed", choices=truths, help="They are whitened. Default: as in training.")
    add("--weights", metavar="FILE", help="A local file of the backbone's weights.")
    add("--cache_dir", metavar="DIR")
    add("--trainer.accelerator", dest="accelerator", choices=("auto", "cpu"), default="auto")
    add("--plugins", action="append", default=[], metavar="FILE_OR_MODULE")
    for name in READING_OPTIONS:
        add(f"--data.{name}", dest=name, type=_typed(name), default=SUPPRESS, help="As for fit.")
    return parser.parse_args(arguments)


def _typed(name: str) -> Callable[[str], Any]:
    """Read a value as `fit` does."""

    def option(text: str) -> Any:
        parser = jsonargparse.ArgumentParser(exit_on_error=False)
        parser.add_argument(f"--{name}", type=option_parameters(Recordings)[name].annotation)
        try:
            return parser.parse_args([f"--{name}={text}"])[name]
        except ArgumentError as error:
            raise ValueError(text) from error

    return option

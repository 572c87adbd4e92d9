"""`brainalign study`: a run for each variant, subject and seed, spread over the hardware."""

import json
import re
from argparse import ArgumentParser, Namespace
from importlib import import_module

from brainalign.cli.main import set_up_messages
from brainalign.errors import UserError
from brainalign.studies.workers import warm_up

_MOST_DEVICES = 256


def run(command: str, arguments: list[str]) -> None:
    options, fit_words = _parse(command, arguments)
    if not options.dry_run and options.slurm is None:
        several = options.devices not in (None, 1) or options.workers_per_device != "1"
        warm_up(["brainalign.cli.study_run"], sharing_cores=several)
    # Imported only now, so that the workers' imports go on beside ours.
    driver = import_module("brainalign.cli.study_driver")
    set_up_messages()  # Importing Lightning resets its loggers.
    driver.drive(options, fit_words)


def _parse(command: str, arguments: list[str]) -> tuple[Namespace, list[str]]:
    parser = ArgumentParser(
        f"brainalign {command}",
        description="A run for each variant, subject and seed. It also takes the options of `fit`.",
        allow_abbrev=False,
    )
    parser.add_argument("--study_dir", required=True, help="Where the runs and the tables go.")
    parser.add_argument("--seeds", help="As in '[0, 1]'. Default: 0.")
    parser.add_argument(
        "--protocol", choices=("intra", "loso", "joint"), help="Default: the preset's."
    )
    parser.add_argument(
        "--devices",
        default="auto",
        help="How many GPUs or CPU workers, or which GPUs, as in '[0, 2]'. Default: every GPU.",
    )
    parser.add_argument(
        "--workers_per_device",
        default="1",
        choices=["auto", *map(str, range(1, 17))],
        metavar="N",
        help="Or auto, for up to 4 on a GPU with room for them. Default: 1.",
    )
    parser.add_argument(
        "--slurm",
        nargs="*",
        action="extend",
        metavar="NAME=VALUE",
        help="Submit a job array with these sbatch options, as in partition=gpu gres=gpu:1.",
    )
    parser.add_argument("--dry_run", action="store_true", help="Only list the runs.")
    options, rest = parser.parse_known_args(arguments)
    options.seeds_were_given = options.seeds is not None
    options.seeds = (
        sorted(set(_numbers(options.seeds, "--seeds"))) if options.seeds_were_given else [0]
    )
    options.devices = _devices(options.devices)
    if options.slurm is not None and options.devices:
        raise UserError("--devices is for this machine. With --slurm, ask for gres=gpu:1.")
    if options.slurm is not None and options.workers_per_device != "1":
        raise UserError(
            "--workers_per_device is for this machine. With --slurm, each run is a job."
        )
    for word in rest:
        if (option := word.partition("=")[0]) in ("--run_dir", "--seed_everything", "--ckpt_path"):
            raise UserError(f"{option} is for one run. A study takes --study_dir and --seeds.")
    return options, rest


def _numbers(text: str, option: str) -> list[int]:
    if not re.fullmatch(r"\[?\s*\d{1,9}(\s*,\s*\d{1,9})*[\s,]*\]?", text):
        raise UserError(f"{option} takes numbers as in '[0, 1]', not {json.dumps(text)}.")
    return list(map(int, re.findall(r"\d+", text)))


def _devices(text: str) -> int | list[int] | None:
    """As Lightning reads it: a bare number is a count, and a list names GPUs."""
    if text in ("auto", "-1"):
        return None
    numbers = _numbers(text, "--devices")
    count = numbers[0] if text.strip().isdecimal() else len(numbers)
    if not 1 <= count <= _MOST_DEVICES:
        raise UserError(f"--devices must count from 1 to {_MOST_DEVICES}. For GPU 0, write '[0]'.")
    return count if text.strip().isdecimal() else numbers

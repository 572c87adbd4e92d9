"""`brainalign study`: a run for each variant, subject and seed, spread over the hardware."""

import json
import re
from argparse import ArgumentParser
from functools import partial
from typing import Any

import brainalign
from brainalign._utils.progress import quiet_libraries
from brainalign.errors import UserError
from brainalign.studies.workers import Hardware


def run(command: str, words: list[str]) -> None:
    options, rest = _parse(command, words)
    dry_run = options.pop("dry_run")
    hardware = Hardware(*map(options.__getitem__, ("devices", "workers_per_device", "slurm")))
    if not dry_run:
        hardware.warm_up()
    # Imported only now, so that the workers' imports go on beside ours.
    from brainalign.cli.runs import options_in
    from brainalign.config.layers import ConfigLayers
    from brainalign.config.values import as_text
    from brainalign.studies.plan import Plan, StudyFolder

    if not dry_run:
        return print(brainalign.study(*options_in(rest), **options))
    folder, layers = StudyFolder(options["study_dir"]), ConfigLayers(options_in(rest))
    with quiet_libraries():
        runs = Plan(
            folder,
            layers,
            *(options[name] for name in ("seeds", "protocol", "folds", "fine_tune", "choose_by")),
        ).runs
    for run in runs:
        varied = (f"--{name}={as_text(value)}" for name, value in run.variant.options)
        print(folder.name_of(run.folder.path), *varied)
    print(f"{len(runs)} runs, of which {sum(run.folder.trained for run in runs)} have finished")


def _parse(command: str, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    parser = ArgumentParser(
        f"brainalign {command}",
        description="A run for each variant, subject and seed. It also takes the options of `fit`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--study_dir", required=True, help="Where the runs and the tables go.")
    add("--seeds", type=partial(_numbers, option="--seeds"), help="As in '[0, 1]'. Default: 0.")
    add("--protocol", choices=("intra", "loso", "joint"), help="Default: the preset's.")
    add("--folds", type=int, metavar="K", help="Cross-validate over K folds of the concepts.")
    add("--fine_tune", type=_shares, metavar="SHARES", help="For calibration curves: '[0.1, 1]'.")
    add("--choose_by", metavar="FIGURE", help="Test only the variant with the best val_top1, say.")
    add("--devices", type=_devices, help="How many GPUs or CPU workers, or GPUs as in '[0, 2]'.")
    add("--workers_per_device", default="1", metavar="N", help="Or auto, for up to 4 on a GPU.")
    sbatch = "Submit a job array with these sbatch options, as in partition=gpu gres=gpu:1."
    add("--slurm", nargs="*", action="extend", metavar="NAME=VALUE", help=sbatch)
    add("--dry_run", action="store_true", help="Only list the runs.")
    options, rest = parser.parse_known_args(words)
    if options.workers_per_device.isdecimal():
        options.workers_per_device = int(options.workers_per_device)
    if options.slurm is not None:
        options.slurm = dict(setting.partition("=")[::2] for setting in options.slurm)
    return vars(options), rest


def _numbers(text: str, option: str) -> list[int]:
    if not re.fullmatch(r"\[?\s*\d{1,9}(\s*,\s*\d{1,9})*[\s,]*\]?", text):
        raise UserError(f"{option} takes numbers as in '[0, 1]', not {json.dumps(text)}.")
    return list(map(int, re.findall(r"\d+", text)))


def _shares(text: str) -> list[float]:
    try:
        return [float(word) for word in text.strip("[], ").split(",")]
    except ValueError:
        raise UserError(
            f"--fine_tune takes shares as in '[0.1, 1]', not {json.dumps(text)}."
        ) from None


def _devices(text: str) -> int | list[int] | None:
    """Read --devices as Lightning does: a bare number is a count, and a list names GPUs."""
    if text in ("auto", "-1"):
        return None
    numbers = _numbers(text, "--devices")
    return numbers[0] if text.strip().isdecimal() else numbers

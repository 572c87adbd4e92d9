"""Choose the command and report mistakes. Nothing slow is imported until a command runs."""

import logging
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from brainalign.errors import UserError, suggestion

# Each command's module, whose `run(command, arguments)` does the job.
_COMMANDS = {
    "fit": ("fit", "Prepare what is missing, train, test once and print the result"),
    "validate": ("score", "Score a checkpoint on the validation concepts"),
    "test": ("score", "Score a checkpoint on the test set"),
    "predict": ("score", "Write a checkpoint's scores for the test set"),
    "evaluate": ("evaluate", "Score a finished run again"),
    "study": ("study", "Many runs, one table"),
    "decode": ("decode", "Rank images for new recordings"),
    "report": ("report", "Write a page of figures for a run or a study"),
    "download": ("download", "Fetch and verify a public data set"),
    "prepare": ("prepare", "Fill the caches only"),
    "list": ("list", "Show presets and plug-ins"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(_help())
        return 0
    if command == "--version":
        print("brainalign", import_module("importlib.metadata").version("brainalign"))
        return 0
    try:
        if command not in _COMMANDS:
            raise UserError(f"There is no command {command}. {suggestion(command, _COMMANDS)}")
        module = import_module(f"brainalign.cli.{_COMMANDS[command][0]}")
        set_up_messages()
        module.run(command, rest)
    except UserError as error:
        return _fail(str(error))
    except OSError as error:
        if error.filename is None:
            raise
        return _fail(f"{error.filename}: {error.strerror}.\nMend that, and run the command again.")
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept. To go on, repeat the command.", file=sys.stderr)
        return 130
    except SystemExit as stop:
        # Lightning answers SIGTERM with a bare exit, which would read as success.
        if stop.code is None:
            return 143
        raise
    return 0


def _fail(message: str) -> int:
    print(f"brainalign: error: {message}", file=sys.stderr)
    return 1


def _help() -> str:
    commands = "\n".join(f"  {name:<10}{job}" for name, (_, job) in _COMMANDS.items())
    return (
        "usage: brainalign COMMAND [options]\n\n"
        "Tell from EEG or MEG which image a person saw.\n\n"
        f"commands:\n{commands}\n\n"
        "Start with `brainalign fit --config hyfi.yaml`, and add `--config demo.yaml` for\n"
        "simulated data. `brainalign COMMAND --help` lists a command's options."
    )


def set_up_messages() -> None:
    log = logging.getLogger("brainalign")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # Libraries' advice that does not apply here, or that a user cannot act on.
    for start in (
        "The number of training batches",
        "Checkpoint directory .* exists",
        "Experiment logs directory",
        "Using `DistributedSampler` with the dataloaders",
        "The `srun` command is available",
        "Total length of `list` across ranks is zero",
        r"When using `Trainer\(accumulate_grad_batches != 1\)` and overriding",
        ".*LeafSpec",
        "You're using the WeightAveraging callback with a model that overrides",
        r"\s*By default only one Jsonargparse",
        r"\s*Changing class_path",
    ):
        warnings.filterwarnings("ignore", start)

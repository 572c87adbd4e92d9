"""Choose the command and report mistakes. Nothing slow is imported until a command runs."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import resolve_name

from brainalign._utils.progress import quiet_libraries
from brainalign.errors import UserError, suggestion

# Each command's module and function, which takes the command and its arguments.
_COMMANDS = {
    "fit": ("runs.fit", "Prepare what is missing, train, test once and print the result"),
    "validate": ("runs.score", "Score a checkpoint on the validation concepts"),
    "test": ("runs.score", "Score a checkpoint on the test set"),
    "predict": ("runs.score", "Write a checkpoint's scores for the test set"),
    "evaluate": ("folders.evaluate", "Score a finished run again"),
    "study": ("study.run", "Many runs, one table"),
    "ensemble": ("folders.ensemble", "Score finished runs together"),
    "decode": ("decode.run", "Rank images for new recordings"),
    "report": ("folders.report", "Write a page of figures for a run or a study"),
    "export": ("folders.export", "Write a run's model as one small file to share"),
    "features": ("runs.features", "Write the features of a folder of images"),
    "download": ("download.run", "Fetch and verify a public data set"),
    "trials": ("runs.trials", "Write the table of trials, with each one's role"),
    "prepare": ("runs.prepare", "Fill the caches only"),
    "list": ("folders.show_list", "Show presets and plug-ins"),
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
        function = resolve_name(f"brainalign.cli.{_COMMANDS[command][0].replace('.', ':')}")
        with quiet_libraries():
            function(command, rest)
    except UserError as error:
        return _fail(str(error))
    except BrokenPipeError:
        return 141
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

"""The commands that take a configuration, in LightningCLI's syntax."""

import re
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

import brainalign
from brainalign._utils.files import absolute, check_replaceable
from brainalign._utils.text import write_csv
from brainalign.config.layers import ConfigLayers, Option
from brainalign.errors import UserError
from brainalign.evaluation.results import caveat_lines, describe, marks
from brainalign.runs import fitting, scoring
from brainalign.runs.folder import RunFolder
from brainalign.runs.setup import Setup
from brainalign.training.cluster import is_first_process


def options_in(words: list[str]) -> Iterator[Any]:
    """Yield each option with its value, whether they came as `--a b` or `--a=b`."""
    rest = list(words)
    while rest:
        word = rest.pop(0)
        name, is_joined, value = {"-c": "--config", "-h": "--help"}.get(word, word).partition("=")
        if not (name := {"-c": "--config"}.get(name, name)).startswith("--"):
            raise UserError(f"{word} is not an option. Write one as --name value.")
        takes_next = not is_joined and rest and not rest[0].startswith("--")
        value = rest.pop(0) if takes_next else value
        if not value and re.fullmatch(r"--(config|plugins\+?)", name):
            raise UserError(f"{name} needs a value.")
        yield Option(name[2:], value if is_joined or takes_next else ...)


def fit(command: str, words: list[str]) -> None:
    try:
        run = brainalign.fit(*options_in(words))
    except KeyboardInterrupt as stop:
        # With a folder, it has already said how to resume.
        raise SystemExit(130) if stop.args else stop from None
    if is_first_process():
        print(describe(run.metrics), f"Run folder: {run.path}", sep="\n")


def prepare(command: str, words: list[str]) -> None:
    print(fitting.prepare(Setup(ConfigLayers(options_in(words)), command)))


def score(command: Any, words: list[str]) -> None:
    setup = Setup(ConfigLayers(options_in(words)), command)
    result = scoring.score_checkpoint(setup, command)
    if command == "predict":
        result.save_scores(output := RunFolder(setup.config.run_dir).path / "predictions.npz")
        metrics = result.metrics()
        print(f"Scores{marks(metrics)}: {output}{caveat_lines(metrics)}")
    else:
        print(describe(result.metrics(), "Validation" if command == "validate" else "Test"))


def trials(command: str, words: list[str]) -> None:
    about = "Write the table of trials, with each one's role. It also takes the options of `fit`."
    parser = ArgumentParser(f"brainalign {command}", description=about, allow_abbrev=False)
    parser.add_argument("--output", required=True, metavar="FILE.csv")
    options, rest = parser.parse_known_args(words)
    check_replaceable(
        output := absolute(options.output), b"trial,", "--output", "a table of trials"
    )
    write_csv(table := brainalign.trials(*options_in(rest)), output)
    print(f"{len(table):,} trials: {output}")


def features(command: str, words: list[str]) -> None:
    about = "Write image features. --config, --data.views and --data.backbone are as for fit."
    parser = ArgumentParser(f"brainalign {command}", description=about, allow_abbrev=False)
    parser.add_argument("--images", required=True, metavar="DIR", help="Searched at any depth.")
    parser.add_argument("--output", required=True, metavar="FILE.npz")
    places, rest = parser.parse_known_args(words)
    print(f"Features: {brainalign.features(*options_in(rest), **vars(places))}")

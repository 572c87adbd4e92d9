"""LightningCLI's parser, with presets, plug-ins and short error messages."""

import argparse
import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentParser, Namespace, set_parsing_settings
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from brainalign.config.layers import ConfigLayers, Document, Option
from brainalign.config.plugin_files import import_plugins
from brainalign.config.replacing import with_changed, without_replaced_options
from brainalign.config.values import as_text
from brainalign.data import BrainData
from brainalign.errors import UserError, suggestion
from brainalign.migrations.options import upgraded_copy
from brainalign.registry import option_parameters, plugins
from brainalign.runs.folder import RunFolder
from brainalign.runs.options import RunOptions
from brainalign.training.method import Method

# For these, 1 is one batch and 1.0 is all. Python caches Lightning's annotation as whichever of
# Union[int, float] and Union[float, int] it met first, and with the latter 1 would be read as 1.0.
_LIMITS = [f"limit_{stage}_batches" for stage in ("train", "val", "test", "predict")]
_SCAFFOLDING = (
    r"Parser key .*:$|Union subtypes|Subtypes:|Errors:|Problem with given|'NoneType'>$"
    r"|Given value type|NestedArg|Namespace|Given value: \{|Expected a path but"
)


@cache
def parser_for(command: str) -> ArgumentParser:
    """Every command takes the same options, so that a run's config.yaml serves them all."""
    parser = LightningArgumentParser(
        prog=f"brainalign {command}", description="", exit_on_error=False, allow_abbrev=False
    )
    parser.add_argument("-c", "--config", action="config", help="A preset's name, or a YAML file.")
    parser.add_class_arguments(
        Trainer, "trainer", skip={*_LIMITS}, fail_untyped=False, instantiate=False, sub_configs=True
    )
    for name in _LIMITS:
        about = "A number of batches, or with a decimal point a share of them. Default: all."
        parser.add_argument(f"--trainer.{name}", type=int | float | None, help=about)
    quiet = {"trainer.num_sanity_val_steps": 0, "trainer.enable_model_summary": False}
    parser.set_defaults({"trainer.devices": 1} | quiet)
    parser.add_lightning_class_args(Method, "model", subclass_mode=True)
    parser.add_lightning_class_args(BrainData, "data", subclass_mode=True)
    parser.add_class_arguments(RunOptions, instantiate=False)
    return parser


def parse(layers: ConfigLayers, parser: ArgumentParser) -> Namespace:
    if layers.grid_name:
        raise UserError(f"{layers.grid_name} is a grid. Run it with `brainalign study`.")
    import_plugins(layers.plugins)
    # Short class names resolve only among classes that have been imported.
    plugins()
    set_parsing_settings(instantiate_subclass_spec_in_any=False)
    items = without_replaced_options([_upgraded(item) for item in layers.items])
    try:
        return parser.parse_args([_argument(with_changed(item, _unambiguous)) for item in items])
    except argparse.ArgumentError as error:
        raise UserError(_explain(str(error), layers, parser)) from error


def _upgraded(item: Option | Document) -> Option | Document:
    """Read a run's stored configuration as its folder's format means it."""
    if isinstance(item, Option):
        return item
    path = item.path
    if path and path.name == "config.yaml" and (stored := RunFolder(path.parent)).started:
        return replace(item, content=stored.config())
    return replace(item, content=upgraded_copy(item.content))


def _unambiguous(option: str, value: Any) -> Any:
    """Choose torch's ReduceLROnPlateau, since Lightning has a scheduler of that name too."""
    is_plateau = option == "model.scheduler" and value == "ReduceLROnPlateau"
    return f"torch.optim.lr_scheduler.{value}" if is_plateau else value


def _argument(item: Option | Document) -> str:
    if isinstance(item, Document):
        # As ASCII text, because jsonargparse would go by the machine's locale.
        return f"--config={yaml.safe_dump(item.content, sort_keys=False)}"
    name, text = item.name.replace("plugins+", "plugins"), as_text(item.value)
    if text == "null" and name.replace(".init_args", "").count(".") > 1:
        # Below the second level, jsonargparse would pass null on as the text "None".
        owner, _, last = name.rpartition(".")
        return f"--{owner.removesuffix('.init_args')}={json.dumps({'init_args': {last: None}})}"
    return f"--{name}" if item.value is ... else f"--{name}={text}"


def _run_config(layers: ConfigLayers) -> Path:
    """Find the config.yaml of the run that the options point to."""
    given = dict(layers.values())
    folders = Path(given.get("ckpt_path") or "").parent.parent, given.get("run_dir") or ""
    started = (Path(folder) for folder in folders if Path(folder, "run.json").is_file())
    return next(started, Path("RUN_DIR")) / "config.yaml"


def _explain(message: str, layers: ConfigLayers, parser: ArgumentParser) -> str:
    """The innermost cause in jsonargparse's report, with the option as users type it."""
    keys = re.findall(r'Parser key "([^"]+)"', message)
    owners = [path.rpartition(".")[2] for path in re.findall(r"class_path '(.+?)'", message)]
    option = "--" + ".".join(keys)
    named = {name.partition(".")[0] for item in layers.documents for name in item.content}
    if re.search(r"required|is abstract", message) and not {"model", "data"} <= named | {
        *layers.typed
    }:
        return (
            "No method is chosen. Start with --config hyfi.yaml; `brainalign list` has more.\n"
            f"For a trained model, start with its run's: --config {_run_config(layers)}"
        )
    if match := re.search(r"Expected a dot import path string: (.+)", message):
        in_torch = {"optimizer": torch.optim, "scheduler": torch.optim.lr_scheduler}.get(keys[-1])
        known = in_torch.__all__ if in_torch else plugins(_kind_of(keys[-1]))
        return (
            f"{option}: there is no such plug-in as {match[1]}. "
            f"{suggestion(match[1], known)}\n"
            "`brainalign list` shows them all, and --plugins FILE adds your own."
        )
    if match := re.search(
        r"'([^']+)' is not accepted|unrecognized arguments: -*([^\s=]+)", message
    ):
        name = (match[1] or match[2]).replace("init_args.", "")
        known = _plugin_options(keys[-1], owners) if keys else _options_of(parser)
        return f"There is no option --{'.'.join([*keys, name])}. {suggestion(name, known)}"
    # A factory's cause stands between long accounts of its type and its value.
    message = re.sub(r"Type .* or a callable class: |\. Got value: Namespace.*", "", message)
    causes = [
        line.strip(" -")
        for line in message.splitlines()
        if line.strip() and not re.search(_SCAFFOLDING, line)
    ]
    cause = re.sub(r"<class '(\w+)'>", r"\1", "; ".join(dict.fromkeys(causes)))
    hint = " Write a list as '[1, 2]'." if re.search("Expected a (list|tuple)", cause) else ""
    return f"{option + ': ' if keys else ''}{cause.rstrip('.')[:400]}.{hint}"


def _kind_of(key: str) -> str | None:
    """The kind of plug-in that an option such as `views` or `image_projector` takes."""
    kinds = {cls.kind for cls in plugins().values()}
    return next((kind for kind in kinds if key.endswith((kind, f"{kind}s"))), None)


def _plugin_options(key: str, class_names: list[str]) -> list[str]:
    """The options of the class that was named for `key`, or else of its whole kind."""
    candidates = plugins(_kind_of(key))
    named = [candidates[name] for name in class_names[-1:] if name in candidates]
    return [option for cls in named or candidates.values() for option in option_parameters(cls)]


def _options_of(parser: ArgumentParser) -> list[str]:
    return [*parser.get_defaults().keys(), "config", "model", "data"]

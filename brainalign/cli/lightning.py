"""LightningCLI, with presets, plug-ins and short error messages."""

import argparse
import re
import warnings
from collections.abc import Iterator
from enum import Enum
from pkgutil import resolve_name
from typing import Any

import yaml
from jsonargparse import Namespace, set_parsing_settings
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from brainalign.alignment import Alignment
from brainalign.alignment.checkpoint import SafeCheckpointIO
from brainalign.allocator import reuse_freed_memory
from brainalign.cli.arguments import Arguments
from brainalign.cli.plugins import import_plugins, resolved
from brainalign.data import BrainData
from brainalign.errors import UserError
from brainalign.files import absolute
from brainalign.plugin_code import code_digests
from brainalign.registry import Plugin, option_parameters, plugins
from brainalign.runs.cluster import cluster_environment
from brainalign.runs.migration import UNWRITTEN
from brainalign.runs.options import add_run_options
from brainalign.runs.progress import EpochProgress
from brainalign.vision import Backbone


class BrainalignCLI(LightningCLI):
    """Parses one command's options and makes the model and the data. The command does the rest.

    Every command takes the same options, so that a run's config.yaml serves them all.
    """

    model: Alignment
    datamodule: BrainData

    def __init__(self, command: str, arguments: list[str]) -> None:
        reuse_freed_memory()
        self.arguments = Arguments(arguments)
        import_plugins(self.arguments.plugins)
        # Short class names resolve only among classes that have been imported.
        plugins()
        set_parsing_settings(instantiate_subclass_spec_in_any=False)
        super().__init__(
            Alignment,
            BrainData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            seed_everything_default=0,
            trainer_defaults={
                "devices": 1,
                "num_sanity_val_steps": 0,
                "enable_model_summary": False,
            },
            parser_kwargs={
                "prog": f"brainalign {command}",
                "description": None,
                "exit_on_error": False,
                "allow_abbrev": False,
            },
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_run_options(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = self.arguments.parse(parser)
        self.config = _with_plain_enums(self.config)
        _check_no_blanks(self.config)
        self.config.init_from = self.config.init_from and str(absolute(self.config.init_from))
        self.config.plugins = [resolved(name) for name in self.arguments.plugins]

    def instantiate_classes(self) -> None:
        """Make all but the Trainer, whose callbacks depend on the command."""
        try:
            self.config_init = self.parser.instantiate(self.config)
        except ValueError as error:
            # jsonargparse wraps what a constructor raises in a report on types.
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, UserError):
                cause = cause.__cause__
            raise UserError(str(cause)) from error
        self.model, self.datamodule = self.config_init.model, self.config_init.data
        self.model.prefer_bfloat16 = self.config.trainer.precision is None
        self.model.prefer_cuda_graphs = self.config.cuda_graphs
        self.model.prefer_fused_steps = self.config.fused_steps
        self.model.check_views(list(self.datamodule.views))

    def make_trainer(self, callbacks: list[Callback], **overrides: Any) -> Trainer:
        options = dict(vars(self.config_init.trainer)) | overrides
        callbacks = as_list(options["callbacks"]) + callbacks
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if options["enable_progress_bar"] is not False and not has_bar:
            callbacks.append(EpochProgress(self.datamodule.simulated))
        given = as_list(options["plugins"])
        chosen = [*given, getattr(options["strategy"], "cluster_environment", None)]
        if not any(isinstance(plugin, ClusterEnvironment) for plugin in chosen):
            given = given + as_list(cluster_environment())
        trainer = new_trainer(**options | {"callbacks": callbacks, "plugins": given})
        strategy = trainer.strategy
        plain_ddp = type(strategy) is DDPStrategy and strategy._start_method == "popen"
        if trainer.world_size > 1 and not plain_ddp:
            raise UserError("--trainer.strategy: several devices need ddp. Add --config ddp.yaml.")
        return trainer

    def make_lone_trainer(self, callbacks: list[Callback], **overrides: Any) -> Trainer:
        """On one device, also for the configuration of a run that was trained on several."""
        one = self.named_devices[:1] or 1
        given = as_list(self.config_init.trainer.plugins)
        alone = [own for own in given if not isinstance(own, ClusterEnvironment)]
        overrides |= {
            "num_nodes": 1,
            "strategy": "auto",
            "plugins": [*alone, LightningEnvironment()],
        }
        return self.make_trainer(callbacks, devices=one, **overrides)

    def code_digests(self) -> dict[str, str]:
        """Of the user's own classes among those that the options name."""
        named = [self.config.model, self.config.data, self.config.trainer.callbacks]
        return code_digests(cls for _, cls, _ in _classes(named, ""))

    @property
    def named_devices(self) -> list[int]:
        """The GPUs in --trainer.devices, as in '[2]' or '2,'. A bare number is only a count."""
        text = str(self.config.trainer.devices)
        return list(map(int, re.findall(r"\d+", text))) if re.search(r"[\[,]", text) else []

    def resolved_config(self) -> dict[str, Any]:
        """The options in a form that repeats the run from any folder, in any later release."""
        config = self._plain(self.config)
        config["data"]["init_args"] |= self.datamodule.resolved_options()
        _resolve_backbones(config["data"], self.datamodule)
        return config

    def completed(self, stored: dict[str, Any]) -> dict[str, Any]:
        """A stored configuration, with the defaults of any options that it does not know."""
        try:
            return self._plain(_with_plain_enums(self.parser.parse_object(stored)))
        except argparse.ArgumentError:
            return stored

    def _plain(self, config: Any) -> dict[str, Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", rf"\s*{UNWRITTEN}")
            text = self.parser.dump(config, skip_unset=False)
        plain = yaml.safe_load(text.replace(UNWRITTEN, ""))
        del plain["run_dir"], plain["ckpt_path"]
        return _with_short_names(plain)


def new_trainer(plugins: list[Any], **options: Any) -> Trainer:
    try:
        return Trainer(plugins=[*plugins, SafeCheckpointIO()], **options)
    except (MisconfigurationException, RuntimeError, ValueError) as error:
        raise UserError(f"--trainer: {error}") from error


def _classes(value: Any, name: str) -> Iterator[tuple[str, type, dict[str, Any]]]:
    """Each class that a part of the configuration names, with its dotted name and its options."""
    if isinstance(value, Namespace) and "class_path" in value:
        options = vars(value.get("init_args") or Namespace())
        yield name, resolve_name(value.class_path), options
        value = options
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _classes(item, f"{name}.{key}")


def _check_no_blanks(config: Namespace) -> None:
    """jsonargparse lets null stand for any type, and a switch left blank would be off."""
    for name, cls, options in (*_classes(config.model, "model"), *_classes(config.data, "data")):
        for option, parameter in option_parameters(cls).items() if issubclass(cls, Plugin) else ():
            optional = parameter.default is None or re.search(
                "None|Optional|Any", str(parameter.annotation)
            )
            if options.get(option, "") is None and not optional:
                raise UserError(
                    f"--{name}.{option} is blank or null. Give a value, or leave it out."
                )


def _with_plain_enums(value: Any) -> Any:
    """jsonargparse cannot write an enum that stands as the default of text, as `Timer` has one."""
    if isinstance(value, Namespace):
        vars(value).update({name: _with_plain_enums(item) for name, item in vars(value).items()})
    elif isinstance(value, list):
        return list(map(_with_plain_enums, value))
    return value.value if isinstance(value, Enum) and isinstance(value, str) else value


def _resolve_backbones(config: Any, made: Any) -> None:
    """Walk a part's configuration beside the part, since a view may have a backbone of its own."""
    if isinstance(made, Backbone) and (options := made.resolved_options()):
        config["init_args"] |= options
    elif isinstance(made, Plugin):
        _resolve_backbones(config.get("init_args", {}), made.recipe_options())
    elif isinstance(made, dict) and isinstance(config, dict):
        for name in made.keys() & config.keys():
            _resolve_backbones(config[name], made[name])
    elif isinstance(made, list) and isinstance(config, list):
        for pair in zip(config, made, strict=False):
            _resolve_backbones(*pair)


def _with_short_names(value: Any) -> Any:
    """Registered classes go by their names, which outlast the package's layout."""
    if isinstance(value, list):
        return [_with_short_names(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _with_short_names(item) for key, item in value.items()}
    if path := value.get("class_path"):
        name = path.rpartition(".")[2]
        if name in plugins() and plugins()[name] is resolve_name(path):
            value["class_path"] = name
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []

"""From a configuration to a run's model, data and Trainer, and back to plain values."""

import re
import warnings
from collections.abc import Iterator
from copy import copy, deepcopy
from enum import Enum
from functools import cached_property, reduce
from operator import getitem
from pkgutil import resolve_name
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Callback, Trainer, seed_everything
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from brainalign._utils.files import absolute
from brainalign._utils.resources import reuse_freed_memory
from brainalign.config.effects import Effect, options_with
from brainalign.config.layers import ConfigLayers
from brainalign.config.plugin_code import forget_cells
from brainalign.config.plugin_files import homes_of, resolved
from brainalign.config.values import as_list
from brainalign.data import BrainData
from brainalign.errors import UserError
from brainalign.migrations.options import UNWRITTEN
from brainalign.registry import Plugin, mapped, option_parameters, plugins
from brainalign.runs.options import EARLIER_RUNS, TRAINER_EFFECTS, RunOptions
from brainalign.runs.parsing import parse, parser_for
from brainalign.training.callbacks import EpochProgress
from brainalign.training.checkpoint import SafeCheckpointIO
from brainalign.training.cluster import cluster_environment
from brainalign.training.method import Method
from brainalign.training.optimizers import SHARED_OPTIONS
from brainalign.training.steps import FastPaths


class Setup:
    """All of a run but its Trainer, whose callbacks depend on what is to be done.

    Attributes:
        config: The options, parsed and checked.
        made: The same, with each class's instance in its place.
    """

    def __init__(self, layers: ConfigLayers, command: str = "fit") -> None:
        reuse_freed_memory()
        forget_cells()
        self.layers, self._parser = layers, parser_for(command)
        self.config = config = self._parsed(layers)
        config.init_from = config.init_from and str(absolute(config.init_from))
        if config.borrow_from == "" or "" in as_list(config.borrow_from):
            raise UserError("--borrow_from has a blank name. Fill it in, or drop it.")
        lenders = (str(absolute(path)) for path in as_list(config.borrow_from))
        config.borrow_from = [*dict.fromkeys(lenders)] or None
        config.plugins = [*dict.fromkeys([*map(resolved, layers.plugins), *homes_of(self.classes)])]
        self._instantiate()
        views, read = config.data.init_args.views, self.model.training_roles
        if self.model.chooses_views and len(read) < len(views):
            config.data.init_args.views = {role: views[role] for role in views if role in read}
            self._instantiate()

    def varied(self, options: dict[str, Any]) -> "Setup":
        """Return a copy with these plain values by their full dotted names, without any checks.

        It spares a study the parser, which takes most of a small run's time.
        """
        other = copy(self)
        other.config, other.as_plain = deepcopy(self.config), deepcopy(self.as_plain)
        for name, value in options.items():
            other.config[name] = value
            *parents, last = name.split(".")
            if name != "run_dir":
                reduce(getitem, parents, other.as_plain)[last] = (
                    list(value) if isinstance(value, tuple) else value
                )
        other._instantiate()
        return other

    @cached_property
    def as_plain(self) -> dict[str, Any]:
        return self.plain(self.config)

    def _instantiate(self) -> None:
        config = self.config
        if (seed := config.seed_everything) is not False:
            config.seed_everything = seed_everything(None if seed is True else seed, True, False)
        try:
            self.made = self._parser.instantiate(config)
        except (TypeError, ValueError) as error:
            # jsonargparse wraps what a constructor raises in a report on types.
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, UserError):
                cause = cause.__cause__
            raise UserError(str(cause)) from error
        self.model: Method = self.made.model
        self.data: BrainData = self.made.data
        self.model.check_views(list(self.data.views))

    def options_with(self, effects: Effect) -> list[str]:
        """Name all the run's options that have any of these effects, as users type them."""
        return [
            *options_with(effects, RunOptions),
            *options_with(effects, type(self.model), "model."),
            *options_with(effects, type(self.data), "data."),
            *(name for name, declared in TRAINER_EFFECTS.items() if declared & effects),
        ]

    def make_trainer(self, callbacks: list[Callback], **overrides: Any) -> Trainer:
        options = dict(vars(self.made.trainer)) | overrides
        callbacks = as_list(options["callbacks"]) + callbacks
        config = self.config
        callbacks.append(
            FastPaths(config.trainer.precision is None, config.cuda_graphs is not False)
        )
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if options["enable_progress_bar"] is not False and not has_bar:
            callbacks.append(EpochProgress(self.data.simulated))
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
        """Make a Trainer on one device, even if the run was trained on several."""
        one = self.named_devices[:1] or 1
        given = as_list(self.made.trainer.plugins)
        alone = [plugin for plugin in given if not isinstance(plugin, ClusterEnvironment)]
        overrides |= {
            "num_nodes": 1,
            "strategy": "auto",
            "plugins": [*alone, LightningEnvironment()],
        }
        return self.make_trainer(callbacks, devices=one, **overrides)

    @property
    def classes(self) -> list[type]:
        """The classes that the options name, on whose code a result rests."""
        named = [self.config.model, self.config.data, self.config.trainer.callbacks]
        return [cls for _, cls, _ in _classes(named, "")]

    @property
    def named_devices(self) -> list[int]:
        """The GPUs in --trainer.devices, as in '[2]' or '2,'. A bare number is only a count."""
        text = str(self.config.trainer.devices)
        return list(map(int, re.findall(r"\d+", text))) if re.search(r"[\[,]", text) else []

    def resolved_config(self) -> dict[str, Any]:
        """Return the options in a form that repeats the run from any folder, in any release."""
        config = deepcopy(self.as_plain) | {name: self.config[name] for name in EARLIER_RUNS}
        _resolve_files(config["data"], self.data)
        return config

    def completed(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Complete a stored configuration with the defaults of any options that it lacks."""
        try:
            return self.plain(self._parsed(ConfigLayers([stored | {"plugins": []}])))
        except UserError:
            return stored

    def plain(self, config: Namespace) -> dict[str, Any]:
        """Return every option but `run_dir` and `ckpt_path`, in values that YAML can hold."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", rf"\s*{UNWRITTEN}")
            # Parsing has validated it, and that takes most of the time.
            text = self._parser.dump(config, skip_unset=False, skip_validation=True)
        plain = yaml.load(
            text.replace(UNWRITTEN, ""), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        )
        del plain["run_dir"], plain["ckpt_path"]
        return _with_short_names(plain)

    def _parsed(self, layers: ConfigLayers) -> Namespace:
        config = _with_plain_enums(parse(layers, self._parser))
        _check_no_blanks(config)
        if optimizer := config.model.init_args.get("optimizer"):
            # The learning rate, say, has two names. The later one counts, and the model keeps it.
            given = [name for name, _ in layers.values()]
            for name, option in SHARED_OPTIONS.items():
                names = f"model.optimizer.{name}", f"model.{option}"
                value = optimizer.init_args.pop(name, None)
                if [typed for typed in given if typed in names][-1:] == [names[0]]:
                    config.model.init_args[option] = value
        return config


def new_trainer(plugins: list[Any], **options: Any) -> Trainer:
    try:
        return Trainer(plugins=[*plugins, SafeCheckpointIO()], **options)
    except (MisconfigurationException, RuntimeError, ValueError) as error:
        raise UserError(f"--trainer: {error}") from error


def _classes(value: Any, name: str) -> Iterator[tuple[str, type, dict[str, Any]]]:
    """Yield each class that a part of the configuration names, with its dotted name and options."""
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
    is_enum = isinstance(value, Enum) and isinstance(value, str)
    return value.value if is_enum else mapped(_with_plain_enums, value)


def _resolve_files(config: Any, made: Any) -> None:
    """Walk a part's configuration beside the part, since a view may name weights or captions."""
    if isinstance(made, Plugin):
        if options := made.resolved_options():
            config["init_args"] |= options
        _resolve_files(config.get("init_args", {}), made.recipe_options())
    elif isinstance(made, dict) and isinstance(config, dict):
        for name in made.keys() & config.keys():
            _resolve_files(config[name], made[name])
    elif isinstance(made, list) and isinstance(config, list):
        for pair in zip(config, made, strict=False):
            _resolve_files(*pair)


def _with_short_names(value: Any) -> Any:
    """Registered classes go by their names, which outlast the package's layout."""
    value = mapped(_with_short_names, value)
    if isinstance(value, dict) and (path := value.get("class_path")):
        name = path.rpartition(".")[2]
        if name in plugins() and plugins()[name] is resolve_name(path):
            value["class_path"] = name
    return value

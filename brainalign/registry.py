"""Plug-ins by name, and the plain recipes that rebuild them.

A recipe is `{"plugin": name, "options": {...}}`. It holds no import path, so following one can
only construct classes that are already registered.
"""

import inspect
import logging
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from brainalign.errors import UserError, suggestion

log = logging.getLogger(__name__)

_BUILT_IN = (
    "geometries",
    "front_layers",
    "encoders",
    "projectors",
    "mixers",
    "augmentations",
    "vision",
    "data",
    "alignment",
    "linear",
)


class Plugin:
    """The root of every kind of plug-in. An instance remembers the options it was made with."""

    kind: ClassVar[str]
    # Leading constructor arguments that come from the data, such as an encoder's spec.
    n_data_arguments: ClassVar[int] = 0

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        plugin = super().__new__(cls)
        plugin.__dict__["_arguments"] = (args[cls.n_data_arguments :], kwargs)
        return plugin

    def recipe_options(self) -> dict[str, Any]:
        """The constructor's options as given, completed by their defaults."""
        args, kwargs = self._arguments
        parameters = option_parameters(type(self))
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        given = dict(zip(parameters, args, strict=False)) | kwargs
        given = {name: given[name] for name in parameters if name in given}
        return defaults | given | self.resolved_options()

    def resolved_options(self) -> dict[str, Any]:
        """The options whose meaning would otherwise depend on the working folder or the day."""
        return {}


_plugins: dict[str, type[Plugin]] = {}
PluginClass = TypeVar("PluginClass", bound=type)


def register(cls: PluginClass) -> PluginClass:
    """Class decorator: make a plug-in available to YAML and checkpoints under its class name."""
    if not issubclass(cls, Plugin):
        raise UserError(
            f"{cls.__name__} cannot be registered: derive it from a base class such as "
            "brainalign.Encoder."
        )
    if not cls.__module__.startswith("brainalign."):
        _load_built_in()
        file = Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")
        if file.is_file():
            source_of(cls.__module__, file)
    taken = _plugins.get(cls.__name__, cls)
    # A cell that is run again, or a module that is reloaded, defines the same plug-in anew.
    if taken.__module__ not in (cls.__module__, "__main__" * ("<locals>" in cls.__qualname__)):
        # Marked as local, it is passed over by jsonargparse, for which the name is now ambiguous.
        cls.__qualname__ = f"refused.<locals>.{cls.__name__}"
        raise UserError(
            f"The plug-in name {cls.__name__} is already taken by {taken.__module__}. "
            f"Rename the class in {cls.__module__}."
        )
    make_importable(cls)
    _plugins[cls.__name__] = cls
    return cls


def make_importable(cls: type) -> None:
    """Options name classes by import path. One from a function becomes like one from a cell."""
    if "<locals>" in cls.__qualname__:
        cls.__module__, cls.__qualname__ = "__main__", cls.__name__
    if cls.__module__ == "__main__":
        setattr(sys.modules["__main__"], cls.__name__, cls)


def source_of(module: str, file: Path) -> bytes:
    """Return a module's source as it was first read, since the process goes on with that code."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return (vars(spec) if spec else {}).setdefault("brainalign_source", file.read_bytes())


def plugins(kind: str | None = None) -> dict[str, type[Plugin]]:
    """The registered classes by name: ours, and those of installed packages."""
    _load_built_in()
    _load_installed()
    return {name: cls for name, cls in _plugins.items() if kind in (None, cls.kind)}


def lookup(name: str) -> type[Plugin]:
    known = plugins()
    if name not in known:
        raise UserError(
            f"There is no plug-in named {name}. {suggestion(name, known)}\n"
            "If it is your own, register it, and give its file as --plugins or plugins=."
        )
    return known[name]


def option_parameters(cls: type[Plugin]) -> dict[str, inspect.Parameter]:
    """The constructor's options, including those that `**kwargs` hands to base classes."""
    options: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__:
        if not issubclass(base, Plugin) or "__init__" not in vars(base):
            continue
        parameters = _parameters_of(vars(base)["__init__"])
        for parameter in parameters[1 + cls.n_data_arguments :]:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                options.setdefault(parameter.name, parameter)
        if parameters[-1].kind is not inspect.Parameter.VAR_KEYWORD:
            break
    return options


@cache
def _parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def declares_tunable(cls: type) -> bool:
    """Tell whether a class says `tunable = True`, which does not vouch for a subclass's code."""
    for base in cls.__mro__:
        if "tunable" in vars(base):
            return vars(base)["tunable"]
        if any(map(inspect.isfunction, vars(base).values())):
            break
    return False


def to_recipe(value: Any) -> Any:
    """Return a value in plain types, with each plug-in replaced by its recipe."""
    if isinstance(value, Plugin):
        name = type(value).__name__
        if _plugins.get(name) is not type(value):
            raise UserError(f"{name} is not registered. Put @brainalign.register above the class.")
        return {"plugin": name, "options": to_recipe(value.recipe_options())}
    if isinstance(value, dict | list | tuple):
        return mapped(to_recipe, value)
    if isinstance(value, Path):
        return str(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UserError(
        f"The plug-in option {value!r} cannot be stored in a checkpoint. Use numbers, text, "
        "lists, dictionaries or other plug-ins."
    )


def from_recipe(value: Any) -> Any:
    """Undo `to_recipe`. A plug-in that needs arguments from the data comes back as a factory."""
    if isinstance(value, dict) and value.keys() == {"plugin", "options"}:
        cls = lookup(value["plugin"])
        factory = partial(cls, **from_recipe(value["options"]))
        return factory if cls.n_data_arguments else factory()
    return mapped(from_recipe, value)


def classes_in(value: Any) -> list[type]:
    """The registered plug-ins that a recipe names."""
    if isinstance(value, dict):
        is_recipe = value.keys() == {"plugin", "options"} and value["plugin"] in _plugins
        return ([_plugins[value["plugin"]]] if is_recipe else []) + classes_in([*value.values()])
    return (
        [cls for item in value for cls in classes_in(item)]
        if isinstance(value, list | tuple)
        else []
    )


def with_defaults(value: Any) -> Any:
    """A stored recipe, completed by the options that its plug-ins have gained since."""
    if isinstance(value, dict) and value.keys() == {"plugin", "options"}:
        parameters = option_parameters(lookup(value["plugin"]))
        gained = {name: parameter.default for name, parameter in parameters.items()}
        return value | {"options": gained | with_defaults(value["options"])}
    return mapped(with_defaults, value)


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """A dictionary, list or tuple with each item changed. Anything else is returned as it is."""
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(change, value))
    return value


def _load_built_in() -> None:
    for package in _BUILT_IN:
        import_module(f"brainalign.{package}")


@cache
def _load_installed() -> None:
    for entry_point in entry_points(group="brainalign.plugins"):
        try:
            entry_point.load()
        except (Exception, SystemExit) as error:
            log.warning("The plug-in %s is broken and was skipped: %s", entry_point.value, error)

"""Python's values as the plain ones that a YAML file could hold."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from brainalign.errors import UserError
from brainalign.registry import Plugin, make_importable, register


def plain(value: Any, option: str) -> Any:
    """Classes become their names, and plug-ins their names and options."""
    if isinstance(value, Plugin) and not value.n_data_arguments:
        value = partial(type(value), **value.recipe_options())
    if isinstance(value, partial) and isinstance(value.func, type) and not value.args:
        value = {"class_path": value.func, "init_args": value.keywords}
    if isinstance(value, type):
        if issubclass(value, Plugin):
            return register(value).__name__
        make_importable(value)
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, Mapping):
        return {plain(key, option): plain(item, option) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | range):
        return [plain(item, option) for item in value]
    if value is None or isinstance(value, int | float | str | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    name = type(value).__name__
    raise UserError(
        f"{option}: a run is stored as plain values, which this {name} is not.\n"
        "Give a class, or functools.partial of one with its options."
    )


def as_text(value: Any) -> str:
    """As it would be typed on a command line."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def dotted(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in nested options by its name, such as `model.encoder.dropout`."""
    if not (isinstance(value, dict) and value):
        yield name.replace(".init_args", "").removesuffix(".class_path").strip(".+"), value
        return
    for key, item in value.items():
        yield from dotted(item, f"{name}.{key}")

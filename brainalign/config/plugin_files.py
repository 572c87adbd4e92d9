"""The files and modules that `--plugins` names."""

import sys
import traceback
from collections.abc import Iterable
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from brainalign._utils.files import absolute, default_cache_dir, digest
from brainalign.config.plugin_code import is_installed
from brainalign.config.values import as_list
from brainalign.errors import UserError
from brainalign.registry import register


def resolved(name: str) -> str:
    """A file as its absolute path, and a module as its name."""
    return str(absolute(name)) if name.endswith(".py") else name


def import_plugins(names: Iterable[str]) -> None:
    for name in map(resolved, names):
        try:
            _import_file(Path(name)) if name.endswith(".py") else import_module(name)
        except UserError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            line = next(
                (f", line {frame.lineno}" for frame in frames if frame.filename == name), ""
            )
            raise UserError(f"--plugins: {name}{line}: {type(error).__name__}: {error}") from error


def homes_of(classes: Iterable[type]) -> list[str]:
    """What another process must import to have those among them that are the user's."""
    installed = {point.module for point in entry_points(group="brainalign.plugins")}
    homes = []
    for name in dict.fromkeys(cls.__module__ for cls in classes):
        file = getattr(sys.modules[name], "__file__", None)
        ours = name.partition(".")[0] in ("brainalign", "__main__", *installed)
        if file and not ours and not is_installed(Path(file)):
            homes.append(resolved(file) if Path(file).stem == name else name)
    return homes


def remember(names: Iterable[str]) -> None:
    """Note that this user has chosen to run these."""
    for name in names:
        _mark(name).parent.mkdir(parents=True, exist_ok=True)
        _mark(name).write_text(resolved(name), encoding="utf-8")


def import_trusted(given: Any, stored: list[str]) -> None:
    """A run folder may come from a stranger, so its word alone does not get code imported.

    `given` is a file, a module's name or a class, or a list of those.
    """
    for plugin in (given := as_list(given)):
        register(plugin) if isinstance(plugin, type) else import_plugins([str(plugin)])
    if not given:
        trusted = (name for name in stored if name == resolved(name) and _mark(name).is_file())
        import_plugins(name for name in trusted if Path(name).is_file() or name[-3:] != ".py")


def _mark(name: str) -> Path:
    return default_cache_dir() / "plugins" / digest(resolved(name))[:32]


def _import_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"--plugins: {path} does not exist.")
    name = path.stem.replace(".", "_")
    if existing := find_spec(name):
        if not existing.origin or absolute(existing.origin) != path:
            raise UserError(f"--plugins: {path} has the name of another module. Rename it.")
        import_module(name)
        return
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise

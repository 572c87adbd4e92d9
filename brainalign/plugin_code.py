"""Digests of users' own code, so that a result can be told from that of an earlier version."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from brainalign.files import digest
from brainalign.registry import Plugin


def code_digests(classes: Iterable[type]) -> dict[str, str]:
    """By class name, for those that are neither ours nor a library's."""
    return {cls.__name__: found for cls in classes if (found := _code_digest(cls))}


def changed_code(then: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name in then if name in now and then[name] != now[name]]


@cache
def _code_digest(cls: type) -> str | None:
    """Of the files that define a class and its bases, and of the user's files that those import.

    It is taken once, since a process goes on running the code that it has imported.
    """
    waiting, packages = [], set()
    for base in cls.__mro__:
        if file := getattr(sys.modules.get(base.__module__), "__file__", None):
            waiting.append((base.__module__, Path(file)))
            # An installed plug-in is the user's code too, unlike the libraries beside it.
            if issubclass(base, Plugin):
                packages.add(base.__module__.partition(".")[0])
    sources: dict[Path, str] = {}
    while waiting:
        module, path = waiting.pop()
        package = module.partition(".")[0]
        is_users = package != "brainalign" and (package in packages or not _is_installed(path))
        if is_users and path.suffix == ".py" and path.is_file() and path not in sources:
            tree = _parse(path)
            sources[path] = ast.unparse(tree)
            parent = module if path.stem == "__init__" else module.rpartition(".")[0]
            specs = filter(None, map(_find, _imported(tree, parent)))
            waiting += [(spec.name, Path(spec.origin)) for spec in specs if spec.origin]
    return digest(sorted(sources.values()))[:16] if sources else None


def _parse(path: Path) -> ast.Module:
    """Without comments and docstrings, which change no result."""
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if documented and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return tree


def _imported(tree: ast.Module, package: str) -> Iterator[str]:
    """The full names in its import statements. Not all of them are modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _find(module: str) -> ModuleSpec | None:
    """`find_spec` would import the packages above it."""
    if "." not in module:
        return (
            getattr(sys.modules[module], "__spec__", None)
            if module in sys.modules
            else find_spec(module)
        )
    parent = _find(module.rpartition(".")[0])
    folders = parent and parent.submodule_search_locations
    return PathFinder.find_spec(module, list(folders)) if folders else None


def _is_installed(path: Path) -> bool:
    in_libraries = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_libraries or path.is_relative_to(sysconfig.get_path("stdlib"))

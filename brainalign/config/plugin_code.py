"""Digests of users' own code, so that a result can be told from that of an earlier version."""

import ast
import dis
import inspect
import json
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from brainalign._utils.files import digest
from brainalign.registry import Plugin, source_of


def code_digests(classes: Iterable[type]) -> dict[str, str]:
    """By class name, for those that are neither ours nor a library's."""
    return {cls.__name__: found for cls in classes if (found := _code_digest(cls))}


def changed_code(then: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name in then if name in now and then[name] != now[name]]


def forget_cells() -> None:
    """Before a run, since a notebook's classes may use values that have changed."""
    _code_digest.cache_clear()


@cache
def _code_digest(cls: type) -> str | None:
    """Of the files that define a class and its bases, and of the user's files that those import.

    For a class from a notebook or the running script, it is of what the class itself uses.
    """
    modules = {base.__module__ for base in cls.__mro__}
    in_memory = [json.dumps(_described(cls, modules, []))] if "__main__" in modules else []
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in modules}
    waiting = [(name, Path(file)) for name, file in files.items() if file and name != "__main__"]
    # An installed plug-in is the user's code too, unlike the libraries beside it.
    packages = {
        base.__module__.partition(".")[0] for base in cls.__mro__ if issubclass(base, Plugin)
    }
    sources: dict[Path, str] = {}
    while waiting:
        module, path = waiting.pop()
        package = module.partition(".")[0]
        is_users = package != "brainalign" and (package in packages or not is_installed(path))
        if is_users and path.suffix == ".py" and path.is_file() and path not in sources:
            tree = _parse(source_of(module, path))
            sources[path] = ast.unparse(tree)
            parent = module if path.stem == "__init__" else module.rpartition(".")[0]
            specs = filter(None, map(_find, _imported(tree, parent)))
            waiting += [(spec.name, Path(spec.origin)) for spec in specs if spec.origin]
    return digest(sorted(sources.values()) + in_memory)[:16] if sources or in_memory else None


def _described(value: Any, modules: set[str], seen: list[Any]) -> Any:
    """Code and the values that it names, in plain types. Adds the `modules` that it draws on."""
    describe = partial(_described, modules=modules, seen=seen)
    for wrapped in "fget", "__func__", "__wrapped__":
        value = value if inspect.ismodule(value) else getattr(value, wrapped, value)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, describe(value.co_consts)]
    if isinstance(value, type | FunctionType | ModuleType):
        home = getattr(value, "__module__", value.__name__)
        is_inner = inspect.isfunction(value) and "<locals>" in value.__code__.co_qualname
        if inspect.ismodule(value) or not (home == "__main__" or is_inner):
            modules.add(home)
            return value.__name__
        if value in seen:
            return value.__name__
        seen.append(value)
    if isinstance(value, type):
        members = vars(value).items()
        code = {name: each for name, each in members if callable(each) or name[:2] != "__"}
        return describe([value.__bases__, code])
    if isinstance(value, FunctionType):
        used = {name: value.__globals__.get(name) for name in _global_names(value.__code__)}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return describe([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used])
    if isinstance(value, dict | set | frozenset):
        names = sorted(value, key=repr)
        return describe([names, [value[name] for name in names] if isinstance(value, dict) else []])
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if hasattr(value, "tolist"):
        return digest(str(value.tolist()))
    return repr(value) if isinstance(value, int | float | str | Path) else type(value).__name__


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _global_names(inner)


@cache
def _parse(source: bytes) -> ast.Module:
    """Without comments and docstrings, which change no result."""
    tree = ast.parse(source)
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


def is_installed(path: Path) -> bool:
    in_libraries = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_libraries or path.is_relative_to(sysconfig.get_path("stdlib"))

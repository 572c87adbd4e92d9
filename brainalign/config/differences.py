"""Show where two configurations differ."""

import reprlib
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any

# These wrap a plug-in's name and options, and are left out of what users type.
_WRAPPERS = ("class_path", "init_args", "plugin", "options")
_MOST_LINES = 8


def differences(old: Any, new: Any, ignore: Collection[str] = ()) -> str:
    """An indented `option: old -> new` line for each change, or nothing."""
    lines = [f"  {name}: {change}" for name, change in changes(old, new) if not among(name, ignore)]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"  and {len(lines) - _MOST_LINES} more"]
    return "\n".join(lines)


def among(option: str, patterns: Collection[str]) -> bool:
    """Whether a dotted name is one of these options, or part of one. They may hold a `*`."""
    return any(fnmatchcase(f"{option}.", f"{pattern}.*") for pattern in patterns)


def changes(old: Any, new: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each changed option's dotted name, with `old -> new`."""
    if _are_plugins(old) and _are_plugins(new) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            deeper = keys if key in _WRAPPERS else (*keys, str(key))
            yield from changes(old.get(key), new.get(key), deeper)
    elif old != new:
        shown = (value if isinstance(value, str) else reprlib.repr(value) for value in (old, new))
        yield ".".join(keys), " -> ".join(shown)


def _are_plugins(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)

"""Show where two configurations differ."""

import reprlib
from collections.abc import Collection, Iterator
from typing import Any

# These wrap a plug-in's name and options, and are left out of what users type.
_WRAPPERS = ("class_path", "init_args", "plugin", "options")
_MOST_LINES = 8


def differences(old: Any, new: Any, ignore: Collection[str] = ()) -> str:
    """An indented `option: old -> new` line for each change, or nothing."""
    lines = list(_changes(old, new, (), ignore))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"  and {len(lines) - _MOST_LINES} more"]
    return "\n".join(lines)


def _changes(old: Any, new: Any, keys: tuple[str, ...], ignore: Collection[str]) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key not in ignore:
                deeper = keys if key in _WRAPPERS else (*keys, str(key))
                yield from _changes(old.get(key), new.get(key), deeper, ignore)
    elif old != new:
        before, after = (
            value if isinstance(value, str) else reprlib.repr(value) for value in (old, new)
        )
        yield f"  {'.'.join(keys)}: {before} -> {after}"

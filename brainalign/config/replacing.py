"""Keep a plug-in from inheriting the options of the one that it replaces.

jsonargparse hands over every option that the new class also has. So before it sees the layers,
the options that were meant for a replaced plug-in are taken out of the earlier ones.
A slot is an option that holds a plug-in, such as `model.encoder`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from brainalign.config.layers import Document, Option

# Models share their options for training, and data sets theirs for preprocessing.
_KEEP_THEIR_OPTIONS = ("model", "data")
_VIEWS = "data.views"

Item = Option | Document


def without_replaced_options(items: list[Item]) -> list[Item]:
    """Return the layers without the options of any plug-in that a later layer replaces."""
    kept: list[Item] = []
    latest: dict[str, Any] = {}
    for item in items:
        nodes = list(_nodes(item.content))
        gives_all_views = any(name == _VIEWS for name, _ in nodes)
        for name, value in nodes:
            choice = _choice_in(value)
            if choice is None or name in _KEEP_THEIR_OPTIONS:
                continue
            is_new_view = gives_all_views and name.startswith(f"{_VIEWS}.")
            is_replaced = latest.get(name, choice) != choice or isinstance(choice, list)
            is_told_to_keep = isinstance(value, dict) and value.get("prior_init_args") == "keep"
            if (is_replaced or is_new_view) and not is_told_to_keep:
                kept = _without_options(kept, name)
            latest[name] = choice
        kept.append(item)
    return kept


def with_changed(item: Item, change: Callable[[str, Any], Any]) -> Item:
    """Apply `change(dotted name, value)` to each value of a layer, from the outside in."""

    def walk(value: Any, name: str) -> Any:
        value = change(name, value) if name else value
        if not isinstance(value, dict):
            return value
        changed = {key: walk(part, _joined(name, key)) for key, part in value.items()}
        left = {key: part for key, part in changed.items() if part is not _GONE}
        return _GONE if value and name and not left else left

    content = walk(item.content, "")
    if content == item.content:
        return item
    if isinstance(item, Document):
        return replace(item, content=content)
    return replace(item, value=content.get(item.name, _GONE))


# What `change` returns to take a value out.
_GONE = object()


def _without_options(items: list[Item], slot: str) -> list[Item]:
    """Leave only the class in a slot, in the method and from where the user chose a class for it.

    An option such as --model.encoder.dropout, from a user who had named no class for the slot, is
    meant for whichever plug-in ends up there. So it stays.
    """

    def change(name: str, value: Any) -> Any:
        if name == slot and isinstance(value, list):
            return [_only_class(member) for member in value]
        return _GONE if name.startswith(f"{slot}.") else value

    left, has_chosen = [], False
    for item in items:
        is_method = isinstance(item, Document) and item.is_method
        nodes = _nodes(item.content)
        has_chosen |= not is_method and any(
            name == slot and bool(_choice_in(value)) for name, value in nodes
        )
        changed = with_changed(item, change) if is_method or has_chosen else item
        if not (isinstance(changed, Option) and changed.value is _GONE):
            left.append(changed)
    return left


def _only_class(value: Any) -> Any:
    return value["class_path"] if isinstance(value, dict) and "class_path" in value else value


def _choice_in(value: Any) -> str | list[Any] | None:
    """Return the class's short name or the list that a value gives, or None if it gives neither."""
    value = _only_class(value)
    if isinstance(value, str):
        return value.rpartition(".")[2]
    return value if isinstance(value, list) else None


def _nodes(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value at any depth with its dotted name, apart from each `class_path`."""
    for key, part in value.items() if isinstance(value, dict) else ():
        if key != "class_path":
            yield _joined(name, key), part
            yield from _nodes(part, _joined(name, key))


def _joined(name: str, key: Any) -> str:
    words = f"{name}.{key}".split(".")
    return ".".join(word for word in words if word not in ("", "init_args", "class_path"))

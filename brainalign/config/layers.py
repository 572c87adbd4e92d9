"""Presets, files, dictionaries and options, each laid over those before it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from brainalign.config.files import find_config, presets, read_options
from brainalign.config.values import as_list, dotted, plain
from brainalign.errors import UserError

# A preset's name, a path, or options by their nested or dotted names.
Layer = str | os.PathLike | Mapping[str, Any]
_MOST_LAYERS = 1000


@dataclass(frozen=True)
class Option:
    """One option, as on a command line. A flag such as `help` has the value `...`."""

    name: str
    value: Any

    @property
    def content(self) -> dict[str, Any]:
        if isinstance(self.value, str) and self.value.lstrip().startswith(("{", "[{")):
            with suppress(yaml.YAMLError):
                return {self.name: yaml.safe_load(self.value)}
        return {self.name: self.value}


@dataclass(frozen=True)
class Document:
    """The options in a file, or a whole configuration that was given as a dictionary."""

    content: dict[str, Any]
    path: Path | None = None
    # Whether it is a whole method or a preset that extends one, as opposed to an overlay.
    is_method: bool = True
    extends: bool = False


class ConfigLayers:
    """A run's or a study's configuration as it was given, with its files read."""

    def __init__(self, layers: Iterable[Layer | Option | Document] = ()) -> None:
        self.items: list[Option | Document] = []
        self.grid: dict[str, Any] = {}
        self.grid_name = ""
        for layer in layers:
            self._add(layer)

    @property
    def documents(self) -> list[Document]:
        return [item for item in self.items if isinstance(item, Document)]

    @property
    def methods(self) -> list[Document]:
        return [document for document in self.documents if document.is_method]

    @property
    def typed(self) -> list[str]:
        """The dotted names of the options that no file gave."""
        options = [item for item in self.items if isinstance(item, Option)]
        return [name for name, _ in ConfigLayers(options).values()]

    @property
    def plugins(self) -> list[str]:
        names = (as_list(value) for name, value in self.values() if name == "plugins")
        texts = (str(name) for some in names for name in some)
        split = (text.strip("[]").split(",") if text.startswith("[") else [text] for text in texts)
        return list(dict.fromkeys(name.strip(" '\"") for some in split for name in some if name))

    def values(self) -> Iterator[tuple[str, Any]]:
        """Every value that is given, in order, by its dotted name."""
        for item in self.items:
            yield from dotted(item.content)

    def followed_by(self, later: "ConfigLayers") -> "ConfigLayers":
        """Append later layers, and drop the grid. A later method goes beneath all overlays."""
        if not later.methods:
            return ConfigLayers(self.items + later.items)
        rest = [item for item in self.items + later.items if not getattr(item, "is_method", False)]
        return ConfigLayers([*later.methods, *rest])

    def _add(self, layer: Any) -> None:
        if isinstance(layer, str | os.PathLike):
            self._add_file(find_config(os.fspath(layer)), [])
        elif isinstance(layer, Mapping):
            content = {str(name): plain(value, name) for name, value in layer.items()}
            if _is_whole_method(content) and not any("." in name for name in content):
                return self._add(Document(content))
            for name in sorted(content, key=lambda name: name != "extends"):
                self._add(Option(name, content[name]))
        elif isinstance(layer, Option) and layer.name in ("config", "extends"):
            for name in as_list(layer.value):
                self._add(str(name))
        elif isinstance(layer, Option) and layer.name == "grid":
            self._add_grid(layer.content, "This configuration")
        elif isinstance(layer, Option | Document):
            self.items.append(layer)
        else:
            raise UserError(
                f"A layer is a preset's name, a path or a dictionary, not a {type(layer).__name__}."
            )

    def _add_file(self, path: Path, extending: list[Path]) -> None:
        if any(map(path.samefile, extending)) or len(self.items) > _MOST_LAYERS:
            raise UserError(f"{extending[0]}: its files extend each other without end.")
        content, first = read_options(path), len(self.items)
        if blank := [name for name in ("extends", "model", "data") if content.get(name, 0) is None]:
            raise UserError(f"{path}: nothing stands under {blank[0]}. Fill it in, or take it out.")
        bases = as_list(content.pop("extends", None))
        for base in bases:
            self._add_file(find_config(str(base), path), [*extending, path])
        if "grid" in content:
            return self._add_grid(content, path)
        inherits = path in presets().values() and ConfigLayers(self.items[first:]).methods
        is_method = _is_whole_method(content) or bool(inherits)
        self.items.append(Document(content, path, is_method, bool(bases)))

    def _add_grid(self, content: dict[str, Any], source: object) -> None:
        if len(content) > 1 or not isinstance(content["grid"], dict):
            raise UserError(f"{source} should hold only `grid:` with its axes, or only options.")
        if twice := sorted(map(str, self.grid.keys() & content["grid"].keys())):
            raise UserError(f"{source}: an earlier grid has the axis {twice[0]} too. Rename one.")
        self.grid |= content["grid"]
        self.grid_name = Path(str(source)).name


def _is_whole_method(content: dict[str, Any]) -> bool:
    return all(
        isinstance(part, dict) and "class_path" in part and "prior_init_args" not in part
        for part in map(content.get, ("model", "data"))
    )

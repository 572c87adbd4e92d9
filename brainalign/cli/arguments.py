"""What must happen to a command line before jsonargparse sees it, and to its complaints after."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace

from brainalign.errors import UserError, suggestion
from brainalign.presets import find_config
from brainalign.registry import option_parameters, plugins
from brainalign.runs.folder import RunFolder
from brainalign.yaml_files import read_options


class Arguments:
    """A command line with its presets found, and the plug-ins that it and its files name."""

    def __init__(self, words: list[str]) -> None:
        self.words: list[str] = []
        self.plugins: list[str] = []
        self.files: list[Path] = []
        # The files that are whole methods, as opposed to overlays.
        self.methods: list[Path] = []
        self.grid: dict[str, Any] = {}
        # The dotted names of the options on the command line itself.
        self.options = [option_name(word) for word, _ in _pairs(words) if word.startswith("--")]
        self._grid_files: list[Path] = []
        self._typed = words
        for option, value in _pairs(words):
            if option in ("-c", "--config"):
                self._add_file(find_config(_required(option, value)))
            elif option in ("--plugins", "--plugins+"):
                name = _required(option, value)
                self._add_plugins(name.strip("[]").split(",") if name.startswith("[") else name)
            elif value == "null" and option.replace(".init_args", "").count(".") > 1:
                # Below the second level, jsonargparse would pass null on as the text "None".
                owner, _, name = option.rpartition(".")
                owner = owner.removesuffix(".init_args")
                self.words.append(f"{owner}={json.dumps({'init_args': {name: None}})}")
            else:
                self.words += [option] if value is None else [option, value]

    def parse(self, parser: ArgumentParser) -> Namespace:
        if self._grid_files:
            raise UserError(
                f"{self._grid_files[0].name} is a grid. Run it with `brainalign study`."
            )
        try:
            return parser.parse_args(self.words)
        except argparse.ArgumentError as error:
            raise UserError(self._explain(str(error), parser)) from error

    def without_grid(self) -> list[str]:
        """The command line as typed, less its grid files."""
        return self._without(self._grid_files)

    def followed_by(self, later: "Arguments") -> list[str]:
        """Both command lines. A later method replaces ours, beneath our overlays and options."""
        if not later.methods:
            return self._typed + later._typed
        methods = [f"--config={path}" for path in later.methods]
        return methods + self._without(self.methods) + later._without(later.methods)

    def _without(self, files: list[Path]) -> list[str]:
        return [
            word
            for option, value in _pairs(self._typed)
            if option not in ("-c", "--config") or find_config(str(value)) not in files
            for word in ([option] if value is None else [f"{option}={value}"])
        ]

    def _add_file(self, path: Path) -> None:
        text, content = read_options(path)
        self.files.append(path)
        if "grid" in content:
            if len(content) > 1 or not isinstance(content["grid"], dict):
                raise UserError(f"{path} should hold only `grid:` with its axes, or only options.")
            if twice := sorted(map(str, self.grid.keys() & content["grid"].keys())):
                raise UserError(f"{path}: an earlier grid has the axis {twice[0]} too. Rename one.")
            self._grid_files.append(path)
            self.grid |= content["grid"]
            return
        if path.name == "config.yaml" and (stored := RunFolder(path.parent)).started:
            content = stored.config()
            text = yaml.safe_dump(content, sort_keys=False)
        if blank := [name for name in ("model", "data") if content.get(name, "") is None]:
            raise UserError(f"{path}: nothing stands under {blank[0]}. Fill it in, or take it out.")
        self._add_plugins(content.get("plugins"))
        parts = [content.get(name) for name in ("model", "data")]
        if all(
            isinstance(part, dict) and "class_path" in part and "prior_init_args" not in part
            for part in parts
        ):
            self.methods.append(path)
        # As ASCII text, because jsonargparse would go by the machine's locale.
        escaped = yaml.serialize_all(list(yaml.compose_all(text, yaml.SafeLoader)))
        self.words.append(f"--config={escaped}")

    def _add_plugins(self, names: Any) -> None:
        for name in names if isinstance(names, list) else [names] if names else []:
            if (name := str(name).strip(" '\"")) not in self.plugins:
                self.plugins.append(name)

    def _names_a_method(self) -> bool:
        named = {key for path in self.files for key in read_options(path)[1]}
        return bool(self.methods) or {"model", "data"} <= {*named, *self.options}

    def _run_config(self) -> Path:
        """That of the run which the command line points to."""
        typed = dict(_pairs(self._typed))
        folders = Path(typed.get("--ckpt_path") or "").parent.parent, typed.get("--run_dir") or ""
        started = (Path(folder) for folder in folders if Path(folder, "run.json").is_file())
        return next(started, Path("RUN_DIR")) / "config.yaml"

    def _explain(self, message: str, parser: ArgumentParser) -> str:
        """The innermost cause in jsonargparse's report, with the option as users type it."""
        keys = re.findall(r'Parser key "([^"]+)"', message)
        owners = [path.rpartition(".")[2] for path in re.findall(r"class_path '(.+?)'", message)]
        option = "--" + ".".join(keys)
        if re.search(r"required|is abstract", message) and not self._names_a_method():
            return (
                "No method is chosen. Start with --config hyfi.yaml; `brainalign list` has more.\n"
                f"For a trained model, start with its run's: --config {self._run_config()}"
            )
        if match := re.search(r"Expected a dot import path string: (.+)", message):
            return (
                f"{option}: there is no such plug-in as {match[1]}. "
                f"{suggestion(match[1], plugins(_kind_of(keys[-1])))}\n"
                "`brainalign list` shows them all, and --plugins FILE adds your own."
            )
        if match := re.search(
            r"'([^']+)' is not accepted|unrecognized arguments: -*([^\s=]+)", message
        ):
            name = (match[1] or match[2]).replace("init_args.", "")
            known = _plugin_options(keys[-1], owners) if keys else _options_of(parser)
            return f"There is no option --{'.'.join([*keys, name])}. {suggestion(name, known)}"
        causes = [
            line.strip(" -")
            for line in message.splitlines()
            if line.strip() and not re.search(_SCAFFOLDING, line)
        ]
        cause = re.sub(r"<class '(\w+)'>", r"\1", "; ".join(dict.fromkeys(causes)))
        hint = " Write a list as '[1, 2]'." if re.search("Expected a (list|tuple)", cause) else ""
        return f"{option + ': ' if keys else ''}{cause.rstrip('.')[:400]}.{hint}"


_SCAFFOLDING = (
    r"Parser key .*:$|Union subtypes|Subtypes:|Errors:|Problem with given|'NoneType'>$"
    r"|Given value type|NestedArg|Namespace|Given value: \{|Expected a path but"
)


def option_name(word: str) -> str:
    """`model.encoder.dropout`, of `--model.init_args.encoder.dropout=0`."""
    return word.partition("=")[0].strip("-+").replace(".init_args", "")


def _pairs(words: list[str]) -> Iterator[tuple[str, str | None]]:
    """Each option with its value, whether they came as `--a b` or `--a=b`."""
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if re.match(r"--print_config|--[^=]*\.help", word) or not word.startswith("-"):
            yield word, None
        elif "=" in word:
            option, _, value = word.partition("=")
            yield option, value
        else:
            yield word, rest.pop(0) if rest and not rest[0].startswith("--") else None


def _required(option: str, value: str | None) -> str:
    if not value:
        raise UserError(f"{option} needs a value.")
    return value


def _kind_of(key: str) -> str | None:
    """The kind of plug-in that an option such as `views` or `image_projector` takes."""
    kinds = {cls.kind for cls in plugins().values()}
    return next((kind for kind in kinds if key.endswith((kind, f"{kind}s"))), None)


def _plugin_options(key: str, class_names: list[str]) -> list[str]:
    """The options of the class that was named for `key`, or else of its whole kind."""
    candidates = plugins(_kind_of(key))
    named = [candidates[name] for name in class_names[-1:] if name in candidates]
    return [option for cls in named or candidates.values() for option in option_parameters(cls)]


def _options_of(parser: ArgumentParser) -> list[str]:
    return [*parser.get_defaults().keys(), "config", "model", "data"]

"""Find presets and configuration files, and read them strictly and within bounds."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from brainalign.errors import UserError, suggestion

_PACKAGE = Path(__file__).parents[1]


@cache
def presets() -> dict[str, Path]:
    # A wheel has them inside the package, and a checkout beside it.
    folder = next(filter(Path.is_dir, (_PACKAGE / "configs", _PACKAGE.parent / "configs")))
    return {path.name: path for path in sorted(folder.rglob("*.yaml"))}


def find_config(name: str, extended_by: Path | None = None) -> Path:
    """The file at that path, or beside the file that extends it. Else the preset of that name."""
    path = (extended_by.parent if extended_by else Path()) / Path(name).expanduser()
    if path.is_file() and not (extended_by and path.samefile(extended_by)):
        return path
    if name not in presets():
        asker = f"{extended_by}: extends" if extended_by else "--config"
        hint = suggestion(path.name, presets())
        raise UserError(f"{asker}: {path} is neither a file nor a preset. {hint}")
    return presets()[name]


# Anchors that name each other grow tenfold with each line, once they are written out.
MAX_VALUES = 100_000


class _StrictLoader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        waiting, count = [node], 0
        while waiting:
            if isinstance(part := waiting.pop(), yaml.CollectionNode):
                is_mapping = isinstance(part, yaml.MappingNode)
                waiting += (
                    [each for pair in part.value for each in pair] if is_mapping else part.value
                )
                if (count := count + len(part.value)) > MAX_VALUES:
                    raise OverflowError
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """YAML's own rule, that the last of two equal keys wins, would drop options unseen."""
        names = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in names[:position]:
                raise yaml.YAMLError(
                    f"{key.value} is given again in line {key.start_mark.line + 1}"
                )
        return super().construct_mapping(node, deep)


def read_options(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_text(encoding="utf-8-sig"), _StrictLoader)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('"<unicode string>", ', "").split())
        raise UserError(f"{path} is not valid YAML: {cause}") from error
    except (OverflowError, RecursionError):
        raise UserError(
            f"{path} is nested too deeply, or has over {MAX_VALUES:,} values once its anchors are "
            "written out.\nLook for anchors that repeat each other."
        ) from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no options. Write them as `name: value`.")
    return content

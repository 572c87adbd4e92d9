"""Read configuration files, strictly and within bounds."""

from pathlib import Path
from typing import Any

import yaml

from brainalign.errors import UserError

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

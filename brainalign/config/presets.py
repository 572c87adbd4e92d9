"""The YAML files that ship with the package."""

from functools import cache
from pathlib import Path

from brainalign.errors import UserError, suggestion

_PACKAGE = Path(__file__).parents[1]


@cache
def presets() -> dict[str, Path]:
    # A wheel has them inside the package, and a checkout beside it.
    folder = (
        _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    )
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

"""The YAML files that ship with the package."""

from pathlib import Path

from brainalign.errors import UserError, suggestion

_PACKAGE = Path(__file__).parent


def presets() -> dict[str, Path]:
    # A wheel has them inside the package, and a checkout beside it.
    folder = (
        _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    )
    return {path.name: path for path in sorted(folder.rglob("*.yaml"))}


def find_config(name: str) -> Path:
    """The file at that path if there is one, else the preset of that name."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if name not in presets():
        raise UserError(
            f"--config: {name} is neither a file nor a preset. {suggestion(path.name, presets())}"
        )
    return presets()[name]

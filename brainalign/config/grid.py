"""A grid of options, and the variants that it spans."""

import math
import re
from dataclasses import dataclass
from itertools import product
from typing import Any

from brainalign.config.values import as_text
from brainalign.errors import UserError

MAX_VARIANTS = 1000
_RESERVED = ("run_dir", "seed_everything", "data.subjects", "data.test_subjects", "ckpt_path")
_COLUMNS = (
    "subject",
    "seed",
    "top1",
    "top5",
    "simulated",
    "transductive",
    "caveats",
    "run",
    "pairwise",
    "mrr",
    "p_value",
    *("val_top1", "val_top5", "val_pairwise", "val_mrr"),
)


@dataclass(frozen=True)
class Variant:
    """One point of a grid: its label on each axis, and the options that make it."""

    labels: dict[str, str]
    options: list[tuple[str, Any]]


def variants(grid: dict[str, Any]) -> list[Variant]:
    """An axis is `option: [values]`, or `name: {label: {option: value}}`."""
    axes = {str(name): _choices(str(name), values) for name, values in grid.items()}
    if math.prod(map(len, axes.values())) > MAX_VARIANTS:
        raise UserError(f"The grid has over {MAX_VARIANTS:,} variants. Split it.")
    _check_apart(axes)
    return [
        Variant(
            dict(zip(axes, labels, strict=True)),
            [
                pair
                for axis, label in zip(axes.values(), labels, strict=True)
                for pair in axis[label].items()
            ],
        )
        for labels in product(*axes.values())
    ]


def folder_name(number: int, variant: Variant) -> str:
    """Name a variant's folder by its number and its labels."""
    label = re.sub(r"[^A-Za-z0-9.]+", "-", "_".join(variant.labels.values()))[:60].strip("-.")
    return f"{number:03d}_{label}".rstrip("_")


def _check_apart(axes: dict[str, dict[str, dict[str, Any]]]) -> None:
    """The later of two axes that set one option would win, and the other's labels be untrue."""
    setters: dict[str, str] = {}
    for name, choices in axes.items():
        options = {option for chosen in choices.values() for option in chosen}
        for option in sorted(options - {"config", "plugins"}):
            if not option.endswith("+") and setters.setdefault(option, name) != name:
                raise UserError(
                    f"grid: {setters[option]} and {name} both set --{option}. Keep one."
                )


def _choices(name: str, values: Any) -> dict[str, dict[str, Any]]:
    """Return the options of each label on one axis."""
    if name in _COLUMNS or name.startswith(("_", "top1_", "top5_")):
        raise UserError(f"grid: {name} is a column of the results, and cannot name an axis.")
    if isinstance(values, list) and values:
        return {as_text(value): _checked({name: value}) for value in values}
    if (
        isinstance(values, dict)
        and values
        and all(isinstance(v, dict | None) for v in values.values())
    ):
        return {as_text(label): _checked(options or {}) for label, options in values.items()}
    raise UserError(
        f"grid: {name} needs a list of values, or labels that each have `option: value` pairs."
    )


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    if reserved := [option for option in options if option in _RESERVED]:
        raise UserError(
            f"grid: the study itself sets {reserved[0]}. Use --seeds or --data.subjects."
        )
    return {str(option): value for option, value in options.items()}

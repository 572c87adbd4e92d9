"""Tables of trials, as people save and type them."""

import re
import unicodedata
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

from brainalign.errors import UserError, listing, reading

MAX_BYTES = 50_000_000


def read_table(path: Path) -> pd.DataFrame:
    """A CSV or TSV file as text, without its blank rows. The index counts the rows from 1."""
    with reading(path, "a table", remedy="Save it as CSV or TSV in UTF-8, with the header first."):
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is over {MAX_BYTES // 10**6} MB, the limit for a table.")
        cells = pd.read_csv(
            StringIO(path.read_text(encoding="utf-8-sig").lstrip("\n")),
            sep=None,
            engine="python",
            header=None,
            dtype=str,
            keep_default_na=False,
            skipinitialspace=True,
        ).fillna("")
        cells = cells[cells.map(str.strip).ne("").any(axis=1)]
        return cells[1:].set_axis(cells.iloc[0], axis=1).set_axis(range(1, len(cells)))


def column_name(header: object) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", str(header)).strip().casefold())


def tidy_columns(table: pd.DataFrame, path: Path, required: tuple[str, ...]) -> pd.DataFrame:
    """The table with its headers in lower case and underscores."""
    table = table.rename(columns=column_name)
    for name in required:
        if name not in table:
            raise UserError(
                f"{path} has no column named {name}. Its header has: "
                f"{listing(table.columns, limit=12) or 'nothing'}."
            )
    return table


def cells(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """A column as trimmed text, empty where it has no value."""
    if list(table.columns).count(column) > 1:
        raise UserError(f"{path} has more than one column named {column}.")
    values = table[column].astype("string").fillna("").str.strip()
    return values.mask(values.str.casefold().isin(["n/a", "na", "nan", "#n/a"]), "")


def text_column(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    values = cells(table, column, path)
    if len(blank := values.index[values == ""]):
        raise UserError(
            f"{path}: the column {column} is empty in row {listing(blank)}.\n"
            "Fill it in, or drop those trials."
        )
    return values


def number_column(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """The decimal mark may be a point or a comma."""
    typed = text_column(table, column, path)
    with_comma, with_point = (typed[typed.str.contains(mark, regex=False)] for mark in ",.")
    if len(with_comma) and len(with_point):
        raise UserError(
            f"{path}: {column} has both commas (row {with_comma.index[0]}) and points (row "
            f"{with_point.index[0]}). Use one decimal mark, and no thousands separator."
        )
    numbers = pd.to_numeric(typed.str.replace(",", ".").astype(object), "coerce").astype(float)
    if len(wrong := typed[~np.isfinite(numbers)]):
        raise UserError(
            f"{path}: {column} is {wrong.iloc[0]!r} in row {wrong.index[0]}. "
            "Write a plain number, such as 1234.5."
        )
    return numbers

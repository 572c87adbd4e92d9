"""Keep users' names as text in each format that we write."""

import re
from io import BytesIO
from pathlib import Path

import pandas as pd

from brainalign._utils.files import atomic_file
from brainalign.errors import reading

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as part of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


def one_line(text: str) -> str:
    """Return text on one line, without the control characters that a terminal would obey."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", one_line(text))


def latex(text: str) -> str:
    return one_line(text).translate(str.maketrans(_LATEX))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with atomic_file(path) as file:
        safe = table.rename(columns=_not_a_formula)
        for at, kind in enumerate(safe.dtypes):
            if not pd.api.types.is_numeric_dtype(kind):
                safe.isetitem(at, safe.iloc[:, at].map(_not_a_formula))
        safe.to_csv(file, index=False)


def read_own_table(path: Path, remedy: str | None = None) -> pd.DataFrame:
    """A CSV file that we wrote, as text. pandas would read on through zeros, or up to a cut."""
    with reading(path, "a table", remedy):
        content = path.read_bytes()
        if b"\0" in content or not content.endswith(b"\n"):
            raise EOFError("it is cut short, or has zeros in it")
        return pd.read_csv(BytesIO(content), dtype=str, keep_default_na=False)


def as_written(cell: str) -> str:
    """Take off the apostrophe that `write_csv` puts before what looks like a formula."""
    return cell[1:] if cell.startswith("'") and _not_a_formula(cell[1:]) == cell else cell


def _not_a_formula(value: object) -> object:
    """A spreadsheet would run a label such as `=1+1`."""
    is_formula = isinstance(value, str) and re.match(r"\s*[=+@-]", value)
    return f"'{value}" if is_formula and pd.isna(pd.to_numeric(value, "coerce")) else value

"""Tables of trials, as people save and type them."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from io import StringIO
from itertools import islice
from pathlib import Path
from statistics import median_low

import numpy as np
import pandas as pd
import webencodings

from brainalign.errors import UserError, listing, reading

MAX_BYTES = 50_000_000
SUFFIXES = (".tsv", ".csv", ".xlsx")
_DELIMITERS = "\t,;| "
_MOST_TITLE_ROWS = 20
_GROUPED_DIGITS = r"-?[1-9]\d{0,2}([.,]\d{3})+"

Cells = list[list[str]]


def read_table(path: Path, expected: Collection[str] = ()) -> pd.DataFrame:
    """A CSV, TSV or Excel file as text, without its blank rows. The index counts the rows from 1.

    The header is the row that names most of the `expected` columns, and else the first.
    """
    remedy = "Save it as CSV or TSV in UTF-8, or as .xlsx."
    with reading(path, "a table", remedy):
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is over {MAX_BYTES // 10**6} MB, the limit for a table.")
        read = _sheet if path.suffix.lower() == ".xlsx" else _text
        rows = _filled(read(path, expected))
        if not rows:
            raise ValueError("it is empty")
    header, *rows = rows[_header_row(rows, expected)[1] :]
    # Logs that were pasted together repeat their header.
    rows = [row for row in rows if row != header]
    for number, row in enumerate(rows, start=1):
        if any(cell.strip() for cell in row[len(header) :]):
            raise UserError(
                f"{path}: row {number} has more cells than the header. Put quotes around any "
                "cell that holds the separator."
            )
    rows = [(row + [""] * len(header))[: len(header)] for row in rows]
    return pd.DataFrame(rows, range(1, len(rows) + 1), header, dtype=str)


def _text(path: Path, expected: Collection[str]) -> Cells:
    # A letter of another encoding matters only in a column that is used, where `cells` refuses it.
    text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="replace")
    # Excel's own first line, which names the separator.
    text = re.sub(r'\A"?sep=."?\s*\n', "", text)

    lines = StringIO(text + "\n\n", newline="").readlines()

    def rows(delimiter: str) -> Iterable[list[str]]:
        return _records(lines, delimiter)

    def fit(delimiter: str) -> tuple[int, bool, int]:
        top = _filled(islice(rows(delimiter), 3 * _MOST_TITLE_ROWS)) or [[]]
        n_expected, at = _header_row(top, expected)
        # Spaces separate only where nothing else does, since names have spaces in them.
        return n_expected, delimiter != " " and len(top[at]) > 1, len(top[at]) * (delimiter != " ")

    return list(_records(lines, max(_DELIMITERS, key=fit), path))


def _records(lines: list[str], delimiter: str, path: Path | None = None) -> Iterator[list[str]]:
    """Split lines into rows of cells, in such a way that no stray quote swallows any row.

    A TSV file's stray quote is text. A CSV file's is refused, if its `path` is given.
    """
    n_delimiters, at = median_low(line.count(delimiter) for line in lines[:-2] or lines), 0
    # In prose a space follows each comma, which tells it from a separator in most files.
    is_spaced = median_low(line.count(f"{delimiter} ") for line in lines) >= n_delimiters
    separator = re.compile(re.escape(delimiter) + ("" if is_spaced else "(?! )"))
    while at < len(lines):
        rest = (lines[number] for number in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True)
        try:
            row, taken = next(reader), lines[at : at + reader.line_num]
        except csv.Error:
            row, taken = [], lines[at:]
        is_stray = len(taken) > 1 and (
            at + len(taken) == len(lines) or _holds_rows(row, separator, n_delimiters)
        )
        plain = lines[at].rstrip("\r\n").split(delimiter)
        if delimiter == "\t" and (is_stray or (len(taken) == 1 and len(plain) == n_delimiters + 1)):
            row, taken = list(map(_unquoted, plain)), taken[:1]
        elif is_stray and path:
            raise UserError(
                f"{path}: a quote in line {at + 1} is never closed in its row.\nClose or remove it."
            )
        yield row
        at += len(taken)


def _holds_rows(row: list[str], separator: re.Pattern[str], n_delimiters: int) -> bool:
    """Tell whether a cell of several lines has the separators that lead up to its own column."""
    return any(
        len(cell.splitlines(keepends=True)) + cell.endswith(("\n", "\r")) > 1
        and len(separator.findall(cell)) >= (min(column, n_delimiters) or n_delimiters)
        for column, cell in enumerate(row)
    )


def _unquoted(cell: str) -> str:
    quoted = re.fullmatch(r' *"((?:[^"]|"")*)" *', cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _sheet(path: Path, expected: Collection[str]) -> Cells:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False)
    cells = {name: _filled(sheet.fillna("").to_numpy().tolist()) for name, sheet in sheets.items()}
    fits = {name: _header_row(rows, expected)[0] for name, rows in cells.items() if rows}
    best = [name for name in fits if fits[name] == max(fits.values())]
    if len(best) > 1:
        raise UserError(f"{path} has several sheets that may be meant: {listing(best)}. Keep one.")
    return cells[best[0]] if best else []


def _filled(rows: Iterable[list[str]]) -> Cells:
    return [row for row in rows if any(cell.strip() for cell in row)]


def _header_row(rows: Cells, expected: Collection[str]) -> tuple[int, int]:
    """How many of the expected columns the header names, and where it is."""
    counts = [len({*map(column_name, row)} & {*expected}) for row in rows[:_MOST_TITLE_ROWS]]
    return max(counts), counts.index(max(counts))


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
    values = table[column]
    # pandas makes decimals of whole numbers as soon as one cell is blank.
    if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all() and values.abs().max() < 2**53:
        values = values.astype("Int64")
    values = values.astype("string").fillna("").str.normalize("NFC").str.strip()
    if len(garbled := values[values.str.contains("\ufffd", regex=False)]):
        raise UserError(
            f"{path}: {column} has a letter that is not in UTF-8, in row {garbled.index[0]}.\n"
            "Save it as CSV UTF-8, or as .xlsx."
        )
    # Fixed-width exports pad with NULs.
    values = values.str.strip("\0")
    return values.mask(values.str.casefold().isin(["n/a", "na", "nan", "#n/a"]), "")


def keywords(typed: pd.Series) -> pd.Series:
    return typed.str.normalize("NFKC").str.casefold().str.rstrip(".")


def without_grouping(typed: pd.Series) -> pd.Series:
    """For counts, in which `1,500` is fifteen hundred if every mark stands before three digits."""
    marked = typed[typed.str.contains("[.,]")]
    grouped = marked.str.fullmatch(_GROUPED_DIGITS).all()
    return typed.str.replace("[.,]", "", regex=True) if grouped else typed


def text_column(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    values = cells(table, column, path)
    if len(blank := values.index[values == ""]):
        raise UserError(
            f"{path}: the column {column} is empty in row {listing(blank)}.\n"
            "Fill it in, or drop those trials."
        )
    return values


def as_numbers(typed: pd.Series) -> pd.Series:
    """NaN where a cell is no number."""
    plain = typed.str.normalize("NFKC").str.replace(r"(?<=\d)[ '](?=\d{3}\b)", "", regex=True)
    plain = plain.str.replace(",", ".").str.replace("\u2212", "-")
    return pd.to_numeric(plain.astype(object), "coerce").astype(float)


def number_column(table: pd.DataFrame, column: str, path: Path) -> pd.Series:
    """The decimal mark may be a point or a comma."""
    typed = text_column(table, column, path)
    with_comma, with_point = (typed[typed.str.contains(mark, regex=False)] for mark in ",.")
    if len(with_comma) and len(with_point):
        raise UserError(
            f"{path}: {column} has both commas (row {with_comma.index[0]}) and points (row "
            f"{with_point.index[0]}). Use one decimal mark, and no thousands separator."
        )
    numbers = as_numbers(typed)
    is_in_order = numbers.is_monotonic_increasing
    if not is_in_order and as_numbers(without_grouping(typed)).is_monotonic_increasing:
        marked = pd.concat([with_comma, with_point])
        raise UserError(
            f"{path}: {column} is {marked.iloc[0]!r} in row {marked.index[0]}, which may be a "
            "decimal or a thousands separator. Write it without the latter."
        )
    if len(wrong := typed[~np.isfinite(numbers)]):
        raise UserError(
            f"{path}: {column} is {wrong.iloc[0]!r} in row {wrong.index[0]}. "
            "Write a plain number, such as 1234.5."
        )
    return numbers

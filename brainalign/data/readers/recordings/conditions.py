"""Conditions on a table's rows, such as `istarget == 0`. They are matched, never evaluated."""

import operator
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from brainalign.data.readers.tables import as_numbers, cells, column_name, tidy_columns
from brainalign.errors import UserError

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FORM = re.compile(r"\s*([^<>=!]+?)\s*(==|!=|<=|>=|<|>|=|\snot in\s|\sin\s)\s*([^<>=]+?)\s*")
_PADDED = r"0\d"
_SAME = {"true": "1", "false": "0", "n/a": ""}


@dataclass(frozen=True)
class Condition:
    column: str
    relation: str
    values: tuple[str, ...]

    @staticmethod
    def is_one(text: str) -> bool:
        return bool(re.search(r"[<>=]|\sin\s+[\[(]", text))

    @classmethod
    def all_in(cls, text: str, option: str) -> list["Condition"]:
        """Those that `text` joins by `and`."""
        found = []
        for part in re.split(r"\s+and\s+", text):
            if not (match := _FORM.fullmatch(part)):
                raise UserError(
                    f"--data.{option}: {part!r} is no condition. Write 'istarget == 0', "
                    "'number <= 200', 'kind in [a, b]' or 'image != *fixation*', joined by and."
                )
            relation = match[2].strip()
            values = match[3].strip("[]()").split(",") if "in" in relation else [match[3]]
            condition = cls(column_name(match[1]), relation, tuple(v.strip(" '\"") for v in values))
            if relation in _ORDERS and as_numbers(pd.Series(condition.values)).isna().any():
                raise UserError(f"--data.{option}: {part!r} must compare with a number.")
            found.append(condition)
        return found

    def holds(self, table: pd.DataFrame, path: Path) -> pd.Series:
        """For each row. Text matches in any case, and `*` in a value stands for anything."""
        typed = _plain(cells(tidy_columns(table, path, (self.column,)), self.column, path))
        values = _plain(pd.Series(self.values))
        numbers, wanted = as_numbers(typed), as_numbers(values)
        if self.relation in _ORDERS:
            if len(wrong := typed[numbers.isna() & (typed != "")]):
                raise UserError(
                    f"{path}: {self.column} is {wrong.iloc[0]!r} in row {wrong.index[0]}, which "
                    "cannot be compared with a number."
                )
            return _ORDERS[self.relation](numbers, wanted[0])
        matching = [cell for cell in typed.unique() if any(fnmatchcase(cell, v) for v in values)]
        # 1 is 1.0, and also 001 unless the column has both, which then are different labels.
        is_typed, is_padded = values.isin(typed), values.str.match(_PADDED)
        equal = typed.isin([*matching, *values]) | numbers.isin(wanted[~is_typed].dropna())
        equal |= numbers.isin(wanted[~is_padded].dropna()) & ~typed.str.match(_PADDED)
        return ~equal if self.relation in ("!=", "not in") else equal


def _plain(typed: pd.Series) -> pd.Series:
    return typed.str.casefold().replace(_SAME)

"""A table of trials, whose columns are known by their roles."""

import re
from pathlib import Path

import pandas as pd

from brainalign.data.names import concept_name, image_id, portable_path
from brainalign.data.readers.recordings.conditions import Condition
from brainalign.data.readers.recordings.finding import DataFile
from brainalign.data.readers.recordings.options import Reading
from brainalign.data.readers.tables import cells, column_name, keywords, text_column, tidy_columns
from brainalign.errors import UserError, listing

NOT_AMONG_ROWS, WITHOUT_IMAGE = "not among the chosen rows", "event without an image"
_SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class TrialTable:
    """A table whose columns are known by their roles, as `--data.columns` gives them.

    The task, session and run in the recording's name are columns too, unless it has its own.

    Attributes:
        rows: The cells, by the rows' numbers from 1.
        unused_rows: The numbers of those that `repeat_rows` had no use for.
    """

    def __init__(self, table: pd.DataFrame, path: Path, file: DataFile, reading: Reading) -> None:
        self.path, self._reading = path, reading
        self.rows = tidy_columns(table, path, ())
        self.unused_rows = self.rows.index[:0]
        self._header = list(self.rows.columns)
        session = file.session and file.session.removeprefix("ses-")
        named = {"task": file.task, "session": session, "run": file.run}
        self.rows = self.rows.assign(**{k: v for k, v in named.items() if v and k not in self.rows})

    @staticmethod
    def expected_columns(reading: Reading) -> set[str]:
        """Those by which a header is told from a title."""
        names = {"onset", "image", "stim_file", "split", "concept"}
        names |= {condition.column for condition in reading.conditions()}
        return names | {name for text in reading.columns.values() for name in _columns_in(text)}

    def has(self, role: str) -> bool:
        return all(name in self.rows for name in _columns_in(self._source(role)))

    def column(self, role: str) -> str:
        """The name of a role's column, which is made if it is a template or a condition."""
        source = self._source(role)
        if missing := [name for name in _columns_in(source) if name not in self.rows]:
            hint = (
                ""
                if role in self._reading.columns
                else (f"\nName the column that holds it: --data.columns '{{{role}: COLUMN}}'.")
            )
            raise UserError(
                f"{self.path} has no column named {missing[0]}. Its header has: "
                f"{listing(self._header, limit=24) or 'nothing'}.{hint}"
            )
        if Condition.is_one(source):
            holds = self._holds(Condition.all_in(source, "columns"))
            if role != "split":
                raise UserError(f"--data.columns: only split may be a condition, and not {role}.")
            self.rows[source] = holds.map({True: "test", False: "train"})
        elif "{" in source:
            self.rows[source] = self._filled_in(source)
        else:
            return column_name(source)
        return source

    def values(self, role: str) -> pd.Series:
        return cells(self.rows, self.column(role), self.path)

    def names_images(self) -> bool:
        return self.has("image") and bool((self.values("image") != "").any())

    def chosen(self) -> pd.Series:
        """Whether each row meets `--data.rows`."""
        return self._holds(self._reading.conditions())

    def is_named(self, role: str) -> bool:
        """Tell whether `--data.columns` gives a role its column."""
        return role in self._reading.columns

    def reasons(self, with_images: bool) -> pd.Series:
        """Say why each row is no trial, or give "" if it is one."""
        reasons = pd.Series("", self.rows.index, dtype=object)
        if with_images:
            reasons[self.values("image") == ""] = WITHOUT_IMAGE
        return reasons.where(self.chosen(), NOT_AMONG_ROWS)

    def repeat_rows(self, rows: list[int]) -> None:
        """Turn a list of what each code stands for into a row for each time that one was shown."""
        self.unused_rows = self.rows.index.difference(rows)
        self.rows = self.rows.loc[rows].set_axis(range(1, len(rows) + 1))

    def labels(self, rows: pd.Index) -> pd.DataFrame:
        """`path`, `image` (its id) and `file`, with `concept`, `category` and `split` if given."""

        def text(role: str) -> pd.Series:
            column = self.column(role)
            return text_column(self.rows.loc[rows], column, self.path).reset_index(drop=True)

        paths = text("image")
        portable = {path: str(portable_path(path)) for path in paths.unique()}
        ids = {path: image_id(path) for path in portable}
        labels = pd.DataFrame({"path": paths.map(portable), "image": paths.map(ids)}, dtype=object)
        labels["file"] = str(self.path)
        for role in "concept", "category", "split":
            is_usual = role != "category" and self.has(role)
            if role in self._reading.columns or (
                is_usual and (self.values(role)[rows] != "").any()
            ):
                labels[role] = text(role).map(concept_name)
        if "split" in labels:
            labels["split"] = keywords(labels["split"])
            if unknown := text("split")[~labels["split"].isin(_SPLIT_NAMES)].unique().tolist():
                raise UserError(
                    f"{self.path}: split must be train or test, not {listing(unknown)}.\n"
                    "Or say which rows are tested: --data.columns '{split: COLUMN == VALUE}'."
                )
            labels["split"] = labels["split"].map(_SPLIT_NAMES)
        return labels

    def _source(self, role: str) -> str:
        usual = "stim_file" if role == "image" and role not in self.rows else role
        return self._reading.columns.get(role, usual if usual in self.rows else role)

    def _holds(self, conditions: list[Condition]) -> pd.Series:
        holds = pd.Series(True, self.rows.index)
        for condition in conditions:
            holds &= condition.holds(self.rows, self.path).astype(bool)
        return holds

    def _filled_in(self, template: str) -> pd.Series:
        """Blank in the rows where any of its columns is."""
        text = pd.Series("", self.rows.index, dtype="string")
        whole = pd.Series(True, self.rows.index)
        for at, part in enumerate(_PLACEHOLDER.split(template)):
            values = cells(self.rows, column_name(part), self.path) if at % 2 else part
            text, whole = text + values, whole & (at % 2 == 0 or values != "")
        return text.where(whole, "")


def _columns_in(source: str) -> list[str]:
    if Condition.is_one(source):
        return [condition.column for condition in Condition.all_in(source, "columns")]
    return [column_name(name) for name in _PLACEHOLDER.findall(source) or [source]]

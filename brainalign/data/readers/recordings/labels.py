"""What a lab's table says about its trials: image, concept and split."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from brainalign.data.names import concept_name, concept_of, image_id, portable_path
from brainalign.data.readers.source import Split
from brainalign.data.readers.tables import (
    cells,
    number_column,
    read_table,
    text_column,
    tidy_columns,
)
from brainalign.data.splits import hold_out
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, listing

_SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}


def read_labels(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The columns `path`, `image` (its id) and `file`, with `concept` and `split` if given."""
    table = tidy_columns(table, path, ("image",))
    labels = pd.DataFrame({"path": text_column(table, "image", path).map(portable_path).map(str)})
    labels["image"] = labels["path"].map(image_id)
    labels["file"] = str(path)
    if _has_values(table, "concept", path):
        labels["concept"] = text_column(table, "concept", path).map(concept_name)
    if _has_values(table, "split", path):
        given = text_column(table, "split", path)
        labels["split"] = given.str.casefold().map(_SPLIT_NAMES)
        if unknown := given[labels["split"].isna()].unique().tolist():
            raise UserError(f"{path}: split must be train or test, not {listing(unknown)}.")
    return labels.reset_index(drop=True)


def _has_values(table: pd.DataFrame, column: str, path: Path) -> bool:
    return column in table and bool((cells(table, column, path) != "").any())


def read_events(path: Path) -> tuple[pd.DataFrame, int]:
    """The labels and `onset` of a table's images in time order, and a count of its other events."""
    table = tidy_columns(read_table(path), path, ("onset",))
    if "image" not in table:
        table = tidy_columns(table.rename(columns={"stim_file": "image"}), path, ("image",))
    trials = table[cells(table, "image", path) != ""]
    if trials.empty:
        raise UserError(f"{path} names no images.")
    labels = read_labels(trials, path).assign(onset=number_column(trials, "onset", path).to_numpy())
    return labels.sort_values("onset", ignore_index=True), len(table) - len(trials)


def complete_labels(tables: Sequence[pd.DataFrame], test_fraction: float, seed: int) -> None:
    """Add the concepts and the split where they are not given, alike for all subjects."""
    together = pd.concat(tables, ignore_index=True)
    for column in ("concept", "split"):
        if column in together and (lacking := together[column].isna()).any():
            raise UserError(
                f"{together['file'][lacking].iloc[0]} has no {column} column, but "
                f"{together['file'][~lacking].iloc[0]} has. Give it in all files or in none."
            )
    if "concept" not in together:
        folders = {image.rpartition("/")[0].casefold() for image in together["image"]}
        # Folders are concepts, unless they merely hold everything or one split.
        by_folder = len(folders) > (2 if "split" in together else 1)
        for table in (*tables, together):
            table["concept"] = table["image"].map(concept_of) if by_folder else table["image"]
    _check_one_each(together, "concept")
    if "split" not in together:
        held_out = hold_out(together["concept"], test_fraction, seed, "test_fraction")
        for table in tables:
            table["split"] = table["concept"].isin(held_out).map({True: "test", False: "train"})
    for table in tables:
        _check_one_each(table, "path")


def _check_one_each(labels: pd.DataFrame, column: str) -> None:
    pairs = labels.drop_duplicates(["image", column])
    clashes = pairs[pairs.duplicated("image", keep=False)]
    if len(clashes):
        first = clashes[clashes["image"] == clashes["image"].iloc[0]]
        raise UserError(
            f"{listing(first['file'].unique())}: the image {first['image'].iloc[0]} has more than "
            f"one {column}: {listing(first[column])}.\n"
            "An image is known by its folder and file name, so these must be unique."
        )


class LabImages(Stimuli):
    """Images at the paths that the tables give, relative to one of `folders`."""

    def __init__(self, tables: Sequence[pd.DataFrame], folders: Sequence[Path]) -> None:
        together = pd.concat(tables).drop_duplicates(["image", "path"])
        self._paths = together.groupby("image")["path"].agg(list).to_dict()
        self._folders = folders

    def file(self, image: str, split: Split) -> Path:
        found = {self._locate(path, image) for path in self._paths[image]}
        if len(found) > 1:
            raise UserError(
                f"The image {image} stands for several files: {listing(sorted(found))}.\n"
                "An image is known by its folder and file name, so these must be unique."
            )
        return found.pop()

    def _locate(self, path: str, image: str) -> Path:
        # By id too, since a path written on the stimulus computer means nothing here.
        names = (path, image, unicodedata.normalize("NFD", path))
        places = [folder / name for name in names for folder in self._folders]
        return next((place for place in places if place.is_file()), places[0])

"""The concepts and the image files of a lab's trials."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from brainalign.data.names import concept_of, name_key
from brainalign.data.readers.source import Side
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, listing


def complete_labels(tables: Sequence[pd.DataFrame]) -> tuple[list[str], bool]:
    """Add the concepts where they are not given, alike for all subjects.

    Returns notes on the labels, and whether each image had to be taken as a concept of its own.
    """
    notes, by_image = [], False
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
        by_image = not by_folder
    _check_one_each(together, "concept")
    if "category" in together:
        _check_one_each(together, "category")
        sizes = together.drop_duplicates("image")["category"].value_counts()
        notes.append(f"Images by category: {listing((f'{n:,} {c}' for c, n in sizes.items()), 8)}.")
    for table in tables:
        _check_one_each(table, "path")
    return notes, by_image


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
        self._paths: dict[str, list[str]] = {}
        for image, path in zip(together["image"].tolist(), together["path"].tolist(), strict=True):
            self._paths.setdefault(image, []).append(path)
        self._folders, self._listings = folders, dict[Path, dict[str, list[Path]]]()
        known = together.dropna(subset="category") if "category" in together else together[:0]
        self._categories = dict(zip(known["image"], known.get("category", []), strict=True))

    def categories(self) -> dict[str, str]:
        return self._categories

    def file(self, image: str, split: Side) -> Path:
        found = {self._locate(path, image) for path in self._paths[image]}
        if len(found) > 1:
            raise UserError(
                f"The image {image} stands for several files: {listing(sorted(found))}.\n"
                "An image is known by its folder and file name, so these must be unique."
            )
        return found.pop()

    def _locate(self, path: str, image: str) -> Path:
        # By id too, since a path written on the stimulus computer means nothing here.
        places = [(folder, name) for name in (path, image) for folder in self._folders]
        exact = (folder / name for folder, name in places)
        if found := next(filter(Path.is_file, exact), None):
            return found
        alike = (self._spelt_otherwise(folder, name) for folder, name in places)
        return next(filter(None, alike), self._folders[0] / path)

    def _spelt_otherwise(self, folder: Path, name: str) -> Path | None:
        """Find a file whose path differs only in its letters' case or their Unicode form."""
        found = [folder]
        for part in PurePosixPath(name).parts:
            found = [
                path for parent in found for path in self._listing(parent).get(name_key(part), ())
            ]
        if len(found := list(filter(Path.is_file, found))) > 1:
            raise UserError(
                f"The image {name} may be any of {listing(found)}.\nWrite it as it is spelt."
            )
        return found[0] if found else None

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            self._listings[folder] = {}
            for path in sorted(folder.glob("*")):
                self._listings[folder].setdefault(name_key(path.name), []).append(path)
        return self._listings[folder]

"""Alljoined-1.6M's preprocessed files, whose images are THINGS-EEG2's under numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from brainalign._utils.pickles import read_pickled_dict
from brainalign.data.names import concept_key, concept_name, concept_of, subject_id, subject_in
from brainalign.data.readers.reader import OpenFiles
from brainalign.data.readers.source import SIDES, Side, Source, Span, Trials
from brainalign.data.readers.tables import tidy_columns
from brainalign.data.readers.things.eeg2_images import BY_METADATA, METADATA, Eeg2Images
from brainalign.data.readers.things.layouts import ThingsReader, recognise
from brainalign.data.trials import trials_in_file
from brainalign.errors import UserError, reading
from brainalign.spec import Subject

TABLES = ("experiment_metadata_categories.parquet", "experiment_metadata.parquet")
FILES: dict[Side, str] = {
    "train": "preprocessed_eeg_training_flat.npy",
    "test": "preprocessed_eeg_test_flat.npy",
}
_FIRST_NUMBER: dict[Side, int] = {"train": 0, "test": 16_540}
_NUMBER = re.compile(r"(\d{5})\.\w+$")
# The column of each trial's row in its array, which lacks the dropped trials.
_ROW_IN_ARRAY = "_row_in_array"
_UNNAMED = f"There is no {METADATA}, so the images keep their numbers, and not THINGS-EEG2's ids."


class AlljoinedImages(Eeg2Images):
    """Alljoined's images, whose ids come from the tables that are read."""

    name = "alljoined"

    def __init__(self, root: Path, images: Path | None, responses: Path) -> None:
        super().__init__(root, images, responses)
        holders = (place for place in (self.home, *self.places) if place.is_dir())
        self._numbered = next(
            (place for place in holders if any(place.glob("[01][0-9][0-9][0-9][0-9].jpg"))), None
        )
        self.ids: dict[int, str] = {}
        self.category_of: dict[str, str] = {}

    def named(self, numbers: pd.Series, concepts: pd.Series, split: Side, path: Path) -> pd.Series:
        """The id of each trial's image. The table's concepts prove the numbering."""
        pairs = dict(zip(numbers, concepts.map(concept_name), strict=True))
        listed, first = self.orders(split).get(BY_METADATA), _FIRST_NUMBER[split]
        for number, concept in pairs.items():
            if listed is None:
                self.ids[number] = f"{concept}/{number:05d}.jpg"
            elif 0 <= number - first < len(listed):
                self.ids[number] = listed[number - first]
            else:
                raise UserError(
                    f"{path}: {METADATA} has no {split} image with the number {number}."
                )
        # A few names may be spelt otherwise.
        unlike = [n for n in pairs if concept_key(concept_of(self.ids[n])) != concept_key(pairs[n])]
        if 10 * len(unlike) > len(pairs):
            raise UserError(
                f"{path} calls image {unlike[0]} {pairs[unlike[0]]}, and {METADATA} calls it "
                f"{self.ids[unlike[0]]}.\nUse THINGS-EEG2's own {METADATA}."
            )
        return numbers.map(self.ids)

    def identify(self, path: str) -> str:
        number = _NUMBER.fullmatch(Path(path).name)
        return self.ids.get(int(number[1]), path) if number else super().identify(path)

    def file(self, image: str, split: Side) -> Path:
        if self._numbered:
            return self._numbered / f"{self._number_of[image]:05d}.jpg"
        if self.folders[split] is None:
            raise self.no_folder("of numbered images")
        return super().file(image, split)

    def places_of(self, images: Sequence[str], split: Side) -> object:
        return self._numbered, super().places_of(images, split)

    def check(self, images: Sequence[str], split: Side) -> None:
        self.files(images, split)

    def categories(self) -> dict[str, str]:
        return self.category_of

    @cached_property
    def _number_of(self) -> dict[str, int]:
        return {image: number for number, image in self.ids.items()}


class AlljoinedFiles(Source):
    """An array of single trials for each split, and a table with a row for each planned trial."""

    layout = "Alljoined"
    default_whitening: ClassVar = "none"
    keeps_test_images_apart = True

    def __init__(self, folder: Path, subject: Subject, images: AlljoinedImages) -> None:
        self._folder, self._is_named = folder, BY_METADATA in images.orders("train")
        self._path = next(
            (folder / name for name in TABLES if (folder / name).is_file()), folder / TABLES[0]
        )
        table = _read_table(self._path, subject)
        self._trials: dict[Side, pd.DataFrame] = {}
        for split in SIDES:
            rows = table[table["partition"] == f"stim_{split}"]
            numbers = rows["image_path"].astype(str).str.extract(_NUMBER, expand=False)
            if numbers.isna().any():
                raise UserError(f"{self._path}: an image_path does not end in five digits.")
            ids = images.named(
                numbers.astype(int), rows["category_name"].astype(str), split, self._path
            )
            self._trials[split] = pd.DataFrame({"image": ids, "dropped": rows["dropped"]})
            if "super_category" in rows:
                known = rows["super_category"].dropna().astype(str)
                images.category_of.update(zip(ids[known.index], known, strict=True))

    @classmethod
    def subject_at(cls, path: Path) -> Subject | None:
        return subject_in(path) if any((path / name).is_file() for name in FILES.values()) else None

    @property
    def files(self) -> list[Path]:
        return [*(self._folder / name for name in FILES.values()), self._path]

    def settings(self) -> Any:
        return [sorted(self._trials[split]["image"].unique()) for split in SIDES]

    def trials(self) -> pd.DataFrame:
        tables = []
        for split, planned in self._trials.items():
            is_dropped, images = planned["dropped"].to_numpy(), planned["image"].tolist()
            concept = {image: concept_of(image) for image in set(images)}
            columns = {
                "concept": [concept[image] for image in images],
                "split": split,
                "dropped": np.where(is_dropped, "by the data set's authors", "").astype(object),
                _ROW_IN_ARRAY: np.cumsum(~is_dropped) - 1,
            }
            tables.append(trials_in_file(f"{self._folder.name}/{FILES[split]}", images, **columns))
        return pd.concat(tables, ignore_index=True)

    def read(self, file: str, trials: pd.DataFrame, span: Span) -> Trials:
        path = self._folder.parent / file
        planned = self._trials["test" if path.name == FILES["test"] else "train"]
        images = planned["image"][~planned["dropped"]].tolist()
        stored = read_pickled_dict(path, ("preprocessed_eeg_data", "ch_names", "times"))
        with reading(path, "Alljoined's preprocessed trials"):
            eeg, channels = (
                np.asarray(stored["preprocessed_eeg_data"]),
                list(map(str, stored["ch_names"])),
            )
            times = np.asarray(stored["times"], np.float64)
        if eeg.shape != (len(images), len(channels), len(times)):
            raise UserError(
                f"{path} has the shape {eeg.shape}, for {len(channels)} channels, {len(times)} "
                f"times and the {len(images):,} trials that {self._path.name} keeps.\n"
                "They are paired row by row, so fetch both again."
            )
        notes, numbers = [] if self._is_named else [_UNNAMED], np.arange(len(images))
        whole = Trials(path, images, numbers, channels, times, eeg.__getitem__, notes=notes)
        if len(trials) < len(images):
            whole = whole.only(trials[_ROW_IN_ARRAY].to_numpy())
        return replace(whole, numbers=trials.index.to_numpy())


def _read_table(path: Path, subject: Subject) -> pd.DataFrame:
    with reading(path, "a Parquet table"):
        table = pd.read_parquet(path).reset_index(drop=True)
    table = tidy_columns(table, path, ("partition", "image_path", "category_name", "dropped"))
    if "subject" in table and table["subject"].nunique() > 1:
        table = table[table["subject"].map(subject_id) == subject]
    if not table["dropped"].isin([True, False]).all():
        raise UserError(f"{path}: dropped must be true or false in every row.")
    return table.astype({"dropped": bool})


class AlljoinedReader(ThingsReader):
    """Reads the authors' preprocessed files."""

    prewhitened = "mvnn"

    @cached_property
    def found(self) -> tuple[Any, dict[Subject, Path]]:
        return recognise(self.places.root, [AlljoinedFiles], "Alljoined", "alljoined")

    def open(self, subjects: list[Subject]) -> OpenFiles:
        _, folders = self.found
        images = AlljoinedImages(self.places.root, self.places.images, folders[subjects[0]].parent)
        return OpenFiles(
            {who: AlljoinedFiles(folders[who], who, images) for who in subjects}, images
        )

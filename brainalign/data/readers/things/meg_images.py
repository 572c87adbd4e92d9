"""The images of THINGS-MEG: in its trial tables, on disk, and in files without ids."""

import re
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import pandas as pd

from brainalign.data.names import image_id, portable_path
from brainalign.data.readers.source import SIDES, Side
from brainalign.data.readers.tables import number_column, read_table, text_column, tidy_columns
from brainalign.data.readers.things.images import ThingsImages, images_in
from brainalign.errors import UserError, listing

_ALL_IMAGES = "object_images"


class MegImages(ThingsImages):
    name = "things-meg"
    per_concept: ClassVar = {"train": 12, "test": 1}

    def identify(self, path: str) -> str:
        return meg_image_id(path)

    def in_order(self, paths: list[str]) -> list[str]:
        """Sorting un-numbered folders would put `camera1` before `camera_lens`, which is wrong."""
        distinct = list(dict.fromkeys(paths))
        if _numbered([image_id(path) for path in distinct]):
            return sorted(distinct, key=lambda path: image_id(path).split("/"))
        return distinct

    def file(self, image: str, split: Side) -> Path:
        if not self._files:
            raise self.no_folder(_ALL_IMAGES)
        return self._files.get(image, (self.find((_ALL_IMAGES,)) or self.home) / image)

    def orders(self, split: Side) -> dict[str, list[str]]:
        return self._orders[split]

    def numbered(self, split: Side, row: int, per_concept: int | None = None) -> str:
        if self._files:
            raise UserError(
                f"The responses have no image ids, and the folder names in {self.home} do not give "
                f"their order.\nPut sample_attributes_P1.csv (OpenNeuro ds004212) there."
            )
        return super().numbered(split, row, per_concept)

    @cached_property
    def _files(self) -> dict[str, Path]:
        folders = [*self.folders.values(), self.find((_ALL_IMAGES,))]
        return {
            meg_image_id(image): folder / image
            for folder in filter(None, folders if any(folders) else [self.home])
            for image in images_in(folder)
        }

    @cached_property
    def _orders(self) -> dict[Side, dict[str, list[str]]]:
        orders: dict[Side, dict[str, list[str]]] = {split: {} for split in SIDES}
        if table := next((p for p in self.nearby if p.match("sample_attributes_P*.csv")), None):
            labels = label_trials(read_table(table), table)
            for split in SIDES:
                orders[split][f"event-id order, from {table.name}"] = list(shown_in(labels, split))
        for split, folder in self.folders.items():
            if folder and _numbered(present := images_in(folder)):
                ids = [meg_image_id(image) for image in present]
                orders[split]["numbered folders, then sorted files"] = ids
        return orders


def _numbered(images: list[str]) -> bool:
    return bool(images) and all(re.match(r"\d+_", image) for image in images)


_CATCH, _REPEATED_CONCEPT = "catch", "test concept in training"


def meg_image_id(path: str) -> str:
    """Copies differ in their folders, but a THINGS file name is unique and has its concept."""
    name = portable_path(path).name
    return f"{name.rpartition('_')[0]}/{name}"


def label_trials(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Find each trial's `image`, `concept`, concept `number`, and `split` or reason to drop it."""
    table = tidy_columns(table, path, ("trial_type", "image_path", "things_category_nr"))
    kinds = text_column(table, "trial_type", path).str.casefold()
    if unknown := sorted(set(kinds) - {"exp", "test", "catch"}):
        raise UserError(f"{path}: trial_type must be exp, test or catch, not {listing(unknown)}.")
    shows_image = table[kinds != "catch"]
    images = text_column(shows_image, "image_path", path).map(meg_image_id)
    labels = pd.DataFrame(index=table.index).assign(
        image=images,
        concept=images.map(lambda image: image.partition("/")[0].casefold()),
        number=number_column(shows_image, "things_category_nr", path),
        split=kinds.map({"exp": "train", "test": "test", "catch": _CATCH}),
    )
    tested = labels["concept"].isin(labels["concept"][kinds == "test"])
    labels.loc[tested & (kinds == "exp"), "split"] = _REPEATED_CONCEPT
    return labels.reset_index(drop=True)


def shown_in(labels: pd.DataFrame, split: str) -> dict[str, str]:
    """Map images to concepts in event-id order, which is by concept number and then file name."""
    ordered = labels[labels["split"] == split].sort_values(["number", "image"])
    return dict(zip(ordered["image"], ordered["concept"], strict=True))

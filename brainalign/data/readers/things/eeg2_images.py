"""The images of THINGS-EEG2, and the order in which files without ids list them."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from brainalign._utils.pickles import read_pickled_dict
from brainalign.data.readers.source import IMAGE_FOLDERS, SIDES, Side
from brainalign.data.readers.things.images import ThingsImages, images_in
from brainalign.errors import UserError, reading

METADATA = "image_metadata.npy"
BY_METADATA, BY_LISTING = f"the order of {METADATA}", "sorted folders, then sorted files"


class Eeg2Images(ThingsImages):
    name = "things-eeg2"
    per_concept: ClassVar = {"train": 10, "test": 1}

    def file(self, image: str, split: Side) -> Path:
        folder = self.folders[split]
        if folder is None:
            raise self.no_folder(IMAGE_FOLDERS[split][0])
        return folder / image

    def places_of(self, images: Sequence[str], split: Side) -> object:
        return self.folders[split], images

    def check(self, images: Sequence[str], split: Side) -> None:
        """The ids lie deep in large files, so this goes by the official list."""
        present = set(self.orders(split).get(BY_LISTING, []))
        if not present:
            raise self.no_folder(IMAGE_FOLDERS[split][0])
        listed = self.orders(split).get(BY_METADATA, [])
        # A folder with nearly all of them is an unfinished copy, and not a chosen subset.
        if len(present.intersection(listed)) >= 0.9 * len(listed):
            try:
                super().check(listed, split)
            except UserError as error:
                raise UserError(
                    f"{error}\nIf they are left out on purpose, remove {METADATA}."
                ) from None

    def orders(self, split: Side) -> dict[str, list[str]]:
        return self._orders[split]

    @cached_property
    def _orders(self) -> dict[Side, dict[str, list[str]]]:
        metadata = next((path for path in self.places + self.nearby if path.name == METADATA), None)
        orders: dict[Side, dict[str, list[str]]] = {split: {} for split in SIDES}
        for split, known in orders.items():
            if metadata:
                known[BY_METADATA] = _listed(metadata, split)
            if (folder := self.folders[split]) and (present := images_in(folder)):
                known[BY_LISTING] = present
        return orders


def _listed(path: Path, split: Side) -> list[str]:
    keys = f"{split}_img_concepts", f"{split}_img_files"
    metadata = read_pickled_dict(path, keys)
    with reading(path, "THINGS-EEG2's list of images"):
        pairs = zip(*(metadata[key] for key in keys), strict=True)
        return [f"{concept}/{name}" for concept, name in pairs]

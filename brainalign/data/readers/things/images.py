"""What the two data sets' images have in common."""

import os
from pathlib import Path
from typing import ClassVar

from brainalign._utils.files import is_litter
from brainalign.data.readers.source import IMAGE_FOLDERS, SIDES, Side, entries
from brainalign.data.readers.things.layouts import surroundings
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError
from brainalign.vision.images import SUFFIXES


class ThingsImages(Stimuli):
    """Looks under `images` if given, else under `root` and beside the responses' folder."""

    name: ClassVar[str]
    per_concept: ClassVar[dict[Side, int]]

    def __init__(self, root: Path, images: Path | None, responses: Path) -> None:
        self.home = images or root
        self.nearby = surroundings(root, responses)
        self.places = [images, *entries(images, depth=3)] if images else self.nearby
        self.folders = {split: self.find(IMAGE_FOLDERS[split]) for split in SIDES}

    def in_order(self, paths: list[str]) -> list[str]:
        """The distinct paths that a data file names, in the data set's own order."""
        return sorted(set(paths), key=lambda path: self.identify(path).split("/"))

    def find(self, names: tuple[str, ...]) -> Path | None:
        return next((path for path in self.places if path.name in names), None)

    def numbered(self, split: Side, row: int, per_concept: int | None = None) -> str:
        """An id for an image that is known only by its position."""
        concept, number = divmod(row, per_concept or self.per_concept[split])
        return f"{split}_{concept + 1:05d}/{number + 1:03d}"

    def no_folder(self, folder: str) -> UserError:
        return UserError(
            f"{self.home} has no folder {folder}.\nFetch the images with `brainalign download "
            f"{self.name}`, name their folder with --data.images, or pass --data.features."
        )


def images_in(folder: Path) -> list[str]:
    """List each image as `concept/file`, sorted by folder and then by file."""
    concepts = (path for path in sorted(folder.glob("*")) if path.is_dir() and not is_litter(path))
    return [
        f"{concept.name}/{name}"
        for concept in concepts
        # As text, since making a Path of each takes longer than listing them.
        for name in sorted(os.listdir(concept))  # noqa: PTH208
        if name.lower().endswith(SUFFIXES) and not name.startswith(".")
    ]

"""The images of THINGS-EEG2, and the order in which files without ids list them."""

from functools import cached_property
from pathlib import Path

from brainalign.data.pickles import read_pickled_dict
from brainalign.data.search import IMAGE_FOLDERS, entries
from brainalign.data.source import SPLITS, Split
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, reading
from brainalign.files import is_litter
from brainalign.vision.images import SUFFIXES

_METADATA = "image_metadata.npy"


class ThingsImages(Stimuli):
    """Looks under `root`, or under `images` if given, and beside the responses' folder."""

    def __init__(self, root: Path, images: Path | None, responses: Path) -> None:
        self._home = images or root
        nearby = list(entries(root, depth=3))
        if responses == root:
            for path in entries(root.parent, depth=1):
                nearby += entries(path, 1) if path.name.lower().startswith("image_set") else [path]
        own = list(entries(images, depth=3)) if images else nearby
        # UBP's resized copies have been through JPEG twice, so they come last.
        own.sort(key=lambda path: "resize" in path.parent.name.lower())
        self._folders = {
            split: next((path for path in own if path.name in IMAGE_FOLDERS[split]), None)
            for split in SPLITS
        }
        self._metadata = next((path for path in own + nearby if path.name == _METADATA), None)

    def file(self, image: str, split: Split) -> Path:
        folder = self._folders[split]
        if folder is None:
            raise UserError(
                f"{self._home} has no folder {IMAGE_FOLDERS[split][0]}.\nUnpack the THINGS-EEG2 "
                "images there, name their folder with --data.images, or pass --data.features."
            )
        return folder / image

    def orders(self, split: Split) -> dict[str, list[str]]:
        return self._orders[split]

    @cached_property
    def _orders(self) -> dict[Split, dict[str, list[str]]]:
        orders: dict[Split, dict[str, list[str]]] = {split: {} for split in SPLITS}
        for split, known in orders.items():
            if self._metadata:
                known[f"the order of {_METADATA}"] = _listed(self._metadata, split)
            if folder := self._folders[split]:
                known["sorted folders, then sorted files"] = _on_disk(folder)
        return orders


def _listed(path: Path, split: Split) -> list[str]:
    keys = f"{split}_img_concepts", f"{split}_img_files"
    metadata = read_pickled_dict(path, keys)
    with reading(path, "THINGS-EEG2's list of images"):
        pairs = zip(*(metadata[key] for key in keys), strict=True)
        return [f"{concept}/{name}" for concept, name in pairs]


def _on_disk(folder: Path) -> list[str]:
    files = (path.relative_to(folder) for path in folder.glob("*/*"))
    return [
        "/".join(parts)
        for parts in sorted(
            file.parts
            for file in files
            if file.suffix.lower() in SUFFIXES and not (is_litter(file) or is_litter(file.parent))
        )
    ]

"""Recognise which copy of a THINGS data set a folder holds."""

from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from brainalign.data.readers.reader import Reader
from brainalign.data.readers.source import entries
from brainalign.errors import UserError, listing
from brainalign.spec import Subject


class Layout(Protocol):
    @classmethod
    def subject_at(cls, path: Path) -> Subject | None:
        """Whose data in this layout the file or folder is, if anyone's."""


Kind = TypeVar("Kind", bound=type[Layout])


class ThingsReader(Reader):
    """Reads a public data set that comes in one of a few fixed layouts."""

    @property
    @abstractmethod
    def found(self) -> tuple[Any, dict[Subject, Path]]:
        """The layout that the root holds, and where each subject is."""

    def find_subjects(self) -> list[Subject]:
        return list(self.found[1])


def recognise(
    root: Path, layouts: Iterable[Kind], title: str, name: str
) -> tuple[Kind, dict[Subject, Path]]:
    """The first of `layouts` that `root` holds, and where each subject is."""
    candidates = list(entries(root, depth=4))
    for layout in layouts:
        found = [(who, path) for path in candidates if (who := layout.subject_at(path)) is not None]
        homes = sorted({path.parent for _, path in found})
        if len(homes) > 1 or len(dict(found)) < len(found):
            copies = homes if len(homes) > 1 else [path for _, path in found]
            raise UserError(
                f"{root} holds several copies of {title}: {listing(copies)}.\n"
                "Point --data.root at a folder with only one."
            )
        if found:
            return layout, dict(found)
    raise UserError(
        f"There is no {title} in {root}.\n"
        f"Fetch it with `brainalign download {name}`, or name your copy with --data.root.\n"
        "For simulated data: brainalign fit --config hyfi.yaml --config demo.yaml"
    )


def surroundings(root: Path, responses: Path) -> list[Path]:
    """List what is under `root`, and also what is beside it if it is the responses' own folder."""
    nearby = list(entries(root, depth=3))
    if responses == root:
        for path in entries(root.parent, depth=1):
            nearby += entries(path, 1) if path.name.lower().startswith("image_set") else [path]
    # UBP's resized images have been through JPEG twice, so they come last.
    return sorted(nearby, key=lambda path: "resize" in path.parent.name.lower())

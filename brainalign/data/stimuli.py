"""Where a data set's images are."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from brainalign.data.names import image_id
from brainalign.data.readers.source import Side
from brainalign.errors import UserError, listing


class Stimuli(ABC):
    """Finds an image by its id."""

    @abstractmethod
    def file(self, image: str, split: Side) -> Path:
        """Return the path at which an image should be."""

    def files(self, images: Sequence[str], split: Side) -> list[Path]:
        """The images' files, which must all be there."""
        paths = [self.file(image, split) for image in images]
        if missing := [path for path in paths if not path.is_file()]:
            raise UserError(
                f"Missing images ({len(missing):,}): {listing(missing, limit=3)}.\n"
                "Restore them, name their folder with --data.images, or pass --data.features."
            )
        return paths

    def homes(self, images: Sequence[str], split: Side) -> dict[Side, list[str]]:
        """Group a side's images by the side that the data set keeps them on."""
        return {split: list(images)}

    def places_of(self, images: Sequence[str], split: Side) -> object:
        """Return a value that is equal for lists of images that are the same files."""
        return self.files(images, split)

    def check(self, images: Sequence[str], split: Side) -> None:
        """Refuse missing images before any signals are read, if they are known to be needed."""
        self.files(images, split)

    def categories(self) -> dict[str, str]:
        """Map each image to its category, if the data set has any."""
        return {}

    def identify(self, path: str) -> str:
        """The id of the image that a data file names."""
        return image_id(path)

    def orders(self, split: Side) -> dict[str, list[str]]:
        """The orders of ids that a file without ids may follow, likeliest first, by description."""
        return {}


class Rehoused(Stimuli):
    """A data set's images, some of which a fold has on another side than the data set does.

    Args:
        home_of: For each of those images, the side that the data set keeps it on.
    """

    def __init__(self, stimuli: Stimuli, home_of: Mapping[str, Side]) -> None:
        self._stimuli, self._home_of = stimuli, home_of

    def file(self, image: str, split: Side) -> Path:
        return self._stimuli.file(image, self._home_of.get(image, split))

    def homes(self, images: Sequence[str], split: Side) -> dict[Side, list[str]]:
        by_home: dict[Side, list[str]] = {}
        for image in images:
            by_home.setdefault(self._home_of.get(image, split), []).append(image)
        return by_home

    def categories(self) -> dict[str, str]:
        return self._stimuli.categories()

    def identify(self, path: str) -> str:
        return self._stimuli.identify(path)

    def orders(self, split: Side) -> dict[str, list[str]]:
        return self._stimuli.orders(split)

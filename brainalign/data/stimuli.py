"""Where a data set's images are."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from brainalign.data.names import image_id
from brainalign.data.readers.source import Split
from brainalign.errors import UserError, listing


class Stimuli(ABC):
    """Finds an image by its id."""

    @abstractmethod
    def file(self, image: str, split: Split) -> Path:
        """Where this image should be."""

    def files(self, images: Sequence[str], split: Split) -> list[Path]:
        """The images' files, which must all be there."""
        paths = [self.file(image, split) for image in images]
        if missing := [path for path in paths if not path.is_file()]:
            raise UserError(
                f"Missing images ({len(missing):,}): {listing(missing, limit=3)}.\n"
                "Restore them, name their folder with --data.images, or pass --data.features."
            )
        return paths

    def places_of(self, images: Sequence[str], split: Split) -> object:
        """Equal for images that are the same files."""
        return self.files(images, split)

    def check(self, images: Sequence[str], split: Split) -> None:
        """Before any signals are read: refuse if images that are known to be needed are missing."""
        self.files(images, split)

    def categories(self) -> dict[str, str]:
        """Each image's, if the data set says."""
        return {}

    def identify(self, path: str) -> str:
        """The id of the image that a data file names."""
        return image_id(path)

    def orders(self, split: Split) -> dict[str, list[str]]:
        """The orders of ids that a file without ids may follow, likeliest first, by description."""
        return {}

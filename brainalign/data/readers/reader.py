"""What finds a data set's subjects and opens their files."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from brainalign.data.preprocessing.treatment import Treatment
from brainalign.data.readers.source import Source, WhiteningMethod
from brainalign.data.stimuli import Stimuli
from brainalign.spec import Subject


@dataclass(frozen=True)
class Places:
    """Where a data set is.

    Attributes:
        root: The data set's folder.
        images: The images' folder, if they are not under `root`.
        cache_dir: The folder of the caches.
    """

    root: Path
    images: Path | None
    cache_dir: Path


@dataclass(frozen=True)
class OpenFiles:
    """Some subjects' files, and the images that they name.

    Attributes:
        notes: Sentences on which files were read, and how.
        images_are_concepts: Whether each image had to be taken as a concept of its own.
    """

    sources: dict[Subject, Source]
    stimuli: Stimuli
    notes: list[str] = field(default_factory=list)
    images_are_concepts: bool = False


class Reader(ABC):
    """Reads one kind of data set. It knows nothing of splits or of Lightning."""

    # How the makers of this data set's preprocessed files whitened them.
    prewhitened: ClassVar[WhiteningMethod] = "none"

    def __init__(self, places: Places) -> None:
        self.places = places

    @abstractmethod
    def find_subjects(self) -> list[Subject]:
        """List the subjects, without reading their signals. With none, raise a `UserError`."""

    @abstractmethod
    def open(self, subjects: list[Subject]) -> OpenFiles:
        """Open these subjects' files, in this order."""

    def adjusted(self, treatment: Treatment, source: Source) -> Treatment:
        """Return the treatment with what is particular to this data set's files."""
        return treatment

    def image_folders(self) -> list[Path]:
        """List the folders in which the images and their captions may be."""
        root = self.places.root
        return [root, root / "images", root / "stimuli"]

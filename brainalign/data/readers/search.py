"""Find files near the top of a data set."""

from collections.abc import Iterator
from pathlib import Path

from brainalign._utils.files import is_litter

# These hold thousands of folders, and never anything that is searched for.
IMAGE_FOLDERS = {"train": ("training_images", "train_images"), "test": ("test_images",)}
NOT_ENTERED = {*IMAGE_FOLDERS["train"], *IMAGE_FOLDERS["test"], "object_images"}


def entries(folder: Path, depth: int) -> Iterator[Path]:
    """Files and folders down to `depth` levels, shallow ones first, in name order."""
    level = [folder]
    for _ in range(depth):
        level = [
            child
            for parent in level
            if parent == folder or (parent.name not in NOT_ENTERED and parent.is_dir())
            for child in sorted(parent.glob("*"))
            if not is_litter(child)
        ]
        yield from level

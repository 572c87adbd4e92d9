"""A lab's own data."""

from brainalign.data.readers.recordings.module import Recordings

__all__ = ["Recordings"]

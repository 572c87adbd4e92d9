"""A lab's own data."""

from brainalign.data.recordings.module import Recordings

__all__ = ["Recordings"]

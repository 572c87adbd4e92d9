"""Quick checksums, and cache folders that are made again unless they are whole."""

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

import xxhash

from brainalign._utils.files import atomic_folder, lock_for, write_json

log = logging.getLogger(__name__)

_LIST = "checksums.json"
_SECONDS_IN_USE = 10


def checksum(path: Path) -> str:
    """Of a file's content. A process reads each version of a file once."""
    stat = path.stat()
    return _checksum(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=4096)
def _checksum(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def files_in(path: Path) -> list[Path]:
    """The files under a folder in the order of their names, or else the file itself."""
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Tools that restore a file's modification time cannot restore its change time."""
    stats = [(str(file.resolve()), file.stat()) for path in paths for file in files_in(path)]
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def cached_folder(path: Path, fill: Callable[[Path], None]) -> Path:
    """The folder as `fill` wrote it. `fill` runs if anything in it is missing or has changed."""
    if not is_whole(path):
        with lock_for(path):
            if not is_whole(path):
                if (path / _LIST).exists():
                    log.warning("%s is damaged, and is made again.", path)
                with atomic_folder(path) as partial:
                    fill(partial)
                    names = (file.relative_to(partial).as_posix() for file in files_in(partial))
                    write_json(partial / _LIST, {name: checksum(partial / name) for name in names})
    return path


def is_whole(folder: Path) -> bool:
    try:
        listed = dict(json.loads((folder / _LIST).read_bytes()))
        return bool(listed) and all(checksum(folder / name) == listed[name] for name in listed)
    except (FileNotFoundError, TypeError, ValueError):
        return False


def keep_latest(folder: Path, most_bytes: int) -> None:
    """Mark a cache folder as used, and delete the longest unused siblings beyond a size."""
    folder.touch()
    siblings = (path.parent for path in folder.parent.glob(f"[!.]*/{_LIST}"))
    with lock_for(folder.parent):
        for path in sorted(siblings, key=lambda path: -path.stat().st_mtime):
            most_bytes -= sum(file.stat().st_size for file in files_in(path))
            # Another process may be about to open one that it has only just checked.
            if most_bytes < 0 and time.time() - path.stat().st_mtime > _SECONDS_IN_USE:
                shutil.rmtree(path, ignore_errors=True)

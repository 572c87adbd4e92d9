"""Digests, and writes that appear whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import platformdirs
from filelock import FileLock, Timeout

from brainalign.errors import UserError


def default_cache_dir() -> Path:
    return absolute(os.environ.get("BRAINALIGN_CACHE") or platformdirs.user_cache_dir("brainalign"))


def data_home() -> Path:
    """Where data sets are downloaded to, and looked for."""
    return absolute(os.environ.get("BRAINALIGN_DATA") or "data")


def absolute(path: str | os.PathLike) -> Path:
    return Path(path).expanduser().resolve()


def is_litter(path: Path) -> bool:
    """Whether this is something an operating system left behind, such as `._a.jpg`."""
    return path.name.startswith(".") or "__MACOSX" in path.parts


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    """A digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def follow_umask(path: Path) -> None:
    """Give the usual permissions to a file that began as a private temporary one."""
    umask = os.umask(0o077)
    os.umask(umask)
    path.chmod(0o666 & ~umask)


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that replaces `path` on success. The caller keeps other writers away."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Fill a folder that replaces `path` on success. The caller keeps other writers away."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        shutil.rmtree(path, ignore_errors=True)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def lock_for(path: Path) -> FileLock:
    """The lock that writers of `path` hold. It dies with its process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


@contextmanager
def claimed(folder: Path, option: str) -> Iterator[None]:
    """Keep other processes out of a folder, or refuse if one is in it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another process is working in {folder}. Wait, or choose another {option}."
        ) from None
    with held:
        yield


def check_replaceable(path: Path, start: bytes, option: str, what: str) -> None:
    """Only an earlier file of the kind is overwritten, so that a slip costs no recording."""
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(start)) not in (start, b""):
                raise UserError(f"{option}: {path} exists, and is not {what}.")


def write_json(path: Path, value: Any) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")

"""Unpack a zip file into one folder, whole or not at all, if there is room."""

import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path, PureWindowsPath
from zipfile import ZipFile

from tqdm import tqdm

from brainalign._utils.files import is_litter
from brainalign._utils.progress import progress_bar
from brainalign.errors import UserError

_FILES_PER_JOB = 500


def unpack(archive: Path, target: Path, password: str | None) -> None:
    """Make `target` a folder of the content, less any top folder of that same name."""
    key = password.encode() if password else None
    names = _checked_names(archive, key)
    staging = archive.with_suffix(".unpacked")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        for folder in {(staging / name).parent for name in names}:
            folder.mkdir(parents=True, exist_ok=True)
        jobs = [names[i : i + _FILES_PER_JOB] for i in range(0, len(names), _FILES_PER_JOB)]
        extract = partial(_extract, archive, staging, key)
        # Python decrypts only a megabyte or two a second, so that is spread over the cores.
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            done = pool.map(extract, jobs) if key else map(extract, jobs)
            list(progress_bar(done, f"Unpacking {target.name}", len(jobs)))
        content = staging / target.name if (staging / target.name).is_dir() else staging
        for extra in set(staging.iterdir()) - {content}:
            # Such as a licence beside the images' folder.
            if not (content / extra.name).exists():
                extra.rename(content / extra.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            shutil.rmtree(target)  # It has no files, or it would not have been fetched.
        content.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _checked_names(archive: Path, key: bytes | None) -> list[str]:
    with ZipFile(archive) as zipped:
        for name in zipped.namelist():
            # Read as on Windows, which knows both separators and drives.
            if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                raise ValueError(f"the archive would write outside its folder: {name}")
        files = [f for f in zipped.infolist() if not (f.is_dir() or is_litter(Path(f.filename)))]
        if not files:
            raise ValueError("the archive is empty")
        check_room(archive.parent, sum(file.file_size for file in files))
        try:
            # One file in 256 lets a wrong password through.
            for file in files[:8]:
                zipped.open(file, pwd=key).close()
        except RuntimeError as error:
            raise UserError(
                f"{archive} could not be opened: {'the password is wrong' if key else error}.\n"
                "The download is kept. Run the command again."
            ) from error
    return [file.filename for file in files]


def _extract(archive: Path, folder: Path, key: bytes | None, names: list[str]) -> None:
    with ZipFile(archive) as zipped:
        zipped.extractall(folder, names, key)


def show_size(n_bytes: int) -> str:
    return tqdm.format_sizeof(n_bytes, "B")


def check_room(folder: Path, n_bytes: int) -> None:
    free = shutil.disk_usage(folder).free
    if n_bytes > free:
        raise UserError(
            f"{folder} has {show_size(free)} free, and about {show_size(n_bytes)} is needed.\n"
            "Make room, fetch fewer --subjects, or choose another --root."
        )

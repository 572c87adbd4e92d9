"""Bring items into a data set's folder. Nothing appears there before it is verified."""

import errno
import logging
import re
import secrets
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import huggingface_hub
import pooch
from filelock import FileLock

from brainalign._utils.files import digest, file_digest, follow_umask, is_litter
from brainalign._utils.progress import is_watched
from brainalign.download.archives import check_room, unpack
from brainalign.download.catalogue import Item
from brainalign.errors import UserError

log = logging.getLogger(__name__)

_ROUNDS = 2
# Another address would not help with these.
_LOCAL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


class Downloads:
    """A data set's folder. Work in progress stays in its `.downloads`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.staging = root / ".downloads"
        self.staging.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(self.staging / "lock")
        pooch.get_logger().setLevel(logging.WARNING)

    def missing(self, items: list[Item]) -> list[Item]:
        """The items that still have to be fetched, with their sizes."""
        unknown = [item for item in items if not self._known_to_be_here(item)]
        described = [item if item.urls else _from_hub(item) for item in unknown]
        return [item for item in described if not self._verified_now(item)]

    def check_room(self, items: list[Item]) -> None:
        """An archive and its content are briefly there together."""
        archives = [item for item in items if item.archive and not self._staged(item).exists()]
        extra = max((item.size for item in archives), default=0)
        check_room(self.root, sum(item.size for item in items) + extra)

    def fetch(self, item: Item, password: str | None = None) -> None:
        for leftover in self.staging.glob("tmp*"):
            leftover.unlink()
        ways: dict[str, Callable[[], None]] = {
            url: partial(self._get_url, item, url) for url in item.urls
        } or {f"Hugging Face ({item.hub[0]})": partial(self._get_from_hub, item)}
        failures = {}
        for origin, get in [*ways.items()] * _ROUNDS:
            try:
                get()
                self._install(item, password)
                return
            except UserError:
                raise
            except Exception as error:
                if isinstance(error, OSError) and error.errno in _LOCAL_ERRORS:
                    raise OSError(error.errno, error.strerror, str(self.root)) from error
                self._staged(item).unlink(missing_ok=True)
                failures[origin] = _cause(error)
                log.warning("%s: %s", origin, failures[origin])
        causes = "".join(f"\n  {origin}: {cause}" for origin, cause in failures.items())
        raise UserError(
            f"{item.target} could not be fetched:{causes}\n"
            "Finished files are kept. Run the command again later."
        )

    def _get_url(self, item: Item, url: str) -> None:
        downloader = pooch.HTTPDownloader(progressbar=is_watched(), chunk_size=2**20, timeout=60)
        pooch.retrieve(
            url, item.sha256, self._staged(item).name, self.staging, downloader=downloader
        )

    def _get_from_hub(self, item: Item) -> None:
        path = huggingface_hub.hf_hub_download(
            item.hub[0],
            item.hub_file,
            repo_type="dataset",
            revision=item.hub[1],
            local_dir=self.staging / "hub",
        )
        Path(path).replace(self._staged(item))
        if file_digest(self._staged(item)) != item.sha256:
            raise ValueError("SHA256 differs")

    def _install(self, item: Item, password: str | None) -> None:
        staged, target = self._staged(item), self.root / item.target
        if item.archive:
            unpack(staged, target, password if item.locked else None)
            staged.unlink()
            return
        if target.exists():
            # It may be the user's own work under the same name.
            aside = target.with_name(f"{target.name}.{secrets.token_hex(2)}.replaced")
            log.warning("%s was not the published file, and is now %s", target, aside.name)
            target.rename(aside)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staged, target)
        follow_umask(target)
        self._receipt(item).touch()

    def _known_to_be_here(self, item: Item) -> bool:
        target = self.root / item.target
        if item.archive:
            files = (path for path in target.rglob("*") if path.is_file())
            return any(not is_litter(path) for path in files)
        # With no checksum to go by, a file that is there is taken to be the right one.
        unverifiable = bool(item.urls) and not item.sha256
        return target.is_file() and (unverifiable or self._receipt(item).exists())

    def _verified_now(self, item: Item) -> bool:
        target = self.root / item.target
        if not target.is_file() or file_digest(target) != item.sha256:
            return False
        self._receipt(item).touch()
        return True

    def _staged(self, item: Item) -> Path:
        return self.staging / f"{item.target.replace('/', '_')}.download"

    def _receipt(self, item: Item) -> Path:
        """Says that the file, as it is now, has been verified."""
        stat = (self.root / item.target).stat()
        return self.staging / f"{digest([item.target, stat.st_size, stat.st_ctime_ns])[:32]}.ok"


def _from_hub(item: Item) -> Item:
    """The hub publishes each large file's SHA-256 as its ETag."""
    url = huggingface_hub.hf_hub_url(
        item.hub[0], item.hub_file, repo_type="dataset", revision=item.hub[1]
    )
    try:
        metadata = huggingface_hub.get_hf_file_metadata(url)
    except Exception as error:
        raise UserError(
            f"{url} could not be reached: {_cause(error)}\n"
            "Check the connection, or name a mirror of the hub in HF_ENDPOINT."
        ) from error
    if not re.fullmatch("[0-9a-f]{64}", metadata.etag or ""):
        raise UserError(f"{url} comes with no SHA-256 to verify it by. Check HF_ENDPOINT.")
    return replace(item, size=metadata.size or 0, sha256=metadata.etag)


def _cause(error: Exception) -> str:
    if str(error).startswith("SHA256"):
        return "the file does not have its published checksum"
    return " ".join(str(error).split())[:160] or type(error).__name__

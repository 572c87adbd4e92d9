"""Mistakes that the user can mend, and help with wording them."""

import difflib
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

DAMAGED = "It may be truncated or damaged: copy or download it again."
# How decoders speak of a file that ends early or fails its checksum.
_SIGNS_OF_DAMAGE = re.compile(
    r"truncated|\bcrc\b|\beof|ran out of input|corrupt|broken|incomplete|not fully covered"
    r"|invalid tag|greater than file size|failed to read all|\x00",
    re.IGNORECASE,
)


class UserError(Exception):
    """Names a file or option, the cause and the remedy. The CLI prints it without a traceback."""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def counted_reasons(counts: Mapping[str, int]) -> str:
    """Write counts by reason, as in "3 across a break, 1 rejected by amplitude"."""
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count) or "none"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists the choices when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]}?"
    return f"Choose from: {listing(by_folded.values(), limit=12)}."


def check_range(option: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise UserError(f"{option} must be from {lowest:g} to {highest:g}, not {value:g}.")


@contextmanager
def reading(path: Path, what: str, remedy: str | None = None) -> Iterator[None]:
    """Blame `path` for whatever a library raises while decoding it."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        if not path.exists():
            raise UserError(f"{path} does not exist.") from error
        # A library's advice often comes last, so only a very long message loses its middle.
        cause = " ".join(str(error).split()) or type(error).__name__
        cause = cause if len(cause) <= 700 else f"{cause[:300]} ... {cause[-400:]}"
        remedy = remedy or _likely_remedy(path, error)
        raise UserError(f"{path} cannot be read as {what} ({cause}).\n{remedy}") from error


def _likely_remedy(path: Path, error: Exception) -> str:
    if isinstance(error, ImportError) or "pip install" in str(error):
        return "Install the package that it needs."
    if isinstance(error, PermissionError):
        return "Ask for the permission to read it."
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(64)
        # A zip file's table of contents is at its end.
        cut_off = start.startswith(b"PK") and not zipfile.is_zipfile(path)
        said = _SIGNS_OF_DAMAGE.search(f"{type(error).__name__} {error}".replace(str(path), ""))
        if said or cut_off or not any(start):
            return DAMAGED
    return "Check that it is the right file, and in that format."


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        with warnings.catch_warnings(action="ignore"):
            return import_module(module)
    # An OSError comes from a compiled library that was built for another PyTorch.
    except (ImportError, OSError) as error:
        raise UserError(
            f"{module.partition('.')[0]} could not be imported ({error}).\n"
            f"In brainalign's folder, run: pip install '.[{extra}]'"
        ) from error

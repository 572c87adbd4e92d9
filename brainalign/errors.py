"""Mistakes that the user can mend, and help with wording them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_FETCH_AGAIN = "It may be truncated or damaged: copy or download it again."


class UserError(Exception):
    """Names a file or option, the cause and the remedy. The CLI prints it without a traceback."""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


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
def reading(path: Path, what: str, remedy: str = _FETCH_AGAIN) -> Iterator[None]:
    """Blame `path` for whatever a library raises while decoding it."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        if not path.exists():
            raise UserError(f"{path} does not exist.") from error
        cause = next(iter(str(error).splitlines()), type(error).__name__)[:160]
        raise UserError(f"{path} cannot be read as {what} ({cause}).\n{remedy}") from error

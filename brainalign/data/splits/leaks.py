"""The check that keeps names on one side of a split."""

from collections.abc import Iterable

from brainalign.errors import UserError, listing


def check_disjoint(first: Iterable[str], second: Iterable[str], what: str, where: object) -> None:
    """Refuse names that are on both sides. `what` is such as "training and test concepts"."""
    if shared := sorted(set(first) & set(second)):
        raise UserError(
            f"{where}: {what} overlap: {listing(shared)}.\n"
            "The result would not be zero-shot. Keep each of them on one side."
        )

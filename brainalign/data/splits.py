"""Keep training, validation and test apart."""

from collections.abc import Iterable

from brainalign._utils.files import digest
from brainalign.errors import UserError, listing


def hold_out(concepts: Iterable[str], fraction: float, seed: int, option: str) -> set[str]:
    """A seeded choice of whole concepts, at least two, that does not depend on their order."""
    ranked = sorted(set(concepts), key=lambda concept: digest([option, seed, concept]))
    count = max(2, round(fraction * len(ranked)))
    if count >= len(ranked):
        raise UserError(
            f"--data.{option}: holding out {count} of {len(ranked)} concepts leaves none to train "
            "on. Lower the fraction, or check how the concepts are named."
        )
    return set(ranked[:count])


def check_disjoint(train: Iterable[str], test: Iterable[str], what: str, where: object) -> None:
    if shared := sorted(set(train) & set(test)):
        raise UserError(
            f"{where}: training and test {what} overlap: {listing(shared)}.\n"
            "The result would not be zero-shot. Keep each of them on one side."
        )

"""Tell whether two recordings mean the same pictures by the same file names.

Where a lab names no concepts, each image's file name stands for one. But labs use a name such as
image0001.jpg again for another photograph, and then it says nothing about a leak.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from brainalign.data.copies import ROUNDING
from brainalign.data.names import concept_key
from brainalign.data.stages import Stage

# The level of each test that pictures of the same names are related.
_BY_CHANCE = 1e-4
_PAIRS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class NamedPictures:
    """One recording's file names, with their pictures' sketches (names, width) by kind."""

    names: list[str]
    sketches: dict[str, Tensor]

    @classmethod
    def of(cls, stages: Sequence[Stage], kinds: Collection[str]) -> "NamedPictures":
        """Collect the images of some stages whose concept is only their file name."""
        named = [(stage, file_names_in(stage)) for stage in stages]
        sketches = {
            kind: torch.cat([torch.as_tensor(one.sketches[kind])[[*rows]] for one, rows in named])
            for kind in kinds
        }
        return cls([name for _, by_row in named for name in by_row.values()], sketches)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedPictures) and self._content() == other._content()

    def __hash__(self) -> int:
        return hash(self._content())

    def without(self, names: Collection[str]) -> "NamedPictures":
        kept = [row for row, name in enumerate(self.names) if name not in names]
        sketches = {kind: rows[kept] for kind, rows in self.sketches.items()}
        return NamedPictures([self.names[row] for row in kept], sketches)

    def are_unrelated_to(self, others: "NamedPictures") -> bool:
        """Tell whether the others can be compared, and are no altered copies of our pictures.

        A crop or a change of colour may hide any single copy, but leaves the pictures of the same
        names more alike than others are.
        """
        kinds = self.sketches.keys() & others.sketches.keys()
        p_values = (_p_value(self._ranks(others, kind), len(self.names)) for kind in kinds)
        return bool(kinds) and min(p_values) >= _BY_CHANCE

    def _ranks(self, others: "NamedPictures", kind: str) -> list[int]:
        """For each shared name, rank our picture among all ours by its likeness to theirs."""
        row_of = {concept_key(name): row for row, name in enumerate(others.names)}
        ours = [row for row, name in enumerate(self.names) if concept_key(name) in row_of]
        if not ours:
            return []
        theirs = [row_of[concept_key(self.names[row])] for row in ours]
        known, new = self.sketches[kind].double(), others.sketches[kind][theirs].double()
        # Unaltered pictures are left to the check for copies. Every run has met its own.
        is_altered = (new - known[ours]).norm(dim=1) > ROUNDING * known.var(0).sum().sqrt()
        new, rows = new[is_altered], torch.tensor(ours)[is_altered]
        known, new = (functional.normalize(side - known.mean(0)) for side in (known, new))
        ranks = []
        for some, own in zip(new.split(_PAIRS_AT_ONCE), rows.split(_PAIRS_AT_ONCE), strict=True):
            likeness = some @ known.T
            ranks += (likeness >= likeness.gather(1, own[:, None])).sum(1).tolist()
        return ranks

    def _content(self) -> tuple[object, ...]:
        return *self.names, *(
            (kind, rows.numpy().tobytes()) for kind, rows in self.sketches.items()
        )


def _p_value(ranks: list[int], n_pictures: int) -> float:
    """Say how often chance gives ranks as low among so many pictures, where 1 is the most alike."""
    from scipy.stats import binom, combine_pvalues

    if not ranks:
        return 1.0
    # Fisher's method finds many faint likenesses, and the count of first places a few clear ones.
    of_all = combine_pvalues([rank / n_pictures for rank in ranks]).pvalue
    return float(min(of_all, binom.sf(ranks.count(1) - 1, len(ranks), 1 / n_pictures)))


def file_names_in(stage: Stage) -> dict[int, str]:
    """Map each image's position to its concept, where that is only the name of its file."""
    concepts = (stage.concepts[number] for number in stage.concept_numbers)
    return {
        row: concept
        for row, (concept, image) in enumerate(zip(concepts, stage.images, strict=True))
        if concept_key(concept) == concept_key(image) and "." in image
    }

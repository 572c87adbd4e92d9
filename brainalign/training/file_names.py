"""Tell whether two recordings mean the same pictures by the same file names.

Where a lab names no concepts, each image's file name stands for one. But labs use a name such as
image0001.jpg again for another photograph, and then it says nothing about a leak.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from brainalign.data.names import concept_key

# Unrelated pictures of the same names are taken for related ones this seldom.
_BY_CHANCE = 1e-4
_UNCHANGED, _PAIRS_AT_ONCE = 0.9999, 1024


@dataclass(frozen=True)
class NamedPictures:
    """File names, which may repeat, each with one kind of sketch (names, width) of its picture."""

    names: list[str]
    sketches: Tensor

    @classmethod
    def joining(cls, parts: Sequence[Self], without: Collection[str] = ()) -> Self:
        """Put several together, leaving some names out."""
        names = [name for part in parts for name in part.names]
        kept = [row for row, name in enumerate(names) if name not in without]
        return cls([names[row] for row in kept], torch.cat([part.sketches for part in parts])[kept])

    def resemble(self, others: "NamedPictures") -> bool:
        """Tell whether the others' pictures are nearer to ours of the same name than chance allows.

        That shows the same pictures even after a crop or a change of colour, which would hide any
        single copy. Each pair's rank among all our pictures is a p-value, for Fisher's method.
        """
        from scipy.stats import combine_pvalues

        row_of = {concept_key(name): row for row, name in enumerate(others.names)}
        ours = [row for row, name in enumerate(self.names) if concept_key(name) in row_of]
        if not ours:
            return False
        known, new = _directions(self.sketches), _directions(others.sketches, self.sketches)
        ranks = []
        for rows in torch.tensor(ours).split(_PAIRS_AT_ONCE):
            likeness = new[[row_of[concept_key(self.names[row])] for row in rows]] @ known.T
            of_pairs = likeness.gather(1, rows[:, None])
            # An unchanged picture says nothing of the other names: a run has met its own.
            ranks.append((likeness >= of_pairs).double().mean(1)[of_pairs[:, 0] < _UNCHANGED])
        p_values = torch.cat(ranks).numpy()
        return len(p_values) > 0 and bool(combine_pvalues(p_values).pvalue < _BY_CHANCE)


def _directions(sketches: Tensor, usual: Tensor | None = None) -> Tensor:
    """Scale sketches (n, width) to a length of 1, about their mean or that of the `usual` ones."""
    centred = sketches - (sketches if usual is None else usual).mean(0)
    return torch.nn.functional.normalize(centred.double())

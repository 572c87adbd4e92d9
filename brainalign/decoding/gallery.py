"""Candidate images as a model's points, cached on disk and scored a piece at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from brainalign._utils.checksums import cached_folder
from brainalign._utils.files import atomic_file, digest
from brainalign.data.copies import KnownPictures
from brainalign.decoding.candidates import Candidates
from brainalign.spec import Features

FORMAT_VERSION = 3
_MOST_QUERIES_AT_ONCE, _MOST_SCORES_AT_ONCE = 1024, 2**25


class Gallery:
    """Images that are ready to be ranked by one model. `Decoder.gallery` makes it."""

    def __init__(
        self,
        candidates: Candidates,
        embed: Callable[[Features], Tensor],
        model_key: str,
        cache_dir: Path,
    ) -> None:
        self.ids, self.notes = candidates.ids, list(candidates.notes)
        self.model_key = model_key
        key = digest([model_key, candidates.key])[:32]

        def fill(folder: Path) -> None:
            for number, (features, sketches) in enumerate(candidates.sketched_pieces()):
                arrays = {kind: torch.from_numpy(rows) for kind, rows in sketches.items()}
                with atomic_file(folder / f"{number:06d}.safetensors") as file:
                    file.write(save(arrays | {"points": embed(features).cpu().contiguous()}))

        folder = cached_folder(cache_dir / "galleries" / f"v{FORMAT_VERSION}" / key, fill)
        self._files = sorted(folder.glob("*.safetensors"))
        self._held: list[Tensor] = []
        self._is_copy: dict[int, bool] = {}
        if len(self._files) == 1:
            self._held = [piece.clone() for piece in self.pieces()]

    def __len__(self) -> int:
        return len(self.ids)

    def pieces(self) -> Iterator[Tensor]:
        """The points in order, as (n, width) on the host."""
        return (
            iter(self._held) if self._held else (load_file(file)["points"] for file in self._files)
        )

    def copies_among(self, columns: Iterable[int], known: Mapping[str, KnownPictures]) -> set[int]:
        """Find those of some images that are copies of the pictures that the model has met."""
        columns = set(columns)
        new, start = np.array(sorted(columns - self._is_copy.keys()), np.int64), 0
        for arrays in map(load_file, self._files) if len(new) else ():
            end = start + len(arrays["points"])
            some = new[(start <= new) & (new < end)]
            self._is_copy |= dict.fromkeys(some.tolist(), False)
            for kind in known.keys() & arrays.keys() if len(some) else ():
                pairs = known[kind].pairs(arrays[kind].numpy()[some - start])
                self._is_copy |= {int(some[row]): True for row, _ in pairs}
            start = end
        return {column for column in columns if self._is_copy[column]}

    def scores(
        self,
        queries: Tensor,
        repetitions: Tensor,
        score: Callable[[Tensor, Tensor, Tensor], Tensor],
    ) -> Iterator[tuple[slice, Tensor]]:
        """Score points (queries, width) against every image, as many at a time as fit in memory.

        Yields the rows of `queries`, and their scores (rows, images). `repetitions` (queries,)
        count the trials in each query.
        """
        size = max(1, min(_MOST_QUERIES_AT_ONCE, _MOST_SCORES_AT_ONCE // len(self)))
        for first in range(0, len(queries), size):
            rows = slice(first, first + size)
            scores, column = queries.new_empty(len(queries[rows]), len(self)), 0
            for points in self.pieces():
                scores[:, column : column + len(points)] = score(
                    queries[rows], points.to(queries.device), repetitions[rows]
                )
                column += len(points)
            yield rows, scores

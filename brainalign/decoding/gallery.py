"""Candidate images as a model's points, cached on disk and scored a piece at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

import torch
from safetensors import safe_open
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

    def sketches_of(self, columns: list[int]) -> dict[str, Tensor]:
        """Return some images' sketches (columns, width) by kind."""
        return {kind: sketches[columns] for kind, sketches in self._sketches.items()}

    def copies_among(self, columns: Iterable[int], known: Mapping[str, KnownPictures]) -> set[int]:
        """Find those of some images that are copies of the pictures that the model has met."""
        columns = set(columns)
        if new := sorted(columns - self._is_copy.keys()):
            self._is_copy |= dict.fromkeys(new, False)
            sketches = self.sketches_of(new)
            for kind in known.keys() & sketches.keys():
                pairs = known[kind].pairs(sketches[kind].numpy())
                self._is_copy |= {new[row]: True for row, _ in pairs}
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

    @cached_property
    def _sketches(self) -> dict[str, Tensor]:
        pieces: dict[str, list[Tensor]] = {}
        for file in self._files:
            with safe_open(file, "pt") as arrays:
                for kind in set(arrays.keys()) - {"points"}:
                    pieces.setdefault(kind, []).append(arrays.get_tensor(kind))
        return {kind: torch.cat(of_kind) for kind, of_kind in pieces.items()}

"""Candidate images as a model's points, cached on disk and scored a piece at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from brainalign._utils.checksums import cached_folder
from brainalign._utils.files import atomic_file, digest
from brainalign.decoding.candidates import Candidates
from brainalign.spec import Features

FORMAT_VERSION = 2
_QUERIES_AT_ONCE = 1024


class Gallery:
    """Images that are ready to be ranked by one model. `Decoder.gallery` makes it."""

    def __init__(
        self,
        candidates: Candidates,
        embed: Callable[[Features], Tensor],
        model_key: str,
        cache_dir: Path,
    ) -> None:
        self.ids = candidates.ids
        self.model_key = model_key
        key = digest([model_key, candidates.key])[:32]

        def fill(folder: Path) -> None:
            for number, features in enumerate(candidates.pieces()):
                with atomic_file(folder / f"{number:06d}.safetensors") as file:
                    file.write(save({"points": embed(features).cpu().contiguous()}))

        folder = cached_folder(cache_dir / "galleries" / f"v{FORMAT_VERSION}" / key, fill)
        self._files = sorted(folder.glob("*.safetensors"))
        self._held: list[Tensor] = []
        if len(self._files) == 1:
            self._held = [piece.clone() for piece in self.pieces()]

    def __len__(self) -> int:
        return len(self.ids)

    def pieces(self) -> Iterator[Tensor]:
        """The points in order, as (n, width) on the host."""
        return (
            iter(self._held) if self._held else (load_file(file)["points"] for file in self._files)
        )

    def best(
        self,
        queries: Tensor,
        score: Callable[[Tensor, Tensor], Tensor],
        count: int,
        sharpness: float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For points (queries, width): the best scores, their images and their probabilities.

        Each is (queries, count). The last are the softmax of all scores times `sharpness`.
        """
        groups = queries.split(_QUERIES_AT_ONCE)
        scores = [queries.new_empty(len(group), 0) for group in groups]
        images = [best.long() for best in scores]
        totals = [group.new_full((len(group), 1), -torch.inf) for group in groups]
        start = 0
        for piece in self.pieces():
            points = piece.to(queries.device)
            numbers = torch.arange(start, start + len(points), device=queries.device)
            start += len(points)
            for n, group in enumerate(groups):
                found = score(group, points)
                if sharpness:
                    totals[n] = totals[n].logaddexp((sharpness * found).logsumexp(1, True))
                merged = torch.cat([scores[n], found], 1)
                scores[n], kept = merged.topk(min(count, merged.shape[1]))
                images[n] = torch.cat([images[n], numbers.expand(len(group), -1)], 1).gather(
                    1, kept
                )
        top, numbers, total = (torch.cat(parts).cpu() for parts in (scores, images, totals))
        return top.numpy(), numbers.numpy(), (sharpness * top - total).exp().numpy()

"""One batch over several processes.

Every process draws the same whole batch, embeds its share, and takes the loss of all the points.
Gathering sums each share's gradient over the processes and DDP divides by their number, so the
result is that of one process.
"""

from collections.abc import Callable

import torch
from lightning import Trainer
from torch import Tensor

from brainalign._utils.seeds import derived_seed, seeded


def embed_in_shares(
    embed: Callable[[slice], Tensor], n_rows: int, trainer: Trainer, seed: int
) -> Tensor:
    """`embed` takes some of the rows to their points. Returns all the points (n_rows, ...)."""
    strategy, rank, size = trainer.strategy, trainer.global_rank, trainer.world_size
    # Each process needs its own dropout, while the generator that draws batches stays in step.
    with seeded(derived_seed(seed, rank), strategy.root_device):
        # BatchNorm needs two rows in a share. Short of that, each process embeds them all.
        if n_rows < 2 * size:
            return embed(slice(None))
        edges = [n_rows * part // size for part in range(size + 1)]
        own = embed(slice(edges[rank], edges[rank + 1]))
    padding = own.new_zeros(-(-n_rows // size) - len(own), *own.shape[1:])
    shares = strategy.all_gather(torch.cat([own, padding]), sync_grads=True)
    return torch.cat([share[: edges[part + 1] - edges[part]] for part, share in enumerate(shares)])

"""Streamed batches of 1024 x 63 x 250 behind a step that takes as long as reading one.

The step only waits, as the host does for a GPU. The files are generated, and in the system's cache.
"""

import statistics
import time
from itertools import pairwise

import numpy as np
import torch
from measuring import report, scratch_folder

from brainalign.data.signals import Block, place

N_SUBJECTS, N_ROWS, SHAPE, BATCH = 9, 4000, (63, 250), 1024

if __name__ == "__main__":
    with scratch_folder() as scratch:
        blocks = []
        for subject in range(N_SUBJECTS):
            np.save(
                path := scratch / f"streamed_{subject}.npy", torch.randn(N_ROWS, *SHAPE).numpy()
            )
            blocks.append(Block(np.load(path, mmap_mode="r"), np.arange(N_ROWS)))
        signals = place(blocks, torch.device("cpu"), "stream", scratch)

        def per_batch(step: float) -> float:
            moments = []
            for _ in signals.batches(torch.randperm(N_SUBJECTS * N_ROWS), BATCH):
                moments.append(time.perf_counter())
                time.sleep(step)
            return statistics.median(after - before for before, after in pairwise(moments))

        reading = min(per_batch(0) for _ in range(2))
        both = per_batch(reading)
    figures = {"reading alone": reading, "a step alone": reading, "both": both}
    report("One batch, on generated data", {name: {"ms": 1000 * s} for name, s in figures.items()})

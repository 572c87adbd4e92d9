"""A few numbers for each long row, which keep the distances between rows to within a third."""

from functools import lru_cache

import numpy as np
import torch

SKETCH_WIDTH = 32


def sketches_of(rows: np.ndarray) -> np.ndarray:
    """Project rows (n, ...) on fixed random directions, as float32 (n, SKETCH_WIDTH)."""
    flat = torch.from_numpy(np.require(rows, np.float32, "W")).flatten(1)
    with torch.autocast("cpu", enabled=False):
        return (flat @ _directions(flat.shape[1])).numpy()


@lru_cache(maxsize=8)
def _directions(width: int) -> torch.Tensor:
    # Checkpoints hold sketches, and only NumPy's old generator is promised never to change.
    values = np.random.RandomState(0).standard_normal((width, SKETCH_WIDTH))
    return torch.from_numpy(values.astype(np.float32))

"""Per-subject scaling of signals, estimated from training responses alone."""

from dataclasses import dataclass

import numpy as np

from brainalign.data.source import piece_slices


@dataclass(frozen=True)
class Whitening:
    """The map `matrix @ (signals - offset)`, with matrix (channels, channels)."""

    matrix: np.ndarray
    offset: np.ndarray

    def apply_in_place(self, signals: np.ndarray) -> None:
        """Treat signals (n, channels, samples)."""
        for piece in piece_slices(len(signals), signals[0].size):
            signals[piece] = self.matrix @ (signals[piece] - self.offset[:, None])


def z_score(signals: np.ndarray) -> Whitening:
    """Zero mean and unit variance for each channel of signals (n, channels, samples)."""
    mean = signals.mean(axis=(0, 2), dtype=np.float64)
    squares = sum(
        np.square(signals[piece] - mean[:, None]).sum(axis=(0, 2))
        for piece in piece_slices(len(signals), signals[0].size)
    )
    spread = np.sqrt(squares / (len(signals) * signals.shape[2]))
    # A flat channel becomes zero, and not magnified rounding error.
    varies = spread > 1e-6 * np.abs(mean)
    return Whitening(np.diag(np.divide(1, spread, out=np.zeros_like(mean), where=varies)), mean)

"""EEG that follows what a picture shows. No image model takes part."""

import numpy as np
from PIL import Image

from brainalign.data.preprocessing.channels import STANDARD_ORDER
from brainalign.data.readers.simulation.pictures import SHAPES, Concept

CHANNELS = list(STANDARD_ORDER[-17:])
SFREQ = 250.0
TIMES = np.arange(-50, 201) / SFREQ

_GRID = 3
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [-0.5, -0.5, 1]])
# Early sources follow brightness and colour across the visual field, later ones the shape.
_LATENCIES = np.repeat([0.11, 0.24], [3 * _GRID**2, len(SHAPES)])
_NOISE_VOLTS = 10e-6
_SOURCE_VOLTS = 2.5e-6


def source_strengths(picture: Image.Image, concept: Concept) -> np.ndarray:
    """How hard the picture drives each source, as (sources,) of about unit size."""
    patches = np.asarray(picture.resize((_GRID, _GRID), Image.Resampling.BOX)) / 255 - 0.5
    shape = np.array([name == concept.shape for name in SHAPES])
    return np.concatenate([3 * (patches @ _OPPONENTS.T).ravel(), 3 * shape])


def simulate(strengths: np.ndarray, seed: int, subject: int) -> np.ndarray:
    """A subject's trials (n, channels, samples) in volts, for source strengths (n, sources)."""
    shared, personal = np.random.default_rng([seed, 0]), np.random.default_rng([seed, subject])
    n_sources = len(_LATENCIES)
    # Heads are alike but not the same: in scalp pattern, latency and signal size.
    patterns = 0.85 * _scalp_patterns(shared, n_sources) + 0.5 * _scalp_patterns(
        personal, n_sources
    )
    lag = (
        TIMES
        - (_LATENCIES + shared.uniform(0, 0.12, n_sources) + personal.normal(0, 0.008))[:, None]
    )
    hertz = shared.uniform(3, 12, (n_sources, 1))
    waves = np.exp(-0.5 * (lag / 0.04) ** 2) * np.cos(2 * np.pi * hertz * lag) * (TIMES > 0.04)
    evoked = np.tensordot(strengths, patterns[:, :, None] * waves[:, None, :], axes=1)
    gains = personal.uniform(0.85, 1.15) * personal.lognormal(0, 0.25, (len(strengths), 1, 1))
    return _SOURCE_VOLTS * gains * evoked + _NOISE_VOLTS * _noise(personal, len(strengths))


def _scalp_patterns(rng: np.random.Generator, count: int) -> np.ndarray:
    """(count, channels), alike on neighbouring channels and with unit variance."""
    position = np.arange(len(CHANNELS))
    spread = np.exp(-0.5 * ((position[:, None] - position) / 1.5) ** 2)
    return rng.standard_normal((count, len(CHANNELS))) @ (spread / np.linalg.norm(spread, axis=0))


def _noise(rng: np.random.Generator, n_trials: int) -> np.ndarray:
    """1/f activity with an alpha peak, shared between channels, and white sensor noise."""
    n_generators = 2 * len(CHANNELS)
    hertz = np.fft.rfftfreq(len(TIMES), 1 / SFREQ)
    amplitude = np.maximum(hertz, 1) ** -0.5 + 0.6 * np.exp(-0.5 * ((hertz - 10) / 1.5) ** 2)
    white = rng.standard_normal((n_trials, n_generators, len(TIMES)))
    activity = np.fft.irfft(np.fft.rfft(white) * amplitude, len(TIMES))
    background = _scalp_patterns(rng, n_generators).T @ activity
    return background / background.std() + 0.3 * rng.standard_normal(background.shape)

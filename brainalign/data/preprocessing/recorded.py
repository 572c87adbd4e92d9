"""What the training trials were like as they were read, so that new ones can be held to it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainalign.data.readers.source import Provenance, Trials


@dataclass(frozen=True)
class Recorded:
    """The form of a subject's first file.

    Attributes:
        kinds: The type of each channel, in the file's order.
        start: The first sample's time.
        n_samples: Samples in an epoch.
        rate: Samples per second.
        provenance: What had been done to the signals, if the file says.
        average_reference: Whether the EEG channels summed to zero.
        coupling: The `coupling` of the model's channels.
    """

    kinds: dict[str, str]
    start: float
    n_samples: int
    rate: float
    provenance: Provenance | None
    average_reference: bool
    coupling: float

    @classmethod
    def of(cls, trials: Trials, signals: Tensor) -> "Recorded":
        """`signals` are some of the trials on the model's channels and times."""
        axis = float(trials.times[0]), len(trials.times), trials.rate
        state = trials.provenance, has_average_reference(trials), coupling(signals)
        return cls(trials.kind_of, *axis, *state)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Recorded":
        provenance = record["provenance"]
        return replace(cls(**record), provenance=provenance and Provenance(**provenance))


def has_average_reference(trials: Trials) -> bool:
    """MNE's files do not say which reference they have, but this one can be seen."""
    eeg = [
        kind == "eeg" and name not in trials.bad_channels for name, kind in trials.kind_of.items()
    ]
    if sum(eeg) < 2:
        return False
    signals = np.asarray(trials.sample(4).read(slice(None))[:, eeg], np.float64)
    return bool(np.abs(signals.mean(1)).mean() < 1e-3 * signals.std(1).mean())


def coupling(signals: Tensor) -> float:
    """The mean size of the correlation between two channels in a trial of (n, channels, times).

    Whitening across channels brings it down, and no change of unit does.
    """
    centred = signals.double() - signals.double().mean(2, keepdim=True)
    lengths = centred.norm(dim=2, keepdim=True)
    standard = torch.where(lengths > 0, centred / lengths, 0)
    sizes = (standard @ standard.mT).mean(0).abs().fill_diagonal_(0)
    return float(sizes.sum() / sizes.count_nonzero().clamp_min(1))

"""Tell the user what was read."""

import numpy as np
import pandas as pd

from brainalign._utils.text import one_line
from brainalign.data.cache import CachedResponses
from brainalign.data.identity import TITLES
from brainalign.data.module import BrainData
from brainalign.data.names import subject_label
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.errors import counted_reasons, listing
from brainalign.vision.layers import backbone_names


def summarise(data: BrainData) -> str:
    prepared = data.prepare()
    spec = prepared.spec
    lines = {
        "Data": f"{data.root} ({prepared.layout}{', simulated' if data.simulated else ''})",
        "Channels": f"{spec.n_chans}: {listing(spec.channels, limit=17)}",
        "Window": f"{spec.times[0]:g} to {spec.times[-1]:g} s, "
        f"{spec.n_times} samples at {spec.sfreq:g} Hz",
        "Cleaning": "; ".join(
            dict.fromkeys(
                cleaning_of(responses.preprocessing) for responses in prepared.responses.values()
            )
        ),
        "Features": f"from {data.features or listing(backbone_names(data.views, data.backbone))}",
    }
    for role, features in prepared.stages["train"].features.items():
        lines[f"  {role}"] = f"{data.views[role].name}: {_statistics(features)}"
    for name, stage in prepared.stages.items():
        if len(stage):
            subjects = listing(map(subject_label, dict.fromkeys(stage.subjects)), limit=10)
            lines[TITLES[name]] = (
                f"{len(stage):,} rows, {len(stage.images):,} images, "
                f"{len(stage.concepts):,} concepts from {subjects}"
            )
    rows = [
        *lines.items(),
        *(
            (subject_label(subject), _trials(responses, prepared.tables[subject]))
            for subject, responses in prepared.responses.items()
        ),
        *(("Note", note) for note in prepared.notes),
        *(("Caveat", str(caveat)) for caveat in prepared.caveats),
    ]
    return "\n".join(f"{title:<12} {one_line(text)}" for title, text in rows)


def cleaning_of(preprocessing: Preprocessing) -> str:
    treatment, recorded = preprocessing.treatment, preprocessing.recorded
    low, high = treatment.filter or (None, None)
    resampled = recorded and treatment.rate and not np.isclose(recorded.rate, treatment.rate)
    steps = [
        low and f"high-pass {low:g} Hz",
        high and f"low-pass {high:g} Hz",
        treatment.notch and f"notch {treatment.notch} Hz",
        treatment.reference and f"reference {treatment.reference}",
        treatment.baseline and "baseline {:g} to {:g} s".format(*treatment.baseline),
        recorded and resampled and f"resampled from {recorded.rate:g} to {treatment.rate:g} Hz",
        treatment.reject and f"rejection above {treatment.reject}",
    ]
    return ", ".join(str(step) for step in steps if step) or "none"


def _statistics(features: np.ndarray) -> str:
    """HyFI's Table 6, whose norm is that of the whole training matrix (images, width)."""
    features = features.reshape(-1, features.shape[-1])
    norms = np.linalg.norm(features, axis=1)
    return (
        f"width {features.shape[1]}, mean norm {norms.mean():.3g}, "
        f"matrix norm {np.linalg.norm(norms):.4g}, std {features.std():.2g}"
    )


def _trials(responses: CachedResponses, table: pd.DataFrame) -> str:
    train, test = (rows.n_trials for rows in responses.rows.values())
    parts = [
        f"kept {train:,} training and {test:,} test trials",
        f"dropped {counted_reasons(responses.dropped)}",
        f"whitening {responses.treatment.whitening}",
    ]
    if count := int((table["whitens_only"] & (table["side"] != "")).sum()):
        parts.insert(1, f"used {count:,} only to whiten a test session")
    if any(wild := [int(rows.is_wild.sum()) for rows in responses.rows.values()]):
        parts.insert(-1, "damped {:,} wild training and {:,} wild test trials".format(*wild))
    if responses.bad_channels:
        parts.append(f"bad channels, set to zero: {listing(responses.bad_channels, limit=20)}")
    return "; ".join(parts)

"""Image features per second, beside open_clip's usual loop, on small and on large pictures.

Both use the published weights, since untrained ones would hide what half precision does. Each is
timed from files and weights on disk to features, after the imports. Ours also fills its cache.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from generated import write_photographs
from measuring import in_new_process, report, scratch_folder

MODELS = ("RN50", "ViT-B-32")
SIDES = (128, 1600)
N_IMAGES = {"cpu": 256, "cuda": 4096}


def default_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def time_extraction(
    paths: list[Path], model: str, device_name: str, ours: bool
) -> tuple[float, np.ndarray]:
    """Return the images per second, and the features (images, width)."""
    import baseline
    import open_clip  # noqa: F401
    import torch

    from brainalign._utils.resources import reuse_freed_memory
    from brainalign.augmentations import Original
    from brainalign.data.features import Computation, ComputedFeatures
    from brainalign.vision import OpenCLIP

    device, backbone = torch.device(device_name), OpenCLIP(model)
    backbone.download()
    torch.zeros(1, device=device)
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        if ours:
            reuse_freed_memory()  # As every command does.
            how = Computation(backbone, Path(cache), device)
            computed = ComputedFeatures({"image": Original()}, {}, paths, how)
            computed.check()
            computed.fill()
            features = computed.features()["image"]
        else:
            features = baseline.extract_features(paths, model, device)
        return len(paths) / (time.perf_counter() - start), features


def compare(paths: list[Path], model: str, device: str) -> dict[str, float]:
    """Time both ways, and say how far our features are from open_clip's."""
    (our_rate, ours), (their_rate, theirs) = (
        in_new_process(time_extraction, paths, model, device, is_ours) for is_ours in (True, False)
    )
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return {
        "images_per_s": our_rate,
        "open_clip_per_s": their_rate,
        "times_open_clip": our_rate / their_rate,
        "one_minus_least_cosine": 1 - ((ours * theirs).sum(1) / lengths).min(),
    }


if __name__ == "__main__":
    device, figures = in_new_process(default_device), {}
    with scratch_folder() as scratch:
        for side in SIDES:
            paths = write_photographs(scratch / f"photographs_{side}", N_IMAGES[device], side)
            for model in MODELS:
                figures[f"{model}, {side} pixels"] = compare(paths, model, device)
    report(f"Features of {N_IMAGES[device]:,} generated pictures, on {device}", figures)

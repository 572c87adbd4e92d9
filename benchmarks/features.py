"""HyFI's two views of 16,740 images through RN50, beside the baseline. A CPU gets 1 % of them."""

import shutil
import time
from pathlib import Path

from generated import N_TEST, N_TRAIN, write_images, write_rn50
from measuring import in_new_process, report, scratch_folder


def time_extraction(root: Path, ours: bool) -> dict[str, float]:
    """From files and weights on disk to features, after the imports. Ours also fills its cache."""
    import baseline
    import open_clip  # noqa: F401
    import torch

    from brainalign.augmentations import FoveaBlur, GaussianBlur
    from brainalign.data.features import Computation, ComputedFeatures
    from brainalign.vision import OpenCLIP

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    share = 1 if device.type == "cuda" else 100
    paths = write_images(root, N_TRAIN // share, N_TEST // share)
    weights = write_rn50(root / "rn50.safetensors")
    torch.zeros(1, device=device)
    if ours:
        shutil.rmtree(root / "cache" / "features", ignore_errors=True)
    start = time.perf_counter()
    if ours:
        views = {"semantic": FoveaBlur(), "perceptual": GaussianBlur()}
        how = Computation(OpenCLIP(weights=str(weights)), root / "cache", device)
        computed = ComputedFeatures(views, {}, paths, how)
        computed.check()
        computed.fill()
        computed.features()
    else:
        baseline.extract_features(paths, weights, device)
    figures = {"images": len(paths), "wall_s": time.perf_counter() - start}
    if device.type == "cuda":
        figures["gpu_gib"] = torch.cuda.max_memory_reserved() / 2**30
    return figures


if __name__ == "__main__":
    with scratch_folder() as scratch:
        root = scratch / f"{N_TRAIN}_by_17"
        ours, theirs = (in_new_process(time_extraction, root, own) for own in (True, False))
    theirs["times_ours"] = theirs["wall_s"] / ours["wall_s"]
    report("Features of generated images, random weights", {"brainalign": ours, "baseline": theirs})

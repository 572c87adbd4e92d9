"""Noise in the shapes and layouts of THINGS-EEG2. What is already there is not written again."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

N_TRAIN, N_TEST, N_TIMES, WIDTH = 16_540, 200, 250, 1024
NEUROBRIDGE_VIEW = "gaussian_blur_15+gaussian_noise_25+low_resolution_bilinear_22+mosaic_5"


def image_ids(split: str, count: int) -> list[str]:
    per_concept = 10 if split == "train" else 1
    concepts = (number // per_concept for number in range(count))
    return [f"{own + 1:05d}_{split}{own}/{number:06d}.jpg" for number, own in enumerate(concepts)]


def write_recordings(
    root: Path,
    n_subjects: int,
    n_chans: int,
    n_train: int = N_TRAIN,
    n_test: int = N_TEST,
    width: int = WIDTH,
) -> None:
    """One repetition of each image, which is what averaging leaves. `features.npz` goes beside.

    The subjects' files are links to one, and each is still converted and cached on its own.
    """
    import numpy as np
    import torch

    from brainalign.data.preprocessing.channels import STANDARD_ORDER

    if (root / "features.npz").exists():
        return
    torch.manual_seed(0)
    ids = {"train": image_ids("train", n_train), "test": image_ids("test", n_test)}
    for split, own in ids.items():
        content = {
            "eeg": torch.randn(len(own), 1, n_chans, N_TIMES).half().numpy(),
            "img": np.array(own)[:, None],
            "ch_names": list(STANDARD_ORDER[-n_chans:]),
            "times": np.arange(-50, N_TIMES) / 250,
        }
        first, *others = (root / f"sub-{n + 1:02d}" / f"{split}.pt" for n in range(n_subjects))
        for path in first, *others:
            path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(content, first, pickle_protocol=5)
        for path in others:
            path.hardlink_to(first)
    views = "fovea_blur_51", "gaussian_blur_31", NEUROBRIDGE_VIEW
    features = {view: 0.06 * torch.randn(n_train + n_test, width).numpy() for view in views}
    np.savez(root / "features.npz", images=ids["train"] + ids["test"], **features)


def write_images(root: Path, n_train: int = N_TRAIN, n_test: int = N_TEST) -> list[Path]:
    """JPEGs of 500 x 500 pixels with some texture, as THINGS-EEG2's are."""
    import numpy as np
    from PIL import Image

    paths = [
        root / folder / image
        for split, folder, count in (
            ("train", "training_images", n_train),
            ("test", "test_images", n_test),
        )
        for image in image_ids(split, count)
    ]

    def write(number: int, path: Path) -> None:
        if not path.exists():
            coarse = np.random.default_rng(number).integers(256, size=(50, 50, 3), dtype=np.uint8)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(coarse).resize((500, 500), Image.Resampling.BILINEAR).save(path)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(len(paths)), paths))
    return paths


def write_photographs(folder: Path, count: int, side: int) -> list[Path]:
    """Square JPEGs that differ in colour, contrast and detail, as photographs do."""
    import numpy as np
    from PIL import Image

    def write(number: int) -> Path:
        if not (path := folder / f"{number:05d}.jpg").exists():
            rng = np.random.default_rng(number)
            canvas = np.zeros((256, 256, 3), np.float32) + rng.uniform(60, 200, 3)
            for cells in 2, 5, 16, 64:
                noise = Image.fromarray(rng.integers(256, size=(cells, cells, 3), dtype=np.uint8))
                smooth = noise.resize((256, 256), rng.choice([0, 3]).item())
                canvas += rng.uniform(0, 0.6) * (np.asarray(smooth, np.float32) - 128)
            picture = Image.fromarray(canvas.clip(0, 255).astype(np.uint8))
            picture.resize((side, side), Image.Resampling.BILINEAR).save(path)
        return path

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(write, range(count)))


def write_rn50(path: Path) -> Path:
    """Random weights, which take as long as real ones."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    if not path.exists():
        torch.manual_seed(0)
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(open_clip.create_model("RN50").state_dict(), path)
    return path

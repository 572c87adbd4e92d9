"""Image features that were computed elsewhere: an `.npz`, or HyFI's or NeuroBridge's folder."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from brainalign._utils.pickles import read_tensors
from brainalign._utils.sketches import SKETCH_WIDTH
from brainalign.data.names import matched_names
from brainalign.data.readers.source import Side, entries
from brainalign.errors import UserError, listing, reading, suggestion

# The array in which an `.npz` may have a sketch of each image's pixels.
PIXEL_SKETCHES = "pixel_sketches"
_NEUROBRIDGE_VIEWS = {
    "GaussianBlur": "gaussian_blur_15",
    "GaussianNoise": "gaussian_noise_25",
    "LowResolution": "low_resolution_bilinear_22",
    "Mosaic": "mosaic_5",
}


@contextmanager
def open_features(path: Path, needed: Sequence[str]) -> Iterator[Any]:
    if path.is_file() and path.suffix.lower() in (
        ".npy",
        ".pt",
        ".mat",
        ".h5",
        ".hdf5",
        ".txt",
        ".csv",
    ):
        raise UserError(
            f"{path} does not say which images its rows are. Save an .npz with their names in "
            "`images`, and an array for each view:\n"
            "  names = Path('file_names.txt').read_text().splitlines()\n"
            "  np.savez('features.npz', images=names, original=np.load('features.npy'))"
        )
    with reading(path, "an .npz archive of plain arrays"), np.load(path) as archive:
        for name in needed:
            if name not in archive:
                raise UserError(
                    f"{path} has no array {name}. It has {listing(archive.files, limit=12)}."
                )
        yield archive


def check_rows(shape: tuple[int, ...], ids: Sequence[str], view: str, path: Path) -> None:
    if len(shape) != 2 or shape[0] != len(ids):
        raise UserError(
            f"{path} names {len(ids):,} images, but {view} has the shape {shape}. "
            "It needs one row for each image."
        )


def check_finite(rows: np.ndarray, images: Sequence[str], path: Path) -> np.ndarray:
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise UserError(
            f"{path} has NaN or infinite features for {listing(np.array(images)[~finite])}. "
            "Compute them again."
        )
    return rows


def features_by_id(
    path: Path, view: str, images: Sequence[str], identify: Callable[[str], str]
) -> np.ndarray:
    """Read one view's features (n, width) from an `.npz` that names its rows in `images`."""
    with open_features(path, ["images", view]) as archive:
        ids = _ids_in(archive, images, identify, path)
        features = archive[view].astype(np.float32)
    check_rows(features.shape, ids, view, path)
    return _rows(features, ids, images, path)


def pixel_sketches_in(
    path: Path, images: Sequence[str], identify: Callable[[str], str]
) -> dict[str, np.ndarray]:
    """Read the sketches of pixels that `brainalign features` writes, by the images' ids."""
    if path.is_dir():
        return {}
    with open_features(path, []) as archive:
        if PIXEL_SKETCHES not in archive:
            return {}
        ids = _ids_in(archive, images, identify, path)
        return dict(zip(ids, sketches_in(archive, ids, path), strict=True))


def sketches_in(archive: Any, ids: Sequence[str], path: Path) -> np.ndarray:
    """Read the sketches (images, width) of an archive that has them."""
    sketches = archive[PIXEL_SKETCHES].astype(np.float32)
    if sketches.shape != (len(ids), SKETCH_WIDTH):
        raise UserError(
            f"{path} names {len(ids):,} images, but {PIXEL_SKETCHES} has the shape "
            f"{sketches.shape}. Keep one row for each image, or leave that array out."
        )
    return sketches


def _ids_in(
    archive: Any, images: Sequence[str], identify: Callable[[str], str], path: Path
) -> list[str]:
    """Name an archive's rows as the trials name their `images`, which may be without a folder."""
    ids = [identify(name) for name in archive["images"].astype(str).tolist()]
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise UserError(f"{path} names these images more than once: {listing(repeated)}.")
    names = [image.rpartition("/")[2] for image in ids]
    unique = {name for name, count in Counter(names).items() if count == 1}
    bare = unique.intersection(images)
    ids = [name if name in bare else image for name, image in zip(names, ids, strict=True)]
    spelt = {theirs: ours for ours, theirs in matched_names(images, {*ids, *unique}).items()}
    return [
        spelt.get(image, spelt.get(name, image)) for name, image in zip(names, ids, strict=True)
    ]


def features_by_position(
    path: Path, images: Sequence[str], orders: Mapping[str, Sequence[str]]
) -> tuple[np.ndarray, str]:
    """Features (n, width) from a file without ids, and a note on the order that was assumed.

    `orders` holds the lists of ids that the rows might follow, likeliest first, by description.
    """
    with reading(path, "an array of features"):
        if path.suffix == ".pt":
            stored = read_tensors(path, "a tensor").detach().float().numpy()
        else:
            stored = np.load(path)
        features = stored.astype(np.float32).reshape(-1, stored.shape[-1])
    for description, ids in orders.items():
        if len(ids) == len(features):
            note = f"Feature files have no image ids: assumed {description}."
            return _rows(features, ids, images, path), note
    counts = "; ".join(f"{len(ids):,} in {description}" for description, ids in orders.items())
    raise UserError(
        f"{path} has features of {len(features):,} images, which does not match the trials "
        f"({counts}).\nUse the features of this data set, or drop --data.features."
    )


def stored_views(path: Path, backbone: str, split: Side) -> list[str]:
    """The names of the views in an `.npz` or in an authors' folder."""
    if path.is_dir():
        return list(_files_by_view(path, backbone, split))
    with open_features(path, []) as archive:
        return [name for name in archive.files if name != PIXEL_SKETCHES]


def find_feature_file(folder: Path, backbone: str, view: str, split: Side) -> Path:
    """The file in an authors' folder that holds this view."""
    found = _files_by_view(folder, backbone, split)
    if not found:
        raise UserError(
            f"--data.features: {folder} has no {split} features of {backbone}, such as "
            f"{backbone}_k51_g3_{split}.pt or {backbone}/image_{split}.npy."
        )
    if view not in found:
        raise UserError(
            f"--data.features: {folder} has no {split} features of the view {view}. "
            f"{suggestion(view, found)}\nChange --data.views, or drop --data.features."
        )
    if len(found[view]) > 1:
        raise UserError(
            f"--data.features: {view} is in several files: {listing(found[view])}.\n"
            "Name the folder of the one to use."
        )
    return found[view][0]


def _files_by_view(folder: Path, backbone: str, split: Side) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in entries(folder, depth=5):
        if name := _view_in(path, backbone, split):
            found.setdefault(name, []).append(path)
    return found


def _view_in(path: Path, backbone: str, split: Side) -> str | None:
    # HyFI writes ViT-B-32 as ViT_B_32, and MERU-ViT-S as meru_vit_s.
    model = "(?i:{})".format("[-_]".join(map(re.escape, re.split("[-_]", backbone))))
    if match := re.fullmatch(rf"{model}_k(\d+)_g([\d.]+)_{split}\.pt", path.name):
        decay = float(match[2])
        return f"fovea_blur_{match[1]}" + (f"_decay_{decay:g}" if decay != 3 else "")
    if match := re.fullmatch(rf"{model}_gaussian_k_size(\d+)_{split}\.pt", path.name):
        return f"gaussian_blur_{match[1]}"
    if path.name == f"image_{split}.npy" and re.fullmatch(model, path.parent.name):
        return "original"
    if path.name == f"{split}.npy" and re.fullmatch(model, path.parent.parent.name):
        parts = [_NEUROBRIDGE_VIEWS.get(part, "") for part in path.parent.name.split("-")]
        return "+".join(parts) if all(parts) else path.parent.name
    return None


def _rows(
    features: np.ndarray, ids: Sequence[str], images: Sequence[str], path: Path
) -> np.ndarray:
    row_of = {image: row for row, image in enumerate(ids)}
    if missing := [image for image in images if image not in row_of]:
        raise UserError(
            f"{path} has no features for {len(missing):,} of the trials' images: "
            f"{listing(missing, limit=3)}.\nIts ids look like {listing(ids[:1])}. "
            "Use the features of this data set."
        )
    return check_finite(features[[row_of[image] for image in images]], images, path)

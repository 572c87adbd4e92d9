"""NICE's gallery, in which a test image is stood for by the other images of its concept."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from brainalign._utils.files import digest
from brainalign.augmentations import View
from brainalign.data.copies import PIXELS, feature_sketches, find_copies
from brainalign.data.features import Computation, ComputedFeatures
from brainalign.data.names import concept_name, image_id
from brainalign.data.stages import Stage, Templates
from brainalign.errors import UserError, listing
from brainalign.vision.images import images_under


def templates_for(
    test: Stage, folder: Path, views: Mapping[str, View], how: Computation
) -> Templates:
    if len(test.concepts) < len(test.images):
        raise UserError("--data.templates needs one test image for each concept.")
    owner_of = {test.concepts[number]: at for at, number in enumerate(test.concept_numbers)}
    shown = [Path(image).stem for image in test.images]
    paths = [
        path
        for path in images_under(folder)
        if (at := owner_of.get(concept_name(path.parent.name))) is not None
        and path.stem != shown[at]
    ]
    concepts = {image_id(str(path)): concept_name(path.parent.name) for path in paths}
    if len(concepts) < len(paths):
        raise UserError(f"--data.templates: {folder} holds some images in several places.")
    _check_all_have_some(test, set(concepts.values()), folder)
    computed = ComputedFeatures(views, concepts, paths, how)
    computed.check()
    computed.fill()
    features = computed.features()
    for role, rows in features.items():
        if rows.shape[1:] != test.features[role].shape[1:]:
            raise UserError(
                f"--data.templates: the backbone did not make the ready {role} features."
            )
    # The image that was shown may be there under another name.
    sketches = feature_sketches(features, views) | {PIXELS: computed.pixel_sketches()}
    copies = [row for row, _ in find_copies(test.sketches, sketches)]
    kept = np.setdiff1d(np.arange(len(paths)), copies)
    names = np.array(list(concepts.values()))[kept].tolist()
    _check_all_have_some(test, set(names), folder)
    return Templates(
        {role: rows[kept] for role, rows in features.items()},
        np.array([owner_of[name] for name in names]),
        digest([computed.digests[row] for row in kept]),
    )


def _check_all_have_some(test: Stage, found: set[str], folder: Path) -> None:
    if lacking := [concept for concept in test.concepts if concept not in found]:
        raise UserError(
            f"--data.templates: {folder} has no other images of {listing(lacking)}.\n"
            "It needs a folder for each test concept, as THINGS' object_images has."
        )

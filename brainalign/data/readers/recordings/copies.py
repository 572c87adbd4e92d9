"""Whether two of a subject's files hold the same trials, so that these would count twice."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from brainalign._utils.files import digest
from brainalign.caveats import Caveat
from brainalign.data.preprocessing.channels import positions_in
from brainalign.data.readers.source import Trials

_IMAGES_COMPARED, _REPETITIONS_COMPARED = 6, 40
# Correlations of single trials. Two responses to one image are far below the second, and a trial
# stays above it when it is filtered or cleaned.
_IDENTICAL, _CLEANED = 0.999, 0.3


def copies_among(files: Sequence[Trials]) -> list[Caveat]:
    """Name each pair of files with the same trials, given those as recorded and in their order."""
    images = [np.array(trials.images) for trials in files]
    ranked = sorted({image for trials in files for image in trials.images}, key=digest)

    @cache
    def responses(number: int, image: str) -> np.ndarray:
        positions = np.flatnonzero(images[number] == image)[:_REPETITIONS_COMPARED]
        return files[number].only(positions).read(slice(None)).astype(np.float32)

    found, sets = [], [set(trials.images) for trials in files]
    for first, second in combinations(range(len(files)), 2):
        if len(common := sets[first] & sets[second]) < 3:
            continue
        pair = files[first], files[second]
        compared = [image for image in ranked if image in common][:_IMAGES_COMPARED]
        likeness = np.median(
            [
                _likeness(responses(first, image), responses(second, image), *pair)
                for image in compared
            ]
        )
        if likeness > _IDENTICAL or (likeness > _CLEANED and _may_be_versions(*pair)):
            found.append(Caveat("copied_trials", first=str(pair[0].path), second=str(pair[1].path)))
    return found


def _likeness(ours: np.ndarray, theirs: np.ndarray, first: Trials, second: Trials) -> float:
    """The highest correlation between two sets of trials, on the channels and times they share."""
    at = np.array(positions_in(second.channels, first.channels))
    slack = 0.5 / second.rate
    inside = (first.times > second.times[0] - slack) & (first.times < second.times[-1] + slack)
    nearest = np.abs(second.times - first.times[inside, None]).argmin(1)
    sides = ours[:, at >= 0][..., inside], theirs[:, at[at >= 0]][..., nearest]
    if not sides[0].size:
        return 0.0
    rows = []
    for side in map(np.nan_to_num, sides):
        centred = side.astype(float) - side.mean(2, keepdims=True, dtype=float) * (inside.sum() > 1)
        flat = centred.reshape(len(side), -1)
        rows.append(flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-300))
    return float((rows[0] @ rows[1].T).max())


def _may_be_versions(first: Trials, second: Trials) -> bool:
    """Tell whether two files show the images in the same order, and are not numbered runs."""
    names = [str(trials.path) for trials in (first, second)]
    parts = [re.findall(r"(?:run|ses|session|task|block)-([^\W_]+)", name) for name in names]
    if len({re.sub(r"\d+", "#", name) for name in names}) == 1 or (
        all(parts) and parts[0] != parts[1]
    ):
        return False
    triples = [
        set(zip(t.images, t.images[1:], t.images[2:], strict=False)) for t in (first, second)
    ]
    return len(triples[0] & triples[1]) > min(map(len, triples)) / 2

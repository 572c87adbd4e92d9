"""From a data set's files to its stages, with the cheap checks first."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch

from brainalign.data import templates
from brainalign.data.cache import CachedResponses, cached_responses
from brainalign.data.features import Computation, ImageFeatures, features_of, pictures_in
from brainalign.data.names import concept_key, subject_label
from brainalign.data.options import DataOptions
from brainalign.data.preprocessing.conversion import Rows
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.timing import check_same_times
from brainalign.data.preprocessing.whitening import MOST_SCALE_RATIO, scale_ratio
from brainalign.data.readers.source import Source, Split, rate_of
from brainalign.data.splits import block_leak, check_disjoint, hold_out, shuffled
from brainalign.data.stages import Stage, StageName, join
from brainalign.data.stimuli import Stimuli
from brainalign.errors import UserError, listing
from brainalign.registry import to_recipe
from brainalign.spec import DataSpec, Subject
from brainalign.vision.text import has_text, picture_parts

_MOST_LINES = 8
_SEEN = "The result is not zero-shot: the test images were trained on, in other sessions."


@dataclass(frozen=True)
class Prepared:
    """A data set with all its caches filled.

    Attributes:
        notes: How it was read.
        caveats: What a reader of any result on it must know.
        unused_options: Each option that had no effect, with the reason.
        training_minutes: The recording time of the trials that are trained on, without breaks.
        file_digests: Of each image's file by the image's id, if the files were read.
        feature_origins: For extracted features, a digest of what each split's came from.
    """

    spec: DataSpec
    layout: str
    responses: dict[Subject, CachedResponses]
    stages: dict[StageName, Stage]
    notes: list[str]
    caveats: list[str]
    unused_options: dict[str, str]
    feature_origins: dict[Split, str]
    training_minutes: float | None
    file_digests: dict[str, str]


def prepare(data: DataOptions, device: torch.device) -> Prepared:
    train_subjects, test_subjects = data.chosen_subjects()
    subjects: dict[Split, list[Subject]] = {"train": train_subjects, "test": test_subjects}
    sources, stimuli = data.open_chosen()
    if missing := [
        file for source in sources.values() for file in source.files if not file.exists()
    ]:
        raise UserError(
            f"Missing from the data set: {listing(missing, limit=12)}.\nCopy or download them."
        )
    if not data.features and any(map(picture_parts, data.views.values())):
        for split, chosen in subjects.items():
            known = {image for subject in chosen for image in sources[subject].known_images(split)}
            stimuli.check(sorted(known), split)

    responses = _convert(data, sources)
    rows = {
        split: {subject: responses[subject].rows[split] for subject in chosen}
        for split, chosen in subjects.items()
    }
    shown = {
        split: {image: concept for rows in each.values() for image, concept in rows.shown.items()}
        for split, each in rows.items()
    }
    _check_split(data, rows, shown)
    trained, validated = _training_images(data, shown["train"])
    images = {split: list(concepts_of) for split, concepts_of in shown.items()}
    folders = [*filter(None, [data.images]), *data.image_folders()]
    how = Computation(data.backbone, data.cache_dir, device, folders)
    found = _features(data, stimuli, shown, how)
    features = found.of
    notes = [note for one in responses.values() for note in one.notes]
    notes = data.reading_notes + notes + found.notes
    caveats = [caveat for one in responses.values() for caveat in one.caveats + one.faults]
    orders = [order for subject in test_subjects for order in sources[subject].presentations()]
    if data.allow_seen_images:
        caveats.append(_SEEN)
    elif leak := block_leak(orders, shown, pictures_in(features, data.views)):
        caveats.append(_blocks(data, leak))
    if found.twins and not data.allow_seen_images:
        caveats.append(_leak(data, found.twins, images))

    texts = [role for role, view in data.views.items() if has_text(view)]
    training = rows["train"], shown["train"], features["train"], texts
    stages: dict[StageName, Stage] = {
        "train": join(*training, keep=trained.__contains__),
        "val": join(*training, keep=validated.__contains__),
        "test": join(rows["test"], shown["test"], features["test"], texts),
    }
    if data.templates:
        others = templates.templates_for(stages["test"], data.templates, data.views, how)
        stages["test"] = replace(stages["test"], templates=others)
        caveats.append(templates.CAVEAT)
    first = responses[train_subjects[0]]
    spec = DataSpec(
        channels=tuple(first.channels),
        times=tuple(first.times),
        sfreq=_rate(first),
        subjects=tuple(train_subjects),
        views={role: values.shape[-1] for role, values in features["train"].items()},
        stacks={role: rows.shape[1] for role, rows in features["train"].items() if rows.ndim == 3},
    )
    layout = "; ".join(dict.fromkeys(source.layout for source in sources.values()))
    notes, caveats = (list(dict.fromkeys(said)) for said in (notes, caveats))
    unused = data.unused_options()
    if data.without_concepts:
        left_out = {
            concept
            for concept in shown["train"].values()
            if concept_key(concept) in data.without_concepts
        }
        notes.append(
            f"{len(left_out):,} concepts are kept out of training by --data.without_concepts."
        )
        if not left_out:
            unused["data.without_concepts"] = (
                "none of them is trained on. Check the names, or drop it."
            )
    minutes = _minutes(data, sources, rows["train"], trained)
    return Prepared(
        spec,
        layout,
        responses,
        stages,
        notes,
        caveats,
        unused,
        found.origins,
        minutes,
        found.file_digests,
    )


def _training_images(data: DataOptions, shown: dict[str, str]) -> tuple[set[str], set[str]]:
    """Those to train on, and those to validate on."""
    if unwanted := set(data.without_concepts):
        shown = {image: name for image, name in shown.items() if concept_key(name) not in unwanted}
    held_out: set[str] = set()
    if data.val_fraction:
        held_out = hold_out(shown.values(), data.val_fraction, data.split_seed, "val_fraction")
    trained = [image for image in shown if shown[image] not in held_out]
    if data.train_fraction < 1:
        count = math.ceil(data.train_fraction * len(trained))
        trained = shuffled(trained, data.split_seed, "train_fraction")[:count]
    return set(trained), {image for image in shown if shown[image] in held_out}


def _minutes(
    data: DataOptions, sources: dict[Subject, Source], rows: dict[Subject, Rows], trained: set[str]
) -> float | None:
    total = 0.0
    for subject, each in rows.items():
        if not (seconds := data.seconds_per_trial or sources[subject].seconds_per_trial()):
            return None
        total += (
            seconds * each.n_trials * sum(map(trained.__contains__, each.images)) / len(each.images)
        )
    return total / 60


def _rate(responses: CachedResponses) -> float:
    if len(responses.times) > 1:
        return rate_of(responses.times)
    recorded = responses.preprocessing.recorded
    return responses.treatment.rate or (recorded.rate if recorded else 1.0)


def _blocks(data: DataOptions, leak: str) -> str:
    """Refuse a split of our own that cuts through blocks, or else word the caveat."""
    if not (data.draws_test_set and data.refuses_leaks):
        return leak
    raise UserError(
        f"{data.root}: {leak}\nSay which class or block each image belongs to, with a column "
        "`concept` or --data.columns '{concept: COLUMN}', or give a column `split`."
    )


def _leak(data: DataOptions, twins: set[tuple[int, int]], images: dict[Split, list[str]]) -> str:
    """Refuse test images that are training images, or else word the caveat."""
    count = len({tested for tested, _ in twins})
    cause = f"{count:,} test image(s) have the pixels or the features of training images"
    if not data.refuses_leaks:
        return f"The result is not zero-shot: {cause}."
    pairs = [
        f"{images['test'][a]} is a copy of the training image {images['train'][b]}"
        for a, b in sorted(twins)
    ]
    listed = ("\n  " if len(pairs) <= _MOST_LINES else "; ").join(pairs)
    raise UserError(
        f"{data.features or data.root}: {cause}:\n  {listed}\n"
        "The result would not be zero-shot. Keep each picture on one side."
    )


def _features(
    data: DataOptions, stimuli: Stimuli, shown: dict[Split, dict[str, str]], how: Computation
) -> ImageFeatures:
    """Subjects who saw the same images share one reading."""
    views, ready = data.views, data.features
    key = [to_recipe(data.backbone), list(to_recipe(views).items()), ready, data.cache_dir]
    key += [how.caption_folders, [list(each.items()) for each in shown.values()]]
    if ready:
        key.append([stimuli.orders(split) for split in shown])
    elif any(map(picture_parts, views.values())):
        key.append([stimuli.places_of(list(ids), split) for split, ids in shown.items()])
    return data.memory.get("features", key, partial(features_of, shown, stimuli, views, ready, how))


def _convert(data: DataOptions, sources: dict[Subject, Source]) -> dict[Subject, CachedResponses]:
    """Every subject's responses, on the first one's channels and times."""
    responses: dict[Subject, CachedResponses] = {}
    for subject, source in sources.items():
        converted = cached_responses(source, data.treatment(source), data.cache_dir)
        first_subject, first = next(iter(responses.items()), (subject, converted))
        if converted.channels != first.channels:
            matched = replace(converted.treatment, channels=first.channels)
            converted = cached_responses(source, matched, data.cache_dir)
        if converted.faults and data.refuses_leaks:
            raise UserError(f"{converted.faults[0]}\nTake one away, or name it in --data.ignore.")
        if subject in data.fitted:
            converted = _as_fitted(converted, data.fitted[subject], source, data)
        check_same_times(
            converted.times, first.times, source.files[0], subject_label(first_subject)
        )
        responses[subject] = converted
    return responses


def _as_fitted(
    responses: CachedResponses, stored: Preprocessing, source: Source, data: DataOptions
) -> CachedResponses:
    """The responses with a checkpoint's whitening, which is theirs unless the files changed."""
    forms = [(each.channels, each.treatment.whitening) for each in (responses, stored)]
    # A checkpoint before format 3 could not tell that the files are now in another unit.
    if forms[0] != forms[1] or not stored.recorded:
        return responses
    refitted = responses.preprocessing.sessions
    kept = {name: each for name, each in stored.sessions.items() if name in refitted}
    if all(each.agrees_with(refitted[name]) for name, each in kept.items()):
        return responses
    for name, each in kept.items():
        factor = scale_ratio(refitted[name].spread, each.spread)
        if not 1 / MOST_SCALE_RATIO < factor < MOST_SCALE_RATIO:
            raise UserError(
                f"{source.files[0]}: the signals are {factor:.3g} times as large as in training."
                "\nRestore them, or start a new run."
            )
    return cached_responses(source, responses.treatment, data.cache_dir, kept)


def _check_split(
    data: DataOptions, rows: dict[Split, dict[Subject, Rows]], shown: dict[Split, dict[str, str]]
) -> None:
    for split, by_subject in rows.items():
        if empty := [
            subject_label(subject) for subject in by_subject if not by_subject[subject].images
        ]:
            size = data.repetitions[split]
            hint = f" --data.{split}_repetitions needs {size} of one image." if size else ""
            raise UserError(f"{data.root}: there are no {split} trials for {listing(empty)}.{hint}")
    if not data.allow_seen_images:
        check_disjoint(shown["train"].values(), shown["test"].values(), "concepts", data.root)
        check_disjoint(shown["train"], shown["test"], "images", data.root)
    elif not set(shown["train"].values()) & set(shown["test"].values()):
        raise UserError("--data.allow_seen_images: no test concept is trained on. Drop it.")
    if len(shown["test"]) < 2:
        raise UserError(f"{data.root} has only one test image, and ranking needs two or more.")

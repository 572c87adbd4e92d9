"""From a data set's files to its stages, with the cheap checks first."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch

from brainalign.data.cache import CachedResponses, cached_responses
from brainalign.data.conversion import Rows
from brainalign.data.names import subject_label
from brainalign.data.source import Source, Split
from brainalign.data.splits import check_disjoint, hold_out
from brainalign.data.stages import Stage, StageName, join
from brainalign.data.stimuli import Features, Stimuli, extracted_features, ready_features
from brainalign.data.timing import check_same_times, rate_of
from brainalign.errors import UserError, listing
from brainalign.registry import to_recipe
from brainalign.spec import DataSpec, Subject

if TYPE_CHECKING:
    from brainalign.data.module import BrainData


@dataclass(frozen=True)
class Prepared:
    """A data set with all its caches filled."""

    spec: DataSpec
    layout: str
    responses: dict[Subject, CachedResponses]
    stages: dict[StageName, Stage]
    notes: list[str]


def prepare(data: "BrainData", device: torch.device) -> Prepared:
    train_subjects, test_subjects = data.chosen_subjects()
    subjects: dict[Split, list[Subject]] = {"train": train_subjects, "test": test_subjects}
    sources, stimuli = data.open_chosen()
    if missing := [file for own in sources.values() for file in own.files if not file.exists()]:
        raise UserError(
            f"Missing from the data set: {listing(missing, limit=12)}.\nCopy or download them."
        )
    if not data.features:
        for split, chosen in subjects.items():
            known = {image for subject in chosen for image in sources[subject].known_images(split)}
            stimuli.check(sorted(known), split)

    responses = _convert(data, sources)
    rows = {
        split: {subject: responses[subject].rows[split] for subject in chosen}
        for split, chosen in subjects.items()
    }
    shown = {
        split: {image: concept for own in each.values() for image, concept in own.shown.items()}
        for split, each in rows.items()
    }
    _check_split(data, rows, shown)
    held_out: set[str] = set()
    if data.val_fraction:
        concepts = shown["train"].values()
        held_out = hold_out(concepts, data.val_fraction, data.split_seed, "val_fraction")

    images = {split: list(own) for split, own in shown.items()}
    notes = [note for own in responses.values() for note in own.notes]
    features, assumed = _features(data, stimuli, images, device)
    notes += assumed

    training = rows["train"], shown["train"], features["train"]
    stages: dict[StageName, Stage] = {
        "train": join(*training, keep=lambda concept: concept not in held_out),
        "val": join(*training, keep=lambda concept: concept in held_out),
        "test": join(rows["test"], shown["test"], features["test"]),
    }
    first = responses[train_subjects[0]]
    spec = DataSpec(
        channels=tuple(first.channels),
        times=tuple(first.times),
        sfreq=rate_of(first.times),
        subjects=tuple(train_subjects),
        views={role: values.shape[-1] for role, values in features["train"].items()},
        stacks={role: own.shape[1] for role, own in features["train"].items() if own.ndim == 3},
    )
    layout = "; ".join(dict.fromkeys(source.layout for source in sources.values()))
    return Prepared(spec, layout, responses, stages, list(dict.fromkeys(notes)))


def _features(
    data: "BrainData", stimuli: Stimuli, images: dict[Split, list[str]], device: torch.device
) -> tuple[dict[Split, Features], list[str]]:
    """The features with notes on them. Subjects who saw the same images share one reading."""
    backbone, views, ready = data.backbone, data.views, data.features
    made_by = [to_recipe(backbone), list(to_recipe(views).items())]
    if ready:
        key = [made_by, ready, images, [stimuli.orders(split) for split in images]]
        return data.kept.get(
            "features", key, lambda: ready_features(ready, stimuli, images, backbone, views)
        )

    def extract() -> tuple[dict[Split, Features], list[str]]:
        paths = {split: stimuli.files(ids, split) for split, ids in images.items()}
        return extracted_features(paths, backbone, views, data.cache_dir, device), []

    places = [stimuli.places_of(ids, split) for split, ids in images.items()]
    return data.kept.get("features", [made_by, data.cache_dir, places], extract)


def _convert(data: "BrainData", sources: dict[Subject, Source]) -> dict[Subject, CachedResponses]:
    """Every subject's responses, on the first one's channels and times."""
    responses: dict[Subject, CachedResponses] = {}
    for subject, source in sources.items():
        own = cached_responses(source, data.treatment(source), data.cache_dir)
        first_subject, first = next(iter(responses.items()), (subject, own))
        if own.channels != first.channels:
            matched = replace(own.treatment, channels=first.channels)
            own = cached_responses(source, matched, data.cache_dir)
        check_same_times(own.times, first.times, source.files[0], subject_label(first_subject))
        responses[subject] = own
    return responses


def _check_split(
    data: "BrainData", rows: dict[Split, dict[Subject, Rows]], shown: dict[Split, dict[str, str]]
) -> None:
    for split, own in rows.items():
        if empty := [subject_label(subject) for subject in own if not own[subject].images]:
            size = data.repetitions[split]
            hint = f" --data.{split}_repetitions needs {size} of one image." if size else ""
            raise UserError(f"{data.root}: there are no {split} trials for {listing(empty)}.{hint}")
    check_disjoint(shown["train"].values(), shown["test"].values(), "concepts", data.root)
    check_disjoint(shown["train"], shown["test"], "images", data.root)
    if len(shown["test"]) < 2:
        raise UserError(f"{data.root} has only one test image, and ranking needs two or more.")

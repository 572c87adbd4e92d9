"""A trained model with all that it needs to take new recordings and images."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from brainalign._utils.files import absolute, default_cache_dir, digest
from brainalign._utils.networks import weights_digest
from brainalign.caveats import from_records
from brainalign.config.plugin_code import code_digests
from brainalign.data.copies import KnownPictures
from brainalign.data.features import Computation
from brainalign.decoding.accuracy import Accuracy
from brainalign.decoding.calibration import SessionWhitenings
from brainalign.decoding.candidates import Candidates, FeatureFile, ImageFiles, by_name, saved_in
from brainalign.decoding.gallery import Gallery
from brainalign.decoding.inputs import SignalOptions
from brainalign.decoding.model_input import ModelInput, Training
from brainalign.decoding.queries import Queries, sharpness_of
from brainalign.errors import UserError, listing, suggestion
from brainalign.evaluation.probabilities import FEWEST_HELD_OUT
from brainalign.registry import classes_in, from_recipe
from brainalign.runs.reopening import StoredRun
from brainalign.spec import DataSpec, Features
from brainalign.training.compatibility import check_scale, code_caveats
from brainalign.training.file_names import NamedPictures
from brainalign.vision.images import files_under

log = logging.getLogger(__name__)

# A folder, an .npz of ready features, image files, pictures in memory (by name, or numbered from
# 0), or a gallery made from one of these.
Images = str | Path | Iterable[Any] | Mapping[str, Any] | Gallery

MAX_ROWS = 20_000_000


def load(
    path: str | Path,
    device: str | torch.device = "cpu",
    cache_dir: str | Path | None = None,
    weights: str | Path | None = None,
    calibration: str | Path | None = None,
    plugins: Any = None,
) -> "Decoder":
    """Load the decoder in a run's folder, an export or a checkpoint. It needs no training data.

    Args:
        path: The folder or the file.
        device: Where the model and the backbone run.
        cache_dir: For features and galleries. Default: BRAINALIGN_CACHE, else the user's cache.
        weights: A local file of the backbone's weights, if they have moved or cannot be fetched.
        calibration: A file that `decoder.calibration.save` wrote.
        plugins: The file, module or class of each plug-in that the model needs. Default: those in
            the run's configuration that you have trained with yourself.
    """
    run = StoredRun(path, {"weights": weights})
    run.import_plugins(plugins)
    cache = absolute(cache_dir) if cache_dir else default_cache_dir()
    decoder = Decoder(run, torch.device(device), cache)
    if calibration:
        decoder.calibration.load(calibration)
    return decoder


class Decoder:
    """Ranks images for brain signals. `brainalign.load` makes it.

    Attributes:
        channels: The rows that an array of signals must have.
        calibration: The whitening of the new subjects and sessions that it has been given.
    """

    def __init__(self, run: StoredRun, device: torch.device, cache_dir: Path) -> None:
        self.model = run.model().to(device)
        self._run, self._record, self._cache_dir = run, run.record, cache_dir
        self.spec = DataSpec(**run.record["spec"])
        self.simulated: bool = run.record["simulated"]
        self.probabilities = run.probabilities()
        stored = run.preprocessing
        self._training = Training(stored, run.data_options, self.spec.sfreq)
        first = next(iter(stored.values()))
        self.channels = list(first.recorded.kinds if first.recorded else first.channels)
        steps = replace(first.treatment, channels=first.channels, repetitions={}, robust=False)
        self.calibration = SessionWhitenings(digest([steps.key(), first.times]))

    @torch.inference_mode()
    def rank(
        self,
        epochs: Any,
        images: Images,
        top_k: int = 5,
        *,
        average_by: str | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Rank the images for each epoch.

        The table has `epoch`, `rank`, `image`, `score` and, where it is known, `probability`.
        `attrs["notes"]` says what was done, and `attrs["accuracy"]` has the figures of
        `RetrievalMetrics`, if the images that were shown are known.

        Args:
            epochs: MNE's `Epochs` or `Evoked` with the stimulus at time 0, its `Raw`, a file's
                path, or an array (trials, channels, samples) shaped like those of training.
            images: The candidates.
            top_k: Images for each epoch.
            average_by: A metadata column. Epochs with the same value are averaged, and named by it.
            options: The fields of `SignalOptions`, such as `subject`, `session` and `scale`.
        """
        if top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        responses = self._input(epochs, options, average_by)
        queries, points = self._embed(responses, average_by)
        gallery = self.gallery(images)
        top_k = min(top_k, len(gallery))
        if len(points) * top_k > MAX_ROWS:
            raise UserError(f"The table would have over {MAX_ROWS:,} rows. Lower top_k.")
        sharpness, unsure = sharpness_of(queries, self.probabilities)
        if self._record.get("probabilities") == {} == self.probabilities:
            unsure.append(
                f"There are no probabilities. They need a subject's own fit on {FEWEST_HELD_OUT} "
                "images or more, by brainalign 0.4 or later, and no lender that has met those "
                "images through a lender of its own."
            )
        accuracy, parts = Accuracy(queries.true_images, gallery.ids, top_k), []
        repetitions = self.model.as_input(queries.repetitions)
        for rows, scores in gallery.scores(points, repetitions, self.model.score_means):
            accuracy.update(rows, scores)
            factors = None if sharpness is None else sharpness[rows]
            parts.append(ranking_table(queries.labels[rows], gallery.ids, scores, top_k, factors))
        table = pd.concat(parts, ignore_index=True)
        caveats = from_records(self._record["data_caveats"] + self._record["caveats"])
        notes = [f"Of the model: {caveat}" for caveat in caveats + code_caveats(self._record)]
        notes += responses.notes + gallery.notes
        if wild := sorted(responses.wild):
            notes.append(f"{len(wild):,} wild trials were damped: epochs {listing(wild, 12)}.")
        if self.model.transductive:
            notes.append("Each query is ranked alone, without the run's calibration.")
        table.attrs["notes"] = notes + unsure
        if any(queries.true_images):
            trained = self._met(responses, gallery, accuracy.column_of)
            table.attrs["accuracy"] = accuracy.summary(trained)
        return table

    @torch.inference_mode()
    def embed_brain(
        self, epochs: Any, *, average_by: str | None = None, **options: Any
    ) -> np.ndarray:
        """Return a point for each epoch or average, as (n, width). Options are as for `rank`."""
        return self._embed(self._input(epochs, options, average_by), average_by)[1].cpu().numpy()

    def preprocess(self, epochs: Any, *, average_by: str | None = None, **options: Any) -> Tensor:
        """Return the network's input (n, n_chans, n_times), cleaned and whitened as in training.

        The options are as for `rank`. Rejected trials are left out.
        """
        queries = Queries(self._input(epochs, options, average_by), average_by)
        order, signals = zip(*queries.pieces(), strict=True)
        return torch.cat(signals)[np.concatenate(order).argsort()]

    def calibrate(self, epochs: Any, **options: Any) -> SessionWhitenings:
        """Fit and keep the whitening of a subject's session, on trials that need no labels."""
        self._input(epochs, options, recalibrate=True)
        return self.calibration

    def embed_images(self, images: Images) -> np.ndarray:
        """Return the images' points (images, width), in the order of `gallery(images).ids`."""
        return torch.cat(list(self.gallery(images).pieces())).numpy()

    def gallery(self, images: Images) -> Gallery:
        """Prepare images once, to rank them many times."""
        if not isinstance(images, Gallery):
            with self._candidates(images) as candidates:
                embed = partial(self._embed_features, source=candidates.source)
                return Gallery(candidates, embed, self._key, self._cache_dir)
        if images.model_key != self._key:
            raise UserError("This gallery was prepared by another model.")
        return images

    @contextmanager
    def _candidates(self, images: Any) -> Iterator[Candidates]:
        options, others = self._record["data"]["options"], ""
        views = {role: from_recipe(options["views"][role]) for role in self.model.view_roles}
        if isinstance(images, str | Path):
            if absolute(images).suffix.lower() in (".npz", ".npy"):
                yield FeatureFile(absolute(images), views)
                return
            images, others = files_under(absolute(images))
        how = Computation(self._run.backbone(), self._cache_dir, self.model.device)
        named = by_name(images)
        if not isinstance(images, Mapping) and all(
            isinstance(one, str | Path) for one in named.values()
        ):
            files = ImageFiles([Path(path).expanduser() for path in named.values()], views, how)
            files.notes = [others] * bool(others)
            yield files
            return
        with TemporaryDirectory() as folder:
            yield ImageFiles(saved_in(Path(folder), named), views, how, list(map(str, named)))

    @torch.inference_mode()
    def _embed_features(self, features: Features, source: Path | None) -> Tensor:
        for role, rows in features.items():
            if rows.shape[-1] != self.spec.views[role]:
                raise UserError(
                    f"The {role} features are {rows.shape[-1]} wide, and the model's are "
                    f"{self.spec.views[role]}. Use those of the backbone it was trained with."
                )
        # Features that are extracted as in training may have any scale that their images give.
        if source or self._run.moved["weights"] or self._run.data_options["features"]:
            check_scale(self._record["feature_norms"], features, self.model, source or "The images")
        return self.model.embed_features(features)

    def _input(
        self,
        epochs: Any,
        options: dict[str, Any],
        average_by: str | None = None,
        recalibrate: bool = False,
    ) -> ModelInput:
        known = [option.name for option in fields(SignalOptions)]
        for name in options.keys() - known:
            raise UserError(f"There is no option {name}. {suggestion(name, known)}")
        context = self._training, self.calibration, self._cache_dir
        responses = ModelInput(epochs, SignalOptions(**options), *context, average_by, recalibrate)
        if not recalibrate:
            for note in responses.calibrated:
                log.warning(note)
        return responses

    def _embed(self, responses: ModelInput, average_by: str | None) -> tuple[Queries, Tensor]:
        """Make the queries, and their points (queries, width)."""
        queries = Queries(responses, average_by)
        subject, order, points = self.spec.subject_index(responses.subject), [], []
        for some, signals in queries.pieces():
            order.append(some)
            points.append(self.model.embed_responses(signals, torch.full((len(some),), subject)))
        return queries, torch.cat(points)[np.concatenate(order).argsort()]

    def _met(self, responses: ModelInput, gallery: Gallery, column_of: dict[str, int]) -> set[str]:
        """Return the concepts that were trained on, and the true images that show one of them."""
        history, given = self.model.history, responses.given
        trained = set(history.trained_concepts)
        if not trained.isdisjoint(column_of):
            sketches = gallery.sketches_of([*column_of.values()])
            trained -= history.unrelated_file_names(NamedPictures([*column_of], sketches))
        pairs = zip(given.true_images or (), given.true_concepts or (), strict=False)
        trained |= {image for image, concept in pairs if concept in trained}
        copies = gallery.copies_among(column_of.values(), self._known_pictures)
        return trained | {image for image, column in column_of.items() if column in copies}

    @cached_property
    def _known_pictures(self) -> dict[str, KnownPictures]:
        return {kind: KnownPictures(kind, rows) for kind, rows in self._record["sketches"].items()}

    @cached_property
    def _key(self) -> str:
        views = self._record["data"]["options"]["views"]
        code = code_digests(classes_in([self._record["model"], views]))
        return digest([self._record["model"], views, code, weights_digest(self.model)])


def ranking_table(
    labels: np.ndarray,
    ids: list[str],
    scores: Tensor,
    top_k: int,
    sharpness: np.ndarray | None = None,
) -> pd.DataFrame:
    """List each query's best images, given the scores (queries, images).

    With a `sharpness` (queries,), an image's probability is the softmax of the scores times that.
    """
    best_scores, best_images = scores.topk(min(top_k, len(ids)))
    n_queries, n_ranks = best_images.shape
    columns = {
        "epoch": np.repeat(labels, n_ranks),
        "rank": np.tile(np.arange(1, n_ranks + 1), n_queries),
        "image": [ids[column] for column in best_images.flatten().tolist()],
        "score": best_scores.flatten().cpu().numpy(),
    }
    if sharpness is not None:
        factors = torch.from_numpy(sharpness).to(scores)[:, None]
        # A few rows at a time, since each step copies them.
        pieces = zip(factors.split(32), scores.split(32), strict=True)
        totals = torch.cat([(factor * rows).logsumexp(1, True) for factor, rows in pieces])
        columns["probability"] = (factors * best_scores - totals).exp().flatten().cpu().numpy()
    return pd.DataFrame(columns)

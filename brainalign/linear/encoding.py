"""Identification by an encoding model (Kay et al. 2008; Gifford et al. 2022)."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from brainalign._utils.layers import in_full_precision
from brainalign.data import BrainData
from brainalign.data.names import subject_label
from brainalign.errors import UserError
from brainalign.evaluation.probabilities import FEWEST_HELD_OUT, Probabilities
from brainalign.geometries import Euclidean
from brainalign.linear import borrowing, search
from brainalign.linear.bins import bin_centres, binned, count_bins, finest_width
from brainalign.linear.blending import blend_for
from brainalign.linear.closed_form import ClosedFormMethod
from brainalign.linear.design import Design, compressed
from brainalign.linear.fitted_map import FittedMap
from brainalign.linear.lender import Findings, Layout, Lender
from brainalign.linear.observed import Observed, observe
from brainalign.linear.stored_lenders import lenders_in
from brainalign.linear.training_set import TrainingSet
from brainalign.registry import register
from brainalign.spec import DataSpec
from brainalign.training.history import History
from brainalign.training.method import Measure

log = logging.getLogger(__name__)

_MOST_VALUES = 8192


@register
class EncodingModel(ClosedFormMethod):
    """Predicts the response to each image from all the views, and ranks by the likelihood.

    Each subject has a map of their own, and one more serves strangers. Under LOSO there is only
    that one. With several, a response's point has its map's number as a last column, and an image
    has a point for each map.

    Args:
        views: The roles in data.views to predict from. A run leaves the others out. Default: all.
    """

    chooses_views = borrows = True
    takes_root: Tensor
    maps: Any

    def __init__(self, views: list[str] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._reads_all = views is None
        self._lenders: list[Lender] = []
        self.view_roles, self.geometry = tuple(views or ()), Euclidean()
        if views is not None and len(set(views)) < max(1, len(views)):
            raise UserError(f"--model.views needs one or more different roles, not {views}.")

    def check_views(self, roles: list[str]) -> None:
        self.view_roles = tuple(roles) if self._reads_all else self.view_roles
        super().check_views(roles)

    def build(self, spec: DataSpec) -> None:
        self._bin_width = finest_width(spec, _MOST_VALUES)
        self._layout = Layout(spec.channels, bin_centres(spec, self._bin_width))
        self.register_buffer("takes_root", torch.zeros(len(self.view_roles), dtype=torch.bool))
        self.spec = spec
        self._make_maps(1)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._make_maps(sum(name.endswith(".readout") for name in checkpoint["state_dict"]))

    def solve(self, train: TrainingSet) -> None:
        features = [train.features[role] for role in self.view_roles]
        design = Design.of(features, [train.cells.get(role, 1) for role in self.view_roles])
        self.takes_root.copy_(design.takes_root)
        assert self.spec
        everyone = train.subjects.unique().tolist()
        groups = [everyone]
        if len(everyone) > 1 and not train.tests_other_subjects:
            groups = [[subject] for subject in everyone] + groups
        self._make_maps(len(groups))
        given = [lender.to(design.mean) for lender in self._lenders]
        # Each subject is first fitted alone, to have something to lend to the others.
        peers = [self._as_lender(design, train, subject) for (subject,) in groups[:-1]]
        self.record |= {"probabilities": {}, "findings": []}
        # By these, a borrower finds the images that `Findings.images` counts.
        self.record["training_sketches"] = History.of_training_on(self.data).sketches
        for number, subjects in enumerate(groups):
            others = [*peers[:number], *peers[number + 1 :]] if len(subjects) == 1 else []
            self._fit_map(self.maps[number], design, train, subjects, others + given)

    def borrow(self, path: Path, checkpoint: dict[str, Any], data: BrainData) -> list[str]:
        lenders = lenders_in(checkpoint, path, self.view_roles, data)
        self._lenders.extend(lenders)
        return [lender.name for lender in lenders]

    def embed_brain(self, signals: Tensor, subjects: Tensor) -> Tensor:
        responses = binned(signals, self._bin_width).flatten(1)
        points = torch.stack([responses @ fitted.readout for fitted in self.maps], 1)
        if len(self.maps) == 1:
            return points[:, 0]
        return torch.cat([points[torch.arange(len(points)), subjects], subjects[:, None]], 1)

    def embed_gallery(self, features: dict[str, Tensor]) -> Tensor:
        roots = zip(self.view_roles, self.takes_root, strict=True)
        inputs = torch.cat([compressed(features[role], root) for role, root in roots], 1)
        return torch.stack([fitted(inputs) for fitted in self.maps], 1).squeeze(1)

    def compare(self, brain: Tensor, images: Tensor, measure: Measure) -> Tensor:
        if len(self.maps) == 1:
            return measure(brain, images)
        scores = brain.new_empty(len(brain), len(images))
        for number in brain[:, -1].long().unique().tolist():
            rows = brain[:, -1] == number
            scores[rows] = measure(brain[rows, :-1], images[:, number]).to(scores)
        return scores

    def score(self, brain: Tensor, images: Tensor) -> Tensor:
        return self.score_means(brain, images, None)

    @in_full_precision
    def score_means(self, brain: Tensor, images: Tensor, repetitions: Tensor | None) -> Tensor:
        if len(self.maps) == 1:
            return self.maps[0].score(brain, images, repetitions)
        scores = brain.new_empty(len(brain), len(images))
        for number in brain[:, -1].long().unique().tolist():
            rows = brain[:, -1] == number
            counts = None if repetitions is None else repetitions[rows]
            scores[rows] = self.maps[number].score(brain[rows, :-1], images[:, number], counts)
        return scores

    def _fit_map(
        self,
        fitted: FittedMap,
        design: Design,
        train: TrainingSet,
        subjects: list[int],
        lenders: list[Lender],
    ) -> None:
        """Fit one map on some subjects, and record its findings and its probabilities."""
        assert self.spec
        observed, factors = observe(train, subjects, self._bin_width)
        if lenders:
            solution, shares = borrowing.solve(design, observed, self._layout, lenders)
            pairs = zip(lenders, shares, strict=True)
            lent = ", ".join(f"{share:.0%} from {lender.name}" for lender, share in pairs)
            log.info("Borrowed, as a share of the predictions' variance: %s", lent)
        else:
            solution = search.solve(design, observed)
        fitted.take(solution, factors, observed.trials_in_row)
        if blend := blend_for(lenders, design, observed, factors, self._layout):
            fitted.blend_in(blend)
        self.report_choices(self._choices(solution, observed.images))
        self.record["findings"].append(
            Findings.of(solution, design.scale, observed, self._layout).record()
        )
        # Images that a lender's lender has met are easier than new ones, and cannot calibrate.
        is_calibrated = not any(lender.has_met_others for lender in lenders)
        if len(subjects) == 1 and solution.n_held_out >= FEWEST_HELD_OUT and is_calibrated:
            subject = self.spec.subjects[subjects[0]]
            self.record["probabilities"][subject] = asdict(_probabilities(observed, solution))

    def _as_lender(self, design: Design, train: TrainingSet, subject: int) -> Lender:
        """Fit a subject alone."""
        assert self.spec
        observed, _ = observe(train, [subject], self._bin_width)
        solution = search.solve(design, observed)
        findings = Findings.of(solution, design.scale, observed, self._layout)
        weights = solution.design.scale[:, None] * solution.weights[:, : len(findings.spreads)]
        shared = {image: place for place, image in enumerate(findings.images)}
        name = subject_label(self.spec.subjects[subject])
        return Lender(name, design.mean, weights, findings, shared)

    def _choices(self, solution: search.Solution, images: Tensor) -> dict[str, float]:
        """List the chosen settings, and each view's share in the weighted features' variance."""
        assert self.spec
        design, settings = solution.design, solution.settings
        variances = design.rows(images[:256]).square().sum(0)
        by_view = (variances / variances.sum()).split([view.shape[1] for view in design.views])
        samples = min(self._bin_width * settings.bin_width, self.spec.n_times)
        pairs = zip(self.view_roles, by_view, strict=True)
        return {f"share_{role}": shares.sum().item() for role, shares in pairs} | {
            "relevance_steps": solution.rounds,
            "bin_ms": 1000 * samples / self.spec.sfreq,
            "full_share": settings.full_share,
            "rank": settings.rank,
        }

    def _make_maps(self, count: int) -> None:
        assert self.spec
        n_values = self.spec.n_chans * count_bins(self.spec, self._bin_width)
        n_features = sum(self.spec.views[role] for role in self.view_roles)
        self.maps = nn.ModuleList(FittedMap(n_values, n_features) for _ in range(count))
        self.maps.to(self.device, self.dtype)


def _probabilities(observed: Observed, solution: search.Solution) -> Probabilities:
    """Say for which queries the scores are log-probabilities. Only repetitions tell the noise."""
    if observed.noise is None:
        return Probabilities.for_means_of(observed.trials_in_row, sharpness=1.0)
    # The more trials a query has beyond a training row's, the more rests on the estimated error.
    # That estimate draws on all the images and all the components.
    n_components = int(solution.readout.any(0).sum())
    reach = (len(observed.images) / 50) ** 2 * min(1, n_components / 64)
    return Probabilities(1.0, fewest=1, most=max(1.25, reach) * observed.trials_in_row)

"""Bring new trials to the band, reference, baseline and times of training, or refuse them."""

from dataclasses import replace
from functools import partial
from math import isclose

import numpy as np

from brainalign.data.preprocessing.channels import positions_in
from brainalign.data.preprocessing.filtering import Filter, notch_frequencies
from brainalign.data.preprocessing.fitted import Preprocessing
from brainalign.data.preprocessing.recorded import has_average_reference
from brainalign.data.preprocessing.timing import TimeAxis, against_aliases, covers, may_alias
from brainalign.data.preprocessing.treatment import Band
from brainalign.data.readers.source import Provenance, Span, Trials
from brainalign.errors import UserError

# An amplifier's own high-pass lies below this, and does nothing within a trial.
_NO_HIGHPASS = 0.05
_SAME_EDGE = 0.1
_OR_SAY_SO = "If they were treated as in training, say so with --cleaned true."


def span_for(steps: Preprocessing) -> Span:
    """The epoch to cut from a recording."""
    recorded = steps.recorded
    if steps.treatment.continuous:
        return steps.treatment.span
    if recorded is None or steps.treatment.prewhitened != "none":
        return min(-0.2, steps.times[0]), steps.times[-1]
    return recorded.start, recorded.start + (recorded.n_samples - 1) / recorded.rate


def filter_for(
    steps: Preprocessing, has: Provenance
) -> tuple[Band | None, float | list[float] | None]:
    """The band and the notch for a recording: our own in training, or those of its epochs."""
    wanted = steps.recorded and steps.recorded.provenance
    if steps.treatment.continuous or not wanted:
        return steps.treatment.filter, steps.treatment.notch
    assert steps.recorded is not None
    low = wanted.highpass if wanted.highpass > max(has.highpass, _NO_HIGHPASS) else None
    is_filtered = wanted.lowpass < min(has.lowpass, steps.recorded.rate / 2)
    high = wanted.lowpass if is_filtered else None
    return (low, high) if low or high else None, None


class Matching:
    """`trials` and `steps` are changed until the one can go through the other, as `notes` say."""

    def __init__(self, trials: Trials, steps: Preprocessing, rate: float) -> None:
        self.trials, self.steps, self._rate = trials, steps, rate
        self.notes: list[str] = []
        self._wanted = steps.recorded and steps.recorded.provenance

    def keep_known_channels(self) -> None:
        """Further channels would change an average reference, and a new whitening."""
        if self.steps.recorded and self.steps.treatment.prewhitened == "none":
            picks = sorted(
                set(positions_in(self.trials.channels, self.steps.recorded.kinds)) - {-1}
            )
            if 0 < len(picks) < len(self.trials.channels):
                self.trials = self.trials.on_channels(picks)

    def match_band(self, is_cut: bool) -> None:
        has, wanted, path = self.trials.provenance, self._wanted, self.trials.path
        if not (has and wanted):
            return
        low, wanted_low = (each.highpass * (each.highpass > _NO_HIGHPASS) for each in (has, wanted))
        high, wanted_high = (min(each.lowpass, self._rate / 2) for each in (has, wanted))
        if not isclose(low, wanted_low, rel_tol=_SAME_EDGE) or high < wanted_high * (
            1 - _SAME_EDGE
        ):
            raise UserError(
                f"{path}: the band is {low:g} to {high:g} Hz, and the model's {wanted_low:g} to "
                f"{wanted_high:g} Hz.\nGive the continuous recording (--recording), or filter that "
                f"alike before it is cut. {_OR_SAY_SO}"
            )
        mains = notch_frequencies(self.steps.treatment.notch, self.trials.rate)
        if is_cut and mains and min(mains) < 1.2 * wanted_high:
            raise UserError(
                f"{path}: the model's recordings had a notch at {mains[0]:g} Hz, which epochs are "
                f"too short for.\nGive the continuous recording (--recording). {_OR_SAY_SO}"
            )
        if high > wanted_high * (1 + _SAME_EDGE):
            lowpass = Filter((None, wanted_high), None, self.trials.rate, path)
            self.trials = self.trials.changed(lowpass)
            self.notes.append(f"The epochs were low-passed at {wanted_high:g} Hz, as in training.")

    def match_reference(self) -> None:
        recorded, has = self.steps.recorded, self.trials.provenance
        if self.steps.treatment.reference or not (recorded and self._wanted):
            return
        is_average = has_average_reference(self.trials)
        if recorded.average_reference:
            if not is_average:
                self._set(reference="average")
                self.notes.append("The EEG was given the average reference, as in training.")
        elif is_average or (has and has.rereferenced != self._wanted.rereferenced):
            raise UserError(
                f"{self.trials.path}: the EEG has another reference than in training.\nGive it the "
                f"same, or train with --data.reference average. {_OR_SAY_SO}"
            )

    def match_baseline(self, cleaned: bool) -> None:
        """One baseline replaces another, but none can be undone."""
        times, path = self.trials.times, self.trials.path
        has = self.trials.provenance and self.trials.provenance.baseline
        wanted = self.steps.treatment.baseline or (self._wanted and self._wanted.baseline)
        slack = 0.5 / self.trials.rate
        if wanted and covers(times, wanted, slack):
            self._set(baseline=wanted)
            return
        self._set(baseline=None)
        # Checkpoints before format 3 took any baseline for theirs.
        if cleaned or (has and not self.steps.recorded):
            return
        if wanted and not (has and np.allclose(has, wanted, atol=2 * slack)):
            raise self._too_short(wanted, " for their baseline", f" {_OR_SAY_SO}")
        if has and self._wanted and not wanted:
            raise UserError(
                f"{path}: the epochs have a baseline, and those of training had none.\nCut them "
                f"with baseline=None. {_OR_SAY_SO}"
            )

    def take_off_prestimulus(self) -> None:
        """As the makers of preprocessed files did before they whitened them."""
        times, has = self.trials.times, self.trials.provenance
        if times[0] < 0:
            self._set(baseline=(max(float(times[0]), -0.2), 0.0))
        elif not (has and has.baseline):
            raise self._too_short((-0.2, 0), " for their baseline", f" {_OR_SAY_SO}")

    def leave_as_they_are(self) -> None:
        self._set(baseline=None, reference=None, reject=None)

    def match_times(self) -> None:
        treatment, wanted, trials = self.steps.treatment, self.steps.times, self.trials
        slack = 0.5 / trials.rate + 1e-6
        # Resampling depends on an epoch's ends, so it gets the stretch that it had in training.
        is_known = treatment.continuous or (self.steps.recorded and treatment.prewhitened == "none")
        start, end = span_for(self.steps) if is_known else (-np.inf, np.inf)
        crop = slice(*np.searchsorted(trials.times, [start - slack, end + slack]))
        if len(times := trials.times[crop]) < min(2, len(wanted)):
            raise self._too_short((wanted[0], wanted[-1]))
        rate = (treatment.rate or self._rate) if len(times) > 1 else None
        resampled = TimeAxis(times, None, rate, None, trials.path, treatment.resampling).times
        first = round((wanted[0] - resampled[0]) * (rate or trials.rate))
        if first < 0 or first + len(wanted) > len(resampled):
            raise self._too_short((wanted[0], wanted[-1]))
        # The samples that are nearest to the model's stand for them.
        shift = wanted[0] - resampled[first]
        baseline = treatment.baseline and (
            treatment.baseline[0] + shift,
            treatment.baseline[1] + shift,
        )
        if len(times) < len(trials.times) and rate and self._was_resampled_with_margins(rate):
            from scipy.ndimage import convolve1d

            low_pass = partial(
                convolve1d, weights=against_aliases(trials.rate, rate), mode="mirror"
            )
            trials = trials.changed(low_pass, is_alias_free=True)
        self.trials = trials.changed(lambda epochs: epochs[..., crop], times=times + shift)
        self._set(baseline=baseline, rate=rate, window=(wanted[0], wanted[-1]))
        if rate and not isclose(trials.rate, rate, rel_tol=1e-6):
            self.notes.append(f"The epochs were resampled from {trials.rate:g} to {rate:g} Hz.")

    def _was_resampled_with_margins(self, rate: float) -> bool:
        """Tell whether training filtered against aliases beyond an epoch's ends."""
        treatment, recorded = self.steps.treatment, self.steps.recorded
        provenance = recorded.provenance if recorded else None
        return (
            treatment.continuous
            and treatment.resampling == "exact"
            and provenance is not None
            and may_alias(self.trials.rate, rate, provenance.lowpass)
        )

    def _set(self, **options: object) -> None:
        self.steps = replace(self.steps, treatment=replace(self.steps.treatment, **options))  # type: ignore[arg-type]

    def _too_short(self, span: Span, purpose: str = "", remedy: str = "") -> UserError:
        times = self.trials.times
        return UserError(
            f"{self.trials.path}: the epochs run from {times[0]:g} to {times[-1]:g} s, and the "
            f"model needs {span[0]:g} to {span[1]:g} s{purpose}.\nCut longer epochs.{remedy}"
        )

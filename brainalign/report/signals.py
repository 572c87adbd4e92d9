"""When and where the responses hold their information."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from brainalign import analysis
from brainalign.analysis.finished_run import FinishedRun, NotApplicableError
from brainalign.report.answer import significant_spans
from brainalign.report.parts import (
    CHANCE,
    Drawing,
    Part,
    bar_colours,
    error_bars,
    new_figure,
    table_of,
)

_LOSS = "Loss in MRR (points)"
_FEWEST_SENSORS, _MOST_NAMED, _CHANNELS_LISTED = 4, 20, 8


def over_time(run: FinishedRun) -> Iterator[Part]:
    found = analysis.accuracy_over_time(run)
    figure = new_figure(2.9)
    axes, middles = figure.subplots(), 500 * (found["start"] + found["end"])
    for window in found[found["significant"]].itertuples():
        axes.axvspan(1000 * window.start, 1000 * window.end, color="#fdf0cf", linewidth=0)
    axes.fill_between(middles, 100 * found["low"], 100 * found["high"], alpha=0.25, linewidth=0)
    axes.plot(middles, 100 * found["pairwise"], ".-")
    axes.axhline(50, **CHANCE)
    axes.set(xlabel="Time from the stimulus (ms)", ylabel="Pairwise accuracy (%)")
    spans = significant_spans(found)
    caption = (
        "A linear model is fitted in each window, apart from the run's own. The band is a 95 % "
        "interval over concepts. "
        + (
            f"Significant clusters are shaded: {spans}. Their edges are approximate."
            if spans
            else "No cluster is significant."
        )
    )
    yield Drawing("time", figure, caption, found)


def windows(run: FinishedRun) -> Iterator[Part]:
    found = analysis.masked_windows(run)
    figure = new_figure(3)
    axes = figure.subplots()
    middles, widths = 500 * (found["start"] + found["end"]), 900 * (found["end"] - found["start"])
    errors, colours = error_bars(found, "loss"), bar_colours(found["matters"])
    axes.bar(middles, 100 * found["loss"], widths, yerr=errors, color=colours)
    axes.axhline(0, color="0.2", linewidth=0.8)
    axes.set(xlabel="Masked window (ms from the stimulus)", ylabel=_LOSS)
    caption = (
        "What the run's model loses when a window is replaced by the mean test response, with 95 % "
        "intervals over concepts. Blue bars are significant after Holm's correction."
    )
    yield Drawing("masked_windows", figure, caption, found)


def channels(run: FinishedRun) -> Iterator[Part]:
    found = analysis.masked_channels(run)
    named = found[found["matters"]].nlargest(_CHANNELS_LISTED, "loss")
    caption = "What the run's model loses when one channel is replaced by its mean test response. "
    if len(named):
        caption += f"{found['matters'].sum()} of {len(found)} matter, after Holm's correction."
        title = f"The channels that matter most{' (simulated)' * run.metrics['simulated']}"
        heads = {"channel": "channel", "loss": "loss in points", "low": "95 % from", "high": "to"}
        yield table_of(title, named, heads)
    else:
        caption += "No single channel's loss stands out from noise. Neighbours may share a signal."
    try:
        figure, origin = _scalp_map(run, found.set_index("channel"))
        caption += f" Positions are {origin}." + " Rings mark those that matter." * bool(len(named))
    except NotApplicableError as reason:
        figure, caption = _bars(found), f"{caption} Lines are 95 % intervals. {reason}"
    yield Drawing("masked_channels", figure, caption, found)


def _bars(found: pd.DataFrame) -> Figure:
    figure = new_figure(3)
    axes, errors = figure.subplots(), error_bars(found, "loss")
    axes.bar(
        found.index + 1,
        100 * found["loss"],
        yerr=errors,
        color=bar_colours(found["matters"]),
        error_kw={"linewidth": 0.7},
    )
    axes.set(xlabel="Channel", ylabel=_LOSS)
    if len(found) <= _MOST_NAMED:
        axes.set_xticks(found.index + 1, found["channel"], rotation=60)
    return figure


def _scalp_map(run: FinishedRun, found: pd.DataFrame) -> tuple[Figure, str]:
    import mne

    info, origin = _sensors(run, found.index.tolist())
    placed = found.loc[info["ch_names"]]
    # The scale reaches to the intervals' ends, so that noise alone gives pale colours.
    limit = 100 * max(found[["low", "high", "loss"]].abs().max().max(), 0.001)
    figure = new_figure(3.8)
    axes = figure.subplots()
    try:
        with mne.use_log_level("error"):
            shown, _ = mne.viz.plot_topomap(
                100 * placed["loss"].to_numpy(),
                info,
                axes=axes,
                names=info["ch_names"] if len(placed) <= _MOST_NAMED else None,
                mask=placed["matters"].to_numpy(),
                mask_params={
                    "markerfacecolor": "none",
                    "markersize": 16 if len(placed) <= _MOST_NAMED else 6,
                },
                cmap="RdBu_r",
                vlim=(-limit, limit),
                contours=0,
                extrapolate="local",
                res=128,
                show=False,
            )
    except (ValueError, RuntimeError) as error:
        raise NotApplicableError("There is no scalp map, since the sensors overlap.") from error
    figure.colorbar(shown, label=_LOSS, shrink=0.8)
    return figure, origin


def _sensors(run: FinishedRun, names: list[str]) -> tuple[Any, str]:
    """An `mne.Info` of the EEG channels or magnetometers with a position, and its origin."""
    import mne

    def placed(info: Any) -> Any:
        by_kind = [
            [
                pick
                for pick in mne.pick_types(info, **kind, ref_meg=False, exclude=())
                if info["ch_names"][pick] in names
                and np.nan_to_num(info["chs"][pick]["loc"][:3]).any()
            ]
            for kind in ({"eeg": True}, {"meg": "mag"})
        ]
        picks = max(by_kind, key=len)
        return (
            mne.pick_info(info, picks, verbose="error") if len(picks) >= _FEWEST_SENSORS else None
        )

    recorded = run.opened[0][0].sensors()
    if recorded is not None and (info := placed(recorded)):
        return info, "the recording's"
    standard = mne.create_info(names, 1, "eeg")
    standard.set_montage("easycap-M1", match_case=False, on_missing="ignore", verbose="error")
    if info := placed(standard):
        return info, "the standard 10-10 ones for these names"
    raise NotApplicableError("There is no scalp map, since the sensors have no positions.")

"""Which part of the responses the accuracy rests on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from brainalign.report.finished_run import FinishedRun
from brainalign.report.parts import CHANCE, Drawing, LeftOut, Part, new_figure
from brainalign.studies.tables import Table

_LOSS = "Loss in top-1 accuracy (points)"
_FEWEST_SENSORS, _MOST_NAMED, _CHANNELS_LISTED = 4, 20, 5


def repetitions(run: FinishedRun) -> Iterator[Part]:
    found = run.probe.accuracy_by_repetitions()
    if len(found) < 2:
        raise LeftOut("The files hold only one response to each test image.")
    figure = new_figure()
    axes = figure.subplots()
    for k in 1, 5:
        axes.plot(found.index, 100 * found[f"top{k}"], "o-", label=f"top-{k}")
    axes.axhline(100 / run.metrics["gallery_size"], **CHANCE, label="top-1 chance")
    axes.set(xscale="log", xlabel="Repetitions averaged", ylabel="Accuracy (%)", ylim=(0, None))
    axes.set_xticks(found.index, list(map(str, found.index)))
    axes.minorticks_off()
    figure.legend(loc="outside upper center", ncols=3)
    yield Drawing(
        "repetitions", figure, "Each query is the mean of so many successive repetitions."
    )


def windows(run: FinishedRun) -> Iterator[Part]:
    found = run.probe.loss_by_window()
    figure = new_figure(3)
    axes = figure.subplots()
    widths = 1000 * (found["end"] - found["start"])
    axes.bar(1000 * found["start"], 100 * found["loss"], widths, align="edge", edgecolor="white")
    axes.axhline(0, color="0.2", linewidth=0.8)
    axes.set(xlabel="Masked window (ms from the stimulus)", ylabel=_LOSS)
    caption = "A masked window is replaced by the subject's mean test response, in all channels."
    yield Drawing("masked_windows", figure, caption)


def channels(run: FinishedRun) -> Iterator[Part]:
    import mne

    losses = 100 * run.probe.loss_by_channel()
    largest = losses.nlargest(_CHANNELS_LISTED)
    rows = [[str(name), f"{loss:.1f}"] for name, loss in largest.items()]
    label = " (simulated)" * run.metrics["simulated"]
    yield Table(f"The channels that matter most{label}", [["channel", _LOSS], *rows])

    info, origin = _sensors(run, losses.index.tolist())
    figure, limit = new_figure(4.6), max(losses.abs().max(), 0.1)
    axes = figure.subplots()
    try:
        with mne.use_log_level("error"):
            shown, _ = mne.viz.plot_topomap(
                losses[info["ch_names"]].to_numpy(),
                info,
                axes=axes,
                names=info["ch_names"] if len(info["ch_names"]) <= _MOST_NAMED else None,
                cmap="RdBu_r",
                vlim=(-limit, limit),
                contours=0,
                extrapolate="local",
                res=256,
                show=False,
            )
    except (ValueError, RuntimeError) as error:
        raise LeftOut("There is no scalp map, since the sensor positions overlap.") from error
    figure.colorbar(shown, label=_LOSS, shrink=0.8)
    caption = (
        f"Each channel in turn is replaced by its mean test response. One query is worth "
        f"{100 / len(run.probe.targets):.2g} points. Positions are {origin}."
    )
    yield Drawing("masked_channels", figure, caption)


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
    raise LeftOut("There is no scalp map, since the sensors have no positions.")

"""Every command and its Python form, on a lab's generated data at a usual size and ten times that.

    python benchmarks/commands.py [WORK ...]

The usual size is a 20-minute recording of 32 channels at 500 Hz, with 1,000 images shown 4 times
each. A fifth are tested. Models train for 2 epochs on ready features, and `features` takes a
tenth of the images through RN50. The Python times are from one process, after its imports.
"""

import contextlib
import io
import json
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from generated import write_images, write_rn50
from measuring import in_new_process, measure, report, scratch_folder

N_IMAGES, REPETITIONS, N_CHANNELS, RATE, WIDTH = 1000, 4, 32, 500, 576
FAMILIES = ("hyfi", "neurobridge", "ubp", "nice", "atm", "ve_sdn", "multiblur", "encoding", "ridge")
ANALYSES = (
    *("accuracy_by_repetitions", "accuracy_by_ways", "accuracy_over_time", "masked_windows"),
    *("masked_channels", "accuracy_by_category", "representational_similarity"),
    *("accuracy_by_queries", "accuracy_with_distractors", "accuracy_by_training_size"),
)


def write(root: Path, n_images: int) -> None:
    import mne
    import numpy as np
    import pandas as pd

    from brainalign.config.layers import ConfigLayers
    from brainalign.data.preprocessing.channels import STANDARD_ORDER
    from brainalign.runs.setup import Setup

    if (root / "ready.npz").exists():
        return
    rng, paths = np.random.default_rng(0), write_images(root, 0, n_images)
    write_images(root / "some", 0, n_images // 10)
    images = [path.relative_to(root).as_posix() for path in paths]
    shown = rng.permutation(np.arange(n_images).repeat(REPETITIONS))
    onsets = 1 + 0.3 * np.arange(len(shown))
    table = {"onset": onsets, "image": np.take(images, shown), "kind": shown % 8}
    (root / "lab").mkdir()
    pd.DataFrame(table).to_csv(root / "lab" / "sub-01_events.csv", index=False)
    noise = 1e-5 * rng.standard_normal((N_CHANNELS, round(RATE * (onsets[-1] + 2))), np.float32)
    info = mne.create_info(STANDARD_ORDER[-N_CHANNELS:], RATE, "eeg")
    mne.io.RawArray(noise, info, verbose=False).save(root / "lab" / "sub-01_raw.fif", verbose=False)
    setups = (Setup(ConfigLayers([f"{name}.yaml"])) for name in FAMILIES)
    views = (view for setup in setups for view in setup.data.views.values())
    names = {part.name for view in views for part in view.parts()}
    features = {name: rng.standard_normal((n_images, WIDTH), np.float32) / 16 for name in names}
    np.savez(root / "ready.npz", images=images, **features)
    write_rn50(root / "rn50.safetensors")


def works(root: Path, out: Path) -> dict[str, tuple[list[str], Callable[[Any], Any]]]:
    """Each one's command, if it has one, and its Python form, which is given the package."""
    ready, recording, run = root / "ready.npz", root / "lab" / "sub-01_raw.fif", out / "hyfi"
    lab = {
        **{"data.root": root / "lab", "data.images": root, "data.features": ready},
        **{"data.cache_dir": out / "cache", "data.window": [0, 0.8], "data.notch": 50},
        **{"data.columns": {"category": "kind"}, "trainer.max_epochs": 2},
    }
    pictures = {
        **{"data.backbone.weights": root / "rn50.safetensors", "data.cache_dir": out / "cache"},
        "data.views": {"semantic": "Original", "perceptual": "Original"},
    }

    def typed(options: dict[str, Any]) -> list[str]:
        texts = (
            value if isinstance(value, Path) else json.dumps(value) for value in options.values()
        )
        return [f"--{name}={text}" for name, text in zip(options, texts, strict=True)]

    def prepare(options: dict[str, Any], _: Any) -> None:
        from brainalign.config.layers import ConfigLayers
        from brainalign.runs import fitting, setup

        fitting.prepare(setup.Setup(ConfigLayers(["hyfi.yaml", "recordings.yaml", options])))

    def fit(name: str, package: Any) -> None:
        package.fit(f"{name}.yaml", "recordings.yaml", lab, run_dir=out / name)

    def analyse(name: str, package: Any) -> None:
        getattr(package.analysis, name)(run, *[ready] * ("distractors" in name))

    def on_lab(command: str, name: str, options: dict[str, Any]) -> list[str]:
        return [command, f"--config={name}.yaml", "--config=recordings.yaml", *typed(options)]

    choices = {
        "prepare, with cleaning": lab,
        "prepare, another window": lab | {"data.window": [0, 0.6]},
        "prepare, other repetitions": lab | {"data.test_repetitions": 2},
    }
    places = {"images": root / "some", "output": out / "features.npz"}
    return {
        **{
            name: (on_lab("prepare", "hyfi", o), partial(prepare, o)) for name, o in choices.items()
        },
        "features": (
            ["features", "--config=hyfi.yaml", *typed(pictures | places)],
            lambda package: package.features("hyfi.yaml", pictures, **places),
        ),
        **{
            f"fit {name}": (on_lab("fit", name, lab | {"run_dir": out / name}), partial(fit, name))
            for name in FAMILIES
        },
        "evaluate": (["evaluate", str(run)], lambda package: package.open(run).evaluate()),
        "decode": (
            [
                "decode",
                str(run),
                *typed(
                    {
                        "recording": recording,
                        "features": ready,
                        "output": out / "ranked.csv",
                        "cache_dir": out / "cache",
                    }
                ),
            ],
            lambda package: package.load(run, cache_dir=out / "cache").rank(recording, ready),
        ),
        **{name: ([], partial(analyse, name)) for name in ANALYSES},
        "report": (["report", str(run)], lambda package: package.open(run).report()),
        "export": (
            ["export", str(run), f"--output={out / 'shared.ckpt'}"],
            lambda package: package.open(run).export(out / "shared.ckpt"),
        ),
    }


def is_chosen(name: str) -> bool:
    """The others need the first HyFI run."""
    return name == "fit hyfi" or not sys.argv[1:] or any(word in name for word in sys.argv[1:])


def from_python(root: Path, names: list[str]) -> dict[str, float]:
    import matplotlib.figure
    import mne.stats
    import open_clip
    import scipy.signal

    import brainalign
    from brainalign import analysis, api

    assert matplotlib and mne and open_clip and scipy and analysis and api
    times, every = {}, works(root, root / "python")
    for name in names:
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            every[name][1](brainalign)
        times[name] = time.perf_counter() - start
    return times


if __name__ == "__main__":
    with scratch_folder() as scratch:
        for n_images in N_IMAGES, 10 * N_IMAGES:
            in_new_process(write, root := scratch / f"lab_{n_images}", n_images)
            chosen = {n: work for n, work in works(root, root / "typed").items() if is_chosen(n)}
            for folder in "python", "typed":
                shutil.rmtree(root / folder, ignore_errors=True)
            times = in_new_process(from_python, root, list(chosen))
            figures = {
                name: {"python_s": times[name]} | (measure(words) if words else {})
                for name, (words, _) in chosen.items()
            }
            report(f"{n_images:,} images, on generated data", figures)

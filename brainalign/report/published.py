"""The papers' figures, for runs on the very benchmark that they were measured on."""

from collections.abc import Iterator, Sequence

from brainalign.report.finished_run import FinishedRun
from brainalign.studies.tables import Table

# Each data set's title, subjects and training images.
_BENCHMARKS = {"ThingsEEG2": ("THINGS-EEG2", 10, 16_540), "ThingsMEG": ("THINGS-MEG", 4, 19_848)}
_WAYS = 200
_TOP1 = {
    ("ThingsEEG2", "within subject"): {
        "UBP": 50.9,
        "NeuroBridge": 63.2,
        "HyFI": 68.2,
        "Multi-blur": 80.0,
    },
    ("ThingsEEG2", "across subjects"): {
        "UBP": 12.4,
        "NeuroBridge": 19.0,
        "HyFI": 15.1,
        "Multi-blur": 20.0,
    },
    ("ThingsMEG", "within subject"): {"UBP": 26.7, "NeuroBridge": 32.2, "HyFI": 35.8},
    ("ThingsMEG", "across subjects"): {
        "UBP": 2.2,
        "NeuroBridge": 3.4,
        "HyFI": 3.2,
        "Multi-blur": 5.3,
    },
}


def published_tables(runs: Sequence[FinishedRun]) -> Iterator[Table]:
    for key in dict.fromkeys(filter(None, map(benchmark_of, runs))):
        name, n_subjects, _ = _BENCHMARKS[key[0]]
        title = (
            f"Published, and not measured here: {name} {key[1]}, {_WAYS}-way, the mean of "
            f"{n_subjects} subjects"
        )
        rows = [[method, f"{top1:.1f}"] for method, top1 in _TOP1[key].items()]
        yield Table(title, [["method", "published top-1 in %"], *rows])


def benchmark_of(run: FinishedRun) -> tuple[str, str] | None:
    metrics, data = run.metrics, run.metrics["data"]
    if data["name"] not in _BENCHMARKS or metrics["caveats"]:
        return None
    _, n_subjects, n_images = _BENCHMARKS[data["name"]]
    options = run.folder.config()["data"]["init_args"]
    trained, tested = data["subjects"], data["test_subjects"]
    # Validation takes whole concepts, which rounds.
    share = metrics["n_train"] / (n_images * len(trained) * (1 - options["val_fraction"]))
    whole = abs(share - 1) < 0.001 and options["test_repetitions"] is None
    if not whole or (metrics["gallery_size"], metrics["n_queries"]) != (_WAYS, _WAYS):
        return None
    if trained == tested:
        return data["name"], "within subject"
    left_out = len(trained) == n_subjects - 1 and tested[0] not in trained
    return (data["name"], "across subjects") if left_out else None

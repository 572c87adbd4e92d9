import numpy as np
import pandas as pd
import pytest

from brainalign._utils import text
from brainalign.evaluation.statistics import holm, interval, paired_p
from brainalign.studies.summary import Summary
from brainalign.studies.tables import as_terminal, with_caveats


def results(**variants):
    """Each variant is top-1 by subject and seed."""
    rows = [
        {"subject": subject + 1, "seed": seed, "top1": value, "top5": 1.0, "name": name}
        | {"pairwise": 1.0, "mrr": 1.0}
        | {"simulated": False, "transductive": False, "_variant": name, "_data_set": "eeg"}
        | {"_gallery": "g", "_inputs_changed": f"{name}{subject}", "caveats": []}
        for name, values in variants.items()
        for (subject, seed), value in np.ndenumerate(values)
    ]
    return pd.DataFrame(rows)


BASE = np.array([[0.1, 0.3], [0.3, 0.5], [0.5, 0.7]])
GAINS = np.array([[0.1], [0.2], [0.3]])


def test_values_worked_out_by_hand():
    # With two degrees of freedom, the t distribution's two tails hold 1 - t / sqrt(2 + t^2).
    t = 0.95 * np.sqrt(2 / (1 - 0.95**2))
    assert interval(np.array([1.0, 2, 3])) == pytest.approx((2 - t / 3**0.5, 2 + t / 3**0.5))
    p = paired_p(np.array([[1.0, 2, 3], [1, 1, 1]]), np.zeros((2, 3)))
    assert p == pytest.approx([1 - (12 / 14) ** 0.5, 1])
    assert holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_the_subject_is_the_unit():
    summary = Summary(results(a=BASE, b=BASE + GAINS, c=BASE), ["name"])
    estimate = summary.variants[0].estimate("top1")
    assert (estimate.mean, estimate.seed_sd) == pytest.approx((0.4, 0.02**0.5))
    assert (estimate.low, estimate.high) == pytest.approx((0, 0.4 + 4.302653 * 0.2 / 3**0.5))
    pair = summary.comparisons.iloc[0]
    assert pair[["first", "second", "subjects"]].tolist() == ["a", "b", 3]
    p = 1 - (12 / 14) ** 0.5
    assert pair[["difference", "p", "p_holm"]].tolist() == pytest.approx([0.2, p, 3 * p])


@pytest.mark.parametrize(
    ("column", "rows", "obstacle"),
    [
        ("_gallery", [0, 1], "galleries differ"),
        ("_inputs_changed", [0], "data differ"),
        ("_data_set", [0, 1], "data differ"),
        ("top1", [0], "missing"),
    ],
)
def test_unlike_runs_are_not_averaged(column, rows, obstacle):
    table = results(a=BASE, b=BASE + GAINS)
    table.loc[rows, column] = np.nan if column == "top1" else "other"
    summary = Summary(table, ["name"])
    assert [variant.obstacle for variant in summary.variants] == [obstacle, ""]
    assert summary.comparisons.empty
    assert f"60.0 / 100.0  {obstacle}\n" in as_terminal(with_caveats(summary))


@pytest.mark.parametrize("column", ["_gallery", "_data_set", "transductive"])
def test_variants_on_different_tasks_are_not_compared(column):
    table = results(a=BASE, b=BASE + GAINS)
    table.loc[:5, column] = True if column == "transductive" else "other"
    assert Summary(table, ["name"]).comparisons.empty


def test_names_stay_text():
    assert text.latex(r"[5%] \input{a_b}") == r"{[}5\%] \textbackslash{}input\{a\_b\}"
    assert text.one_line("a\x1b[2J\nb") == "a [2J b"

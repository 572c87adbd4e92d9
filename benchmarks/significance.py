"""How often the tests against chance find something in simulated recordings that drift, in %."""

import runpy
from pathlib import Path
from typing import Any

import pandas as pd

from brainalign.evaluation.presentation import Presentation, Scored
from brainalign.evaluation.significance import ALPHA, against_chance, cluster_p_values

SIMULATION = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "designs.py"))


def findings(design: Any, seed: int) -> dict[str, bool]:
    drifting, responding = (SIMULATION["Experiment"](design, seed, size) for size in (0, 1))
    scored = drifting.scored()
    unordered = Scored(scored.scores, Presentation.of(scored.shown.targets, scored.shown.concepts))
    return {
        "without the control": against_chance(unordered).p_value < ALPHA,
        "above chance": against_chance(scored).p_value < ALPHA,
        "a cluster": cluster_p_values(drifting.scored(width=2)).min() < ALPHA,
        "a planted response": against_chance(responding.scored()).p_value < ALPHA,
    }


def main() -> None:
    rates = {
        name: 100 * pd.DataFrame([findings(design, seed) for seed in range(100)]).mean()
        for name, design in SIMULATION["DESIGNS"].items()
    }
    print(pd.DataFrame(rates).T.round().to_string())


if __name__ == "__main__":
    main()

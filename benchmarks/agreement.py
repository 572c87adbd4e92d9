"""Accuracy of the tuned path against plain float32, over 5 seeds on the simulation.

On a CPU, `bf16-mixed` stands in for what a GPU does by default. Further arguments go to
`brainalign study`.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch
from measuring import measure, report

GRID = """
grid:
  config: [hyfi.yaml, neurobridge.yaml]
  path:
    plain: {trainer.precision: 32-true, cuda_graphs: false}
    tuned: {%s}
"""

if __name__ == "__main__":
    tuned = "" if torch.cuda.device_count() else "trainer.precision: bf16-mixed"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "grid.yaml").write_text(GRID % tuned)
        words = ["--config=demo.yaml", f"--config={folder}/grid.yaml", "--data.subjects=[1]"]
        measure(["study", *words, "--seeds=[0,1,2,3,4]", f"--study_dir={folder}", *sys.argv[1:]])
        top1 = pd.read_csv(f"{folder}/results.csv").groupby(["config", "path"])["top1"]
    figures = {
        ", ".join(name): {"mean": 100 * own.mean(), "sd": 100 * own.std()} for name, own in top1
    }
    report("Top-1 in % over 5 seeds (simulated)", figures)

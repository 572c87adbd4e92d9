"""What one more run costs a study before any training, and what skipping a finished one does.

Each is the slope between a small and a large study of HyFI on a handful of generated rows.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from generated import write_recordings
from measuring import in_new_process, report

FEW, MANY = 2, 52


def seconds(root: Path, n_runs: int) -> float:
    options = [
        *("--config=hyfi.yaml", f"--data.root={root}", f"--data.features={root}/features.npz"),
        *(f"--data.cache_dir={root}/cache", f"--study_dir={root}/study_{n_runs}"),
        *("--data.window=[0,0.004]", "--trainer.max_epochs=1", f"--seeds={[*range(n_runs)]}"),
    ]
    start = time.perf_counter()
    command = [sys.executable, "-m", "brainalign", "study", *options]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_recordings, root := Path(folder), 1, 17, 20, 10, 16)
        seconds(root, 1)
        figures = {
            name: {"s": (seconds(root, MANY) - seconds(root, FEW)) / (MANY - FEW)}
            for name in ("one more run", "a finished run")
        }
    report("A study's fixed costs, on generated data", figures)

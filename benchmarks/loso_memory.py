"""Host memory of a few steps on a leave-one-subject-out fold of the real size, 148,860 x 63 x 250.

Needs about 22 GB in the temporary folder. Further arguments go to `brainalign fit`.
"""

import sys
import tempfile

from generated import write_recordings
from measuring import in_new_process, measure, report, scratch_folder

if __name__ == "__main__":
    with scratch_folder() as scratch, tempfile.TemporaryDirectory() as run:
        root = scratch / "ten_by_63"
        in_new_process(write_recordings, root, 10, 63)
        options = [
            "--config=neurobridge_loso.yaml",
            f"--data.root={root}",
            f"--data.features={root}/features.npz",
            f"--data.cache_dir={root}/cache",
            "--trainer.max_steps=10",
            *sys.argv[1:],
        ]
        figures = {
            "prepare": measure(["prepare", *options]),
            "fit, 10 steps": measure(["fit", *options, f"--run_dir={run}"]),
        }
    report("neurobridge_loso.yaml on generated data, 148,860 x 63 x 250", figures)

"""The whole command for 10 subjects x 5 seeds of HyFI on one GPU, with warm caches, and `--help`.

Every run takes all 50 epochs. Further arguments go to `brainalign study`.
"""

import statistics
import sys
import tempfile

from generated import N_TRAIN, write_images, write_recordings, write_rn50
from measuring import in_new_process, measure, report, scratch_folder


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


if __name__ == "__main__":
    times = [measure(["--help"])["wall_s"] for _ in range(5)]
    figures = {"--help": {"wall_s": statistics.median(times)}}
    if in_new_process(has_gpu):
        with scratch_folder() as scratch, tempfile.TemporaryDirectory() as study:
            root = scratch / f"{N_TRAIN}_by_17"
            in_new_process(write_recordings, root, 10, 17)
            in_new_process(write_images, root)
            options = [
                *("--config=hyfi.yaml", f"--data.root={root}", f"--data.cache_dir={root}/cache"),
                f"--data.backbone.weights={in_new_process(write_rn50, root / 'rn50.safetensors')}",
                "--early_stopping=null",
            ]
            measure(["prepare", *options, "--data.protocol=joint"])
            options += ["--seeds=[0,1,2,3,4]", "--devices=1", f"--study_dir={study}"]
            figures["study"] = {"wall_s": measure(["study", *options, *sys.argv[1:]])["wall_s"]}
    report("Whole commands, on generated data", figures)

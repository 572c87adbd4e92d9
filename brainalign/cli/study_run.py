"""One run of a study, as a worker or a SLURM job carries it out."""

import gc
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import torch

from brainalign.cli import fit
from brainalign.cli.lightning import BrainalignCLI
from brainalign.cli.main import set_up_messages
from brainalign.data.kept import Kept
from brainalign.errors import UserError
from brainalign.runs.inputs import Inputs

_kept = Kept()


def carry_out(words: list[str], log_file: Path, planned: Inputs | None) -> bool:
    """Whether it succeeded. All that it says goes to the log."""
    # A Trainer sets these for good.
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.benchmark = False
    with _output_in(log_file):
        print(f"\nStarted {datetime.now():%Y-%m-%d %H:%M:%S}, in process {os.getpid()}", flush=True)
        set_up_messages()
        try:
            fit.fit(BrainalignCLI("fit", words), _kept, planned)
        except UserError as error:
            print(f"\n{error}")
            return False
        except Exception:
            traceback.print_exc()
            return False
    # A model and its Trainer hold each other, and the device's memory with them.
    gc.collect()
    torch.cuda.empty_cache()
    return True


@contextmanager
def _output_in(path: Path) -> Iterator[None]:
    """By descriptor, to catch what native libraries write too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    before = os.dup(1), os.dup(2)
    with path.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        yield
    finally:
        for descriptor, (stream, saved) in enumerate(
            zip((sys.stdout, sys.stderr), before, strict=True), 1
        ):
            with suppress(OSError):
                stream.flush()
            os.dup2(saved, descriptor)
            os.close(saved)

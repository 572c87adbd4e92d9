"""One run of a study, as a worker or a SLURM job carries it out."""

import gc
import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from brainalign._utils.progress import quiet_libraries
from brainalign._utils.seeds import global_state_borrowed
from brainalign.config.layers import ConfigLayers
from brainalign.config.plugin_files import import_plugins
from brainalign.config.values import plain
from brainalign.data.cache import MemoryCache
from brainalign.errors import UserError
from brainalign.evaluation.results import describe, describe_validation
from brainalign.runs import fitting
from brainalign.runs.folder import RunFolder
from brainalign.runs.inputs import Inputs
from brainalign.runs.setup import Setup

_memory = MemoryCache()


@global_state_borrowed()
def carry_out(
    config: dict[str, Any],
    options: dict[str, Any],
    classes: bytes,
    planned: Inputs | None,
    tests: bool,
) -> bool:
    """Do the run that `config` and `options` give, print to its log, and tell if it succeeded."""
    with _output_in(RunFolder(options["run_dir"]).log_file), quiet_libraries():
        print(f"\nStarted {datetime.now():%Y-%m-%d %H:%M:%S}, in process {os.getpid()}", flush=True)
        try:
            import_plugins(config["plugins"])
            plain(cloudpickle.loads(classes), "plugins")  # This registers them.
            setup = _variant(json.dumps(config)).varied(options)
            folder = fitting.fit(setup, _memory, planned, tests)
            print(
                describe(folder.metrics())
                if tests
                else describe_validation(folder.latest_figures())
            )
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


@lru_cache(maxsize=32)
def _variant(config: str) -> Setup:
    return Setup(ConfigLayers([json.loads(config)]))


@contextmanager
def _output_in(path: Path) -> Iterator[None]:
    """Redirect the output by descriptor, to catch what native libraries write too."""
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

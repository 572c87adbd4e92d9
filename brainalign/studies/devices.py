"""Which devices a study's workers get, and how many share one."""

import os

import torch

from brainalign._utils.resources import usable_cores, usable_memory
from brainalign.errors import UserError

_MOST_PER_GPU = 4
_BYTES_FOR_A_MODEL = 16 * 2**30
_HOST_BYTES_FOR_A_WORKER = 8 * 2**30


def workers_per_gpu(device: torch.device, n_devices: int, data_bytes: int) -> int:
    """Count the workers that a GPU has room for. One alone leaves it idle between steps."""
    if device.type != "cuda":
        return 1
    # Signals are kept on the device only if they take at most half of what is free.
    by_memory = torch.cuda.get_device_properties(device).total_memory // (
        _BYTES_FOR_A_MODEL + 2 * data_bytes
    )
    by_host = usable_memory() // (n_devices * _HOST_BYTES_FOR_A_WORKER)
    return max(1, min(_MOST_PER_GPU, by_memory, by_host, usable_cores() // (2 * n_devices)))


def worker_environments(
    devices: int | list[int] | None, device: torch.device, was_chosen: bool
) -> list[dict[str, str]]:
    """List the environment variables of a worker on each device. A lone fit would use `device`.

    A worker sees its GPU as the only one, so a run's configuration is the same on any of them.
    """
    if device.type != "cuda":
        if isinstance(devices, list):
            raise UserError("--devices names GPUs, and none is in use. Give a number of workers.")
        return [{}] * (devices or 1)
    if was_chosen:
        if devices:
            raise UserError("Choose a study's GPUs with --devices, and drop --trainer.devices.")
        return [{}]
    count = torch.cuda.device_count()
    chosen = devices if isinstance(devices, list) else list(range(devices or count))
    if max(chosen) >= count:
        raise UserError(
            f"--devices asks for GPU {max(chosen)}, and there are only 0 to {count - 1}."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(count)))
    return [{"CUDA_VISIBLE_DEVICES": names[index]} for index in chosen]

"""Which device each worker gets."""

import os

import torch

from brainalign.errors import UserError


def worker_environments(
    devices: int | list[int] | None, device: torch.device, was_chosen: bool
) -> list[dict[str, str]]:
    """Each worker's environment variables. `device` is what a lone fit would use.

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

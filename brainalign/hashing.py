"""Tell networks apart by their weights. Cache keys rest on these very bytes."""

import hashlib

import torch
from torch import Tensor, nn


def weights_digest(network: nn.Module, *more: Tensor) -> str:
    """Of its parameters and buffers, and then of any further tensors."""
    content = hashlib.sha256()
    for tensor in (*network.state_dict().values(), *more):
        content.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return content.hexdigest()

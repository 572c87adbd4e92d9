"""Make a frozen CLIP ResNet faster, with the same output up to rounding."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from brainalign._utils.layers import in_full_precision
from brainalign.vision.precision import correct_for_rounding, keep_in_float32


def speed_up(resnet: Any) -> None:
    """Change open_clip's `ModifiedResNet` in place. It can no longer be trained."""
    _fold_batch_norms(resnet.eval())
    resnet.attnpool = _AttentionPool(resnet.attnpool)
    # With these in bfloat16 too, the published RN50's embeddings err by a sixth of their spread.
    keep_in_float32([resnet.conv1, resnet.conv2, resnet.conv3, resnet.layer1])
    correct_for_rounding([resnet.layer2, resnet.layer3, resnet.layer4])


def _fold_batch_norms(resnet: nn.Module) -> None:
    """Fold each BatchNorm into the convolution that is declared right before it."""
    for block in list(resnet.modules()):
        for (name, layer), (next_name, next_layer) in pairwise(list(block.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.BatchNorm2d):
                block.add_module(name, fuse_conv_bn_eval(layer, next_layer))
                block.add_module(next_name, nn.Identity())


class _AttentionPool(nn.Module):
    """Computes only the first token's output, which is all that open_clip's pool returns.

    With one query, the keys' and values' projections can be applied to one vector for each head,
    and not to every position. That saves a tenth of RN50's work.
    """

    def __init__(self, pool: Any) -> None:
        super().__init__()
        self.pool = pool

    @in_full_precision
    def forward(self, maps: Tensor) -> Tensor:
        """Pool maps (batch, channels, rows, columns) to embeddings (batch, width)."""
        pool, positions = self.pool, maps.flatten(2).mT
        tokens = torch.cat([positions.mean(1, keepdim=True), positions], 1)
        tokens = tokens + pool.positional_embedding
        to_keys, to_values = (
            layer.weight.unflatten(0, (pool.num_heads, -1)) for layer in (pool.k_proj, pool.v_proj)
        )
        queries = pool.q_proj(tokens[:, 0]).unflatten(1, (pool.num_heads, -1))
        # The keys' bias adds the same to every logit of a head, so the softmax ignores it.
        logits = torch.einsum("bhd,hdc->bhc", queries, to_keys) @ tokens.mT
        attention = (logits / queries.shape[-1] ** 0.5).softmax(-1)
        values = torch.einsum("bhc,hdc->bhd", attention @ tokens, to_values)
        return pool.c_proj(values.flatten(1) + pool.v_proj.bias)

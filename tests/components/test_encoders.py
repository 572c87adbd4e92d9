import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from brainalign._utils.layers import Dropout
from brainalign.encoders import ATM, Braindecode, DeepNet, EEGNet, EEGProject, ShallowNet, TSConv
from brainalign.errors import UserError
from brainalign.spec import DataSpec


def spec(n_chans, n_times, width=8):
    return DataSpec(("x",) * n_chans, tuple(range(n_times)), 250.0, (1, 2), {"semantic": width})


@pytest.mark.parametrize(
    ("encoder", "options", "counts"),
    [
        (EEGProject, {}, (5_404_672, 17_180_672)),
        (ShallowNet, {}, (2_555_592, 2_629_192)),
        (DeepNet, {}, (2_760_797, 2_789_547)),
        (EEGNet, {}, (2_337_528, 2_343_416)),
        (TSConv, {}, (2_555_672, 2_629_272)),
        (TSConv, {"pointwise": True}, (2_557_312, 2_630_912)),
    ],
)
def test_the_authors_parameter_counts(encoder, options, counts):
    for n_chans, count in zip((17, 63), counts, strict=True):
        assert (
            sum(p.numel() for p in encoder(spec(n_chans, 250, 1024), **options).parameters())
            == count
        )


@pytest.mark.parametrize(
    ("encoder", "shortest"),
    [(ShallowNet, 75), (DeepNet, 151), (EEGNet, 95), (TSConv, 75), (ATM, 75)],
)
def test_any_shape_that_fits(encoder, shortest):
    for n_chans, n_times in (1, shortest), (2, shortest + 3), (271, 201):
        signals, subjects = torch.randn(2, n_chans, n_times), torch.tensor([0, 2])
        assert encoder(spec(n_chans, n_times))(signals, subjects).shape == (2, 8)
    with pytest.raises(
        UserError, match=f"too short for {encoder.__name__}, which needs {shortest}"
    ):
        encoder(spec(3, shortest - 1))


@pytest.mark.parametrize("n_times", [75, 200, 201, 250])
def test_tsconv_pools_first_with_the_authors_result(n_times):
    layers, signals = (
        TSConv(spec(3, n_times)).double().layers,
        torch.randn(2, 1, 3, n_times).double(),
    )
    convolved = functional.conv2d(signals, layers[1].weight, layers[1].bias)
    assert_close(layers[:2](signals), functional.avg_pool2d(convolved, (1, 51), (1, 5)))


@pytest.mark.parametrize("probability", [0, 0.1, 0.3, 0.85])
def test_dropout_drops_its_share_independently(probability):
    output = Dropout(probability)(torch.ones(100_001, 4))
    dropped = (output == 0).float()
    assert dropped.mean(0).tolist() == pytest.approx([probability] * 4, abs=0.005)
    assert (dropped[:, 0] * dropped[:, 1]).mean().item() == pytest.approx(probability**2, abs=0.005)
    assert output.max().item() == pytest.approx(1 / (1 - probability))
    assert Dropout(probability).eval()(output) is output


def test_nices_initial_weights():
    encoder = TSConv(spec(17, 250, 256), pointwise=True, init_std=0.02)
    for layer, mean in (encoder.layers[4], 0), (encoder.head.residual, 0), (encoder.layers[2], 1):
        assert layer.weight.mean().item() == pytest.approx(mean, abs=0.01)
        assert layer.weight.std().item() == pytest.approx(0.02, rel=0.3)


def test_atms_layer_is_a_post_norm_transformer():
    ours = ATM(spec(5, 80)).transformer.eval()
    theirs = nn.TransformerEncoderLayer(80, 4, 256, activation="gelu", batch_first=True).eval()
    attention = theirs.self_attn
    attention.in_proj_weight, attention.in_proj_bias = ours.query_key_value.parameters()
    attention.out_proj, theirs.linear1, theirs.linear2 = ours.output, *ours.feed_forward[::3]
    tokens = torch.randn(2, 6, 80)
    assert_close(ours(tokens), theirs(tokens))
    assert ATM(spec(5, 250)).transformer.output.in_features == 4 * 62


def test_atm_tells_subjects_apart():
    outputs = ATM(spec(5, 80)).eval()(torch.randn(1, 5, 80).expand(3, -1, -1), torch.arange(3))
    assert torch.pdist(outputs).min() > 1e-3


def test_braindecode(monkeypatch):
    encoder = Braindecode(spec(4, 250), "ShallowFBCSPNet", {"n_filters_time": 7})
    assert encoder.model.n_filters_time == 7
    assert encoder(torch.randn(2, 4, 250), None).shape == (2, 8)
    with pytest.raises(UserError, match="Did you mean Deep4Net"):
        Braindecode(spec(4, 250), "Deep4")
    with pytest.raises(UserError, match="does not work on 4 channels x 10 samples"):
        Braindecode(spec(4, 10), "ShallowFBCSPNet")
    monkeypatch.setitem(sys.modules, "braindecode.models.util", None)
    with pytest.raises(UserError, match=r"pip install '\.\[braindecode\]'"):
        Braindecode(spec(4, 250))

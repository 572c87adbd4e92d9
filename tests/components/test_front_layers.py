"""Front layers and the encoders that came with them, against plain implementations."""

import json
import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import brainalign
from brainalign import front_layers as front
from brainalign.encoders import ATM, Braindecode, PooledTSConv, TSConv
from brainalign.errors import UserError
from brainalign.projectors import Noise
from brainalign.spec import DataSpec

SPEC = DataSpec(("O1", "Oz", "O2"), tuple(range(100)), 100.0, (1, 2, 3), {"image": 64})
WHO = torch.tensor([0, 2, 3, 0])


@pytest.fixture
def signals():
    return torch.randn(4, 3, 100, dtype=torch.float64)


def shaken(layer):
    for weight in layer.parameters():
        nn.init.normal_(weight, std=0.1)
    return layer.double().eval()


def test_graph_attention(signals):
    layer = shaken(front.GraphAttention(SPEC))
    expected = signals.clone()
    for trial, out in zip(signals, expected, strict=True):
        nodes = [layer.linear.weight @ channel for channel in trial]
        for i, node in enumerate(nodes):
            raw = [(layer.attention[0] @ node + layer.attention[1] @ h).item() for h in nodes]
            weights = [math.exp(max(value, 0.2 * value)) for value in raw]
            mixed = sum(w * h for w, h in zip(weights, nodes, strict=True)) / sum(weights)
            out[i] += (mixed + layer.bias).detach()
    assert_close(layer(signals, WHO), expected)


@torch.no_grad()
def test_the_spectral_gate(signals):
    layer = shaken(front.SpectralGate(SPEC))
    # At 100 Hz for a second, each frequency is its own index.
    edges = [(1, 4), (4, 8), (8, 13), (13, 30), (30, 45)]
    for trial, found in zip(signals, layer(signals, WHO), strict=True):
        bands = np.zeros((5, 3, 51), complex)
        for band, (low, high) in zip(bands, edges, strict=True):
            band[:, low : high + 1] = np.fft.rfft(trial.numpy())[:, low : high + 1]
        power = torch.from_numpy((abs(bands) ** 2).sum(2))
        channels = layer.by_channel(power.mean(0)).sigmoid().numpy()
        shares = layer.by_band(power.mean(1)).softmax(0).numpy()
        gated = np.fft.irfft(np.einsum("bcf,b,c->cf", bands, shares, channels), 100)
        s = layer.blend.sigmoid()
        assert_close(found, s * layer.norm(torch.from_numpy(gated)) + (1 - s) * trial)


@pytest.mark.parametrize("tokens", ["channels", "times"])
def test_the_transformer(signals, tokens):
    made = shaken(front.Transformer(SPEC, tokens, positions=True, feed_forward=7))
    x, layer = signals.mT if tokens == "times" else signals, made.layer
    width = x.shape[2]
    code = [
        [
            (math.cos if i % 2 else math.sin)(p / 10_000 ** (i // 2 * 2 / width))
            for i in range(width)
        ]
        for p in range(x.shape[1])
    ]
    x, attention = x + torch.tensor(code), layer.self_attn
    q, k, v = functional.linear(x, attention.in_proj_weight, attention.in_proj_bias).chunk(3, 2)
    x = layer.norm1(x + attention.out_proj((q @ k.mT / width**0.5).softmax(2) @ v))
    x = layer.norm2(x + layer.linear2(layer.linear1(x).relu()))
    assert_close(made(signals, WHO), x.mT if tokens == "times" else x, atol=1e-6, rtol=0)


def test_the_linear_layers(signals):
    assert_close(front.Offset(SPEC).double()(signals, WHO), signals)
    assert_close(front.ChannelMix(SPEC, scaled=True).double()(signals, WHO), signals / 3**0.5)
    offset, mix, over_time = (
        shaken(c(SPEC)) for c in (front.Offset, front.ChannelMix, front.TimeMix)
    )
    assert_close(offset(signals, WHO)[2], signals[2] + offset.offset)
    assert_close(mix(signals, WHO), torch.einsum("oc,bct->bot", mix.weight, signals))
    linear = over_time.linear
    assert_close(over_time(signals, WHO)[1, 2], linear.weight @ signals[1, 2] + linear.bias)
    spread, mean = torch.std_mean(signals, (1, 2), correction=0, keepdim=True)
    normed = front.ResponseNorm(SPEC).double()(signals, WHO)
    assert_close(normed, (signals - mean) / (spread**2 + 1e-5).sqrt())


def test_atm_is_its_attention_before_tsconv(signals):
    whole = shaken(ATM(SPEC, token_per_subject=False))
    attention, rest = shaken(front.ATMAttention(SPEC)), shaken(TSConv(SPEC, pointwise=True))
    for part in attention, rest:
        assert not part.load_state_dict(whole.state_dict(), strict=False).missing_keys
    assert_close(rest(attention(signals, WHO), WHO), whole(signals, 0 * WHO))


def test_each_subject_has_a_copy_and_a_stranger_their_mean(signals):
    layer = shaken(front.PerSubject(SPEC, front.ChannelMix))
    weights = torch.stack([each.weight for each in layer.layer])
    found = layer(signals, WHO)
    assert_close(found, torch.cat([weights, weights.mean(0)[None]])[WHO] @ signals)
    layer(signals[:2], WHO[:2]).sum().backward()
    assert [bool(each.weight.grad.any()) for each in layer.layer] == [True, False, True]


def test_pooled_tsconv_is_the_convolution_and_then_the_pool(signals):
    encoder = shaken(PooledTSConv(SPEC)).train()
    first, *rest = encoder.layers
    rest[-2].eval()
    maps = functional.conv2d(signals[:, None], first.weight, first.bias)
    expected = nn.Sequential(*rest)(functional.adaptive_avg_pool2d(maps, (3, 4))).flatten(1)
    assert_close(encoder(signals, WHO), expected, atol=1e-6, rtol=0)


def test_tsconvs_fast_path_gives_front_layers_their_gradient(signals):
    encoder, found = TSConv(SPEC, dropout=0).double(), []
    for _ in "folded", "plain":
        leaf = signals.clone().requires_grad_()
        encoder(leaf, WHO)[:, 0].sum().backward()
        found.append(leaf.grad)
        encoder.layers[0].register_forward_hook(lambda *_: None)
    assert_close(*found)


def test_noise_is_for_training_only():
    noise, vectors = Noise(100), torch.zeros(100, 100)
    assert noise(vectors).std().item() == pytest.approx(0.01, rel=0.05)
    assert not noise.eval()(vectors).any()


def test_a_left_out_subject_is_scored_and_the_run_reopens(cli, things, study):
    layers = "--model.front=[Offset, {class_path: PerSubject, init_args: {layer: ChannelMix}}]"
    run = cli.fit(layers, "--data.protocol=joint")
    assert "does not repeat" not in cli("evaluate", "run")
    model = brainalign.load_model(run.last)
    assert not torch.equal(*(each.weight for each in model.front[1].layer))
    assert "Did you mean Offset" in cli.fit_error("--model.front=[Ofset]", name="other")


@pytest.fixture
def published(tmp_path):
    from braindecode.models import ShallowFBCSPNet

    channels = [{"ch_name": name, "loc": np.zeros(12)} for name in ("P3", "Pz", "O1", "Oz", "O2")]
    sizes = {"n_outputs": 3, "n_times": 20, "sfreq": 250, "chs_info": channels}
    small = {"filter_time_length": 3, "pool_time_length": 2, "pool_time_stride": 2}
    model = ShallowFBCSPNet(**sizes, **small, n_filters_time=7)
    model(torch.randn(9, 5, 20))
    model.save_pretrained(tmp_path / "published")
    return model


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [True, False])
def test_published_weights(cli, things, published, tmp_path, frozen):
    words = "--model.encoder=Braindecode", "--model.encoder.model=ShallowFBCSPNet"
    words += "--model.encoder.pretrained=published", f"--model.encoder.frozen={frozen}"
    run = cli.fit(*words)
    assert "in another order" in cli.fit_error(*words, "--data.channels=[Pz,P3,O1,Oz,O2]", name="a")
    assert "--data.rate" in cli.fit_error(*words, "--data.rate=500", name="b")
    (tmp_path / "published").rename(tmp_path / "gone")
    tuned = brainalign.load_model(run.last).encoder.model
    assert [each["ch_name"] for each in tuned.chs_info] == ["P3", "Pz", "O1", "Oz", "O2"]
    for name, theirs in published.state_dict().items():
        if "final_layer" not in name and "weight" in name:
            assert_close(tuned.state_dict()[name], theirs, atol=0 if frozen else 0.01, rtol=0)
    assert torch.equal(tuned.bnorm.running_var, published.bnorm.running_var) == frozen
    assert torch.equal(tuned.bnorm.bias, published.bnorm.bias) == frozen


@pytest.mark.slow
def test_published_settings_import_nothing(published, tmp_path):
    file = tmp_path / "published" / "config.json"
    config = json.loads(file.read_text()) | {"conv_nonlin": "os.getpid", "sfreq": 100}
    file.write_text(json.dumps(config))
    make = partial(Braindecode, SPEC, "ShallowFBCSPNet")
    with pytest.raises(UserError, match="no layer of"):
        make(pretrained="published")
    with pytest.raises(UserError, match="needs pretrained"):
        make(frozen=True)


@pytest.mark.slow
def test_labram_knows_channels_by_their_names():
    made = []
    for names in ("O1", "Oz", "O2"), ("Oz", "O2", "O1"):
        torch.manual_seed(0)
        spec = DataSpec(names, tuple(range(200)), 200.0, (1,), {"image": 8})
        made.append(shaken(Braindecode(spec, "Labram", {"num_layers": 1})).float())
    signals = torch.randn(2, 3, 200)
    assert_close(made[0](signals, WHO), made[1](signals.roll(-1, 1), WHO), atol=1e-4, rtol=0)
    assert not torch.allclose(made[0](signals, WHO), made[1](signals, WHO), atol=1e-4, rtol=0)

"""Triton's kernels against the plain formulas in float64."""

from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from multiprocessing import get_context

import pytest
import torch

from brainalign.geometries import Lorentz


def compare(fast):
    torch.manual_seed(0)
    plain = Lorentz(0.7).double()
    for length, gap in product([0, 1e-3, 1, 5, 30], [0, 1e-2, 1]):
        u = length * torch.nn.functional.normalize(torch.randn(9, 100))
        v = u + gap * length * torch.randn_like(u) / 10
        t, weights = torch.rand(9, 1), torch.randn(9, 100)
        with torch.no_grad():
            ends = [plain.lift(own).float() for own in (u, v)]
        for name, inputs in ("lift", [u]), ("interpolate", [*ends, t]):
            found, wanted = (with_gradients(own, name, inputs, weights) for own in (fast, plain))
            assert found[0].grad_fn.name() == f"{name.title()}Backward"
            for ours, expected in zip(found, wanted, strict=True):
                # The gradients of t and k are sums that cancel, so their scale is the terms'.
                scale = expected.norm() + (wanted[0].norm() if expected.shape != u.shape else 0)
                assert (ours.cpu() - expected).norm() <= 1e-4 * scale + 1e-9, (name, length, gap)


def with_gradients(geometry, name, inputs, weights):
    k = geometry.log_curvature
    leaves = [own.to(k).detach().requires_grad_() for own in inputs]
    points = getattr(geometry, name)(*leaves)
    return [points, *torch.autograd.grad(points, [*leaves, k], weights.to(k))]


@pytest.mark.gpu
def test_on_a_gpu():
    fast = Lorentz(0.7).cuda()
    fast.use_kernels = True
    compare(fast)


def compare_interpreted():
    fast = Lorentz(0.7)
    fast._kernels_for = lambda *_: import_module("brainalign.geometries.lorentz_kernels")
    compare(fast)


@pytest.mark.skipif(not find_spec("triton"), reason="this build of torch has no Triton")
def test_in_tritons_interpreter(monkeypatch):
    # Triton reads this once, when it is imported.
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(compare_interpreted).result()

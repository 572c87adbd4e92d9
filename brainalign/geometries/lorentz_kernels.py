"""Lorentz's lift and interpolation as Triton kernels, with their gradients.

In torch they take three hundred small kernels a step. Here a program handles one row, in float64,
so the plain formulas need no care near the origin or far from it.
"""

# ruff: noqa: ANN001, ANN202
# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as its own types.

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _load(rows, width, block: tl.constexpr):
    columns = tl.arange(0, block)
    start = tl.program_id(0).to(tl.int64) * width
    return tl.load(rows + start + columns, columns < width, 0.0).to(tl.float64)


@triton.jit
def _store(rows, values, width, block: tl.constexpr):
    columns = tl.arange(0, block)
    start = tl.program_id(0).to(tl.int64) * width
    tl.store(rows + start + columns, values.to(tl.float32), columns < width)


@triton.jit
def _sinh_cosh(x):
    grown = tl.exp(x)
    return (grown - 1 / grown) / 2, (grown + 1 / grown) / 2


@triton.jit
def _lift(
    vectors,
    curvature,
    given,
    out,
    by_k,
    width,
    block: tl.constexpr,
    back: tl.constexpr,
    cap: tl.constexpr,
):
    """Forward, `out` gets the points. Backward, from their gradient `given`, the vectors' own."""
    v, k = _load(vectors, width, block), tl.load(curvature).to(tl.float64)
    radius = tl.sqrt(k * tl.sum(v * v) + 1e-10)
    sinh, cosh = _sinh_cosh(tl.where(radius > cap, cap, radius))
    factor = sinh / radius
    if back:
        g = _load(given, width, block)
        # The gradient with respect to the radius, divided by the radius.
        slope = tl.sum(g * v) * (tl.where(radius > cap, 0, cosh) - factor) / (radius * radius)
        _store(out, factor * g + slope * k * v, width, block)
        tl.store(by_k + tl.program_id(0), (slope * tl.sum(v * v) / 2).to(tl.float32))
    else:
        _store(out, factor * v, width, block)


@triton.jit
def _interpolate(
    starts,
    ends,
    ts,
    curvature,
    given,
    out,
    by_end,
    by_t,
    by_k,
    width,
    block: tl.constexpr,
    back: tl.constexpr,
):
    """Forward, `out` gets the points. Backward, from their gradient `given`, the starts' own."""
    row = tl.program_id(0)
    x, y = _load(starts, width, block), _load(ends, width, block)
    t, k = tl.load(ts + row).to(tl.float64), tl.load(curvature).to(tl.float64)
    xx, yy, xy = tl.sum(x * x), tl.sum(y * y), tl.sum(x * y)
    x_time, y_time = tl.sqrt(1 + k * xx), tl.sqrt(1 + k * yy)
    excess = x_time * y_time - k * xy - 1
    excess = tl.where(excess < 1e-8, 1e-8, excess)
    sinh = tl.sqrt(excess * (excess + 2))
    beta = tl.log(1 + excess + sinh)
    x_sinh, x_cosh = _sinh_cosh((1 - t) * beta)
    y_sinh, y_cosh = _sinh_cosh(t * beta)
    x_weight, y_weight = x_sinh / sinh, y_sinh / sinh
    if back:
        g = _load(given, width, block)
        gx, gy = tl.sum(g * x), tl.sum(g * y)
        by_beta = gx * ((1 - t) * x_cosh - x_weight * (1 + excess))
        by_beta += gy * (t * y_cosh - y_weight * (1 + excess))
        by_excess, ratio = by_beta / (sinh * sinh), y_time / x_time
        _store(out, x_weight * g + by_excess * k * (ratio * x - y), width, block)
        _store(by_end, y_weight * g + by_excess * k * (y / ratio - x), width, block)
        tl.store(by_t + row, ((gy * y_cosh - gx * x_cosh) * beta / sinh).to(tl.float32))
        tl.store(by_k + row, (by_excess * ((xx * ratio + yy / ratio) / 2 - xy)).to(tl.float32))
    else:
        _store(out, x_weight * x + y_weight * y, width, block)


def _launch(kernel: Any, rows: Tensor, *others: Tensor | None, **constants: object) -> None:
    width = rows.shape[1]
    with torch.cuda.device_of(rows):
        kernel[len(rows),](rows, *others, width, triton.next_power_of_2(width), **constants)


class Lift(torch.autograd.Function):
    """Contiguous float32 vectors (n, width), the curvature and the largest radius, to points."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, k: Tensor, cap: float) -> Tensor:
        context.save_for_backward(vectors, k)
        context.cap, points = cap, torch.empty_like(vectors)
        _launch(_lift, vectors, k, None, points, None, back=False, cap=cap)
        return points

    @staticmethod
    def backward(context: Any, given: Tensor) -> tuple[Tensor, Tensor, None]:
        vectors, k = context.saved_tensors
        out, by_k = torch.empty_like(vectors), vectors.new_empty(len(vectors))
        _launch(_lift, vectors, k, given.contiguous(), out, by_k, back=True, cap=context.cap)
        return out, by_k.sum(), None


class Interpolate(torch.autograd.Function):
    """Contiguous float32 ends (n, width), t (n, 1) and the curvature, to points."""

    @staticmethod
    def forward(context: Any, start: Tensor, end: Tensor, t: Tensor, k: Tensor) -> Tensor:
        context.save_for_backward(start, end, t, k)
        points = torch.empty_like(start)
        _launch(_interpolate, start, end, t, k, None, points, None, None, None, back=False)
        return points

    @staticmethod
    def backward(context: Any, given: Tensor) -> tuple[Tensor, ...]:
        start, end, t, k = context.saved_tensors
        found = [torch.empty_like(part) for part in (start, end, t, t)]
        _launch(_interpolate, start, end, t, k, given.contiguous(), *found, back=True)
        return *found[:3], found[3].sum()

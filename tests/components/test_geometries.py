import math

import geoopt
import pytest
import torch
from torch.testing import assert_close

from brainalign.geometries import Euclidean, Lorentz, PoincareBall, Sphere

GEOMETRIES = pytest.mark.parametrize("make", [Euclidean, Sphere, Lorentz])
SEEDS = pytest.mark.parametrize("seed", range(8))


def case(seed):
    """A curvature from 0.05 to 7, and vectors from 0.01 to 3 long."""
    torch.manual_seed(seed)
    geometry = Lorentz(curvature=math.exp(torch.empty(()).uniform_(-3, 2))).double()
    lengths = 10 ** torch.empty(2, 20, 1, dtype=torch.float64).uniform_(-2, 0.5)
    u, v = lengths * torch.nn.functional.normalize(
        torch.randn(2, 20, 2 + 5 * seed).double(), dim=-1
    )
    return geometry, u, v, torch.rand(20, 1, dtype=torch.float64)


@SEEDS
def test_lorentz_agrees_with_geoopt(seed):
    geometry, u, v, t = case(seed)
    oracle = geoopt.Lorentz(k=1 / geometry.curvature.detach())
    x, y = (oracle.expmap0(torch.nn.functional.pad(vectors, (1, 0))) for vectors in (u, v))
    assert_close(geometry.lift(u), x[:, 1:])
    assert_close(geometry.distance(x[:, 1:], y[:, 1:]), oracle.dist(x[:, None], y[None]))
    between = oracle.expmap(x, t * oracle.logmap(x, y))
    assert_close(geometry.interpolate(x[:, 1:], y[:, 1:], t), between[:, 1:], rtol=1e-5, atol=1e-5)


@SEEDS
def test_sphere_agrees_with_geoopt(seed):
    _, u, v, t = case(seed)
    geometry, oracle = Sphere(), geoopt.Sphere()
    x, y = oracle.projx(u), oracle.projx(v)
    assert_close(geometry.lift(u), x)
    assert_close(geometry.distance(x, y), oracle.dist(x[:, None], y[None]), rtol=0, atol=1e-3)
    assert_close(geometry.interpolate(x, y, t), oracle.expmap(x, t * oracle.logmap(x, y)))


@GEOMETRIES
@SEEDS
def test_distance_is_a_metric_and_interpolation_a_geodesic(make, seed):
    _, u, v, t = case(seed)
    geometry = make().double()
    x, y = geometry.lift(u), geometry.lift(v)
    distances = geometry.distance(x, y)
    assert_close(distances, geometry.distance(y, x).T)
    assert (distances[:, None] <= geometry.distance(x, x)[..., None] + distances + 1e-9).all()
    between = geometry.interpolate(x, y, t)
    assert_close(geometry.distance(x, between).diag(), t[:, 0] * distances.diag())
    assert_close(geometry.distance(between, y).diag(), (1 - t[:, 0]) * distances.diag())
    assert torch.equal(geometry.score(x, y).argmax(1), distances.argmin(1))


@GEOMETRIES
@pytest.mark.parametrize("gap", [0.0, 1e-5, 1e-2, 1.0])
def test_interpolation_has_true_gradients_for_neighbours_too(make, gap):
    geometry = make().double()
    u = torch.randn(3, 4, dtype=torch.float64)
    inputs = [u, u + gap * torch.randn_like(u), torch.rand(3, 1, dtype=torch.float64)]
    assert torch.autograd.gradcheck(
        lambda a, b, t: geometry.interpolate(geometry.lift(a), geometry.lift(b), t),
        [value.clone().requires_grad_() for value in inputs],
    )


def test_lorentz_has_true_gradients_at_the_origin():
    geometry = Lorentz(1.7).double()
    inputs = [torch.zeros(2, 3), torch.randn(2, 3), torch.rand(2, 1)]

    def through(u, v, t):
        x, y = geometry.lift(u), geometry.lift(v)
        return geometry.interpolate(x, y, t), geometry.distance(x, y)

    assert torch.autograd.gradcheck(through, [value.double().requires_grad_() for value in inputs])


@GEOMETRIES
@pytest.mark.parametrize("size", [0.0, 1e-30, 1e-8, 1.0, 30.0, 1e4, 1e12, 1e30])
@pytest.mark.parametrize("partner", ["equal", "opposite", "origin", "other"])
def test_values_and_gradients_stay_finite(make, size, partner):
    geometry = make()
    u = size * torch.randn(3, 64)
    v = {"equal": u.clone(), "opposite": -u, "origin": 0 * u, "other": u.flip(1)}[partner]
    inputs = [value.requires_grad_() for value in (u, v, torch.tensor([[0.0], [0.3], [1.0]]))]
    x, y = geometry.lift(u), geometry.lift(v)
    between = geometry.interpolate(x, y, inputs[2])
    results = [
        between,
        geometry.distance(x, y),
        geometry.affinity(between, x),
        geometry.score(x, y),
    ]
    sum(result.sum() for result in results).backward()
    gradients = [value.grad for value in (*inputs, *geometry.parameters())]
    assert all(value.isfinite().all() for value in results + gradients)
    assert_close(between[0], x[0])
    assert_close(between[2], y[2])


@pytest.mark.parametrize("length", [1e-3, 1.0, 5.0, 11.0])
@pytest.mark.parametrize("gap", [0.0, 1e-2, 1.0])
def test_lorentz_interpolates_accurately_in_float32(length, gap):
    geometry = Lorentz()
    u = length * torch.nn.functional.normalize(torch.randn(20, 256), dim=-1)
    x, y = geometry.lift(u), geometry.lift(u + gap * length * torch.randn_like(u) / 16)
    t = torch.rand(20, 1)
    single = geometry.interpolate(x, y, t)
    double = geometry.double().interpolate(x.double(), y.double(), t.double())
    assert ((single - double).norm(dim=1) <= 1e-4 * double.norm(dim=1)).all()


def test_the_lift_is_capped():
    assert Lorentz(4.0).lift(torch.full((1, 8), 1e25)).norm().item() == pytest.approx(2**14, 1e-5)


@GEOMETRIES
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_geometry_stays_in_float32(make, half):
    u, t = torch.randn(5, 16).to(half), torch.rand(5, 1).to(half)

    def through(geometry, u, t):
        x = geometry.lift(u)
        return geometry.affinity(x, geometry.interpolate(x, x.flip(0), t))

    expected = through(make(), u.float(), t.float())
    geometry = make().to(half)
    with torch.autocast("cpu", half):
        assert torch.equal(through(geometry, u, t), expected)
    assert all(parameter.dtype == torch.float32 for parameter in geometry.parameters())


@pytest.mark.parametrize("k", [0.2, 1.0, 3.0])
def test_the_ball_agrees_with_geoopt_and_with_lorentz(k):
    import geoopt

    ball, lorentz = PoincareBall(k).double(), Lorentz(k).double()
    theirs = geoopt.PoincareBall(ball.curvature.detach())
    vectors, t = torch.randn(2, 9, 5, dtype=torch.float64) / 2, torch.rand(9, 1).double()
    x, y = ball.lift(vectors)
    close = torch.testing.assert_close
    close(x, theirs.expmap0(vectors[0] / 2))
    close(ball.distance(x, y), theirs.dist(x[:, None], y))
    close(ball.interpolate(x, y, t), theirs.geodesic(t, x, y))
    pairs, weights = torch.stack([x, y], 1), torch.cat([t, 1 - t], 1)
    close(ball.centroid(pairs, weights), theirs.weighted_midpoint(pairs, weights, reducedim=[1]))
    close(ball.on_hyperboloid(x)[0], lorentz.lift(vectors[0]))
    close(ball.score(x, y), lorentz.score(*lorentz.lift(vectors)))


def test_the_ball_keeps_long_vectors_inside():
    ball, vectors = PoincareBall(), (1e6 * torch.randn(4, 5)).requires_grad_()
    points = ball.lift(vectors)
    ball.distance(points, points.flip(1)).sum().backward()
    assert (points.norm(dim=1) < 1).all() and vectors.grad.isfinite().all()

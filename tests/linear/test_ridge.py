"""The linear algebra of the closed-form methods, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn import covariance, linear_model
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from brainalign.linear.readout import ledoit_wolf, readout
from brainalign.linear.ridge import Ridge

SHAPES = pytest.mark.parametrize("width", [7, 90], ids=["more rows", "more features"])


def problem(width):
    inputs = 3 + torch.randn(30, width).double()
    return inputs, 5 + inputs[:, :4] @ torch.randn(4, 3).double() + torch.randn(30, 3)


@SHAPES
@pytest.mark.parametrize("penalty", [0.01, 30.0])
def test_weights_and_leave_one_out_errors(width, penalty):
    inputs, targets = problem(width)
    ridge = Ridge(inputs, torch.arange(30))
    theirs = linear_model.RidgeCV([penalty], store_cv_results=True).fit(
        inputs.numpy(), targets.numpy()
    )
    weights = ridge.weights(targets, penalty)
    assert weights.T.numpy() == pytest.approx(theirs.coef_, abs=1e-8)
    assert (targets.mean(0) - ridge.mean @ weights).numpy() == pytest.approx(theirs.intercept_)
    errors = (targets - ridge.left_out(targets, penalty)).square()
    assert errors.numpy() == pytest.approx(theirs.cv_results_[..., 0], rel=1e-6)


@SHAPES
@pytest.mark.parametrize("n_groups", [2, 9])
def test_whole_groups_are_left_out(width, n_groups):
    (inputs, targets), groups = problem(width), torch.randint(n_groups, (30,))
    model, arrays = linear_model.Ridge(2.0), (inputs.numpy(), targets.numpy())
    refitted = cross_val_predict(model, *arrays, groups=groups.numpy(), cv=LeaveOneGroupOut())
    assert Ridge(inputs, groups).left_out(targets, 2.0).numpy() == pytest.approx(refitted)


@SHAPES
def test_the_penalty_is_scikit_learns_also_in_float32(width):
    inputs, targets = problem(width)
    penalties = inputs.var(0, correction=0).sum().item() * np.logspace(-4, 4, 17)
    theirs = linear_model.RidgeCV(penalties).fit(inputs.numpy(), targets.numpy()).alpha_
    ours = Ridge(inputs.float(), torch.arange(30)).best_penalty(targets.float())
    assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("shape", [(200, 5), (10, 40)])
def test_ledoit_wolf(shape):
    rows = torch.randn(shape).double() @ torch.randn(shape[1], shape[1]).double()
    theirs, _ = covariance.ledoit_wolf(rows.numpy(), assume_centered=True)
    assert ledoit_wolf(rows).numpy() == pytest.approx(theirs)


@pytest.mark.parametrize("full_share", [0, 0.5])
def test_the_readout_makes_the_errors_white(full_share):
    mixing = [torch.eye(n) + 0.3 * torch.randn(n, n) for n in (4, 3)]
    errors = mixing[0] @ torch.randn(20_000, 4, 3) @ mixing[1]
    white = errors.flatten(1) @ readout(torch.randn(20_000, 4, 3), errors, full_share)
    assert white[:, :12].T.cov().numpy() == pytest.approx(np.eye(12), abs=0.1)
    assert not white[:, 12:].any()

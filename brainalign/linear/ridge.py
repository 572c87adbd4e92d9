"""Ridge regression with an intercept, and its exact errors on groups that are left out."""

import torch
from torch import Tensor

from brainalign._utils.layers import inner_products

# Penalties, as multiples of an input row's mean squared length.
_PENALTIES = torch.logspace(-4, 4, 17).tolist()
_MOST_ROWS_JUDGED, _MOST_COLUMNS_JUDGED = 4000, 256


class Ridge:
    """One decomposition of the inputs (n, d), which serves any targets (n, k) and any penalty.

    Args:
        groups: Rows (n,) with the same number are left out together.

    Attributes:
        judged: The rows that `left_out` predicts: whole groups, and all of them unless n is large.
        basis: The centred inputs' left singular vectors (n, rank).
        spectrum: Their squared singular values (rank,).
    """

    def __init__(self, inputs: Tensor, groups: Tensor) -> None:
        self.mean = inputs.mean(0)
        self._wide = inputs if len(inputs) <= inputs.shape[1] else None
        if self._wide is None:
            columns = (inputs - self.mean).T.contiguous()
            products = inner_products(columns, columns, anyway=True)
        else:
            # Centring the products spares a copy of the inputs.
            products = inner_products(inputs, inputs, anyway=True)
            products -= products.mean(0, keepdim=True)
            products -= products.mean(1, keepdim=True)
        spectrum, vectors = torch.linalg.eigh(products)
        kept = spectrum > 10 * torch.finfo(inputs.dtype).eps * spectrum[-1]
        self.spectrum, vectors = spectrum[kept], vectors[:, kept]
        if self._wide is None:
            self._right = vectors / self.spectrum.sqrt()
            vectors = columns.T @ self._right
        self.basis = vectors
        self.judged = whole_groups(groups, _MOST_ROWS_JUDGED)
        self._groups, self._blocks = groups, _blocks_by_size(groups[self.judged])

    def weights(self, targets: Tensor, penalty: float) -> Tensor:
        """Return the weights (d, k) in the prediction `(x - mean) @ weights + targets.mean(0)`."""
        shrunk = self.rotated(targets) / (self.spectrum + penalty)[:, None]
        if self._wide is None:
            return self._right @ (self.spectrum[:, None] * shrunk)
        duals = self.basis @ shrunk
        return ((duals - duals.mean(0)).T @ self._wide).T

    def products_with(self, inputs: Tensor) -> Tensor:
        """Express other inputs (m, d) for `predicted`, as (m, rank). That spares the weights."""
        if self._wide is None:
            return (inputs - self.mean) @ self._right * self.spectrum
        return (inputs - self.mean) @ self._wide.T @ (self.basis - self.basis.mean(0))

    def predicted(self, products: Tensor, targets: Tensor, penalty: float) -> Tensor:
        """Predict targets (m, k) about their mean, from what `products_with` gave."""
        return products / (self.spectrum + penalty) @ self.rotated(targets)

    def rotated(self, targets: Tensor) -> Tensor:
        """Express the centred targets in the basis, as (rank, k)."""
        return self.basis.T @ targets - self.basis.sum(0)[:, None] * targets.mean(0)

    def left_out(self, targets: Tensor, penalty: float, rotated: Tensor | None = None) -> Tensor:
        """Predict each judged row from a fit without its group, as (judged, k)."""
        rotated = self.rotated(targets) if rotated is None else rotated
        return self._left_out(targets, penalty, rotated, self.judged, self._blocks)

    def all_left_out(self, targets: Tensor, penalty: float) -> Tensor:
        """Predict every row from a fit without its group, as (n, k)."""
        rotated, predicted = self.rotated(targets), torch.empty_like(targets)
        numbers = self._groups.unique(return_inverse=True)[1]
        n_pieces = -(-len(targets) // _MOST_ROWS_JUDGED)
        for piece in range(min(n_pieces, int(numbers.max()) + 1)):
            rows = (numbers % n_pieces == piece).nonzero()[:, 0]
            blocks = _blocks_by_size(numbers[rows])
            predicted[rows] = self._left_out(targets, penalty, rotated, rows, blocks)
        return predicted

    def _left_out(
        self, targets: Tensor, penalty: float, rotated: Tensor, wanted: Tensor, blocks: list[Tensor]
    ) -> Tensor:
        """Predict the `wanted` rows, which are whole groups. `blocks` has their places in it."""
        basis, true = self.basis[wanted], targets[wanted]
        shrunk = basis * (self.spectrum / (self.spectrum + penalty))
        errors = true - targets.mean(0) - shrunk @ rotated
        for rows in blocks:
            if rows.shape[1] == 1:  # LAPACK would be called once for each.
                errors[rows] /= 1 - ((shrunk * basis).sum(1) + 1 / len(targets))[rows, None]
            elif rows.shape[1] > basis.shape[1] + 1:
                errors[rows] = _by_woodbury(shrunk[rows], basis[rows], len(targets), errors[rows])
            else:
                leverage = shrunk[rows] @ basis[rows].mT + 1 / len(targets)
                rest = torch.eye(rows.shape[1]).to(leverage) - leverage
                errors[rows] = rest.inverse() @ errors[rows]
        return true - errors

    def best_penalty(self, targets: Tensor) -> float:
        """Find the penalty with the least squared error on the groups that are left out."""
        some = targets[:, evenly(targets.shape[1], _MOST_COLUMNS_JUDGED)]
        rotated, true = self.rotated(some), some[self.judged]
        unit = self.spectrum.sum().item() / len(targets) or 1.0

        def error(factor: float) -> float:
            missed = true - self.left_out(some, factor * unit, rotated)
            return missed.square().sum().nan_to_num(torch.inf).item()

        return unit * min(_PENALTIES, key=error)


def _by_woodbury(shrunk: Tensor, basis: Tensor, n_rows: int, errors: Tensor) -> Tensor:
    """Solve (I - leverage) x = errors for groups (groups, size, ...) that outnumber the rank.

    The leverage is U V', with the intercept as one more column. Woodbury's identity gives
    x = errors + U (I - V' U)^-1 V' errors, whose cost grows only linearly with the size.
    """
    intercept = basis.new_full((*basis.shape[:2], 1), n_rows**-0.5)
    left, right = torch.cat([shrunk, intercept], 2), torch.cat([basis, intercept], 2).mT
    inner = torch.eye(left.shape[2]).to(left) - right @ left
    return errors + left @ (inner.inverse() @ (right @ errors))


def evenly(count: int, most: int) -> Tensor:
    """Up to `most` evenly spaced positions among `count`."""
    return torch.arange(min(count, most)) * count // min(count, most)


def whole_groups(groups: Tensor, most: int) -> Tensor:
    """The rows of evenly spaced groups, about `most` of them, or all."""
    names = groups.unique()
    wanted = max(2, len(names) * most // len(groups))
    return torch.isin(groups, names[evenly(len(names), wanted)]).nonzero()[:, 0]


def _blocks_by_size(groups: Tensor) -> list[Tensor]:
    """Collect the rows (groups, size) of equally large groups, so that they are solved together."""
    order, sizes = groups.argsort(stable=True), groups.unique(return_counts=True)[1]
    size_of_row = sizes.repeat_interleave(sizes)
    return [order[size_of_row == size].view(-1, size) for size in sizes.unique().tolist()]

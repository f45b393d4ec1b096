"""A polynomial table of the simulator over a box, which proposes states for large batches.

It is a sparse Newton interpolant on Leja nodes: each call adds one term, and terms are added
next to the largest ones, so its order rises only along the parameters that need it.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from svpen_core import (
    Array,
    Ask,
    Indices,
    Search,
    Space,
    Steps,
    TrustRegions,
    least_squares,
    residual_jacobian,
    trust_regions,
)

HIGHEST_ORDER = 48
# Terms this far below the largest are near single precision, and far below any noise.
NEGLIGIBLE = 3e-5
# A table whose last terms are still this large would mislead more than it helps.
USELESS = 0.03
# Each round adds about this share of the terms so far, and at least this many.
GROWTH, LEAST_GROWTH = 0.25, 4
# A fit on the table starts at the nearest of this many random points, with this radius. It goes
# to this share of the search's tolerance, in at most this many steps.
FIT_CANDIDATES, FIT_RADIUS, FIT_TOLERANCE, FIT_ITERATIONS = 256, 0.2, 0.1, 30
# Steps that each fit a background cost more, and stop at this share.
DESCENT_TOLERANCE = 0.7

Orders = tuple[int, ...]


@cache
def _nodes() -> tuple[Array, Array]:
    """Leja nodes on [-1, 1], and the factors that make each Newton polynomial peak at 1."""
    grid = np.cos(np.linspace(0, np.pi, 4001))
    nodes, factors, product = [0.0], [], np.ones_like(grid)
    for _ in range(HIGHEST_ORDER):
        product = product * (grid - nodes[-1])
        peak = np.abs(product).argmax()
        nodes.append(grid[peak])
        factors.append(1 / product[peak])
        product = product * factors[-1]
    return np.array(nodes), np.array(factors)


class Interpolant:
    """Outputs as `basis(points) @ coefficients`, between the points `lower` and `upper`."""

    def __init__(self, space: Space, lower: Array, upper: Array) -> None:
        self.space, self.lower, self.upper, self.widths = space, lower, upper, upper - lower
        self.orders = np.empty((0, space.size), dtype=np.intp)
        self.coefficients = np.empty((0, 0))
        # A positive parameter that spans a wide ratio acts more smoothly through its logarithm.
        low, high = space.values(np.array([lower, upper]))
        self._warped = (low > 0) & (high > 2 * low) & ~space.log
        self._growth = np.where(self._warped, high / np.where(low > 0, low, 1) - 1, 1)

    def points_of(self, orders: Indices) -> Array:
        unit = (_nodes()[0][orders] + 1) / 2
        unit = np.where(self._warped, np.expm1(unit * np.log1p(self._growth)) / self._growth, unit)
        return self.lower + self.widths * unit

    def basis(self, points: Array, jacobian: bool = False) -> tuple[Array, np.ndarray]:
        """Shape (terms, points); with `jacobian`, a layer of derivatives for each unknown too.

        Those are in single precision, which is far finer than a table, and twice as fast.
        """
        nodes, factors = _nodes()
        span, points = np.log1p(self._growth), (points - self.lower) / self.widths
        unit = np.where(self._warped, np.log1p(points * self._growth) / span, points)
        dunit_dx = np.where(self._warped, self._growth / (1 + points * self._growth) / span, 1)
        dunit_dx = dunit_dx / self.widths
        terms = np.ones((len(self.orders), len(points)))
        layers = np.ones((self.space.size if jacobian else 0, *terms.shape), np.float32)
        for axis, orders in enumerate(self.orders.T):
            x = 2 * unit[:, axis] - 1
            values, derivatives = np.zeros((2, orders.max() + 1, len(points)))
            values[0] = 1
            for k in range(orders.max()):
                derivatives[k + 1] = (derivatives[k] * (x - nodes[k]) + values[k]) * factors[k]
                values[k + 1] = values[k] * (x - nodes[k]) * factors[k]
            terms *= values[orders]
            if jacobian:
                factor = values.astype(np.float32)[orders]
                layers[:axis] *= factor
                layers[axis] *= (2 * dunit_dx[:, axis] * derivatives).astype(np.float32)[orders]
                layers[axis + 1 :] *= factor
        return terms, layers

    def extend(self, orders: Indices, outputs: Array) -> None:
        """Add terms, each after those below it, from the outputs at their points."""
        known = len(self.orders)
        self.orders = np.vstack([self.orders, orders])
        basis = self.basis(self.points_of(orders))[0].T
        earlier = self.coefficients.reshape(known, outputs.shape[1])
        surplus = np.linalg.solve(basis[:, known:], outputs - basis[:, :known] @ earlier)
        self.coefficients = np.vstack([earlier, surplus])

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Outputs (points, outputs) and Jacobians (points, unknowns, outputs)."""
        return self._sums(points, self.coefficients)

    def _sums(self, points: Array, coefficients: Array) -> tuple[Array, Array]:
        terms, layers = self.basis(points, jacobian=True)
        # Each output has its own scale, as single precision spans few powers of ten.
        scales = np.abs(coefficients[1:]).max(axis=0) + 1e-300
        jacobian = layers[:, 1:].mT @ (coefficients[1:] / scales).astype(np.float32)
        return terms.T @ coefficients, jacobian.swapaxes(0, 1) * scales

    def fit(self, search: Search, rows: Indices) -> Array:
        """The point at which the table is nearest to each observation."""
        objective, first = search.objective, int(rows[0])
        weighted = objective.weigh(self.coefficients[:, objective.observed], first)
        # The outputs span few directions, and only those need to be compared.
        directions = _spanned(weighted)
        reduced = weighted @ directions
        measured = objective.weigh(objective.observations.values[rows], first)
        targets = measured @ directions
        beyond = np.maximum(np.vecdot(measured, measured) - np.vecdot(targets, targets), 0)

        trials = self.space.sample(FIT_CANDIDATES, search.rng)
        trials = trials[nearest(self.basis(trials)[0].T @ reduced, targets)]

        def residuals(points: Array, which: Indices) -> tuple[Array, Array]:
            outputs, jacobian = self._sums(points, reduced)
            return outputs - targets[which], jacobian

        def tolerance(squares: Array, which: Indices) -> Array:
            return FIT_TOLERANCE * objective.tolerance(squares + beyond[which])

        regions = trust_regions(self.space, trials, FIT_RADIUS)
        return least_squares(residuals, regions, tolerance, FIT_ITERATIONS).points

    def descend(self, search: Search, rows: Indices, starts: Array) -> Array:
        """As `fit`, but from these starts, and with a background fitted at every step."""
        objective = search.objective

        def residuals(points: Array, which: Indices) -> tuple[Array, Array]:
            outputs, jacobian = self.predict(points)
            found = objective.residuals(points, outputs, rows[which])
            return found, residual_jacobian(objective, points, outputs, jacobian, rows[which])

        def tolerance(squares: Array, _: Indices) -> Array:
            return DESCENT_TOLERANCE * objective.tolerance(squares)

        box = self.lower, self.upper
        regions = TrustRegions(starts, 1.0, box, lambda points: self.widths + 0 * points)
        return least_squares(residuals, regions, tolerance, FIT_ITERATIONS).points


def _spanned(rows: Array) -> Array:
    """Orthonormal columns that span them to six digits, by the smaller of two Gram matrices."""
    tall = len(rows) > rows.shape[1]
    sizes, axes = np.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
    strong = sizes > 1e-12 * sizes[-1]
    return axes[:, strong] if tall else rows.T @ (axes[:, strong] / np.sqrt(sizes[strong]))


def tabulate(
    search: Search, rows: Indices, calls: int, lower: Array, upper: Array
) -> Steps[Interpolant | None]:
    """Build a table in about this many calls, shared among `rows`. None if it is of no use."""
    table, objective = Interpolant(search.space, lower, upper), search.objective
    origin = (0,) * search.space.size
    known = {origin}
    fresh, unexplored = [origin], np.empty(0, dtype=bool)
    sizes = np.empty(0)
    while fresh:
        orders = np.array(fresh)
        payers = rows[np.arange(len(sizes), len(known)) % len(rows)]
        tell = yield Ask(table.points_of(orders), payers, scored=False)
        if np.isnan(tell.outputs[:, 0]).any():
            return None
        table.extend(orders, tell.outputs)
        added = objective.weigh(table.coefficients[-len(fresh) :, objective.observed], int(rows[0]))
        sizes = np.append(sizes, np.linalg.norm(added, axis=1))
        unexplored = np.append(unexplored, np.ones(len(fresh), dtype=bool))

        fresh, scale = [], sizes[1:].max(initial=0)
        largest_first = np.argsort(-sizes)
        for term in largest_first[unexplored[largest_first]]:
            enough = (
                len(fresh) >= max(int(GROWTH * len(sizes)), LEAST_GROWTH) or len(known) >= calls
            )
            if enough or sizes[term] < NEGLIGIBLE * scale:
                break
            unexplored[term] = False
            for axis in np.flatnonzero(table.orders[term] < HIGHEST_ORDER).tolist():
                fresh += _missing(_moved(tuple(table.orders[term].tolist()), axis, 1), known)
    return table if sizes[unexplored].max(initial=0) < USELESS * scale else None


def _missing(orders: Orders, known: set[Orders]) -> Iterator[Orders]:
    """This term and all below it that are not yet known, lowest first; they become known."""
    if orders not in known:
        for axis in np.flatnonzero(orders).tolist():
            yield from _missing(_moved(orders, axis, -1), known)
        known.add(orders)
        yield orders


def _moved(orders: Orders, axis: int, by: int) -> Orders:
    return (*orders[:axis], orders[axis] + by, *orders[axis + 1 :])


def nearest(candidates: Array, targets: Array) -> Indices:
    """The index of the candidate that is nearest to each target."""
    centre = candidates.mean(axis=0)
    candidates, targets = candidates - centre, targets - centre
    return (np.vecdot(candidates, candidates) - 2 * targets @ candidates.T).argmin(axis=1)

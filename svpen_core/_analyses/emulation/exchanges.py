"""Parameters that trade places or change sign, and so give a second mode that no descent sees.

Whether they do is a property of the model. So each candidate costs at most one call, whatever the
number of observations, and none if a remembered call shows that the output does not fold back.
"""

from collections import defaultdict
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.parameters.space import Space
from ..._base.projection import orthonormal
from ..._inference.analysis import Context
from ..._inference.driver import Requests
from ..._spec.solver import Ask, Steps
from ..answers.alternatives import rounding
from ..intervals.misfit import Misfit

# More parameters than this with the same bounds are a field, and not terms of a sum.
MAX_ALIKE = 4
# Up to this many unknowns, those with other bounds and those that can change sign are tried too.
FEW_UNKNOWNS = 8
MAX_IMAGES = 48
# An exchange shows only if the tangent predicts a change of this many deviations of the noise.
VISIBLE = 5.0
# Of that change: what may be left of it after an exchange, once the other parameters are refitted;
# and the share of a fold's miss below which a call on the way refutes it.
LEFT, REFUTING = 0.1, 0.3
# Such a call has gone at least this share of the way. So many are asked.
ON_THE_WAY, WITNESSES = 0.4, 4
# The output is the same to this share of its size.
SAME = 1e-6
# An image is a start if it is at most this many deviations outside the bounds.
OUTSIDE = 4.0
# A descent from there gets so many calls for each unknown.
CALLS_EACH = 30


class Exchange(NamedTuple):
    """Each parameter takes the value of the one at its place in `order`, times its sign."""

    order: tuple[int, ...]
    signs: tuple[int, ...]

    @classmethod
    def of(cls, size: int, *pairs: tuple[int, int]) -> "Exchange":
        """A parameter that is paired with itself changes sign."""
        order, signs = list(range(size)), [1] * size
        for first, second in pairs:
            order[first], order[second] = second, first
            signs[first] = -1 if first == second else 1
        return cls(tuple(order), tuple(signs))

    @property
    def moved(self) -> list[int]:
        return [i for i, place in enumerate(self.order) if place != i or self.signs[i] < 0]

    def then(self, other: "Exchange") -> "Exchange":
        signs = (self.signs[i] * sign for i, sign in zip(*other, strict=True))
        return Exchange(tuple(self.order[i] for i in other.order), tuple(signs))

    def image(self, space: Space, points: Array) -> Array:
        return space.points(space.values(points)[..., self.order] * self.signs)


SWAP = Exchange.of(2, (0, 1))


class Run(NamedTuple):
    """A call for the fit at some place, with the Jacobian of its output."""

    place: int
    point: Array
    output: Array
    jacobian: Array

    @classmethod
    def best(cls, misfit: Misfit, place: int) -> "Run":
        fits, (jacobian,) = misfit.fits, misfit.jacobians(np.array([place]))
        return cls(place, fits.points[place], misfit.search.outputs[fits.rows[place]], jacobian)


class Exchanges:
    """What is known of one model."""

    def __init__(self, space: Space) -> None:
        self.space, self.untested = space, _candidates(space)
        self.exact: list[Exchange] = []
        """They leave the output as it is. Their products are among them."""
        self.loose: list[Exchange] = []
        """Other parameters can make up for what they change."""

    @classmethod
    def of(cls, context: Context) -> "Exchanges":
        if "exchanges" not in context.shared:
            context.shared["exchanges"] = cls(context.search.space)
        known: Exchanges = context.shared["exchanges"]
        return known

    def test(self, misfit: Misfit, runs: list[Run], most: int, thorough: bool) -> Steps[None]:
        """Try the likeliest candidates at these runs, with at most so many calls.

        Two unknowns alone that have different bounds are tried only to be `thorough`.
        """
        ranges = {(unknown.low, unknown.high) for unknown in self.space.unknowns.values()}
        unlikely = [] if thorough or not len(ranges) == self.space.size == 2 else [SWAP]
        for run in runs:
            for exchange in self.untested[:]:
                if most and exchange in self.untested and exchange not in unlikely:
                    most -= yield from self._test(misfit, run, exchange)

    def _test(self, misfit: Misfit, run: Run, exchange: Exchange) -> Steps[int]:
        space, places, (_, point, output, jacobian) = self.space, np.array([run.place]), run
        image, row = exchange.image(space, point), misfit.fits.rows[places]
        if (space.clip(image) != image).any():
            return 0
        (weighted,) = misfit.weigh(jacobian[None], places)
        if np.linalg.norm((image - point)[:, None] * weighted) < VISIBLE:
            return 0
        others = np.delete(weighted, exchange.moved, axis=0)
        basis = orthonormal(others) if others.any() else others

        def left(changes: Array) -> Array:
            (own,) = misfit.weigh(changes[None], places)
            return np.linalg.norm(own - own @ basis.T @ basis, axis=1)

        self.untested.remove(exchange)
        archive, way = misfit.search.archive, image - point
        (effect,), moves = left(way[None] @ jacobian), archive.points - point
        # Parameters that act linearly show no fold, so every one must have gone its way.
        shares = np.min(moves[:, way != 0] / way[way != 0], axis=1)
        near = np.flatnonzero(shares >= ON_THE_WAY)
        near = near[np.argsort(np.vecdot(moves[near], moves[near]))[:WITNESSES]]
        if len(near):
            misses = left(archive.outputs[near] - output - moves[near] @ jacobian)
            if (misses < REFUTING * effect * np.minimum(shares[near], 1) ** 2).any():
                return 0
        change = (yield Ask(image[None], row, scored=False)).outputs - output
        if (np.abs(change) <= SAME * np.abs(output).max()).all() and left(change)[0] < LEFT:
            self._add_exact(exchange)
        elif effect > VISIBLE and left(change)[0] < LEFT * effect:
            self.loose.append(exchange)
        return 1

    def _add_exact(self, exchange: Exchange) -> None:
        group = self.exact = [*self.exact, exchange]
        for member in group:  # it grows on the way
            for product in [member.then(other) for other in group]:
                if product.moved and product not in group and len(group) < MAX_IMAGES:
                    group.append(product)
        covered = {index for member in group for index in member.moved}
        self.untested = [
            other
            for other in self.untested
            if other not in group and (len(other.moved) > 2 or not covered >= {*other.moved})
        ]

    def images(self, exchanges: list[Exchange], point: Array, deviations: Array) -> list[Array]:
        """Those of a point that lie in the bounds, or so near that their mode may reach in."""
        found = []
        for exchange in exchanges:
            image = exchange.image(self.space, point)
            spread = np.abs(exchange.image(self.space, point + deviations) - image)
            if (np.abs(image - self.space.clip(image)) <= OUTSIDE * spread).all():
                found.append(self.space.clip(image))
        return found

    def other_modes(self, context: Context, run: Run, deviations: Array) -> Requests[list]:
        """For a search of one observation: the minima that loose exchanges lead to."""
        found, objective = [], context.search.objective
        for image in self.images(self.loose, run.point, deviations):
            error = objective.errors(run.point[None], run.output[None])
            target = (error + objective.variance(error) + rounding(objective)).item()
            other = yield from context.descend_from(image, target, CALLS_EACH * self.space.size)
            if other.errors[0] < np.inf:
                found.append(other.points[0].copy())
        return found

    def has_image(self, point: Array, lower: Array, upper: Array) -> bool:
        """Whether the parameters that some exchange moves stay within this box."""
        for exchange in self.exact + self.loose:
            image = exchange.image(self.space, point)
            if ((image >= lower) & (image <= upper))[exchange.moved].all():
                return True
        return False

    def names(self) -> list[str]:
        """The parameters that take part in any."""
        moved = {index for exchange in self.exact + self.loose for index in exchange.moved}
        return [self.space.names[index] for index in sorted(moved)]


def _candidates(space: Space) -> list[Exchange]:
    """Likeliest first. Without bounds, a start says which mode is meant."""
    alike, size = defaultdict(list), space.size
    for index, (name, unknown) in enumerate(space.unknowns.items()):
        if space.proper[index]:
            # In a joint fit, only those of one data set can trade places.
            kind = f"{name.rpartition('.')[0]} {space.units[name]}"
            alike[unknown.low, unknown.high, kind].append(index)
    found = []
    for count in range(2, MAX_ALIKE + 1):
        # Terms of a sum trade all their parameters at once.
        classes = [members for members in alike.values() if len(members) == count]
        for terms in pairwise(range(count)) if len(classes) > 1 else ():
            found.append(Exchange.of(size, *((c[terms[0]], c[terms[1]]) for c in classes)))
    pairs = [
        pair
        for members in alike.values()
        if len(members) <= MAX_ALIKE
        for pair in combinations(members, 2)
    ]
    if size <= FEW_UNKNOWNS:
        few = [key for key, members in alike.items() if len(members) <= MAX_ALIKE]
        kinds = [(a, b) for a, b in combinations(few, 2) if a[2] == b[2] and _overlap(a, b) > 0]
        kinds.sort(key=lambda pair: -_overlap(*pair))
        pairs += [(i, j) for a, b in kinds for i in alike[a] for j in alike[b]]
        pairs += [(i, i) for key in few if key[0] < 0 < key[1] for i in alike[key]]
    return found + [Exchange.of(size, pair) for pair in pairs]


def _overlap(first: tuple[float, float, str], second: tuple[float, float, str]) -> float:
    """The share of the union of two ranges that both hold. An endless range is taken as huge."""
    low, high = np.clip([first[:2], second[:2]], -1e300, 1e300).T
    return float((high.min() - low.max()) / (high.max() - low.min()))

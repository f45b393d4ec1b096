"""`discover_fields`: sparse regression in the weak form, one equation for each field."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import comb, prod
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from svpen_core import InputError, unknown_name

from .._equations.terms import LEFT_SIDES, Array
from .._selection.verdict import verdict
from .grids import Fields
from .weak import Piece, Powers, Tests

_DEGREE = 3  # of the monomials
_MIN_TESTS = 40
_TERM_ODDS = 30.0  # the prior odds against each term
_NEGLIGIBLE = 0.01  # of the left side: the prior allows no smaller term, which a grid could fake
_USUAL_MISFIT, _MISFIT_DOF = 0.03, 25  # as in the weak form of one field
_CONSISTENT = 1.5  # the reduced chi-square that a true equation may leave, beyond chance
_EXACT, _APPROXIMATE = 0.02, 0.1  # of the left side, left beyond the noise
_TIE = 6.0  # odds of 20 to 1: other terms that score within this have not been ruled out
# In standard deviations: two values are the same, a term is needless, and a term is certain.
_SAME, _NEEDLESS, _MIN_Z_SCORE = 3.0, 4.0, 6.0
_VERDICTS = ("accepted", "approximate", "ambiguous", "rejected")


@dataclass(frozen=True)
class FieldDiscovery:
    """One equation for each field.

    Attributes
    ----------
    lhs : dict
        The left side of each field's equation, such as `{"u": "u_t"}`.
    terms, uncertainty : dict
        For each field, the coefficient of each term and its standard deviation. The coefficients
        of a complex field are complex.
    verdict, reason : str
        "accepted", "approximate", "ambiguous" or "rejected", and why.
    noise : dict
        The standard deviation of each field's noise, as estimated from the data.
    unexplained : dict
        The share of each left side that is left beyond the noise.
    """

    lhs: dict[str, str]
    terms: dict[str, dict[str, complex]]
    uncertainty: dict[str, dict[str, float]]
    verdict: str
    reason: str
    noise: dict[str, float]
    unexplained: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """What `svpen pde fields --json` prints. A complex coefficient is [real, imaginary]."""
        terms = {
            name: {k: [v.real, v.imag] if isinstance(v, complex) else v for k, v in own.items()}
            for name, own in self.terms.items()
        }
        return vars(self) | {"terms": terms}

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}"]
        for name, terms in self.terms.items():
            parts = [f"({v:.5g} +/- {self.uncertainty[name][k]:.2g}) {k}" for k, v in terms.items()]
            lines.append(f"{self.lhs[name]} = {' + '.join(parts)}")
        noise = ", ".join(f"{value:.3g} in {name}" for name, value in self.noise.items())
        return "\n".join([*lines, f"Noise: {noise}, estimated from the data"])


class _Fit(NamedTuple):
    kept: tuple[int, ...]  # among the pieces, of which the first is the left side
    values: Array
    covariance: Array
    weights: Array
    reduced_chi2: float
    left: float  # the weighted mean square of the left side


class _Regression:
    """Of one left side on the candidates, with each test weighted by its own noise."""

    def __init__(self, tests: Tests, pieces: list[Piece]) -> None:
        self.tests, self.pieces, self.columns = tests, pieces, tests.columns(pieces)
        self.count = 2 * len(self.columns) / tests.overlap  # the independent real values

    def _own(self, matrix: Array) -> Array:
        return matrix if self.tests.complex else matrix.real

    def fit(self, kept: tuple[int, ...], weights: Array, tie: Array | None = None) -> _Fit:
        """Iteratively reweighted, less the bias from noise in the terms. `tie` maps the free
        coefficients to all of them.
        """
        columns, tie = self.columns[:, [0, *kept]], np.eye(len(kept)) if tie is None else tie
        noise = self.tests.covariance([self.pieces[at] for at in (0, *kept)])
        squares = np.zeros(len(columns))
        for _ in range(5):
            gram = columns.conj().T * weights @ columns
            unbiased = self._own(gram - np.tensordot(weights * np.minimum(squares, 5), noise, 1))
            if np.linalg.eigvalsh(unbiased[1:, 1:])[0] <= 0:  # the correction exceeds the signal
                unbiased = self._own(gram)
            inverse = tie @ _inverse(tie.T @ unbiased[1:, 1:] @ tie) @ tie.T
            signed = np.append(1, -inverse @ unbiased[1:, 0])
            weights = 1 / ((noise @ signed) @ signed.conj()).real
            squares = weights * abs(columns @ signed) ** 2
        chi2, left = float(squares.mean()), float(np.mean(weights * abs(columns[:, 0]) ** 2))
        covariance = inverse * chi2 * self.tests.overlap / (1 if self.tests.complex else 2)
        return _Fit(kept, -signed[1:], covariance, weights, chi2, left)

    def ranked(self, weights: Array) -> list[tuple[float, tuple[int, ...]]]:
        """Subsets by score under fixed weights: backward and forward steps, each with swaps."""
        gram = self._own(self.columns.conj().T * weights @ self.columns) / len(weights)
        seen: dict[tuple[int, ...], tuple[float, float]] = {}

        def misfit(subset: set[int]) -> float:
            if (kept := tuple(sorted(subset))) not in seen:
                own = gram[np.ix_(kept, kept)]
                values = _inverse(own) @ gram[kept, 0]
                least = np.min(abs(values) * np.sqrt(abs(own.diagonal() / gram[0, 0])))
                seen[kept] = abs(gram[0, 0] - gram[0, kept] @ values), least
            return seen[kept][0]

        def swapped(subset: set[int]) -> set[int]:
            while len(subset) <= most and everything - subset:
                best = min(
                    (subset - {a} | {b} for a in subset for b in everything - subset), key=misfit
                )
                if misfit(best) > 0.999 * misfit(subset):
                    break
                subset = best
            return subset

        everything, most = set(range(1, len(self.pieces))), min(10, len(self.pieces) - 1)
        subset = everything
        while len(subset) > 1:
            subset = swapped(min((subset - {at} for at in subset), key=misfit))
        while len(subset) < most:
            subset = swapped(min((subset | {at} for at in everything - subset), key=misfit))
        best = min(value for value, _ in seen.values()) + 1e-300
        lack_of_fit = max(0, 1 - _CONSISTENT / best)
        overdispersion = 2 + (_USUAL_MISFIT + lack_of_fit) * self.count / _MISFIT_DOF
        cost = 2 * np.log(_TERM_ODDS) + np.log(self.count)  # the second is Schwarz's Occam factor
        return sorted(
            (self.count * (np.log(max(q, 1)) + min(q, 1)) / overdispersion + cost * len(kept), kept)
            for kept, (q, least) in seen.items()
            if len(kept) <= most and (least > _NEGLIGIBLE or len(kept) == 1)
        )

    def search(self) -> tuple[_Fit, bool]:
        """The best equation, and whether another one ties with it."""
        weights = 1 / self.tests.covariance(self.pieces[:1])[:, 0, 0].real
        found = self.fit(tuple(range(1, len(self.pieces))), weights)
        for _ in range(3):
            (score, kept), *others = self.ranked(found.weights)
            if kept == found.kept:
                break
            found = self.fit(kept, found.weights)
        # Noise in the terms lets a needless one lower the plain misfit, but not the corrected one.
        while len(found.kept) > 1:
            scores = abs(found.values) / np.sqrt(abs(found.covariance.diagonal()))
            if scores.min() > _NEEDLESS:
                break
            kept = tuple(np.delete(found.kept, scores.argmin()).tolist())
            found = self.fit(kept, found.weights)
        return found, any(s < score + _TIE and not set(k) >= set(kept) for s, k in others)


def _inverse(matrix: Array) -> Array:
    norms = np.sqrt(abs(matrix.diagonal())) + 1e-150
    scale = np.outer(norms, norms)
    return np.asarray(np.linalg.inv(matrix / scale + 1e-11 * np.eye(len(matrix))) / scale)


def _candidates(tests: Tests, axes: int, field: int, order: int) -> list[Piece]:
    """The left side, then monomials, derivatives of each field, and fluxes of products."""
    count, still = len(tests.variables), (0,) * axes
    monomials = [p for p in product(range(_DEGREE + 1), repeat=count) if sum(p) <= _DEGREE]
    monomials.sort(key=sum)
    singles = [p for p in monomials if sum(p) == 1][::-1]
    fluxes: list[Powers]
    if tests.complex:  # the terms that turn with the field's phase, and the plainest that do not
        monomials, singles, fluxes = [(0, 0), (1, 0), (0, 1), (2, 1), (3, 2)], singles[:1], [(2, 1)]
    else:
        fluxes = [p for p in monomials if sum(p) == 2 and p[field]]
    highest = 4 if axes == 2 else 2
    derivatives = [(0, *o) for o in product(range(5), repeat=axes - 1) if 0 < sum(o) <= highest]
    pieces = [Piece(singles[field], (n, *still[1:])) for n in range(order, 0, -1)]
    pieces += [Piece(powers, still) for powers in monomials]
    pieces += [Piece(powers, orders) for powers in singles for orders in derivatives[::-1]]
    return pieces + [Piece(p, orders) for p in fluxes for orders in derivatives if sum(orders) == 1]


def _name(piece: Piece, names: list[str], axes: str, is_complex: bool) -> str:
    def monomial(powers: Powers) -> str:
        factors = list(zip(names, powers, strict=False))
        if is_complex:
            both, name = min(powers), names[0]
            factors = [
                (f"|{name}|", 2 * both),
                (name, powers[0] - both),
                (f"conj({name})", powers[1] - both),
            ]
        return "*".join(k if n == 1 else f"{k}^{n}" for k, n in factors if n) or "1"

    letters = "".join(axis * order for axis, order in zip(axes, piece.orders, strict=True))
    text = monomial(piece.powers)
    return text if not letters else f"{text if sum(piece.powers) == 1 else f'({text})'}_{letters}"


def _isotropic(regression: _Regression, found: _Fit, units: Array) -> _Fit:
    """With one coefficient for u_xx and u_yy, wherever the data do not tell the two apart."""
    pieces, tie = [regression.pieces[at] for at in found.kept], np.eye(len(found.kept))
    for at, piece in enumerate(pieces):
        if piece.orders == (0, 2, 0) and (twin := Piece(piece.powers, (0, 0, 2))) in pieces:
            other = pieces.index(twin)
            contrast = units * (tie[at] - tie[other])
            if abs(contrast @ found.values) ** 2 < _SAME**2 * abs(
                contrast @ found.covariance @ contrast
            ):
                tie[other, at], tie[other, other] = units[at] / units[other], 0
    free = tie.any(axis=0)
    return found if free.all() else regression.fit(found.kept, found.weights, tie[:, free])


def discover_fields(fields: Fields, *, lhs: str | None = None) -> FieldDiscovery:
    """Find an equation for each field on a dense grid, in one or two space dimensions.

    Parameters
    ----------
    fields : Fields
        From `Fields.of` or `read_fields`.
    lhs : {"u_t", "u_tt"}, optional
        The order in time of every equation. By default the first, and the second if that fails.

    Returns
    -------
    FieldDiscovery
    """
    if not isinstance(fields, Fields):
        raise InputError(
            "Give Fields.of(values, t=t, x=x, y=y) or read_fields(path) as the fields."
        )
    if lhs is not None and lhs.lower() not in LEFT_SIDES:
        raise unknown_name("left side", lhs, LEFT_SIDES)
    with threadpool_limits(1):
        tried = (Tests(fields, zeros) for zeros in _zeros(fields))
        found = [_best_order(fields, t, lhs) for t in tried if len(t.power) >= _MIN_TESTS]
    if not found:
        raise InputError("The fields hold too little above their noise to show an equation.")
    return min(found, key=lambda one: (_rank(one), sum(map(len, one.terms.values()))))


def _rank(found: FieldDiscovery) -> int:
    return _VERDICTS.index(found.verdict)


def _zeros(fields: Fields) -> list[list[float]]:
    """The levels about which powers are tried. Far from zero, as in kelvin, all powers of a field
    look alike, so they are tried about its mean as well. A reaction is simplest about zero.
    """
    arrays = fields.values.values()
    means = [float(u.mean()) if np.isrealobj(u) and abs(u.mean()) > u.std() else 0 for u in arrays]
    return [means, [0.0] * len(means)] if any(means) else [means]


def _best_order(fields: Fields, tests: Tests, lhs: str | None) -> FieldDiscovery:
    found = _equations(fields, tests, LEFT_SIDES[lhs.lower()] if lhs else 1)
    if lhs is None and found.verdict != "accepted":
        return min(found, _equations(fields, tests, 2), key=_rank)
    return found


def _multiplied_out(pieces: list[Piece], zeros: Sequence[float]) -> tuple[list[Piece], Array]:
    """Pieces in the fields less their zeros, as pieces in the fields themselves, and the matrix
    that takes the coefficients of the first to those of the second.
    """
    if not any(zeros):
        return pieces, np.eye(len(pieces))
    rows: dict[Piece, Array] = {}
    for at, (powers, orders) in enumerate(pieces):
        for lower in product(*(range(power + 1) for power in powers)):
            factors = zip(powers, lower, zeros, strict=True)
            size = prod(comb(power, n) * (-zero) ** (power - n) for power, n, zero in factors)
            if size and (any(lower) or not any(orders)):  # a constant has no derivative
                rows.setdefault(Piece(lower, orders), np.zeros(len(pieces)))[at] = size
    return list(rows), np.array(list(rows.values()))


def _in_user_units(
    found: _Fit, pieces: list[Piece], units: Array, tests: Tests
) -> dict[Piece, tuple[complex, float]]:
    """Each coefficient and its error. What only a shift of zero brought in may cancel."""
    expanded, matrix = _multiplied_out(pieces, tests.zeros)
    matrix = matrix * units
    values, spread = (
        matrix @ found.values,
        np.sqrt(abs(np.vecdot(matrix, matrix @ found.covariance))),
    )
    if tests.complex:  # a part that is zero within its error is zero
        parts = [
            np.where(abs(p) > _SAME * spread / 2**0.5, p, 0) for p in (values.real, values.imag)
        ]
        values = parts[0] + 1j * parts[1]
    rows = zip(expanded, values.tolist(), spread.tolist(), matrix, strict=True)
    return {
        piece: (value, error)
        for piece, value, error, row in rows
        if np.count_nonzero(row) == 1 or abs(value) > _NEEDLESS * error
    }


def _equations(fields: Fields, tests: Tests, order: int) -> FieldDiscovery:
    names, axes = list(fields.values), "".join(fields.axes)
    lengths = np.array([np.ptp(axis) for axis in fields.axes.values()])
    sides, terms, errors, shares, faults, doubts = {}, {}, {}, {}, [], []
    for field, name in enumerate(names):
        regression = _Regression(tests, _candidates(tests, len(axes), field, order))
        found, tied = regression.search()
        pieces = [regression.pieces[at] for at in (0, *found.kept)]
        sizes = np.array(
            [np.prod(np.power(tests.sizes, p)) / np.prod(lengths**o) for p, o in pieces]
        )
        units = sizes[0] / sizes[1:]
        found = _isotropic(regression, found, units)
        sides[name] = _name(pieces[0], names, axes, tests.complex)
        shown = _in_user_units(found, pieces[1:], units, tests)
        labels = [_name(piece, names, axes, tests.complex) for piece in shown]
        terms[name] = {k: value for k, (value, _) in zip(labels, shown.values(), strict=True)}
        errors[name] = {k: error for k, (_, error) in zip(labels, shown.values(), strict=True)}
        share = float(np.sqrt(max(found.reduced_chi2 - 1, 0) / found.left))
        consistent = found.reduced_chi2 < _CONSISTENT + 5 / np.sqrt(regression.count)
        shares[name] = 0.0 if consistent or share < _EXACT else share
        if shares[name] > _APPROXIMATE:
            faults.append(
                f"The best equation leaves {share:.0%} of {sides[name]} beyond the noise."
            )
        if tied:
            doubts.append(f"Other terms explain {sides[name]} as well.")
        elif (abs(found.values) ** 2 < _MIN_Z_SCORE**2 * abs(found.covariance.diagonal())).any():
            doubts.append(f"The field is too noisy to be sure of the terms of {sides[name]}.")
    outcome, reason = verdict(faults, doubts, max(shares.values()), "a left side")
    if outcome == "accepted":
        reason = "Each equation leaves only noise, and no other terms come close."
    noise = {name: n * size for name, n, size in zip(names, tests.noise, tests.sizes, strict=False)}
    return FieldDiscovery(sides, terms, errors, outcome, reason, noise, shares)

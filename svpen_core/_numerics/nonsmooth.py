"""The least exact error on a model of F inside a box, also where the error is not smooth.

Absolute values, maxima and excesses become slack variables and constraints, and SLSQP solves the
smooth programme that results. It works on `x`, the point in a box that is scaled to width 1, or
more along a steep axis. `Objective` and `ErrorComponent` are used by their methods alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import Array, Indices
from .finite_differences import FINEST_STEP

Model = Callable[[Array], tuple[Array, Array]]
"""The output at one point, with its Jacobian: shapes (outputs,) and (unknowns, outputs)."""

# How far inside a required band to aim, in scaled coordinates, so that rounding cannot undo it.
INSIDE = 1e-9
# A band is narrowed by at most this share of the way to its middle. Two terms are its edges if
# their gradients cancel to this share.
ROOM_SHARE, MIRRORED = 0.9, 1e-4
# A constraint is met if it is exceeded by less than this share of its change across the box.
FEASIBLE = 1e-4
# SLSQP may leave `x` this far from a bound that it has reached.
ON_BOUND = 1e-12
# Of a component's kinks, the nearest get slack variables: two for each unknown, and these.
SPARE_KINKS = 24
MAX_PASSES = 6
# A unit of `x` changes a misfit by at most this many times itself, unless that would take a unit
# this many times less than the box.
MISFITS, FINEST = 3, 1e9
# The most steps back to the constraints, and the longest, as a share of the box.
RESTORING_STEPS, LONGEST_RESTORING = 2, 1e-3


def minimise(
    objective: Any,
    model: Model,
    start: Array,
    lower: Array,
    upper: Array,
    row: int = 0,
    margin: Array | None = None,
    ftol: float = 1e-9,
    boundary: Array | None = None,
    components: Sequence[Any] | None = None,
) -> Array:
    """The point near `start` with the least violation and then the least error, by a model.

    Parameters
    ----------
    objective
        The `Objective` of a search.
    model
        Gives the output at one point, with its Jacobian: shapes (outputs,), (unknowns, outputs).
    start, lower, upper
        Where to begin, and the corners of a finite box.
    row
        The observation.
    margin
        How wrong each output may be. Required bands are narrowed by as much.
    ftol
        The fall of the error that ends the search, as a share of its change across the box.
    boundary
        Keeps the point where `boundary[0] + boundary[1:] @ point` is not positive.
    components
        Those to minimise, if not the objective's own.
    """
    components = objective.effective if components is None else components
    terms = _Terms(objective, components, model, lower, upper, row)
    terms.equilibrate(start)
    if boundary is not None:
        terms.boundary = np.append(boundary[0] + boundary[1:] @ lower, boundary[1:] * terms.width)
    x = np.clip((start - lower) / terms.width, 0, terms.top)
    soft = [(i, c.weight) for i, c in enumerate(components) if not c.required]
    hard = [i for i, c in enumerate(components) if c.required]
    if hard:
        terms.narrow(x, hard, margin)
        if any((terms.at(x)[i][0] > 0).any() for i in hard):
            x = _restored(terms, hard, _passes(terms, [(i, 1.0) for i in hard], [], x, ftol))
        # Whatever cannot be met is at least kept from getting worse.
        found = terms.at(x)
        terms.shift({i: terms.margins[i] - np.maximum(found[i][0], 0) for i in hard})
    if soft:
        x = _restored(terms, hard, _passes(terms, soft, hard, x, ftol))
    point = lower + terms.width * np.where(x > ON_BOUND, x, 0)
    return np.where(x >= terms.top - ON_BOUND, upper, point)


class _Terms:
    """Each component's terms at `x`: a row of values, then derivatives."""

    def __init__(
        self,
        objective: Any,
        components: Sequence[Any],
        model: Model,
        lower: Array,
        upper: Array,
        row: int,
    ) -> None:
        self.components = components
        self.objective, self.model, self.row, self.lower = objective, model, row, lower
        self.width = np.where(upper > lower, upper - lower, 1.0)
        self.top = (upper > lower).astype(float)
        self.boundary: Array | None = None
        self.margins: dict[int, Array] = {}
        self._moves = FINEST_STEP * np.eye(len(lower) + 1, len(lower), -1)
        self._key = b""
        self._found: list[Array] = []

    def equilibrate(self, start: Array) -> None:
        """Shorten the unit of an unknown that changes a misfit many times over across the box."""
        pairs = zip(self.components, self.at((start - self.lower) / self.width), strict=True)
        if not (misfits := [table for c, table in pairs if c.fits and c.form() == "squares"]):
            return
        misfit, *effects = np.linalg.norm(np.hstack(misfits), axis=1)
        finer = np.nan_to_num(np.array(effects) / (MISFITS * misfit), nan=1).clip(1, FINEST)
        self.width, self.top, self._key = self.width / finer, self.top * finer, b""

    def at(self, x: Array) -> list[Array]:
        if (key := x.tobytes()) != self._key:
            point = self.lower + self.width * x
            output, jacobian = self.model(point)
            found = self._raw(point + self._moves, output + self._moves @ jacobian)
            for index, table in enumerate(found):
                table[1:] = (table[1:] - table[0]) * (self.width[:, None] / FINEST_STEP)
                table[0] += self.margins.get(index, 0)
            self._key, self._found = key, found
        return self._found

    def narrow(self, x: Array, hard: list[int], margin: Array | None) -> None:
        """Tighten the constraints by what rounding, and outputs wrong by `margin`, could undo."""
        found = self.at(x)
        margins = {
            i: INSIDE * np.linalg.norm(found[i][1:] / self.width[:, None], axis=0) for i in hard
        }
        if margin is not None:
            point = self.lower + self.width * x
            output = self.model(point)[0]
            pair = self._raw(np.array([point, point]), np.array([output, output + margin]))
            margins = {i: margins[i] + np.abs(pair[i][1] - pair[i][0]) for i in hard}
        self.shift({i: np.minimum(margins[i], ROOM_SHARE * _room(found[i])) for i in hard})

    def shift(self, margins: dict[int, Array]) -> None:
        for index, margin in margins.items():
            self._found[index][0] += margin - self.margins.get(index, 0)
        self.margins = margins

    def _raw(self, points: Array, outputs: Array) -> list[Array]:
        found = self.objective.terms(points, outputs, self.row, self.components)
        return [
            c.value(terms)[:, None] if c.required and c.form() != "excess" else terms.astype(float)
            for c, terms in zip(self.components, found, strict=True)
        ]


def _room(table: Array) -> Array:
    """Half the width of the band, if the second half of the terms mirrors the first."""
    half = table.shape[1] // 2
    below, above = table[:, :half], table[:, half:]
    if below.shape != above.shape:
        return np.full(table.shape[1], np.inf)
    mirrored = np.abs(below + above)[1:].sum(axis=0) <= MIRRORED * np.abs(below[1:]).sum(axis=0)
    return np.tile(np.where(mirrored, np.maximum(-(below[0] + above[0]) / 2, 0), np.inf), 2)


@dataclass
class _Part:
    """A component in the programme. Terms near their kink get slack variables."""

    index: int
    component: Any
    weight: float
    form: str
    """A form of `FOLDS`, or "limit" for terms that must not exceed zero."""
    near: Indices
    far: Indices
    sizes: Array
    """The change across the box of each near term: the unit of its constraint and its slack."""
    slacks: slice


def _passes(
    terms: _Terms, soft: list[tuple[int, float]], hard: list[int], x: Array, ftol: float
) -> Array:
    """Of thousands of kinks only the nearest are made exact, so they are chosen again."""
    best = _merit(terms, soft, hard, x)
    for _ in range(MAX_PASSES):
        programme = _Programme(terms, soft, hard, x)
        trial = programme.solve(ftol)
        merit = _merit(terms, soft, hard, trial)
        if not merit < best:
            break
        gain, x, best = best[1] - merit[1], trial, merit
        if programme.complete or gain < ftol * programme.unit:
            break
    return x


def _restored(terms: _Terms, hard: list[int], x: Array) -> Array:
    """SLSQP leaves constraints broken by its tolerance, which Newton's steps take out."""
    if not hard:
        return x
    table = np.hstack([terms.at(x)[i] for i in hard])
    active = table[0] > 0
    for _ in range(RESTORING_STEPS):
        if not 0 < (broken := np.maximum(table[0], 0).sum()) < np.inf:
            break
        free = (x > ON_BOUND) & (x < terms.top - ON_BOUND)
        gradients = table[1:, active].T * free
        sizes = np.linalg.norm(gradients, axis=1) + 1e-300
        step = np.linalg.lstsq(gradients / sizes[:, None], -table[0, active] / sizes)[0]
        if not np.abs(step).max() < LONGEST_RESTORING:
            break
        trial = np.clip(x + step, 0, terms.top)
        table = np.hstack([terms.at(trial)[i] for i in hard])
        if not np.maximum(table[0], 0).sum() < broken:
            break
        x, active = trial, active | (table[0] > 0)
    return x


def _merit(
    terms: _Terms, soft: list[tuple[int, float]], hard: list[int], x: Array
) -> tuple[bool, float]:
    """Whether a constraint is broken, and the error. Lower is better."""
    found, components = terms.at(x), terms.components
    broken = any((found[i][0] > FEASIBLE * np.abs(found[i][1:]).sum(axis=0)).any() for i in hard)
    values = (
        np.maximum(found[i][0], 0).sum()
        if components[i].required
        else w * components[i].value(found[i][:1])[0]
        for i, w in soft
    )
    return broken, float(sum(values))


class _Programme:
    """The smooth problem that SLSQP solves. Its variables are `x`, then the slack variables."""

    def __init__(
        self, terms: _Terms, soft: list[tuple[int, float]], hard: list[int], x: Array
    ) -> None:
        self.terms, self.size, self.count = terms, len(x), len(x)
        self.parts: list[_Part] = []
        self.complete = True
        first = [x]
        for index, weight in [*soft, *((i, 0.0) for i in hard)]:
            component = terms.components[index]
            form = (
                "limit" if index in hard else "excess" if component.required else component.form()
            )
            table = terms.at(x)[index]
            table = np.hstack([table, -table]) if form == "largest" else table
            sizes = np.sqrt(np.einsum("ij,ij->j", table[1:], table[1:]))
            sizes = np.maximum(sizes, 1e-6 * sizes.max(initial=0)) if sizes.any() else sizes + 1
            if form == "largest":
                sizes[:] = sizes.max()
            gaps = (np.abs(table[0]) if form in ("absolute", "excess") else -table[0]) / sizes
            most = 0 if form in ("squares", "sum") else 2 * self.size + SPARE_KINKS
            near, far = np.split(np.argsort(gaps, kind="stable"), [most])
            if most and len(far):
                self.complete = False
            slacks = np.maximum(table[0, near] / sizes[near], 0)
            slacks = slacks[: {"largest": 1, "limit": 0}.get(form)]
            first.append(slacks)
            span = slice(self.count, self.count + len(slacks))
            self.count = span.stop
            self.parts.append(_Part(index, component, weight, form, near, far, sizes[near], span))
        self.first = np.concatenate(first)
        self.unit, self.base = 1.0, 0.0
        self.base, gradient = self._error(self.first)
        self.unit = float(np.abs(gradient).max()) or 1.0

    def solve(self, ftol: float) -> Array:
        from scipy.optimize import minimize

        slacks = self.count - self.size
        limits = {
            "type": "ineq",
            "fun": lambda variables: self._constraints(variables)[0],
            "jac": lambda variables: self._constraints(variables)[1:].T,
        }
        limited = self.terms.boundary is not None or any(len(part.near) for part in self.parts)
        result = minimize(
            self._error,
            self.first,
            jac=True,
            method="SLSQP",
            bounds=[*((0, top) for top in self.terms.top), *[(0, None)] * slacks],
            constraints=[limits] if limited else [],
            options={"ftol": ftol, "maxiter": 60 + 2 * self.size},
        )
        x = result.x[: self.size] if np.isfinite(result.x).all() else self.first[: self.size]
        return np.clip(x, 0, self.terms.top)

    def _error(self, variables: Array) -> tuple[float, Array]:
        """With its gradient, in units of the steepest derivative at the start."""
        found = self.terms.at(variables[: self.size])
        total = np.zeros(self.count + 1)
        for part in self.parts:
            if part.form == "limit":
                continue
            table, fold = found[part.index], np.zeros(self.count + 1)
            if part.form == "squares":
                fold[: self.size + 1] = 2 * table @ table[0]
                fold[0] /= 2
            elif part.form == "sum":
                fold[: self.size + 1] = table.sum(axis=1)
            else:
                sizes = part.sizes[: part.slacks.stop - part.slacks.start]
                if part.form != "largest":
                    signs = (table[0] > 0).astype(float)
                    signs[part.near] = 0
                    if part.form == "absolute":  # |t| = 2 max(t, 0) - t
                        signs, sizes = 2 * signs - 1, 2 * sizes
                    fold[: self.size + 1] = table @ signs
                fold[0] += sizes @ variables[part.slacks]
                fold[1:][part.slacks] = sizes
            total += part.weight * _outer(part.component, fold, table.shape[1])
        return (total[0] - self.base) / self.unit, total[1:] / self.unit

    def _constraints(self, variables: Array) -> Array:
        """What must not be negative, with its gradient: shape (1 + variables, constraints)."""
        found, blocks = self.terms.at(variables[: self.size]), []
        for part in self.parts:
            if not len(part.near):
                continue
            table, columns, sizes = found[part.index], part.near, part.sizes
            table = np.hstack([table, -table]) if part.form == "largest" else table
            if part.form in ("largest", "limit") and len(part.far):
                columns = np.append(columns, part.far[table[0, part.far].argmax()])
                sizes = np.append(sizes, sizes[-1])
            block = np.zeros((self.count + 1, len(columns)))
            block[: self.size + 1] = -table[:, columns] / sizes
            if part.form != "limit":
                block[0] += variables[part.slacks]
                block[1:][part.slacks] = 1 if part.form == "largest" else np.eye(len(columns))
            blocks.append(block)
        if (boundary := self.terms.boundary) is not None:
            blocks.append(np.zeros((self.count + 1, 1)))
            blocks[-1][: self.size + 1, 0] = -boundary
            blocks[-1][0] -= boundary[1:] @ variables[: self.size]
        return np.hstack(blocks)


def _outer(component: Any, fold: Array, count: int) -> Array:
    """A component's value and gradient, from those of its fold."""
    if component.required or not component.has_outer:
        return fold
    folded = fold[0] if component.form() == "sum" else max(fold[0], 0)
    step = FINEST_STEP * abs(folded) or FINEST_STEP**2
    here, ahead = component.outer(np.array([folded, folded + step]), count)
    return np.append(here, fold[1:] * ((ahead - here) / step))

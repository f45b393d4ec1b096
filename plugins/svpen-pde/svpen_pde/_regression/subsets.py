"""Least squares of an equation's left side on its candidate terms, with a source projected out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, islice

import numpy as np

from .._equations.structure import NONE, RANK_ONE, STATIC, UNIFORM, SourceClass, Structure
from .._equations.terms import Array, Term, admissible, well_posed
from .._spectral.mesh import MeshField

MAX_TERMS = 5
PROJECTED = (NONE, STATIC, UNIFORM, RANK_ONE)  # the other classes lie inside these


def enclosing(source: SourceClass) -> SourceClass:
    """The narrowest class that can be projected out and holds this one."""
    return source if source in PROJECTED else RANK_ONE if source.varies else STATIC


@lru_cache(maxsize=64)
def subsets(order: int, terms: tuple[Term, ...], size: int) -> Array:
    """The admissible choices of `size` terms, as rows of indices."""
    rows = [
        row
        for row in combinations(range(len(terms)), size)
        if admissible(order, [terms[i] for i in row])
    ]
    return np.array(rows, dtype=int).reshape(-1, size)


def best_subsets(gram: Array, moment: Array, rows: Array) -> tuple[Array, Array]:
    """The least-squares values of each subset, and by how much each lowers the sum of squares."""
    norms = np.sqrt(abs(gram.diagonal())) + 1e-150
    matrices = (gram / np.outer(norms, norms))[rows[:, :, None], rows[:, None, :]]
    sides = (moment / norms)[rows]
    values = np.linalg.solve(matrices + 1e-12 * np.eye(rows.shape[1]), sides[..., None])[..., 0]
    return values / norms[rows], np.sum(values * sides, axis=1)


@dataclass(frozen=True)
class SubsetFit:
    """The least-squares coefficients of some terms, and the profile of a rank-one source."""

    structure: Structure
    values: Array
    profile: Array | None
    misfit: float


@dataclass(frozen=True)
class TermTables:
    """The left side and each term, on a table whose rows stand for time and columns for space."""

    order: int
    terms: tuple[Term, ...]
    tables: Array  # the left side, then one table for each term
    weights: Array
    steady: Array  # a function that is constant in time, by row
    flat: Array  # a function that is constant in space, by column
    level: float

    @classmethod
    def pointwise(
        cls, field: MeshField, order: int, terms: Sequence[Term], level: float
    ) -> "TermTables":
        """The terms at the collocation points, weighted away from the poorly known edges."""
        derivative, terms = field.derivatives(level), tuple(sorted(terms))
        left, width = derivative((0, order)), len(field.mesh.x)
        tables = np.stack([left, *(term.value(derivative) + 0 * left for term in terms)])
        weights = field.mesh.interior.reshape(-1, width)
        tables = tables.reshape(-1, *weights.shape)
        return cls(order, terms, tables, weights, np.ones(len(weights)), np.ones(width), level)

    def residual(self, terms: Sequence[Term], values: Array) -> Array:
        index = [1 + self.terms.index(term) for term in terms]
        return np.asarray(self.tables[0] - np.tensordot(values, self.tables[index], 1))

    def normal_equations(self, source: SourceClass = NONE, profile: Array | None = None) -> Array:
        """The weighted products of all tables, with the source projected out."""
        tables = self.project(self.tables, source, profile) * np.sqrt(self.weights)
        flat = tables.reshape(len(tables), -1)
        return np.asarray((flat.conj() @ flat.T).real)

    def values(self, terms: Sequence[Term], source: SourceClass = NONE) -> Array:
        """The least-squares coefficients of the given terms."""
        index = [0, *(1 + self.terms.index(term) for term in terms)]
        gram = replace(self, tables=self.tables[index]).normal_equations(source)
        rows = np.arange(len(terms))[None]
        return np.asarray(best_subsets(gram[1:, 1:], gram[0, 1:], rows)[0][0])

    def factor(self, tables: Array, other: Array, axis: int) -> Array:
        """The best multiple of `other`, which runs along `axis` (-2: time, -1: space)."""
        other = other[:, None] if axis == -2 else other
        weighted = self.weights * other.conj()
        norm = np.sum(weighted * other, axis).real + 1e-300
        return np.asarray(np.sum(tables * weighted, axis) / norm)

    def project(self, tables: Array, source: SourceClass, profile: Array | None = None) -> Array:
        """What is left of each table once the source is projected out."""
        if source == NONE:
            return tables
        if not source.varies:
            return (
                tables - self.factor(tables, self.steady, -2)[..., None, :] * self.steady[:, None]
            )
        profile = self.flat if profile is None or source == UNIFORM else profile
        return tables - self.factor(tables, profile, -1)[..., None] * profile

    def profile(self, residual: Array, start: Array | None = None) -> Array:
        """The spatial factor of the rank-one source that explains most of a residual."""
        if start is None:
            start = residual[np.argmax(np.sum(self.weights * abs(residual) ** 2, axis=1))]
        for _ in range(3):
            start = self.factor(residual, self.factor(residual, start, -1), -2)
            start = start / (np.linalg.norm(start) + 1e-300)
        return start

    def _ranked(self, source: SourceClass, profile: Array | None, size: int) -> Iterator[SubsetFit]:
        gram = self.normal_equations(source, profile)
        rows = subsets(self.order, self.terms, size)
        values, gains = best_subsets(gram[1:, 1:], gram[0, 1:], rows)
        for best in np.argsort(-gains):
            structure = Structure(self.order, tuple(self.terms[i] for i in rows[best]), source)
            if structure.admissible and well_posed(structure.terms, values[best], self.level):
                yield SubsetFit(
                    structure, values[best], profile, max(gram[0, 0] - gains[best], 1e-300)
                )

    def best_fits(self, source: SourceClass, size: int, count: int) -> list[SubsetFit]:
        """The best few well-posed equations with `size` terms."""
        profiles: list[Array | None] = [None]
        if source == RANK_ONE:
            plain = [fit for s in (NONE, STATIC) for fit in self.best_fits(s, size, 1)]
            residuals = [self.residual(fit.structure.terms, fit.values) for fit in plain]
            profiles = [self._alternated_profile(r, size) for r in (self.tables[0], *residuals)]
        found: dict[Structure, SubsetFit] = {}
        for profile in profiles:
            for fit in islice(self._ranked(source, profile, size), count):
                if fit.misfit <= found.get(fit.structure, fit).misfit:
                    found[fit.structure] = fit
        return sorted(found.values(), key=lambda fit: fit.misfit)[:count]

    def _alternated_profile(self, residual: Array, size: int) -> Array:
        """Alternate between the best subset and the profile that its residual suggests."""
        profile, last = self.profile(residual), np.inf
        for _ in range(12):
            fit = next(self._ranked(RANK_ONE, profile, size), None)
            if fit is None or fit.misfit > 0.97 * last:  # it has stalled
                break
            last = fit.misfit
            profile = self.profile(self.residual(fit.structure.terms, fit.values), profile)
        return profile

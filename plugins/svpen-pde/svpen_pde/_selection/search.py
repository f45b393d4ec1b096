"""A best-first search of the library for the equation with the lowest score.

It starts from single terms and from regression on the smoothed data. It then expands the leaders
by adding, dropping and swapping terms and sources, and refines the mesh while that helps.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from .._data.cleaning import smoothed_without_outliers
from .._data.samples import NOISE_FLOOR, Samples
from .._equations.boundary import Conditions
from .._equations.structure import (
    BUMP_WIDTHS,
    FREE,
    NONE,
    RANK_ONE,
    Library,
    SourceClass,
    Structure,
    bump,
)
from .._equations.terms import U_XX, Array, parse_terms, well_posed
from .._forward.evidence import CLEAR_GAIN
from .._forward.fitting import ForwardFit, fit, solve_step
from .._forward.response import FitSetup, FitState
from .._regression.subsets import MAX_TERMS, TermTables, best_subsets, enclosing, subsets
from .._spectral.mesh import MAX_DEGREE, MAX_MODES, Mesh, legendre
from .ranking import CandidateRanking

# Operators that are always tried, with the sign that makes each one well posed.
_SINGLE_TERMS = [(1, "u_xx", 1), (2, "u_xx", 1), (2, "u_xxxx", -1), (1, "u_xxxx", -1)]
# Common equations. Without them, the climb from term to term is slower and misses some in noise.
_COMMON_EQUATIONS = [
    (1, "u_x,u_xx"),
    (1, "1,u,u_xx"),
    (1, "u,u^2,u_xx"),
    (1, "u,u^3,u_xx"),
    (1, "u*u_x,u_xx"),
    (1, "u*u_x,u_xxx"),
    (2, "u_t,u_xx"),
]
MAX_SEARCH_SAMPLES = 2400
_MAX_EXPANSIONS = 12  # in one climb
_SAME_START = 0.15  # the relative distance within which starting values count as tried
_NEAR = 25.0  # candidates whose score may come this close to the best are fitted to convergence
_HOPELESS = 0.8  # with more lack of fit there are no ties worth looking for
# The work at which a search ends, and a brief one. One core does about 3e6 a second.
_MAX_WORK, _BRIEF_WORK = 1.2e8, 3e7


class EquationSearch:
    """Holds every fit made so far, and proposes the next from the best of them."""

    def __init__(
        self,
        samples: Samples,
        level: float,
        conditions: Conditions,
        library: Library,
        loose_ends: bool = False,
        noise: float = np.inf,
        tolerances: dict[str, float] | None = None,
        report: Callable[[], None] = lambda: None,
    ) -> None:
        """The samples are scaled. `noise` is theirs, if it is known from elsewhere."""
        few, smoother = smoothed_without_outliers(samples.thinned(MAX_SEARCH_SAMPLES))
        setup = FitSetup(few, level, conditions, smoother.mesh(), loose_ends, tolerances or {})
        self.smoother, self.library, self.report = smoother, library, report
        self.ranking = CandidateRanking(setup, min(smoother.noise, max(noise, NOISE_FLOOR)))
        self.cut_short, self._budget = False, np.inf
        self._attempts: dict[Structure, list[Array]] = {}
        self._expanded: dict[Structure, float] = {}
        self._tables = cache(self._smoothed_tables)
        u_t = setup.mesh.field(smoother.on_grid).at_stages((0, 1))
        self._rate = 1 + float(np.sqrt(np.mean(u_t**2)))  # sets the size of starting values

    @property
    def setup(self) -> FitSetup:
        return self.ranking.setup

    def _out_of_work(self) -> bool:
        """Ask before a further fit. A refusal is remembered in `cut_short`."""
        spent = self.setup.work.done > self._budget
        self.cut_short |= spent
        return spent

    def _smoothed_tables(self, order: int, mesh: Mesh) -> TermTables:
        smoothed = mesh.field(self.smoother.on_grid)
        return TermTables.pointwise(smoothed, order, self.library.terms, self.setup.level)

    def attempt(self, start: FitState, iterations: int = 10, again: bool = False) -> None:
        """Fit from a start, unless one like it has been tried."""
        structure = start.structure
        if not self.library.offers(structure):
            return
        if not well_posed(structure.terms, start.values, self.setup.level):
            return
        tried = self._attempts.setdefault(structure, [])
        if not again and any(np.allclose(start.values, v, _SAME_START, 0) for v in tried):
            return
        if self._out_of_work():
            return
        result = fit(self.setup, start, iterations, self.ranking.cutoff(structure) + _NEAR)
        tried.append(start.values)
        self.report()
        if result is not None:
            tried.append(result.state.values)
            self.ranking.add(result)

    def start(
        self, structure: Structure, values: Array, parent: FitState | None = None
    ) -> FitState:
        """A start from the smoothed data or from a fit, with a guess at the source's shape."""
        mesh, source = self.setup.mesh, structure.source
        if parent is not None and parent.structure.source == source:
            return replace(parent, structure=structure, values=values)
        profile = np.ones(1)
        if source.profile == "bump" or source == RANK_ONE:
            if parent is not None and parent.structure.source.profile in ("bump", "free"):
                shape = parent.source_profile(mesh.x)
            else:
                tables = self._tables(structure.order, mesh)
                shape = tables.profile(tables.residual(structure.terms, values))
                shape = shape * np.minimum(1, 8 * mesh.x * (1 - mesh.x))  # distrust the edges
            profile = _profile_parameters(shape, source, mesh)
        if parent is None:
            smoothed = mesh.field(self.smoother.on_grid)
            return FitState(structure, values, smoothed, profile, noise=self.smoother.noise)
        hyper = {k: h for k, h in parent.hyper.items() if k not in ("signal", "profile", "static")}
        return FitState(structure, values, parent.solution, profile, None, hyper, parent.noise)

    def _starting_values(self, structure: Structure, sign: int) -> list[Array]:
        """Starting values for a single term, from wavelengths that the data can resolve."""
        sensors = self.setup.samples.sensors
        shortest = min(self.setup.mesh.modes * 1.5, 4.5 * len(sensors[0]) if sensors else np.inf)
        wavenumbers = np.geomspace(1.2, shortest, 14) if structure.order == 2 else np.r_[1.6, 4, 12]
        values = sign * self._rate**structure.order / wavenumbers ** structure.terms[0].space_order
        if structure.order == 1:
            return list(values[:, None] if sign > 0 else values[1:2, None])
        # A wave's fit has many local optima, but fewer while its ends are left free to move.
        setup, state = replace(self.setup, conditions={}), self.start(structure, values[:1])
        fits = [fit(setup, replace(state, values=v), 1, fixed=True) for v in values[:, None]]
        return [values[[np.argmin([f.minus_2_log_evidence if f else np.inf for f in fits])]]]

    def _first_guesses(self) -> Iterator[FitState]:
        library = self.library
        for order, name, sign in _SINGLE_TERMS:
            structure = Structure(order, parse_terms(name))
            if order in library.orders and structure.terms[0] in library.terms:
                starts = self._starting_values(structure, sign)
                for values, source in product(starts, library.sources):
                    yield self.start(replace(structure, source=source), values)
        for order in library.orders:
            tables = self._tables(order, self.setup.mesh)
            for source, size in product(library.sources, (1, 2, 3)):  # richer sources, fewer terms
                wider = enclosing(source)
                if size <= (3 if source == NONE else 2 if wider == source else 1):
                    for guess in tables.best_fits(wider, size, 1):
                        yield self.start(replace(guess.structure, source=source), guess.values)
        for order, names in _COMMON_EQUATIONS:
            structure = Structure(order, parse_terms(names), library.sources[0])
            if library.offers(structure):
                values = self._tables(order, self.setup.mesh).values(structure.terms)
                diffusion = [term == U_XX for term in structure.terms]  # noise can flip its sign
                values[diffusion] = np.maximum(values[diffusion], self._rate**order / 150)
                yield self.start(structure, values)

    def _neighbours(self, parent: ForwardFit, count: int) -> Iterator[FitState]:
        """Other sources, fewer terms, and the subsets that a linearised fit expects most of."""
        state, structure = parent.state, parent.structure
        for source in self.library.sources:
            other = replace(structure, source=source)
            kept = [i for i, t in enumerate(other.terms) if other.admissible or t.factors]
            other = replace(other, terms=tuple(other.terms[i] for i in kept))
            if source != structure.source:
                yield self.start(other, state.values[kept], state)

        for index in range(len(structure.terms)):
            other = replace(structure, terms=structure.terms[:index] + structure.terms[index + 1 :])
            yield self.start(other, np.delete(state.values, index), state)
        proposals = self._screen(state)
        chosen = proposals[:count]
        for length in range(1, MAX_TERMS + 1):
            chosen += [p for p in proposals if len(p[0].terms) == length][:1]
        for term in structure.terms if count > 1 else ():  # the two best swaps for each term
            others = set(structure.terms) - {term}
            chosen += [p for p in proposals if set(p[0].terms) & {term, *others} == others][:2]
        for other, values in chosen:
            yield self.start(other, values, state)

    def _screen(self, state: FitState) -> list[tuple[Structure, Array]]:
        """Other subsets of terms, best first, judged by one sweep that carries all of them."""
        structure, terms = state.structure, tuple(sorted(self.library.terms))
        if structure.order == 1:  # u_t is then the left side
            terms = tuple(term for term in terms if (0, 1) not in term.factors)
        try:
            step = solve_step(self.setup, state, terms, rounds=2)
            precision = np.linalg.inv(step.covariance[: len(terms), : len(terms)])
        except np.linalg.LinAlgError:
            return []
        present = dict(zip(structure.terms, state.values, strict=True))
        best = np.array([present.get(term, 0.0) for term in terms]) + step.change[: len(terms)]
        costs = np.array([term.cost + 4 for term in terms])  # with a typical Occam penalty
        proposals = []
        for length in range(1, min(len(present) + 2, MAX_TERMS) + 1):
            rows = subsets(structure.order, terms, length)
            values, gains = best_subsets(precision, precision @ best, rows)
            scores = costs[rows].sum(axis=1) - gains
            for row in np.argsort(scores)[:60]:
                other = replace(structure, terms=tuple(terms[i] for i in rows[row]))
                usable = other.admissible and well_posed(other.terms, values[row], self.setup.level)
                if usable and other != structure:
                    proposals.append((scores[row], other, values[row]))
        return [proposal[1:] for proposal in sorted(proposals, key=lambda p: p[0])]

    def _climb(self, leaders: Callable[[list[ForwardFit]], list[ForwardFit]]) -> None:
        """Expand the leaders of the ranking until each has been expanded at its present fit."""
        for _ in range(_MAX_EXPANSIONS):
            ranked = self.ranking.best_first()
            fresh = [
                f
                for f in leaders(ranked)
                if f.minus_2_log_evidence < self._expanded.get(f.structure, np.inf) - CLEAR_GAIN
            ]
            if not fresh or self._out_of_work():
                return
            self.attempt(fresh[0].state, again=True)
            parent = self.ranking.fits[fresh[0].structure]
            self._expanded[parent.structure] = parent.minus_2_log_evidence
            for start in self._neighbours(parent, 3 if fresh[0] is ranked[0] else 1):
                self.attempt(start)

    def _contenders(self, ranked: list[ForwardFit]) -> list[ForwardFit]:
        """The best three, and for each left side the best that does without a source."""
        unforced = [
            next((f for f in ranked if (f.structure.order, f.structure.source) == (o, NONE)), None)
            for o in self.library.orders
        ]
        return ranked[:3] + [f for f in unforced if f is not None]

    def _refine(self) -> bool:
        """Move to a finer mesh if a leading equation does clearly better there than any so far."""
        ranking, ranked = self.ranking, self.ranking.best_first()
        leader, mesh = ranked[0], self.setup.mesh
        modes = min(round(mesh.modes * 1.5), MAX_MODES)
        degree = min(round(mesh.degree * 1.5), MAX_DEGREE)
        # A source can make up for a front that the mesh misses, so try a fit without one too.
        fronts = [f for f in ranked if f.structure.source == NONE and not f.structure.linear]
        trials = [(leader, (modes, mesh.degree)), (leader, (mesh.modes, degree))]
        trials += [(front, (modes, mesh.degree)) for front in fronts[:1] if front is not leader]
        for coarse, size in trials:
            if size == (mesh.modes, mesh.degree) or self._out_of_work():
                continue
            setup = replace(self.setup, mesh=Mesh(*size))
            cutoff = leader.minus_2_log_evidence + leader.structure.cost - coarse.structure.cost
            finer = fit(setup, coarse.state, 8, cutoff)
            cutoff -= CLEAR_GAIN * ranking.overdispersion()
            if finer and not finer.oscillator and finer.minus_2_log_evidence < cutoff:
                refined = CandidateRanking(setup, ranking.noise)
                refined.add(finer)
                if not refined.fits:
                    continue
                self.ranking = refined
                self._attempts, self._expanded = {}, {}
                for rival in ranked[:6] + self._contenders(ranked):
                    self.attempt(rival.state)
                return True
        return False

    def run(self, seeds: Iterable[tuple[Structure, Array]] = (), brief: bool = False) -> None:
        """Search from the seeds and from guesses of its own, within a budget of work."""
        self._budget = _BRIEF_WORK if brief else _MAX_WORK
        for structure, values in seeds:
            self.attempt(self.start(structure, values))
        for start in self._first_guesses():
            self.attempt(start, 6)
        self._climb_and_refine()
        self._budget = np.inf  # the caller may still need a fit of its own choice

    def _climb_and_refine(self) -> None:
        while self.ranking.fits:
            self._climb(lambda ranked: ranked[:1])
            if self._refine():
                continue
            if self.ranking.lack_of_fit > _HOPELESS:
                return
            best = self.ranking.best_first()[0].structure
            self._climb(self._contenders)
            if self.ranking.best_first()[0].structure == best or not self._refine():
                return

    def gain_from_free_source(self, winner: ForwardFit) -> float:
        """How much better the data are explained once the source may be any function.

        The operator is the winner's or plain diffusion: under a free source it hardly matters.
        """
        state, diffusion = winner.state, Structure(1, (U_XX,), FREE)
        starts = [state, self.start(replace(state.structure, source=FREE), state.values, state)]
        starts += [self.start(diffusion, np.array([v * self._rate])) for v in (0.02, 0.2)]
        fits = [fit(self.setup, start, 3, fixed=True) for start in starts]
        scores = [f.minus_2_log_evidence + f.structure.cost if f else np.inf for f in fits]
        return scores[0] - min(scores[1:])


def _profile_parameters(shape: Array, source: SourceClass, mesh: Mesh) -> Array:
    """The parameters of a source's profile that come closest to the given values."""
    if source.profile == "free":
        amplitudes = (shape * mesh.weights) @ legendre(mesh.x, 8)
        return np.asarray(amplitudes / (np.linalg.norm(amplitudes) + 1e-300))
    centres, widths = np.meshgrid(np.linspace(0.05, 0.95, 19), (0.08, 0.14, 0.9 * BUMP_WIDTHS[1]))
    bumps = bump(mesh.x[:, None], centres.ravel(), widths.ravel())
    best = np.argmax(((shape * mesh.weights) @ bumps) ** 2 / (mesh.weights @ bumps**2))
    return np.array([centres.flat[best], widths.flat[best]])

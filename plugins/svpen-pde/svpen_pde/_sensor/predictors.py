"""The ways to stand in for a missing sensor. Each takes the sensors that it may use and where
to predict, and returns one row for each time of the readings.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from scipy.signal import lfilter

from .._data.cleaning import fastest_cycles
from .._data.samples import Grid, Scale
from .._equations.equation import End, Equation
from .._equations.structure import SOURCES, Library, SourceClass
from .._equations.terms import Array, space_order
from .._forward.evidence import CLEAR_GAIN
from .._forward.fitting import fit
from .._forward.validation import interpolation_weights
from .._selection.search import EquationSearch
from .._spectral.mesh import Mesh
from .frequency import Drive, Harmonics
from .segments import Segment, linearised, nearest_ends, outer_ends, sources, weights

Predictor = Callable[[Array, Array], Array]
Inputs = dict[str, tuple[Array, Array]]
_CYCLES = 16  # in one forward fit
_MAX_STRETCHES = 24


def interpolation(table: Grid, kind: str, columns: Array, x: Array) -> Array:
    return np.asarray(table.u[:, columns] @ interpolation_weights(table.x[columns], x, kind).T)


def _with_corrections(table: Grid, name: str, run: Predictor) -> dict[str, Predictor]:
    """A run of the equation, alone and plus the interpolation of what it misses at the sensors."""

    @lru_cache(maxsize=1)  # the three predictors share each run
    def split(columns: tuple[int, ...], x: tuple[float, ...]) -> list[Array]:
        return np.hsplit(run(np.array(columns), np.r_[table.x[list(columns)], x]), [len(columns)])

    def predict(kind: str | None, columns: Array, x: Array) -> Array:
        at_sensors, at_x = split(tuple(columns), tuple(x))
        if kind is None:
            return at_x
        weights = interpolation_weights(table.x[columns], x, kind)
        return np.asarray(at_x + (table.u[:, columns] - at_sensors) @ weights.T)

    kinds = {f"{name}+linear": "linear", f"{name}+cubic": "cubic", name: None}
    return {key: partial(predict, kind) for key, kind in kinds.items()}


def by_segments(equation: Equation, table: Grid, inputs: Inputs) -> dict[str, Predictor]:
    """Runs in time of a rig's equation, with its geometry, medium, closed ends and sources."""
    even = table.evenly_timed()
    heat = [np.interp(even.t, *inputs[name]) for name in sources(equation)]

    def driven(columns: Array, ends: tuple[int | End, int | End], x: Array) -> Array:
        segment = Segment.of(equation, float(even.u.mean()), table.x[columns], ends)
        drives = np.column_stack([even.u[:, columns], np.ones(len(even.t)), *heat])
        shapes, direct = segment.outputs(x)
        factors = zip(*weights(segment.modes.rates, even.t[1] - even.t[0]), strict=True)
        u, starts = drives @ direct.T, segment.start @ even.u[0, columns]
        for mode, (decay, old, new) in enumerate(factors):
            push = drives @ segment.loads[mode]
            z = lfilter([new, old], [1, -decay], push, zi=[starts[mode] - new * push[0]])[0]
            u += np.outer(z, shapes[:, mode])
        return Grid(x, even.t, u).filled(table.t).u

    def outer(columns: Array, x: Array) -> Array:
        return driven(columns, outer_ends(equation, table.x[columns], x), x)

    def nearest(columns: Array, x: Array) -> Array:
        ends = [nearest_ends(equation, table.x[columns], place) for place in x]
        return np.hstack([driven(columns, pair, x[[at]]) for at, pair in enumerate(ends)])

    return _with_corrections(table, "pde-rig", outer) | {"pde-rig-nearest+linear": nearest}


def by_frequency(equation: Equation, table: Grid) -> dict[str, Predictor]:
    """Sensor-driven runs of the linearised equation. The corrections stand in for a source."""
    structure, values = linearised(equation, float(table.u.mean()))
    if not space_order(structure.terms):
        return {}
    even = table.evenly_timed()
    harmonics = Harmonics(even, structure, values)

    def run(drive: Drive, columns: Array, x: Array) -> Array:
        return Grid(x, even.t, harmonics.run(drive, columns, x)).filled(table.t).u

    corrected = _with_corrections(table, "pde-outer", partial(run, "outer"))
    corrected |= _with_corrections(table, "pde-nearest", partial(run, "nearest"))
    useful = ("pde-outer+linear", "pde-outer+cubic", "pde-nearest+linear")
    return {name: corrected[name] for name in useful} | {"pde-all": partial(run, "all")}


class _Stretch:
    """A forward fit to a stretch of readings, with the equation's coefficients held."""

    def __init__(self, equation: Equation, readings: Grid, domain: tuple[float, float]) -> None:
        samples = readings.samples()
        self.scale = scale = Scale.of(samples, domain)
        self.t = (readings.t - scale.t0) / scale.duration
        self.positions = (readings.x - scale.x0) / scale.length
        structure = equation.structure()
        values = equation.values() / scale.units(structure)
        sources = [s for s in SOURCES if s.name == equation.source]
        library = Library((structure.order,), structure.terms, tuple(sources))
        search = EquationSearch(scale.apply(samples), scale.level, {}, library)
        starts = [search.start(replace(structure, source=s), values) for s in sources]
        setups = [search.setup]
        # What was known at discovery is used again only if these readings bear it out.
        if domain == equation.domain:
            setups.append(replace(search.setup, conditions=scale.conditions(equation.conditions())))
            if equation.profile:
                given = SourceClass(equation.source, "given", sources[0].varies, 0.0)
                start = search.start(replace(structure, source=given), values)
                starts.append(replace(start, profile=np.array(equation.profile)))
        fits = [(f, s) for s in setups for start in starts if (f := fit(s, start, 8, fixed=True))]
        self.best = min(fits, key=lambda pair: pair[0].minus_2_log_evidence, default=None)
        while self.best is not None and self.best[1].mesh.modes < 64:
            found, setup = self.best
            setup = replace(setup, mesh=Mesh(setup.mesh.modes * 3 // 2, setup.mesh.degree * 4 // 3))
            finer = fit(setup, found.state, 6, fixed=True)
            if (
                finer is None
                or finer.minus_2_log_evidence > found.minus_2_log_evidence - CLEAR_GAIN
            ):
                break
            self.best = finer, setup

    def run(self, columns: Array, x: Array) -> Array:
        refit = None
        if self.best is not None:
            found, setup = self.best
            samples = setup.samples.take(np.isin(setup.samples.x, self.positions[columns]))
            refit = fit(replace(setup, samples=samples), found.state, 5, fixed=True)
        if refit is None:
            return np.full((len(self.t), len(x)), np.nan)
        values = refit.state.solution.on_grid((x - self.scale.x0) / self.scale.length, self.t)
        return self.scale.mean + self.scale.std * values


def by_forward_fit(
    equation: Equation, readings: Grid, table: Grid, x: Array
) -> dict[str, Predictor]:
    """Runs that fit the start, the ends and the source to the sensors, stretch by stretch."""
    count = int(fastest_cycles(table.evenly_timed().u) // _CYCLES) + 1
    count = min(count, max(len(table.t) // 40, 1))
    simple = equation.structure().linear and equation.source in ("none", "static")
    if count > (1 if simple else _MAX_STRETCHES) or len(table.t) < 5:
        return {}
    ends = [*table.x[[0, -1]], *x, *(equation.domain or ())]
    domain = (float(min(ends)), float(max(ends)))
    if equation.domain and np.ptp(domain) < 1.01 * np.ptp(equation.domain):
        domain = equation.domain
    pieces = np.array_split(np.arange(len(table.t)), count)
    stretches = [
        _Stretch(equation, Grid(table.x, table.t[p], readings.u[p]), domain) for p in pieces
    ]
    return _with_corrections(
        table, "pde-fit", lambda columns, x: np.vstack([s.run(columns, x) for s in stretches])
    )

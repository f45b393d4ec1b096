"""`discover`: check the input, clean and scale the samples, and choose a pipeline for them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from svpen_core import InputError, unknown_name

from .._data.cleaning import condensed, is_dense, without_spikes
from .._data.samples import Samples, Scale
from .._equations.boundary import Conditions, Declared, parse_conditions
from .._equations.structure import FREE, SOURCES, Library
from .._equations.terms import DEFAULT_TERMS, LEFT_SIDES, admissible, parse_terms
from .._neural.networks import Cpinn
from .._regression.weak_form import WeakForm
from .._selection.search import MAX_SEARCH_SAMPLES, EquationSearch
from .._selection.verdict import Findings
from .forward_pipeline import forward_findings
from .result import Discovery, in_user_units
from .weak_pipeline import suits_forward_fits, weak_findings

MIN_SAMPLES, MIN_POSITIONS, MIN_TIMES = 50, 3, 5
MAX_CANDIDATES = 24
METHODS = ("fast", "cpinn")
_FREE_SOURCE = "With a source that is free in x and t every operator fits. Only the field is given."


def discover(
    samples: Samples,
    *,
    terms: str | Iterable[str] | None = None,
    lhs: str | None = None,
    source: str | Iterable[str] | None = None,
    left: Declared = None,
    right: Declared = None,
    domain: Sequence[float] | None = None,
    method: str | Cpinn = "fast",
    seed: int = 0,
) -> Discovery:
    """Find the equation `lhs = sum of terms + source` behind the samples.

    Parameters
    ----------
    samples : Samples
        The readings, from `Samples.of` or `read_samples`.
    terms : str or iterable of str, optional
        The candidate terms, such as `"u_x,u_xx,u*u_x"`. By default, fourteen common ones.
    lhs : {"u_t", "u_tt"}, optional
        The left side. By default, both are tried.
    source : str or iterable of str, optional
        The source classes to try: none, static, uniform, localised or rank-one. By default, all.
        With `"free"`, only the field is given.
    left, right : str, iterable of str or dict, optional
        Known constant boundary values, such as `"u=0"` or `{"u_x": 0}`.
    domain : (float, float), optional
        Where those hold. By default, at the outermost samples.
    method : {"fast", "cpinn"} or Cpinn
        `"cpinn"` lets networks choose the equation; a `Cpinn` also gives their settings.
    seed : int
        Seeds those networks. The method `"fast"` draws nothing at random.

    Returns
    -------
    Discovery
    """
    library, conditions = _library(terms, lhs, source), parse_conditions(left, right)
    if isinstance(method, str) and method.lower() not in METHODS:
        raise unknown_name("method", method, METHODS)
    if seed < 0:
        raise InputError("The seed must not be negative.")
    if isinstance(method, str) and method.lower() == "cpinn":
        method = Cpinn()
    networks = method if isinstance(method, Cpinn) else None
    ends = _checked(samples, domain)
    kept, notes = without_spikes(samples)
    # The matrices are too small for threads. Wrong candidates overflow, and are dropped for it.
    with threadpool_limits(1), np.errstate(all="ignore"):
        if ends is None and _contradicted(kept, conditions):
            conditions = {}
            notes.append(
                "The outermost readings do not have the stated boundary values, so the boundary "
                "conditions were not used. If the ends lie further out, give the domain."
            )
        findings, scale = _analyse(kept, library, conditions, ends, networks, seed)
    findings.notes = notes + findings.notes
    return in_user_units(findings, scale, kept, conditions, "cpinn" if networks else "fast")


def _contradicted(samples: Samples, conditions: Conditions) -> bool:
    """Whether an outermost sensor clearly does not read the value stated for its end."""
    for (end, dx), value in conditions.items():
        if dx == 0 and samples.sensors is not None:
            outermost = samples.x.min() if end == 0 else samples.x.max()
            errors = samples.u[samples.x == outermost][1:] - value
            # Noise is new in each reading, so it drops out of the products of neighbours.
            shared = np.mean(errors[1:] * errors[:-1]) if len(errors) > 8 else 0.0
            if shared > 4 * np.mean(errors**2) / len(errors) ** 0.5 + 0.02 * samples.u.var():
                return True
    return False


def _analyse(
    samples: Samples,
    library: Library,
    conditions: Conditions,
    ends: tuple[float, float] | None,
    networks: Cpinn | None,
    seed: int,
) -> tuple[Findings, Scale]:
    seeds, free = [], library.sources == (FREE,)
    if samples.grid and is_dense(samples) and not free:
        scale = Scale.of(samples)
        weak = WeakForm(scale.apply(samples.grid), scale.level, library)
        ranked = weak.search()
        if not networks and not suits_forward_fits(weak, ranked):
            return weak_findings(weak, ranked), scale
        seeds = [(f.structure, f.values * scale.units(f.structure)) for f in ranked[:4]]

    samples, notes, noise = condensed(samples)
    scale = Scale.of(samples, ends if conditions else None)
    scaled, loose_ends = scale.apply(samples), ends is None and samples.sensors is None
    search = EquationSearch(
        scaled, scale.level, scale.conditions(conditions), library, loose_ends, noise / scale.std
    )
    if free:
        smoother = search.smoother
        return Findings([], smoother.on_grid, smoother.noise, doubts=[_FREE_SOURCE]), scale
    search.run((s, values / scale.units(s)) for s, values in seeds)
    if networks:
        from .cpinn_pipeline import cpinn_findings  # imports torch

        findings = cpinn_findings(search, networks, seed)
    else:
        findings = forward_findings(search, scaled)
    if dropped := len(scaled.thinned(MAX_SEARCH_SAMPLES)) - len(search.setup.samples):
        notes.append(f"{dropped} readings far from their neighbours were left out.")
    return replace(findings, notes=notes + findings.notes), scale


def _library(
    terms: str | Iterable[str] | None, lhs: str | None, source: str | Iterable[str] | None
) -> Library:
    if lhs is not None and lhs.lower() not in LEFT_SIDES:
        raise unknown_name("left side", lhs, LEFT_SIDES)
    orders = (LEFT_SIDES[lhs.lower()],) if lhs else (1, 2)
    names = terms.split(",") if isinstance(terms, str) else terms
    # People list the left side among the candidates, as the paper does.
    right = ",".join(name for name in names or () if name.strip().lower() != "u_tt")
    chosen = DEFAULT_TERMS if names is None else parse_terms(right)
    if len(chosen) > MAX_CANDIDATES:
        raise InputError(f"There are {len(chosen)} candidate terms; the limit is {MAX_CANDIDATES}.")
    if not any(admissible(order, [term]) for order in orders for term in chosen):
        raise InputError("These terms make no well-posed equation. Add one such as u_xx.")

    known = {s.name: s for s in (*SOURCES, FREE)}
    wanted = source.split(",") if isinstance(source, str) else source or [s.name for s in SOURCES]
    wanted = [name.strip().lower().replace("localized", "localised") for name in wanted]
    for name in wanted:
        if name not in known:
            raise unknown_name("source class", name, known)
    sources = (FREE,) if "free" in wanted else tuple(s for s in SOURCES if s.name in wanted)
    return Library(orders, chosen, sources)


def _checked(samples: Samples, domain: Sequence[float] | None) -> tuple[float, float] | None:
    """Refuse samples that cannot show an equation, and return the domain as a pair."""
    if not isinstance(samples, Samples):
        raise InputError("Give Samples.of(x, t, u) or read_samples(path) as the samples.")
    positions, times = len(np.unique(samples.x)), len(np.unique(samples.t))
    if len(samples) < MIN_SAMPLES or positions < MIN_POSITIONS or times < MIN_TIMES:
        raise InputError(
            f"Too few samples: {len(samples)} readings at {positions} positions and {times} "
            f"times. At least {MIN_SAMPLES} readings, {MIN_POSITIONS} positions and {MIN_TIMES} "
            "times are needed."
        )
    if samples.u.std() <= 1e-12 * abs(samples.u).max():
        raise InputError("u is constant, so there is no equation to find. Check the columns.")
    if samples.sensors is None and abs(np.corrcoef(samples.x, samples.t)[0, 1]) > 0.999:
        raise InputError("The samples lie on one line in x and t. They must cover an area.")
    if domain is None:
        return None
    low, high = samples.x.min(), samples.x.max()
    slack = 2e-3 * (high - low)  # ends are typed with few digits
    finite_pair = len(domain) == 2 and np.isfinite(domain).all()
    if not finite_pair or low < domain[0] - slack or high > domain[1] + slack:
        raise InputError(f"The domain must be two ends that enclose x from {low:g} to {high:g}.")
    return float(domain[0]), float(domain[1])

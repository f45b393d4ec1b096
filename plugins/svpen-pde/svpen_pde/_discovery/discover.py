"""The pipeline: clean and scale the samples, fit candidates, rank them, validate the winner."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from svpen_core import InputError, unknown_name

from .._data.cleaning import condensed, is_dense, without_spikes
from .._data.samples import Samples, Scale
from .._equations.structure import FREE, SOURCES, Conditions, Declared, Library, parse_conditions
from .._equations.terms import DEFAULT_TERMS, LEFT_SIDES, Term, admissible, parse_terms
from .._neural.networks import Cpinn
from .._regression.weak_form import WeakForm
from .._selection.outcome import Outcome
from .forward_pipeline import (
    SEARCH_SAMPLES,
    forward_outcome,
    prepare_search,
    suits_forward_fits,
    weak_outcome,
    weak_seeds,
)
from .result import Discovery

MIN_SAMPLES, MIN_POSITIONS, MIN_TIMES = 50, 3, 5
MAX_CANDIDATES = 24
METHODS = ("fast", "cpinn")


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

    `terms`, `lhs` and `source` narrow the candidates. `left` and `right` are known boundary
    conditions such as `"u=0"`; they hold at the ends of `domain`, by default the outermost
    samples. `seed` matters only to the method `"cpinn"`.
    """
    library, conditions = _library(terms, lhs, source), parse_conditions(left, right)
    if isinstance(method, str) and method.lower() not in METHODS:
        raise unknown_name("method", method, METHODS)
    if seed < 0:
        raise InputError("The seed must not be negative.")
    networks = (
        method if isinstance(method, Cpinn) else Cpinn() if method.lower() == "cpinn" else None
    )
    ends = _checked(samples, domain)
    kept = without_spikes(samples)
    notes = [f"{len(samples) - len(kept)} spikes were left out."] * (len(kept) < len(samples))
    # The matrices are small: threads would only get in each other's way.
    # Wrong candidates overflow, and are dropped for it.
    with threadpool_limits(1), np.errstate(all="ignore"):
        if ends is None and _contradicted(kept, conditions):
            conditions = {}
            notes.append(
                "The outermost readings do not have the stated boundary values, so the boundary "
                "conditions were not used. If the ends lie further out, give the domain."
            )
        outcome, scale = _analyse(kept, library, conditions, ends, networks, seed)
    outcome.notes = notes + outcome.notes
    return Discovery.of(outcome, scale, kept, conditions, "cpinn" if networks else "fast")


def _contradicted(samples: Samples, conditions: Conditions) -> bool:
    """Whether an outermost sensor clearly does not read the value stated for its end."""
    for (end, dx), value in conditions.items():
        if dx == 0 and samples.sensors is not None:
            errors = samples.u[samples.x == samples.sensors[0][-end]][1:] - value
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
) -> tuple[Outcome, Scale]:
    seeds, free = [], library.sources == (FREE,)
    if samples.grid and is_dense(samples) and not free:
        scale = Scale.of(samples)
        weak = WeakForm(scale.apply_to_grid(samples.grid), scale.level, library)
        ranking = weak.search()
        if not networks and not suits_forward_fits(weak, ranking):
            return weak_outcome(weak, ranking), scale
        seeds = [(s, v * scale.units(s.order, s.terms)) for s, v in weak_seeds(ranking)]

    samples, notes, noise = condensed(samples)
    scale = Scale.of(samples, ends if conditions else None)
    scaled, loose_ends = scale.apply(samples), ends is None and samples.sensors is None
    search = prepare_search(
        scaled, scale.level, scale.conditions(conditions), library, loose_ends, noise / scale.spread
    )
    if free:
        doubt = (
            "With a source that is free in x and t, every operator fits. Only the field is given."
        )
        return Outcome([], search.smoother.on_grid, search.smoother.noise, doubts=[doubt]), scale
    search.run((s, values / scale.units(s.order, s.terms)) for s, values in seeds)
    if networks:
        from .._neural.training import cpinn_outcome

        outcome = cpinn_outcome(search, networks, seed)
    else:
        outcome = forward_outcome(search, scaled)
    if dropped := len(scaled.thinned(SEARCH_SAMPLES)) - len(search.setup.samples):
        notes.append(f"{dropped} readings far from their neighbours were left out.")
    return replace(outcome, notes=notes + outcome.notes), scale


def _library(
    terms: str | Iterable[str] | None, lhs: str | None, source: str | Iterable[str] | None
) -> Library:
    if lhs is not None and lhs.lower() not in LEFT_SIDES:
        raise unknown_name("left side", lhs, LEFT_SIDES)
    orders = (LEFT_SIDES[lhs.lower()],) if lhs else (1, 2)
    names = terms.split(",") if isinstance(terms, str) else terms
    # People list the left side among the candidates, as the paper does.
    chosen: tuple[Term, ...] = (
        DEFAULT_TERMS
        if names is None
        else parse_terms(",".join(n for n in names if n.strip().lower() != "u_tt"))
    )
    if len(chosen) > MAX_CANDIDATES:
        raise InputError(f"There are {len(chosen)} candidate terms; the limit is {MAX_CANDIDATES}.")
    if not any(admissible(order, [term]) for order in orders for term in chosen):
        raise InputError("These terms make no well-posed equation. Add one such as u_xx.")

    known = {s.name: s for s in (*SOURCES, FREE)}
    wanted = (
        source.split(",") if isinstance(source, str) else list(source or known.keys() - {"free"})
    )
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
    if samples.sensors is None:
        spread = np.linalg.eigvalsh(np.corrcoef(samples.x, samples.t))[0]
        if spread < 1e-3:
            raise InputError("The samples lie on one line in x and t. They must cover an area.")
    if domain is None:
        return None
    low, high = samples.x.min(), samples.x.max()
    slack = 2e-3 * (high - low)  # ends are typed with few digits
    if (
        len(domain) != 2
        or not -np.inf < domain[0] - slack <= low < high <= domain[1] + slack < np.inf
    ):
        raise InputError(f"The domain must be two ends that enclose x from {low:g} to {high:g}.")
    return float(domain[0]), float(domain[1])

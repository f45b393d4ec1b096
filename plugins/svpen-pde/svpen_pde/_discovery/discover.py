"""`discover`: check the input, clean and scale the samples, and choose a pipeline for them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from svpen_core import InputError, unknown_name

from .._data.cleaning import cleaned, condensed, is_dense
from .._data.runs import MIN_ROWS
from .._data.samples import Samples, Scale
from .._equations.boundary import Conditions, Declared, parse_conditions
from .._equations.structure import FREE
from .._neural.networks import Cpinn
from .._regression.weak_form import WeakForm
from .._selection.search import MAX_SEARCH_SAMPLES, EquationSearch
from .._selection.verdict import Findings
from .choice import better_answer, challenged, sharpened, witnessed
from .forward_pipeline import MAX_FINAL_SAMPLES, forward_findings
from .options import (
    Amount,
    Names,
    Options,
    Progress,
    choices_of,
    levels,
    library_of,
    noise_model,
    zero_is_arbitrary,
)
from .result import Discovery, in_user_units
from .rig_log import MAX_RECORDS
from .rig_pipeline import RigAnswer, rig_answer
from .weak_pipeline import suits_forward_fits, weak_findings

MIN_SAMPLES, MIN_POSITIONS, MIN_TIMES = 50, 3, 5
METHODS = ("fast", "cpinn")
_FREE_SOURCE = "With a source that is free in x and t every operator fits. Only the field is given."
_NO_RUN = (
    f"No stretch between the gaps has {MIN_ROWS} rows from three sensors, so neither the rig's "
    "shape nor its sensors' errors were fitted."
)


def discover(
    samples: Samples | Sequence[Samples],
    *,
    terms: Names = None,
    lhs: str | None = None,
    source: Names = None,
    geometry: Names = None,
    medium: Names = None,
    left: Declared = None,
    right: Declared = None,
    domain: Sequence[float] | None = None,
    noise: Any = None,
    position_error: Amount = None,
    gain_error: Amount = None,
    offset_error: Amount = None,
    method: str | Cpinn = "fast",
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> Discovery:
    """Find the equation `lhs = sum of terms + source` behind the samples.

    Parameters
    ----------
    samples : Samples, or a sequence of them
        The readings, from `Samples.of` or `read_samples`. Up to eight experiments on one rig
        share the equation, and sensors at the same position share their errors.
    terms : str or iterable of str, optional
        The candidate terms, such as `"u_x,u_xx,u*u_x"`. By default, fourteen common ones.
    lhs : {"u_t", "u_tt"}, optional
        The left side. By default, both are tried.
    source : str or iterable of str, optional
        The source classes to try: none, static, uniform, localised or rank-one. By default, all.
        With `"free"`, only the field is given.
    geometry : str or iterable of str, optional
        The shapes to try: slab, cylinder or sphere. By default, all.
    medium : str or iterable of str, optional
        How the diffusivity may vary: uniform, layers or graded. By default, all.
    left, right : str, iterable of str or dict, optional
        Known constant boundary values, such as `"u=0"` or `{"u_x": 0}`.
    domain : (float, float), optional
        Where those hold. By default, at the outermost samples.
    noise : optional
        As for `svpen_core.Problem`, such as `0.05`, `"2 %"` or `"student"`; a list has one value
        for each sensor. By default its level and its correlation in time are fitted.
    position_error, gain_error, offset_error : float or str, optional
        One standard deviation of each sensor's error, such as `0.002`, `"2 mm"` or `"1 %"`; 0
        calls it exact. By default each is estimated from how well the sensors agree.
    method : {"fast", "cpinn"} or Cpinn
        `"cpinn"` lets networks choose the equation; a `Cpinn` also gives their settings.
    seed : int
        Seeds those networks. The method `"fast"` draws nothing at random.
    progress : callable, optional
        Gets a line of text every few seconds of a long search.

    Returns
    -------
    Discovery
    """
    library, conditions = library_of(terms, lhs, source), parse_conditions(left, right)
    if isinstance(method, str) and method.lower() not in METHODS:
        raise unknown_name("method", method, METHODS)
    if seed < 0:
        raise InputError("The seed must not be negative.")
    if isinstance(method, str) and method.lower() == "cpinn":
        method = Cpinn()
    networks = method if isinstance(method, Cpinn) else None
    given = list(samples) if isinstance(samples, list | tuple) and samples else [samples]
    experiments, notes = [], []
    for one in given:
        ends = _checked(one, domain)
        kept, dropped = cleaned(one)  # type: ignore[arg-type]
        experiments.append(kept)
        notes += dropped
    _check_alike(experiments)
    if ends is None and any(_contradicted(one, conditions) for one in experiments):
        conditions = {}
        notes.append(
            "The outermost readings do not have the stated boundary values, so the boundary "
            "conditions were not used. If the ends lie further out, give the domain."
        )
    errors = {"positions": position_error, "gains": gain_error, "offsets": offset_error}
    choices = choices_of(library, geometry, medium)
    options = Options(library, choices, conditions, ends, errors, Progress(progress))
    if networks and (
        unserved := _rig_options(experiments, options) + ["noise"] * (noise is not None)
    ):
        raise InputError(f"The method cpinn does not serve {unserved[0]}. Use the method fast.")
    # The matrices are too small for threads. Wrong candidates overflow, and are dropped for it.
    with threadpool_limits(1), np.errstate(all="ignore"):
        found = _with_noise(experiments, options, noise) if noise is not None else None
        found = found or _answer(experiments, options, networks, seed)
    # The winner is refitted after the ranking, and its row shows the outcome.
    rows = [row | {"terms": found.terms} for row in found.candidates[:1]] + found.candidates[1:]
    found = replace(found, candidates=rows, notes=notes + found.notes, samples=experiments[0])
    return witnessed(found)


def _rig_options(experiments: list[Samples], options: Options) -> list[str]:
    """The options in use that only the fit of a rig can serve."""
    used = {
        "geometry": "slab" not in options.choices.geometries,
        "medium": "uniform" not in options.choices.media,
        "inputs": bool(experiments[0].inputs),
        "several experiments": len(experiments) > 1,
    }
    return [name for name in used if used[name]]


def _answer(
    experiments: list[Samples], options: Options, networks: Cpinn | None = None, seed: int = 0
) -> Discovery:
    """Fit a rig where one can be, and search all terms unless that leaves nothing to explain."""
    samples, library = experiments[0], options.library
    diffusive = 1 in library.orders and "u_xx" in options.choices.terms
    fixed = all(one.sensors is not None for one in experiments)
    possible = diffusive and fixed and library.sources != (FREE,)
    if needs := _rig_options(experiments, options):
        if not possible or (rig := rig_answer(experiments, options)) is None:
            raise InputError(
                f"With {needs[0]}, the equation is u_t = D u_xx with any of u_x, u and 1, and at "
                f"least 3 fixed sensors must be read {MIN_ROWS} times. In a cylinder or sphere, x "
                "is the radius or the depth."
            )
        return rig.discovery

    weak, ranked = None, []
    scale = Scale.of(samples, centred=zero_is_arbitrary(samples, library))
    if samples.grid and is_dense(samples) and library.sources != (FREE,):
        noise = max(options.noise.values(), default=0) / scale.std
        weak = WeakForm(scale.apply(samples.grid), scale.level, library, noise)
        ranked = weak.search()
        if not networks and not suits_forward_fits(weak, ranked):
            findings = weak_findings(weak, ranked)
            found = in_user_units(findings, scale, samples, options.conditions, "fast")
            clear = found.verdict == "accepted" and not {"u_x", "u_x^2"} & found.terms.keys()
            rig = rig_answer(experiments, options) if possible and not clear else None
            return better_answer(rig, found)
    seeds = [(f.structure, f.values * scale.units(f.structure)) for f in ranked[:4]]

    rig = rig_answer(experiments, options) if possible else None
    stretch, notes, noise = condensed(samples)
    if possible and rig is None and len(np.unique(samples.t)) >= MIN_ROWS:
        notes.append(_NO_RUN)
    # What a filtered stretch leaves cannot be compared with what the whole record leaves.
    usable = rig is not None and rig.discovery.verdict != "rejected"
    if rig and usable and not networks and (rig.settled or np.isfinite(noise)):
        return _finished(rig, stretch, options)
    scale = Scale.of(stretch, options.domain if options.conditions else None, scale.centred)
    search, left_out = _search_of(stretch, scale, options, noise)
    if library.sources == (FREE,):
        smoother = search.smoother
        findings = Findings([], smoother.on_grid, smoother.noise, doubts=[_FREE_SOURCE])
    else:
        # Beside a rig that nearly holds, the search over all terms is only a second opinion.
        brief = rig is not None and usable and rig.tested and not networks
        search.run(((s, values / scale.units(s)) for s, values in seeds), brief)
        findings = _judged(search, scale.apply(stretch.thinned(MAX_FINAL_SAMPLES)), networks, seed)
    findings.notes = notes + left_out + findings.notes
    method = "cpinn" if networks else "fast"
    found = in_user_units(findings, scale, samples, options.conditions, method)
    if networks:
        return challenged(found, rig)
    found = better_answer(rig, found)
    return _finished(rig, stretch, options) if rig and found is rig.discovery else found


def _finished(rig: RigAnswer, stretch: Samples, options: Options) -> Discovery:
    """The rig's answer, sharpened by a forward fit if that can serve it and take every reading."""
    found = rig.discovery
    whole = stretch is found.samples and len(stretch) <= MAX_FINAL_SAMPLES
    if rig.ideal and whole and found.verdict == "accepted":
        return sharpened(found, _run_forward(found, options))
    return found


def _run_forward(found: Discovery, options: Options) -> Discovery:
    """The answer of forward fits that are offered only the terms and the source already found."""
    samples, library = found.samples, library_of(found.terms, found.lhs, found.source)
    scale = Scale.of(samples, options.domain if options.conditions else None)
    search, _ = _search_of(samples, scale, replace(options, library=library), np.inf)
    search.run(brief=True)
    findings = forward_findings(search, scale.apply(samples))
    return in_user_units(findings, scale, samples, options.conditions, "fast")


def _with_noise(experiments: list[Samples], options: Options, noise: Any) -> Discovery:
    """Gaussian noise of one level is fitted as it is. Any other is first made so: each reading is
    replaced by a first fit plus its deviance residual, which is how the noise model weighs it.
    """
    x, u = (np.concatenate([getattr(one, name) for one in experiments]) for name in "xu")
    unit = experiments[0].units.get("u", "")
    likelihood = noise_model(noise, x, u, unit)
    if likelihood.gaussian and all(segment.model.constant for segment in likelihood.segments):
        stated = levels(x, likelihood.sd(u[None])) if likelihood.stated else {}
        return _answer(experiments, replace(options, noise=stated))
    first = _answer(experiments, options)
    if (fit := first.residuals) is None:
        raise InputError("The weak form of a dense field takes only Gaussian noise of one level.")
    fitted, rows = fit.fitted[None], np.ones((1, 1), bool)
    likelihood = noise_model(noise, fit.x, fit.measured, unit).refitted(fitted, rows)
    deviations = levels(fit.x, likelihood.sd(fitted))
    level = np.interp(fit.x, list(deviations), list(deviations.values()))
    u = fit.fitted - level * likelihood.pointwise("residuals", fitted, slice(None))[0]
    made = []
    for number, one in enumerate(experiments):
        own = fit.experiment == number
        made.append(
            replace(Samples.of(fit.x[own], fit.t[own], u[own]), units=one.units, inputs=one.inputs)
        )
    return _answer(made, replace(options, noise=deviations if likelihood.stated else {}))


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


def _search_of(
    samples: Samples, scale: Scale, options: Options, filtered_noise: float
) -> tuple[EquationSearch, list[str]]:
    """The search over all terms, not yet run, and a note on any outliers that it leaves out."""
    scaled = scale.apply(samples.thinned(MAX_SEARCH_SAMPLES))
    noise = min(filtered_noise, max(options.noise.values(), default=np.inf))
    search = EquationSearch(
        scaled,
        scale.level,
        scale.conditions(options.conditions),
        options.library,
        options.domain is None and samples.sensors is None,
        noise / scale.std,
        options.tolerances(scale, samples.units),
        options.progress,
    )
    dropped = len(scaled) - len(search.setup.samples)
    notes = [f"{dropped} readings far from their neighbours were left out."] if dropped else []
    return search, notes


def _judged(search: EquationSearch, scaled: Samples, networks: Cpinn | None, seed: int) -> Findings:
    if networks is None:
        return forward_findings(search, scaled)
    from .cpinn_pipeline import cpinn_findings  # imports torch

    return cpinn_findings(search, networks, seed)


def _check_alike(experiments: list[Samples]) -> None:
    if len(experiments) > MAX_RECORDS:
        raise InputError(f"There are {len(experiments)} experiments; the limit is {MAX_RECORDS}.")
    first = experiments[0]
    for number, one in enumerate(experiments[1:], 2):
        if (one.units, one.inputs.keys()) != (first.units, first.inputs.keys()):
            raise InputError(f"Experiment {number} must have the units and inputs of the first.")


def _checked(samples: object, domain: Sequence[float] | None) -> tuple[float, float] | None:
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

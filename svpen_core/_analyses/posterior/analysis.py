"""The posterior of one observation: its draws, its evidence, and what follows from them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.exceptions import abridged
from ..._inference.analysis import Context, Finding
from ..._inference.driver import Requests
from ..._spec.posterior import Posterior
from ..._spec.solver import Ask, Search, Steps
from ..emulation.emulator import Emulator, on_one_thread, one_thread
from ..emulation.exchanges import Exchanges, Run
from ..emulation.modes import RADIUS, RISE, UNEXPLORED
from ..intervals.analysis import (
    MAX_NAMED,
    by_name,
    limits,
    local_fits,
    other_states,
    varying_ties,
)
from ..intervals.direct import Simulator
from ..intervals.misfit import Misfit, unobserved
from ..intervals.prediction import predict, states_at
from ..uncertainty.laplace import LaplaceFit
from .credible import central, credible, spread_over
from .density import Density
from .refinement import Refinement
from .sampling import MAX_NUMBERS, Direct, Emulated, Sampler, linearised_modes

# The most calls that are spent on finding out whether parameters can trade places.
EXCHANGE_CALLS = 8
# If its emulator is not confirmed, a model that takes less than this many seconds a state is
# sampled directly. One that has so far taken less than the second value is timed on so many states.
QUICK, PERHAPS_QUICK, TIMED_STATES = 2e-5, 1e-3, 256
# Direct sampling starts from so many descents. It may take so many calls for each coordinate.
DIRECT_STARTS, DIRECT_CALLS = 64, 500_000
# The likelihood is tempered if the noise's structure widens a variance by more than this factor.
INFLATED = 1.5
# Outputs are found for at most and at least so many draws.
OUTPUT_DRAWS = 60, 1000
# Draws are not confirmed if the sampler's last two passes were further apart than this.
MAX_DRIFT = 0.1
# A mode with less weight than this is not listed.
LEAST_WEIGHT = 0.005
# A share of the prior is shown as no less than this.
LEAST_SHOWN = 0.01

NOT_CONFIRMED = (
    "The posterior is not confirmed, so do not rely on its draws, evidence or intervals. Raise the "
    "budget if it is spent, or narrow the bounds."
)
NO_FIT = "There is no posterior, since the fit has no error bars to start from."
NO_DRAWS = "There is no posterior: no draw met the bounds and the requirements."
TEMPERED = (
    "The posterior is widened {:.2g} times, since the noise is not as its model says. The evidence "
    "takes the points as independent."
)
ENDLESS = "The data do not limit {}, so the draws were cut off. Give bounds or a prior."
IMPROPER = "There is no evidence without bounds or a prior for every parameter."
UNDER_EQUALITY = "There is no evidence under an equality. Tie a parameter instead."
OTHER_ERROR = "The posterior follows the noise model and the priors, and no other error component."
UNEXPLORED_NOTE = "The calls could not rule out other modes in {:.0%} of the prior."
BETTER = "The posterior has found a state whose chi-square is {:.3g} lower. Start from its mode."


@dataclass
class Drawn(Finding):
    """For the only observation of a search."""

    found: dict[str, Any]
    remarks: list[str]

    def fields(self, row: int) -> dict[str, Any]:
        return self.found

    def notes(self, row: int) -> list[str]:
        return self.remarks


def posterior(context: Context) -> Requests[Drawn]:
    """Draw from the posterior, and have the simulator confirm it."""
    if not (local := local_fits(context)):
        return Drawn({}, [NO_FIT])
    (fits, places), fit = local, context.finding(LaplaceFit)
    assert fit
    misfit = Misfit(context, fits, as_likelihood=True)
    density, point = Density(misfit), fits.points[0]
    inflation = float(fit.inflation[0]) if fit.inflation[0] > INFLATED else 1.0
    remarks = [TEMPERED.format(inflation**0.5)] if inflation > 1 else []
    remarks += [OTHER_ERROR] if misfit.other_error else []
    seeds = other_states(context, fits, places).get(0, [])
    starts, direct = np.array([point, *seeds]), Direct(density, 1 / inflation)
    model, budget = context.search.problem.model, context.options.budget
    calls = DIRECT_CALLS * density.size
    may_be_direct = (model.batched or model.differentiable) and (not budget or budget >= calls)

    # The clock never decides between two results that would both hold, so a seed repeats them.
    refinement = None if may_be_direct and budget else (yield from _on_emulator(direct, [*starts]))
    if (
        refinement
        and not refinement.confirmed
        and may_be_direct
        and (yield from _is_quick(context))
    ):
        context.raise_budget(calls)
        starts = np.vstack([starts, refinement.modes.minima])
        refinement = None
    if refinement:
        target: Direct = refinement.target
        sampler: Sampler | None = refinement.sampler
        if refinement.modes.unexplored > UNEXPLORED or len(refinement.modes.doubtful):
            remarks.append(UNEXPLORED_NOTE.format(max(refinement.modes.unexplored, LEAST_SHOWN)))
    else:
        target, sampler = direct, (yield from context.run(_directly(direct, starts)))
    found = sampler and (
        yield from context.run(on_one_thread(_fields(target, sampler, refinement)))
    )
    if not found:
        return Drawn({}, [NO_DRAWS])
    if endless := density.endless(found["samples"]):
        found["posterior"] = replace(found["posterior"], confirmed=False)
        remarks.append(ENDLESS.format(abridged(endless, MAX_NAMED)))
    if density.equalities or not context.search.space.proper.all():
        found["log_evidence"] = None
        remarks.append(UNDER_EQUALITY if density.equalities else IMPROPER)
    if (
        refinement
        and (lower := refinement.emulator.squares[0] - refinement.emulator.squares.min()) > RISE
    ):
        remarks.append(BETTER.format(lower))
    if not found["posterior"].confirmed:
        remarks.insert(0, NOT_CONFIRMED)
    return Drawn(found, remarks)


def _on_emulator(direct: Direct, seeds: list[Array]) -> Requests[Refinement]:
    """If it finds a state far better than the solver's, that may have other images."""
    misfit, context = direct.density.misfit, direct.density.misfit.context
    exchanges = Exchanges.of(context)

    def images(run: Run) -> Requests[list[Array]]:
        yield from context.run(exchanges.test(misfit, [run], EXCHANGE_CALLS, thorough=True))
        deviations = np.sqrt(misfit.fits.covariance(np.array([0]))[0].diagonal())
        return (yield from exchanges.other_modes(context, run, deviations))

    seeds = seeds + (yield from images(Run.best(misfit, 0)))
    with one_thread():
        emulator = Emulator(misfit, 0, exchanges.exact)
        refinement = Refinement(Emulated(direct.density, direct.power, emulator), np.array(seeds))
    yield from context.run(on_one_thread(refinement.refine()))
    if emulator.squares.min() < emulator.squares[0] - RISE and (
        exchanges.untested or exchanges.loose
    ):
        seeds = yield from images(emulator.best())
        if seeds or exchanges.exact != emulator.symmetries:
            emulator.symmetries = exchanges.exact
            with one_thread():
                emulator.catch_up()
                refinement.learn(seeds)
            yield from context.run(on_one_thread(refinement.refine()))
    return refinement


def _is_quick(context: Context) -> Requests[bool]:
    """Whether sampling the simulator itself takes only seconds."""
    if context.search.problem.model.batched and context.seconds_a_call < PERHAPS_QUICK:
        context.raise_budget(TIMED_STATES)
        yield from context.run(_timed(context.search))
    return context.seconds_a_call < QUICK


def _timed(search: Search) -> Steps[None]:
    yield Ask(search.space.draw_prior(TIMED_STATES, search.rng), scored=False)


def _directly(target: Direct, seeds: Array) -> Steps[Sampler | None]:
    """A sampler that starts from the minima that descents on the simulator find."""
    density, search = target.density, target.density.misfit.search
    simulator = Simulator(density.misfit)
    starts = np.vstack([seeds, search.space.draw_prior(DIRECT_STARTS, search.rng)])
    minima, squares = yield from simulator.descend(starts, np.zeros(len(starts), np.intp), RADIUS)
    good = np.count_nonzero(squares < squares.min() + RISE + 2 * search.space.size)
    if not len(minima := minima[np.argsort(squares)[:good]]):
        return None
    jacobian = (yield from simulator.linearise(minima, np.zeros(good, np.intp)))[2]
    modes = linearised_modes(
        density.misfit.fits, minima, np.nan_to_num(jacobian), density.deviations()
    )
    return Sampler(target.log_density, density.inside, search.rng, modes)


def _fields(
    target: Direct, sampler: Sampler, refinement: Refinement | None
) -> Steps[dict[str, Any] | None]:
    """The final draws, and the fields of a result that follow from them."""
    if not (draws := (yield from sampler.final())):
        return None
    density, space, rng = target.density, target.density.space, sampler.rng
    assert sampler.learnt
    labels = sampler.learnt.modes(draws.points)
    physical = (yield from target.onto_equalities(draws.points))[:, : density.physical]
    states, ties = states_at(space, physical), varying_ties(space)
    samples = {name: states[name].copy() for name in (*space.names, *ties, *space.nuisance)}
    for name, values in zip(
        density.estimates, density.noise_parameters(draws.points).T, strict=True
    ):
        samples[f"noise.{name}" if name in samples else name] = values

    best = np.pad(density.misfit.fits.points, [(0, 0), (0, len(density.changes))])
    ends = limits(space, credible(physical[:, : space.size], best[0, : space.size], space))
    intervals = dict(zip(space.names, zip(*ends.tolist(), strict=True), strict=True))
    for name in ties:
        intervals[name] = tuple(central(samples[name]).tolist())
    some = draws.points[: int(np.clip(4 * MAX_NUMBERS // len(density.output), *OUTPUT_DRAWS))]
    outputs = density.shifted(some, (yield from target.outputs(some)))
    some, outputs = some[ran := ~np.isnan(outputs[:, 0])], outputs[ran]
    if named := unobserved(density.objective):
        intervals |= by_name(named, *central(outputs[:, np.r_[*named.values()]]))
    fits = density.objective.predicted(outputs)

    modes = []
    for label in np.argsort(-np.bincount(labels), kind="stable"):
        if (weight := float(np.mean(labels == label))) >= LEAST_WEIGHT:
            peak = np.argmax(np.where(labels == label, draws.log_densities, -np.inf))
            modes.append((weight, {name: float(samples[name][peak]) for name in space.names}))
    errors = refinement.errors if refinement else np.empty(0)
    summary = Posterior(
        confirmed=(refinement is None or refinement.confirmed) and sampler.drift < MAX_DRIFT,
        direct=refinement is None,
        tested=len(errors),
        disagreement=float(np.sqrt(np.mean(errors**2))) if len(errors) else None,
        modes=modes,
        fit_band=central(fits),
        predictive_band=central(density.measurements(some, fits, rng)),
    )
    if target.power < 1:
        target.power = 1.0
        draws = (yield from sampler.final()) or draws
    return {
        "samples": samples,
        "intervals": intervals,
        "log_evidence": draws.log_integral,
        "posterior": summary,
        "_predict": partial(predict, partial(spread_over, physical)),
    }

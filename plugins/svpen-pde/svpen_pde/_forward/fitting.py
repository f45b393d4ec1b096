"""Fit one equation to data by running it forward, with its hidden inputs marginalised.

Each Gauss-Newton step linearises about the last field, which at first is the smoothed data
and not a run of a badly guessed equation. That is what lets waves and fronts converge.
A step is a Bayesian regression that also moves the field, the hidden inputs and their priors, and
it is judged by the evidence. So there is no fixed sum of squares for the core's trust region.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._equations.structure import BUMP_WIDTHS, RANK_ONE, STATIC, Structure
from .._equations.terms import Array, Term, well_posed
from .._spectral.mesh import MeshField
from .evidence import LOG_BANDWIDTH, Block, Posterior, invert, regress
from .response import FitSetup, FitState, respond

_MAX_OFFSET_SENSORS = 32
_NORM_WEIGHT = 30.0  # holds a rank-one profile's norm, which could otherwise move into its signal
_PULSE_COST = 6.0  # for the centre and the width of a pulse in the initial state
_BUMP_RANGES = (0.5, 0.2)  # the prior standard deviations of a bump's centre and width
_INPUT_DOF = 4  # a function of time that takes more degrees of freedom counts as a hidden input
_OSCILLATOR_COUPLING = 0.15  # with less, a u_tt equation is an ordinary differential equation
# These are in units of minus twice the log evidence.
_ERROR_TOLERANCE = 0.3  # a fit has converged when its linearisation error is below this,
_GAIN_TOLERANCE = 1.0  # and the last step gained less than this
_CLEAR_LEAD = 30.0  # a fit predicted to beat its cutoff by this gets three times the iterations


@dataclass(frozen=True)
class Step:
    """The linear regression of one Gauss-Newton step."""

    residuals: Array
    posterior: Posterior
    means: dict[str, Array]  # the posterior mean of each block
    solution: MeshField
    change: Array  # of the parameters: the coefficients, then a bump's centre and width
    covariance: Array  # of the parameters
    precision: Array  # its inverse
    minus_2_log_evidence: float  # given the changed parameters


@dataclass(frozen=True)
class ForwardFit:
    state: FitState
    minus_2_log_evidence: float  # without the prior cost of the structure
    errors: Array  # standard deviation of each coefficient
    residuals: Array
    dof: float  # the effective number of fitted values
    offsets: Array  # of the sensors
    level: float
    hidden_inputs: int  # unknown functions of time that the fit makes use of

    @property
    def structure(self) -> Structure:
        return self.state.structure

    @cached_property
    def term_sizes(self) -> Array:
        """The norm of each term over that of the left side."""
        field, structure = self.state.solution, self.structure
        derivative = field.derivatives(self.level)
        parts = [derivative((0, structure.order)), *(t.value(derivative) for t in structure.terms)]
        sizes = np.sqrt([np.sum(field.mesh.interior * part**2) for part in parts])
        return np.asarray(abs(self.state.values) * sizes[1:] / (sizes[0] + 1e-300))

    @cached_property
    def source_size(self) -> float:
        """The norm of the source over that of the left side."""
        state, mesh = self.state, self.state.solution.mesh
        source = state.source_signal(mesh.times[:, 1:])[..., None] * state.source_profile(mesh.x)
        left = state.solution.at_stages((0, self.structure.order))
        sizes = [np.sum(mesh.interior * part**2) + 1e-300 for part in (source, left)]
        return float(np.sqrt(sizes[0] / sizes[1]))

    @cached_property
    def coupling(self) -> float:
        """The summed size of the terms that have a space derivative."""
        spatial = [term.space_order > 0 for term in self.structure.terms]
        return float(self.term_sizes[spatial].sum())

    @property
    def oscillator(self) -> bool:
        """Any record at one frequency obeys u_tt = -w^2 u, which says nothing about the medium."""
        return self.structure.order == 2 and self.coupling < _OSCILLATOR_COUPLING

    @cached_property
    def rms(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))


def _sensor_errors(setup: FitSetup, state: FitState) -> list[tuple[Block, Array]]:
    """The first-order effect of each sensor's offset, gain and position on its readings.

    Gains and positions need a stated tolerance. With a learnt one, they would explain the
    smoothed data, about which a fit is first linearised, without any equation.
    """
    if setup.samples.sensors is None or len(setup.samples.sensors[0]) > _MAX_OFFSET_SENSORS:
        return []
    positions, index = setup.samples.sensors
    count, effects = len(positions), {"offsets": np.ones(len(index))}
    priors = {"offsets": (-6.0, 1.0)} | {k: (np.log(v), 1e-3) for k, v in setup.tolerances.items()}
    if setup.tolerances:
        effects["gains"], effects["positions"] = setup.with_slopes(state.solution).T
    # An offset of all sensors alike would move the zero of u, and so change a nonlinear equation.
    shared = {"offsets": 0 if state.structure.linear or setup.conditions else 1 / count}
    return [
        (
            Block(name, count, mean, sd, np.zeros(count), relative=False),
            (np.eye(count)[index] - shared.get(name, 0)) * effects[name][:, None],
        )
        for name, (mean, sd) in priors.items()
    ]


def solve_step(setup: FitSetup, state: FitState, terms: tuple[Term, ...], rounds: int = 4) -> Step:
    """Regress the data on the responses of the equation linearised about `state`."""
    setup.work.add_step(setup.mesh, len(setup.samples))
    response = respond(setup, state, terms)
    columns, blocks = setup.at_samples(response.solutions), response.blocks
    design, target = columns[:, 1:], setup.samples.u - columns[:, 0]
    if errors := _sensor_errors(setup, state):
        design = np.hstack([*(part for _, part in errors), design])
        blocks = [block for block, _ in errors] + blocks
    ends = np.cumsum([block.count for block in blocks])
    spans = {b.name: slice(end - b.count, end) for b, end in zip(blocks, ends, strict=True)}
    correction = 0.0
    if "profile" in spans:
        row = np.zeros(design.shape[1])  # a pseudo-observation that the profile has norm 1
        row[spans["profile"]] = _resized(state.profile, len(row[spans["profile"]]))
        weight = _NORM_WEIGHT * state.noise
        design, target = np.vstack([design, weight * row]), np.r_[target, weight]
        correction = -2 * np.log(weight)
    # Offsets shrink readily from a large start, but hardly grow from a small one.
    hyper = {} if "offsets" in setup.tolerances else {"offsets": np.array([-3.5, LOG_BANDWIDTH])}
    hyper |= state.hyper
    posterior = regress(design, target, blocks, hyper, state.noise, rounds)
    correction += _PULSE_COST * min(posterior.dof.get("pulse", 0), 1)

    # Take the parameters' wide priors out of the evidence; `_marginal` puts proper ones in.
    parameters = slice(design.shape[1] - response.parameters, None)
    covariance = posterior.covariance[parameters, parameters]
    precision, log_determinant = invert(covariance) if response.parameters else (covariance, 0.0)
    correction += log_determinant - np.log(posterior.prior_variances[parameters]).sum()
    weights = np.r_[1.0, posterior.mean[design.shape[1] - columns.shape[1] + 1 :]]
    return Step(
        (target - design @ posterior.mean)[: len(setup.samples)],
        posterior,
        {name: posterior.mean[span] for name, span in spans.items()},
        MeshField(setup.mesh, response.solutions @ weights),
        posterior.mean[parameters],
        covariance,
        precision,
        posterior.minus_2_log_evidence + correction,
    )


def _resized(amplitudes: Array, count: int) -> Array:
    return np.r_[amplitudes, np.zeros(count)][:count]


def _advanced(state: FitState, step: Step, count: int, level: float, fraction: float) -> FitState:
    """The state a fraction of the way along a step, shortened to keep the equation well posed."""
    structure, values, profile = state.structure, state.values, state.profile
    change = _resized(step.change[:count], len(values))
    for _ in range(30):
        if well_posed(structure.terms, values + 1.3 * fraction * change, level):
            break
        fraction *= 0.7
    if len(step.change) > count:
        move = step.change[count:]
        move = move * min(fraction, 0.5 * profile[1] / max(abs(move).max(), 1e-12))
        profile = np.clip(profile + move, (0, BUMP_WIDTHS[0]), (1, BUMP_WIDTHS[1]))
    signal = step.means.get("signal")
    if signal is not None and state.signal is not None:
        signal = fraction * signal + (1 - fraction) * _resized(state.signal, len(signal))
    if "profile" in step.means:
        new = step.means["profile"]
        profile = fraction * new + (1 - fraction) * _resized(profile, len(new))
        profile = profile / np.linalg.norm(profile)
    if structure.source == STATIC:
        profile, signal = step.means["static"], np.ones(1)
    amplitudes = fraction * step.solution.amplitudes + (1 - fraction) * state.solution.amplitudes
    hyper = {k: h for k, h in step.posterior.hyper.items() if not k.startswith("parameter")}
    solution = MeshField(step.solution.mesh, amplitudes)
    values = values + fraction * change
    return FitState(structure, values, solution, profile, signal, hyper, step.posterior.noise)


def _linearisation_error(state: FitState, step: Step) -> float:
    """A bound on how far the linearised evidence overrates the equation itself."""
    neglected = 0.0
    if not state.structure.linear:
        moved = step.solution.amplitudes - state.solution.amplitudes
        neglected += 2 * np.mean(np.sum(moved**2, axis=-1))
    if "profile" in step.means and state.signal is not None:
        profile, signal = step.means["profile"], step.means["signal"]
        # Fine ripples in a profile leave little trace in the field.
        turned = profile - _resized(state.profile, len(profile))
        turn = np.linalg.norm(turned / (1 + (np.arange(len(profile)) / 4) ** 2))
        change = np.linalg.norm(signal - _resized(state.signal, len(signal)))
        neglected += 0.3 * turn * change / (np.linalg.norm(signal) + 1e-300)
    remainder = len(step.residuals) * (neglected / step.posterior.noise) ** 2
    return float(step.change @ step.precision @ step.change + remainder)


def _marginal(step: Step, values: Array) -> float:
    """Minus twice the log evidence with the parameters integrated out, by Laplace's method.

    A coefficient's prior is uniform in its logarithm, so its range is its own size.
    """
    ranges = np.r_[values, _BUMP_RANGES][: len(step.change)]
    occam = np.linalg.slogdet(np.eye(len(ranges)) + step.precision * np.outer(ranges, ranges))[1]
    return float(step.minus_2_log_evidence + occam)


def _fit_of(step: Step, state: FitState, count: int, value: float, level: float) -> ForwardFit:
    errors = np.sqrt(_resized(step.covariance.diagonal()[:count], len(state.values)))
    dof, offsets = step.posterior.dof, step.means.get("offsets", np.zeros(0))
    inputs = [k for k in dof if k.startswith(("end", "signal")) and dof[k] > _INPUT_DOF]
    total = sum(dof.values())
    return ForwardFit(state, value, errors, step.residuals, total, offsets, level, len(inputs))


def fit(
    setup: FitSetup, start: FitState, iterations: int, cutoff: float = np.inf, fixed: bool = False
) -> ForwardFit | None:
    """Fit from `start`, giving up once minus twice the log evidence cannot get below `cutoff`.

    `fixed` holds the coefficients. None means that the equation could not be run.
    """
    state = replace(start, solution=start.solution.on_mesh(setup.mesh))
    source, terms = state.structure.source, () if fixed else state.structure.terms
    best: ForwardFit | None = None
    accepted, fraction, rejections, predicted = None, 1.0, 0, np.inf
    for iteration in range(3 * iterations):
        if iteration >= iterations and (fixed or not predicted < cutoff - _CLEAR_LEAD < np.inf):
            break
        step = None
        with suppress(np.linalg.LinAlgError):
            step = solve_step(setup, state, terms)
        if step is not None and np.isfinite(step.minus_2_log_evidence):
            ahead = _advanced(state, step, len(terms), setup.level, 1.0)
            if state.signal is None and (source.profile == "bump" or source == RANK_ONE):
                state = ahead  # the profile can be fitted only once there is a signal
                continue
            previous, predicted = predicted, _marginal(step, ahead.values[: len(terms)])
            error = _linearisation_error(state, step)
            gain = np.inf if best is None else best.minus_2_log_evidence - predicted - error
            if gain > 0:
                best = _fit_of(step, ahead, len(terms), predicted + error, setup.level)
            converged = error < _ERROR_TOLERANCE and gain < _GAIN_TOLERANCE
            hopeless = iteration >= 2 and gain > 0 and predicted - 3 * gain - error > cutoff
            if converged or hopeless:
                break
            if gain > -_GAIN_TOLERANCE or iteration < 2 or predicted < previous - 3:
                accepted, fraction = (state, step), min(1.0, 2 * fraction)
                state = _advanced(state, step, len(terms), setup.level, fraction)
                continue
        # Backtrack along the last step that was accepted.
        rejections += 1
        if accepted is None or rejections > 2:
            break
        fraction /= 3
        state = _advanced(*accepted, len(terms), setup.level, fraction)
    return best


def debiased(setup: FitSetup, found: ForwardFit) -> ForwardFit:
    """Move the coefficients to the peak of the evidence.

    Gauss-Newton finds the joint peak with the hidden inputs, which leans toward coefficients
    that need a small source. One Newton step on the evidence corrects that. Its gradient takes
    central differences over one error bar: forward ones miss by a quarter of an error bar.
    """
    state, count = found.state, len(found.state.values)
    try:
        covariance = solve_step(setup, state, state.structure.terms).covariance
        axes = np.linalg.cholesky(covariance[:count, :count]).T
    except np.linalg.LinAlgError:  # the coefficients are not determined, so there is no peak
        return found

    def at(move: Array) -> ForwardFit | None:
        values = state.values + move @ axes
        if not well_posed(state.structure.terms, values, setup.level):
            return None
        return fit(setup, replace(state, values=values), 6, fixed=True)

    gradient = np.zeros(count)
    for index, unit in enumerate(np.eye(count)):
        ahead, behind = at(unit), at(-unit)
        if ahead is None or behind is None:
            return found
        gradient[index] = (ahead.minus_2_log_evidence - behind.minus_2_log_evidence) / 2
    here, moved = at(0 * gradient), at(np.clip(-gradient / 2, -2, 2))
    if here is None or moved is None or moved.minus_2_log_evidence >= here.minus_2_log_evidence:
        return found
    return replace(found, state=moved.state, residuals=moved.residuals, offsets=moved.offsets)

"""Fit one equation to data by running it forward, with its hidden inputs integrated out.

Each Gauss-Newton step linearises about the last field, which at first is the smoothed data
and not a run of a badly guessed equation. That is what lets waves and fronts converge.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._equations.structure import BUMP_WIDTHS, RANK_ONE, STATIC, Structure
from .._equations.terms import Array, Term, well_posed
from .._spectral.mesh import Field
from .evidence import Block, Posterior, invert, regress
from .response import Setup, State, respond

MAX_OFFSET_SENSORS = 32
_NORM_WEIGHT = 30.0  # holds a rank-one profile's size, which its signal could otherwise trade


@dataclass(frozen=True)
class Step:
    """The linear regression of one Gauss-Newton step."""

    design: Array
    target: Array
    posterior: Posterior
    parts: dict[str, Array]  # the posterior mean of each block
    solution: Field
    shift: Array
    precision: Array  # of the shift
    evidence: float  # at the shifted values, before they are charged for


@dataclass(frozen=True)
class Fit:
    state: State
    evidence: float  # without the prior cost of the structure
    errors: Array  # standard deviation of each coefficient
    residuals: Array
    freedom: float
    offsets: Array
    level: float
    inputs: int  # unknown functions of time that the fit makes use of

    @property
    def structure(self) -> Structure:
        return self.state.structure

    @cached_property
    def shares(self) -> Array:
        """The size of each term against that of the left side."""
        field, structure = self.state.solution, self.structure
        derivative = field.derivatives(self.level)
        parts = [derivative((0, structure.order)), *(t.value(derivative) for t in structure.terms)]
        sizes = np.sqrt([np.sum(field.mesh.interior * part**2) for part in parts])
        return np.asarray(abs(self.state.values) * sizes[1:] / (sizes[0] + 1e-300))

    @cached_property
    def source_share(self) -> float:
        """The size of the source against that of the left side."""
        state, mesh = self.state, self.state.solution.mesh
        source = state.source_signal(mesh.times[:, 1:])[..., None] * state.source_profile(mesh.x)
        left = state.solution.at_stages((0, self.structure.order))
        sizes = [np.sum(mesh.interior * part**2) + 1e-300 for part in (source, left)]
        return float(np.sqrt(sizes[0] / sizes[1]))

    @cached_property
    def coupling(self) -> float:
        """The share of the terms that have a space derivative."""
        return float(self.shares @ [term.space_order > 0 for term in self.structure.terms])

    @property
    def oscillator(self) -> bool:
        """Any record at one frequency obeys u_tt = -w^2 u, which says nothing about the medium."""
        return self.structure.order == 2 and self.coupling < 0.15

    @cached_property
    def rms(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))


def solve_step(setup: Setup, state: State, terms: tuple[Term, ...], rounds: int = 4) -> Step:
    """Regress the data on the responses of the equation linearised about `state`."""
    response = respond(setup, state, terms)
    columns, blocks = setup.read(response.solutions), response.blocks
    design, target = columns[:, 1:], setup.samples.u - columns[:, 0]
    sensors = setup.samples.sensors
    if sensors is not None and len(sensors[0]) <= MAX_OFFSET_SENSORS:
        count = len(sensors[0])
        design = np.hstack([np.eye(count)[sensors[1]], design])
        blocks = [Block("offsets", count, -6.0, 1.0, np.zeros(count), relative=False), *blocks]
    ends = np.cumsum([block.count for block in blocks])
    spans = {b.name: slice(end - b.count, end) for b, end in zip(blocks, ends, strict=True)}
    correction = 0.0
    if "profile" in spans:
        row = np.zeros(design.shape[1])
        row[spans["profile"]] = _resized(state.profile, len(row[spans["profile"]]))
        weight = _NORM_WEIGHT * state.noise
        design, target = np.vstack([design, weight * row]), np.r_[target, weight]
        correction = -2 * np.log(weight)
    # Offsets shrink readily from a large start, but hardly grow from a small one.
    hyper = {"offsets": np.array([-3.5, 1.1])} | state.hyper
    posterior = regress(design, target, blocks, hyper, state.noise, rounds)

    correction += 6 * min(posterior.used.get("pulse", 0), 1)  # for its centre and width

    weights = np.r_[1.0, posterior.mean[design.shape[1] - columns.shape[1] + 1 :]]
    shifts = slice(design.shape[1] - response.shifts, None)
    precision, log_determinant = np.zeros((0, 0)), 0.0
    if response.shifts:
        precision, log_determinant = invert(posterior.covariance[shifts, shifts])
    correction += log_determinant - np.log(posterior.variances[shifts]).sum()
    return Step(
        design,
        target,
        posterior,
        {name: posterior.mean[span] for name, span in spans.items()},
        Field(setup.mesh, response.solutions @ weights),
        posterior.mean[shifts],
        precision,
        posterior.evidence + correction,
    )


def _resized(amplitudes: Array, count: int) -> Array:
    return np.r_[amplitudes, np.zeros(count)][:count]


def _advanced(state: State, step: Step, count: int, level: float, share: float) -> State:
    """The state a share of the way along a step, shortened to keep the equation well posed."""
    structure, values, profile = state.structure, state.values, state.profile
    change = _resized(step.shift[:count], len(values))
    for _ in range(30):
        if well_posed(structure.terms, values + 1.3 * share * change, level):
            break
        share *= 0.7
    if len(step.shift) > count:
        move = step.shift[count:]
        move = move * min(share, 0.5 * profile[1] / max(abs(move).max(), 1e-12))
        profile = np.clip(profile + move, (0, BUMP_WIDTHS[0]), (1, BUMP_WIDTHS[1]))
    signal = step.parts.get("signal")
    if signal is not None and state.signal is not None:
        signal = share * signal + (1 - share) * _resized(state.signal, len(signal))
    if "profile" in step.parts:
        new = step.parts["profile"]
        profile = share * new + (1 - share) * _resized(profile, len(new))
        profile = profile / np.linalg.norm(profile)
    if structure.source == STATIC:
        profile, signal = step.parts["static"], np.ones(1)
    amplitudes = share * step.solution.amplitudes + (1 - share) * state.solution.amplitudes
    hyper = {name: h for name, h in step.posterior.hyper.items() if not name.startswith("shift")}
    solution = Field(step.solution.mesh, amplitudes)
    values = values + share * change
    return State(structure, values, solution, profile, signal, hyper, step.posterior.noise)


def _doubt(state: State, step: Step) -> float:
    """A bound on how much better the linearised fit looks than the equation really does."""
    neglected = 0.0
    if not state.structure.linear:
        moved = step.solution.amplitudes - state.solution.amplitudes
        neglected += 2 * np.mean(np.sum(moved**2, axis=-1))
    if "profile" in step.parts and state.signal is not None:
        profile, signal = step.parts["profile"], step.parts["signal"]
        # Fine ripples in a profile leave little trace in the field.
        turned = profile - _resized(state.profile, len(profile))
        turn = np.linalg.norm(turned / (1 + (np.arange(len(profile)) / 4) ** 2))
        change = np.linalg.norm(signal - _resized(state.signal, len(signal)))
        neglected += 0.3 * turn * change / (np.linalg.norm(signal) + 1e-300)
    remainder = len(step.target) * (neglected / step.posterior.noise) ** 2
    return float(step.shift @ step.precision @ step.shift + remainder)


def fit(
    setup: Setup, start: State, iterations: int = 12, bar: float = np.inf, frozen: bool = False
) -> Fit | None:
    """Fit from `start`, giving up once the evidence cannot come near `bar`.

    `frozen` keeps the coefficients. None means that the equation could not be run.
    """
    state = replace(start, solution=start.solution.on_mesh(setup.mesh))
    structure, n = state.structure, len(setup.samples)
    terms = () if frozen else structure.terms
    shaped = structure.source.profile == "bump" or structure.source == RANK_ONE
    best: Fit | None = None
    anchor, share, setbacks = None, 1.0, 0
    promise = np.inf
    for iteration in range(3 * iterations):
        # A fit that would lead if only it settled gets more time.
        if iteration >= iterations and (frozen or not promise < bar - 30 < np.inf):
            break
        try:
            with np.errstate(all="ignore"):
                step = solve_step(setup, state, terms)
        except np.linalg.LinAlgError:
            step = None
        if step is not None and np.isfinite(step.evidence):
            ahead = _advanced(state, step, len(terms), setup.level, 1.0)
            if shaped and state.signal is None:
                state = ahead
                continue
            # A coefficient's prior is even in its logarithm; a bump may be anywhere.
            sizes = np.r_[ahead.values[: len(terms)], 0.5, 0.2][: len(step.shift)]
            occam = np.linalg.slogdet(np.eye(len(sizes)) + step.precision * np.outer(sizes, sizes))
            earlier = promise
            promise, doubt = step.evidence + occam[1], _doubt(state, step)
            gain = np.inf if best is None else best.evidence - promise - doubt
            if gain > 0:
                residuals = (step.target - step.design @ step.posterior.mean)[:n]
                variances = step.posterior.covariance.diagonal()[::-1][: len(step.shift)][::-1]
                errors = np.sqrt(_resized(variances[: len(terms)], len(state.values)))
                offsets = step.parts.get("offsets", np.zeros(0))
                used = step.posterior.used
                inputs = sum(
                    n > 4 for name, n in used.items() if name.startswith(("end", "signal"))
                )
                total = promise + doubt, errors, residuals, sum(used.values())
                best = Fit(ahead, *total, offsets, setup.level, inputs)
            hopeless = iteration >= 2 and promise - 3 * np.clip(gain, 0, None) - doubt > bar
            if (doubt < 0.3 and gain < 1) or (gain > 0 and hopeless):
                break
            if gain > -1 or iteration < 2 or promise < earlier - 3:
                anchor, share = (state, step), min(1.0, 2 * share)
                state = _advanced(state, step, len(terms), setup.level, share)
                continue
        setbacks += 1
        if anchor is None or setbacks > 2:
            break
        share /= 3
        state = _advanced(*anchor, len(terms), setup.level, share)
    return best


def debiased(setup: Setup, found: Fit) -> Fit:
    """Move the coefficients to the peak of the evidence.

    Gauss-Newton finds the joint peak with the hidden inputs, which leans toward coefficients
    that need a small source. The evidence's slope, taken by differences, corrects that.
    """
    state, count = found.state, len(found.state.values)
    try:
        covariance = invert(solve_step(setup, state, state.structure.terms).precision)[0]
        axes = np.linalg.cholesky(covariance[:count, :count]).T
    except np.linalg.LinAlgError:  # the coefficients are not determined, so there is no peak
        return found

    def at(move: Array) -> Fit | None:
        values = state.values + move @ axes
        if not well_posed(state.structure.terms, values, setup.level):
            return None
        return fit(setup, replace(state, values=values), 6, frozen=True)

    slopes = np.zeros(count)
    for index, unit in enumerate(np.eye(count)):
        ahead, behind = at(unit), at(-unit)
        if ahead is None or behind is None:
            return found
        slopes[index] = (ahead.evidence - behind.evidence) / 2
    here, moved = at(0 * slopes), at(np.clip(-slopes / 2, -2, 2))
    if here is None or moved is None or moved.evidence >= here.evidence:
        return found
    return replace(found, state=moved.state, residuals=moved.residuals, offsets=moved.offsets)

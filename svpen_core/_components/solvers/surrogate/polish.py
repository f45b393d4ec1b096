"""The end of a search: the last steps to the minimum, and the Jacobian that its error bars need."""

import numpy as np

from svpen_core import Array, Ask, Jacobian, Steps

from .local_search import LocalSearch
from .simulator_noise import noise_probes
from .subproblems import LocalModel, Proposal
from .training_set import FIRST_ROW
from .tuning import TUNING


def polish(local: LocalSearch) -> Steps[None]:
    """Go on to the minimum, to well within the error bars, and leave its Jacobian to report."""
    training = local.training
    local.radius, local.misses = max(local.radius, 1e-3), 0
    idle, stuck, jacobian = 0, False, None
    while local.radius > local.xtol and idle < TUNING.max_idle:
        if not (model := (yield from local.update_model())):
            break
        tolerance = local.tolerance
        proposal = local.propose(model, tolerance)
        arrived = proposal.gain <= tolerance and (not proposal.at_radius or local.misses > 0)
        arrived |= local.distance(proposal.point) <= local.xtol
        if arrived and local.boundary.relax():
            continue
        if _should_measure(local, model, proposal, arrived):
            jacobian = yield from _measure_jacobian(local, model)
            continue
        if arrived or (stuck := _is_smooth(local) and local.misses >= TUNING.max_misses):
            break
        if proposal.gain >= TUNING.noisy_gain * local.error_noise:
            fall = yield from local.step(model, proposal)
            idle = idle + 1 if fall <= tolerance / 4 else 0
        elif local.probed is None:
            yield from _measure_jacobian(local, model)
        else:
            yield from _replace_lucky_run(local, model, proposal.point)
            break

    stuck |= bool(training.differences.stepped.any())
    if _is_smooth(local) and (stuck or idle >= TUNING.max_idle or _is_badly_scaled(local)):
        # The model cannot be trusted here, so plain finite differences take over.
        if stuck:
            training.differences.step = None
        yield from training.restarts.descend(FIRST_ROW, local.search.points)
    elif local.search.wants_jacobian and local.model:
        yield from _leave_jacobian(local, local.model, jacobian)


def _is_smooth(local: LocalSearch) -> bool:
    return local.training.least_squares and not local.training.simulator_noise


def _is_badly_scaled(local: LocalSearch) -> bool:
    """With no bounds to give the scales, a direction that seems idle may just need a long way."""
    if local.model is None or not local.space.relative.any() or local.search.objective.dof < 0:
        return False
    jacobian = local.model.process.linearise(local.point)[0][1:]
    sizes = np.linalg.svd(np.nan_to_num(jacobian.T * local.model.process.x_scale), compute_uv=False)
    return bool(sizes[-1] ** 2 < local.variance or sizes[-1] < 1e-5 * sizes[0])


def _should_measure(local: LocalSearch, model: LocalModel, step: Proposal, arrived: bool) -> bool:
    """Whether steps keep missing, or doubt of the model's Jacobian could hide a further gain."""
    first = local.probed is None
    if not first and (local.probed == local.centre or local.training.simulator_noise):
        return False
    if local.misses >= TUNING.misses:
        return True
    # The probes that error bars need anyway come early, and then also guide the last step.
    due = arrived or (first and step.gain < TUNING.near * local.variance)
    if not due or 0 < local.distance(step.point) <= local.xtol:
        return False
    hidden = local.doubts(model, local.point, local.variance)[2]
    hidden *= TUNING.hidden_weight[0 if first else 1]
    return not min(hidden, abs(local.merit)) <= local.tolerance


def _leave_jacobian(local: LocalSearch, model: LocalModel, measured: Array | None) -> Steps[None]:
    """Report the Jacobian, if this descent has ended at the best state of the search."""
    training, search = local.training, local.search
    best = training.row(search.points[0], search.outputs[0])
    # Rounding may rank two calls at the minimum either way.
    excess = training.errors[local.centre] - training.errors[best]
    tied = excess <= local.tolerance + 3 * local.error_noise
    if best != local.centre and not (tied and local.distance(search.points[0]) < 1e-3):
        return
    if local.probed is None and (training.simulator_noise or search.failures[0]):
        measured = yield from _measure_jacobian(local, model)
    if measured is None or local.probed != best:
        report_jacobian(local, measured)
    else:
        training.jacobians[0] = Jacobian(search.points[0].copy(), measured)


def report_jacobian(local: LocalSearch, measured: Array | None = None) -> None:
    """Report the model's Jacobian at the best state, unless finite differences would be better.

    An unknown that `measured` shows to have no effect is given none.
    """
    training, search, point = local.training, local.search, local.search.points[0]
    if training.shared.noise_length == 0:
        training.differences.step = training.shared.step
    if (model := local.fit()) is None:
        return
    if not training.simulator_noise and (
        search.objective.dof < 0 or not local.doubts(model, point, 0)[0][0] < TUNING.jacobian_error
    ):
        return
    recalled = [search.archive.recall(call.tobytes()) for call in training.points[model.rows]]
    if any(output is None for output in recalled):
        return
    outputs = np.array(recalled)
    outputs[1:] -= outputs[0]
    process = model.process
    if local.probed is None and len(model.rows) < TUNING.model_sizes[0]:
        # After so few calls the hyperparameters are still on their way, and derivatives show it.
        process = process.fit(TUNING.fit_iterations[0])
    jacobian = process.jacobian_of(outputs[1:], point)
    if measured is not None:
        jacobian[~measured.any(axis=1)] = 0
    training.jacobians[0] = Jacobian(point.copy(), jacobian)


def _measure_jacobian(local: LocalSearch, model: LocalModel) -> Steps[Array | None]:
    """Probe every direction around the centre. Returns the Jacobian if there is no noise."""
    training, search, point = local.training, local.search, local.point
    shared, differences = training.shared, training.differences
    if shared.noise_length is None:
        if search.width > 1 and search.problem.model.repeatable:
            # Most likely all of these will be needed, and together they take fewer rounds.
            probes = point + np.diag(differences.moves(point, shared.step))
            check = noise_probes(training, model, point, shared.step)[1]
            yield Ask(np.vstack([probes, check]), scored=False)
        yield from local.check_noise(model)
    local.probed, local.misses = local.centre, 0
    if shared.noise_length:
        yield from _probe_through_noise(local, training.model_around(local.centre) or model)
        return None

    differences.step, count = shared.step, len(training.errors)
    output = (yield Ask(point[None], scored=False)).outputs
    (jacobian,) = yield from differences.jacobian(FIRST_ROW, point[None], output)
    training.refresh()
    training.can_start[count:] = False
    return jacobian


def _probe_through_noise(local: LocalSearch, model: LocalModel) -> Steps[None]:
    """The weaker a direction is, the further one must go to see it through the noise."""
    point, x_scale = local.point, model.process.x_scale
    jacobian = model.process.linearise(point)[0][1:] * x_scale[:, None]
    squares, axes = np.linalg.eigh(jacobian @ jacobian.T)
    weakness = np.sqrt(squares[-1] / np.maximum(squares, 1e-12 * squares[-1] + 1e-300))
    hidden = (local.training.shared.noise_length or 0) * weakness
    lengths = np.maximum(hidden**0.5 / 3, TUNING.noisy_lengths[2] * hidden)
    lengths = np.minimum(lengths, TUNING.stencil[0])
    moves = (axes * lengths).T * x_scale
    # A long probe feels the curvature, and a clipped one is too short: those go both ways.
    both = (lengths > 3e-3) | (local.space.clip(point + moves) != point + moves).any(axis=1)
    yield from local.training.ask(point + np.vstack([moves, -moves[both]]), scored=False)


def _replace_lucky_run(local: LocalSearch, model: LocalModel, minimum: Array) -> Steps[None]:
    """Run states at the model's minimum until one beats a best state that only noise favoured."""
    for _ in range(TUNING.max_idle):
        ends = np.array([local.point, minimum])
        lucky, lowest = local.training.scorer.scores(ends, model.features(ends))[1]
        if lucky - lowest < TUNING.near * local.variance or local.distance(minimum) < 1e-6:
            return
        shares = 0.01 * local.search.rng.uniform(size=(local.search.width, 1))
        yield from local.run(minimum + shares * (local.point - minimum))

"""The end of a search: the last steps to the minimum, and the slopes that its error bars need."""

import numpy as np

from svpen_core import Array, Ask, Jacobian, Steps, descend

from .goals import Local
from .scatter import probe_moves, steepness
from .walk import NEAR, Walk

# The squared relative error of the slopes, in their worst direction, that error bars can bear.
SHARP = 3e-5


def settle(walk: Walk) -> Steps[None]:
    """Go on to the minimum, to well within the error bars, and tell the search."""
    known, search = walk.known, walk.search
    walk.radius, walk.misses = max(walk.radius, 1e-3), 0
    idle, stuck, slopes = 0, False, None
    while walk.radius > walk.shortest and idle < 12 and (local := (yield from walk.look())):
        tolerance = walk.tolerance
        proposal = walk.propose(local, tolerance)
        gain, length = proposal.gain, walk.distance(proposal.point)
        arrived = gain <= tolerance and (not proposal.held or walk.misses > 0)
        arrived |= length <= walk.shortest
        if arrived and walk.dare():
            continue
        first = walk.measured is None
        # The probes that error bars need anyway come early, and then also guide the last step.
        due = arrived or (first and gain < NEAR * walk.variance) or walk.misses >= 2
        if due and (first or (walk.measured != walk.centre and not known.scatter)):
            hidden = walk.doubts(local, walk.point, walk.variance)[2] * (10 if first else 0.3)
            sure = min(hidden, abs(walk.level)) <= tolerance or 0 < length <= walk.shortest
            if not sure or walk.misses >= 2:
                slopes = yield from _measure(walk, local)
                continue
        if arrived or (stuck := known.squares and not known.scatter and walk.misses >= 5):
            break
        if gain < 5 * walk.jitter:
            # The error of one run is too noisy to judge this step, so the surrogate does.
            if not first:
                yield from _outdo(walk, local, proposal.point)
                break
            yield from _measure(walk, local)
            continue
        idle = idle + 1 if (yield from walk.step(local, proposal)) <= tolerance / 4 else 0

    if known.squares and walk.local and not known.scatter:
        # With no bounds to give its scale, an unknown that seems idle may just be far too small.
        faint = steepness(walk.local, walk.point) ** 2 < walk.variance
        # Plain finite differences are also the way out where the surrogate keeps missing.
        if (faint & walk.space.relative).any() or stuck or idle >= 12:
            if stuck:
                known.differences.step = None
            descent = yield from descend(known.differences, np.zeros(1, np.intp), search.points)
            known.jacobians |= descent.jacobians
            return
    # Rounding may rank two calls at the minimum either way.
    lowest = known.row(search.points[0], search.outputs[0])
    close = known.errors[walk.centre] - known.errors[lowest] <= walk.tolerance + 3 * walk.jitter
    if lowest != walk.centre and not (close and walk.distance(search.points[0]) < 1e-3):
        return
    if not search.wants_jacobian or walk.local is None:
        return
    if walk.measured is None and (known.scatter or search.failures[0]):
        slopes = yield from _measure(walk, walk.local)
    if slopes is not None and walk.measured == lowest:
        known.jacobians[0] = Jacobian(search.points[0].copy(), slopes)
    else:
        leave_slopes(walk, slopes)


def leave_slopes(walk: Walk, measured: Array | None = None) -> None:
    """Give the search the surrogate's slopes at its best state, unless differences would be better.

    What `measured` shows to have no effect is given none.
    """
    known, search, point = walk.known, walk.search, walk.search.points[0]
    if known.memory.blur == 0:
        known.differences.step = known.memory.step
    if (local := walk.fit()) is None:
        return
    if not known.scatter and (
        search.objective.dof < 0 or not walk.doubts(local, point, 0.0)[0][0] < SHARP
    ):
        return
    outputs = [search.archive.recall(call.tobytes()) for call in known.points[local.rows]]
    if any(output is None for output in outputs):
        return
    changes = np.array(outputs)
    changes[1:] -= changes[0]
    slopes = local.process.seen(point)[0][1:] @ local.process.whiten @ changes[1:]
    if measured is not None:
        slopes[~measured.any(axis=1)] = 0
    known.jacobians[0] = Jacobian(point.copy(), slopes)


def _measure(walk: Walk, local: Local) -> Steps[Array | None]:
    """Probe every direction around the centre. Returns the slopes, if the simulator is smooth."""
    known, search, memory, point = walk.known, walk.search, walk.known.memory, walk.point
    if memory.blur is None:
        if search.width > 1 and search.problem.model.repeatable:
            # Most likely all of these will be needed, and together they take fewer rounds.
            moves = probe_moves(known, point, memory.step)
            yield Ask(
                point + np.vstack([moves, 0.4 * moves[[steepness(local, point).argmax()]]]),
                scored=False,
            )
        yield from walk.check_scatter(local)
    walk.measured, walk.misses = walk.centre, 0
    if memory.blur:
        yield from _measure_through_scatter(walk, known.around(walk.centre) or local)
        return None

    known.differences.step, count = memory.step, len(known.errors)
    output = (yield Ask(point[None], scored=False)).outputs
    (slopes,) = yield from known.differences.jacobian(
        np.zeros(1, dtype=np.intp), point[None], output
    )
    for share in (2, -2, 3, -3, 4, -4, 5, -5):
        if not len(axes := np.flatnonzero(np.isnan(slopes[:, 0]))):
            break
        moves = probe_moves(known, point, share * memory.step)[axes]
        tell = yield Ask(point + moves, scored=False)
        slopes[axes] = (tell.outputs - output) / (tell.points - point).sum(axis=1)[:, None]
    known.refresh()
    known.spent[count:] = True
    return slopes


def _measure_through_scatter(walk: Walk, local: Local) -> Steps[None]:
    """The weaker a direction is, the further one must go to see it through the scatter."""
    point, reach = walk.point, local.process.sample.reach
    slopes = local.process.at(point)[0][1:] * reach[:, None]
    sizes, axes = np.linalg.eigh(slopes @ slopes.T)
    weakness = np.sqrt(sizes[-1] / np.maximum(sizes, 1e-12 * sizes[-1] + 1e-300))
    blurs = (walk.known.memory.blur or 0) * weakness
    lengths = np.minimum(np.maximum(blurs**0.5 / 3, 100 * blurs), 0.15)
    moves = (axes * lengths).T * reach
    both = (lengths > 3e-3) | (walk.space.clip(point + moves) != point + moves).any(axis=1)
    yield from walk.known.ask(point + np.vstack([moves, -moves[both]]), scored=False)


def _outdo(walk: Walk, local: Local, point: Array) -> Steps[None]:
    """Run states at the minimum until one replaces a best state that was merely lucky."""
    for _ in range(12):
        ends = np.array([walk.point, point])
        lucky, lowest = walk.known.goal.scores(ends, local.features(ends))[1]
        if lucky - lowest < NEAR * walk.variance or walk.distance(point) < 1e-6:
            return
        shares = 0.01 * walk.search.rng.uniform(size=(walk.search.width, 1))
        yield from walk.run(point + shares * (walk.point - point))

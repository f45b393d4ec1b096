"""The simulator's own noise, declared or not: random scatter, or rounding of what it writes."""

import numpy as np

from svpen_core import Array, Steps

from .goals import Local
from .known import Known

# A second difference below this share of the first leaves slopes good enough for any error bar.
CLEAN = 1e-4


def steepness(local: Local, point: Array) -> Array:
    """The change of the features for a natural move along each axis."""
    slopes = local.process.at(point)[0][1:] * local.scale
    return np.linalg.norm(slopes, axis=1) * local.process.sample.reach


def probe_moves(known: Known, point: Array, step: float) -> Array:
    """Those of a finite difference, a row for each axis."""
    return np.diag(known.differences.moves(point, step))


def measure_scatter(known: Known, centre: int, local: Local) -> Steps[None]:
    """Set `known.scatter` and the memory's `blur`, from differences along the steepest axis."""
    memory, model, point = known.memory, known.search.problem.model, known.points[centre]
    slopes, memory.blur = steepness(local, point), 0.0

    def differences(step: float) -> Steps[tuple[float, float, bool]]:
        """The second and the first, and whether most outputs felt even a part of the step."""
        move = probe_moves(known, point, step)[slopes.argmax()]
        rows = yield from known.ask(point + np.array([move, 0.4 * move]), scored=False)
        if known.errors[rows].max() == np.inf:
            return np.nan, np.nan, True
        whole, part = known.features[rows] - known.features[centre]
        felt = bool(np.count_nonzero(part) > 0.9 * np.count_nonzero(whole))
        # The three runs enter the second difference with weights 1, 0.4 and 0.6.
        return float(np.linalg.norm(part - 0.4 * whole)) / 1.23, float(np.linalg.norm(whole)), felt

    step = max(memory.step, 10 * known.search.precision)
    scatter, signal, felt = yield from differences(step)
    if not scatter > CLEAN * signal and (signal or not slopes.any()):
        return
    if model.repeatable and not known.search.precision and felt and scatter < 0.3 * signal:
        # Curvature fades with the square of the step, and scatter does not.
        finer = yield from differences(step / 100)
        if finer[0] < scatter / 1000 and finer[1]:
            memory.step = step / 100
            return
    # Rounded outputs show their true scatter only once most of them have changed.
    while not felt and step < 1e-3:
        step *= 30
        scatter, signal, felt = yield from differences(step)
    if scatter > 0:
        known.scatter = scatter**2
        # So far the scatter was taken for structure.
        memory.shape.forget()
        for _ in range(2):
            known.relearn()
            local = known.around(centre) or local
        memory.blur = min(scatter / steepness(local, point).max(), 0.1)

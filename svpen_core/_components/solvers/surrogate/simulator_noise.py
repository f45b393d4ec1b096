"""The simulator's own noise, declared or not: random, or from rounding what it writes."""

import numpy as np

from svpen_core import Array, Steps

from .subproblems import LocalModel
from .training_set import TrainingSet
from .tuning import TUNING


def noise_probes(
    training: TrainingSet, model: LocalModel, point: Array, step: float, rank: int = 0
) -> Array:
    """A probe along the most sensitive axis, or the one of this `rank`; and a point on the way."""
    axis = np.argsort(-model.sensitivities(point), kind="stable")[rank]
    move = np.diag(training.differences.moves(point, step))[axis]
    return point + np.array([move, training.differences.CHECK * move])


def measure_noise(training: TrainingSet, centre: int, model: LocalModel) -> Steps[None]:
    """Set `simulator_noise` and `noise_length`, from a second difference around this call."""
    shared, point = training.shared, training.points[centre]
    shared.noise_length, step = 0.0, max(shared.step, 10 * training.search.precision)

    def differences(step: float, rank: int = 0) -> Steps[tuple[float, float, bool]]:
        """The noise, the change, and whether most outputs felt even a part of the step."""
        probes = noise_probes(training, model, point, step, rank)
        rows = yield from training.ask(probes, scored=False)
        if training.errors[rows].max() == np.inf:
            return np.nan, np.nan, True
        whole, part = training.features[rows] - training.features[centre]
        felt = bool(np.count_nonzero(part) > 0.9 * np.count_nonzero(whole))
        noise = training.differences.noise(whole[None], part) ** 0.5
        return noise, float(np.linalg.norm(whole)), felt

    noise, change, felt = yield from differences(step)
    if not noise <= TUNING.clean * change != 0 and len(point) > 1:
        # An unknown may act in steps, or be badly scaled. Noise would show along the next too.
        other = yield from differences(step, rank=1)
        if other[0] < TUNING.clean * other[1]:
            return
    if not noise > TUNING.clean * change and (change or not model.sensitivities(point).any()):
        return
    # Rounded outputs show their true noise only once most of them have changed.
    while not felt and step < 1e-3:
        step *= 30
        noise, change, felt = yield from differences(step)
    if noise > 0:
        training.simulator_noise = noise**2
        # So far the noise was taken for structure.
        shared.hyperparameters.reset()
        shared.noise_length = min(noise / model.sensitivities(point).max(), TUNING.max_probe)

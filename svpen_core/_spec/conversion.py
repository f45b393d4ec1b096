"""Measured values and their noise, as the quantity that the model returns."""

import numpy as np

from .._base.arrays import Array
from .model import ForwardModel

# A model may drop points that are lost in a stated Gaussian noise, as a logarithm must. Any other
# noise weighs them itself, and a guess must not condemn them, so it is told only this share.
FAINT = 1e-3
# Of the differences that give `gain_of`, as shares of each value and of the largest.
GAIN_STEP, LEAST_STEP = 1e-4, 1e-13


def converted(
    model: ForwardModel, measured: Array, sd: Array | None, may_drop: bool
) -> tuple[Array, Array | None]:
    """`from_measured`; unless it `may_drop` points, their noise is propagated to first order."""
    if sd is None or may_drop:
        return model.from_measured(measured, sd)
    values = model.from_measured(measured, FAINT * sd)[0]
    return values, sd / np.abs(gain_of(model, values))


def gain_of(model: ForwardModel, outputs: Array) -> Array:
    """The derivative of the measured quantity by the model's own, at each point."""
    if model.to_measured(outputs) is outputs:
        return np.ones((1, 1))
    sizes = np.abs(outputs)
    step = GAIN_STEP * sizes + LEAST_STEP * sizes.max(axis=1, keepdims=True) + 1e-300
    return (model.to_measured(outputs + step) - model.to_measured(outputs - step)) / (2 * step)

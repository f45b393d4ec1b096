"""A blocked beam: its dark signal fits as well as a dim source with no gas does.

Only a slope of the source or a line shows that any light has arrived.
"""

from typing import Any

import numpy as np

from svpen_core import Array, Context, Mask

from .amendments import Amendments, significance

# A trend or a line shows if it explains this much chi-square. Noise does so once in 10^4 searches.
_SHOWS = 30.0
_DEGREE = 2  # of the trend
_DRIFT = 3.0  # a dark signal may drift by this many times the noise
# A flat signal at these levels is a ratio to the source, and no detector's dark signal.
_LEVELS_OF_A_RATIO = {"intensity": (0.95, 1.05), "transmittance": (0.25, np.inf)}

REASON = (
    "The signal is flat and has no line, so it may be the dark signal of a blocked beam. If the "
    'dark signal has been subtracted, set exact = ["zero_level"] under [model].'
)


def no_light(context: Context) -> Amendments:
    search, found, problem = context.search, Amendments(), context.search.problem
    rows = np.flatnonzero(search.errors < np.inf)
    if not (search.objective.fits and len(rows)):
        return found
    values = search.objective.observations.values[rows]
    low, high = _LEVELS_OF_A_RATIO[problem.model.quantity]  # type: ignore[attr-defined]
    level = values.mean(axis=1) / (100 if problem.unit == "%" else 1)
    residuals: Any = context.findings["goodness-of-fit"]
    if len(rows := rows[_is_flat(values, residuals.rms[rows]) & ((level < low) | (level > high))]):
        clear = np.ones(search.outputs[rows].shape)
        depths = np.nanmax(abs(search.objective.misfit(clear, rows) + residuals.residual[rows]), 1)
        shallow = depths < _DRIFT * residuals.rms[rows]  # the dips of a signal that wanders
        for row in rows[shallow | (significance(search, rows, clear) < _SHOWS)].tolist():
            found.changed[row] = {"reason": REASON, "cause": "data"}
    return found


def _is_flat(values: Array, noise: Array) -> Mask:
    """Whether a trend is only a drift, or is lost in the scatter about it, pickup included."""
    count = values.shape[1]
    terms = np.linalg.qr(np.vander(np.linspace(-1, 1, count), _DEGREE + 1, increasing=True))[0]
    values = values - values.mean(axis=1, keepdims=True)
    explained = np.sum((values @ terms) ** 2, axis=1)
    lost = explained * count <= _SHOWS * (np.vecdot(values, values) - explained)
    return lost | (explained <= count * (_DRIFT * noise) ** 2)

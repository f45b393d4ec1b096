"""Whether a list was cut at a strength that leaves out lines which matter in a hot gas."""

import numpy as np

from .._molecules import C2, T_REF
from .table import Lines

_MISSING = 0.02  # of the absorption in the window, from which a list counts as too thin
# Fewer lines, or fewer decades of strength, were picked by hand and show no cut.
_FEWEST, _LEAST_DECADES = 20, 3
_STEP = 1.5  # decades of strength that are compared
_KELVINS = np.r_[400:2000:100, 2000:5001:500]


def thin_above(lines: Lines, window: tuple[float, float], hottest: float) -> tuple[float, float]:
    """The temperature from which the lines below the list's cut matter, and that cut.

    The strength that the hot lines just above the cut add, step by step, is continued below it as a
    geometric series. In a complete list the weakest lines add nothing at any temperature.
    """
    cut = float(lines.strength[lines.strength > 0].min(initial=np.inf))
    near = lines.between(window[0] - 1, window[1] + 1)
    near = near[near.strength > 0]
    if len(lines) < _FEWEST or not len(near) or lines.strength.max() < 10**_LEAST_DECADES * cut:
        return np.inf, cut
    step = np.minimum(np.log10(near.strength / cut) / _STEP, 2).astype(np.intp)
    for kelvin in _KELVINS[hottest >= _KELVINS]:
        logs = np.log(near.strength) - C2 * near.energy * (1 / kelvin - 1 / T_REF)
        last, before, rest = np.bincount(step, np.exp(logs - logs.max()), 3)
        ratio = min(last / max(before, 1e-300), 0.75)
        if last * ratio / (1 - ratio) > _MISSING * (last + before + rest):
            return float(kelvin), cut
    return np.inf, cut

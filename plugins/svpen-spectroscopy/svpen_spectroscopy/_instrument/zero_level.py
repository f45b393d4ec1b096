"""A detector's zero level, as two terms with priors.

A zero level z makes a line under the light B shallower by z / B. Its first effect is common to all
lines, and weak lines cannot tell that from less gas. So as not to add noise to their answer, its
prior has a narrow core with Huber's tails: it is fitted where the data call for it, and the
nuisance parameter `zero_level` allows for the rest. Its second effect differs from line to line
along a ramp, and has a Gaussian prior of a zero level's usual size.
"""

import numpy as np

from svpen_core import Array

# The prior's core for the common effect, and the deviation of the other: shares of the most light.
_CORE, _USUAL = 0.006, 0.03
# A noise that falls to this share of its greatest in the dark shows that there is no zero level.
_VANISHING = 1e-3
_RIDGE = 1e-11


def zero_terms(source: Array, outputs: Array, observed: Array, noise: Array) -> Array:
    """Both for one deviation, the common one last: (states, 2, points). Gaps have a noise of 0."""
    most = abs(observed).max(axis=1, keepdims=True)
    most[np.min(noise, 1, where=noise > 0, initial=np.inf) < _VANISHING * noise.max(axis=1)] = 0
    depths = (outputs.max(axis=1, keepdims=True) - outputs) ** 2 + 1e-200
    at_lines = np.vecdot(depths, source)[:, None] / depths.sum(axis=1, keepdims=True)
    along_ramp = 1 - source / np.maximum(at_lines, 0.05 * most + 1e-300)
    return np.stack([_USUAL * most * along_ramp, np.broadcast_to(_CORE * most, source.shape)], 1)


def solved_with_zero(gram: Array, overlaps: Array, count: int) -> tuple[Array, Array, Array]:
    """Least squares on `count` terms, and on the two `zero_terms` if they follow.

    Returns their best multiples; the multiples to take from the residual, which are a little
    smaller so that its squares include the priors'; and the slopes of those along the overlaps.
    """
    if not gram.size:
        return overlaps, overlaps, gram
    free, unit = slice(0, count), np.eye(gram.shape[1])
    ridge = _RIDGE * gram[:, free, free].max(axis=(1, 2), keepdims=True, initial=0) + 1e-300
    inverse = np.linalg.inv(gram[:, free, free] + ridge * unit[free, free])
    if count == len(unit):
        return (multiples := np.matvec(inverse, overlaps)), multiples, inverse
    slopes = np.zeros(gram.shape)
    slopes[:, free, free] = inverse
    exact = slopes.copy()

    def remainder(term: int) -> tuple[Array, Array, Array]:
        """What the earlier ones leave of a term: as a mixture, its overlaps and its square."""
        own = unit[term] - np.matvec(slopes, gram[:, term])
        seen = own - np.vecmat(np.vecmat(own, gram), slopes)
        return own, seen, np.maximum(np.vecdot(own, np.matvec(gram, own)), 0)

    own, seen, square = remainder(-2)
    exact += _outer(own, seen, 1 / (1 + square))
    slopes += _outer(own, seen, 1 / (1 + square + np.sqrt(1 + square)))

    own, seen, square = remainder(-1)
    overlap, taken = np.vecdot(seen, overlaps), np.matvec(slopes, overlaps)
    level, slope = overlap / (1 + square), 1 / (1 + square + np.sqrt(1 + square))
    share = slope * overlap
    if (tail := abs(level) > 1).any():
        side, square = np.sign(overlap[tail]), square[tail]
        level[tail] = (overlap[tail] - side) / square
        left = np.sqrt(1 + square * (2 * abs(level[tail]) - 1))  # times the term's length
        share[tail], slope[tail] = (overlap[tail] - side * left) / square, (1 - 1 / left) / square
    multiples = np.matvec(exact, overlaps - gram[:, -1] * level[:, None])
    multiples[:, -1] = level
    return multiples, taken + own * share[:, None], slopes + _outer(own, seen, slope)


def _outer(left: Array, right: Array, factor: Array) -> Array:
    return (left * factor[:, None])[:, :, None] * right[:, None]

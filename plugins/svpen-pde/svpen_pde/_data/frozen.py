"""Rows that a logger repeats in all channels, because it has frozen."""

import numpy as np

from .._equations.terms import Array

_MIN_REPEATS = 5  # of one row
_NEAR = 6  # rows before and after those, which show how the field moves
_BUSY = 1 / 3  # the share of the sensors that change in each row of a field that is moving
_SLOWING = 0.5  # of its speed: what a field that comes to rest keeps at most, within those rows
_CATCHING_UP = 8.0  # times its next steps: an inner sensor's jump, which diffusion cannot make


def frozen_times(times: list[Array], columns: list[Array]) -> Array:
    """When all sensors stand still, having stopped dead or else making up for it with a jump."""
    clock = np.unique(np.concatenate(times))
    steps = np.zeros((len(columns), len(clock)))
    for own, t, u in zip(steps, times, columns, strict=True):
        own[np.searchsorted(clock, t[1:])] = abs(np.diff(u))
    changes = np.r_[0, np.flatnonzero(steps.any(axis=0)), len(clock)]
    frozen = np.zeros(len(clock), bool)
    for at in np.flatnonzero(np.diff(changes) > _MIN_REPEATS):
        first, end = changes[at] + 1, changes[at + 1]
        before, after = steps[:, :first][:, -_NEAR:], steps[1:-1, end:][:, :_NEAR]
        frozen[first:end] = _stops_dead(before) or _catches_up(after)
    return clock[frozen]


def _stops_dead(steps: Array) -> bool:
    if steps.shape[1] < _NEAR or np.mean(steps > 0) < _BUSY:
        return False
    earlier, later = (part.sum() for part in np.split(steps, 2, axis=1))
    return bool(later > _SLOWING * earlier)


def _catches_up(steps: Array) -> bool:
    moves = steps.sum(axis=0)
    return len(moves) == _NEAR and bool(moves[0] > _CATCHING_UP * moves[1:].max() > 0)

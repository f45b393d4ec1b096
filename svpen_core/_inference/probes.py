"""Finite differences of a joint fit: one call probes a parameter of every data set."""

import math

import numpy as np

from .._base.arrays import Array, Indices
from .._spec.solver import Ask, Search, Steps, Tell


def run_probes(
    search: Search, probes: Array, rows: Indices, points: Array, outputs: Array
) -> Steps[Tell]:
    """As `Ask` would answer, in as few calls as the data sets allow.

    The probes move each of these runs along each unknown in turn. Any further ones run as they are.
    """
    sparsity, (count, size) = search.problem.sparsity, points.shape
    if sparsity is None:
        return (yield Ask(probes, rows, scored=False))
    # The sets of one call run in turn, so each worker gets a call of its own.
    shares = math.ceil(search.width / (count * (sparsity.groups.max() + 1)))
    labels = sparsity.groups * shares + sparsity.uses.argmax(axis=0) % shares
    groups = np.unique(labels, return_inverse=True)[1]
    calls, axes, end = groups.max() + 1, np.arange(size), count * size
    joined = points[:, None].repeat(calls, axis=1)
    joined[:, groups, axes] = probes[:end].reshape(count, size, size)[:, axes, axes]
    owners = np.concatenate([rows[:end:size].repeat(calls), rows[end:]])
    tell = yield Ask(np.vstack([joined.reshape(-1, size), probes[end:]]), owners, scored=False)
    found = tell.outputs[: count * calls].reshape(count, calls, -1)[:, groups]
    reached = sparsity.uses[sparsity.owners(search.objective.layout)].T
    found = np.where(reached | np.isnan(found), found, outputs[:, None]).reshape(end, -1)
    unscored = np.full(len(probes), np.inf)
    found = np.vstack([found, tell.outputs[count * calls :]])
    return Tell(search.space.clip(probes), found, None, unscored, unscored)

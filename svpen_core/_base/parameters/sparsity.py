"""Which data set of a joint fit depends on which parameter."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from ..arrays import Array, Indices, Mask, lock_arrays
from ..layout import Layout


class Sparsity:
    """The blocks of a joint fit's Jacobian that are not zero.

    Parameters
    ----------
    needs
        For each data set, the free and fixed parameters that decide its output.
    names
        The free parameters.
    """

    def __init__(self, needs: Mapping[str, Collection[str]], names: Sequence[str]) -> None:
        self._needs = list(needs.values())
        self._numbers = {label: number for number, label in enumerate(needs)}
        self.labels = tuple(needs)
        """The names of the data sets."""
        self.uses: Mask = np.array([[name in own for name in names] for own in self._needs], bool)
        """Shape (data sets, unknowns)."""
        self.own: Mask = self.uses & (self.uses.sum(axis=0) == 1)
        """The same, without the parameters that data sets share."""
        self.groups: Indices = _grouped(self.uses)
        """A number for each unknown. Those of one number can be probed in one call."""
        lock_arrays(self)

    def reached_by(self, names: Iterable[str]) -> Mask:
        """The data sets that depend on any of these parameters."""
        names = set(names)
        return np.array([not names.isdisjoint(own) for own in self._needs])

    def owner(self, name: str) -> str:
        """The data set of a named output, which is called `set` or `set.output`."""
        while name not in self._numbers and "." in name:
            name = name.rpartition(".")[0]
        return name

    def owners(self, layout: Layout) -> Indices:
        """For each value of a joint output or observation, the place of its set in `labels`."""
        owners = np.empty(layout.size, np.intp)
        for name, place in layout.slices.items():
            owners[place] = self._numbers[self.owner(name)]
        return owners


class PackedProbes:
    """The probes of finite differences, in as few calls as the data sets allow.

    `probes` move each of the `points` along each unknown in turn. Any further ones stay as they
    are. `rows` has the observation of each, and `width` calls can run at once.
    """

    def __init__(
        self, sparsity: Sparsity, probes: Array, rows: Indices, points: Array, width: int
    ) -> None:
        (count, size), self._sparsity = points.shape, sparsity
        # The sets of one call run in turn, so each worker gets a call of its own.
        shares = math.ceil(width / (count * (sparsity.groups.max() + 1)))
        labels = sparsity.groups * shares + sparsity.uses.argmax(axis=0) % shares
        self._groups = np.unique(labels, return_inverse=True)[1]
        self._calls, axes, end = self._groups.max() + 1, np.arange(size), count * size
        joined = points[:, None].repeat(self._calls, axis=1)
        joined[:, self._groups, axes] = probes[:end].reshape(count, size, size)[:, axes, axes]
        self.probes = np.vstack([joined.reshape(-1, size), probes[end:]])
        self.rows = np.concatenate([rows[:end:size].repeat(self._calls), rows[end:]])

    def unpack(self, found: Array, outputs: Array, layout: Layout) -> Array:
        """What the original probes would give, from what these gave and the points' outputs."""
        end = len(outputs) * self._calls
        each = found[:end].reshape(len(outputs), self._calls, -1)[:, self._groups]
        reached = self._sparsity.uses[self._sparsity.owners(layout)].T
        each = np.where(reached | np.isnan(each), each, outputs[:, None])
        return np.vstack([each.reshape(-1, found.shape[1]), found[end:]])


def _grouped(uses: Mask) -> Indices:
    """Each unknown joins the first group that leaves its data sets alone (Curtis et al., 1974)."""
    groups, taken = np.zeros(uses.shape[1], np.intp), np.zeros(uses.shape[::-1], bool)
    for index, sets in enumerate(uses.T):
        groups[index] = np.argmin(taken[:, sets].any(axis=1))
        taken[groups[index], sets] = True
    return groups

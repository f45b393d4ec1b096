"""Terms of a background that could stand in for a wrong state, admitted by forward selection.

Fitted at every state, a few slow waves would take up the misfit of a wrong one and hold the descent
there. So each must show at the best state that was found without it.
"""

import numpy as np

from svpen_core import Ask, Indices, Mask, Restarts, Steps

from .secondary_minima import SecondaryMinima


class DoubtfulTerms:
    """For one search. It does nothing unless a `SeekingBackground` withholds some."""

    def __init__(self, restarts: Restarts, minima: SecondaryMinima | None) -> None:
        """With no `minima`, no descent is made but from the best state."""
        self.restarts, self.search, self.minima = restarts, restarts.search, minima
        backgrounds = self.search.objective.backgrounds
        self.admitted = backgrounds.admitted if backgrounds else None

    def admit(self, rows: Indices, if_failing: bool = False) -> Steps[None]:
        """One at a time, and each only after the other end of a fold has been tried.

        A misfit can hide a term, so `if_failing` lets a fit that fails have one that does not show.
        """
        if self.admitted is None:
            return
        search = self.search
        while len(rows := self._due(rows, if_failing)):
            if self.minima:
                yield from self.minima.search(self.restarts, rows)
                if not len(rows := self._due(rows, if_failing)):
                    break
            self.admitted[rows] += 1
            self.restarts.forget(rows)
            yield Ask(search.points[rows], rows)  # scores the best states anew
            yield from self.restarts.descend(rows, search.points[rows], "first")
            if_failing = False

    def share(self, pilots: Indices, rows: Indices) -> None:
        """Terms that most pilots have earned belong to the instrument, so the others get them."""
        if self.admitted is not None:
            self.admitted[rows] = np.quantile(self.admitted[pilots], 0.5, method="lower")

    def _due(self, rows: Indices, if_failing: bool) -> Indices:
        search = self.search
        if not len(rows := rows[search.active[rows] & (search.errors[rows] < np.inf)]):
            return rows
        due: Mask = search.objective.withholds(search.outputs[rows], rows)
        return rows[due | ~search.passed()[rows] if if_failing else due]

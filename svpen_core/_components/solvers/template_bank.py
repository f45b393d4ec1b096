"""What one part of a model, such as a peak or a wave, adds to the output at many states.

States are drawn until new outputs resemble earlier ones, as in a stochastic template bank (Harry,
Allen and Sathyaprakash, 2009). So a broad bump costs few calls, and a fast wave many.
"""

import numpy as np

from svpen_core import Array, Ask, Indices, Mask, Search, Steps

from .matching_pursuit import gains, new_directions
from .scatter import scatter

# Templates are alike from this correlation on. A bank is full once this share of a round is.
ALIKE, FULL = 0.8, 0.9
# Starts must be less alike than this.
DISTINCT = 0.4
# Each round doubles the bank, from the first number of templates up to the second.
FIRST_TEMPLATES, MAX_TEMPLATES = 16, 512
# Nor may it hold more numbers than this.
MAX_NUMBERS = 2**22
# So many calls are left for each unknown, for the descents from the templates.
SPARE_CALLS = 40


class TemplateBank:
    """The unknowns that are `varied` are scattered, and the others held at `centre`.

    Templates serve any observation, with the unknowns that are `changed` as their state.
    """

    def __init__(self, centre: Array, varied: Mask, changed: Mask, reversible: bool) -> None:
        self.centre, self.varied, self.changed = centre, varied, changed
        self.reversible = reversible
        """The part may take either sign."""
        self.full = False
        self._points: list[Array] = []
        self._outputs: list[Array] = []
        self._drawn = 0

    def __len__(self) -> int:
        return len(self._points)

    def grow(self, search: Search, rows: Indices, jacobian: Array) -> Steps[None]:
        """Run one more round, if these observations can afford it. `jacobian` is the first's."""
        spare = search.budget - search.calls[rows] - SPARE_CALLS * search.space.size
        most = min(MAX_TEMPLATES, MAX_NUMBERS // jacobian.shape[1])
        count = min(max(self._drawn, FIRST_TEMPLATES), most - self._drawn, spare.clip(0).sum())
        if count <= 0:
            return
        points = scatter(search, self.centre, count, crossed=0)
        points = np.where(self.varied, points, self.centre)
        tell = yield Ask(points, np.resize(rows[spare > 0], count), scored=False)
        ran, known = ~np.isnan(tell.outputs[:, 0]), len(self)
        self._points += list(tell.points[ran])
        self._outputs += list(tell.outputs[ran])
        self._drawn += count
        self.full = self._drawn >= most
        if known and ran.any():
            directions = self._directions(search, int(rows[0]), jacobian)
            likeness = np.abs(directions[known:] @ directions[:known].T).max(axis=1)
            self.full |= np.mean((likeness > ALIKE) | ~directions[known:].any(axis=1)) >= FULL

    def starts(
        self, search: Search, row: int, jacobian: Array, least: float, most: int, first: int = 0
    ) -> list[Array]:
        """The best state, with the part replaced by each of the `most` promising distinct ones.

        Templates count from the `first` on, if they could explain `least` variances.
        """
        if first >= len(self):
            return []
        directions = self._directions(search, row, jacobian)[first:]
        promise = gains(search, row, search.outputs[row], directions, self.reversible)
        starts: list[Array] = []
        while len(starts) < most and promise.max() > least:
            chosen = promise.argmax()
            starts.append(np.where(self.changed, self._points[first + chosen], search.points[row]))
            promise[np.abs(directions @ directions[chosen]) > DISTINCT] = 0
        return starts

    def _directions(self, search: Search, row: int, jacobian: Array) -> Array:
        outputs = np.array(self._outputs)
        # What most outputs have in common is the rest of the model.
        return new_directions(search, row, jacobian, outputs - np.median(outputs, axis=0))

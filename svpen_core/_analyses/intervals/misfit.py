"""The residuals whose sum of squares a profile follows, for real or for predicted outputs."""

from collections.abc import Callable

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..._inference.analysis import Context
from ..._numerics.covariance import pseudo_inverse
from ..._numerics.finite_differences import finite_difference_jacobian
from ..._spec.error import Priors
from ..._spec.objective import Objective
from ..uncertainty.custom_errors import is_least_squares
from ..uncertainty.laplace import LaplaceFit
from ..uncertainty.requirements import PARALLEL, violations
from .local_fits import LocalFits

# A requirement that is violated by this share of its own deviation counts as one of the noise.
STRICTNESS = 0.02
# Of differences, as a share of each parameter's deviation with all others held; and its limits.
STEP, SHORTEST_STEP, LONGEST_STEP = 1e-2, 1e-9, 1e-4


class Misfit:
    """Those of the data and of the priors in units of the noise, and steep ones for requirements.

    An error that is no likelihood, such as a robust one, has its minimum elsewhere. Its residuals
    are measured from those of its best state, and `LocalFits.rises` has the right level for them.
    With `as_likelihood`, the noise model alone counts.
    """

    def __init__(self, context: Context, fits: LocalFits, as_likelihood: bool = False) -> None:
        self.context, self.search, self.fits = context, context.search, fits
        fit = context.finding(LaplaceFit)
        assert fit
        self.fit = fit
        objective = self.objective = context.search.objective
        self.requirements = [c for c in objective.effective if c.required]
        soft = [c for c in objective.effective if not (c.required or isinstance(c, Priors))]
        self.other_error = not (
            all(c.fits for c in soft) and is_least_squares(self.search, fits.rows).all()
        )
        self.centred = self.other_error and not as_likelihood
        self.near_requirement: Mask = np.zeros(len(fits.rows), dtype=bool)
        """The linear interval of a requirement's term reaches where it is violated."""
        if self.requirements:
            self._weigh_requirements()

    def jacobians(self, places: Indices) -> Array:
        """Of the output at the best states."""
        known = self.context.jacobians
        assert known
        return np.array([known[row] for row in self.fits.rows[places].tolist()])

    def weigh(self, changes: Array, places: Indices) -> Array:
        """Changes of the whole output, (places, any, outputs), as changes of the residuals."""
        weighted = self.objective.weighted_jacobian(changes, self.fits.rows[places])
        return weighted / self.fits.units[places, None, None]

    def steps(self, places: Indices) -> Array:
        """For finite differences of a function that is exact but for rounding."""
        fits = self.fits
        scale = self.search.space.x_scale(fits.points[places], 1e-3)
        steps = STEP / np.sqrt(fits.hessian[places].diagonal(0, 1, 2) + 1e-300)
        return np.clip(steps, SHORTEST_STEP * scale, LONGEST_STEP * scale)

    def of_data(self, outputs: Array, places: Indices) -> Array:
        rows = self.fits.rows[places]
        residuals = self.objective.weighted(outputs, rows)
        if self.centred:
            residuals = residuals - self.objective.weighted(self.search.outputs[rows], rows)
        return residuals / self.fits.units[places, None]

    def at_best(self, places: Indices) -> Array:
        """`of_data` at the best states."""
        if self.objective.gaussian and not self.centred:
            return self.fit.residuals[places] / self.fits.units[places, None]
        return self.of_data(self.search.outputs[self.fits.rows[places]], places)

    def of_priors(self, points: Array, places: Indices) -> Array:
        if not self.search.space.priors:
            return points[:, :0]
        (residuals,) = self.objective.terms(points, points[:, :0], 0, [Priors()])
        if self.centred:
            best = self.fits.points[places]
            residuals = residuals - self.objective.terms(best, best[:, :0], 0, [Priors()])[0]
        return residuals / self.fits.units[places, None]

    def of_requirements(self, points: Array, outputs: Array, places: Indices) -> Array:
        if not self.requirements:
            return points[:, :0]
        return np.maximum(self.violations(points, outputs, places), 0) * self._weights[places]

    def equalities(self, place: int) -> tuple[Mask, Array]:
        """The terms that make equalities, and the step that undoes a unit of each."""
        fits, slopes = self.fits, self._slopes[place]
        across = np.linalg.norm(fits.equalities[place] @ slopes, axis=0)
        equal = across > PARALLEL * np.linalg.norm(slopes, axis=0)
        slopes = slopes[:, equal] * (weights := self._weights[place, equal])
        along = slopes.T @ fits.covariance(np.array([place]))[0]
        return equal, -weights[:, None] * (pseudo_inverse(along @ slopes) @ along)

    def residuals(self, points: Array, outputs: Array, places: Indices) -> Array:
        """All of them: shape (points, residuals)."""
        required = self.of_requirements(points, outputs, places)
        return np.hstack([self.of_data(outputs, places), self.of_priors(points, places), required])

    def linearised(
        self, points: Array, outputs: Array, jacobian: Array, places: Indices
    ) -> tuple[Array, Array]:
        """The residuals of these runs and their Jacobian, from that of the output."""
        if self.objective.gaussian and not (self.requirements or self.other_error):
            rows, units = self.fits.rows[places], self.fits.units[places, None, None]
            slopes = self.objective.chi_square_jacobian(points, outputs, jacobian, rows)
            return self.residuals(points, outputs, places), slopes / units
        function = self._on_tangent(self.residuals, points, outputs, jacobian, places)
        return finite_difference_jacobian(function, points, self.steps(places))

    @staticmethod
    def _on_tangent(
        function: Callable[[Array, Array, Indices], Array],
        points: Array,
        outputs: Array,
        jacobian: Array,
        places: Indices,
    ) -> Callable[[Array], Array]:
        """`function` of the probes of a finite difference, on the linearised simulator."""

        def of_probes(probes: Array) -> Array:
            moves = probes.reshape(len(points), -1, points.shape[1]) - points[:, None]
            predicted = (outputs[:, None] + moves @ jacobian).reshape(len(probes), -1)
            return function(probes, predicted, places.repeat(moves.shape[1]))

        return of_probes

    def violations(self, points: Array, outputs: Array, places: Indices) -> Array:
        return violations(self.objective, points, outputs, self.fits.rows[places])

    def _weigh_requirements(self) -> None:
        fits, places = self.fits, np.arange(len(self.fits.rows))
        outputs, jacobian = self.search.outputs[fits.rows], self.jacobians(places)
        function = self._on_tangent(self.violations, fits.points, outputs, jacobian, places)
        terms, slopes = finite_difference_jacobian(function, fits.points, self.steps(places))
        spread = np.sqrt(np.abs(np.sum(slopes * (fits.covariance(places) @ slopes), axis=1)))
        self._slopes = slopes
        self._weights = 1 / (STRICTNESS * np.maximum(spread, 1e-3 * np.abs(terms)) + 1e-12)
        self.near_requirement = (terms + fits.quantiles[:, :1] * spread > 0).any(axis=1)


def unobserved(objective: Objective) -> dict[str, slice]:
    """The real named outputs that the data say nothing of directly, and that name no parameter."""
    layout = objective.layout
    observed = np.zeros(layout.size, dtype=bool)
    observed[objective.observed] = True
    taken = {*layout.complex, *objective.space.units}
    return {k: at for k, at in layout.slices.items() if k not in taken and not observed[at].any()}

"""The contract of a noise model: how a measurement scatters around the simulator's output."""

from typing import ClassVar

import numpy as np

from .._base.arrays import Array, Mask
from .._base.exceptions import InputError
from .._base.settings import Settings

NoiseParameters = dict[str, Array]
"""By name, each of shape (1 or observations, 1 or points)."""

# Averages that a model does not give itself are taken over this many draws.
DRAWS = 48
DERIVATIVE_STEP = 1e-4


class NoiseModel(Settings):
    """The noise of one output. Only `log_density` and `draw` have to be written.

    Arrays have the shape (observations, points), and are in the unit of the measurement. Every
    method gets the parameters that `start` names as keywords.
    """

    gaussian: ClassVar[bool] = False
    """Residuals are differences over `deviation`, which is held fixed while a solver searches."""
    needs: ClassVar[str] = "other values"
    """What a message says of data that are not `possible`."""

    @property
    def fitted(self) -> tuple[str, ...]:
        """The parameters that are estimated from the residual. All must be positive."""
        return ()

    @property
    def constant(self) -> bool:
        """Whether `deviation` is the same whatever the prediction."""
        return False

    @property
    def by_output(self) -> bool:
        """Whether it applies to each named output on its own, and not to all points at once."""
        return True

    def start(self, observed: Array, unit: str) -> NoiseParameters:
        """Its parameters: those that are stated, and a first guess of those that are `fitted`."""
        return {}

    def possible(self, observed: Array) -> Mask | bool:
        """Which values it could have given. An observation with any other is refused."""
        return True

    def log_density(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        """The log probability of each observed value, which is greatest where the two agree."""
        raise InputError(f"The noise model {type(self).__name__} needs a `log_density` method.")

    def draw(self, predicted: Array, rng: np.random.Generator, **parameters: Array) -> Array:
        """Values as they might be measured."""
        raise InputError(f"The noise model {type(self).__name__} needs a `draw` method.")

    def residuals(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        """Deviance residuals: their sum of squares is -2 log-likelihood, up to a constant."""
        best = self.log_density(observed, observed, **parameters)
        if np.shape(best) != observed.shape:
            raise InputError(f"{type(self).__name__}.log_density must give a value for each point.")
        deviance = 2 * (best - self.log_density(observed, predicted, **parameters))
        return np.sign(predicted - observed) * np.sqrt(np.maximum(deviance, 0))

    def deviation(self, predicted: Array, **parameters: Array) -> Array:
        """One over the root of the Fisher information: for Gaussian noise, its sd."""
        self.residuals(predicted, predicted, **parameters)  # it checks the form of the density
        rng, total = np.random.default_rng(0), np.zeros(predicted.shape)
        draws = [self.draw(predicted, rng, **parameters) for _ in range(DRAWS)]
        step = DERIVATIVE_STEP * np.abs(draws - predicted).mean(axis=0)
        for drawn in draws:
            up, down = (self.log_density(drawn, predicted + s, **parameters) for s in (step, -step))
            total += ((up - down) / (2 * step)) ** 2
        return np.sqrt((DRAWS - 2) / total)

    def moments(self, predicted: Array, **parameters: Array) -> tuple[Array, Array]:
        """The mean and the variance of each squared residual, if the prediction is right."""
        if self.gaussian:
            return np.ones(predicted.shape), np.full(predicted.shape, 2.0)
        rng = np.random.default_rng(0)
        draws = (self.draw(predicted, rng, **parameters) for _ in range(DRAWS))
        squares = np.array([self.residuals(drawn, predicted, **parameters) for drawn in draws]) ** 2
        return squares.mean(axis=0), squares.var(axis=0, ddof=1)

    def log_prior(self, **parameters: Array) -> Array | float:
        """What is expected of the `fitted` parameters before the data are seen."""
        return 0.0

    def fit(
        self, observed: Array, predicted: Array, valid: Mask, **parameters: Array
    ) -> NoiseParameters:
        """The most likely `fitted` parameters of each observation, from its `valid` points."""
        from scipy.optimize import minimize  # it takes 0.3 s to import

        def cost(logs: Array, row: int, own: NoiseParameters) -> float:
            own = own | dict(zip(self.fitted, np.exp(logs), strict=True))
            densities = self.log_density(observed[[row]], predicted[[row]], **own)[0]
            return -float(np.sum(densities[valid[row]]) + np.sum(self.log_prior(**own)))

        found = []
        for row in range(len(observed)):
            own = {name: value[[row % len(value)]] for name, value in parameters.items()}
            logs = np.log([own[name].item() for name in self.fitted])
            simplex = {"initial_simplex": logs - np.eye(len(logs) + 1, len(logs), -1) / 2}
            found.append(minimize(cost, logs, (row, own), "Nelder-Mead", options=simplex).x)
        return dict(zip(self.fitted, np.exp(found).T[:, :, None], strict=True))

    def correlation(self) -> Array | None:
        """For Gaussian noise whose points are not independent: their correlation matrix."""
        return None

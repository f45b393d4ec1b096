"""The noise formulas of a PEtab problem, as one noise model of all its measurements."""

from collections.abc import Mapping
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from svpen_core import Array, InputError, Mask, NoiseModel

from ._scoring import Scoring
from ._study import Study

# Steps towards the prediction at which a measurement is most likely, if its noise depends on that.
MODE_STEPS = 40
# Of the differences that give the slope of the noise, in units of the noise.
MODE_PROBE = 1e-4


class FormulaNoise(NoiseModel):
    """Noise formulas that read only their own parameters, numbers, and their observable."""

    study: Any
    starts: dict[str, float]
    """Of the parameters that are estimated."""

    needs: ClassVar[str] = "positive values, since the observable is on a logarithmic scale"

    @staticmethod
    def of(study: Study, nominal: bool) -> "FormulaNoise":
        """It starts at the `nominal` values if there are any, and else as wide as the data."""
        _refuse_other_dependence(study)
        names = [name for name in study.unknowns if name in study.names(study.noise.places)]
        first = {name: study.unknowns[name].start(None) for name in names}
        values = np.concatenate([study.with_parameters(first), study.measured])
        if names and not (nominal and all(study.unknowns[name].nominal > 0 for name in names)):
            for rows in study.rows.values():
                values[study.predicted][rows] = study.measured[rows].mean()
            values = Scoring(study, names, simulated=False).fit(values, study.measured)
        starts = {name: float(values[study.places[name]]) for name in names}
        plain = study.distributions.gaussian and not _reads_observable(study)
        return (GaussianNoise if plain else FormulaNoise)(study=study, starts=starts)

    @property
    def fitted(self) -> tuple[str, ...]:
        return tuple(self.starts)

    @property
    def by_output(self) -> bool:
        return False  # observables may share a parameter

    def start(self, observed: Array, unit: str) -> dict[str, Array]:
        return {name: np.array([[value]]) for name, value in self.starts.items()}

    def possible(self, observed: Array) -> Mask:
        return (observed > 0) | ~self.study.distributions.log

    def log_density(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        sigma = self._sigma(predicted, parameters)
        return self.study.distributions.log_density(observed, predicted, sigma)

    def residuals(self, observed: Array, predicted: Array, **parameters: Array) -> Array:
        mode = self._mode(observed, parameters) if self._varies else observed
        deviance = self._deviance(observed, predicted, parameters)
        excess = deviance - self._deviance(observed, mode, parameters)
        return np.sign(predicted - mode) * np.sqrt(np.maximum(excess, 0))

    def deviation(self, predicted: Array, **parameters: Array) -> Array:
        size = np.abs(predicted)
        sigma = np.abs(self._sigma(predicted, parameters))
        return sigma / self.study.distributions.derivative(size, size)

    def moments(self, predicted: Array, **parameters: Array) -> tuple[Array, Array]:
        laplace = np.broadcast_to(self.study.distributions.laplace, predicted.shape)
        return np.where(laplace, 2.0, 1.0), np.where(laplace, 4.0, 2.0)

    def draw(self, predicted: Array, rng: np.random.Generator, **parameters: Array) -> Array:
        return self.study.distributions.draw(predicted, self._sigma(predicted, parameters), rng)

    def log_prior(self, **parameters: Array) -> Array | float:
        total: Array | float = 0.0
        for name, value in parameters.items():
            if prior := self.study.unknowns[name].prior:
                total = total + prior.log_density(value)
        return total

    def fit(
        self, observed: Array, predicted: Array, valid: Mask, **parameters: Array
    ) -> dict[str, Array]:
        scoring = Scoring(self.study, self.fitted, simulated=False)
        rows = zip(
            self._values(predicted, parameters), np.where(valid, observed, np.nan), strict=True
        )
        found = np.array([scoring.fit(values, measured) for values, measured in rows])
        return {name: found[:, [self.study.places[name]]] for name in self.fitted}

    @cached_property
    def _varies(self) -> bool:
        return _reads_observable(self.study)

    def _values(self, predicted: Array, parameters: Mapping[str, Array]) -> Array:
        count = max([len(predicted), *map(len, parameters.values())])
        values = np.empty((count, self.study.predicted.stop))
        values[:, : len(self.study.numbers)] = self.study.numbers
        values[:, self.study.predicted] = predicted
        for name, value in parameters.items():
            values[:, [self.study.places[name]]] = value
        return values

    def _sigma(self, predicted: Array, parameters: Mapping[str, Array]) -> Array:
        return self.study.noise(
            self._values(predicted if self._varies else predicted[:1], parameters)
        )

    def _deviance(
        self, observed: Array, predicted: Array, parameters: Mapping[str, Array]
    ) -> Array:
        distributions, sigma = self.study.distributions, self._sigma(predicted, parameters)
        return distributions.deviance(distributions.difference(observed, predicted) / sigma, sigma)

    def _mode(self, observed: Array, parameters: Mapping[str, Array]) -> Array:
        """The most likely prediction, which a noise that grows with it puts below the measurement.

        With c the slope of sigma along T(y), a normal density is greatest where z = (z^2 - 1) c.
        """
        distributions, mode = self.study.distributions, observed
        for _ in range(MODE_STEPS):
            sigma = self._sigma(mode, parameters)
            probe = MODE_PROBE * sigma
            c = (self._sigma(distributions.moved(mode, probe), parameters) - sigma) / probe
            z = np.where(distributions.laplace, 0, -2 * c / (1 + np.sqrt(1 + 4 * c * c)))
            before, mode = mode, distributions.moved(observed, z * sigma)
            if np.allclose(before, mode, rtol=MODE_PROBE**2, atol=0):
                break
        return mode


class GaussianNoise(FormulaNoise):
    """The same where all noise is normal, on a linear scale, and whatever the prediction."""

    gaussian: ClassVar[bool] = True

    @property
    def constant(self) -> bool:
        # The core takes a constant noise that is estimated for one level at all points.
        first, *others = self.study.noise
        alike = all(part.expression.is_Symbol for part in [first, *others])
        priors = any(unknown.prior for unknown in self.study.unknowns.values())
        return not self.fitted or (alike and len(self.study.noise.places) == 1 and not priors)


def _refuse_other_dependence(study: Study) -> None:
    """A noise model sees the prediction and its own parameters, and nothing else."""
    shared = (study.dynamic | study.names(study.observables.places)) & study.unknowns.keys()
    for observable, formula in zip(study.rows, study.noise, strict=True):
        simulated = (formula.places >= study.predicted.stop).any(axis=1)
        others = [str(symbol) for symbol in compress(formula.symbols, simulated)]
        if others := others or sorted(study.names(set(formula.places.ravel().tolist())) & shared):
            raise InputError(
                f"The noiseFormula of {observable} depends on {others[0]}, which is not supported "
                "in a fit. It may hold numbers, parameters of its own, and the observable."
            )


def _reads_observable(study: Study) -> bool:
    return any(place >= len(study.numbers) for place in study.noise.places)

"""Fits the networks to a data set."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._base.arrays import Array, Indices
from .._base.exceptions import InputError
from .._components.neural import storage
from .._components.neural.adam import Adam, cosine, learning
from .._components.neural.layers import as_tensor, torch_device
from .._components.neural.local_scaling import LocalScaling
from .._components.neural.scaling import (
    Scaling,
    assumed_noise,
    by_components,
    by_range,
    without_linear_terms,
)
from .._components.neural.solver import Svpen
from .._spec.objective import Objective
from .._spec.observations import Observations
from .._spec.problem import Problem
from .dataset import TrainingData
from .settings import TrainingSettings

# Each epoch sees the next of several draws of the noise, as many as fit in this many numbers.
MAX_DRAWS, DRAWN_NUMBERS = 32, 50_000_000
# Long observations are scaled in parts of this size, to spare memory.
NUMBERS_AT_ONCE = 5_000_000
# The share of the samples that is held out for validation, and again for the test.
HELD_OUT = 0.15
# By default an epoch has this many batches, of a size within these limits.
BATCHES, SMALLEST_BATCH, LARGEST_BATCH = 30, 8, 256
# The observation is reduced to this many principal components, or this many for each unknown.
COMPONENTS, COMPONENTS_PER_UNKNOWN = 32, 3
# The learning rate rises over this share of the steps.
WARM_UP = 0.02

Batch = tuple[Sequence[Array], Array]
"""The arguments of a module, and what it should return for them."""


class Trainer:
    """Splits the samples into training, validation and test sets, and scales them."""

    def __init__(
        self,
        problem: Problem,
        settings: TrainingSettings,
        solver: Svpen,
        data: TrainingData,
        rng: np.random.Generator,
        report: Callable[[int, int, str], None],
    ) -> None:
        self.problem, self.settings, self.solver = problem, settings, solver
        self.data, self.rng, self.report = data, rng, report
        count = len(data.points)
        held = round(HELD_OUT * count)
        self.sets = np.split(rng.permutation(count), [count - 2 * held, count - held])
        usual = min(max(len(self.sets[0]) // BATCHES, SMALLEST_BATCH), LARGEST_BATCH)
        self.batch = settings.batch or usual
        wanted = not settings.data if settings.add_noise is None else settings.add_noise
        stated = data.observations(self.sets[0][:1], problem).noise is not None
        self.noise = rng if wanted and stated else None
        self._at_once = max(NUMBERS_AT_ONCE // data.observed.size, 1)
        self.jitter: Array | None = None
        self.scaling = self._scaling()

    def run(self, network: dict[str, Any]) -> tuple[storage.Header, dict[str, Array]]:
        problem, data = self.problem, self.data
        outputs, arrays = self._fit_states()
        arrays |= {f"scaling.{k}": v for k, v in vars(self.scaling).items() if v is not None}
        if problem.axis is not None:
            arrays["data.axis"] = problem.axis
        pretraining = None
        if self.settings.error_estimator:
            pretraining, weights = self._fit_errors()
            arrays |= weights
        lengths = {name: at.stop - at.start for name, at in data.observed.slices.items()}
        header = storage.Header(
            network=network,
            parameters=outputs,
            observed=lengths or {"": data.observed.size},
            axis_unit=problem.axis_unit,
            identity=storage.identity(problem),
            pretraining=pretraining,
        )
        return header, arrays

    def observe(self, rows: Indices) -> Observations:
        return self.data.observations(rows, self.problem, self.noise)

    def _scaling(self) -> Scaling:
        clean = self.data.observations(self.sets[0][: max(self._at_once, 200)], self.problem)
        rows, noise = without_linear_terms(clean.values, self.problem), clean.noise
        if not np.ptp(rows, axis=0).any():
            raise InputError(
                "The observation is the same in every sample: there is nothing to learn."
            )
        named = bool(self.data.observed.slices)
        if self.settings.network.any_length and not named:
            return by_range(rows)
        if noise is None:
            noise = self.jitter = assumed_noise(rows, alike=not named)
        else:
            noise = np.broadcast_to(np.median(noise, axis=0), rows.shape[1])
        most = max(COMPONENTS, COMPONENTS_PER_UNKNOWN * self.problem.space.size)
        return by_components(rows, noise, most)

    def _inputs(self, observations: Observations) -> Array:
        values = observations.values
        if self.jitter is not None:
            values = values + self.jitter * self.rng.standard_normal(values.shape)
        return self.scaling(without_linear_terms(values, self.problem))

    def _draw(self, rows: Indices) -> Array:
        """The inputs for these samples, with fresh noise."""
        parts = np.array_split(rows, ceil(len(rows) / self._at_once))
        return np.vstack([self._inputs(self.observe(part)) for part in parts])

    def _batches(self, count: int) -> list[Indices]:
        return np.array_split(self.rng.permutation(count), ceil(count / self.batch))

    def _fit(
        self,
        name: str,
        module: nn.Module,
        epoch: Callable[[int], Iterator[Batch]],
        validation: Sequence[Batch],
        activation: Callable[[Tensor], Tensor] = lambda values: values,
    ) -> dict[str, Array]:
        """Train the module, and return the weights of the epoch that validates best."""
        epochs, device = self.settings.epochs, torch_device(self.problem.device)
        rate = self.settings.learning_rate or self.settings.network.learning_rate
        steps = epochs * ceil(len(self.sets[0]) / self.batch)
        adam = Adam(module.to(device, torch.float32))

        def loss(batch: Batch) -> Tensor:
            found = activation(module(*(as_tensor(argument, device) for argument in batch[0])))
            return nn.functional.mse_loss(found, as_tensor(batch[1], device).expand_as(found))

        best, lowest, step = None, np.inf, 0
        with learning(len(adam.weights)):
            for index in range(epochs):
                module.train()
                for batch in epoch(index):
                    step += 1
                    share = min(step / (WARM_UP * steps), 1) * cosine(step / (steps + 1))
                    adam.step(adam.gradient(loss(batch)), rate * share)
                module.eval()
                with torch.no_grad():
                    score = float(np.mean([loss(batch).item() for batch in validation]))
                if score < lowest:
                    best, lowest = {k: v.clone() for k, v in module.state_dict().items()}, score
                self.report(
                    index + 1, epochs, f"training {name}, validation error {lowest**0.5:.2g}"
                )
        if best is None:
            raise InputError("The training diverged. Lower [training] learning_rate.")
        return {f"{name.lower()}.{key}": weights.cpu().numpy() for key, weights in best.items()}

    def _fit_states(self) -> tuple[list[storage.Output], dict[str, Array]]:
        space, (training, validation, _) = self.problem.space, self.sets
        states = space.values(self.data.points)
        states[:, space.log] = np.log(states[:, space.log])
        middle, spread = states[training].mean(axis=0), states[training].std(axis=0)
        for name, extent in zip(space.names, np.ptp(states[training], axis=0), strict=True):
            if not extent:
                raise InputError(f"'{name}' is the same in every sample. Vary it, or fix it.")
        targets = (states - middle) / spread
        described = zip(space.names, space.log.tolist(), middle, spread, strict=True)
        outputs = [
            storage.Output(name=name, unit=space.units[name], log=log, middle=centre, spread=size)
            for name, log, centre, size in described
        ]

        draws = [self._draw(training)]
        if self.noise or self.jitter is not None:
            numbers = len(training) * self.data.observed.size
            most = min(MAX_DRAWS, self.settings.epochs, DRAWN_NUMBERS // numbers)
            draws += [self._draw(training) for _ in range(most - 1)]

        def epoch(index: int) -> Iterator[Batch]:
            for rows in self._batches(len(training)):
                yield [draws[index % len(draws)][rows]], targets[training[rows]]

        inputs = self._draw(validation)
        checks = [([inputs[r]], targets[validation[r]]) for r in self._batches(len(validation))]
        module = self.settings.network.module(inputs.shape[1], space.size)
        return outputs, self._fit("G1", module, epoch, checks)

    def _fit_errors(self) -> tuple[storage.Pretraining, dict[str, Array]]:
        """Eq. 19: the state of one sample, the observation of another, and the error between."""
        problem, data, solver = self.problem, self.data, self.solver
        # Every sample meets the model's own requirements.
        components = [c for c in problem.components if c not in problem.requirements]

        def pairs(rows: Indices, observations: Observations) -> tuple[Indices, Array]:
            objective = Objective(problem, observations, lambda: data.layout, components)
            others = self.rng.permutation(rows)
            return others, objective.errors(
                data.points[others], data.outputs[others], np.arange(len(rows))
            )

        training, validation = (self.observe(rows) for rows in self.sets[:2])
        points = data.points[self.sets[0]]
        errors = pairs(self.sets[0], training)[1]
        floor = float(errors.min())
        spread = float(np.median(errors)) - floor or 1.0
        scaling = LocalScaling(points.mean(axis=0), points.std(axis=0), floor, spread)

        def batches(rows: Indices, observations: Observations, inputs: Array) -> Iterator[Batch]:
            others, errors = pairs(rows, observations)
            states = np.arcsinh(scaling.offsets(data.points[others]))
            labels = scaling.labels(errors, solver.ceiling)
            for part in self._batches(len(rows)):
                yield [inputs[part], states[part]], labels[part]

        inputs = self._inputs(training)
        module = self.settings.network.error_module(
            inputs.shape[1], problem.space.size, solver.members
        )
        checks = list(batches(self.sets[1], validation, self._inputs(validation)))
        weights = self._fit(
            "G2",
            module,
            lambda _: batches(self.sets[0], training, inputs),
            checks,
            activation=lambda values: solver.ceiling * values.tanh(),
        )
        saved = storage.Pretraining(members=solver.members, ceiling=solver.ceiling, **vars(scaling))
        return saved, weights

"""Fits the networks to a data set."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.nn import Module

from .._base.arrays import Array, Indices
from .._base.exceptions import InputError
from .._components.neural import storage
from .._components.neural.estimator import Estimator
from .._components.neural.fitting import Batch, fit
from .._components.neural.focus import Focus
from .._components.neural.scaling import (
    Scaling,
    assumed_noise,
    by_components,
    by_range,
    without_linear_terms,
)
from .._components.neural.solver import Svpen
from .._execution.evaluator import Evaluator
from .._spec.objective import Objective
from .._spec.observations import Observations
from .dataset import Dataset
from .settings import TrainingSettings
from .summary import Training

# Each epoch sees the next of several draws of the noise, as many as fit in this many numbers.
MAX_DRAWS, DRAWN_NUMBERS = 32, 50_000_000
# Long observations are scaled in parts of this size, to spare memory.
NUMBERS_AT_ONCE = 5_000_000


class Trainer:
    """Splits the samples 70/15/15 into training, validation and test sets, and scales them."""

    def __init__(
        self,
        evaluator: Evaluator,
        settings: TrainingSettings,
        solver: Svpen,
        data: Dataset,
        rng: np.random.Generator,
        report: Callable[[int, int, str], None],
    ) -> None:
        self.evaluator, self.problem, self.settings = evaluator, evaluator.problem, settings
        self.data, self.rng, self.report = data, rng, report
        self.solver = solver
        count = len(data.points)
        held = round(0.15 * count)
        self.sets = np.split(rng.permutation(count), [count - 2 * held, count - held])
        self.batch = settings.batch or min(max(len(self.sets[0]) // 30, 8), 256)
        wanted = not settings.data if settings.add_noise is None else settings.add_noise
        self.noise = rng if wanted and self.problem.noise is not None else None
        self._at_once = max(NUMBERS_AT_ONCE // data.observed.size, 1)
        self.jitter: Array | None = None
        self.scaling = self._scaling()

    def run(self, network: dict[str, Any]) -> tuple[storage.Header, dict[str, Array]]:
        problem, data = self.problem, self.data
        outputs, weights = self._fit_states()
        arrays = {f"g1.{name}": array for name, array in weights.items()}
        arrays |= {f"scaling.{k}": v for k, v in vars(self.scaling).items() if v is not None}
        if problem.axis is not None:
            arrays["data.axis"] = problem.axis
        pretraining = None
        if self.settings.error_estimator:
            pretraining, weights = self._fit_errors()
            arrays |= {f"g2.{name}": array for name, array in weights.items()}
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

    def tested(self, path: Path) -> Training:
        """Try the file, as `svpen solve` will read it, on the samples that took no part."""
        space, test = self.problem.space, self._observe(self.sets[2])
        estimator = Estimator(path, self.problem)
        truths = space.values(self.data.points[self.sets[2]])
        return Training(
            path=path,
            problem=self.problem,
            sizes=tuple(map(len, self.sets)),
            calls=self.evaluator.calls,
            dropped=dict(self.data.dropped),
            noisy=self.noise is not None,
            truths=truths,
            guesses=estimator.states(test.values, test.slices),
        )

    def _observe(self, rows: Indices) -> Observations:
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
        return by_components(rows, noise, max(32, 3 * self.problem.space.size))

    def _inputs(self, observations: Observations) -> Array:
        values = observations.values
        if self.jitter is not None:
            values = values + self.jitter * self.rng.standard_normal(values.shape)
        return self.scaling(without_linear_terms(values, self.problem))

    def _draw(self, rows: Indices) -> Array:
        """The inputs for these samples, with fresh noise."""
        parts = np.array_split(rows, -(-len(rows) // self._at_once))
        return np.vstack([self._inputs(self._observe(part)) for part in parts])

    def _batches(self, count: int) -> list[Indices]:
        return np.array_split(self.rng.permutation(count), -(-count // self.batch))

    def _fit(
        self,
        module: Module,
        epoch: Callable[[int], Iterator[Batch]],
        validation: Sequence[Batch],
        what: str,
        **more: Any,
    ) -> dict[str, Array]:
        settings = self.settings
        return fit(
            module, epoch, validation, epochs=settings.epochs,
            steps=settings.epochs * -(-len(self.sets[0]) // self.batch),
            rate=settings.learning_rate or settings.network.learning_rate,
            device=self.problem.device,
            report=lambda done, loss: self.report(
                done, settings.epochs, f"training {what}, validation error {loss:.2g}"
            ),
            **more,
        )  # fmt: skip

    def _fit_states(self) -> tuple[list[storage.Output], dict[str, Array]]:
        space, (training, validation, _) = self.problem.space, self.sets
        states = space.values(self.data.points)
        states[:, space.log] = np.log(states[:, space.log])
        middle, spread = states[training].mean(axis=0), states[training].std(axis=0)
        if constant := [
            n for n, s in zip(space.names, np.ptp(states[training], 0), strict=True) if not s
        ]:
            raise InputError(f"'{constant[0]}' is the same in every sample. Vary it, or fix it.")
        targets = (states - middle) / spread
        outputs = [
            storage.Output(name=name, unit=space.units[name], log=log, middle=centre, spread=size)
            for name, log, centre, size in zip(
                space.names, space.log.tolist(), middle, spread, strict=True
            )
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
        return outputs, self._fit(module, epoch, checks, "G1")

    def _fit_errors(self) -> tuple[storage.Pretraining, dict[str, Array]]:
        """Eq. 19: the state of one sample, the observation of another, and the error between."""
        problem, data, rng = self.problem, self.data, self.rng
        # Every sample meets the model's own requirements.
        components = [c for c in problem.components if c not in problem.requirements]
        solver = self.solver

        def pairs(rows: Indices, observations: Observations) -> tuple[Indices, Array]:
            objective = Objective(problem, observations, self.evaluator.layout, components)
            others = rng.permutation(rows)
            return others, objective.errors(
                data.points[others], data.outputs[others], np.arange(len(rows))
            )

        training, validation = (self._observe(rows) for rows in self.sets[:2])
        points = data.points[self.sets[0]]
        errors = pairs(self.sets[0], training)[1]
        floor = float(errors.min())
        focus = Focus(
            points.mean(axis=0), points.std(axis=0), floor, float(np.median(errors)) - floor or 1.0
        )

        def batches(rows: Indices, observations: Observations, inputs: Array) -> Iterator[Batch]:
            others, errors = pairs(rows, observations)
            states = np.arcsinh(focus.offsets(data.points[others]))
            labels = focus.labels(errors, solver.ceiling)
            for part in self._batches(len(rows)):
                yield [inputs[part], states[part]], labels[part]

        inputs = self._inputs(training)
        module = self.settings.network.error_module(
            inputs.shape[1], problem.space.size, solver.members
        )
        weights = self._fit(
            module, lambda _: batches(self.sets[0], training, inputs),
            list(batches(self.sets[1], validation, self._inputs(validation))), "G2",
            output=lambda values: solver.ceiling * values.tanh(),
        )  # fmt: skip
        saved = storage.Pretraining(
            members=solver.members, ceiling=solver.ceiling, centre=focus.centre.tolist(),
            radius=focus.radius.tolist(), floor=focus.floor, spread=focus.spread,
        )  # fmt: skip
        return saved, weights

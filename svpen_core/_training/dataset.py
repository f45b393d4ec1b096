"""The states and observations that an estimator learns from, and their simulation."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._base.exceptions import InputError, unknown_name
from .._base.layout import Layout
from .._execution.evaluator import Evaluator
from .._io.tables.table import MAX_NUMBERS
from .._spec.conversion import converted
from .._spec.likelihood import Likelihood
from .._spec.objective import Objective
from .._spec.observations import NOTHING, Observations
from .._spec.problem import Problem

# Calls in a round. The first are few, so that a broken simulator is soon found out.
FIRST_ROUND, LARGEST_ROUND = 16, 256
# In a domain where most runs fail, a few dozen failures in a row can happen by chance.
MAX_CONSECUTIVE_FAILURES = 200
# A search leaves many calls closer together than this. Only one is kept, or the test set would
# repeat the training set.
DECIMALS = 3


@dataclass
class TrainingData:
    points: Array
    """Scaled, (samples, unknowns)."""
    outputs: Array
    """What the model returns there, or the observed part of it."""
    layout: Layout
    observed: Layout
    """The form of an observation."""
    dropped: Counter[str] = field(default_factory=Counter)
    """How many other samples were left out, by reason."""

    def keep(self, sound: Mask, reason: str) -> None:
        """Only the samples whose row of `sound` is true throughout."""
        if not (rows := sound.all(axis=1)).all():
            self.dropped[reason] += int(np.count_nonzero(~rows))
            self.points, self.outputs = self.points[rows], self.outputs[rows]

    def observations(
        self, rows: Indices, problem: Problem, rng: np.random.Generator | None = None
    ) -> Observations:
        """These samples as a solver would get them. With `rng`, the problem's noise is added."""
        parts = [self.outputs[rows, self.layout.slices[name]] for name in self.observed.slices]
        values = np.hstack(parts) if parts else self.outputs[rows]
        if problem.noise is None:
            return Observations(values, self.observed)
        noise = _typical(problem.noise)
        with np.errstate(all="ignore"):
            measured = problem.model.to_measured(values)
            likelihood = Likelihood.of(noise, measured, self.observed, problem.units)
            if all(segment.model.fitted for segment in likelihood.segments):
                return Observations(values, self.observed)
            drawn = measured if rng is None else likelihood.draw(rng)
            may_drop = likelihood.gaussian and likelihood.stated
            noisy, sd = converted(problem.model, drawn, likelihood.first_sd(), may_drop)
        return Observations(np.where(np.isfinite(noisy), noisy, values), self.observed, sd)


def _typical(noise: Any) -> Any:
    """The noise of each of the problem's own observations, and their gaps, belong to no sample."""
    if isinstance(noise, Mapping):
        return {k: v if str(k).lower() == "covariance" else _typical(v) for k, v in noise.items()}
    if type(noise) is np.ndarray and noise.dtype.kind == "f":
        noise = np.where(np.isnan(noise), np.nanmedian(noise), noise)
    return np.median(noise, axis=0) if np.ndim(noise) == 2 else noise


def simulated(
    evaluator: Evaluator,
    count: int,
    names: Sequence[str],
    rng: np.random.Generator,
    report: Callable[[int], None],
) -> TrainingData:
    """A Latin hypercube of `count` states, after whatever the evaluator's journal holds."""
    problem = evaluator.problem
    _check_size(count, problem.space.size)
    old_points, old_outputs = evaluator.memory.earlier()
    points, rounds, done = problem.space.sample(count, rng), [], 0
    while done < count:
        size = max(min(done, LARGEST_ROUND), FIRST_ROUND, 4 * evaluator.width)
        rounds.append(evaluator.evaluate(points[done : done + size]).outputs)
        done += len(rounds[-1])
        _check_size(count, rounds[-1].shape[1])
        hopeless = evaluator.failures_in_a_row > MAX_CONSECUTIVE_FAILURES
        if evaluator.keeps_failing and (hopeless or not evaluator.memory.layout):
            break
        report(done)
    evaluator.require_form()
    layout = evaluator.memory.layout
    if done < count or (count and layout is None):
        evaluator.memory.forget_failures()
        raise InputError(
            "The simulator keeps failing. Mend it, or narrow the bounds to where it runs. "
            + evaluator.last_failure
        )
    if layout is None:
        raise InputError("The journal holds no call of this model within these bounds.")

    both = np.vstack([points, old_points]).round(DECIMALS)
    firsts = np.unique(both, axis=0, return_index=True)[1]
    old = np.sort(firsts[firsts >= count]) - count
    outputs = np.empty((count + len(old), layout.size))
    rounds.append(old_outputs[old])
    end = len(outputs)
    while rounds:
        # Rounds before the first success have no output to tell the width by.
        block = rounds.pop()
        outputs[end - len(block) : end] = block if block.shape[1] == layout.size else np.nan
        end -= len(block)
    data = TrainingData(np.vstack([points, old_points[old]]), outputs, layout, _part(layout, names))
    data.keep(np.isfinite(data.outputs), "the simulator failed")
    if problem.requirements and len(data.points):
        objective = Objective(problem, NOTHING, evaluator.layout, problem.requirements)
        parts = objective.parts(data.points, data.outputs)
        data.keep(parts <= 0, "the state is not possible")
    return data


def _check_size(count: int, values: int) -> None:
    if count * values > MAX_NUMBERS:
        raise InputError(
            f"{count:,} samples of {values:,} values are more than the limit of "
            f"{MAX_NUMBERS:,} numbers. Lower --samples, or narrow the data with windows."
        )


def _part(layout: Layout, names: Sequence[str]) -> Layout:
    """The layout of these named outputs alone, or of all."""
    if not names:
        return layout
    for name in names:
        if name not in layout.slices:
            raise unknown_name("output", name, layout.slices)
    return named_layout(
        {name: layout.slices[name].stop - layout.slices[name].start for name in names}
    )


def named_layout(lengths: dict[str, int]) -> Layout:
    slices, end = {}, 0
    for name, length in lengths.items():
        slices[name] = slice(end, end := end + length)
    return Layout((end,), slices)

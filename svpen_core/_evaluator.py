"""The only place that calls a simulator: it counts, remembers and survives failed runs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._archive import Archive
from ._arrays import Array, Mask
from ._exceptions import InputError
from ._layout import Layout, flatten, numbers

if TYPE_CHECKING:
    from ._problem import Problem


@dataclass
class Runs:
    """What the simulator gave at some points."""

    outputs: Array
    """Shape (points, outputs). The row of a failed call is all NaN."""
    slopes: Array | None
    """Shape (points, unknowns, outputs), along scaled coordinates, if they were asked for."""
    paid: Mask
    """Which points cost a call; the others were remembered."""


class Evaluator:
    """Runs a problem's model at scaled points."""

    def __init__(self, problem: "Problem") -> None:
        self.problem = problem
        self.archive = Archive(problem.space.size)
        self.width = 1
        """How many calls can run at once."""
        self.calls = 0
        self.failures_in_a_row = 0
        self.last_failure = ""
        self.layout: Layout | None = None
        """The form of the output, once a call has shown it."""
        self._expected: Layout | None = None

    def expect(self, layout: Layout) -> None:
        """Insist that the output can be compared with plain observations of this shape."""
        self._expected = layout
        if self.layout:
            self._check_against_observation(self.layout)

    def evaluate(self, points: Array, slopes: bool = False) -> Runs:
        """The outputs at `points`, which must lie inside the bounds. No point is paid for twice."""
        keys = [point.tobytes() for point in points]
        known: dict[bytes, Array | None] = {}
        paid = np.zeros(len(points), dtype=bool)
        for index, key in enumerate(keys):
            if key not in known:
                known[key] = None if slopes else self.archive.recall(key)
                paid[index] = known[key] is None
        new = points[paid]
        outputs, found = self._run(new, slopes)
        fresh = outputs
        if len(new) < len(points):
            place = {keys[index]: row for row, index in enumerate(np.flatnonzero(paid))}
            outputs = np.empty((len(points), fresh.shape[1]))
            for index, key in enumerate(keys):
                outputs[index] = fresh[place[key]] if key in place else known[key]
            found = found if found is None else found[[place[key] for key in keys]]
        self.archive.add(new, fresh)
        return Runs(outputs, found, paid)

    def _run(self, points: Array, slopes: bool) -> tuple[Array, Array | None]:
        space, model = self.problem.space, self.problem.model
        states = space.states(points)
        with np.errstate(all="ignore"):
            answers = self._together(states, slopes) if model.batched and len(states) else None
            if answers is None:
                answers = self._in_turn(states, slopes)
        outputs, found = answers
        self.calls += len(points)
        good = np.isfinite(outputs).all(axis=1)
        if found is not None:
            good &= np.isfinite(found).all(axis=(1, 2))
            found = found * space.stretch(points)[:, :, None]
        if good.all():
            self.failures_in_a_row *= not len(points)
        else:
            outputs[~good] = np.nan
            self.failures_in_a_row = 0 if good.any() else self.failures_in_a_row + len(points)
            self.last_failure = self.last_failure or "It returned NaN or infinity."
        return outputs, found

    def _call(self, state: dict[str, Any], slopes: bool) -> tuple[Any, Any]:
        model = self.problem.model
        if slopes:
            return model.derivatives(self.problem.space.names, **state)
        return model.simulate(**state), None

    def _together(self, states: Array, slopes: bool) -> tuple[Array, Array | None] | None:
        """One call of a batched model, or None if it raised and the states must be tried singly."""
        space, count = self.problem.space, len(states)
        state = {name: np.full(count, float(value)) for name, value in space.fixed.items()}
        state.update(zip(space.names, states.T.copy(), strict=True))
        try:
            output, found = self._call(state, slopes)
        except InputError:
            raise
        except Exception as error:
            self._note(error, states[0])
            return None
        named = isinstance(output, dict)
        parts = {
            k: numbers(v, "The output") for k, v in (output if named else {"": output}).items()
        }
        if any(part.shape[:1] != (count,) for part in parts.values()):
            raise InputError(f"A batched model must return a row for each of its {count} states.")
        self._adopt({name: part[0] for name, part in parts.items()} if named else parts[""][0])
        names = self.layout.slices if self.layout and named else parts
        outputs = np.hstack([parts[name].reshape(count, -1) for name in names])
        return outputs, self._shaped(found, count) if slopes else None

    def _in_turn(self, states: Array, slopes: bool) -> tuple[Array, Array | None]:
        space = self.problem.space
        answers: dict[int, tuple[Array, Any]] = {}
        for row, values in enumerate(states.tolist()):
            if self.problem.model.batched:
                single = self._together(states[row : row + 1], slopes) if len(states) > 1 else None
                if single:
                    answers[row] = single
                continue
            try:
                state = dict(zip(space.names, values, strict=True), **space.fixed)
                output, found = self._call(state, slopes)
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                self._note(error, states[row])
            else:
                if np.ndim(output) == 0 and isinstance(output, float) and np.isnan(output):
                    continue
                answers[row] = self._adopt(output).copy(), found
        width = (self.layout or self._expected or Layout((1,))).size
        outputs = np.full((len(states), width), np.nan)
        gradients = np.full((len(states), space.size, width), np.nan) if slopes else None
        for row, (vector, found) in answers.items():
            outputs[row] = vector
            if gradients is not None:
                gradients[row] = self._shaped(found, 1)
        return outputs, gradients

    def _shaped(self, found: Any, count: int) -> Array:
        assert self.layout
        slopes = numbers(found, "The derivatives")
        shape = (self.problem.space.size, self.layout.size)
        if slopes.shape not in (shape, (count, *shape)):
            raise InputError(
                f"The derivatives have shape {slopes.shape}, but should end in {shape}."
            )
        return slopes.reshape(count, *shape)

    def _adopt(self, output: Any) -> Array:
        """The output as a vector, once its form is known to be the usual one."""
        vector, layout = flatten(output, "The simulator's output", self.layout)
        if self.layout is None:
            self._check_against_observation(layout)
            self.layout = layout
        elif layout != self.layout:
            raise InputError(
                f"The simulator returned {layout}, but earlier {self.layout}. "
                "Its output must have the same shape at every state."
            )
        return vector

    def _check_against_observation(self, layout: Layout) -> None:
        expected = self._expected
        if expected and layout.shape != expected.shape:
            flat = 1 in (len(layout.shape), len(expected.shape))
            if not (flat and layout.size == expected.size):
                raise InputError(
                    f"The simulator returns {layout}, but the observation has {expected}. "
                    "Return one value for each observed point."
                )

    def _note(self, error: BaseException, values: Array) -> None:
        pairs = zip(self.problem.space.names, values, strict=True)
        state = ", ".join(f"{name} = {value:.6g}" for name, value in pairs)
        self.last_failure = f"At {state} it raised {type(error).__name__}: {error}"

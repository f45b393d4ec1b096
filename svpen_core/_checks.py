"""The promises that a forward model must keep, for `svpen check` and for plugins' own tests."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ._base.arrays import Array
from ._base.exceptions import InputError, unknown_name
from ._base.registry import CORE, KINDS, registry
from ._execution.batch import Batch, disagreement, mismatch, rounding_error
from ._execution.calling import describe_state
from ._execution.evaluator import Evaluator
from ._execution.identity import fingerprint
from ._io.problem_file.document import ProblemFile, file_of
from ._spec.problem import Problem

STATES = 8
# Central differences are tried with these shares of the range: single precision needs wide ones.
STEPS = (1e-3, 1e-5)
DERIVATIVE_TOLERANCE = 0.01


class Trial:
    """A problem, and its model's outputs at the start and at states spread over the bounds."""

    def __init__(self, subject: Problem | str | Path, overrides: Mapping[str, Any]) -> None:
        self.subject, self.overrides = subject, overrides

    @cached_property
    def problem(self) -> Problem:
        found = self.subject
        problem = found if isinstance(found, Problem) else _problem_for(str(found), self.overrides)
        self.fingerprints = _fingerprints(problem)
        return problem

    @cached_property
    def points(self) -> Array:
        space = self.problem.space
        return np.vstack([space.start, space.sample(STATES - 1, np.random.default_rng(0))])

    @cached_property
    def first(self) -> Batch:
        return self.run(self.problem.space.states(self.points))

    @cached_property
    def good(self) -> list[int]:
        rows = [row for row in range(STATES) if row not in self.first.failures]
        require(bool(rows), "No call succeeded, so this cannot be tested.")
        return rows

    def run(self, states: Array, jacobian: bool = False) -> Batch:
        return Evaluator(self.problem).try_out(Batch(states, jacobian))

    def compare(self, row: int, outputs: Array | None, how: str) -> None:
        """Require these outputs to be those that the first run gave in this row."""
        first, state = self.first, describe_state(self.problem, self.first.states[row])
        assert first.outputs is not None and first.layout
        if outputs is None or outputs.size != first.layout.size or np.isnan(outputs).any():
            raise AssertionError(f"At {state} it fails {how}.")
        if self.problem.model.repeatable:
            gap = disagreement(first.outputs[row], outputs.ravel(), first.layout)
            require(
                gap <= rounding_error(self.problem.model),
                f"At {state} the output differs by {gap:.2g} of its peak {how}.",
            )


@dataclass(frozen=True)
class Check:
    """One promise. Calling it returns a remark, or raises `AssertionError` if it is broken."""

    name: str
    promise: Callable[[Trial], str]
    trial: Trial

    def __call__(self) -> str:
        return self.promise(self.trial)

    def __str__(self) -> str:
        return self.name


def model_checks(
    subject: Problem | str | Path, overrides: Mapping[str, Any] | None = None
) -> list[Check]:
    """The checks of `svpen check`.

    For pytest: `@pytest.mark.parametrize("check", model_checks("my-model"), ids=str)`, and call
    `check()` in the test. Nothing runs until then.

    Parameters
    ----------
    subject
        A problem, a problem file, or the name of a model or an example.
    overrides
        Dotted keys of the problem file, as in `Problem.from_file`.
    """
    trial = Trial(subject, overrides or {})
    return [Check(name, promise, trial) for name, promise in PROMISES.items()]


def require(kept: bool, message: str) -> None:
    if not kept:
        raise AssertionError(message)


def _entries_load(trial: Trial) -> str:
    file = file_of(trial.problem)
    name = file and file.document.model.get("use")
    plugin = registry().find("models", name)[0] if name else CORE
    if plugin == CORE:
        return "no plugin"
    owned = [
        (kind, n) for kind in KINDS for n, by in registry().claims[kind].items() if plugin in by
    ]
    for kind, name in owned:
        try:
            registry().load(kind, f"{plugin}:{name}")
        except InputError as error:
            raise AssertionError(str(error)) from None
    return f"{len(owned)} of {plugin}"


def _shape(trial: Trial) -> str:
    first, problem = trial.first, trial.problem
    for kind, message in first.failures.values():
        require(kind != "misshapen", message)
    assert trial.good and first.layout
    if problem.source.has_data:
        fault = mismatch(first.layout, problem.observe().layout)
        require(not fault, fault)
    return f"{len(first.layout.slices)} named outputs" if first.layout.slices else str(first.layout)


def _finite(trial: Trial) -> str:
    failed = [message for kind, message in trial.first.failures.values() if kind != "misshapen"]
    require(
        not failed,
        f"{len(failed)} of {STATES} calls failed. {''.join(failed[:1])} A search survives that, "
        "but wastes calls: mend the model, or narrow the bounds.",
    )
    return f"at {STATES} states"


def _inputs_untouched(trial: Trial) -> str:
    problem, states = trial.problem, trial.first.states[trial.good]
    if problem.model.batched:
        given = dict(zip(problem.space.names, states.T, strict=True))
        given |= {name: np.full(len(states), float(v)) for name, v in problem.space.fixed.items()}
        given = problem.space.arguments(given)
        passed = {name: values.copy() for name, values in given.items()}
        with np.errstate(all="ignore"):
            problem.model.simulate(**passed)
        for name, values in given.items():
            require(np.array_equal(values, passed[name]), f"It writes to the array '{name}'.")
    for name, now in _fingerprints(problem).items():
        require(now == trial.fingerprints[name], f"It changes its {name}. Work on a copy.")
    return ""


def _repeatable(trial: Trial) -> str:
    if not trial.problem.model.repeatable:
        return "declared noisy"
    # The other order shows a model that remembers its last call.
    rows = trial.good[::-1]
    again = trial.run(trial.first.states[rows]).outputs
    how = "when it is run again. Seed its random numbers and keep no state, or declare it noisy"
    for at, row in enumerate(rows):
        trial.compare(row, None if again is None else again[at], how)
    return ""


def _in_a_worker(trial: Trial) -> str:
    evaluator, row = Evaluator(trial.problem, workers=1), trial.good[0]
    try:
        outputs = evaluator.evaluate(trial.points[row][None]).outputs
    except InputError as error:
        raise AssertionError(str(error)) from None
    require(not evaluator.last_failure, evaluator.last_failure)
    trial.compare(row, outputs, "in a worker process")
    return ""


def _batch_equals_single(trial: Trial) -> str:
    if not trial.problem.model.batched:
        return "not batched"
    for row in trial.good:
        trial.compare(row, trial.run(trial.first.states[[row]]).outputs, "when it runs alone")
    return ""


def _derivatives(trial: Trial) -> str:
    problem, space = trial.problem, trial.problem.space
    if not problem.model.differentiable:
        return "none declared"
    worst = 0.0
    for row in trial.good[-2:]:
        declared = trial.run(trial.first.states[[row]], jacobian=True)
        require(not declared.failures, "".join(told.message for told in declared.failures.values()))
        trial.compare(row, declared.outputs, "when it comes from `derivatives`")
        assert declared.jacobian is not None
        for axis, name in enumerate(space.names):
            gap = min(_derivative_errors(trial, row, axis, declared.jacobian[0, axis]), default=0.0)
            require(
                gap <= DERIVATIVE_TOLERANCE,
                f"At {describe_state(problem, declared.states[0])} the derivative along '{name}' "
                f"differs from a central difference by {gap:.2g} of its peak.",
            )
            worst = max(worst, gap)
    return f"within {worst:.1g} of central differences"


def _derivative_errors(trial: Trial, row: int, axis: int, declared: Array) -> Iterator[float]:
    space = trial.problem.space
    for step in STEPS:
        move = step * np.eye(space.size)[axis]
        ends = trial.run(space.states(trial.points[row] + np.array([-move, move])))
        if ends.outputs is not None and ends.layout and not ends.failures:
            change = ends.outputs[1] - ends.outputs[0]
            predicted = declared * (ends.states[1, axis] - ends.states[0, axis])
            parts = ends.layout.slices.values() or [slice(None)]
            # A change within the output's rounding says nothing, so that much is allowed.
            floor = max(trial.problem.model.precision, 1e-13) / DERIVATIVE_TOLERANCE
            errors, rounding = np.abs(change - predicted), floor * np.abs(ends.outputs) + 1e-300
            yield max(
                errors[part].max() / (np.abs(change[part]).max() + rounding[:, part].max())
                for part in parts
            )


PROMISES = {
    "entries-load": _entries_load,
    "output-shape": _shape,
    "finite-values": _finite,
    "inputs-untouched": _inputs_untouched,
    "repeatable": _repeatable,
    "usable-in-a-worker": _in_a_worker,
    "batch-equals-single": _batch_equals_single,
    "derivatives": _derivatives,
}


def _fingerprints(problem: Problem) -> dict[str, str]:
    """Fingerprints of what the model is handed, and must leave as it is."""
    names = [name for name in type(problem.model).model_fields if name not in ("target", "parts")]
    settings = {f"setting '{name}'": fingerprint(getattr(problem.model, name)) for name in names}
    return {"axis": fingerprint(problem.axis), **settings}


def _problem_for(name: str, overrides: Mapping[str, Any]) -> Problem:
    """A model is tried on an example of its plugin's: one that uses it, or else one that can."""
    claims, bare = registry().claims, name.rpartition(":")[2].lower()
    if bare not in claims["models"]:
        path = registry().load("examples", name) if bare in claims["examples"] else Path(name)
        if not path.exists():
            known = [*claims["models"], *claims["examples"]]
            raise unknown_name("model, example or file", name, known)
        return Problem.from_file(path / "problem.toml" if path.is_dir() else path, overrides)
    plugin, entry = registry().find("models", name)
    registry().load("models", name)
    examples = [f"{plugin}:{example}" for example, by in claims["examples"].items() if plugin in by]
    paths = [registry().load("examples", example) / "problem.toml" for example in examples]
    own = [path for path in paths if ProblemFile(path, {}).document.model.get("use") == entry.name]
    if any(key.startswith("parameters") for key in overrides):
        own, paths = [None, *own[:1]], []  # what is set may be a whole problem
    faults = []
    for path in own or paths:
        try:
            return Problem.from_file(path, {"model.use": name, **overrides})
        except InputError as error:
            faults.append(str(error))
    raise InputError(
        " ".join(faults[-1:])
        or f"No example says how to run '{name}'. Give a problem file that uses it, or its "
        'bounds: --set "parameters.NAME=[LOW, HIGH]".'
    )

"""Runs a model at some states, here or in a worker, and turns whatever goes wrong into data."""

import errno
import math
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.exceptions import InputError
from .._base.layout import Layout, flatten, numbers, side_by_side
from .._base.units import in_unit, split_quantity
from .opened import Opened, watch_files

if TYPE_CHECKING:
    from .._spec.model import ForwardModel
    from .._spec.problem import Problem

Kind = Literal["failed", "misshapen", "timeout", "crash", "transient"]
"""A transient failure is the machine's fault and not the state's, so it is never journalled."""

# Sums differ by this much with the number of threads, and single precision with the batch.
ROUNDING, BATCH_ROUNDING = 1e-11, 1e-5
_SHORTAGES = {errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EAGAIN, errno.EMFILE}
_FLOAT = np.dtype(float)


class Failure(NamedTuple):
    kind: Kind
    message: str


class CallFailed(Exception):
    """Raised by a simulator for a failed call whose message is complete as it stands.

    Parameters
    ----------
    message
        What happened, to follow "At rate = 2 ...", such as "it wrote no table."
    kind
        "transient" if the machine is at fault and not the state, so that no journal keeps it.
    """

    def __init__(self, message: str, kind: Kind = "failed") -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(slots=True)
class Batch:
    """Calls that run together: first what is asked, then what came of it."""

    states: Array
    """In the model's units, shape (calls, unknowns)."""
    with_jacobian: bool = False
    layout: Layout | None = None
    """The form that outputs must have, if an earlier one has shown it."""
    observed: Layout | None = None
    failed_folder: Path | None = None
    """Where a failed call may leave its files."""
    opened: Opened | None = None
    """If it is given, the files that the calls open are added."""
    fixed: Mapping[str, float] | None = None
    """Other values for some of the fixed parameters."""
    known: Array | None = None
    """In a joint fit: the outputs of the data sets that need not run, and NaN for the others."""

    outputs: Array | None = None
    """None if no call succeeded. The row of a failed call is all NaN."""
    jacobian: Array | None = None
    failures: dict[int, Failure] = field(default_factory=dict)
    rounding: float = math.inf
    """The least relative rounding error of these outputs, if they were read from text."""
    seconds: float = 0.0
    worker: str = ""
    """Who ran these calls, if others ran beside them."""
    began: float = 0.0
    """When, by that worker's clock."""
    model: Any = None
    """While it runs: the model whose output `misfit` judges, which may hold others."""

    def misfit(self, layout: Layout) -> str:
        """Why an output of this form cannot be used, or "" if it can."""
        if self.layout and layout != self.layout:
            return (
                f"The simulator returned {layout}, but earlier {self.layout}. "
                "Its output must have the same shape at every state."
            )
        return mismatch(layout, self.observed)

    def room(self, layout: Layout) -> Array:
        """The outputs, made on first use."""
        if self.outputs is None:
            self.layout = layout
            self.outputs = np.empty((len(self.states), layout.size))
            self.outputs.fill(np.nan)
            if self.with_jacobian:
                self.jacobian = np.empty((*self.states.shape, layout.size))
        return self.outputs

    def take(self, rows: Any, part: "Batch", source: Any = slice(None)) -> None:
        """Copy the `source` rows of `part` to `rows`."""
        # Parts that ran side by side had no earlier output to agree with.
        if part.layout and part.outputs is not None and (fault := self.misfit(part.layout)):
            self.failures.update(dict.fromkeys(rows, Failure("misshapen", fault)))
            return
        if part.outputs is not None and part.layout:
            self.room(part.layout)[rows] = part.outputs[source]
            if self.jacobian is not None and part.jacobian is not None:
                self.jacobian[rows] = part.jacobian[source]
        if part.failures:
            pairs = zip(np.arange(len(part.states))[source].tolist(), rows, strict=True)
            self.failures.update({to: part.failures[at] for at, to in pairs if at in part.failures})
        self.rounding = min(self.rounding, part.rounding)
        self.seconds += part.seconds

    def ask(self, rows: Any) -> "Batch":
        """Some of these states, not yet run."""
        opened: Opened | None = None if self.opened is None else {}
        form = self.layout, self.observed
        known = None if self.known is None else self.known[rows]
        shared = self.with_jacobian, *form, self.failed_folder, opened, self.fixed
        return Batch(self.states[rows], *shared, known)


running: ContextVar[Batch] = ContextVar("running")
"""The batch that the present call belongs to."""


class Call:
    """What a simulator may know of the call that it is in, and tell about it."""

    def __init__(self) -> None:
        self._batch = running.get(Batch(np.empty((0, 0))))

    @property
    def failed_folder(self) -> Path | None:
        """Where a failed call may leave its files, if the run has an output folder."""
        return self._batch.failed_folder

    def check(self, model: "ForwardModel", output: Any) -> None:
        """Raise `CallFailed` now if this output of `model` would be refused once it is returned.

        Parameters
        ----------
        model
            The model that is about to return it.
        output
            An array, or named numbers and arrays.
        """
        vector, layout = flatten(output, "The output")
        if not np.isfinite(vector).all():
            raise CallFailed("its output holds NaN, infinity or text in place of a number.")
        if self._batch.model is model and (fault := self._batch.misfit(layout)):
            raise CallFailed(fault, "misshapen")

    def rounded_to(self, precision: float) -> None:
        """Say that the output has this relative rounding error, as from the digits of a text.

        Parameters
        ----------
        precision
            The last digit's worth, as a share of the largest value.
        """
        self._batch.rounding = min(self._batch.rounding, precision)


def mismatch(layout: Layout, observed: Layout | None) -> str:
    """Why such an output cannot be compared with such an observation, or "" if it can."""
    if observed is None:
        return ""
    for name, place in observed.slices.items():
        given, wanted = layout.slices.get(name, place), place.stop - place.start
        if (count := given.stop - given.start) != wanted:
            return f"The simulator returns {count} values of '{name}', but {wanted} were observed."
    flat = 1 in (len(layout.shape), len(observed.shape)) and layout.size == observed.size
    if observed.slices or flat or layout.shape == observed.shape:
        return ""
    return (
        f"The simulator returns {layout}, but the observation has {observed}. "
        "Return one value for each observed point."
    )


def rounding_error(model: "ForwardModel") -> float:
    """The `disagreement` of two calls at one state that is no more than rounding."""
    return max(BATCH_ROUNDING if model.batched else ROUNDING, model.precision)


def disagreement(first: Array, second: Array, layout: Layout | None) -> float:
    """The largest difference, as a share of the peak of the named output that it is in."""
    return max(
        np.abs(second[part] - first[part]).max(initial=0) / np.abs(first[part]).max(initial=1e-300)
        for part in (layout and layout.slices.values()) or [slice(None)]
    )


def describe_state(problem: "Problem", state: Array) -> str:
    pairs = zip(problem.space.names, state.tolist(), strict=True)
    return ", ".join(f"{name} = {value:.6g}" for name, value in pairs) or "this state"


def run_batch(problem: "Problem", batch: Batch) -> Batch:
    """Fill in `batch`. Only an `InputError` of the model's own escapes."""
    started, token = perf_counter(), running.set(batch)
    batch.model = problem.model
    try:
        run = _together if problem.model.batched else _in_turn
        if batch.opened is None:
            run(problem, batch)
        else:
            with watch_files() as opened:
                run(problem, batch)
            batch.opened |= opened
    finally:
        running.reset(token)
        batch.model = None
    if batch.outputs is not None:
        _mark_failures(problem, batch, batch.outputs)
    batch.seconds = perf_counter() - started
    return batch


def _call(
    problem: "Problem", state: dict[str, Any], with_jacobian: bool, *known: Any
) -> tuple[Any, Any]:
    """The model's output and, if it is wanted, its Jacobian along the parameters that vary."""
    try:
        arguments = problem.space.arguments(state)
    except ValueError as error:
        raise CallFailed(str(error)) from None
    if with_jacobian:
        return problem.model.derivatives(problem.space.varying, **arguments)
    return problem.model.simulate(*known, **arguments), None


def _in_turn(problem: "Problem", batch: Batch) -> None:
    space = problem.space
    fixed = {**space.fixed, **(batch.fixed or {})}
    for row, values in enumerate(batch.states.tolist()):
        state = dict(zip(space.names, values, strict=True), **fixed)
        try:
            known = () if batch.known is None else (_by_data_set(problem, batch, batch.known[row]),)
            output, jacobian = _call(problem, state, batch.with_jacobian, *known)
            layout = batch.layout
            if (
                layout
                and type(output) is np.ndarray
                and output.shape == layout.shape
                and output.dtype is _FLOAT
                and not layout.slices
            ):
                batch.room(layout)[row] = output.ravel()
            else:
                vector, layout = _flattened(batch, _in_units(output, problem.units))
                batch.room(layout)[row] = vector
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            fail(problem, batch, row, error)
        else:
            if batch.jacobian is not None:
                shaped = _shaped(jacobian, 1, (len(space.varying), batch.jacobian.shape[2]))
                batch.jacobian[row] = space.along_unknowns(state, shaped[0])


def _by_data_set(problem: "Problem", batch: Batch, known: Array) -> dict[str, dict[str, Any]]:
    """The named outputs that are not NaN, as a joint model takes them."""
    assert batch.layout
    assert problem.sparsity
    found: dict[str, dict[str, Any]] = {}
    for name, output in dict(batch.layout.unflatten(known)).items():
        if not np.isnan(output).any():
            found.setdefault(problem.sparsity.owner(name), {})[name] = output
    return found


def _in_units(output: Any, units: Mapping[str, str], name: str = "") -> Any:
    """An output that carries a unit, in the one that observations are converted to."""
    if isinstance(output, Mapping):
        return {key: _in_units(part, units, key) for key, part in output.items()}
    return in_unit(output, units[name]) if units.get(name) else split_quantity(output)[0]


def _flattened(batch: Batch, output: Any) -> tuple[Array, Layout]:
    if isinstance(output, float) and math.isnan(output):
        raise CallFailed("it returned NaN.")
    try:
        vector, layout = flatten(output, "The simulator's output", batch.layout)
    except InputError as error:
        raise CallFailed(str(error), "misshapen") from None
    if not layout.size:
        raise CallFailed("The simulator returned no values.", "misshapen")
    if layout != batch.layout and (fault := batch.misfit(layout)):
        raise CallFailed(fault, "misshapen")
    return vector, layout


def _together(problem: "Problem", batch: Batch) -> None:
    space, count = problem.space, len(batch.states)
    state = {
        name: np.full(count, float(value))
        for name, value in {**space.fixed, **(batch.fixed or {})}.items()
    }
    state.update(zip(space.names, batch.states.T.copy(), strict=True))
    try:
        output, jacobian = _call(problem, state, batch.with_jacobian)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        if count == 1:
            fail(problem, batch, 0, error)
        else:
            # Halving finds the states at fault, and spares the others.
            for rows in np.array_split(np.arange(count), 2):
                (half := batch.ask(rows)).opened = None  # the whole batch is watched already
                batch.take(rows.tolist(), run_batch(problem, half))
        return
    output = _in_units(output, problem.units)
    named = isinstance(output, dict)
    parts = {
        k: numbers(v, "The output", complex_ok=True)
        for k, v in (output if named else {"": output}).items()
    }
    if any(part.shape[:1] != (count,) for part in parts.values()):
        raise InputError(f"A batched model must return a row for each of its {count} states.")
    first = {name: part[0] for name, part in parts.items()} if named else parts[""][0]
    layout = flatten(first, "The simulator's output", batch.layout)[1]
    if fault := batch.misfit(layout):
        raise InputError(fault)
    batch.layout = layout
    real = (side_by_side(parts[name], 1).reshape(count, -1) for name in layout.slices or parts)
    batch.outputs = np.hstack([*real])
    if batch.with_jacobian:
        batch.jacobian = _shaped(jacobian, count, (len(space.varying), layout.size))
        batch.jacobian = space.along_unknowns(state, batch.jacobian)


def _shaped(found: Any, count: int, shape: tuple[int, ...]) -> Array:
    jacobian = numbers(found, "The derivatives", complex_ok=True)
    if np.iscomplexobj(jacobian):
        jacobian = np.concatenate([jacobian.real, jacobian.imag], axis=-1)
    if jacobian.shape != (count, *shape) and (count, jacobian.shape) != (1, shape):
        raise InputError(f"The derivatives have shape {jacobian.shape}, but should end in {shape}.")
    return jacobian.reshape(count, *shape)


def _mark_failures(problem: "Problem", batch: Batch, outputs: Array) -> None:
    # One sum shows that all is finite, which is the usual case.
    total = np.add.reduce(outputs, None) + (0 if batch.jacobian is None else batch.jacobian.sum())
    if math.isfinite(total):
        return
    good = np.isfinite(outputs).all(axis=1)
    if batch.jacobian is not None:
        good &= np.isfinite(batch.jacobian).all(axis=(1, 2))
    for row in np.flatnonzero(~good).tolist():
        if row not in batch.failures:
            fail(problem, batch, row, CallFailed("it returned NaN or infinity."))
    outputs[list(batch.failures)] = np.nan


def fail(problem: "Problem", batch: Batch, row: int, error: BaseException) -> None:
    """Record why the call in this row failed."""
    if isinstance(error, CallFailed):
        kind, text = error.kind, str(error)
    else:
        short = getattr(error, "errno", None) in _SHORTAGES
        kind = (
            "transient" if short or isinstance(error, MemoryError | ConnectionError) else "failed"
        )
        text = f"it raised {type(error).__name__}: {error}"
    state = describe_state(problem, batch.states[row])
    message = f"{text} (At {state}.)" if kind == "misshapen" else f"At {state} {text}"
    batch.failures[row] = Failure(kind, message)

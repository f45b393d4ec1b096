"""Runs a model at some states, here or in a worker, and turns whatever goes wrong into data."""

import errno
import math
from collections.abc import Mapping
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import Array
from .._base.exceptions import InputError
from .._base.layout import Layout, flatten, numbers, side_by_side
from .._base.units import in_unit, split_quantity
from .batch import Batch, CallFailed, Failure, running
from .opened import watch_files

if TYPE_CHECKING:
    from .._spec.problem import Problem

_SHORTAGES = {errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EAGAIN, errno.EMFILE}
_FLOAT = np.dtype(float)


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
    for row, values in enumerate(batch.states.tolist()):
        state = dict(zip(space.names, values, strict=True), **space.fixed)
        if batch.fixed:
            state.update(batch.fixed[row])
        try:
            known = () if batch.known is None else (_by_data_set(problem, batch, batch.known[row]),)
            output, jacobian = _call(problem, state, batch.with_jacobian, *known)
            layout = batch.layout
            if layout and _is_plain(output, layout):
                batch.allocate(layout)[row] = output.ravel()
            else:
                vector, layout = _flattened(batch, _in_units(output, problem.units))
                batch.allocate(layout)[row] = vector
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            fail(problem, batch, row, error)
        else:
            if batch.jacobian is not None:
                shaped = _shaped(jacobian, 1, (len(space.varying), batch.jacobian.shape[2]))
                batch.jacobian[row] = space.along_unknowns(state, shaped[0])


def _is_plain(output: Any, layout: Layout, *count: int) -> bool:
    """The usual output needs no conversion, which would cost more than a quick call."""
    floats = type(output) is np.ndarray and output.dtype is _FLOAT
    plain = not (layout.slices or layout.complex)
    return floats and plain and output.shape == (*count, *layout.shape)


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
    if layout != batch.layout and (fault := batch.fault_of(layout)):
        raise CallFailed(fault, "misshapen")
    return vector, layout


def _together(problem: "Problem", batch: Batch) -> None:
    space, count, fixed = problem.space, len(batch.states), problem.space.fixed
    names, table = [*fixed, *space.names], np.empty((len(fixed) + space.size, count))
    table[: len(fixed)].T[:], table[len(fixed) :] = [*fixed.values()], batch.states.T
    for row, others in enumerate(batch.fixed):
        for name, value in others.items():
            table[names.index(name), row] = value
    try:
        own = dict(zip(names, table.copy(), strict=True))  # it may change them
        output, jacobian = _call(problem, own, batch.with_jacobian)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        if count == 1:
            fail(problem, batch, 0, error)
        else:
            # Halving finds the states at fault, and spares the others.
            for rows in np.array_split(np.arange(count), 2):
                (half := batch.unrun(rows)).opened = None  # the whole batch is watched already
                batch.take(rows.tolist(), run_batch(problem, half))
        return
    layout = batch.layout
    if layout and _is_plain(output, layout, count) and not batch.fault_of(layout):
        batch.outputs = output.reshape(count, -1).copy()
    else:
        batch.outputs, batch.layout = _stacked(batch, _in_units(output, problem.units))
    if batch.with_jacobian:
        batch.jacobian = _shaped(jacobian, count, (len(space.varying), batch.outputs.shape[1]))
        batch.jacobian = space.along_unknowns(dict(zip(names, table, strict=True)), batch.jacobian)


def _stacked(batch: Batch, output: Any) -> tuple[Array, Layout]:
    """A batched model's output as a flat row for each state."""
    count, named = len(batch.states), isinstance(output, dict)
    parts = {
        k: numbers(v, "The output", complex_ok=True)
        for k, v in (output if named else {"": output}).items()
    }
    if any(part.shape[:1] != (count,) for part in parts.values()):
        raise InputError(f"A batched model must return a row for each of its {count} states.")
    first = {name: part[0] for name, part in parts.items()} if named else parts[""][0]
    layout = flatten(first, "The simulator's output", batch.layout)[1]
    if fault := batch.fault_of(layout):
        raise InputError(fault)
    real = (side_by_side(parts[name], 1).reshape(count, -1) for name in layout.slices or parts)
    return np.concatenate([*real], axis=1), layout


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
        shortage = getattr(error, "errno", None) in _SHORTAGES
        transient = shortage or isinstance(error, MemoryError | ConnectionError)
        kind = "transient" if transient else "failed"
        text = f"it raised {type(error).__name__}: {error}"
    state = describe_state(problem, batch.states[row])
    message = f"{text} (At {state}.)" if kind == "misshapen" else f"At {state} {text}"
    batch.failures[row] = Failure(kind, message)

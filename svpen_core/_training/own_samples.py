"""Reads a training set of the user's own."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._base.arrays import Array
from .._base.exceptions import InputError, abridged, match_case
from .._base.layout import Layout
from .._base.units import convert
from .._execution.evaluator import Evaluator
from .._io.tables.header_units import unit_of
from .._io.tables.table import Table, read_table
from .._spec.observations import Observations
from .._spec.problem import Problem
from .dataset import TrainingData, named_layout


def from_file(path: Path, problem: Problem, names: Sequence[str]) -> TrainingData:
    """A row for each sample: the free parameters by name, and the observation as it is measured.

    `names` are the named outputs or, of a plain observation, its columns or its array. By default,
    it is everything in the file that is not a parameter.
    """
    table, space = read_table(path), problem.space
    for name in space.names:
        if name not in table:
            raise InputError(
                f"{table.source} has no column '{name}'. A training set needs a row for each "
                f"sample, with {', '.join(space.names)} by name, and then the observation."
            )
    states = [_column(table, name, problem.units[name]) for name in space.names]
    count = len(states[0])
    if any(state.shape != (count,) for state in states):
        raise InputError(f"In {table.source}, each parameter needs one value for each sample.")

    form = _form(problem)
    if form.slices:
        names = names or [name for name in form.slices if name in table] or list(form.slices)
        parts = {name: _column(table, name, problem.units.get(name, "")) for name in names}
        parts = {
            k: _by_sample(v, count, table, k) for k, v in match_case(parts, form.slices).items()
        }
        layout = named_layout({name: part.shape[1] for name, part in parts.items()})
        values = np.hstack([*parts.values()])
    else:
        values, layout = _plain(table, problem, names, count, form), form
    with np.errstate(all="ignore"):
        outputs = problem.model.from_measured(values, None)[0]
        data = TrainingData(space.points(np.stack(states, axis=1)), outputs, layout, layout)
    data.keep(np.isfinite(np.hstack([data.points, outputs])), "a value is missing")
    return data


def _form(problem: Problem) -> Layout:
    """Of the model's output. If the problem's data do not show it, it costs a call."""
    if problem.source.has_data:
        return problem.observe().layout
    evaluator = Evaluator(problem)
    with evaluator:
        for point in (problem.space.start, *problem.space.sample(20, np.random.default_rng(0))):
            evaluator.evaluate(point[None])
            if evaluator.memory.layout:
                return evaluator.memory.layout
    raise InputError(f"The simulator keeps failing. {evaluator.last_failure}")


def _plain(table: Table, problem: Problem, names: Sequence[str], count: int, form: Layout) -> Array:
    parameters = {table.position(name) for name in problem.space.units if name in table}
    others = [at for at in table.numeric() if at not in parameters]
    # Beside an array with a row for each sample, the rest is an axis or the like.
    arrays = [at for at in others if len(table.shape(at)) > 1]
    chosen = [table.position(name) for name in names] or arrays or others
    if not (names or arrays):
        chosen = _in_order(table, chosen, problem.axis)
    parts = [_by_sample(_column(table, at, problem.unit), count, table, at) for at in chosen]
    values = np.hstack([np.empty((count, 0)), *parts])
    values = problem.source.select(Observations(values, Layout(values.shape[1:]))).values
    if values.shape[1] != form.size:
        listed = abridged([table.names[at] for at in chosen], 4)
        raise InputError(
            f"{table.source} has {values.shape[1]} values for each sample ({listed}), but an "
            f"observation has {form.size}. Remove the other columns, or name the right ones in "
            "[training] observed."
        )
    return values


def _in_order(table: Table, columns: list[int], axis: Array | None) -> list[int]:
    """Columns named after the axis, or numbered like y1, y2, ..., are put in that order."""
    found = [re.search(r"(?:(?<!\w)-)?\d+(?:\.\d+)?", table.names[at]) for at in columns]
    numbers = np.array([float(number[0]) for number in found if number])
    if not columns or len(set(numbers)) < len(columns):
        return columns
    ascending = np.array(columns)[np.argsort(numbers)]
    counted = numbers.min() in (0, 1) and (np.diff(np.sort(numbers)) == 1).all()
    if axis is not None and axis.shape == numbers.shape:
        slack = 0.1 * np.ptp(axis) / len(axis)
        if np.abs(np.sort(numbers) - np.sort(axis)).max() <= slack:
            by_axis = ascending[np.argsort(np.argsort(axis))].tolist()
            return columns if counted and by_axis != ascending.tolist() else by_axis
    return ascending.tolist() if counted else columns


def _column(table: Table, key: str | int, wanted: str) -> Array:
    unit = unit_of(None, table.unit(key))
    return convert(table.array(key), unit, wanted) if unit and wanted else table.array(key)


def _by_sample(values: Array, count: int, table: Table, key: str | int) -> Array:
    if len(values) != count and values.shape[1:] == (count,):
        return values.T
    if len(values) != count:
        raise InputError(
            f"In {table.source}, '{table.names[table.position(key)]}' has {len(values)} rows, "
            f"but there are {count} samples."
        )
    return values.reshape(count, -1)

"""The `[data]` table of a problem file: where observations come from, and which points count."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from ..._base.arrays import Array, Mask
from ..._base.exceptions import InputError
from ..._base.layout import Layout
from ..._base.settings import Settings
from ..._base.units import convert, parse_quantity
from ..._spec.likelihood import Likelihood
from ..._spec.observations import Observations, gather
from ..._spec.problem import Problem
from ..tables.conditions import unit_in
from ..tables.header_units import unit_of
from ..tables.measurements import Measurements, Reading
from ..tables.section import DataFiles
from ..tables.table import MAX_NUMBERS

Ranges = Annotated[
    list[tuple[float | str, float | str]],
    BeforeValidator(
        lambda given: [given] if np.ndim(np.array(given, object)) == 1 and given else given
    ),
]


class Simulated(Settings):
    state: dict[str, float | str]
    """The true state. It may lie outside the bounds."""
    model: dict[str, Any] = {}
    """Settings in which the model that makes the data differs from `[model]`."""
    count: int = Field(default=1, ge=1)
    """How many observations to make."""
    seed: int = Field(default=0, ge=0)
    """Seeds the noise that is added, if the data state one."""


class Column(Settings):
    column: str | int
    """Its name, or its position from 0."""
    unit: str | None = None
    """Its unit. The default is the one that the file states."""


def columns_of(named: Sequence[str] | Mapping[str, str | int | Column]) -> dict[str, Column]:
    given = named if isinstance(named, Mapping) else {name: name for name in named}
    return {k: v if isinstance(v, Column) else Column(column=v) for k, v in given.items()}


class Data(DataFiles):
    values: dict[str, float | str | list[float]] | list[float] | None = None
    """The observation itself: a list, or values by output name. Named ones may have a `noise`
    by name, or one such as "0.1 %" of each value."""
    outputs: list[str] | dict[str, str | int | Column] | None = None
    """Named outputs to read from `file`, one observation a row: their names, name = column,
    or name = { column, unit }. If `axis` is a column, each is a series along it, and a file is one
    observation."""
    inputs: list[str] | dict[str, str | int | Column] | None = None
    """Columns of `file` that drive the model, in the same forms. The model gets them, with the
    axis, as its setting `signals`."""
    simulate: Simulated | None = None
    """Make the observation with the model, in place of a file."""
    windows: Ranges | None = None
    """Keep only these ranges of the axis: [low, high], or a list of them."""
    exclude: Ranges = []
    """Leave out these ranges of the axis."""
    correlated: bool | None = None
    """False takes the points as independent and of one noise, without testing their residuals."""

    @property
    def columns(self) -> dict[str, Column]:
        """The column of each named output; empty if the observation is a plain array."""
        return columns_of(self.outputs or ([*self.values] if isinstance(self.values, dict) else []))

    @property
    def in_series(self) -> bool:
        """Whether the named outputs run along an axis in the file."""
        return bool(self.outputs and self.axis and self.axis.column is not None)

    def spans(self, unit: str) -> list[tuple[float, float]]:
        """The windows in the unit of the axis."""
        return _spans(self.windows or [], unit)

    def kept(self, measured: Measurements) -> Mask | None:
        """The points that `windows` and `exclude` leave."""
        if self.windows is None and not self.exclude:
            return None
        if measured.axis is None:
            raise InputError("[data] windows and exclude need an axis.")
        axis, unit = measured.axis, measured.axis_unit
        kept = ~_inside(axis, unit, self.exclude)
        for window in self.windows or [(axis.min(), axis.max())]:
            if not (kept & _inside(axis, unit, [window])).any():
                raise InputError(
                    f"[data] leaves no point between {window[0]} and {window[1]}. "
                    f"The axis runs from {axis.min():.8g} to {axis.max():.8g} {unit}."
                )
        return kept & _inside(axis, unit, self.windows) if self.windows else kept

    def named_rows(self, files: Sequence[Path], units: dict[str, str]) -> Observations:
        """Observations of named outputs, one from each row of each file."""
        blocks, labels = [], []
        for file in files:
            table = self.table(file)
            columns = []
            for name, chosen in self.columns.items():
                values = table.column(chosen.column, gaps=True)
                unit = unit_of(chosen.unit, table.unit(chosen.column))
                columns.append(
                    convert(values, unit, units[name]) if unit and units.get(name) else values
                )
            blocks.append(np.stack(columns, axis=1))
            labels += [f"{file.name} row {row + 1}" for row in range(len(blocks[-1]))]
        slices = {name: slice(i, i + 1) for i, name in enumerate(self.columns)}
        return Observations(np.vstack(blocks), Layout((len(slices),), slices), labels=labels)

    def named_conditions(
        self, files: Sequence[Path], keys: Sequence[str | int]
    ) -> list[dict[str | int, Reading]]:
        """For each of those observations, what these further columns hold."""
        found = []
        for table in map(self.table, files):
            units = [unit_in(table, key) for key in keys]
            for row in zip(*(table.column(key, gaps=True).tolist() for key in keys), strict=True):
                found.append(dict(zip(keys, map(Reading, row, units), strict=True)))
        return found

    def simulated(self, problem: Problem, model: dict[str, Any]) -> Observations:
        assert self.simulate
        if self.noise and self.noise.chosen:
            raise InputError(
                f"The noise {self.noise.chosen} is neither a level nor a noise model, and "
                "simulated data have no columns. `svpen list` shows the noise models."
            )
        state, changes = self.simulate.state, self.simulate.model
        output = (problem.fixed_at(state, model | changes) if changes else problem).simulate(
            **state
        )
        if isinstance(output, dict) and self.columns:
            output = {name: output[name] for name in self.columns if name in output}
        clean = gather([output], problem.units)
        return with_noise(
            clean, problem, self.simulate.count, np.random.default_rng(self.simulate.seed)
        )


def with_noise(
    clean: Observations, problem: Problem, count: int, rng: np.random.Generator
) -> Observations:
    """`count` copies of the rows, each with its own draw of the problem's noise, if it has one."""
    if count * clean.values.size > MAX_NUMBERS:
        raise InputError(f"That would be over {MAX_NUMBERS:,} numbers. Lower the count.")
    values = np.repeat(clean.values, count, axis=0)
    return replace(
        clean, values=Likelihood.of(problem.noise, values, clean.layout, problem.units).draw(rng)
    )


def _inside(axis: Array, unit: str, ranges: Ranges) -> Mask:
    inside = np.zeros(len(axis), dtype=bool)
    for low, high in _spans(ranges, unit):
        slack = 1e-12 * max(abs(low), abs(high))
        inside |= (axis >= low - slack) & (axis <= high + slack)
    return inside


def _spans(ranges: Ranges, unit: str) -> list[tuple[float, float]]:
    edges = [[_on_axis(edge, unit) for edge in pair] for pair in ranges]
    return [(min(pair), max(pair)) for pair in edges]


def _on_axis(edge: float | str, unit: str) -> float:
    if not isinstance(edge, str):
        return edge
    amount, written = parse_quantity(edge)
    if written and not unit:
        raise InputError(f"'{edge}' has a unit, so [data] axis needs one too.")
    return float(convert(amount, written or unit, unit, spectral=True))

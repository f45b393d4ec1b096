"""All tables of a problem, joined: what to simulate, and what each formula reads.

Everything that a formula or a condition can read has a place in one vector of values:

    the parameter table | numbers in the other tables | observables | simulated quantities

The last two have an entry for each measurement. Measurements are sorted by observable.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import sympy

from svpen_core import Array, Indices, InputError

from ._files import Files, Tables, read_tables
from ._formulas import Formula, Formulas, in_terms_of, parse, symbols_of
from ._likelihood import Distributions
from ._parameters import LOG_BASES, Unknown, read_unknown
from ._sbml import rewrite
from ._simulator import Experiment, Simulator, Tolerances

PLACEHOLDER = re.compile(r"(observableParameter|noiseParameter)(\d+)_(\w+)")
# The columns of the condition table that set nothing.
CONDITION_LABELS = ["conditionName"]


@dataclass(frozen=True)
class Study:
    parameter_table: pd.DataFrame
    measurement_table: pd.DataFrame
    """Sorted by observable. Its index gives the order of the files."""
    unknowns: Mapping[str, Unknown]
    numbers: Array
    """The first two parts of the vector, with nominal values for the parameters."""
    simulator: Simulator
    rows: Mapping[str, slice]
    """The measurements of each observable that has any."""
    observables: Formulas
    noise: Formulas
    distributions: Distributions

    @cached_property
    def measured(self) -> Array:
        return self.measurement_table["measurement"].to_numpy(float)

    @cached_property
    def places(self) -> dict[str, int]:
        """Of the parameters."""
        return {name: place for place, name in enumerate(self.parameter_table.index)}

    @property
    def predicted(self) -> slice:
        """The places of the observables."""
        return slice(len(self.numbers), len(self.numbers) + len(self.measured))

    @cached_property
    def dynamic(self) -> set[str]:
        """The parameters that the simulation depends on."""
        conditions = self.simulator.conditions.values()
        return self.names({place for condition in conditions for place in condition.values()})

    def names(self, places: set[int]) -> set[str]:
        """Of the parameters that have any of these places."""
        return {name for name, place in self.places.items() if place in places}

    def with_parameters(self, parameters: Mapping[str, float]) -> Array:
        numbers = self.numbers.copy()
        numbers[[self.places[name] for name in parameters]] = list(parameters.values())
        return numbers

    def run(self, parameters: Mapping[str, float], tolerances: Tolerances) -> Array:
        """The simulated quantities. A parameter that is not given has its nominal value."""
        return self.simulator.run(self.with_parameters(parameters), tolerances).ravel()

    def values(self, parameters: Mapping[str, float], simulated: Array) -> Array:
        """The whole vector."""
        values = np.concatenate([self.with_parameters(parameters), self.measured, simulated])
        values[self.predicted] = self.observables(values)
        return values

    def fitted_table(self, parameters: Mapping[str, float]) -> pd.DataFrame:
        """The parameter table, with these as its nominal values."""
        known = {name: value for name, value in parameters.items() if name in self.places}
        nominal = self.with_parameters(known)[: len(self.places)]
        return self.parameter_table.assign(nominalValue=nominal).reset_index()

    def simulation_table(self, predicted: Array) -> pd.DataFrame:
        """The measurement table with simulated values, in the order of the files."""
        table = self.measurement_table.assign(measurement=predicted)
        return table.rename(columns={"measurement": "simulation"}).sort_index()


@lru_cache(maxsize=4)
def study_of(files: Files) -> Study:
    return _Joiner(read_tables(files)).study()


class _Joiner:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.sbml = tables, rewrite(tables.document)
        order = {name: rank for rank, name in enumerate(tables.observables.index)}
        self.measurements = tables.measurements.sort_values(
            "observableId", key=lambda names: names.map(order), kind="stable"
        )
        self.records: list[dict[str, Any]] = self.measurements.to_dict("records")
        self.settings: dict[str, dict[str, Any]] = {
            name: row.dropna().drop(CONDITION_LABELS, errors="ignore").to_dict()
            for name, row in tables.conditions.iterrows()
        }
        self.places: dict[str | float, int] = {n: i for i, n in enumerate(tables.parameters.index)}
        """Of the parameters by name, and of the numbers."""
        self.selections: dict[str, int] = {}

    def study(self) -> Study:
        parameters, observables = self.tables.parameters, self.tables.observables
        experiments = self._experiments()
        used = [name for e in experiments for name in (e.preequilibration, e.name) if name]
        conditions = {name: self._condition(name) for name in dict.fromkeys(used)}
        groups = self.measurements.groupby("observableId", sort=False).indices
        rows = {str(name): slice(int(at[0]), int(at[-1]) + 1) for name, at in groups.items()}
        rows = dict(sorted(rows.items(), key=lambda item: item[1].start))
        drafts = [draft for name in rows for draft in self._drafts(name, rows[name])]
        formulas = [self._placed(*draft) for draft in drafts]

        by_row = observables.loc[self.measurements["observableId"]]
        by_row = by_row.reindex(columns=["observableTransformation", "noiseDistribution"])
        nominal = parameters.reindex(columns=["nominalValue"])["nominalValue"].to_numpy(float)
        if len(blank := parameters.index[(parameters["estimate"] != 1) & np.isnan(nominal)]):
            raise InputError(f"The parameter {blank[0]} is fixed, and so needs a nominalValue.")
        estimated = parameters[parameters["estimate"] == 1].iterrows()
        return Study(
            parameters,
            self.measurements,
            {name: read_unknown(name, row) for name, row in estimated},
            np.array([*nominal, *list(self.places)[len(parameters) :]], dtype=float),
            Simulator(self.sbml, conditions, experiments, tuple(self.selections)),
            rows,
            Formulas(tuple(formulas[::2])),
            Formulas(tuple(formulas[1::2])),
            Distributions(
                np.array([LOG_BASES.get(kind, 0.0) for kind in by_row.iloc[:, 0]]),
                (by_row["noiseDistribution"] == "laplace").to_numpy(),
            ),
        )

    def _experiments(self) -> list[Experiment]:
        groups: dict[tuple[str, str | None], list[int]] = {}
        for row, record in enumerate(self.records):
            before = record.get("preequilibrationConditionId")
            key = record["simulationConditionId"], None if pd.isna(before) else before
            groups.setdefault(key, []).append(row)
        times, experiments = self.measurements["time"].to_numpy(float), []
        if not (times >= 0).all():
            raise InputError("Measurements at a negative time, or at none, are not supported.")
        for (name, before), rows in groups.items():
            distinct, moments = np.unique([0.0, *times[rows]], return_inverse=True)
            experiments.append(Experiment(name, before, distinct, np.array(rows), moments[1:]))
        return experiments

    def _condition(self, name: str) -> dict[str, int]:
        """What the parameter table and this condition set in the model."""
        given = {each: each for each in self.tables.parameters.index} | self.settings[name]
        if ruled := [n for n in given if n in self.sbml.selections and n not in self.sbml.initial]:
            raise InputError(f"A table sets {ruled[0]}, whose value the SBML model computes.")
        blank = {n for n, value in self.sbml.constants.items() if math.isnan(value)}
        if blank := blank - given.keys() - self.sbml.unused:
            raise InputError(
                f"{min(blank)} has no value in the model, nor in the condition {name}."
            )
        return {
            target: self._place(written)
            for target, written in given.items()
            if target in self.sbml.initial and target not in self.sbml.unused
        }

    def _place(self, written: Any) -> int:
        """Of a cell that holds a number, or the ID of a parameter."""
        if (text := str(written).strip()) in self.places:
            return self.places[text]
        try:
            number = self.sbml.constants[text] if text in self.sbml.constants else float(text)
        except ValueError:
            raise InputError(f"'{text}' is neither a number nor in the parameter table.") from None
        if math.isnan(number):
            raise InputError(f"'{text}' has no value. Give it one in the parameter table.")
        return self.places.setdefault(number, len(self.places))

    def _drafts(self, name: str, rows: slice) -> list[tuple[sympy.Expr, slice, list[list[Any]]]]:
        """An observable's two formulas, and for each symbol and row a place or a selection."""
        written = self.tables.observables.loc[name]
        observable = parse(written["observableFormula"], f"observableFormula of {name}")
        noise = parse(written["noiseFormula"], f"noiseFormula of {name}")
        changing = self.sbml.selections.keys() - self.sbml.constants.keys()
        noise = in_terms_of(noise, observable, name, changing)
        drafts = []
        for expression, own in ((observable, ""), (noise, name)):
            sources = [
                [None if s.name == own else self._source(s.name, r) for r in self.records[rows]]
                for s in symbols_of(expression)
            ]
            drafts.append((expression, rows, sources))
        return drafts

    def _source(self, symbol: str, record: Mapping[str, Any]) -> int | str:
        """The place of a symbol's value for this measurement, or the selection that gives it."""
        if (match := PLACEHOLDER.fullmatch(symbol)) and match[3] == record["observableId"]:
            overrides = str(record.get(f"{match[1]}s")).split(";")
            if int(match[2]) <= len(overrides) and not pd.isna(record.get(f"{match[1]}s")):
                return self._place(overrides[int(match[2]) - 1])
        if symbol == "time":
            return self._place(record["time"])
        if symbol in self.sbml.selections and symbol not in self.sbml.constants:
            selection = self.sbml.selections[symbol]
            self.selections.setdefault(selection, len(self.selections))
            return selection
        if symbol in self.tables.observables.index:
            raise InputError(
                f"A formula of {record['observableId']} reads the observable {symbol}, which is "
                "not supported. Write that observable's formula out."
            )
        return self._place(self.settings[record["simulationConditionId"]].get(symbol, symbol))

    def _placed(self, expression: sympy.Expr, rows: slice, sources: list[list[Any]]) -> Formula:
        """Once all numbers have their places, so can what comes after them."""
        count, size = len(self.records), rows.stop - rows.start

        def place(source: int | str | None, row: int) -> int:
            if isinstance(source, int):
                return source
            block = 0 if source is None else 1 + self.selections[source]
            return len(self.places) + block * count + row

        found = [[place(s, row) for row, s in enumerate(own, rows.start)] for own in sources]
        places: Indices = np.array(found, dtype=np.intp).reshape(-1, size)
        return Formula(expression, symbols_of(expression), rows, places)

"""What only a problem file can say of parameters: values from data files, and ties among sets."""

import math
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ..._base.exceptions import InputError, match_case
from ..._base.parameters.parameter import Input, Parameter
from ..._base.parameters.space import Space
from ..._base.settings import validate
from ..._base.units import is_unit
from ..._spec.model import ForwardModel
from ..tables.header_units import unit_of
from ..tables.measurements import Reading

Conditions = Mapping[str | int, Reading]


class ColumnParameters:
    """The parameters that are written as `{ column = "P" }`."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._parameters = dict(parameters)
        self.tables: dict[str, Parameter] = {}
        self.columns: dict[str, str | int] = {}
        for name, written in parameters.items():
            if (column := _key(written, "column")) is None:
                continue
            self.tables[name] = validate(Parameter, written, f"Parameter '{name}'")
            self.columns[name] = column
            if others := sorted(self.tables[name].model_fields_set - {"column", "unit", "sd"}):
                raise InputError(
                    f"Parameter '{name}': its column fixes it, so leave out {' and '.join(others)}."
                )

    def _lacks(self, conditions: Conditions) -> str:
        """Why an observation with these conditions cannot be solved, or "" if it can."""
        for name, column in self.columns.items():
            if column not in conditions or math.isnan(conditions[column].value):
                return f"The column '{column}' has no value of the parameter '{name}' for it."
        return ""

    def faults(self, conditions: Sequence[Conditions], model: ForwardModel) -> dict[int, str]:
        """Why each observation that lacks a value, or has an impossible one, cannot be solved."""
        lacking = {row: why for row, each in enumerate(conditions) if (why := self._lacks(each))}
        if len(lacking) == len(conditions):
            raise InputError(lacking[0].replace(" for it", ""))
        faults, why, last = dict(lacking), "", None
        for row, each in enumerate(conditions):
            if row not in lacking:
                if each != last:
                    why, last = self._objection(each, model), each
                if why:
                    faults[row] = why
        # What holds for all is a fault of the problem, which says so when it is made.
        return faults if len(faults) < len(conditions) else lacking

    def _objection(self, conditions: Conditions, model: ForwardModel) -> str:
        """Such as a value outside the model's range, or one that leaves a tie no room."""
        inputs = model.inputs()
        given = match_case(self._parameters | self.fixed(conditions, inputs or {}), inputs or ())
        try:
            _ = Space({**model.default_parameters(), **given}, inputs).ranges
        except InputError as error:
            return str(error)
        return ""

    def runs(
        self, conditions: Sequence[Conditions], faulty: Container[int]
    ) -> Iterator[tuple[int, int, Conditions]]:
        """Start, stop and conditions of each run of like observations. Faulty ones join any."""
        usable = [row for row in range(len(conditions)) if row not in faulty]
        changes = [b for a, b in pairwise(usable) if conditions[a] != conditions[b]]
        edges = pairwise([0, *changes, len(conditions)])
        for (start, stop), row in zip(edges, [usable[0], *changes], strict=True):
            yield start, stop, conditions[row]

    def fixed(self, conditions: Conditions, inputs: Mapping[str, Input]) -> dict[str, Any]:
        """Their tables, with the values of one observation in place of the columns."""
        found = {}
        for name, table in self.tables.items():
            (value, unit), (spelt,) = conditions[self.columns[name]], match_case({name: 0}, inputs)
            wanted = inputs[spelt].unit if spelt in inputs else None
            remark = not is_unit(unit) and (table.unit or wanted is None)
            if remark or (unit.isupper() and unit.lower() == table.unit.lower()):
                unit = ""
            if wanted is not None:  # for a function, `unit` is what it gets and may differ
                unit = unit_of(table.unit or None, unit)
            if wanted and not unit:
                raise InputError(
                    f"Parameter '{name}': the column '{table.column}' states no unit. Say which "
                    f'its numbers are in: {{ column = "{table.column}", unit = "..." }}.'
                )
            if wanted is None and not table.unit:  # the first file's, to which the others convert
                table.unit = unit
            written = f"{value!r} {unit}" if unit else value
            found[name] = {"value": written, "unit": table.unit or unit, "sd": table.sd}
        return found


def in_expressions(*groups: Mapping[str, Any]) -> set[str]:
    """The names that the expressions of these parameters hold, in lower case."""
    texts = (str(_key(written, "expr") or "") for group in groups for written in group.values())
    return {name for text in texts for name in re.findall(r"\w+", text.lower())}


def _key(written: Any, key: str) -> Any:
    return match_case(written, [key]).get(key) if isinstance(written, Mapping) else None

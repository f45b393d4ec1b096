"""Matches the columns of a measured run to an FMU's variables."""

from typing import TYPE_CHECKING

from svpen_core import InputError, command_line, unknown_name

if TYPE_CHECKING:
    from svpen_core import Table

    from ._description import Description, Variable


class Columns:
    """Which column of the data belongs to which of the FMU's variables."""

    def __init__(
        self, fmu: "Description", table: "Table", pairs: list[str], time: str | None
    ) -> None:
        numeric = table.numeric()
        times = [at for at in numeric if _is_column(table, "time", at) or table.names[at] == "t"]
        along = table.position(time or (times or numeric or [0])[0])
        places, constant = {}, set()
        for name, equals, column in (pair.partition("=") for pair in pairs):
            if not equals:
                raise InputError(f"Write --column {name} as VARIABLE=COLUMN.")
            if name not in fmu.variables:
                raise unknown_name("variable", name, fmu.variables)
            if column:
                places[name] = table.position(column)
            else:
                constant.add(name)
        kinds = (fmu.having(kind) for kind in ("input", "output", "local"))
        variables = [
            variable for kind in kinds for variable in kind if variable.name not in constant
        ]
        # A name that is spelt exactly comes first, since `t` and `T` may both be there.
        for exact in (True, False):
            for name in (v.name for v in variables if v.name not in places):
                free = [at for at in numeric if at != along and at not in places.values()]
                if found := [at for at in free if _is_column(table, name, at, exact)]:
                    places[name] = found[0]
        inputs = {variable.name for variable in fmu.having("input")}
        self.time = table.names[along]
        self.inputs = {name: table.names[at] for name, at in places.items() if name in inputs}
        self.outputs = {name: table.names[at] for name, at in places.items() if name not in inputs}
        self.idle = [variable for variable in fmu.having("input") if variable.name not in places]
        spare = [table.names[at] for at in numeric if at != along and at not in places.values()]
        if not self.outputs:
            raise _unmatched(table, "any of the outputs", fmu.having("output"), spare)
        if spare and (undriven := [v for v in self.idle if v.name not in constant]):
            raise _unmatched(table, "the input", undriven[:1], spare)


def _is_column(table: "Table", name: str, at: int, exact: bool = False) -> bool:
    """Whether this column goes by the name, with or without its unit."""
    heading = table.names[at]
    if exact:
        return heading == name or heading.startswith((f"{name} (", f"{name} [", f"{name}/"))
    from svpen_core import Table

    return name in Table({heading: []})


def _unmatched(table: "Table", what: str, wanted: list["Variable"], spare: list[str]) -> InputError:
    example = f"{wanted[0].name if wanted else 'VARIABLE'}={spare[0] if spare else 'COLUMN'}"
    return InputError(
        f"No column of {table.source} is named as {what} {', '.join(v.name for v in wanted[:12])}. "
        f"Its other columns are: {', '.join(spare[:20]) or 'none'}. Say which is which, as in "
        f"{command_line(['--column', example])}. An input with nothing after the = stays constant."
    )

"""`svpen fmu`: a problem file from an FMU and a measured run."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from svpen_core import InputError, command_line, unknown_name

from ._columns import Columns

if TYPE_CHECKING:
    from ._description import Description, Variable

# One run rarely tells more parameters than this apart, so of more the user must choose.
MOST_FITTED_UNASKED = 12
# The other parameters are listed as comments, up to this many.
MOST_LISTED = 200
# Limits that are this many times apart are searched on a logarithmic scale.
WIDE = 100
TIMEOUT = 60


def write_problem(
    fmu: Annotated[Path, typer.Argument(metavar="MODEL.fmu", exists=True)],
    data: Annotated[
        Path,
        typer.Argument(metavar="DATA", help="A table of the time, the inputs and the outputs."),
    ],
    fit: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A parameter to fit. By default, all that are real."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="VARIABLE=COLUMN", help="A variable whose column has another name."),
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="By default `time`, `t` or the first.")
    ] = None,
    reading: Annotated[
        list[str] | None,
        typer.Option("--read", metavar="KEY=VALUE", help="How to read the data, such as skip=12."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file.")] = Path("problem.toml"),
) -> None:
    """Write a problem file from an FMU and a measured run. This does not run the FMU's code.

    Columns are matched to the FMU's inputs and outputs by name. Start values, limits and units come
    from the FMU.
    """
    from svpen_core import parse_setting, read_table

    from ._description import describe

    if out.exists():
        raise InputError(f"{out} exists already. Choose another name with --out, or remove it.")
    description, options = describe(fmu), dict(map(parse_setting, reading or []))
    interface = description.choose(None)
    to_compile = (
        description.has_sources and description.library(interface) not in description.members
    )
    if not to_compile:
        description.require_library(interface)
    try:
        table = read_table(data, **options)
    except TypeError as error:
        raise InputError(f"--read: {error}.") from None
    columns = Columns(description, table, column or [], time)
    fitted = _fitted(description, fit or [], columns)

    model: dict[str, Any] = {"use": "fmu", "file": _relative(fmu, out)}
    model |= {"compile": True} if to_compile else {}
    source = {"file": _relative(data, out), **options, "axis": columns.time}
    source |= {"inputs": columns.inputs} if columns.inputs else {}
    lines = [
        f"# {_one_line(fmu.name)} holds code, which `svpen solve` runs with your rights.",
        "[model]",
        *(_line(key, value) for key, value in model.items()),
        _line("timeout", TIMEOUT, "seconds for one call; raise it for a slower FMU"),
        "\n[parameters]",
        *_parameter_lines(description, fitted, columns),
        "\n[data]",
        *(_line(key, value) for key, value in source.items()),
        _line("outputs", columns.outputs),
        '# The noise is estimated. To have the fit checked, state it: noise = { NAME = "0.1 K" }',
    ]
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(
        f"Wrote {out}. It fits {', '.join(v.name for v in fitted)} to {', '.join(columns.outputs)}"
        f"{', driven by ' + ', '.join(columns.inputs) if columns.inputs else ''}."
    )
    for variable in columns.idle:
        print(f"The input '{variable.name}' has no column, and is given a constant value there.")
    if to_compile:
        print("The FMU has no binary for this platform, so its C sources will be compiled.")
    print("An FMU holds code, which will run with your rights: solve only one that you trust.")
    print(f"Next: {command_line(['svpen', 'solve', out])}")


def _fitted(fmu: "Description", names: list[str], columns: Columns) -> list["Variable"]:
    possible = {
        name: variable
        for name, variable in fmu.variables.items()
        if variable.settable and variable.real and name not in columns.inputs
    }
    if unknown := [name for name in names if name not in possible]:
        raise unknown_name("parameter to fit", unknown[0], possible)
    parameters = [name for name, v in possible.items() if v.whole.causality == "parameter"]
    if not names and not 0 < len(parameters) <= MOST_FITTED_UNASKED:
        raise InputError(
            f"{fmu.file.name} has {len(parameters)} real parameters. Name each that is to be "
            f"fitted with --fit NAME. It can set: {', '.join([*possible][:MOST_LISTED]) or 'none'}."
        )
    return [possible[name] for name in dict.fromkeys(names or parameters)]


def _parameter_lines(fmu: "Description", fitted: list["Variable"], columns: Columns) -> list[str]:
    def line(variable: "Variable", value: Any) -> str:
        remark = ": ".join(filter(None, [variable.unit, variable.whole.description]))
        return _line(variable.name, value, remark)

    constant = [variable for variable in columns.idle if variable not in fitted]
    taken = {*columns.inputs, *(variable.name for variable in [*fitted, *constant])}
    others = [v for v in fmu.variables.values() if v.settable and v.name not in taken]
    return [
        *(line(variable, _search(variable)) for variable in fitted),
        *(line(variable, variable.start or 0) for variable in constant),
        *(["# These keep the FMU's values unless you set them:"] if others else []),
        *(f"# {line(variable, variable.start or 0)}" for variable in others[:MOST_LISTED]),
    ]


def _search(variable: "Variable") -> dict[str, Any]:
    """The FMU's start value, and its limits where it has both. One alone holds in any case."""
    low, high = variable.limits
    start = min(max(variable.start or 0.0, low), high)
    if not math.isfinite(high - low):
        return {"start": start} | ({"log": True} if start > 0 and low >= 0 else {})
    if low == 0 and high > WIDE * start > 0:  # such bounds would swamp the value's own size
        return {"start": start, "log": True}
    bounded = {"start": start, "bounds": [low, high]}
    return bounded | {"log": True} if 0 < WIDE * low <= high else bounded


def _line(key: str, value: Any, remark: str = "") -> str:
    import tomlkit

    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        value = table
    text = f"{tomlkit.key(key).as_string()} = {tomlkit.item(value).as_string()}"
    return f"{text:<58}  # {_one_line(remark)}" if remark else text


def _one_line(text: str) -> str:
    """An FMU's own text, which must not break out of a comment."""
    return "".join(filter(str.isprintable, " ".join(text.split())))[:100]


def _relative(file: Path, problem: Path) -> str:
    with suppress(ValueError):  # on Windows it may lie on another drive
        return Path(os.path.relpath(file.resolve(), problem.resolve().parent)).as_posix()
    return file.resolve().as_posix()

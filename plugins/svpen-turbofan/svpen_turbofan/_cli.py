"""`svpen turbofan calibrate`, `predict`, `diagnose` and `trend`."""

import json
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from svpen_core import InputError

if TYPE_CHECKING:
    from svpen_core import Details

    from ._engine import Engine
    from ._readings import Readings

app = typer.Typer(
    help="One turbofan at any operating point. `svpen init turbofan-engine` gives files to try.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
NO_ANSWER = 1
WIDTH = 100

EnginePath = Annotated[Path, typer.Argument(metavar="ENGINE.toml", show_default=False)]
ReadingsPath = Annotated[Path, typer.Argument(metavar="READINGS", show_default=False)]
Healthy = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Healthy readings, in place of the engine's own."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set any key, such as readings.dates=dmy."),
]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a report.")]
Json = Annotated[bool, typer.Option("--json", help="Print a line of JSON for each answer.")]


@app.command()
def calibrate(
    path: EnginePath,
    healthy: Healthy = None,
    overrides: Overrides = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Fit the engine to its figures and healthy readings, and show the fit.

    The exit status is 1 if the fit is rejected.
    """
    if (result := _open(path, healthy, overrides).calibration) is None:
        raise InputError("There is nothing to fit: give figures under [design], or --healthy FILE.")
    print(json.dumps(result.to_dict()) if as_json else result)
    if report:
        from svpen_core import Details

        rows: list[list[Any]] = [
            [name, value, result.uncertainty[name], result.units[name]]
            for name, value in result.state.items()
        ]
        table = Details("Parameters", ["parameter", "value", "+/- 1 sd", "unit"], rows)
        details = result.problem.model.details(result)
        _write(report, "Calibration", result.reason, table, *details, result.plot(), *result.notes)
    raise typer.Exit(NO_ANSWER if result.verdict == "rejected" else 0)


@app.command()
def predict(
    path: EnginePath,
    points: Annotated[
        Path | None, typer.Argument(metavar="[POINTS]", help="A file with a row for each point.")
    ] = None,
    at: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help='One point, as in --at "thrust=85 %" --at mach=0.2.'
        ),
    ] = None,
    outputs: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The outputs to show.")
    ] = None,
    healthy: Healthy = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Predict the engine at other operating points, with 95 % intervals."""
    from svpen_core import Details, parse_setting

    from ._off_design import SHOWN
    from ._outputs import OFF_DESIGN_UNITS
    from ._readings import blamed_on

    if bool(points) == bool(at):
        raise InputError('Give a file of points, or one point as in --at "thrust=85 %".')
    engine = _open(path, healthy, overrides)
    names = [name.strip() for name in outputs.split(",")] if outputs else SHOWN
    wanted: dict[str, dict[str, Any]] = {", ".join(at): dict(map(parse_setting, at))} if at else {}
    if points:
        readings = _read(engine, points)
        wanted = dict(zip(readings.places, engine.points(readings), strict=True))
    for label, point in wanted.items():
        with blamed_on(label):
            found = engine.predict(names, **point)
        if as_json:
            print(json.dumps({"label": label, "point": point, "outputs": found}))
            continue
        rows: list[list[str | float]] = [
            [name, *(f"{x:#.4g}".rstrip(".") for x in values), OFF_DESIGN_UNITS.get(name, "")]
            for name, values in found.items()
        ]
        _show(Details(label, ["output", "value", "95 % from", "to", "unit"], rows))


def _command_on_readings(judge: Callable[["Engine", "Readings", Path | None, bool], None]) -> None:
    """Add a command of this name that is given an engine and a file of its readings."""

    @app.command(judge.__name__, help=judge.__doc__)
    def command(
        path: EnginePath,
        readings: ReadingsPath,
        healthy: Healthy = None,
        overrides: Overrides = None,
        report: Report = None,
        as_json: Json = False,
    ) -> None:
        engine = _open(path, healthy, overrides)
        judge(engine, _read(engine, readings), report, as_json)


@_command_on_readings
def diagnose(engine: "Engine", readings: "Readings", report: Path | None, as_json: bool) -> None:
    """Weigh components, sensors and the ambient air as explanations of each test.

    The exit status is 1 if nothing explains one of them.
    """
    diagnoses = engine.diagnose_each(readings)
    blocks: list[Any] = []
    for test, diagnosis in diagnoses.items():
        text = f"{test}  {diagnosis}".strip()
        blocks += [text, diagnosis.table()] if diagnosis.explanations[1:] else [text]
        print(json.dumps({"test": test, **diagnosis.to_dict()}) if as_json else _wrapped(text))
    if report:
        _write(report, "Diagnosis", *blocks)
    raise typer.Exit(0 if all(each.explanations for each in diagnoses.values()) else NO_ANSWER)


@_command_on_readings
def trend(engine: "Engine", readings: "Readings", report: Path | None, as_json: bool) -> None:
    """Find what has drifted during a series of tests, and what has stepped and when."""
    found = engine.trend(readings)
    lines = str(found).splitlines()
    print(json.dumps(found.to_dict()) if as_json else "\n".join(map(_wrapped, lines)))
    if report:
        tables = [found.table()] if any(rivals[1:] for rivals in found.events) else []
        _write(report, "Trend", *lines, *tables, {"History": found.plot()})


def _open(path: Path, healthy: Path | None, overrides: list[str] | None) -> "Engine":
    from svpen_core import parse_setting

    from ._engine import Engine

    changes = dict(map(parse_setting, overrides or []))
    if healthy:
        changes["readings.healthy"] = str(healthy.resolve())
    engine = Engine.from_file(path / "engine.toml" if path.is_dir() else path, changes)
    if engine.healthy:
        print(f"Healthy: {engine.healthy.description}", file=sys.stderr)
    return engine


def _read(engine: "Engine", path: Path) -> "Readings":
    readings = engine.read(path)
    print(f"Read {readings.description}", file=sys.stderr)
    return readings


def _wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _show(table: "Details") -> None:
    cells = [list(map(str, row)) for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    print(table.title, *lines, sep="\n")


def _write(path: Path, title: str, *blocks: Any) -> None:
    from svpen_core import write_report

    write_report(path, title, *blocks)
    print(f"Wrote {path}", file=sys.stderr)

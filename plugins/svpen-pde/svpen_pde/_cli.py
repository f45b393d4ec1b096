"""The commands under `svpen pde`."""

import inspect
import json
import sys
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from svpen_core import InputError, command_line, unknown_name

if TYPE_CHECKING:
    from ._data.samples import Samples
    from ._neural.networks import Cpinn

app = typer.Typer(
    help="Discover the equation behind a few sensors, then be the missing sensor.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_EXAMPLES = Path(__file__).parent / "examples"
_READ_KEYS = ("decimal", "separator", "dates", "skip", "header", "sheet", "encoding")
_DEFAULT_COMPONENTS = {
    "net_u": "net-u",
    "net_g": "net-g",
    "net_rp": "net-u-rp",
    "buffer": "collocation",
}


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


Text = str | None
Texts = list[str] | None
Set = Annotated[
    Texts, _option("--set", "KEY=VALUE", "Set up the networks: net_u=small, buffer.share=1, ...")
]
Seed = Annotated[int, typer.Option(metavar="N", help="Seeds the networks.")]
Out = Annotated[Path | None, _option("--out", "DIR", "Write the results and a report here.")]
Read = Annotated[Texts, _option("--read", "KEY=VALUE", f"{', '.join(_READ_KEYS)}.")]
Inputs = Annotated[
    Text, _option("--inputs", "A,B,...", "Columns of measured inputs, such as power.")
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="What discover --out wrote.")]
At = Annotated[str, _option("--at", "X,X,...", "Where to predict.")]
Lhs = Annotated[Text, _option("--lhs", "u_t|u_tt", "The left side, if it is known.")]
Json = Annotated[bool, typer.Option("--json", help="Print one line of JSON.")]


def _names(text: Text) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _table_options(read: Texts) -> dict[str, Any]:
    from ._data.reading import numbers

    options = {}
    typed = {"skip": lambda v: int(numbers(v, "skip")[0]), "header": lambda v: v.lower() == "true"}
    for key, _, value in (setting.partition("=") for setting in read or []):
        if key not in _READ_KEYS:
            raise unknown_name("--read key", key, _READ_KEYS)
        options[key] = typed.get(key, str)(value)
    return options


def _read(
    path: Path,
    x: Annotated[Text, _option("--x", "NAME", "The column or array of x, or FIRST:LAST.")] = None,
    t: Annotated[Text, _option("--t", "NAME", "The column or array of t, or FIRST:LAST.")] = None,
    u: Annotated[Text, _option("--u", "NAME", "The column or array of u.")] = None,
    rows: Annotated[Text, _option("--rows", "x|t", "What a grid's rows are, if unclear.")] = None,
    sensors: Annotated[
        Text, _option("--sensors", "A,B,...", "A logger's columns; * matches any text.")
    ] = None,
    positions: Annotated[Text, _option("--positions", "X,X,...", "Where its sensors are.")] = None,
    inputs: Inputs = None,
    read: Read = None,
) -> "Samples":
    from ._data.reading import numbers, read_samples

    options: dict[str, Any] = _table_options(read) | {"x": x, "t": t, "u": u, "rows": rows}
    options |= {"sensors": _names(sensors) or None, "inputs": _names(inputs)}
    if positions:
        options["positions"] = numbers(positions, "--positions")
    samples = read_samples(path, **options)
    columns = {"x": samples.x, "t": samples.t, "u": samples.u}
    spans = (f"{name} from {v.min():.6g} to {v.max():.6g}" for name, v in columns.items())
    _say("\n".join([f"Read {len(samples)} readings: {', '.join(spans)}.", *samples.notes]))
    return samples


def _with_reading_options(command: Any) -> Any:
    """Show Typer the options of `_read` in place of the command's `**reading`."""
    *own, _ = inspect.signature(command).parameters.values()
    _, *reading = inspect.signature(_read).parameters.values()
    command.__signature__ = inspect.Signature([*own, *reading])
    return command


def _networks(overrides: list[str]) -> "Cpinn":
    from svpen_core import override, parse_setting, validate

    from ._neural.networks import Cpinn

    table = dict(_DEFAULT_COMPONENTS)  # by name, so that one of their settings can be set alone
    override(table, dict(map(parse_setting, overrides)))
    return validate(Cpinn, table, "--set")


def _prepare(out: Path | None, *names: str) -> None:
    """Refuse before the work is done, and not after it."""
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        if present := [name for name in names if (out / name).exists()]:
            raise InputError(f"{out / present[0]} exists already. Remove it or use another folder.")


def _rerun() -> str:
    return f"To rerun: {command_line(['svpen', *sys.argv[1:]])}"


@app.command()
@_with_reading_options
def discover(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="One for each experiment.", show_default=False),
    ] = None,
    example: Annotated[Text, _option("--example", "NAME", "Use an example's data: heat.")] = None,
    terms: Annotated[Text, _option("--terms", "u_x,u_xx,...", "The candidate terms.")] = None,
    lhs: Lhs = None,
    source: Annotated[
        Text, _option("--source", "CLASS,...", "none, static, uniform, localised or rank-one.")
    ] = None,
    geometry: Annotated[
        Text, _option("--geometry", "NAME,...", "slab, cylinder or sphere.")
    ] = None,
    medium: Annotated[Text, _option("--medium", "NAME,...", "uniform, layers or graded.")] = None,
    noise: Annotated[Text, _option("--noise", "NOISE", "0.05, '2 %', student, ...")] = None,
    position_error: Annotated[
        Text, _option("--position-error", "SD", "Of each sensor: 0.002, '1 %'.")
    ] = None,
    gain_error: Annotated[Text, _option("--gain-error", "SD", "Of each sensor: '2 %'.")] = None,
    offset_error: Annotated[Text, _option("--offset-error", "SD", "Of each sensor.")] = None,
    left: Annotated[Texts, _option("--left", "u=0", "A condition at the left end.")] = None,
    right: Annotated[Texts, _option("--right", "u_x=0", "A condition at the right end.")] = None,
    domain: Annotated[
        Text, _option("--domain", "A,B", "The ends, if not the outermost samples.")
    ] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="fast or cpinn.")] = "fast",
    overrides: Set = None,
    seed: Seed = 0,
    out: Out = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Find the equation behind readings of u(x, t). Exit status 1 means rejected."""
    from svpen_core import parse_setting

    from ._data.reading import numbers
    from ._discovery import discover as discovery

    if (not files) == (example is None):
        raise InputError("Give a data file, or --example heat.")
    settings: dict[str, Any] = {}
    if not files:
        known = [folder.name for folder in _EXAMPLES.iterdir()]
        if example not in known:
            raise unknown_name("example", example, known)
        settings = tomllib.loads((_EXAMPLES / example / "discover.toml").read_text("utf-8"))
        files = [_EXAMPLES / example / settings.pop("file")]
    given = {"terms": terms, "lhs": lhs, "source": source, "left": left, "right": right}
    given |= {"geometry": geometry, "medium": medium, "position_error": position_error}
    given |= {"gain_error": gain_error, "offset_error": offset_error}
    if noise is not None:
        settings["noise"] = parse_setting(f"noise={noise}")[1]
    settings |= {key: value for key, value in given.items() if value is not None}
    if domain is not None:
        settings["domain"] = numbers(domain, "--domain")
    if overrides and method.lower() != "cpinn":
        raise InputError("--set is for the networks, which only --method cpinn uses.")
    settings["method"] = _networks(overrides) if overrides else method
    samples = [_read(file, **reading) for file in files]
    _prepare(out, "model.json", "discovery.json")
    found = discovery.discover(samples, seed=seed, progress=_say, **settings)
    line = json.dumps(found.to_dict())
    print(line if as_json else found)
    if out is not None:
        from svpen_core import Details, write_report

        found.equation.save(out / "model.json")
        (out / "discovery.json").write_text(line + "\n", "utf-8")
        write_report(
            out / "report.html",
            f"The equation behind {', '.join(file.name for file in files)}",
            *found.summary(),
            Details("Candidates, against the winner (lower is better)", *found.table()),
            found.plot(),
            _rerun(),
            verdict=found.verdict,
            reason=found.reason,
        )
        print(f"Wrote model.json, discovery.json and report.html to {out}.", file=sys.stderr)
    raise typer.Exit(1 if found.verdict == "rejected" else 0)


@app.command()
@_with_reading_options
def predict(
    model: Model,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Readings of fixed sensors.")],
    at: At,
    predictor: Annotated[
        str, typer.Option(metavar="NAME", help="auto, all, pde, netu-rp, linear or cubic.")
    ] = "auto",
    overrides: Set = None,
    seed: Seed = 0,
    out: Out = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Give u, with a 95 % interval, where no sensor is. Prints CSV: x, t, u, low, high."""
    import numpy as np

    from ._data.reading import numbers
    from ._equations.equation import Equation
    from ._sensor import predict as sensor

    equation, x = Equation.load(model), numbers(at, "--at")
    predictor = predictor.lower()
    if overrides and not sensor.uses_networks(equation, predictor):
        raise InputError("--set is for the networks. Add --predictor netu-rp or --predictor all.")
    networks = _networks(overrides) if overrides else None
    samples = _read(file, **reading)
    _prepare(out, "prediction.csv")
    found = sensor.predict(equation, samples, x, predictor=predictor, seed=seed, networks=networks)
    print(found, file=sys.stdout if out and not as_json else sys.stderr)
    if as_json:
        print(json.dumps(found.to_dict()))
    if out or not as_json:
        low, high = found.u - found.margin, found.u + found.margin
        table = np.stack([*np.meshgrid(found.x, found.t), found.u, low, high], -1).reshape(-1, 5)
        target = out / "prediction.csv" if out else sys.stdout
        np.savetxt(
            target, table, "%.10g,%.15g,%.10g,%.10g,%.10g", header="x,t,u,low,high", comments=""
        )
    if out is not None:
        from svpen_core import write_report

        write_report(
            out / "prediction.html",
            f"A soft sensor on {file.name}",
            f"Equation: {equation}",
            *found.summary(),
            found.plot(),
            _rerun(),
        )
        print(f"Wrote prediction.csv and prediction.html to {out}.", file=sys.stderr)


@app.command()
def live(
    model: Model,
    positions: Annotated[str, _option("--positions", "X,X,...", "Where the sensors are.")],
    at: At,
    t: Annotated[Text, _option("--t", "NAME", "The column of the time.")] = None,
    sensors: Annotated[
        Text, _option("--sensors", "A,B,...", "Their columns, else the rest; * matches any text.")
    ] = None,
    reference: Annotated[
        Text, _option("--reference", "A,...", "For each of --at, a temporary sensor's column.")
    ] = None,
    separator: Annotated[str, typer.Option(metavar="CHARACTER", help="Between columns.")] = ",",
) -> None:
    """Estimate u from each line of standard input. Prints CSV: x, t, u, low, high, faults."""
    from ._data.reading import numbers
    from ._sensor.live import SoftSensor
    from ._sensor.stream import Columns, follow

    sensor = SoftSensor(model, x := numbers(positions, "--positions"), numbers(at, "--at"))
    columns = Columns(t, _names(sensors), _names(reference), len(x))
    # A serial line brings stray bytes, which must spoil no more than their own line.
    lines = (line.decode(errors="replace") for line in sys.stdin.buffer)
    for line in follow(sensor, lines, columns, separator, _say):
        print(line, flush=True)


@app.command()
def fields(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Arrays on a grid, or its rows.")],
    names: Annotated[
        Text, _option("--fields", "u,v", "The fields; else all that there are.")
    ] = None,
    t: Annotated[Text, _option("--t", "NAME", "The column or array of t.")] = None,
    x: Annotated[Text, _option("--x", "NAME", "The column or array of x.")] = None,
    y: Annotated[Text, _option("--y", "NAME", "The column or array of y.")] = None,
    order: Annotated[Text, _option("--order", "xyt", "The order of the arrays' axes.")] = None,
    lhs: Lhs = None,
    read: Read = None,
    as_json: Json = False,
) -> None:
    """Find the equations of 2-D, coupled or complex fields on a dense grid."""
    from ._fields.discover import discover_fields
    from ._fields.grids import read_fields

    options = _table_options(read)
    grid = read_fields(file, fields=_names(names), t=t, x=x, y=y, order=order, **options)
    sizes = ", ".join(f"{len(points)} points of {name}" for name, points in grid.axes.items())
    _say(f"Read {', '.join(grid.values)} on {sizes}.")
    found = discover_fields(grid, lhs=lhs)
    print(json.dumps(found.to_dict()) if as_json else found)
    raise typer.Exit(1 if found.verdict == "rejected" else 0)

"""`svpen pde discover` and `svpen pde predict`."""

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
Json = Annotated[bool, typer.Option("--json", help="Print one line of JSON.")]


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
    read: Annotated[Texts, _option("--read", "KEY=VALUE", f"{', '.join(_READ_KEYS)}.")] = None,
) -> "Samples":
    from ._data.reading import numbers, read_samples

    options: dict[str, Any] = {"x": x, "t": t, "u": u, "rows": rows}
    typed = {"skip": lambda v: int(numbers(v, "skip")[0]), "header": lambda v: v.lower() == "true"}
    for key, _, value in (setting.partition("=") for setting in read or []):
        if key not in _READ_KEYS:
            raise unknown_name("--read key", key, _READ_KEYS)
        options[key] = typed.get(key, str)(value)
    if sensors:
        options["sensors"] = [name.strip() for name in sensors.split(",")]
    if positions:
        options["positions"] = numbers(positions, "--positions")
    samples = read_samples(path, **options)
    columns = {"x": samples.x, "t": samples.t, "u": samples.u}
    spans = (f"{name} from {v.min():.6g} to {v.max():.6g}" for name, v in columns.items())
    print(f"Read {len(samples)} readings: {', '.join(spans)}.", file=sys.stderr)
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
    file: Annotated[Path | None, typer.Argument(metavar="FILE", show_default=False)] = None,
    example: Annotated[Text, _option("--example", "NAME", "Use an example's data: heat.")] = None,
    terms: Annotated[Text, _option("--terms", "u_x,u_xx,...", "The candidate terms.")] = None,
    lhs: Annotated[Text, _option("--lhs", "u_t|u_tt", "The left side, if it is known.")] = None,
    source: Annotated[
        Text, _option("--source", "CLASS,...", "none, static, uniform, localised or rank-one.")
    ] = None,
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
    from ._data.reading import numbers
    from ._discovery import discover as discovery

    if (file is None) == (example is None):
        raise InputError("Give a data file, or --example heat.")
    settings: dict[str, Any] = {}
    if file is None:
        known = [folder.name for folder in _EXAMPLES.iterdir()]
        if example not in known:
            raise unknown_name("example", example, known)
        settings = tomllib.loads((_EXAMPLES / example / "discover.toml").read_text("utf-8"))
        file = _EXAMPLES / example / settings.pop("file")
    given = {"terms": terms, "lhs": lhs, "source": source, "left": left, "right": right}
    settings |= {key: value for key, value in given.items() if value is not None}
    if domain is not None:
        settings["domain"] = numbers(domain, "--domain")
    if overrides and method.lower() != "cpinn":
        raise InputError("--set is for the networks, which only --method cpinn uses.")
    settings["method"] = _networks(overrides) if overrides else method
    samples = _read(file, **reading)
    _prepare(out, "model.json", "discovery.json")
    found = discovery.discover(samples, seed=seed, **settings)
    line = json.dumps(found.to_dict())
    print(line if as_json else found)
    if out is not None:
        from svpen_core import Details, write_report

        found.equation.save(out / "model.json")
        (out / "discovery.json").write_text(line + "\n", "utf-8")
        write_report(
            out / "report.html",
            f"The equation behind {file.name}",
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
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What discover --out wrote.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Readings of fixed sensors.")],
    at: Annotated[str, _option("--at", "X,X,...", "Where to predict.")],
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

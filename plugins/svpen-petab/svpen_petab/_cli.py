"""`svpen petab simulate` and `svpen petab solve`."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

from svpen_core import InputError, solve_command

app = typer.Typer(
    help="Simulate or fit a PEtab problem.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def simulate(
    file: Annotated[Path, typer.Argument(metavar="FILE.yaml", show_default=False)],
    parameters: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Another parameter table, such as that of a fit."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new simulation table to write.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON.")] = False,
) -> None:
    """Give the log-likelihood and chi-square at the nominal values."""
    from . import _api

    if out and out.exists():
        raise InputError(f"{out} exists already. Choose another name, or remove it.")
    found = _api.simulate(file, parameter_file=parameters)
    if out:
        found.table.to_csv(out, sep="\t", index=False, mode="x")
    if as_json:
        record = {
            "log_likelihood": _finite(found.log_likelihood),
            "chi2": _finite(found.chi2),
            "simulations": [*map(_finite, found.table["simulation"])],
        }
        print(json.dumps(record))
    else:
        print(
            f"Log-likelihood {found.log_likelihood:.8g}, chi-square {found.chi2:.8g}, "
            f"{len(found.table)} measurements."
        )


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


app.command("solve", help="Estimate the parameters, with the options of `svpen solve`.")(
    solve_command("petab", "FILE.yaml")
)

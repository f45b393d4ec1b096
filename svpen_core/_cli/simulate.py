"""`svpen simulate`."""

import csv
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._base.exceptions import InputError
from .common import Device, Example, Overrides, ProblemPath, Seed, long_run, open_problem

if TYPE_CHECKING:
    from .._spec.observations import Observations
    from .._spec.problem import Problem


def simulate(
    path: ProblemPath = None,
    example: Example = None,
    state: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="A parameter's value; the others take their start."
        ),
    ] = None,
    noise: Annotated[bool, typer.Option("--noise", help="Add the problem's noise.")] = False,
    count: Annotated[int, typer.Option(metavar="N", min=1, help="How many noisy copies.")] = 1,
    seed: Seed = None,
    device: Device = None,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new CSV file to write.")
    ] = None,
) -> None:
    """Run the model at a state, and write what would be measured as CSV that `solve` can read."""
    import numpy as np

    from .._io.problem_file.data_section import with_noise
    from .._io.problem_file.toml import parse_setting
    from .._spec.observations import gather

    if out and out.exists():
        raise InputError(f"{out} exists already. Choose another name, or remove it.")
    with long_run():
        source = open_problem(path, example, overrides, seed=seed, device=device)
        problem = source.problem()
        given = source.document.data.get("simulate", {}).get("state", {})
        truth = problem.state_at(given | dict(map(parse_setting, state or [])))
        made = gather([problem.simulate(**truth)], problem.units)
    if noise or count > 1:
        clean = made.values
        made = with_noise(made, problem, count, np.random.default_rng(problem.options.seed))
        if (made.values == clean).all():
            raise InputError("The problem states no noise. Add --set data.noise=LEVEL.")
    used = ", ".join(f"{name} = {value:g}" for name, value in truth.items())
    print(f"Simulated at {used}", file=sys.stderr)
    with out.open("x", newline="", encoding="utf-8") if out else nullcontext(sys.stdout) as stream:
        csv.writer(stream, lineterminator="\n").writerows(_rows(problem, made))


def _rows(problem: "Problem", made: "Observations") -> list[list[Any]]:
    """A row for each observation of named numbers; otherwise a column for each series."""
    from .._io.report.records import as_text, with_unit

    def head(name: str, unit: str) -> str:
        return as_text(with_unit(name, unit))

    axis, value = problem.model.titles()
    points = 0 if problem.axis is None else problem.axis.size
    sizes = {place.stop - place.start for place in made.slices.values()}
    if problem.axis is not None and points > 1 and sizes == {points} and len(made) == 1:
        heads = [head(name, problem.units.get(name, "")) for name in made.slices]
        series = zip(problem.axis.tolist(), *made.values.reshape(-1, points).tolist(), strict=True)
        return [[head(axis or "axis", problem.axis_unit), *heads], *map(list, series)]
    if made.slices:
        names = []
        for name, place in made.slices.items():
            size = place.stop - place.start
            parts = [name] if size == 1 else [f"{name}[{i}]" for i in range(size)]
            names += [head(part, problem.units.get(name, "")) for part in parts]
        return [names, *made.values.tolist()]
    numbers = [""] if len(made) == 1 else range(1, len(made) + 1)
    parts = [" real", " imag"] if made.layout.complex else [""]
    names = [head(f"{value or 'value'}{n}{part}", problem.unit) for n in numbers for part in parts]
    rows = made.values.reshape(len(names), -1).T.tolist()
    if problem.axis is None or problem.axis.shape != (len(rows),):
        return [names, *rows]
    pairs = zip(problem.axis.tolist(), rows, strict=True)
    return [[head(axis or "axis", problem.axis_unit), *names], *([x, *row] for x, row in pairs)]

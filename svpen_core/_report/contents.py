"""What the report of `svpen solve` says, in order."""

import json
import platform
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from .._models.base import Details
from .._problem.problem import Problem
from .._registry import registry
from .._results.result import Result
from .._results.text import with_deviation
from .page import Block, Styled
from .plots import compared, fit_figures, search_figures, series_figure
from .records import with_unit
from .series import Series

MOST_ROWS = 200


def report_title(problem: Problem) -> str:
    if problem.path is None:
        return "SVPEN report"
    name = problem.path.parent.name if problem.path.stem == "problem" else problem.path.stem
    return f"SVPEN report: {name}"


def report_blocks(
    series: Series, problem: Problem, command: str | Sequence[str], cut_short: bool
) -> Iterator[Block]:
    if cut_short:
        yield Styled("unfinished", "The run was stopped. Run the same command again to resume.")
    if series.count > 1:
        yield from _batch(series, problem)
    for place, result in series.in_full().items():
        if series.count > 1:
            yield Styled("heading", f"Observation {place + 1}{result.label and ': '}{result.label}")
        yield from _one(result)
    yield from _rerun(problem, command)


def _batch(series: Series, problem: Problem) -> Iterator[Block]:
    verdict = next(name for name in ("rejected", "unchecked", "accepted") if series.verdicts[name])
    counts = ", ".join(f"{count:,} {name}" for name, count in series.verdicts.most_common())
    mixed = verdict == "rejected" and len(series.verdicts) > 1
    yield Styled(
        "partly rejected" if mixed else verdict,
        f"Of {series.count:,} observations: {counts}. They took {series.calls:,} simulator calls.",
    )
    numbers = series.numbers()
    titles = [with_unit(name, problem.units.get(name, "")) for name in series.names]
    sound = numbers["rejected"] == 0
    if sound.sum() > 1:
        rows: list[list[Any]] = [
            [title, *np.quantile(values, [0.5, 0, 1]), _typical(spreads)]
            for title, values, spreads in zip(
                titles, numbers["states"][:, sound], numbers["spreads"][:, sound], strict=True
            )
        ]
        columns = ["parameter", "median", "lowest", "highest", "typical error bar"]
        yield Details("Parameters" + ", without the rejected observations" * mixed, columns, rows)
    yield {"Each parameter over the series": series_figure(series, problem.units)}
    if series.rejections:
        title = _first("Rejections", len(series.rejections), series.verdicts["rejected"])
        yield Details(title, ["observation", "label", "reason"], series.rejections)
    listed: list[list[Any]] = [
        [
            at + 1, label, verdict,
            *map(_estimate, numbers["states"][:, at], numbers["spreads"][:, at]),
            numbers["error"][at], int(numbers["calls"][at]),
        ]
        for at, (label, verdict) in enumerate(series.listed)
    ]  # fmt: skip
    columns = ["observation", "label", "verdict", *titles, "error", "calls"]
    yield Details(_first("Results", len(listed), series.count), columns, listed)


def _first(title: str, shown: int, count: int) -> str:
    return title if shown == count else f"{title}: the first {shown} of {count:,} (the CSV has all)"


def _two_digits(spread: float) -> float:
    return float(f"{spread:.2g}")


def _typical(spreads: np.ndarray) -> float:
    known = spreads[np.isfinite(spreads)]
    return _two_digits(np.median(known)) if len(known) else np.nan


def _estimate(value: float, spread: float | None) -> str:
    if not np.isfinite(value):
        return ""
    if not spread or not np.isfinite(spread):
        return with_deviation(value, None)
    return f"{with_deviation(value, spread)} ± {_two_digits(spread):g}"


def _one(result: Result) -> Iterator[Block]:
    yield Styled(result.verdict, result.reason)
    if result.output is None:
        return
    yield _parameters(result)
    yield _standing(result)
    yield from (Styled("note", note) for note in result.notes)
    yield from _tables(result)
    yield fit_figures(result)
    try:
        yield from result.problem.model.details(result)
        yield result.problem.model.figures(result)
    except Exception as error:  # a plugin's extras must not cost the whole report
        yield Styled("note", f"The model's own tables and figures are missing: {error!r}")
    yield search_figures(result)


def _shared_doubt(result: Result) -> str:
    """Why there are no error bars, if the reason is the same for several parameters and all."""
    doubts = [result.doubts.get(name, "") for name in result.problem.space.names]
    return doubts[0] if len(doubts) > 1 and len(set(doubts)) == 1 else ""


def _parameters(result: Result) -> Details:
    space, rows = result.problem.space, []
    for name, value in result.state.items():
        unknown = space.unknowns.get(name)
        searched = f"{unknown.low:.6g} to {unknown.high:.6g}" if unknown and unknown.bounded else ""
        doubt = "" if _shared_doubt(result) else result.doubts.get(name, "")
        remark = doubt and f"no error bar: {doubt}" if unknown else "fixed"
        shown = _estimate(value, result.uncertainty.get(name))
        rows.append([name, shown, result.units[name], searched, remark])
    return Details("Parameters", ["parameter", "value", "unit", "bounds", ""], rows)


def _standing(result: Result) -> str:
    said = []
    if result.noise:
        level = "stated noise" if result.noise == "stated" else "noise that the residuals show"
        said.append(f"Error bars are one standard deviation, for the {level}.")
    if doubt := _shared_doubt(result):
        said.append(f"No parameter has an error bar: {doubt}.")
    limit = "" if result.threshold is None else f", and up to {result.threshold:.5g} is accepted"
    said.append(f"The error is {result.error:.5g}{limit}.")
    failed = f", of which {result.failures:,} failed" if result.failures else ""
    calls = f"{result.calls:,} simulator call{'s' * (result.calls != 1)}"
    return " ".join([*said, f"It took {calls}{failed}, in {result.mode} mode."])


def _tables(result: Result) -> Iterator[Details]:
    units, names = result.problem.units, result.problem.space.names
    if pairs := list(result.correlations.items())[:15]:
        rows = [[first, second, f"{value:+.3f}"] for (first, second), value in pairs]
        yield Details("Correlations, strongest first", ["parameter", "with", "correlation"], rows)
    if result.alternatives:
        states = [result.state, *result.alternatives]
        columns = ["parameter", "this state", *(f"other {n}" for n in range(1, len(states)))]
        values: list[list[Any]] = [
            [with_unit(n, units.get(n, "")), *(state[n] for state in states)] for n in names
        ]
        yield Details("Other states that the simulator also confirms", columns, values)
    single = [
        [name or "value", measured[0], fit[0], measured[0] - fit[0], units.get(name, "")]
        for name, (measured, fit) in compared(result).items()
        if len(measured) == 1
    ]
    if single:
        columns = ["quantity", "measured", "fit", "residual", "unit"]
        yield Details("Measurement, fit and residual", columns, single[:MOST_ROWS])
    if len(result.parts) > 1:
        yield Details(
            "Parts of the error", ["component", "before its weight"], [*result.parts.items()]
        )


def _rerun(problem: Problem, command: str | Sequence[str]) -> Iterator[Block]:
    yield Styled("heading", "To run it again")
    if command:
        typed = command if isinstance(command, str) else shlex.join(command)
        yield Styled("code", f"cd {shlex.quote(str(Path.cwd()))}\n{typed}")
    packages = [
        *dict.fromkeys(name.partition(".")[0] for name in registry().plugins),
        "numpy",
        "scipy",
    ]
    facts = {
        "problem file": str(problem.path or ""),
        "data": problem.source,
        "written": f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %z}",
        "versions": ", ".join([*map(_release, packages), f"Python {platform.python_version()}"]),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    yield Details("This run", ["", ""], [fact for fact in facts.items() if fact[1]])
    if problem.table:
        yield "The problem, with every override. Its paths are relative to the problem file."
        yield Styled("code", "\n".join(_toml(problem.table)))


def _release(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return package


def _toml(table: Mapping[str, Any]) -> Iterator[str]:
    sections = {key: value for key, value in table.items() if isinstance(value, Mapping)}
    yield from (_pair(key, value) for key, value in table.items() if key not in sections)
    for name, section in sections.items():
        yield f"[{_key(name)}]"
        yield from (_pair(key, value) for key, value in section.items())


def _key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _value(key)


def _pair(key: str, value: Any) -> str:
    return f"{_key(key)} = {_value(value)}"


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_pair(*pair) for pair in value.items())} }}"
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{', '.join(map(_value, value))}]"
    return (
        str(value)
        if isinstance(value, float)
        else json.dumps(value, ensure_ascii=False, default=str)
    )

"""What the report of `svpen solve` says, in order."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._base.exceptions import counted
from ..._base.formatting import with_deviation
from ..._spec.given_units import InGivenUnits
from ..._spec.model import Details
from ..._spec.problem import Problem
from ..._spec.result import Result
from ..problem_file.document import file_of
from ..result_text import mode_table, posterior_in_words, predicted_outputs, shown_interval
from .corner import corner_figures
from .page import Block, Styled
from .plots import compared, fit_figures, titled
from .progress_plots import search_figures, series_figure
from .records import with_unit
from .rerun import rerun_blocks
from .series import Series

MAX_ROWS, MAX_CORRELATIONS = 200, 15


def report_title(problem: Problem) -> str:
    if not (file := file_of(problem)) or not file.path:
        return "SVPEN report"
    name = file.path.parent.name if file.path.stem == "problem" else file.path.stem
    return f"SVPEN report: {name}"


def report_blocks(
    series: Series, problem: Problem, command: Sequence[str], cut_short: bool
) -> Iterator[Block]:
    if cut_short:
        yield Styled("unfinished", "The run was stopped. Run the same command again to resume.")
    if series.count > 1:
        yield from _batch(series)
    for place, result in series.in_full().items():
        if series.count > 1:
            yield Styled("heading", titled(f"Observation {place + 1}", result.label))
        yield from _one(result)
    yield from rerun_blocks(problem, command)


def _batch(series: Series) -> Iterator[Block]:
    verdict = next(name for name in ("rejected", "unchecked", "accepted") if series.verdicts[name])
    counts = ", ".join(f"{count:,} {name}" for name, count in series.verdicts.most_common())
    mixed = verdict == "rejected" and len(series.verdicts) > 1
    calls = counted(series.calls, "simulator call")
    failed = f", of which {series.failures:,} failed" if series.failures else ""
    yield Styled(
        "partly rejected" if mixed else verdict,
        f"Of {series.count:,} observations: {counts}. They took {calls}{failed}.",
    )
    numbers = series.numbers()
    titles = [with_unit(name, series.units.get(name, "")) for name in series.names]
    sound = numbers["rejected"] == 0
    if sound.sum() > 1:
        rows: list[list[Any]] = [
            [title, *np.quantile(values, [0.5, 0, 1]), _typical(sds)]
            for title, values, sds in zip(
                titles, numbers["states"][:, sound], numbers["sds"][:, sound], strict=True
            )
        ]
        columns = ["parameter", "median", "lowest", "highest", "typical error bar"]
        title = "Parameters, without the rejected observations" if mixed else "Parameters"
        yield Details(title, columns, rows)
    yield {"Each parameter over the series": series_figure(series)}
    if series.rejections:
        title = _first("Rejections", len(series.rejections), series.verdicts["rejected"])
        yield Details(title, ["observation", "label", "reason"], series.rejections)
    listed: list[list[Any]] = [
        [
            at + 1, label, verdict,
            *map(_brief, numbers["states"][:, at], numbers["sds"][:, at], intervals),
            numbers["error"][at], int(numbers["calls"][at]), failures or "",
        ]
        for at, (label, verdict, failures, intervals) in enumerate(series.listed)
    ]  # fmt: skip
    columns = ["observation", "label", "verdict", *titles, "error", "calls", "failed calls"]
    yield Details(_first("Results", len(listed), series.count), columns, listed)


def _first(title: str, shown: int, count: int) -> str:
    return title if shown == count else f"{title}: the first {shown} of {count:,} (the CSV has all)"


def _two_digits(sd: float) -> float:
    return float(f"{sd:.2g}")


def _typical(sds: np.ndarray) -> float:
    known = sds[np.isfinite(sds)]
    return _two_digits(np.median(known)) if len(known) else np.nan


def _estimate(value: float, sd: float | None) -> str:
    if not np.isfinite(value):
        return ""
    if not sd or not np.isfinite(sd):
        return with_deviation(value, None)
    return f"{with_deviation(value, sd)} ± {_two_digits(sd):g}"


def _brief(value: float, sd: float, interval: str) -> str:
    return f"{with_deviation(value, None)} (95 %: {interval})" if interval else _estimate(value, sd)


def _one(result: Result) -> Iterator[Block]:
    yield Styled(result.verdict, result.reason)
    if result.output is None:
        yield f"It took {result.calls_in_words}."
        return
    yield _parameters(InGivenUnits(result))
    yield _assumptions_and_cost(result)
    yield from posterior_in_words(result)
    yield from (Styled("note", note) for note in result.notes)
    yield from _tables(InGivenUnits(result))
    yield fit_figures(result)
    yield corner_figures(result)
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


def _parameters(result: InGivenUnits) -> Details:
    space, shared_doubt, rows = result.problem.space, _shared_doubt(result), []
    for name, value in result.state.items():
        unknown = space.unknowns.get(name)
        searched = ""
        if unknown and unknown.bounded:
            searched = " to ".join(
                f"{result.value(name, end):.6g}" for end in (unknown.low, unknown.high)
            )
        remark = "" if unknown else result.role(name)
        if unknown and result.doubts.get(name) and not shared_doubt:
            remark = f"no error bar: {result.doubts[name]}"
        shown = _estimate(value, result.uncertainty.get(name))
        rows.append(
            [name, shown, shown_interval(result, name), result.units[name], searched, remark]
        )
    columns = ["parameter", "value", "95 % interval", "unit", "bounds", ""]
    return Details("Parameters", columns, rows)


def _assumptions_and_cost(result: Result) -> str:
    said = []
    if result.noise:
        level = "stated noise" if result.noise == "stated" else "noise that the residuals show"
        said.append(f"Error bars are one standard deviation, for the {level}.")
    if result.noise and result.intervals:
        said.append("Where no interval is shown, it is the value ± 2 standard deviations.")
    if fitted := ", ".join(f"{k} = {v:.3g}" for k, v in result.noise_parameters.items()):
        said.append(f"Fitted noise: {fitted}.")
    if doubt := _shared_doubt(result):
        said.append(f"No parameter has an error bar: {doubt}.")
    limit = "" if result.threshold is None else f", and up to {result.threshold:.5g} is accepted"
    said.append(f"The error is {result.error:.5g}{limit}.")
    said.append(f"It took {result.calls_in_words}, in {result.mode} mode.")
    return " ".join(said)


def _tables(result: Result) -> Iterator[Details]:
    units, names = result.problem.units, result.problem.space.names
    if outputs := predicted_outputs(result):
        columns = ["output", "value", "95 % interval", "unit"]
        yield Details("Outputs that were not observed", columns, outputs[:MAX_ROWS])
    if modes := mode_table(result):
        yield Details("Modes of the posterior", modes[0], modes[1:])
    if pairs := list(result.correlations.items())[:MAX_CORRELATIONS]:
        rows = [[first, second, f"{value:+.3f}"] for (first, second), value in pairs]
        yield Details("Correlations, strongest first", ["parameter", "with", "correlation"], rows)
    if result.alternatives:
        states = [result.state, *result.alternatives]
        columns = ["parameter", "this state", *(f"other {n}" for n in range(1, len(states)))]
        values: list[list[Any]] = [
            [with_unit(n, result.units[n]), *(state[n] for state in states)] for n in names
        ]
        yield Details("Other states that the simulator also confirms", columns, values)
    single = [
        [name or "value", measured[0], fit[0], measured[0] - fit[0], units.get(name, "")]
        for name, (measured, fit) in compared(result).items()
        if len(measured) == 1
    ]
    if single:
        columns = ["quantity", "measured", "fit", "residual", "unit"]
        yield Details("Measurement, fit and residual", columns, single[:MAX_ROWS])
    if len(result.parts) > 1:
        yield Details(
            "Parts of the error", ["component", "before its weight"], [*result.parts.items()]
        )

"""Results as plain text."""

from typing import Any

from .._base.formatting import aligned, span, with_deviation, wrapped
from .._spec.given_units import InGivenUnits
from .._spec.result import Result

# An interval is shown if an end is further than this share of two deviations from those.
DIFFERENT = 0.15
MAX_OUTPUTS, MAX_MODES = 12, 6


def shown_interval(result: Result, name: str) -> str:
    """A parameter's interval, unless its value and two standard deviations say the same."""
    if name not in result.intervals:
        return ""
    (low, high), value = result.intervals[name], result.state[name]
    reach = 2 * (result.uncertainty[name] or 0)
    alike = max(abs(value - reach - low), abs(value + reach - high)) <= DIFFERENT * reach
    return "" if alike else span(low, high)


def predicted_outputs(result: Result) -> list[list[str]]:
    """The name, value, interval and unit of each single number that was not observed."""
    outputs = result.output if isinstance(result.output, dict) else {}
    return [
        [name, with_deviation(outputs[name], width), span(low, high), unit]
        for name, (low, high) in result.intervals.items()
        if name not in result.state and isinstance(low, float)
        for width, unit in [((high - low) / 4, result.problem.units.get(name, ""))]
    ]


def posterior_in_words(result: Result) -> list[str]:
    if not (posterior := result.posterior):
        return []
    said = [f"The intervals come from {len(next(iter(result.samples.values()))):,} draws."]
    said.append(str(posterior))
    if result.log_evidence is not None:
        said.append(f"The log evidence is {result.log_evidence:.2f}.")
    return [" ".join(said)]


def mode_table(result: Result) -> list[list[Any]]:
    """With its heading; empty unless the posterior has several modes."""
    modes = result.posterior.modes[:MAX_MODES] if result.posterior else []
    if len(modes) < 2:
        return []
    rows = [[name, *(f"{state[name]:.4g}" for _, state in modes)] for name in modes[0][1]]
    return [["mode of weight", *(f"{weight:.1%}" for weight, _ in modes)], *rows]


def describe_result(original: Result) -> str:
    """Everything that a person needs to know of one result."""
    result = InGivenUnits(original)
    free, units = result.problem.space.names, result.units
    rows: list[list[str]] = [["parameter", "value", "+/- 1 sd", "95 % interval", "unit", ""]]
    for name, value in result.state.items():
        deviation = result.uncertainty[name]
        remark = result.doubts.get(name, "") if name in free else result.role(name)
        bar = f"{deviation:.2g}" if deviation else "-"
        interval = shown_interval(result, name)
        rows.append([name, with_deviation(value, deviation), bar, interval, units[name], remark])
    fitted = result.problem.fits
    if not fitted:
        rows = [
            [name, value, unit, "" if name in free else remark]
            for name, value, _, _, unit, remark in rows
        ]
    elif not (has_intervals := any(row[3] for row in rows[1:])):
        rows = [row[:3] + row[4:] for row in rows]
    blocks = [wrapped(result.reason, f"{result.verdict.upper()}  "), aligned(rows)]

    names, observed, fit = result.observed_names, result.observed, result.fit
    if observed is not None and fit is not None and len(names) == len(observed):
        values = zip(names, observed.tolist(), fit.tolist(), strict=True)
        compared = [[*row, result.problem.units.get(row[0], "")] for row in values]
        blocks.append(aligned([["output", "observed", "simulated", "unit"], *compared]))
    if outputs := predicted_outputs(result):
        listed = [["not observed", "value", "95 % interval", "unit"], *outputs[:MAX_OUTPUTS]]
        more = len(outputs) - MAX_OUTPUTS
        blocks.append(aligned(listed) + (f"\n  and {more} more in the JSON" if more > 0 else ""))
    if len(result.parts) > 1:
        blocks.append(aligned([["error component", "before its weight"], *result.parts.items()]))
    if modes := mode_table(result):
        blocks.append(aligned(modes))
    if result.alternatives:
        states = [result.state, *result.alternatives[:4]]
        heads = ["", "best", *(f"other {i}" for i in range(1, len(states)))]
        table: list[list[object]] = [[*heads, "lowest found", "highest found"]]
        table += [[n, *(s[n] for s in states), *ends] for n, ends in result.ranges.items()]
        # Beside intervals, the extremes of a few states would be taken for one.
        blocks.append(aligned([row[:-2] for row in table] if result.intervals else table))
    if result.output is not None:
        for details in result.problem.model.details(original):
            blocks.append(f"  {details.title}\n{aligned([details.columns, *details.rows])}")

    facts = [
        f"Error {result.error:.6g}",
        *([f"rms residual {result.rms:.3g}"] if result.rms and fitted else []),
    ]
    facts.append(f"{result.calls_in_words} ({result.mode} mode).")
    if iterations := result.iterations:
        facts[-1] = f"{iterations} iterations, {facts[-1]}"
    lines = [", ".join(facts)]
    if result.noise:
        level = (
            "the stated noise" if result.noise == "stated" else "noise estimated from the residual"
        )
        lines.append(f"Error bars are statistical, and assume {level}.")
    if fitted and has_intervals and not all(row[3] for row in rows[1 : len(free) + 1]):
        lines.append("Where no interval is shown, it is the value +/- 2 sd.")
    lines += posterior_in_words(result)
    if result.noise_parameters:
        fitted_noise = ", ".join(f"{k} = {v:.3g}" for k, v in result.noise_parameters.items())
        lines.append(f"Fitted noise: {fitted_noise}.")
    if strong := [(pair, r) for pair, r in result.correlations.items() if abs(r) >= 0.5][:6]:
        lines.append(
            "Correlations: " + ", ".join(f"{a} and {b} {r:+.2f}" for (a, b), r in strong) + "."
        )
    blocks.append("\n".join(wrapped(line, "  ") for line in lines + result.notes))
    return "\n\n".join(blocks)

"""How `svpen solve` prints each of many observations."""

import math

from .._base.formatting import printable, with_deviation, wrapped
from .._io.result_text import shown_interval
from .._spec.given_units import InGivenUnits
from .._spec.result import NOT_WANTED, Result


def batch_line(original: Result, number: int) -> str:
    """One observation among many, in a line."""
    result = InGivenUnits(original)
    own_doubts = [name for name, doubt in result.doubts.items() if doubt not in NOT_WANTED]
    values = [
        f"{name} = {with_deviation(result.state[name], deviation)}"
        + (f" +/- {deviation:.2g}" if deviation and not interval else "")
        + f" {result.units[name]}".rstrip()
        + (f" (95 %: {interval})" if interval else "")
        + (f" ({result.doubts[name]})" if name in own_doubts else "")
        for name in (*result.problem.space.names, *result.problem.space.tied)
        for deviation, interval in [(result.uncertainty[name], shown_interval(result, name))]
        if result.error < math.inf
    ]
    label = printable(result.label) or number
    calls = result.calls_in_words.replace("simulator ", "")
    line = f"{label}  {result.verdict}  {', '.join(values)}  ({calls})"
    said = [result.reason] if result.verdict == "rejected" else []
    said += result.problem.model.remarks(original) if result.output is not None else []
    if result.posterior and not result.posterior.confirmed:
        said.append(str(result.posterior))
    return "\n".join([line, *(wrapped(text, "    ") for text in said)])

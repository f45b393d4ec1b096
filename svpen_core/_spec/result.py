"""The answer for one observation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .._base.arrays import Array, Indices
from .._base.draws import inference_data
from .._base.exceptions import InputError
from .posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .problem import Problem

Verdict = Literal["accepted", "rejected", "unchecked"]
Cause = Literal[
    "budget", "search", "bounds", "model", "simulator", "requirement", "data", "interrupted"
]
# The doubts of a result whose error bars were never sought.
NOT_WANTED = NOT_ASKED, NOT_FITTED = "error bars were not asked for", "no data were fitted"


@dataclass(frozen=True)
class History:
    """The states that were compared with the observation, in order."""

    calls: Indices
    """The calls spent by then."""
    states: Array
    """The free parameters, shape (entries, unknowns)."""
    errors: Array
    """Infinite where the simulator failed."""


class Prediction(NamedTuple):
    """What `Result.predict` returns: numbers, or arrays of the shape that the function gives."""

    value: Any
    """At the result's state."""
    interval: tuple[Any, Any]
    """The lowest and the highest value, at 95 %."""


@dataclass(eq=False)
class Result:
    """A state that the simulator was run at, and how far to trust it. Every field always exists."""

    verdict: Verdict
    """One of "accepted", "rejected", or "unchecked" if there is no criterion to judge by."""
    reason: str
    """The verdict in words and, for a rejection, what to try."""
    state: dict[str, float]
    """The parameters that the problem names, in the model's units. NaN if nothing ever ran."""
    uncertainty: dict[str, float | None]
    """One standard deviation, or None; `doubts` then says why."""
    error: float
    """The weighted sum of the error components at `state`."""
    threshold: float | None
    """The highest error that is accepted: the one given, or the one that the noise implies."""
    calls: int
    """The simulator calls that were spent on this observation."""
    mode: Literal["inverse", "optimization"]
    """It is "inverse" if an estimator's guess was the answer, and otherwise "optimization"."""
    problem: "Problem" = field(repr=False)
    """What was solved."""
    history: History = field(repr=False)
    """The states that were tried, with their errors."""
    cause: Cause | None = None
    """The kind of rejection."""
    label: str = ""
    """The name of the observation: its file or its column."""
    runs: dict[str, int] = field(default_factory=dict)
    """In a joint fit: in how many of the calls the simulator of each data set had to run."""
    failures: int = 0
    """How many of the calls failed."""
    timeouts: int = 0
    """How many of those were ended at the model's `timeout`."""
    intervals: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The 95 % interval `(low, high)` of each free or tied parameter, inside its bounds, and of
    each named output that was not observed. The ends of an array are arrays."""
    samples: dict[str, Array] = field(default_factory=dict, repr=False)
    """With `posterior=True`: equally weighted draws of the free, tied and nuisance parameters, and
    of those of the noise that were fitted."""
    log_evidence: float | None = None
    """With `posterior=True` and proper priors: the log of the likelihood's mean over the prior."""
    posterior: Posterior | None = None
    """With `posterior=True`: whether the simulator confirms the draws, and their modes."""
    doubts: dict[str, str] = field(default_factory=dict)
    """By parameter, why it has no error bar."""
    noise: Literal["stated", "estimated"] | None = None
    """The noise level that the error bars assume."""
    noise_parameters: dict[str, float] = field(default_factory=dict)
    """Those that were fitted, such as `sd`; with several outputs, `NAME.sd`."""
    log_likelihood: float | None = None
    """Of the observation at this state, with those parameters and independent points."""
    structured: float | None = None
    """If the residuals are correlated: the share of their variance that is not white."""
    gaps: int = 0
    """How many points were NaN, masked or empty, and so left out."""
    nuisance: dict[str, float] = field(default_factory=dict)
    """The nuisance parameters that matter, with the values that they would take if freed."""
    rms: float | None = None
    """The root-mean-square residual."""
    covariance: Array | None = field(default=None, repr=False)
    """Of the free parameters, in the order of `problem.space.names`; NaN where there is none."""
    alternatives: list[dict[str, float]] = field(default_factory=list)
    """Distinct states that the simulator also confirmed."""
    notes: list[str] = field(default_factory=list)
    """Remarks that qualify the result."""
    parts: dict[str, float] = field(default_factory=dict, repr=False)
    """Each error component, before its weight."""
    output: Array | dict[str, Any] | None = field(default=None, repr=False)
    """What the simulator returned at `state`."""
    observed: Array | None = field(default=None, repr=False)
    """The observation as a flat vector, in the quantity that the simulator returns."""
    residual: Array | None = field(default=None, repr=False)
    """`observed` less `fit`; NaN at the gaps."""
    standardised: Array | None = field(default=None, repr=False)
    """The residual in units of the noise."""
    observed_names: tuple[str, ...] = field(default=(), repr=False)
    """The names of the parts of `observed`, if they have names."""
    trace: dict[str, list[float]] = field(default_factory=dict, repr=False)
    """The solver's own series, with an entry for each iteration."""
    _predict: Callable[..., Prediction] | None = field(default=None, repr=False)

    @property
    def calls_in_words(self) -> str:
        """Such as "12 simulator calls, of which 3 failed (2 timed out)"."""
        text = f"{self.calls:,} simulator call{'' if self.calls == 1 else 's'}"
        if self.failures:
            text += f", of which {self.failures:,} failed"
        return f"{text} ({self.timeouts:,} timed out)" if self.timeouts else text

    @property
    def fit(self) -> Array | None:
        """The observed part of the output, with the model's linear terms."""
        if self.observed is None or self.residual is None:
            return None
        return self.observed - self.residual

    @property
    def correlations(self) -> dict[tuple[str, str], float]:
        """For each pair of parameters that have error bars, strongest first."""
        if self.covariance is None:
            return {}
        names, matrix = self.problem.space.names, self.covariance.tolist()
        sds = [(i, row[i] ** 0.5) for i, row in enumerate(matrix) if row[i] > 0]
        pairs = {
            (names[i], names[j]): matrix[i][j] / sd_j / sd_i
            for at, (j, sd_j) in enumerate(sds)
            for i, sd_i in sds[:at]
        }
        known = [(pair, value) for pair, value in pairs.items() if value == value]
        return dict(sorted(known, key=lambda item: -abs(item[1])))

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of each free parameter over `state` and `alternatives`. They are no `intervals`."""
        states = [self.state, *self.alternatives]
        return {
            name: (min(s[name] for s in states), max(s[name] for s in states))
            for name in self.problem.space.names
        }

    @property
    def iterations(self) -> int | None:
        """For a solver that keeps a trace."""
        return max(map(len, self.trace.values()), default=None)

    @property
    def units(self) -> dict[str, str]:
        return {name: self.problem.units.get(name, "") for name in self.state}

    def role(self, name: str) -> str:
        """How a parameter got its value: "free", "fixed", or such as "tied: 2 * a"."""
        space = self.problem.space
        if name in space.tied:
            doubt = f"; {self.doubts[name]}" if name in self.doubts else ""
            return f"tied: {space.tied[name].text}{doubt}"
        if name in self.problem.model.profiled():
            return self.doubts.get(name, "fitted to each call")
        return "free" if name in space.unknowns else "fixed"

    def predict(self, function: Callable[..., Any]) -> Prediction:
        """The value and the 95 % interval of a function, as `value, (low, high)`.

        Parameters
        ----------
        function
            Takes any of the parameters by name, as numbers, and returns a number or an array.
        """
        if self._predict is None:
            why = next(iter(self.doubts.values()), "the search was interrupted")
            raise InputError(f"This result has no intervals to predict from: {why}.")
        return self._predict(self, function)

    def to_arviz(self) -> Any:
        """The draws as one chain of ArviZ's `InferenceData`. It needs the extra `arviz`."""
        if not self.samples:
            raise InputError("This result has no draws. Solve with posterior=True.")
        return inference_data(self.samples, self.observed)

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON can hold it: None stands for a number that is not finite."""
        named = self.output if isinstance(self.output, dict) else {}
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "state": {name: _finite(value) for name, value in self.state.items()},
            "uncertainty": self.uncertainty,
            "intervals": {
                name: [_finite(low), _finite(high)]
                for name, (low, high) in self.intervals.items()
                if isinstance(low, float)
            },
            "log_evidence": self.log_evidence,
            "posterior": self.posterior and self.posterior.to_dict(),
            "error": _finite(self.error),
            "threshold": self.threshold,
            "calls": self.calls,
            "runs": self.runs,
            "mode": self.mode,
            "label": self.label,
            "cause": self.cause,
            "failures": self.failures,
            "timeouts": self.timeouts,
            "units": self.units,
            "doubts": self.doubts,
            "tied": {name: tie.text for name, tie in self.problem.space.tied.items()},
            "noise": self.noise,
            "noise_parameters": self.noise_parameters,
            "log_likelihood": self.log_likelihood,
            "structured": self.structured,
            "gaps": self.gaps,
            "nuisance": self.nuisance,
            "rms": self.rms,
            "correlations": [[*pair, value] for pair, value in self.correlations.items()],
            "alternatives": self.alternatives,
            "ranges": self.ranges if self.alternatives else None,
            "outputs": {name: v for name, v in named.items() if isinstance(v, float)},
            "parts": self.parts,
            "iterations": self.iterations,
            "notes": self.notes,
        }

    def plot(self) -> dict[str, "Figure"]:
        """The figures of the report, by title."""
        from .._io.report.plots import figures

        return figures(self)

    def __str__(self) -> str:
        from .._io.result_text import describe_result

        return describe_result(self)


def _finite(value: float) -> float | None:
    return value if abs(value) < np.inf else None

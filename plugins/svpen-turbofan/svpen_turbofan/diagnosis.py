"""Gas-path diagnosis: which parameter has moved away from its healthy value.

Each parameter is tried as the only one that has changed. That is far sharper than comparing
each with its own error bar, because a fault leaves its pattern on every station behind it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtri

from svpen_core import Result

# The share of healthy engines that are given a fault, and of single faults that are disowned.
FALSE_ALARMS = 1e-3
# A rival explanation is named unless the readings make it at least 20 times less likely.
RIVAL = 2 * np.log(20)


@dataclass(frozen=True)
class Change:
    """One parameter's departure from health, and its standard deviation, in per cent."""

    name: str
    percent: float
    deviation: float

    def __str__(self) -> str:
        way = "dropped" if self.percent < 0 else "risen"
        return f"{self.name} has {way} by {abs(self.percent):.2f} +/- {self.deviation:.2f} %"


@dataclass(frozen=True)
class Diagnosis:
    changes: list[Change]
    """Every parameter that the readings fix, with all of them free to move."""
    suspects: list[Change]
    """The single changes that explain the readings, the likeliest first."""
    changed: bool
    """The readings are not those of the healthy engine."""
    unknown: list[str]
    """Parameters that have no error bar, so that nothing can be said of them."""

    def __str__(self) -> str:
        if self.unknown:
            return (
                f"No diagnosis: there is no error bar for {', '.join(self.unknown)}. State the "
                "noise, widen any bound that was reached, measure more stations or fix parameters."
            )
        if not self.changed:
            return "Diagnosis: no change from the healthy engine shows above the noise."
        if self.suspects:
            return f"Diagnosis: {', or else '.join(map(str, self.suspects))}."
        clear = [change for change in self.changes if abs(change.percent) > 2 * change.deviation]
        found = "; ".join(map(str, clear or self.changes))
        return f"Diagnosis: more than one thing has changed: {found}."


def diagnose(result: Result, healthy: Mapping[str, float]) -> Diagnosis:
    """Compare a fit with the healthy values of some of its free parameters."""
    names = list(healthy)
    unknown = [name for name in names if not result.uncertainty.get(name)]
    if unknown or result.covariance is None:
        return Diagnosis([], [], False, unknown or names)
    places = [result.problem.space.names.index(name) for name in names]
    percent = np.array([healthy[name] for name in names]) / 100
    shifts = np.array([result.state[name] - healthy[name] for name in names]) / percent
    covariance = result.covariance[np.ix_(places, places)] / np.outer(percent, percent)

    information = np.linalg.inv(covariance)
    pulls, sharpness = information @ shifts, np.sqrt(np.diag(information))
    explained = (pulls / sharpness) ** 2
    total = shifts @ pulls
    changed = bool(
        explained.max() > ndtri(FALSE_ALARMS / (4 * len(names))) ** 2
        or total > chdtri(len(names), FALSE_ALARMS / 2)
    )
    single = changed and total - explained.max() < chdtri(max(len(names) - 1, 1), FALSE_ALARMS)
    suspects = [
        Change(names[i], float(pulls[i] / sharpness[i] ** 2), float(1 / sharpness[i]))
        for i in np.argsort(-explained)
        if single and explained[i] > explained.max() - RIVAL
    ]
    deviations = np.sqrt(np.diag(covariance)).tolist()
    return Diagnosis(list(map(Change, names, shifts.tolist(), deviations)), suspects, changed, [])

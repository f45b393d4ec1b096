"""A diagnosis of one test: what may have changed, how likely each explanation is, and in words."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from scipy.special import chdtri

from svpen_core import Array, Details

from ._gas_path import Cause, GasPath, Whitened
from ._inputs import COMPRESSORS, FAULT_SIZE, HEALTH, SUSPECTS
from ._rivals import AT_ONCE, SETTLES, WIDTHS, Rival, deciding_sensors, weigh

# The share of right explanations that are disowned because the noise left too much over.
FALSE_ALARMS = 1e-3
# The most rivals, and the most sensors, that a sentence names.
NAMED = 3
# Speeds are counted from pulses, and are off only this often against other sensors.
SPEED_FAULTS = 0.4

_AMBIENT = {
    "ambient_temperature_error": "the ambient temperature",
    "ambient_pressure_error": "the ambient pressure",
    "mach_error": "the Mach number",
}


@dataclass(frozen=True)
class Change:
    """A departure from the healthy engine, its sound sensors, or the stated ambient air."""

    name: str
    """Such as `hpc_efficiency`, `hpt_flow_capacity`, `T25_bias` or `ambient_temperature_error`."""
    amount: float
    """Its size, in `unit`."""
    deviation: float
    """The standard deviation of that."""
    unit: str = "%"
    """It is "%" for components and sensors."""

    @property
    def percent(self) -> float:
        """The amount, or NaN if that is not in per cent."""
        return self.amount if self.unit == "%" else np.nan

    def __str__(self) -> str:
        size, low = f"{abs(self.amount):.2f} +/- {self.deviation:.2f} {self.unit}", self.amount < 0
        if self.name in _AMBIENT:
            return f"{_AMBIENT[self.name]} is {size} {'lower' if low else 'higher'} than stated"
        if (sensor := self.name.removesuffix("_bias")) != self.name:
            return f"the {sensor} sensor reads {size} {'low' if low else 'high'}"
        return f"{self.name} has {'dropped' if low else 'risen'} by {size}".rstrip()


@dataclass(frozen=True)
class Explanation:
    """Changes that together explain the readings."""

    changes: list[Change]
    """There are none if the explanation is that nothing has changed."""
    probability: float
    """From 0 to 1, among the rivals that were tried."""

    def __str__(self) -> str:
        if len(self.changes) < 2:
            return str(self.changes[0]) if self.changes else "nothing has changed"
        shown = self.changes
        if len(shown) > AT_ONCE:  # general wear, in which not every component stands out
            shown = [each for each in shown if abs(each.amount) > 2 * each.deviation] or shown
        return f"more than one thing has changed: {'; '.join(map(str, shown))}"


@dataclass(frozen=True)
class Diagnosis:
    """What the readings of one test say of the engine, its sensors and the ambient air."""

    explanations: list[Explanation] = field(default_factory=list)
    """The rivals that hold 99 % of the probability, the likeliest first; none if nothing fits."""
    changes: list[Change] = field(default_factory=list)
    """Each component, with every cause free to move."""
    sensors: dict[str, float] = field(default_factory=dict)
    """Further sensors that would tell the first two rivals apart, and by how many deviations."""
    unseen: list[str] = field(default_factory=list)
    """Where a change of 2 % would not show in these readings."""
    unknown: list[str] = field(default_factory=list)
    """Parameters of a design-point fit that have no error bar, so that there is no diagnosis."""

    @property
    def changed(self) -> bool:
        """Whether the readings rule out that nothing has changed."""
        return not self.unknown and all(each.changes for each in self.explanations)

    @property
    def suspects(self) -> list[Change]:
        """The single changes among the explanations; none unless the likeliest is one."""
        if not self.explanations or len(self.explanations[0].changes) != 1:
            return []
        return [each.changes[0] for each in self.explanations if len(each.changes) == 1]

    def table(self) -> Details:
        """The explanations, with their probabilities."""
        rows: list[list[str | float]] = [
            [chance(each.probability), str(each)] for each in self.explanations
        ]
        return Details("Rival explanations", ["probability", "explanation"], rows)

    def to_dict(self) -> dict[str, Any]:
        """As JSON can hold it."""
        return {"diagnosis": str(self), "changed": self.changed, **asdict(self)}

    def __str__(self) -> str:
        if self.unknown:
            return (
                f"No diagnosis: there is no error bar for {', '.join(self.unknown)}. State the "
                "noise, widen any bound that was reached, measure more stations or fix parameters."
            )
        if not self.explanations:
            return (
                "No diagnosis: no change of the components, the sensors or the ambient air "
                "explains the readings. Look for a wrong value, or state more noise."
            )
        first, *others = self.explanations
        if not first.changes:
            unseen = f" A change of {FAULT_SIZE:g} % would not show in {', '.join(self.unseen)}."
            found = "Diagnosis: no change from the healthy engine shows above the noise."
            return found + unseen if self.unseen else found
        if not others:
            return f"Diagnosis: {first}."
        advice = "No single further sensor would settle it, but more readings may."
        if sensors := " or ".join([*self.sensors][:NAMED]):
            advice = f"To tell the first two apart, measure {sensors}."
            if max(self.sensors.values()) <= SETTLES:
                advice = f"No single further sensor is sure to settle it, but {sensors} would help."
        rivals = [(str(each), each.probability) for each in self.explanations]
        return f"Diagnosis: {either(rivals)}. {advice}"


def chance(probability: float) -> str:
    if not 0.01 <= probability <= 0.99:
        return "under 1 %" if probability < 0.5 else "over 99 %"
    return f"{100 * probability:.0f} %"


def either(rivals: list[tuple[str, float]]) -> str:
    """Rivals in words, each with its probability."""
    named, rest = rivals[:NAMED], rivals[NAMED:]
    named += [("something else", sum(share for _, share in rest))] if rest else []
    return ", or else ".join(f"{text} (probability {chance(share)})" for text, share in named)


def causes_of(deviations: Mapping[str, float], read: Collection[str]) -> list[Cause]:
    """The causes for some of `SUSPECTS` with their deviations, less sensors that are not read."""
    causes = []
    for name, sd in deviations.items():
        sensor = name.removesuffix("_bias") if name.endswith("_bias") else ""
        part = name.partition("_")[0] if name in HEALTH else ""
        wears = name.endswith("efficiency_change") or part in COMPRESSORS
        frequency = SPEED_FAULTS if sensor in ("N1", "N2") else 1.0
        if not sensor or sensor in read:
            causes.append(
                Cause(name, sd, SUSPECTS[name].unit or "", part, sensor, wears, frequency)
            )
    return causes


def change_of(cause: Cause, size: float, deviation: float) -> Change:
    """From a size in prior deviations."""
    name = cause.name.removesuffix("_change")
    deviation = float(np.hypot(deviation, cause.size_error * size))
    return Change(name, float(size * cause.sd), deviation * cause.sd, cause.unit)


def explain(path: GasPath) -> Diagnosis:
    """Weigh the causes of a gas path, which are the same in all its rows."""
    causes = path.causes

    def likeliest(whitened: Whitened) -> tuple[tuple[list[Rival], Array, Array, float], Array]:
        information, score, total = whitened.normal_equations()
        rivals, sizes = weigh(information, score, causes), np.zeros(len(causes))
        sizes[list(rivals[0].causes)] = rivals[0].sizes
        return (rivals, information, score, float(total - sizes @ score)), sizes

    rivals, information, score, misfit = path.settle(likeliest)
    if misfit > chdtri(path.dof, FALSE_ALARMS):
        return Diagnosis()
    explanations = [
        Explanation(list(map(change_of, [causes[at] for at in own], sizes, deviations)), share)
        for own, share, sizes, deviations in rivals
    ]
    widths = np.full(len(causes), WIDTHS[0])
    widths[list(rivals[0].causes)] = np.maximum(WIDTHS[0], np.abs(rivals[0].sizes))
    covariance = np.linalg.inv(information + np.diag(widths**-2))
    everything = map(change_of, causes, covariance @ score, np.sqrt(covariance.diagonal()))
    parts = [(change, at) for at, change in enumerate(everything) if causes[at].component]
    signals = FAULT_SIZE * np.sqrt(information.diagonal().clip(0)) / [c.sd for c in causes]
    return Diagnosis(
        explanations,
        [change for change, _ in parts],
        deciding_sensors(path, *rivals[:2]) if len(rivals) > 1 else {},
        [change.name for change, at in parts if signals[at] < SETTLES],
    )

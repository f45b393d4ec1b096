"""Results for people to read: each parameter in the unit that the user wrote it in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .result import Result


class InGivenUnits(Result):
    """A copy of a result, for text and plots only. Programs get the model's units."""

    def __init__(self, result: Result) -> None:
        vars(self).update(vars(result))
        self._given = given = result.problem.given_units
        if not given:
            return
        self.state, self.samples = self._converted(result.state), self._converted(result.samples)
        self.alternatives = [self._converted(state) for state in result.alternatives]
        self.uncertainty, self.intervals = dict(result.uncertainty), dict(result.intervals)
        for name, unit in given.items():
            if deviation := result.uncertainty.get(name):
                self.uncertainty[name] = deviation * unit.factor
            if name in result.intervals:
                low, high = result.intervals[name]
                self.intervals[name] = unit.of(low), unit.of(high)
        if result.posterior:
            modes = [(weight, self._converted(state)) for weight, state in result.posterior.modes]
            self.posterior = replace(result.posterior, modes=modes)

    @property
    def units(self) -> dict[str, str]:
        return super().units | {name: unit.name for name, unit in self._given.items()}

    def value(self, name: str, amount: Any) -> Any:
        """An amount of this parameter, from its model's unit."""
        return self._given[name].of(amount) if name in self._given else amount

    def _converted(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.value(name, amount) for name, amount in state.items()}

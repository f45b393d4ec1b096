"""The value and the interval of a function of the parameters."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.exceptions import InputError, unknown_name
from ..._base.layout import numbers
from ..._base.parameters.space import Space
from ..._spec.result import Prediction, Result

# The chance that an interval holds the truth.
LEVEL = 0.95

Spread = Callable[[Callable[[Array], Array]], Array]
"""Gives the interval of a function of scaled points, which end in the nuisance parameters."""


def states_at(space: Space, points: Array) -> dict[str, Array]:
    """Every parameter at scaled points, which end in the nuisance ones' shifts in deviations."""
    states = {name: np.full(len(points), value) for name, value in space.fixed.items()}
    states.update(zip(space.names, space.states(points[:, : space.size]).T, strict=True))
    for column, (name, (_, sd)) in enumerate(space.nuisance.items(), space.size):
        states[name] = states[name] + sd * points[:, column]
    return {k: np.broadcast_to(v, len(points)) for k, v in space.tied.completed(states).items()}


def predict(spread: Spread, result: Result, function: Callable[..., Any]) -> Prediction:
    space = result.problem.space
    best = space.fixed | result.state
    taken = _arguments(function, best)

    def at(state: dict[str, float]) -> Array:
        return numbers(function(**{name: state[name] for name in taken}), "The prediction")

    def of_points(points: Array) -> Array:
        columns = states_at(space, points)
        rows = np.column_stack([*columns.values()]).tolist()
        return np.array([at(dict(zip(columns, row, strict=True))).ravel() for row in rows])

    value = at(best)
    with np.errstate(all="ignore"):
        low, high = (end.reshape(value.shape) for end in spread(of_points))
    if value.ndim:
        return Prediction(value, (low, high))
    return Prediction(value.item(), (low.item(), high.item()))


def _arguments(function: Callable[..., Any], state: dict[str, float]) -> list[str]:
    """The parameters that a function takes."""
    if not callable(function):
        raise InputError("Give `predict` a function of named parameters, as in lambda a, b: a * b.")
    arguments = inspect.signature(function).parameters.values()
    for argument in arguments:
        named = argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL)
        if named and argument.default is argument.empty and argument.name not in state:
            raise unknown_name("parameter", argument.name, state)
    if any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
        return list(state)
    return [argument.name for argument in arguments if argument.name in state]

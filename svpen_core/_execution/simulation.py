"""One run of the simulator, outside any search."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.exceptions import InputError
from .._spec.error import violations
from .._spec.objective import Objective
from .._spec.observations import NOTHING
from .._spec.problem import Problem
from .evaluator import Evaluator


def simulate(problem: Problem, state: Mapping[str, Any]) -> Array | dict[str, Any]:
    values, space = problem.state_at(state), problem.space
    # A model is prepared for its ranges, and outside them must be prepared anew.
    ranges = {name: (unknown.low, unknown.high) for name, unknown in space.unknowns.items()}
    ranges |= {name: (value, value) for name, value in space.fixed.items()}
    if not all(k in ranges and ranges[k][0] <= v <= ranges[k][1] for k, v in values.items()):
        problem = problem.fixed_at(values)
    point = problem.space.points(np.array([[values[name] for name in problem.space.names]]))
    with Evaluator(problem) as evaluator:
        output = evaluator.evaluate(point).outputs
    if evaluator.memory.layout is None or np.isnan(output[0, 0]):
        raise InputError(f"The simulator failed at this state. {evaluator.last_failure}")
    if requirements := problem.requirements:
        objective = Objective(problem, NOTHING, evaluator.layout, requirements)
        if broken := violations(requirements, objective.parts(point, output)[0]):
            raise InputError(f"This state is physically impossible: {broken}.")
    return evaluator.memory.layout.unflatten(problem.model.to_measured(output)[0])

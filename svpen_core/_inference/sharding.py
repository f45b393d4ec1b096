"""Many observations of a model whose calls are too quick to send: each worker solves a share."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from .._execution.batch import CallFailed
from .._spec.observations import Observations
from .._spec.problem import Problem
from .._spec.result import Result
from .inverter import Inverter

# Observed values in one share. Its results hold three times as many.
SHARE_NUMBERS = 2**22
MOST_IN_A_SHARE = 5000


def solve_in_shares(
    inverter: Inverter,
    observations: Observations,
    threshold: float | None,
    solve_here: Callable[[Observations], Iterator[Result]],
) -> Iterator[Result]:
    """The results in order. `solve_here` takes over a share whose worker has died of it."""
    evaluator, workers = inverter.evaluator, inverter.evaluator.dispatcher.workers
    assert workers
    most = min(max(SHARE_NUMBERS // max(observations.layout.size, 1), 1), MOST_IN_A_SHARE)
    turns = -(-len(observations) // (most * workers.width))
    size = -(-len(observations) // (turns * workers.width))
    options = vars(inverter.options) | {"threshold": threshold, "estimator": None}
    task = partial(
        _solve, inverter.blank_solver, options, inverter.estimator, evaluator.failed_folder
    )
    waiting = deque(range(0, len(observations), size))
    sent: deque[tuple[Observations, Future[list[Result]]]] = deque()
    while waiting or sent:
        while waiting and len(sent) < 2 * workers.width:
            share = observations.part(waiting[0], waiting.popleft() + size)
            sent.append((share, workers.submit(partial(task, share))))
        share, future = sent.popleft()
        try:
            results = future.result()
        except CallFailed:
            yield from solve_here(share)
            continue
        for result in results:
            result.problem = inverter.problem
            evaluator.calls += result.calls
            yield result


def _solve(
    solver: Any,
    options: dict[str, Any],
    estimator: Any,
    failed_folder: Path | None,
    share: Observations,
    problem: Problem,
) -> list[Result]:
    problem = copy(problem)
    problem.options = problem.options.model_copy(update=options)
    inverter = Inverter(problem, solver)
    inverter.estimator, inverter.evaluator.failed_folder = estimator, failed_folder
    results = inverter.solve_many(share)
    for result in results:
        del result.problem
    return results

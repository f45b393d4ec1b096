"""Many observations of a model whose calls are too quick to send: each worker solves a shard."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._spec.observations import Observations
from .._spec.problem import Problem
from .._spec.result import Result
from .batch import CallFailed

if TYPE_CHECKING:
    from concurrent.futures import Future

# Numbers that the Jacobians of one group of observations may take up.
GROUP_NUMBERS = 2**21
# Results of a group come all at once, which must not take for ever with a slow simulator.
MAX_UNBATCHED = 256
# Workers solve whole shards if this many observations are left, and calls are this quick.
MIN_OBSERVATIONS = 256
MAX_SECONDS_A_CALL = 0.01
# A first group of this size shows how quick the calls are.
TRIAL_GROUP = 8
# Observed values in one shard. Its results hold three times as many.
SHARD_NUMBERS = 2**22
MAX_IN_A_SHARD = 5000


def largest_group(problem: Problem, observations: Observations) -> int:
    """How many observations one search can hold."""
    # Correlated points are whitened for one pattern of gaps at a time.
    if observations.correlation is not None and len(observations.noise) > 1:  # type: ignore[arg-type]
        return 1
    terms = 0 if problem.linear_basis is None else len(problem.linear_basis)
    numbers = max(observations.layout.size, 256) * (problem.space.size + 1) + terms**2
    size = max(GROUP_NUMBERS // numbers, 1)
    return size if problem.model.batched else min(size, MAX_UNBATCHED)


class Sharding:
    """Splits `count` observations into groups, and has workers solve the rest once that pays.

    Each makes a copy of `inverter`, the `Inverter` that the observations were given to.
    """

    def __init__(self, inverter: Any, count: int, size: int, allowed: bool) -> None:
        self.inverter, self.allowed = inverter, allowed
        first = min(size, TRIAL_GROUP) if allowed and count >= 2 * MIN_OBSERVATIONS else size
        self.edges = [0, *range(first, count, size), count]
        """Where each group begins, and the end of the last."""

    def takes_over(self, group: int) -> bool:
        """Whether calls take less time than sending them would, and need not be journalled."""
        if not self.allowed or self.edges[-1] - self.edges[group] < MIN_OBSERVATIONS:
            return False
        evaluator = self.inverter.evaluator
        dispatcher, journal = evaluator.dispatcher, evaluator.memory.journal
        plain = not (dispatcher.timeout or dispatcher.interference.found)
        quick = dispatcher.seconds_a_call < MAX_SECONDS_A_CALL
        return quick and plain and (journal is None or journal.selective)

    def solve(
        self,
        observations: Observations,
        threshold: float | None,
        solve_here: Callable[[Observations], Iterator[Result]],
    ) -> Iterator[Result]:
        """The results in order. `solve_here` takes over a shard whose worker has died of it."""
        inverter, evaluator = self.inverter, self.inverter.evaluator
        workers, count = evaluator.dispatcher.workers, len(observations)
        assert workers
        most = min(max(SHARD_NUMBERS // max(observations.layout.size, 1), 1), MAX_IN_A_SHARD)
        turns = math.ceil(count / (most * workers.width))
        size = math.ceil(count / (turns * workers.width))
        kind: Any = type(inverter)
        blank = partial(kind, solver=inverter.blank_solver)
        copied = {
            "options": inverter.options.model_copy(update={"threshold": threshold}),
            "analyses": inverter.analyses,
            "estimator": inverter.estimator,
        }
        task = partial(_solve, blank, copied, evaluator.failed_folder)
        waiting = deque(observations.part(start, start + size) for start in range(0, count, size))
        sent: deque[tuple[Observations, Future[list[Result]]]] = deque()
        while waiting or sent:
            while waiting and len(sent) < 2 * workers.width:
                shard = waiting.popleft()
                sent.append((shard, workers.submit(partial(task, shard))))
            shard, future = sent.popleft()
            try:
                results = future.result()
            except CallFailed:
                yield from solve_here(shard)
                continue
            for result in results:
                result.problem = inverter.problem
                evaluator.calls += result.calls
                yield result


def _solve(
    blank: Callable[[Problem], Any],
    copied: dict[str, Any],
    failed_folder: Path | None,
    shard: Observations,
    problem: Problem,
) -> list[Result]:
    inverter = blank(problem)
    vars(inverter).update(copied)
    inverter.evaluator.failed_folder = failed_folder
    results = inverter.solve_many(shard)
    for result in results:
        del result.problem
    return results

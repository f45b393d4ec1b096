"""Searches that run side by side, and how their requests are packed into rounds of calls."""

from dataclasses import dataclass, field, replace

import numpy as np

from .._base.arrays import Mask
from .._execution.evaluator import Age, Evaluator, Runs
from .._spec.solver import Ask, Search
from .driver import Recheck, Repeat, Requests, score


@dataclass(eq=False)
class Job:
    """A search under way."""

    search: Search
    informed: Mask
    others: list[Search] = field(default_factory=list)
    requests: Requests | None = None
    ask: Ask | None = None
    answers: list[Runs] = field(default_factory=list)
    """For the points of the request that have run; `ask` holds the rest."""
    done: bool = False

    def start(self, requests: Requests) -> None:
        self.requests, self.ask = requests, next(requests, None)
        self.done = self.ask is None

    def tell(self, runs: Runs) -> None:
        """Answer the first points of `ask`."""
        assert self.requests and self.ask
        if len(runs.paid) < len(self.ask.points):
            self.answers.append(runs)
            self.ask = replace(self.ask, points=self.ask.points[len(runs.paid) :])
            return
        if self.answers:
            runs, self.answers = _joined([*self.answers, runs]), []
        try:
            self.ask = self.requests.send(runs)
        except StopIteration:
            self.ask, self.done = None, True

    def salvage(self, evaluator: Evaluator) -> None:
        """After an interruption, score those calls of the last request that had finished."""
        if self.ask and len(self.search.calls) == 1:
            points = self.ask.points
            known = points[[evaluator.archive.recall(p.tobytes()) is not None for p in points]]
            if len(known):
                runs = evaluator.evaluate(known)
                runs.paid = np.array([p.tobytes() in evaluator.cut_short for p in known])
                score(self.search, known, np.zeros(len(known), dtype=np.intp), runs, True)
        self.ask = None
        # There is no time to confirm a remembered state.
        self.search.drop_best(np.flatnonzero(self.search.ages == Age.EARLIER))


def costly(evaluator: Evaluator, asks: list[Ask]) -> list[int]:
    """The places, among all the points that are asked for, of those that need a call."""
    seen: dict[bytes, int] = {}
    keys = ((point.tobytes(), ask) for ask in asks for point in ask.points)
    for place, (key, ask) in enumerate(keys):
        if ask.slopes or isinstance(ask, Repeat) or evaluator.archive.recall(key) is None:
            seen.setdefault(key, place)
    return list(seen.values())


def run_round(evaluator: Evaluator, jobs: list[Job]) -> None:
    """Run what the jobs ask for, but for a remainder that would leave workers idle.

    A round ends before the next is planned, so no result depends on which call finished first.
    """
    asks = {job: job.ask for job in jobs if job.ask}
    first = next(iter(asks.values()))
    # Whoever needs no call goes first, so as to have something to ask of the next round.
    alone = [job for job, ask in asks.items() if len(asks) == 1 or not costly(evaluator, [ask])]
    for job in alone:
        job.tell(_answer(evaluator, asks[job]))
    if alone:
        return
    asks = {job: ask for job, ask in asks.items() if _alike(ask, first)}
    points = np.concatenate([ask.points for ask in asks.values()])
    needed = costly(evaluator, list(asks.values()))
    if len(needed) > evaluator.width and (remainder := len(needed) % evaluator.width):
        points = points[: needed[-remainder]]
    runs, start = _answer(evaluator, replace(first, points=points)), 0
    for job, ask in asks.items():
        if start < len(points):
            job.tell(runs[start : (start := start + len(ask.points))])


def _alike(first: Ask, second: Ask) -> bool:
    return type(first) is type(second) and first.slopes == second.slopes


def _answer(evaluator: Evaluator, ask: Ask) -> Runs:
    if isinstance(ask, Repeat):
        return evaluator.repeat(ask.points, counted=not isinstance(ask, Recheck))
    return evaluator.evaluate(ask.points, ask.slopes)


def _joined(parts: list[Runs]) -> Runs:
    # Parts from before the first success are all NaN, but may have another length.
    size = parts[-1].outputs.shape[1]

    def stacked(arrays: list) -> np.ndarray:
        return np.concatenate(
            [a if a.shape[-1] == size else np.full((*a.shape[:-1], size), np.nan) for a in arrays]
        )

    slopes = None if parts[0].slopes is None else stacked([part.slopes for part in parts])
    rest = zip(*((part.paid, part.ages, part.failures) for part in parts), strict=True)
    return Runs(stacked([part.outputs for part in parts]), slopes, *map(np.concatenate, rest))

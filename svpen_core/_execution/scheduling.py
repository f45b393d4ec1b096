"""Searches that run side by side, and how their requests are packed into rounds of calls."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from .._base.exceptions import InputError
from .._spec.progress import Progress
from .evaluator import Evaluator
from .runs import Request, Runs


class Task:
    """A generator of requests, paused at its latest."""

    progress: Progress
    """It is told how many calls it may have in a round."""

    def __init__(self, requests: Generator[Request, Runs, None]) -> None:
        self.request: Request | None = None
        """The points that have yet to run."""
        self._requests = requests
        self._answers: list[Runs] = []

    def start(self) -> None:
        self._resume(None)

    def tell(self, runs: Runs) -> None:
        """Answer the first points of the request."""
        assert self.request
        if len(left := self.request.points[len(runs.paid) :]):
            self._answers.append(runs)
            self.request = self.request._replace(points=left)
            return
        if self._answers:
            runs, self._answers = Runs.joined([*self._answers, runs]), []
        self._resume(runs)

    def _resume(self, runs: Any) -> None:
        try:
            request = self._requests.send(runs)
        except StopIteration:
            self.request = None
            return
        if not isinstance(request, Request):  # only an analysis yields past the driver
            raise InputError("An analysis must ask for calls with `yield from context.run(steps)`.")
        self.request = request


T = TypeVar("T", bound=Task)


class Scheduler(Generic[T]):
    """Keeps the workers busy with the requests of as many searches as that takes.

    A round ends before the next is planned, so no result depends on which call finished first.
    """

    def __init__(self, evaluator: Evaluator, before_round: Callable[[T], None]) -> None:
        self.evaluator, self.before_round = evaluator, before_round
        self.tasks: deque[T] = deque()
        """Those that have begun, in order, until they are handed back."""

    def run(
        self, begin: Callable[[int], T], count: int, pause: Callable[[int], bool]
    ) -> Iterator[T]:
        """Tasks 0 to `count` - 1 in order, each as it ends. None is begun while `pause(next)`."""
        begun = 0
        running: list[T] = []
        while self.tasks or (begun < count and not pause(begun)):
            with np.errstate(all="ignore"):
                while begun < count and self._has_room(running) and not pause(begun):
                    self.tasks.append(task := begin(begun))
                    begun += 1
                    running.append(task)
                    self._share_width(running, count - begun)
                    task.start()
                    self._run_repeats([task])
                if running := [task for task in running if task.request]:
                    self._share_width(running, count - begun)
                    self.before_round(running[0])
                    self._run_round(running)
                    self._run_repeats(running)
                    running = [task for task in running if task.request]
            while self.tasks and self.tasks[0].request is None:
                self.evaluator.require_form()
                yield self.tasks.popleft()

    def _has_room(self, running: list[T]) -> bool:
        """Whether another search is needed to keep the workers busy."""
        # Until something is known, all searches would ask for the same.
        if not running or not len(self.evaluator.archive):
            return not running
        width, requests = self.evaluator.width, [task.request for task in running if task.request]
        return len(running) < width and len(self._costly(requests)) < width

    def _share_width(self, running: list[T], not_begun: int) -> None:
        sharers = len(running) + (not_begun if len(self.evaluator.archive) else 0)
        for task in running:
            task.progress.width = max(self.evaluator.width // sharers, 1)

    def _costly(self, requests: list[Request]) -> list[int]:
        """The places, among all the points that are asked for, of those that need a call."""
        seen: dict[bytes, int] = {}
        keys = ((point.tobytes(), request) for request in requests for point in request.points)
        for place, (key, request) in enumerate(keys):
            if request.jacobian or self.evaluator.archive.recall(key) is None:
                seen.setdefault(key, place)
        return list(seen.values())

    def _run_repeats(self, tasks: list[T]) -> None:
        """Outside the rounds, since a resumed run has more of them and must plan the same."""
        while requests := {t: t.request for t in tasks if t.request and t.request.repeat}:
            fixed = next(iter(requests.values())).fixed
            requests = {task: r for task, r in requests.items() if r.fixed == fixed}
            points = np.concatenate([request.points for request in requests.values()])
            _share_out(self.evaluator.repeat(points, [*fixed] * len(requests)), requests)

    def _run_round(self, tasks: list[T]) -> None:
        """Run what the tasks ask for, but for a remainder that would leave workers idle."""
        requests = {task: task.request for task in tasks if task.request}
        # Whoever needs no call goes first, so as to have something to ask of the next round.
        alone = [t for t, r in requests.items() if len(requests) == 1 or not self._costly([r])]
        for task in alone:
            task.tell(self.evaluator.evaluate(requests[task].points, requests[task].jacobian))
        if alone:
            return
        first, width = next(iter(requests.values())), self.evaluator.width
        requests = {task: r for task, r in requests.items() if r.jacobian == first.jacobian}
        points = np.concatenate([request.points for request in requests.values()])
        needed = self._costly(list(requests.values()))
        if len(needed) > width and (remainder := len(needed) % width):
            points = points[: needed[-remainder]]
        _share_out(self.evaluator.evaluate(points, first.jacobian), requests)


def _share_out(runs: Runs, requests: dict[T, Request]) -> None:
    """Give each task its part of the runs, for as far as they go."""
    start = 0
    for task, request in requests.items():
        if start < len(runs.paid):
            task.tell(runs[start : start + len(request.points)])
            start += len(request.points)

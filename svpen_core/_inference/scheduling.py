"""Searches that run side by side, and how their requests are packed into rounds of calls."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from .._execution.evaluator import Evaluator, Runs
from .._spec.progress import Age
from .._spec.solver import Search
from .analysis import Findings
from .driver import Driver, Request, Requests


class SearchTask:
    """The work on one group of observations, paused at its latest request."""

    def __init__(self, driver: Driver, flow: Callable[["SearchTask"], Requests[None]]) -> None:
        self.driver = driver
        self._requests = flow(self)
        self.findings = Findings()
        self.request: Request | None = None
        """The points that have yet to run."""
        self.done = False
        self._answers: list[Runs] = []

    def start(self) -> None:
        self.request = next(self._requests, None)
        self.done = self.request is None

    def tell(self, runs: Runs) -> None:
        """Answer the first points of the request."""
        assert self.request
        if len(left := self.request.points[len(runs.paid) :]):
            self._answers.append(runs)
            self.request = self.request._replace(points=left)
            return
        if self._answers:
            runs, self._answers = Runs.joined([*self._answers, runs]), []
        try:
            self.request = self._requests.send(runs)
        except StopIteration:
            self.request, self.done = None, True

    def break_off(self) -> None:
        """After an interruption: score those calls of the last request that had finished."""
        evaluator, progress = self.driver.evaluator, self.driver.progress
        if self.request and len(progress.calls) == 1 and self.findings.jacobians is None:
            points = self.request.points
            if len(known := points[[p.tobytes() in evaluator.cut_short for p in points]]):
                runs = evaluator.evaluate(known)
                runs.paid[:] = True
                self.driver.score(known, np.zeros(len(known), dtype=np.intp), runs)
        self.request = None
        # There is no time to confirm a remembered state.
        progress.drop_best(np.flatnonzero(progress.ages == Age.EARLIER))


class Scheduler:
    """Keeps the workers busy with the requests of as many searches as that takes.

    A round ends before the next is planned, so no result depends on which call finished first.
    """

    def __init__(self, evaluator: Evaluator, before_round: Callable[[Search], None] | None) -> None:
        self.evaluator, self.before_round = evaluator, before_round
        self.tasks: deque[SearchTask] = deque()
        """Those that have begun, in order, until they are handed back."""

    def run(
        self, begin: Callable[[int], SearchTask], count: int, pause: Callable[[int], bool]
    ) -> Iterator[SearchTask]:
        """Tasks 0 to `count` - 1 in order, each as it ends. None is begun while `pause(next)`."""
        begun = 0
        running: list[SearchTask] = []
        while self.tasks or (begun < count and not pause(begun)):
            with np.errstate(all="ignore"):
                while begun < count and self._has_room(running) and not pause(begun):
                    self.tasks.append(task := begin(begun))
                    begun += 1
                    running.append(task)
                    self._share_width(running, count - begun)
                    task.start()
                if running := [task for task in running if task.request]:
                    self._share_width(running, count - begun)
                    if self.before_round:
                        self.before_round(running[0].driver.search)
                    self._run_round(running)
                    running = [task for task in running if task.request]
            while self.tasks and self.tasks[0].request is None:
                self.evaluator.require_form()
                yield self.tasks.popleft()

    def _has_room(self, running: list[SearchTask]) -> bool:
        """Whether another search is needed to keep the workers busy."""
        # Until something is known, all searches would ask for the same.
        if not running or not len(self.evaluator.archive):
            return not running
        width, requests = self.evaluator.width, [task.request for task in running if task.request]
        return len(running) < width and len(self._costly(requests)) < width

    def _share_width(self, running: list[SearchTask], not_begun: int) -> None:
        sharers = len(running) + (not_begun if len(self.evaluator.archive) else 0)
        for task in running:
            task.driver.progress.width = max(self.evaluator.width // sharers, 1)

    def _costly(self, requests: list[Request]) -> list[int]:
        """The places, among all the points that are asked for, of those that need a call."""
        seen: dict[bytes, int] = {}
        keys = ((point.tobytes(), request) for request in requests for point in request.points)
        for place, (key, request) in enumerate(keys):
            if request.jacobian or request.repeat or self.evaluator.archive.recall(key) is None:
                seen.setdefault(key, place)
        return list(seen.values())

    def _run_round(self, tasks: list[SearchTask]) -> None:
        """Run what the tasks ask for, but for a remainder that would leave workers idle."""
        requests = {task: task.request for task in tasks if task.request}
        # Whoever needs no call goes first, so as to have something to ask of the next round.
        alone = [t for t, r in requests.items() if len(requests) == 1 or not self._costly([r])]
        for task in alone:
            task.tell(self._answer(requests[task]))
        if alone:
            return
        first, width = next(iter(requests.values())), self.evaluator.width
        requests = {task: r for task, r in requests.items() if r[1:] == first[1:]}
        points = np.concatenate([request.points for request in requests.values()])
        needed = self._costly(list(requests.values()))
        if len(needed) > width and (remainder := len(needed) % width):
            points = points[: needed[-remainder]]
        runs, start = self._answer(first._replace(points=points)), 0
        for task, request in requests.items():
            if start < len(points):
                task.tell(runs[start : start + len(request.points)])
                start += len(request.points)

    def _answer(self, request: Request) -> Runs:
        if request.repeat:
            return self.evaluator.repeat(request.points)
        return self.evaluator.evaluate(request.points, request.jacobian)

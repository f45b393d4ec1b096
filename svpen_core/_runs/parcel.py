"""How a prepared problem reaches a worker: once, with whatever code the worker cannot import."""

import copy
import io
import os
import pickle
import sys
import threading
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from .._exceptions import InputError
from .._models.function import FunctionModel
from .._problem.problem import Problem
from . import guard
from .identity import is_library

# Someone else's workers may serve several runs in turn.
MOST_HELD = 3

_held = threading.local()
_shared: dict[tuple[int, str], Problem] = {}
_packing = threading.Lock()


class Missing(NamedTuple):
    """A worker's answer when it does not hold the problem, or cannot load it."""

    reason: str = ""


class Parcel:
    """A problem that workers know by `token` once they have been sent it."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.token = problem, guard.new_mark()
        self._packed: dict[bool, bytes] = {}
        self._with_code = False
        # Threads share a user's function, as they would anywhere else, but no other model.
        if isinstance(problem.model, FunctionModel):
            _shared[os.getpid(), self.token] = problem

    def close(self) -> None:
        _shared.pop((os.getpid(), self.token), None)

    def deliver(self, send: Callable[..., Any], task: Callable[[Problem], Any]) -> Any:
        """The result of `task`, run by `send(function, *arguments)` where the problem is."""
        packed = cloudpickle.dumps(task)
        answer = send(serve, self.token, None, packed)
        for with_code in sorted({self._with_code, True}):
            if isinstance(answer, Missing):
                self._with_code |= with_code
                answer = send(serve, self.token, self._pack(with_code), packed)
        if isinstance(answer, Missing):
            raise InputError(
                f"A worker cannot load the model: {answer.reason}. Workers need the same Python "
                "packages as this process, and the model's files under the same paths."
            )
        return answer

    def _pack(self, with_code: bool) -> bytes:
        with _packing:
            if with_code not in self._packed:
                self._packed[with_code] = pack(self.problem, with_code)
            return self._packed[with_code]


def pack(problem: Problem, with_code: bool) -> bytes:
    stream = io.BytesIO()
    pickler = _Pickler(stream, with_code)
    try:
        pickler.dump(problem)
    except Exception as error:
        raise InputError(
            f"The model cannot be sent to a worker: {type(error).__name__}: {error}. Open files, "
            'libraries and locks cannot travel. Name the function as "sim.py:simulate", which '
            "each worker runs for itself, or open them on first use."
        ) from error
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, with_code: bool) -> None:
        super().__init__(stream)
        self._with_code = with_code
        self.registered: list[ModuleType] = []

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Problem):
            bare = copy.copy(thing)
            bare.own_data = bare.noise = None
            return bare.__reduce_ex__(4)[0], (type(bare),), vars(bare)
        if self._with_code and isinstance(thing, FunctionType | type | ModuleType):
            name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
            known = cloudpickle.list_registry_pickle_by_value()
            if name in sys.modules and name not in known and not is_library(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.registered.append(sys.modules[name])
        return super().reducer_override(thing)


def serve(token: str, problem: bytes | None, task: bytes) -> Any:
    """In a worker: run the task on this thread's own copy of the problem."""
    held = vars(_held)
    found = _shared.get((os.getpid(), token)) or held.get(token)
    if found is None:
        if problem is None:
            return Missing()
        try:
            found = held[token] = pickle.loads(problem)
        except Exception as error:
            return Missing(f"{type(error).__name__}: {error}".rstrip("."))
        while len(held) > MOST_HELD:
            del held[next(iter(held))]
    guard.thread.run = token
    with np.errstate(all="ignore"):
        return pickle.loads(task)(found)

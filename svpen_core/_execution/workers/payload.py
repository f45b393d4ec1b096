"""How a prepared problem reaches a worker: once, with the user's code as this process has it."""

import copy
import io
import os
import pickle
import pkgutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from ..._base.exceptions import InputError
from ..._spec.problem import Problem
from ..._spec.source import Source
from ..identity import file_digest
from ..processes import watchdog
from ..sources import editable_modules, is_library, unload_edited_modules

# Someone else's workers may serve several runs in turn.
MAX_HELD = 3

_held = threading.local()
# For workers that are threads of this process, by process and token.
_local: dict[tuple[int, str], Problem] = {}
_lock = threading.RLock()


class Missing(NamedTuple):
    """A worker's answer when it does not hold the problem, or cannot load it."""

    reason: str = ""


class Packed(NamedTuple):
    problem: bytes
    carried: list[str]
    """The modules whose code and variables travel with the problem."""
    sources: dict[str, str]
    """The digest of each other module that is not installed."""


class ProblemPayload:
    """A problem that workers know by `token` once they have been sent it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.mark = watchdog.new_mark()
        """Inherited by every process that a call starts."""
        self.token = watchdog.new_mark()
        self._packed: dict[bool, Packed] = {}
        _local[os.getpid(), self.mark] = problem

    def close(self) -> None:
        _local.pop((os.getpid(), self.mark), None)

    def refresh(self) -> None:
        """Have the problem sent again if its code or variables have changed since it was packed."""
        if any(pack(self.problem, carry) != packed for carry, packed in self._packed.items()):
            self.token, self._packed = watchdog.new_mark(), {}

    def deliver(self, send: Callable[..., Any], task: Callable[[Problem], Any]) -> Any:
        """The result of `task`, run by `send(function, *arguments)` where the problem is."""
        call = serve, self.mark, self.token, cloudpickle.dumps(task)
        answer = send(*call, None)
        # Code that cannot travel, such as a package with compiled parts, is imported there.
        for carry in (True, False):
            if isinstance(answer, Missing) and (packed := self._pack(carry)):
                answer = send(*call, packed)
        if isinstance(answer, Missing):
            raise InputError(
                f"A worker cannot load the model: {answer.reason}. Workers need the same Python "
                "packages as this process, and the model's files under the same paths."
            )
        return answer

    def _pack(self, carry: bool) -> Packed | None:
        with _lock:
            if carry not in self._packed:
                try:
                    self._packed[carry] = pack(self.problem, carry)
                except InputError:
                    if not carry:
                        raise
            return self._packed.get(carry)


def pack(problem: Problem, carry: bool) -> Packed:
    """With `carry`, the user's modules go by value, and otherwise by name."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, carry)
    try:
        pickler.dump(problem)
    except Exception as error:
        raise InputError(
            f"The model cannot be sent to a worker: {type(error).__name__}: {error}. Open files, "
            'libraries and locks cannot travel. Name the function as "sim.py:simulate", which '
            "each worker runs for itself, or open them on first use."
        ) from error
    finally:
        for name in pickler.carried:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    modules = editable_modules().items()
    sources = {name: file_digest(file) for name, file in modules if name not in pickler.carried}
    return Packed(stream.getvalue(), pickler.carried, sources)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, carry: bool) -> None:
        super().__init__(stream)
        self._carry = carry
        self._globals: dict[int, str] = {}
        self.carried: list[str] = []

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Problem):
            # Its data stay here, and so does the path of its estimator.
            options = thing.options.model_copy(update={"estimator": None})
            bare = vars(thing) | {"source": Source(), "noise": None, "options": options}
            return object.__new__, (type(thing),), bare
        if isinstance(thing, ModuleType):
            self._take_along(thing.__name__)
        elif isinstance(thing, FunctionType | type):
            self._take_along(thing.__module__)
        elif id(thing) in self._globals and not _can_travel(thing):
            # Such as a lock or a loaded library, which the module makes again when imported.
            return pkgutil.resolve_name, (self._globals[id(thing)],)
        return super().reducer_override(thing)

    def _take_along(self, name: str) -> None:
        if not self._carry or name == "__main__" or name not in sys.modules or is_library(name):
            return
        if name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module := sys.modules[name])
            self.carried.append(name)
            self._globals |= {id(value): f"{name}:{key}" for key, value in vars(module).items()}


def _can_travel(thing: Any) -> bool:
    try:
        return isinstance(thing, np.ndarray) or bool(cloudpickle.dumps(thing))
    except Exception:
        return False


def serve(mark: str, token: str, task: bytes, packed: Packed | None) -> Any:
    """In a worker: run the task on this thread's own copy of the problem."""
    held = vars(_held)
    if token not in held:
        try:
            if local := _local.get((os.getpid(), mark)):
                held[token] = copy.copy(local)
                vars(held[token])["model"] = copy.deepcopy(local.model)
            elif packed:
                held[token] = _unpack(packed)
            else:
                return Missing()
        except Exception as error:
            held.pop(token, None)
            return Missing(f"{type(error).__name__}: {error}".rstrip("."))
        while len(held) > MAX_HELD:
            del held[next(iter(held))]
    watchdog.thread.run = mark
    with np.errstate(all="ignore"):
        return pickle.loads(task)(held[token])


def _unpack(packed: Packed) -> Problem:
    with _lock:
        unload_edited_modules()
        # Importing a module may set something up that its code relies on.
        for name in packed.carried:
            with suppress(Exception, SystemExit):
                import_module(name)
        problem = pickle.loads(packed.problem)
        problem.model.inputs()  # has a script loaded, with the modules beside it
        for name, file in editable_modules().items():
            if packed.sources.get(name) not in (None, file_digest(file)):
                raise ImportError(f"its {file} differs from the module {name} here")
    return problem

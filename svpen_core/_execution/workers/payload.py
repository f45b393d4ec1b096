"""How a prepared problem reaches a worker: once, with the user's code as this process has it."""

import copy
import io
import os
import pickle
import pkgutil
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from socket import gethostname
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from ..._base.exceptions import InputError
from ..._spec.problem import Problem
from ..._spec.source import Source
from ..inputs import current_digest
from ..processes import watchdog
from ..sources import editable_modules, is_library, modules_edited, unload_editable_modules
from .variables import Variables, collect_variables, imported_names, set_variables

# Someone else's workers may serve several runs in turn.
MAX_HELD = 3

# Each worker thread's problems, with the variables of their modules, by token.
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
    variables: Variables
    files: dict[Path, str]
    """The digest of each file that the model is known to read."""
    place: tuple[str, Path]
    """The machine and the working folder that it was packed in."""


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

    def refresh(self) -> bool:
        """Whether anything that was packed has changed. If so, the problem is sent again."""
        earlier, self._packed = self._packed, {}
        if changed := any(self._pack(carry) != packed for carry, packed in earlier.items()):
            self.token = watchdog.new_mark()
        return changed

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
                "packages as this process, and the same files under the same paths."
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
    sources = {name: current_digest(file) for name, file in modules if name not in pickler.carried}
    loaded = problem.model.loaded_files()
    variables = collect_variables(pickler.imported, loaded)
    # A program on the PATH is the machine's own, as its libraries are.
    declared = [f for f in problem.model.input_files() if shutil.which(f.name) != str(f)]
    files = {f: current_digest(f) for f in [*declared, *(f for f in loaded if f.suffix != ".py")]}
    place = gethostname(), Path.cwd()
    return Packed(stream.getvalue(), pickler.carried, sources, variables, files, place)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, carry: bool) -> None:
        super().__init__(stream)
        self._carry = carry
        self._globals: dict[int, str] = {}
        self.carried: list[str] = []
        self.imported: set[str] = set()
        """The words in the names of the modules that a worker may import."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Problem):
            # Its data stay here, and so does the path of its estimator.
            options = thing.options.model_copy(update={"estimator": None})
            bare = vars(thing) | {"source": Source(), "noise": None, "options": options}
            # What it has cached would make the same problem look changed.
            for name, attribute in vars(Problem).items():
                if isinstance(attribute, cached_property):
                    bare.pop(name, None)
            return object.__new__, (type(thing),), bare
        if isinstance(thing, ModuleType):
            self._register_module(thing.__name__)
        elif isinstance(thing, FunctionType | type):
            self._register_module(thing.__module__)
        elif id(thing) in self._globals and not _can_travel(thing):
            # Such as a lock or a loaded library, which the module makes again when imported.
            return pkgutil.resolve_name, (self._globals[id(thing)],)
        elif callable(thing):  # such as a cached function, which goes by its name
            self.imported.update(str(getattr(thing, "__module__", "")).split("."))
        if isinstance(thing, FunctionType):
            self.imported |= imported_names(thing.__code__)
        return super().reducer_override(thing)

    def _register_module(self, name: str) -> None:
        if name == "__main__" or name not in sys.modules or is_library(name):
            return
        if not self._carry:
            self.imported.update(name.split("."))
        elif name not in cloudpickle.list_registry_pickle_by_value():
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
                own = copy.copy(local)
                vars(own)["model"] = copy.deepcopy(local.model)
                held[token] = own, None
            elif packed:
                held[token] = _unpack(packed), packed.variables
            else:
                return Missing()
        except InputError as error:
            return Missing(str(error).rstrip("."))
        except Exception as error:
            return Missing(f"{type(error).__name__}: {error}".rstrip("."))
    elif token != next(reversed(held)) and held[token][1]:  # another run was served in between
        set_variables(held[token][1])
    held[token] = held.pop(token)  # the latest comes last
    if len(held) > MAX_HELD:
        del held[next(iter(held))]
    watchdog.thread.run = mark
    with np.errstate(all="ignore"):
        return pickle.loads(task)(held[token][0])


def _unpack(packed: Packed) -> Problem:
    with _lock:
        if modules_edited():
            unload_editable_modules()
        # Importing a module may set something up that its code relies on.
        for name in packed.carried:
            with suppress(Exception, SystemExit):
                import_module(name)
        set_variables(packed.variables)
        problem = pickle.loads(packed.problem)
        problem.model.inputs()  # has a script loaded, which imports the modules beside it afresh
        set_variables(packed.variables)
        for name, file in editable_modules().items():
            if packed.sources.get(name) not in (None, current_digest(file)):
                raise ImportError(f"its {file} differs from the module {name} here")
    if packed.place != (gethostname(), Path.cwd()):
        _require_same_files(packed, problem.model.isolated)
    return problem


def _require_same_files(packed: Packed, by_full_path: bool) -> None:
    """A function may open a file by its full path, or from the working folder."""
    folder = packed.place[1]
    for file, digest in packed.files.items():
        paths = [file]
        if file.is_relative_to(folder) and not by_full_path:
            paths.append(file.relative_to(folder).absolute())
        for path in filter(Path.exists, paths):
            if current_digest(path) != digest:
                raise InputError(f"its {path} differs from {file} here")

"""The process that an FMU runs in. It is unpacked once, and a crash costs only one call."""

import os
import shutil
import subprocess
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import fmpy
import numpy as np
from fmpy.fmi1 import FMICallException

from svpen_core import Array, CallFailed, InputError, Resident

from ._co_simulation import co_simulate
from ._description import Description, Interface, stamp_of
from ._instance import Experiment, Instance

# A thread keeps the processes of this many FMUs, so that later problems start at once.
MAX_KEPT = 4
COMPILERS = ("cc", "gcc", "clang")
FMPY_TYPES = {"co-simulation": "CoSimulation", "model-exchange": "ModelExchange"}

_kept = threading.local()


def process_of(file: Path, interface: Interface) -> Resident:
    """This thread's process for the FMU as it is now."""
    kept: dict[Any, Resident] = vars(_kept).setdefault("processes", {})
    key = os.getpid(), file, stamp_of(file), interface
    kept[key] = kept.pop(key) if key in kept else Resident(partial(Unpacked, file, interface))
    if len(kept) > MAX_KEPT:
        del kept[next(iter(kept))]
    return kept[key]


def find_compiler() -> str:
    names = [os.environ["CC"]] if os.environ.get("CC") else COMPILERS
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise InputError(
        f"There is no C compiler to build the FMU with: none of {', '.join(names)} is on the PATH. "
        "Install GCC or Clang, or name one in the environment variable CC."
    )


class Unpacked:
    """In the FMU's process: runs it from a folder that outlasts a crash."""

    def __init__(self, file: Path, interface: Interface, scratch: Path) -> None:
        self.description, self.folder = Description(file), scratch / "fmu"
        if not self.folder.exists():
            _unpack(file, self.folder)
        if not (library := self.folder / self.description.library(interface)).exists():
            _compile(self.folder, library)
        self._run = co_simulate
        if interface == "model-exchange":
            from ._model_exchange import integrate  # FMPy has no CVODE for some platforms

            self._run = integrate

    def __call__(self, experiment: Experiment, state: Mapping[str, float]) -> Array:
        # The library is loaded afresh too, since some exporters keep their state in globals.
        instance = Instance(self._instantiate(experiment.interface), self.description, experiment)
        try:
            instance.initialise(state)
            rows = self._run(instance)
            instance.fmu.terminate()
        except FMICallException as error:
            raise CallFailed(f"the FMU failed after t = {instance.time:.6g} s: {error}") from None
        finally:
            instance.fmu.freeInstance()
        return np.array(rows, dtype=float)

    def _instantiate(self, interface: Interface) -> Any:
        try:
            return fmpy.instantiate_fmu(self.folder, self.description.xml, FMPY_TYPES[interface])
        except Exception as error:  # FMPy raises no narrower kind
            if "instantiate" in str(error):  # as for want of a licence, which the FMU will log
                raise CallFailed("the FMU made no instance.", "transient") from None
            raise InputError(f"{self.description.file.name} cannot be loaded: {error}") from None


def _unpack(file: Path, folder: Path) -> None:
    draft = folder.with_name("unpacking")
    try:
        if file.is_dir():
            shutil.copytree(file, draft, dirs_exist_ok=True)
        else:
            shutil.unpack_archive(file, draft, "zip")
    except Exception as error:  # zipfile and zlib each have their own
        raise InputError(f"{file.name} cannot be unpacked: {error}") from None
    draft.rename(folder)


def _compile(folder: Path, library: Path) -> None:
    """Build the sources that the FMU lists, or else all of them."""
    sources = folder / "sources"
    configurations = fmpy.read_model_description(folder, validate=False).buildConfigurations
    sets = configurations[0].sourceFileSets if configurations else []
    files = [sources / name for each in sets for name in each.sourceFiles] or sources.glob("*.c")
    includes = [sources / name for each in sets for name in each.includeDirectories]
    options = [
        f"-I{path}" for path in (sources, *includes, Path(fmpy.__file__).with_name("c-code"))
    ]
    options.append("-DDISABLE_PREFIX")  # sources may otherwise prefix the names of the functions
    options += [
        f"-D{macro.name}={macro.value or 1}"
        for each in sets
        for macro in each.preprocessorDefinitions
    ]
    library.parent.mkdir(parents=True, exist_ok=True)
    command = [find_compiler(), "-O2", "-shared", "-fPIC", *options, *files, "-o", library, "-lm"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise InputError(f"The sources of the FMU do not compile:\n{done.stderr[:1500]}")

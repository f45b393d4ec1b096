"""What an FMU says about itself. Nothing here runs its code."""

import math
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import fmpy
import numpy as np

from svpen_core import InputError

Interface = Literal["co-simulation", "model-exchange"]
Stamp = tuple[tuple[int, int], ...]

REAL_TYPES = ("Real", "Float32", "Float64")
NOT_NUMBERS = ("String", "Binary", "Clock")
# Exporters write a limit of this size or more where they mean that there is none.
NO_LIMIT = 1e30
DIFFERENCES = {"K": "delta_degC", "degC": "delta_degC", "degF": "delta_degF"}
MAX_UNPACKED_BYTES = 8 * 10**9


@dataclass(frozen=True)
class Variable:
    """A scalar variable, or one element of an array."""

    name: str
    whole: Any
    """FMPy's record of the variable."""
    index: int
    """Its place in the flattened array."""

    @property
    def real(self) -> bool:
        return self.whole.type in REAL_TYPES

    @property
    def continuous(self) -> bool:
        return self.real and self.whole.variability == "continuous"

    @property
    def settable(self) -> bool:
        """Whether it takes a value before the run: a parameter, an input or an initial state."""
        whole = self.whole
        exact = whole.initial == "exact" and whole.variability != "constant"
        return whole.causality == "input" or (exact and whole.causality != "structuralParameter")

    @property
    def start(self) -> float | None:
        if not (words := (self.whole.start or "").split()):
            return None
        word = words[self.index % len(words)]  # one value may stand for a whole array
        return float({"true": "1", "false": "0"}.get(word, word))

    @property
    def limits(self) -> tuple[float, float]:
        low, high = float(self.attribute("min") or "-inf"), float(self.attribute("max") or "inf")
        return low if low > -NO_LIMIT else -math.inf, high if high < NO_LIMIT else math.inf

    @property
    def unit(self) -> str:
        return self.attribute("unit") or ""

    @property
    def data_unit(self) -> str:
        """The unit to convert data to. A difference of temperatures must not get an offset."""
        relative = self.attribute("relativeQuantity")
        return DIFFERENCES.get(self.unit, self.unit) if relative else self.unit

    def attribute(self, name: str) -> Any:
        """Its own, or else that of its declared type."""
        return getattr(self.whole, name) or getattr(self.whole.declaredType, name, None)


class Description:
    """The variables and the capabilities of an FMU, which may be a file or an unpacked folder."""

    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            self.members = _members(file)
            self.xml = fmpy.read_model_description(file, validate=False)
            relative = _relative_quantities(file)
        except InputError:
            raise
        except Exception as error:  # zipfile, lxml and FMPy each have their own
            raise InputError(f"{file.name} cannot be read as an FMU: {error}") from error
        self.version = self.xml.fmiMajorVersion
        if self.version < 2:
            raise InputError(f"{file.name} follows FMI 1. Export it again as FMI 2 or 3.")
        self.variables: dict[str, Variable] = {}
        """Those that hold numbers. An array's elements go by `name[1]` or `name[2,3]`."""
        for whole in self.xml.modelVariables:
            whole.relativeQuantity = whole.name in relative
            if whole.type not in NOT_NUMBERS and whole.causality != "independent":
                for index, place in enumerate(np.ndindex(whole.shape or ())):
                    subscript = ",".join(str(at + 1) for at in place)
                    name = f"{whole.name}[{subscript}]" if place else whole.name
                    self.variables[name] = Variable(name, whole, index)
        self.strings = {v.name: v for v in self.xml.modelVariables if v.type == "String"}

    def having(self, causality: str) -> list[Variable]:
        return [v for v in self.variables.values() if v.whole.causality == causality]

    def default(self, name: str) -> float | None:
        """A number from its default experiment, such as `stepSize`."""
        written = getattr(self.xml.defaultExperiment, name, None)
        return None if written is None else float(written)

    def choose(self, wanted: Interface | None) -> Interface:
        """The interface to use. By default the FMU's own solver, which its maker has tested."""
        both: tuple[Interface, ...] = ("co-simulation", "model-exchange")
        offered = [name for name in both if self.interface(name)]
        if not offered or wanted not in (None, *offered):
            raise InputError(
                f"{self.file.name} does not offer {wanted or ' or '.join(both)}. "
                f"It offers {' and '.join(offered) or 'only scheduled execution'}."
            )
        return wanted or offered[0]

    def interface(self, name: Interface) -> Any:
        return self.xml.coSimulation if name == "co-simulation" else self.xml.modelExchange

    def library(self, interface: Interface) -> str:
        """Where inside the FMU the binary for this platform belongs."""
        platform = fmpy.platform if self.version == 2 else fmpy.platform_tuple
        name = self.interface(interface).modelIdentifier + fmpy.sharedLibraryExtension
        return f"binaries/{platform}/{name}"

    @property
    def has_sources(self) -> bool:
        return any(name.startswith("sources/") and name.endswith(".c") for name in self.members)

    def require_library(self, interface: Interface) -> None:
        if (library := self.library(interface)) in self.members:
            return
        folders = (name.split("/") for name in self.members if name.startswith("binaries/"))
        others = ", ".join(sorted({parts[1] for parts in folders if parts[2:] and parts[2]}))
        advice = "Export it again for this platform, or run SVPEN on one of its own."
        if self.has_sources:
            advice = "It holds C sources: set compile = true under [model] to build them."
        raise InputError(
            f"{self.file.name} has no binary for this platform, which would be {library}. "
            f"{f'It has binaries for {others}. ' if others else ''}{advice}"
        )


def stamp_of(file: Path) -> Stamp:
    """What changes whenever the FMU does."""
    files = sorted(file.rglob("*")) if file.is_dir() else [file]
    return tuple((stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, files))


def describe(file: Path) -> Description:
    return _described(file, stamp_of(file))


@lru_cache(maxsize=4)
def _described(file: Path, stamp: Stamp) -> Description:
    return Description(file)


def _relative_quantities(file: Path) -> set[str | None]:
    """The variables that say so themselves. FMPy 0.3.32 reads this only from declared types."""
    root = file if file.is_dir() else zipfile.Path(file)
    variables = ElementTree.fromstring((root / "modelDescription.xml").read_bytes())
    return {
        variable.get("name")
        for variable in variables.iterfind("ModelVariables/*")
        if any(part.get("relativeQuantity") in ("true", "1") for part in variable.iter())
    }


def _members(file: Path) -> set[str]:
    if file.is_dir():
        return {path.relative_to(file).as_posix() for path in file.rglob("*")}
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{file.name} unpacks to over {MAX_UNPACKED_BYTES / 1e9:.0f} GB.")
        return set(archive.namelist())

"""The model that runs an external program, in a fresh folder for each call."""

import math
import shutil
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from svpen_core import (
    Array,
    Call,
    CallFailed,
    ForwardModel,
    InputError,
    InputFile,
    Setup,
    call_folder,
    last_words,
    locate,
    program_session,
    read_text,
    run_program,
    unknown_name,
)

from .executable import find_program, runnable, split_words
from .reading import Found, Output, Reading
from .redaction import redact_file, redacted
from .resampling import resample
from .template import Template

STDOUT, STDERR = "stdout.txt", "stderr.txt"
TEMPLATE_SUFFIXES = (".tpl", ".tmpl", ".template")
PROGRAM_SUFFIXES = ("", ".exe", ".x", ".bin")
SCRIPT_SUFFIXES = (".py", ".sh", ".r", ".jl", ".m", ".pl", ".rb", ".js", ".lua", ".jar", ".ps1")
# Numbers that are read to see how many digits the program prints.
SAMPLE = 16
# With less free disk than this, a failure is put down to the machine.
FULL_DISK_BYTES = 2**20
_TEXTUAL = (str, Path, int, float)


def _words(given: Any) -> Any:
    if isinstance(given, str | Path):
        return [str(given)] if _is_file(str(given)) else split_words(str(given))
    return [*map(str, given)] if isinstance(given, list | tuple) else given


def _variables(given: Any) -> dict[str, str]:
    """Numbers become text. A value may be a secret, which pydantic's own message would quote."""
    if not isinstance(given, Mapping) or not all(isinstance(v, _TEXTUAL) for v in given.values()):
        raise InputError('give each variable a text, as in { KEY = "value" }.')
    return {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in given.items()}


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given] if given else []


Words = Annotated[list[str], BeforeValidator(_words)]


class CommandModel(Reading, ForwardModel):
    """An external program. Each call runs it in a fresh folder with no shell, and reads its output.

    `{{rate}}` in the template or the arguments becomes that parameter with every digit, and
    `{{rate:12.5e}}` sets the format. `{{axis}}` is the data's axis, a value a line, and
    `{{points}}` its length.
    """

    arguments: Words = Field(min_length=1)
    """The program and its arguments, such as ["./sim", "input.txt"]. A program, script or file
    named here is looked for beside the problem file."""
    template: InputFile | list[InputFile] | None = None
    """The text of the input file, or a list of them. Filled in, the first is also the program's
    standard input."""
    input: str | list[str] = ""
    """The name of each filled-in copy; by default the template's, less a suffix such as .tpl."""
    files: list[InputFile] = []
    """Further files or folders that are copied into each call's folder."""
    outputs: list[str] | dict[str, str | int | Reading] = []
    """Named outputs: columns, or labelled values such as `thrust = 12.5`. Give their names, or for
    each name a column, a label, or a table of the keys in which it differs."""
    timeout: PositiveFloat | None = None
    """Seconds after which the program and all that it has started are ended, as a failed call."""
    environment: Annotated[dict[str, str], BeforeValidator(_variables)] = {}
    """Further environment variables."""
    delimiters: tuple[str, str] = ("{{", "}}")
    """What encloses a placeholder, for a template that uses double braces itself."""
    digits: PositiveInt | None = None
    """How many digits of the output can be trusted, if fewer than are printed."""
    noisy: bool = False
    """The same state can give different outputs."""

    isolated = True

    _words: list[Template] = []
    _texts: dict[str, Template] = {}
    _readings: dict[str, Reading] = {}
    """By the name of the output. A plain array has none."""
    _copies: dict[str, Path] = {}
    _outside: list[Path] = []
    """Files that the program reaches in their own place, be it to read or to write."""
    _constants: dict[str, Any] = {}
    _axis: Array | None = None
    _coarsest: float = 0.0

    @model_validator(mode="after")
    def _find_files(self) -> "CommandModel":
        if not all(self.delimiters):
            raise InputError("the delimiters cannot be empty.")
        self._texts, self._readings = self._load_templates(), self._list_readings()
        if outside := [name for name in self._made if not _stays_inside(name)]:
            raise InputError(f"'{outside[0]}' must be a name inside the folder of the call.")
        if len({file.name for file in self.files}) < len(set(self.files)):
            raise InputError("two of files have the same name. List their folders instead.")
        self._copies, self._outside = {file.name: file for file in self.files}, []
        program = find_program(self.arguments[0])
        words = [str(program), *map(self._place, self.arguments[1:])]
        self._words = [Template(word, self.delimiters) for word in words]
        return self

    def _load_templates(self) -> dict[str, Template]:
        files = _listed(self.template)
        if folders := [file for file in files if file.is_dir()]:
            raise InputError(f"the template {folders[0]} is a folder. List folders in files.")
        names = _listed(self.input) or [
            file.stem if file.suffix.lower() in TEMPLATE_SUFFIXES else file.name for file in files
        ]
        if not files:
            return {}
        if len(set(names)) != len(files) or len(names) != len(files):
            raise InputError("input needs a different name for each template.")
        self.input = names if isinstance(self.template, list) else names[0]
        texts = [Template(read_text(file), self.delimiters) for file in files]
        return dict(zip(names, texts, strict=True))

    def _list_readings(self) -> dict[str, Reading]:
        shared = Reading(**{key: getattr(self, key) for key in Reading.model_fields})
        given = self.outputs if isinstance(self.outputs, dict) else {n: n for n in self.outputs}
        readings = {}
        for name, own in given.items():
            keys = (
                own.model_dump(exclude_unset=True) if isinstance(own, Reading) else {"column": own}
            )
            readings[name] = shared.model_copy(update=keys)
        return readings or {"": shared}

    @property
    def _written(self) -> list[str]:
        """The files that the program is to write."""
        return [reading.output for reading in self._readings.values() if reading.output]

    @property
    def _made(self) -> list[str]:
        return [*self._texts, *self._written]

    def _place(self, word: str) -> str:
        """Code runs from its own place; any other file is copied, out of harm's way."""
        made = [*map(Path, [*self._made, *self._copies])]
        if Path(word) in made or not _is_file(word):
            return word
        file = locate(word)
        program = file.suffix.lower() in PROGRAM_SUFFIXES and runnable(file) == file
        if program or file.suffix.lower() in SCRIPT_SUFFIXES:
            return str(file)
        if _stays_inside(word):
            self._copies[word] = file
            return word
        self._outside.append(file)
        return str(file)

    @property
    def repeatable(self) -> bool:  # type: ignore[override]
        return not self.noisy

    @property
    def precision(self) -> float:
        return max(self._coarsest, 10.0**-self.digits if self.digits else 0.0)

    @property
    def time_limit(self) -> float | None:
        return self.timeout

    def prepare(self, setup: Setup) -> None:
        if setup.axis is None and any(r.axis is not None for r in self._readings.values()):
            raise InputError("[model] axis needs data with an axis to interpolate to.")
        self._axis, self._constants = setup.axis, {}
        if setup.axis is not None:
            self._constants = {"axis": setup.axis.ravel().tolist(), "points": setup.axis.size}
        templates = [*self._words, *self._texts.values()]
        places = [place for template in templates for place in template.placeholders]
        for place in places:
            if place.name not in (known := [*setup.ranges, *self._constants]):
                raise InputError(
                    f"{unknown_name('placeholder', place.name, known)} If those braces are the "
                    'program\'s own, choose others: delimiters = ["<<", ">>"].'
                )
            low, high = setup.ranges.get(place.name, (1.0, 1.0))
            # Values near the bounds that are not round show what the format cuts off.
            probes = [v * (1 - math.e / 1000) or 1 / 3 for v in (low, high) if abs(v) < math.inf]
            try:
                lost = max(abs(float(place.text(value)) - value) for value in probes or [1 / 3])
            except ValueError as error:
                raise InputError(f"The format of '{place.name}' cannot be used: {error}.") from None
            if place.name in setup.free:
                self._coarsest = max(self._coarsest, lost / (high - low if len(probes) == 2 else 1))
        for name in [name for name in setup.free if name not in setup.in_ties]:
            if name not in {place.name for place in places}:
                raise InputError(
                    f"The program is never given '{name}'. Write {name.join(self.delimiters)} "
                    "in the template or the arguments."
                )

    def simulate(self, **state: Any) -> Array | dict[str, Array]:
        with call_folder() as folder:
            try:
                self._run(folder, self._constants | state)
                return self._read(folder)
            except CallFailed as failure:
                raise _kept(failure, folder, self._written, self.environment) from None

    def session(self) -> AbstractContextManager[None]:
        return program_session()

    def _run(self, folder: Path, values: dict[str, Any]) -> None:
        for name in [*self._made, *self._copies]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, source in self._copies.items():
            if Path(name) not in map(Path, self._written):
                (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
        for name, text in self._texts.items():
            (folder / name).write_text(text.fill(values), encoding="utf-8")
        words = [word.fill(values) for word in self._words]
        python = [sys.executable] if words[0].lower().endswith(".py") else []
        stdin = next((folder / name for name in self._texts), None)
        run_program(python + words, folder, stdin, self.environment, self.timeout)

    def _read(self, folder: Path) -> Array | dict[str, Array]:
        files: dict[Path, Output] = {}
        try:
            return self._read_into(files, folder)
        finally:  # a failed call's folder is kept, and only the program's own files are redacted
            for copy in [copy for file in files.values() for copy in file.copies]:
                copy.unlink()

    def _read_into(self, files: dict[Path, Output], folder: Path) -> Array | dict[str, Array]:
        parts, rounding = {}, 0.0
        for name, reading in self._readings.items():
            if not (path := folder / (reading.output or STDOUT)).exists():
                raise CallFailed(f"it wrote no {path.name}.")
            try:
                found = files.setdefault(path, Output(path)).read(reading)
                parts[name] = self._at_axis(found, reading)
            except InputError as error:
                # The reader quotes cells in part, and part of a secret could not be recognised.
                secret = redact_file(path, self.environment)
                reason = "it holds a value of the environment." if secret else error
                raise CallFailed(f"its output cannot be used: {reason}") from None
            rounding = max(rounding, _rounding(found.values.real))
        output = parts if self.outputs else parts[""]
        call = Call()
        call.check(self, output)
        call.rounded_to(rounding)
        return output

    def _at_axis(self, found: Found, reading: Reading) -> Array:
        values, axis = found
        if axis is None or self._axis is None:
            return values
        slack = 1e-5 * np.abs(axis).max()
        if self._axis.min() < axis.min() - slack or self._axis.max() > axis.max() + slack:
            raise InputError(
                f"its axis runs from {axis.min():g} to {axis.max():g}, and that of the data from "
                f"{self._axis.min():g} to {self._axis.max():g}."
            )
        if values.size == 1:
            return values
        return resample(axis, values, self._axis, cubic=reading.interpolation == "cubic")

    def input_files(self) -> list[Path]:
        """The program and the files that each call is given."""
        fixed = [Path(word.fill({})) for word in self._words if not word.placeholders]
        named = [file for file in fixed if file.is_absolute() and _is_file(str(file))]
        return [file for file in [*self._copies.values(), *named] if file not in self._outside]

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"timeout": None}


def _is_file(word: str) -> bool:
    try:
        return locate(word).is_file()
    except (OSError, ValueError, RuntimeError):  # an argument need not be a possible path
        return False


def _stays_inside(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts and not name.startswith("~")


def _rounding(values: Array) -> float:
    """The last printed digit of the largest values, relative to the largest."""
    largest = np.sort(np.abs(values[np.isfinite(values)]).ravel())[-SAMPLE:].tolist()
    if not largest or not largest[-1]:
        return 0.0
    written = [np.format_float_scientific(value).partition("e") for value in largest if value]
    last = min(int(power) - (len(digits) - 2) for digits, _, power in written)
    return 10.0**last / largest[-1]


def _kept(
    failure: CallFailed, folder: Path, written: list[str], variables: dict[str, str]
) -> CallFailed:
    """The failure, with the program's own words and the place of its files."""
    for name in (STDOUT, STDERR, *written):
        redact_file(folder / name, variables)
    words = last_words(folder / STDERR) or last_words(folder / STDOUT)
    kind = "transient" if shutil.disk_usage(folder).free < FULL_DISK_BYTES else failure.kind
    kept = Call().failed_folder
    target = Path(gettempdir(), f"svpen-{folder.name}")
    if kept and kept.parent.is_dir():
        kept.mkdir(exist_ok=True)
        target = kept / folder.name
    try:
        folder.rename(target)
    except OSError:  # it is on another disk, or on Windows some process still has a file open
        with suppress(OSError):
            shutil.copytree(folder, target, symlinks=True)
    said = f" It said: {words}" if words and kind != "misshapen" else ""
    return CallFailed(f"{redacted(str(failure), variables)}{said} Its files are in {target}", kind)

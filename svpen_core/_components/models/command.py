"""The model that runs an external program, in a fresh folder for each call."""

import math
import shlex
import shutil
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import gettempdir
from typing import Annotated, Any, Literal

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
    Table,
    call_folder,
    locate,
    program_session,
    read_table,
    read_text,
    run_program,
    unknown_name,
)

from .redaction import redact_file, redacted
from .template import Template

STDOUT, STDERR = "stdout.txt", "stderr.txt"
TEMPLATE_SUFFIXES = (".tpl", ".tmpl", ".template")
PROGRAM_SUFFIXES = ("", ".exe", ".x", ".bin")
SCRIPT_SUFFIXES = (".py", ".sh", ".r", ".jl", ".m", ".pl", ".rb", ".js", ".lua", ".jar", ".ps1")
# Numbers that are read to see how many digits the program prints.
SAMPLE = 16
# With less free disk than this, a failure is put down to the machine.
FULL_DISK_BYTES = 2**20
# How much of what a failed program printed last is quoted.
QUOTED_BYTES, QUOTED_LINES = 400, 4
_TEXTUAL = (str, Path, int, float)


def _words(given: Any) -> Any:
    if isinstance(given, str | Path):
        return [str(given)] if _is_file(str(given)) else shlex.split(str(given))
    return [*map(str, given)] if isinstance(given, list | tuple) else given


def _variables(given: Any) -> dict[str, str]:
    """Numbers become text. A value may be a secret, which pydantic's own message would quote."""
    if not isinstance(given, Mapping) or not all(isinstance(v, _TEXTUAL) for v in given.values()):
        raise InputError('give each variable a text, as in { KEY = "value" }.')
    return {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in given.items()}


Words = Annotated[list[str], BeforeValidator(_words)]


class CommandModel(ForwardModel):
    """An external program. Each call runs it in a fresh folder, with no shell, and reads a table.

    `{{rate}}` in the template or the arguments becomes that parameter with every digit, and
    `{{rate:12.5e}}` sets the format. `{{axis}}` is the data's axis, a value a line, and
    `{{points}}` its length.
    """

    arguments: Words = Field(min_length=1)
    """The program and its arguments, such as ["./sim", "input.txt"]. A program, script or file
    named here is looked for beside the problem file."""
    template: InputFile | None = None
    """The text of the input file. Filled in, it is also the program's standard input."""
    input: str = ""
    """The name of the filled-in copy; by default the template's, less a suffix such as .tpl."""
    files: list[InputFile] = []
    """Further files or folders that are copied into each call's folder."""
    output: str = ""
    """The table that the program writes; by default, what it prints."""
    column: str | int | None = None
    """The column to read, by name or position from 0. By default the last, or a single row."""
    outputs: list[str] = []
    """Read these names as named outputs: columns, or rows such as `thrust 12.5`."""
    axis: str | int | None = None
    """A column of the output that holds the axis. The output is interpolated to the data's."""
    skip: int | None = Field(default=None, ge=0)
    """Lines of the output above its table, if they cannot be told from it."""
    separator: str | None = None
    """Between the output's columns, if it cannot be told."""
    decimal: Literal[".", ","] | None = None
    """The output's decimal mark, if it cannot be told."""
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
    _text: Template | None = None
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
        if self.template and self.template.is_dir():
            raise InputError(f"the template {self.template} is a folder. List folders in files.")
        if self.template:
            short = self.template.suffix.lower() in TEMPLATE_SUFFIXES
            self.input = self.input or (self.template.stem if short else self.template.name)
            self._text = Template(read_text(self.template), self.delimiters)
        if outside := [name for name in (self.input, self.output) if not _stays_inside(name)]:
            raise InputError(f"'{outside[0]}' must be a name inside the folder of the call.")
        if len({file.name for file in self.files}) < len(set(self.files)):
            raise InputError("two of files have the same name. List their folders instead.")
        self._copies, self._outside = {file.name: file for file in self.files}, []
        program = _find_program(self.arguments[0])
        words = [str(program), *map(self._place, self.arguments[1:])]
        self._words = [Template(word, self.delimiters) for word in words]
        return self

    def _place(self, word: str) -> str:
        """Code runs from its own place; any other file is copied, out of harm's way."""
        made = (Path(self.input), Path(self.output), *map(Path, self._copies))
        if Path(word) in made or not _is_file(word):
            return word
        file = locate(word)
        program = file.suffix.lower() in PROGRAM_SUFFIXES and shutil.which(file)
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
        if self.axis is not None and setup.axis is None:
            raise InputError("[model] axis needs data with an axis to interpolate to.")
        self._axis, self._constants = setup.axis, {}
        if setup.axis is not None:
            self._constants = {"axis": setup.axis.ravel().tolist(), "points": setup.axis.size}
        templates = [*self._words, *([self._text] if self._text else [])]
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
        for name in setup.free:
            if name not in {place.name for place in places}:
                raise InputError(
                    f"The program is never given '{name}'. Write {name.join(self.delimiters)} "
                    "in the template or the arguments."
                )

    def simulate(self, **state: Any) -> Array | dict[str, Array]:
        with call_folder() as folder:
            try:
                self._run(folder, self._constants | state)
                return self._read(folder / (self.output or STDOUT))
            except CallFailed as failure:
                raise _kept(failure, folder, self.output, self.environment) from None

    def session(self) -> AbstractContextManager[None]:
        return program_session()

    def _run(self, folder: Path, values: dict[str, Any]) -> None:
        for name in filter(None, [self.input, self.output, *self._copies]):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, source in self._copies.items():
            if Path(name) != Path(self.output):
                (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
        if self._text:
            (folder / self.input).write_text(self._text.fill(values), encoding="utf-8")
        words = [word.fill(values) for word in self._words]
        python = [sys.executable] if words[0].lower().endswith(".py") else []
        stdin = folder / self.input if self._text else None
        run_program(python + words, folder, stdin, self.environment, self.timeout)

    def _read(self, path: Path) -> Array | dict[str, Array]:
        if not path.exists():
            raise CallFailed(f"it wrote no {path.name}.")
        try:
            table = read_table(path, skip=self.skip, separator=self.separator, decimal=self.decimal)
            parts = {name: _named(table, name) for name in self.outputs} or {"": self._plain(table)}
            rounding = max(map(_rounding, parts.values()))
            if self.axis is not None:
                parts = {name: self._at_axis(table, part) for name, part in parts.items()}
        except InputError as error:
            # The reader quotes cells in part, and part of a secret could not be recognised.
            secret = redact_file(path, self.environment)
            reason = "it holds a value of the environment." if secret else error
            raise CallFailed(f"its output cannot be used: {reason}") from None
        output = parts if self.outputs else parts[""]
        call = Call()
        call.check(self, output)
        call.rounded_to(rounding)
        return output

    def _plain(self, table: Table) -> Array:
        if self.column is not None:
            return table.array(self.column)
        if not (numeric := table.numeric()):
            raise InputError("it holds no numbers.")
        last = table.array(numeric[-1])
        return last if last.size > 1 else np.concatenate([*map(table.array, numeric)])

    def _at_axis(self, table: Table, values: Array) -> Array:
        assert self._axis is not None and self.axis is not None
        axis = table.column(self.axis)
        slack = 1e-5 * np.abs(axis).max()
        if self._axis.min() < axis.min() - slack or self._axis.max() > axis.max() + slack:
            raise InputError(
                f"its axis runs from {axis.min():g} to {axis.max():g}, and that of the data from "
                f"{self._axis.min():g} to {self._axis.max():g}."
            )
        order = np.argsort(axis, kind="stable")
        return np.interp(self._axis, axis[order], values[order]) if values.size > 1 else values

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


def _find_program(name: str) -> Path:
    """Beside the problem file, or else on the PATH. Links stay: a program may go by its name."""
    here = locate(".") / Path(name).expanduser()
    if name.lower().endswith(".py") and here.is_file():
        return here
    if found := shutil.which(here) or (Path(name).name == name and shutil.which(name)):
        return Path(found).absolute()
    if here.is_file():
        raise InputError(
            f"{here} cannot be run. Make it executable, or name its interpreter first."
        )
    raise InputError(f"There is no program '{name}' in {locate('.')} or on the PATH.")


def _named(table: Table, name: str) -> Array:
    """A column of this name, or else the number in the row that starts with it."""
    if name not in table and (numeric := table.numeric()) and numeric[0] > 0:
        labels = [label.rstrip(" =:").casefold() for label in table.text(0)]
        if name.casefold() not in labels:
            raise unknown_name("output", name, labels)
        return table.array(numeric[0])[np.array(labels) == name.casefold()][-1:]
    return table.array(name)


def _rounding(values: Array) -> float:
    """The last printed digit of the largest values, relative to the largest."""
    largest = np.sort(np.abs(values[np.isfinite(values)]).ravel())[-SAMPLE:].tolist()
    if not largest or not largest[-1]:
        return 0.0
    written = [np.format_float_scientific(value).partition("e") for value in largest if value]
    last = min(int(power) - (len(digits) - 2) for digits, _, power in written)
    return 10.0**last / largest[-1]


def _kept(failure: CallFailed, folder: Path, output: str, variables: dict[str, str]) -> CallFailed:
    """The failure, with the program's own words and the place of its files."""
    for name in (STDOUT, STDERR, output):
        redact_file(folder / name, variables)
    words = _last_words(folder / STDERR) or _last_words(folder / STDOUT)
    kind = "transient" if shutil.disk_usage(folder).free < FULL_DISK_BYTES else failure.kind
    kept = Call().failed_folder
    target = Path(gettempdir(), f"svpen-{folder.name}")
    if kept and kept.parent.is_dir():
        kept.mkdir(exist_ok=True)
        target = kept / folder.name
    shutil.move(folder, target)
    said = f" It said: {words}" if words and kind != "misshapen" else ""
    return CallFailed(f"{redacted(str(failure), variables)}{said} Its files are in {target}", kind)


def _last_words(path: Path) -> str:
    """The end of what a program printed, on one line."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - QUOTED_BYTES, 0))
        lines = file.read(QUOTED_BYTES).decode(errors="replace").splitlines()
    words = " ".join(" ".join(lines[-QUOTED_LINES:]).split())
    return words and f'"{words}".'

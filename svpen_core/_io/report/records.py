"""The stored forms of results: JSON lines for programs, and CSV for spreadsheets.

No result is overwritten: it moves to a numbered folder first.
"""

import json
import re
import shutil
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._base.exceptions import InputError

if TYPE_CHECKING:
    from ..._spec.result import Result

FORMAT = "svpen-results"
VERSION = 1

_SUMMARY = ("error", "threshold", "rms", "calls", "failures", "timeouts", "mode", "cause", "reason")
# A spreadsheet runs a cell that opens with one of these, and may start a cell at a semicolon.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[-=+@＝＋－＠])')
_NEGATIVE = re.compile(r"[-+][\d.]+(?:[eE][-+]?\d+)?")
_encode = json.JSONEncoder(default=lambda number: number.tolist()).encode


def to_line(record: dict[str, Any]) -> str:
    return _encode({"format": FORMAT, "version": VERSION, **record}) + "\n"


def is_results_file(path: Path) -> bool:
    """Whether a run wrote this file, even one that was killed before its first line was whole."""
    opening = to_line({}).partition(",")[0].encode()
    with path.open("rb") as file:
        return opening.startswith(file.read(len(opening)))


def read_results(path: str | Path) -> Iterator[dict[str, Any]]:
    """The stored results of a run, one by one, as `Result.to_dict` gave them.

    Parameters
    ----------
    path
        An output folder, or its `results.jsonl`.
    """
    file = Path(path) / "results.jsonl" if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no file {file}. `svpen solve --out DIR` writes one.")
    return _records(file)


def _records(file: Path) -> Iterator[dict[str, Any]]:
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line)
            except ValueError:
                if not line.strip() or not line.endswith(b"\n"):
                    continue  # a run that is still going, or was killed, may end in half a line
                record = None
            if not isinstance(record, dict) or record.pop("format", None) != FORMAT:
                raise InputError(f"{file}, line {number} is not a result that SVPEN wrote.")
            if (version := record.pop("version", None)) != VERSION:
                raise InputError(
                    f"{file} has version {version}, and this SVPEN reads version {VERSION}. "
                    "Use the release that wrote it."
                )
            yield record


def as_text(text: str) -> str:
    """Text that a spreadsheet will show and not run."""
    return text if _NEGATIVE.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


class Columns:
    """The columns of results.csv, which stay the same for a whole run."""

    def __init__(
        self,
        state: Iterable[str],
        outputs: Iterable[str],
        units: dict[str, str],
        exact: Container[str] = (),
    ) -> None:
        """Names in `exact` get no columns for an interval."""
        self.state, self.outputs = list(state), list(dict.fromkeys(outputs))
        self._exact, taken = exact, {"label", "verdict", *_SUMMARY}
        self.header = ["label", "verdict"]
        for kind, names, usual in (
            ("state", self.state, ("", "_sd")),
            ("output", self.outputs, ("",)),
        ):
            for name in names:
                endings = usual if name in exact else (*usual, "_low", "_high")
                own = f"{kind}.{name}" if taken & {name + end for end in endings} else name
                taken |= {own + ending for ending in endings}
                self.header += [with_unit(own + end, units.get(name, "")) for end in endings]
        self.header = [*map(as_text, self.header), *_SUMMARY]

    def row(self, record: dict[str, Any]) -> list[Any]:
        def interval(name: str) -> Iterable[float | None]:
            return () if name in self._exact else record["intervals"].get(name, (None, None))

        cells = [as_text(record["label"]), record["verdict"]]
        for name in self.state:
            cells += record["state"].get(name), record["uncertainty"].get(name), *interval(name)
        for name in self.outputs:
            cells += record["outputs"].get(name), *interval(name)
        return [*cells, *map(record.get, _SUMMARY[:-1]), as_text(record["reason"])]


def draw_rows(result: "Result", number: int, with_header: bool) -> Iterator[Sequence[Any]]:
    """Of results.draws.csv, for the observation with this number."""
    if with_header:
        units = result.problem.units
        yield ["observation", *(as_text(with_unit(k, units.get(k, ""))) for k in result.samples)]
    for draw in zip(*(values.tolist() for values in result.samples.values()), strict=True):
        yield number, *draw


def set_aside(paths: Iterable[Path]) -> Path | None:
    """Move those of these files that exist to `earlier/N` beside them, and return that folder.

    Windows moves no file that a program has open. Such a file stays, and the folder gets a copy.
    """
    present = [path for path in paths if path.is_file()]
    if not present:
        return None
    for number in count(1):
        folder = present[0].parent / "earlier" / str(number)
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    for path in present:
        try:
            path.rename(folder / path.name)
        except PermissionError:
            with suppress(OSError):
                shutil.copy2(path, folder)
    return folder

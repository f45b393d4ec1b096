"""The output folder of `svpen solve --out DIR`."""

import csv
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout

from .._exceptions import InputError
from .earlier import set_aside
from .records import Columns, is_results_file, to_line
from .series import Series

if TYPE_CHECKING:
    from .._problem.problem import Problem
    from .._results.result import Result


class Results:
    """Writes each result as it comes, and the report on leaving the `with` block.

    The files of an earlier run move to `earlier/N`. While another run is writing to the folder,
    this one takes the names `results-2.csv` and so on.
    """

    def __init__(
        self, folder: str | Path, problem: "Problem", command: str | Sequence[str] = ""
    ) -> None:
        self.folder, self.problem, self.command = Path(folder), problem, command
        self.paths: list[Path] = []
        """The JSON lines, the CSV and the report. Empty until there is a result."""
        self.earlier: Path | None = None
        """Where the files of the run before went."""
        self.cut_short = False
        """Set this if the run was stopped, so that the report says so. An exception does too."""
        self._series = Series(problem.space.names)
        self._open = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._names = self._claim()
        except OSError as error:
            raise self._unwritable(error) from None
        return self

    def add(self, result: "Result", record: dict[str, Any] | None = None) -> None:
        """`record` is `result.to_dict()`, for a caller that has it already."""
        record = record or result.to_dict()
        try:
            if not self.paths:
                self._begin(record)
            self._lines.write(to_line(record))
            self._lines.flush()
            self._table.writerow(self._columns.row(record))
            self._csv.flush()
        except OSError as error:
            raise self._unwritable(error) from None
        self._series.add(result)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._series.count:
                from .contents import report_blocks, report_title
                from .page import write_report

                cut_short = self.cut_short or kind is not None
                blocks = report_blocks(self._series, self.problem, self.command, cut_short)
                write_report(self.paths[2], report_title(self.problem), *blocks)
        except InputError:
            if kind is None:  # otherwise the fault that stopped the run is the one to show
                raise
        finally:
            with suppress(OSError):  # every line was flushed, or `add` has said why not
                self._open.close()

    def _claim(self) -> list[Path]:
        """The first set of names that no running process holds and no file of the user's has."""
        for number in count(1):
            tag = f"-{number}" if number > 1 else ""
            names = (f"results{tag}.jsonl", f"results{tag}.csv", f"report{tag}.html")
            lines, *others = paths = [self.folder / name for name in names]
            with ExitStack() as attempt, suppress(Timeout):
                attempt.enter_context(FileLock(self.folder / f".results{tag}.lock", timeout=0))
                if is_results_file(lines) if lines.exists() else not any(map(Path.exists, others)):
                    self._open.push(attempt.pop_all())
                    break
        return paths

    def _begin(self, record: dict[str, Any]) -> None:
        # Only now, so that a run that ends on bad input leaves the folder as it was.
        self.earlier = set_aside(self._names)
        lines, table, _ = self.paths = self._names
        self._lines = self._open.enter_context(lines.open("x", encoding="utf-8"))
        # With a byte-order mark, Excel reads accents and units such as µm rightly.
        self._csv = self._open.enter_context(
            table.open("x", encoding="utf-8-sig", errors="replace", newline="")
        )
        outputs = record["outputs"] or self.problem.model.output_units()
        self._columns = Columns(record["state"], outputs, self.problem.units)
        self._table = csv.writer(self._csv)
        self._table.writerow(self._columns.header)

    def _unwritable(self, error: OSError) -> InputError:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror or error
        return InputError(f"Results cannot be written to {self.folder}: {cause}.")

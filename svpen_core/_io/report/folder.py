"""The output folder of `svpen solve --out DIR`."""

import csv
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import count, takewhile
from pathlib import Path
from typing import IO, Any, Self

from ..._base.exceptions import InputError
from ..._spec.problem import Problem
from ..._spec.result import Result
from .records import Columns, draw_rows, is_results_file, set_aside, to_line
from .series import Series

log = logging.getLogger("svpen")


class OutputFolder:
    """Writes each result as it comes, and the report on leaving the `with` block.

    The files of an earlier run move to `earlier/N`. While another run is writing to the folder,
    this one takes the names `results-2.csv` and so on. A file system without locks cannot tell
    the two apart: there the other run's files move too, and it goes on writing to them. A file
    that cannot be moved, as it is open in a spreadsheet, gets a stand-in: `results.new.csv`.
    That takes the proper name at the end, if the file has been closed by then.
    """

    def __init__(self, folder: str | Path, problem: Problem, command: Sequence[str] = ()) -> None:
        self.folder, self.problem, self.command = Path(folder), problem, command
        self.paths: list[Path] = []
        """The JSON lines, the CSV, the report and any exports. Empty until there is a result."""
        self.earlier: Path | None = None
        """Where the files of the run before went."""
        self.cut_short = False
        """Set this if the run was stopped, so that the report says so. An exception does too."""
        self._series = Series(problem.space.names)
        self._open = ExitStack()
        self._held: dict[Path, Path] = {}
        """For each stand-in, the earlier run's file that could not be moved."""

    def __enter__(self) -> Self:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._unwritable(error) from None
        return self

    def add(self, result: Result, record: dict[str, Any] | None = None) -> None:
        """`record` is `result.to_dict()`, for a caller that has it already."""
        record = record or result.to_dict()
        try:
            if not self.paths:
                own = {} if result.output is None else self.problem.model.exports(result)
                self._begin(result, record, own)
            self._lines.write(to_line(record))
            self._lines.flush()
            self._table.writerow(self._columns.row(record))
            self._csv.flush()
            if result.samples:
                self._add_draws(result)
        except OSError as error:
            raise self._unwritable(error) from None
        self._series.add(result)

    def _add_draws(self, result: Result) -> None:
        new = self._draws not in self.paths
        with self._draws.open("x" if new else "a", encoding="utf-8-sig", newline="") as file:
            if new:
                self.paths.append(self._draws)
            csv.writer(file).writerows(draw_rows(result, self._series.count + 1, new))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._series.count:
                from .contents import report_blocks, report_title
                from .page import write_report

                self._follow_move()
                stale = self._replace_held()
                cut_short = self.cut_short or kind is not None
                blocks = report_blocks(self._series, self.problem, self.command, cut_short)
                write_report(self.paths[2], report_title(self.problem), *stale, *blocks)
        except InputError:
            if kind is None:  # otherwise the fault that stopped the run is the one to show
                raise
        finally:
            with suppress(OSError):  # every line was flushed, or `add` has said why not
                self._open.close()

    def _claim(self, tag: str, exports: Iterable[str]) -> bool:
        """Open the files with this tag, unless a running process or the user has their names."""
        names = (f"results{tag}.jsonl", f"results{tag}.csv", f"report{tag}.html")
        paths = [self.folder / name for name in (*names, *(f"results{tag}.{e}" for e in exports))]
        with ExitStack() as attempt, ExitStack() as claimed:
            lock = attempt.enter_context((self.folder / f".results{tag}.lock").open("a"))
            if not _try_lock(lock):
                return False
            # Only one process can make a folder, so even without locks one run at a time passes.
            claim = self.folder / f".results{tag}.claim"
            try:
                claim.mkdir()
            except FileExistsError:
                return False
            claimed.callback(claim.rmdir)
            if paths[0].exists() and is_results_file(paths[0]):
                stand_ins = [
                    file for path in paths for file in takewhile(Path.exists, _stand_ins(path))
                ]
                self.earlier = set_aside([*paths, *stand_ins])
                free = [*map(_free_name, paths)]
                self._held = {new: old for new, old in zip(free, paths, strict=True) if new != old}
                paths = free
            elif any(map(os.path.lexists, paths)):
                return False
            lines, table, *_ = paths
            self._lines = attempt.enter_context(lines.open("x", encoding="utf-8"))
            # With a byte-order mark, Excel reads accents and units such as µm rightly.
            self._csv = attempt.enter_context(
                table.open("x", encoding="utf-8-sig", errors="replace", newline="")
            )
            self._open.push(attempt.pop_all())
        self.paths = paths
        return True

    def _replace_held(self) -> list[str]:
        """Give stand-ins their names. For each that cannot have it yet, a line for the report."""
        if self._held:
            self._csv.close()
        stale = []
        for new, old in self._held.items():
            if self.earlier and new in self.paths:
                try:
                    old.replace(self.earlier / old.name)  # it may have been edited meanwhile
                    self.paths[self.paths.index(new)] = new.rename(old)
                except OSError:
                    stale.append(f"{old.name} is from an earlier run. This one's is {new.name}.")
        return stale

    def _follow_move(self) -> None:
        """If a later run has set this one's files aside, the report belongs beside them."""
        ours = os.fstat(self._lines.fileno())
        for moved in self.folder.glob(f"earlier/*/{self.paths[0].name}"):
            if os.path.samestat(moved.stat(), ours):
                self.paths = [moved.with_name(path.name) for path in self.paths]

    def _begin(self, result: Result, record: dict[str, Any], exports: Mapping[str, str]) -> None:
        # Only now, so that a run that ends on bad input leaves the folder as it was.
        for number in count(1):
            if self._claim(f"-{number}" if number > 1 else "", [*exports, "draws.csv"]):
                break
        self._draws = self.paths.pop()  # it is written only if there are any
        for path, text in zip(self.paths[3:], exports.values(), strict=True):
            path.write_text(text, encoding="utf-8")
        outputs = record["outputs"] or self.problem.model.output_units()
        exact = {*self.problem.space.given, *result.observed_names}
        exact |= set() if self.problem.fits else {*record["state"], *outputs}
        self._columns = Columns(record["state"], outputs, self.problem.units, exact)
        self._table = csv.writer(self._csv)
        self._table.writerow(self._columns.header)

    def _unwritable(self, error: OSError) -> InputError:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror or error
        return InputError(f"Results cannot be written to {self.folder}: {cause}.")


def _stand_ins(path: Path) -> Iterator[Path]:
    return (path.with_suffix(f".new{n if n > 1 else ''}{path.suffix}") for n in count(1))


def _free_name(path: Path) -> Path:
    """This name or, if the earlier run's file could not be moved away from it, a stand-in."""
    if not os.path.lexists(path):
        return path
    free = next(name for name in _stand_ins(path) if not os.path.lexists(name))
    log.warning(
        "%s is open in another program, and still holds the earlier results. This run writes %s.",
        path,
        free.name,
    )
    return free


def _try_lock(file: IO[str]) -> bool:
    """Lock the file until it is closed. False only if another run is known to hold it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # any other error means that the file system has no locks
        return not isinstance(error, PermissionError if os.name == "nt" else BlockingIOError)
    return True

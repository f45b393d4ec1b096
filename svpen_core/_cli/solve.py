"""`svpen solve`."""

import json
import re
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from .common import Device, Example, Overrides, Scheduler, Seed, Workers, long_run, open_problem
from .progress import ProgressBar

if TYPE_CHECKING:
    from .._inference.inverter import Inverter
    from .._spec.result import Result

REJECTED = 1
INTERRUPTED = 130


def solve(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PROBLEM.toml [DATA ...]", help="Data files replace the problem's own."
        ),
    ] = None,
    example: Example = None,
    solver: Annotated[
        str | None, typer.Option(metavar="NAME", help="See `svpen list solvers`.")
    ] = None,
    threshold: Annotated[
        str | None,
        typer.Option(metavar="E", help="Stop at an error this low; none lifts the file's."),
    ] = None,
    budget: Annotated[
        int | None, typer.Option(metavar="N", help="Most calls an observation.")
    ] = None,
    seed: Seed = None,
    uncertainty: Annotated[
        bool | None, typer.Option(help="Spend calls on error bars.", show_default=False)
    ] = None,
    posterior: Annotated[
        bool | None, typer.Option(help="Also draw from the posterior.", show_default=False)
    ] = None,
    alternatives: Annotated[
        int | None,
        typer.Option(metavar="N", help="Search from N more starts for states that also pass."),
    ] = None,
    estimator: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file from `svpen train`.")
    ] = None,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep results, a report and a journal to resume from."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON an observation.")
    ] = False,
) -> None:
    """Find the state behind each observation.

    The exit status is 0, or 1 if any observation is rejected, or 2 for bad input.
    """
    from .._inference.inverter import Inverter

    data = list(files or [])
    composed = any(setting.startswith("model") for setting in overrides or [])
    has_problem = data and (data[0].suffix.lower() == ".toml" or not (example or composed))
    settings = [*(overrides or []), *([f"threshold={threshold}"] if threshold else [])]
    source = open_problem(
        data.pop(0) if has_problem else None, example, settings, budget=budget, seed=seed,
        uncertainty=uncertainty, posterior=posterior, alternatives=alternatives, device=device,
        estimator=estimator and estimator.resolve(),
    )  # fmt: skip
    interrupted, read = False, ""
    with ExitStack() as stack:
        printer = _Printer(stack.enter_context(long_run()), as_json, several=len(data) > 1)
        for problem in source.problems(data):
            inverter = Inverter(problem, solver, out=out, workers=workers, scheduler=scheduler)
            observations = problem.observe()
            if problem.source.description not in ("", read):
                print(f"Read {(read := problem.source.description)}", file=sys.stderr)
            if out and not printer.store:
                from .._io.report.folder import OutputFolder

                printer.store = stack.enter_context(
                    OutputFolder(out, problem, ["svpen", *sys.argv[1:]])
                )
            printer.begin(inverter, len(observations))
            try:
                with closing(inverter.stream(observations)) as results:
                    for result in results:
                        printer.add(result)
            except KeyboardInterrupt:
                interrupted = True
                if printer.store:
                    printer.store.cut_short = True
                for result in inverter.unfinished():
                    printer.add(result)
                break
        printer.end()
    if store := printer.store:
        if store.earlier:
            print(f"Earlier results moved to {store.earlier}", file=sys.stderr)
        if store.paths:
            print(f"Wrote {', '.join(map(str, store.paths))}", file=sys.stderr)
    if interrupted:
        advice = "Run the same command to resume." if out else "With --out DIR a run can resume."
        print(f"Interrupted. {advice}", file=sys.stderr)
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(REJECTED if printer.verdicts["rejected"] else 0)


def _summary(notes: Counter[str], total: int) -> list[str]:
    """The commonest notes. Those that differ only in numbers count as one, to leave room."""
    kinds: dict[str, Counter[str]] = {}
    for note, count in notes.items():
        kinds.setdefault(re.sub(r"(?<![\w.])-?\d[\d.e+-]*", "", note), Counter())[note] = count
    lines = []
    for kind in sorted(kinds.values(), key=Counter.total, reverse=True)[:8]:
        lead = f"In {kind.total()}, such as: " if len(kind) > 1 else f"In {kind.total()}: "
        note, count = kind.most_common(1)[0]
        lines.append(note if count == total else lead + note)
    return lines


class _Printer:
    """Writes each result as it comes, and progress in between."""

    def __init__(self, stream: TextIO, as_json: bool, several: bool) -> None:
        self.store: Any = None
        self.verdicts: Counter[str] = Counter()
        self._as_json, self._several = as_json, several
        self._stream = stream
        self._progress = ProgressBar()
        self._total = self._calls = 0
        self._notes: Counter[str] = Counter()

    def begin(self, inverter: "Inverter", count: int) -> None:
        self._total += count
        self._several |= count > 1 or inverter.problem.source.one_of_several

        def report(search: Any) -> None:
            # Results leave in blocks, but none waits while the simulator runs.
            self._stream.flush()
            best = "" if self._several else f", best error {search.errors[0]:.4g}"
            self._progress.show(self.verdicts.total(), self._total, f"{inverter.calls} calls{best}")

        inverter.progress = report

    def add(self, result: "Result") -> None:
        from .batch_line import batch_line

        self.verdicts[result.verdict] += 1
        self._calls += result.calls
        if self._several and not self._as_json:
            # A model's remarks stand under each observation's own line.
            remarks = result.problem.model.remarks(result) if result.output is not None else ()
            self._notes.update(note for note in result.notes if note not in remarks)
        record = result.to_dict() if self.store or self._as_json else None
        if self._as_json:
            text = json.dumps(record)
        else:
            text = batch_line(result, self.verdicts.total()) if self._several else str(result)
        if self._stream.isatty():
            self._progress.clear()
        print(text, file=self._stream)
        if self.store:  # only now, so that a fault of the disk does not cost the answer
            self.store.add(result, record)

    def end(self) -> None:
        from .._base.formatting import wrapped

        self._progress.clear()
        if self._several and not self._as_json:
            total = self.verdicts.total()
            counts = ", ".join(f"{count} {verdict}" for verdict, count in self.verdicts.items())
            print(f"\n{counts}; {self._calls} simulator calls.", file=self._stream)
            for line in _summary(self._notes, total):
                print(wrapped(line), file=self._stream)
        self._stream.flush()

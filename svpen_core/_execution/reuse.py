"""Finds the journal of a model in an output folder."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from .._base.exceptions import InputError
from .batch import Batch, disagreement, rounding_error
from .identity import model_identity
from .journal import Journal
from .journal_lines import header_of

if TYPE_CHECKING:
    from .._spec.problem import Problem

log = logging.getLogger("svpen")
# One command may open a folder for each of many axes, and should not report its own journals.
_opened: set[Path] = set()


def open_journal(
    out: Path, problem: "Problem", width: int, run: Callable[[Batch], Batch]
) -> Journal:
    """`run` makes a call that is neither counted nor recorded."""
    model, names = problem.model, problem.space.names
    folder = out / "journal" / model_identity(problem)
    try:
        others = [] if folder.exists() else sorted(folder.parent.glob("*"))
        migrated = any(_migrate(other, folder, problem, run) for other in others)
        if others and not migrated and out not in _opened:
            log.info("The journal has no calls of this model with these settings and files.")
        _opened.add(out)
        journal = Journal(folder, names, width)
        journal.migrated = migrated
        if changed := journal.changed_inputs():
            aside = journal.set_aside()
            log.warning("%s has changed. The journal is set aside as %s", changed[0], aside)
            journal = Journal(folder, names, width)
        journal.limit_calls(str(model.time_limit))
        journal.note_files(dict.fromkeys(map(str, model.loaded_files()), "read"))
    except OSError as error:
        raise InputError(f"The journal in {out} cannot be opened: {error}") from None
    return journal


def _migrate(old: Path, new: Path, problem: "Problem", run: Callable[[Batch], Batch]) -> bool:
    """Rename a journal of format 1 if it is this model's.

    Its name is a hash that cannot be computed any more, so the simulator is asked instead.
    """
    headers = [header_of(file) for file in old.glob("*.jsonl")]
    wanted = {"version": 1, "names": sorted(problem.space.names)}
    if "-stale-" in old.name or not headers or any(h | wanted != h for h in headers):
        return False
    journal = Journal(old, problem.space.names)
    if journal.changed_inputs() or not still_holds(journal, problem, run):
        return False
    old.rename(new)
    return True


def still_holds(journal: Journal, problem: "Problem", run: Callable[[Batch], Batch]) -> bool | None:
    """Whether the simulator repeats the latest good call. None if there is none, or it fails."""
    latest = next((place for place in reversed(journal.places()) if not place.failed), None)
    if latest is None:
        return None
    held = journal.read(latest)
    fresh = run(Batch(held.states[[latest.row]], held.with_jacobian))
    if held.outputs is None or fresh.outputs is None or fresh.failures:
        return None
    if held.layout != fresh.layout or not problem.model.repeatable:
        return held.layout == fresh.layout
    gap = disagreement(held.outputs[latest.row], fresh.outputs[0], held.layout)
    return bool(gap <= rounding_error(problem.model))

"""Opens the journal of a model, once a fresh call has shown that the simulator still agrees."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Array
from .._exceptions import InputError
from .._models.base import ForwardModel
from .._models.function import FunctionModel
from .._problem.layout import Layout
from .batch import Batch
from .identity import digest, model_identity
from .journal import Journal, Place

if TYPE_CHECKING:
    from .._problem.problem import Problem

# Sums differ by this much with the number of threads, and single precision with the batch.
ROUNDING, BATCH_ROUNDING = 1e-11, 1e-5
# A simulator that fails now and then gets this many chances to show that it still runs.
CHANCES = 4
DISAGREES = (
    "The simulator no longer gives the output that the journal holds (if that output is random, "
    "say so with noisy = true)."
)

log = logging.getLogger("svpen")
# One command may open a folder for each of many axes, and should not report its own journals.
_opened: set[Path] = set()


def open_journal(
    out: Path, problem: "Problem", width: int, run: Callable[[Batch], Batch]
) -> Journal:
    """`run` makes a call that is neither counted nor recorded."""
    folder = out / "journal" / model_identity(problem)
    try:
        others = not folder.exists() and set(folder.parent.glob("*")) and out not in _opened
        _opened.add(out)
        journal = Journal(folder, problem.space.names, width)
        if others:
            log.info("The journal has no calls of this model with these settings and files.")
        models = problem.model._members()
        changed = journal.changed_inputs()
        if changed or (len(journal) and not _agrees(journal, problem, run)):
            cause = f"{changed[0]} has changed." if changed else DISAGREES
            log.warning("%s The journal is set aside as %s", cause, journal.set_aside())
            journal = Journal(folder, problem.space.names, width)
        journal.limit_calls(digest([getattr(model, "timeout", None) for model in models]))
        if all(place.failed for place in journal.places()):
            journal.watch(file for model in models for file in getattr(model, "_outside", ()))
        for model in models:
            if isinstance(model, FunctionModel):
                journal.note_files(model.opened)
    except OSError as error:
        raise InputError(f"The journal in {out} cannot be opened: {error}") from None
    return journal


def _agrees(journal: Journal, problem: "Problem", run: Callable[[Batch], Batch]) -> bool:
    def again(place: Place) -> Batch:
        held = journal.read(place)
        return run(Batch(held.states[place.row][None].copy(), held.with_slopes))

    # A model is less sure to run outside the bounds that it was prepared for.
    low, high = np.array([problem.space.ranges[name] for name in problem.space.names]).T
    places, inside = journal.places()[::-1], []
    for place in (place for place in places if not place.failed):
        state = journal.read(place).states[place.row]
        if ((low <= state) & (state <= high)).all():
            inside.append(place)
        if len(inside) == CHANCES:
            break
    if not inside:
        if worked := [place for place in places if not place.failed]:
            # Nothing is of use now, but new calls must not join those of another simulator.
            return _same(journal.read(worked[0]), worked[0].row, again(worked[0]), problem)
        # Every call has failed so far, perhaps for want of a licence.
        if not again(places[0]).failures:
            journal.forget_failures()
        return True
    for place in inside:
        fresh = again(place)
        if not fresh.failures or fresh.failures[0].kind == "misshapen":
            return _same(journal.read(place), place.row, fresh, problem)
    raise InputError(
        f"The simulator now fails where it ran before. {fresh.failures[0].message}\n"
        "The journal is untouched: mend the simulator and run the same command again. If it "
        "was changed on purpose, choose another output folder."
    )


def _same(held: Batch, row: int, fresh: Batch, problem: "Problem") -> bool:
    if held.outputs is None or fresh.outputs is None or not held.layout:
        return False
    if fresh.layout != held.layout or not problem.model.repeatable:
        return fresh.layout == held.layout
    gap = disagreement(held.outputs[row], fresh.outputs[0], held.layout)
    return gap <= tolerance(problem.model)


def tolerance(model: ForwardModel) -> float:
    """The `disagreement` of two calls at one state that is no more than rounding."""
    return max(BATCH_ROUNDING if model.batched else ROUNDING, model.precision)


def disagreement(first: Array, second: Array, layout: Layout) -> float:
    """The largest difference, as a share of the peak of the named output that it is in."""
    return max(
        np.abs(second[part] - first[part]).max(initial=0) / np.abs(first[part]).max(initial=1e-300)
        for part in layout.slices.values() or [slice(None)]
    )

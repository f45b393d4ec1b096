"""The last step: checks what the analyses of plugins have returned, and words their vetoes."""

import dataclasses
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ..._base.exceptions import InputError, unknown_name
from ..._inference.analysis import Context, Finding, plugin_analyses
from ..._spec.result import Cause, Result
from .objection import Objections, with_veto
from .reasons import Diagnosis

# These say what the simulator confirmed and by what criterion, so only the loop gives them.
RESERVED = {"verdict", "problem", "history", "notes", "error", "threshold", "output", "mode"}
OPEN = [f.name for f in dataclasses.fields(Result) if f.name not in RESERVED and f.name[0] != "_"]


class Review(Finding):
    """The final `reason` and `cause`. It rejects where an analysis had no chance to."""

    def __init__(self, context: Context) -> None:
        standard = [found for kind in (Diagnosis, Objections) if (found := context.finding(kind))]
        named = plugin_analyses(context.search.problem, context.options)
        self._words: list[dict[str, Any]] = []
        for row in range(len(context.search.calls)):
            words = {key: value for found in standard for key, value in found.fields(row).items()}
            for name in named:
                if (found := context.findings.get(name)) is None:
                    words = words if words["cause"] else _unheard(context, name, row) or words
                    continue
                if isinstance(found, Exception) and not isinstance(found, InputError):
                    reason = f"The analysis '{name}' could not be finished: {_raised(found)}"
                    words = with_veto(words, reason, "requirement")
                    continue
                try:
                    _check(found, context, row)
                except InputError as error:
                    raise InputError(f"The analysis '{name}': {error}") from None
                except Exception as error:
                    raise InputError(f"The analysis '{name}': {_raised(error)}") from error
                if (vote := found.passes(row)) is not None and not vote:
                    given = found.fields(row)
                    reason = given.get("reason") or f"The analysis '{name}' rejects this state."
                    words = with_veto(words, reason, given.get("cause") or "requirement")
            self._words.append(words)

    def passes(self, row: int) -> bool | None:
        return False if self._words[row]["cause"] else None

    def fields(self, row: int) -> dict[str, Any]:
        return self._words[row]


def _unheard(context: Context, name: str, row: int) -> dict[str, Any] | None:
    """The rejection, if an analysis without a finding was cut short: it might have had a veto."""
    search, reason = context.search, f"The analysis '{name}' could not be finished"
    if name not in context.findings:
        return {"reason": f"{reason}: the run was interrupted.", "cause": "interrupted"}
    if search.calls[row] >= search.budget:
        return {
            "reason": f"{reason} in {search.budget} calls. Raise the budget.",
            "cause": "budget",
        }
    if context.keeps_failing:
        return {"reason": f"{reason}. {context.last_failure}", "cause": "simulator"}
    return None


def _raised(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}, line {place.lineno}"
    return f"it raised {type(error).__name__}: {error} ({where})."


def _check(found: object, context: Context, row: int) -> None:
    if isinstance(found, InputError):
        raise found
    if not isinstance(found, Finding):
        raise InputError(f"it must return a Finding or None, not {found!r:.60}.")
    vote, fields, notes = found.passes(row), found.fields(row), found.notes(row)
    if not isinstance(vote, bool | np.bool_ | None):
        raise InputError(f"`passes` must return True, False or None, not {vote!r:.60}.")
    if not isinstance(notes, list | tuple) or not all(isinstance(note, str) for note in notes):
        raise InputError(f"`notes` must return a list of texts, not {notes!r:.60}.")
    if not isinstance(fields, Mapping):
        raise InputError(f"`fields` must return a dict, not {fields!r:.60}.")
    for key in fields:
        if key in RESERVED:
            raise InputError(f"`fields` cannot give '{key}'. Use `passes` to reject, and `notes`.")
        if key not in OPEN:
            raise unknown_name("field", key, OPEN)
    if fields.get("cause") not in (None, *get_args(Cause)):
        raise unknown_name("cause", fields["cause"], get_args(Cause))
    if fields.keys() & {"state", "uncertainty"}:
        _check_parameters(context, row)


def _check_parameters(context: Context, row: int) -> None:
    search, fields = context.search, context.fields(row)
    best = search.space.named(search.space.states(search.points[row]).tolist())
    state = fields.get("state", best)
    kept = [state.get(name, np.inf) for name in best]
    if not np.array_equal(kept, [*best.values()], equal_nan=True):
        raise InputError("it may add to `state`, but not change what the simulator has confirmed.")
    if lacking := [name for name in state if name not in fields["uncertainty"]]:
        raise InputError(f"`uncertainty` needs an entry for '{lacking[0]}', which may be None.")

"""Choose between a rig and the winner of the search over all terms.

Their fitters have different priors for hidden functions, so their evidences cannot be compared.
What each leaves can: as a misfit with few independent values, with a price for each part.
"""

from dataclasses import replace

import numpy as np

from .._selection.verdict import MIN_Z_SCORE, TIES
from .result import Discovery
from .rig_pipeline import RigAnswer

_MISFIT_DOF = 30
_PART_COST = 4.6  # prior odds of 10 to 1
# A hidden shape in x counts as one part, and a hidden function of time as three.
_SOURCE_PARTS = {"none": 0, "static": 1, "uniform": 3, "localised": 4, "rank-one": 4}
_SAME = 2.0  # within this, neither has done better
_AT_AN_END = 0.75  # the share of a source's square beyond which only the outermost sensor shows it
_COMMON_MODE = (
    "An error that all channels share, such as a wandering cold junction, looks the same as a "
    "uniform source. A channel held at a fixed value would tell them apart."
)


def _operator(found: Discovery) -> tuple[object, ...]:
    medium = found.equation.medium and found.equation.medium.kind
    return found.lhs, found.terms.keys() - {"1"}, found.geometry, medium


def _agree(one: Discovery, other: Discovery) -> bool:
    """Whether they give one operator the same coefficients, to within the error bars."""
    return all(
        abs(one.terms[term] - other.terms[term])
        < MIN_Z_SCORE * np.hypot(one.uncertainty[term], other.uncertainty[term])
        for term in one.terms.keys() - {"1"}
    )


def _confirm(one: Discovery, other: Discovery) -> bool:
    """Whether both are accepted, and are the same equation to within the error bars."""
    alike = (one.terms.keys(), one.source) == (other.terms.keys(), other.source)
    return alike and one.verdict == other.verdict == "accepted" and _agree(one, other)


def _combined(found: Discovery, forward: Discovery, rig: Discovery) -> Discovery:
    """With the forward fit's coefficients, in error bars that also allow for the sensors."""
    errors = {
        term: max(error, rig.uncertainty[term]) for term, error in forward.uncertainty.items()
    }
    update = {"terms": forward.terms, "uncertainty": errors}
    return replace(found, equation=found.equation.model_copy(update=update))


def sharpened(rig: Discovery, forward: Discovery) -> Discovery:
    """A forward fit takes the ends to be smooth in time. Where that holds, it has less scatter."""
    sharper = _confirm(rig, forward) and forward.uncertainty["u_xx"] < rig.uncertainty["u_xx"]
    return _combined(rig, forward, rig) if sharper else rig


def _score(found: Discovery) -> float:
    equation, variation = found.equation, found.samples.u.std()
    parts = len(found.terms.keys() - ({"1"} if "u" in found.terms else set()))
    parts += _SOURCE_PARTS[found.source]
    parts += len([part for part in (equation.medium, found.geometry != "slab") if part])
    variance = found.noise**2 + (found.unexplained * variation) ** 2
    return float(_MISFIT_DOF * np.log(variance) + _PART_COST * parts)


def better_answer(rig: RigAnswer | None, general: Discovery) -> Discovery:
    if rig is None:
        return general
    found = rig.discovery
    if not general.terms:
        return found
    if (general.verdict == "rejected") != (found.verdict == "rejected"):
        return found if general.verdict == "rejected" else general
    if not rig.tested:
        return general
    lead = _score(found) - _score(general)
    if _operator(found) == _operator(general):
        # The general fit is sharper, so the rig's allowance for sensors must pay for itself.
        margin = _PART_COST if found.source == general.source else _SAME
        if general.verdict == "accepted" and lead > -margin:
            return _combined(general, general, found) if _confirm(found, general) else general
        richer = _SOURCE_PARTS[found.source] > _SOURCE_PARTS[general.source]
        if _agree(found, general) and not (richer and lead > _SAME):
            return found
    winner, other = (general, found) if lead > 0 else (found, general)
    if abs(lead) > _SAME or winner.verdict == "rejected":
        return winner
    return _doubted(winner, other)


def challenged(found: Discovery, rig: RigAnswer | None) -> Discovery:
    """The networks' answer, which is not accepted if a rig explains the data better."""
    if rig is None or not found.terms or found.verdict == "rejected":
        return found
    other = rig.discovery
    better = other.verdict != "rejected" and _score(other) < _score(found) + _SAME
    return _doubted(found, other) if better and _operator(other) != _operator(found) else found


def witnessed(found: Discovery) -> Discovery:
    """A hidden source beside an outermost sensor can stand for any fault of that one sensor, and a
    uniform one for an error of them all.
    """
    sensors, trusted = found.samples.sensors, found.verdict in ("accepted", "approximate")
    if sensors is not None and found.source == "uniform":
        return replace(found, notes=[*found.notes, _COMMON_MODE])
    if sensors is None or not trusted or found.source not in ("localised", "rank-one"):
        return found
    x, places, squares = found.forcing.x, sensors[0], np.sum(found.forcing.u**2, axis=0)
    for outermost, beside in ((places[0], x < places[1]), (places[-1], x > places[-2])):
        if squares[beside].sum() > _AT_AN_END * squares.sum():
            return _ambiguous(
                found,
                f"Only the sensor at {outermost:g} shows the source, and a lag or another fault "
                "of that sensor would look the same. Check it, or leave it out.",
            )
    return found


def _doubted(found: Discovery, other: Discovery) -> Discovery:
    found = found if found.verdict == "ambiguous" else _ambiguous(found, TIES)
    return replace(found, equivalents=[other.candidates[0], *found.equivalents])


def _ambiguous(found: Discovery, reason: str) -> Discovery:
    equation = found.equation.model_copy(update={"verdict": "ambiguous"})
    return replace(found, equation=equation, verdict="ambiguous", reason=reason)

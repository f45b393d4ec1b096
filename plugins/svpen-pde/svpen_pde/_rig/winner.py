"""Which rig wins a search: Occam's window, the rivals that tie, and ends that may mislead."""

from dataclasses import replace
from itertools import product

import numpy as np

from .design import CLOSED, HIDDEN_SIGNALS, SIDES
from .fitting import RigFit
from .misfit import NEGLIGIBLE, shows_misfit
from .nonlinear import VARYING, name_of
from .nonlinear_search import NonlinearSearch
from .reconstruction import nonlinearity
from .search import RigSearch, with_end

TIE = 5.0  # odds of 12 to 1: a rival that scores within this has not been ruled out
_WIDE_TIE = 14.0  # odds of 1000 to 1, for a rival that is as simple and fits as well
_SAME_FIT = 4.0  # of AIC: two standard deviations of one fitted value
_NESTED_TIE = 2.0  # by which an equation must beat one that has only some of its parts
_NONLINEAR_GAIN = 16.0  # four standard deviations, of the tempered deviance
_FAINT_SOURCE = 0.025  # of the signal: what everyday flaws of a rig leave
_FAR_END = 0.2  # of the sensors' span: a gap to the end in which the body can play a drive,
_FAR_QUIET_END = 0.5  # and the same at the quieter end, which is often truly closed


def count_parts(parts: frozenset[str]) -> int:
    """Each face between layers is a part."""
    return len(parts) + ("3 layers" in parts)


def ranked_equations(search: RigSearch) -> tuple[list[RigFit], list[str]]:
    """The best fit of each equation that the user allows, winner first, and doubts on it."""
    best: dict[frozenset[str], RigFit] = {}
    for found in search.ranked():
        best.setdefault(found.design.parts, found)
    fits = list(best.values())
    ranked = [found for found in fits if found.design.terms <= search.choices.terms]
    if not ranked:
        return [], []
    if inexact := shows_misfit(ranked[0]):
        # A hidden source that still leaves a misfit is only soaking some of it up.
        ranked = [f for f in ranked if f.design.source not in HIDDEN_SIGNALS] or ranked
    # Occam's window. Where nothing fits, a further part always helps a little.
    limit = search.score(ranked[0]) + (TIE if inexact else _NESTED_TIE)
    nested = [f for f in ranked if f.design.parts <= ranked[0].design.parts]
    near = [f for f in nested if search.score(f) < limit or f.design.parts == search.enough]
    simplest = min(near, key=lambda found: len(found.design.parts))
    # The data do not choose among ties, so the one with the fewest parts heads them.
    close = [f for f in ranked if search.score(f) < search.score(simplest) + TIE]
    ties = [f for f in close if is_tie(search, f, simplest) and is_tie(search, simplest, f)]
    simplest = min([simplest, *ties], key=lambda found: count_parts(found.design.parts))
    ranked.sort(key=lambda found: found is not simplest)
    for other in fits:
        barred = sorted(map(name_of, other.design.terms - search.choices.terms))
        if barred and search.score(other) < search.score(ranked[0]) - TIE:
            return ranked, [f"The term {barred[0]} is no candidate, and explains the data better."]
    return ranked, []


def is_tie(search: RigSearch, other: RigFit, winner: RigFit) -> bool:
    """Whether it is another operator that the data do not tell from the winner's."""
    mine, theirs = other.design, winner.design
    rival = mine.operator != theirs.operator and not mine.parts > theirs.parts
    # One that is as simple and fits as well could lose by the width of a prior alone.
    as_good = (
        count_parts(mine.parts) <= count_parts(theirs.parts) and other.aic < winner.aic + _SAME_FIT
    )
    return rival and search.score(other) < search.score(winner) + (_WIDE_TIE if as_good else TIE)


def faint_source(search: RigSearch, winner: RigFit) -> list[str]:
    """A doubt on a hidden function of time that explains little. It can mimic any small flaw."""
    plain = next((f for f in search.ranked() if f.design.source not in HIDDEN_SIGNALS), None)
    if plain is None or winner.design.source not in HIDDEN_SIGNALS:
        return []
    log = search.log
    without, within = (found.state.spectrum.variances(log) for found in (plain, winner))
    explained, signal = (
        np.sum(log.counts @ (log.present * a)) for a in (without - within, log.power)
    )
    share = np.sqrt(max(explained, 0) / signal)
    if share > _FAINT_SOURCE:
        return []
    return [
        f"The hidden source explains only {100 * share:.2g} % of the readings' variation. Any "
        "small flaw, such as a sensor's lag or a conductivity that depends on temperature, would "
        "look the same. If the rig has no hidden source, set the source to none."
    ]


def hinted_part(search: RigSearch, ranked: list[RigFit]) -> str | None:
    """A further part that the data favour, though by less than its prior odds or Occam's window."""
    winner = ranked[0]
    for other in ranked[1:]:
        added = other.design.parts - winner.design.parts
        gain = search.score(winner) - search.score(other) + other.design.cost - winner.design.cost
        if other.design.parts > winner.design.parts and len(added) == 1 and gain > _NESTED_TIE:
            return next(iter(added))
    return None


def close_variants(search: RigSearch, winner: RigFit) -> list[tuple[RigFit, float]]:
    """The winner's equation with other ends, start or inputs, or with further parts, where these
    are not ruled out, and by how many standard deviations each loses, as in a profile likelihood.

    A further nonlinear part does not count: beside it, the coefficients are those at u = 0.
    """
    own = winner.design
    alike = [
        f for d, f in search.fits.items() if d.parts >= own.parts and d.nonlinear == own.nonlinear
    ]
    behind = [(f, search.score(f) - search.score(winner)) for f in alike if f is not winner]
    return [(found, max(gap, 1) ** 0.5) for found, gap in behind if gap < _WIDE_TIE]


def called_for(found: RigFit, overdispersion: float) -> tuple[str | None, float]:
    """A nonlinear term that the residuals clearly hold, if any, and its share of the signal."""
    term, gain, share = nonlinearity(found)
    clear = gain > _NONLINEAR_GAIN * overdispersion and share > NEGLIGIBLE
    return (term, share) if clear else (None, 0.0)


def against_nonlinear_terms(search: RigSearch) -> tuple[RigSearch, list[str]]:
    """The search with its nonlinear rivals, and doubts on its winner.

    One that leaves a misfit may stand in for any other flaw, so it cannot win. If it is clearly
    better all the same, the linear equation is not trusted.
    """
    if not search.fits:
        return search, []
    rivals = NonlinearSearch.after(search)
    rivals.run()
    best = rivals.ranked()[0]
    if not best.design.nonlinear:
        return replace(rivals, overdispersion=search.overdispersion), []
    lacking, _ = called_for(best, rivals.overdispersion)
    if not (lacking or shows_misfit(best)):
        return rivals, []
    # What a varying diffusivity does to the linear equation is weighed with its verdict.
    varying = {lacking, *best.design.terms} & set(VARYING)
    if varying or rivals.score(best) > rivals.score(search.ranked()[0]) - TIE:
        return search, []
    term = best.design.nonlinear[-1]
    return search, [f"A nonlinear term such as {term} fits better, but leaves a misfit too."]


def between_sensors(search: RigSearch) -> RigSearch:
    """The same search, or one that leaves an end free if it lies far beyond its sensor.

    The unseen body between a sensor and a far end can play a smooth drive, such as an exponential
    approach. A part that helps it do so says nothing of the equation between the sensors, so the
    far end is kept only if the same equation wins clearly without it.
    """
    if not search.fits:
        return search
    best = search.ranked()[0]
    if (end := _far_end(best)) is None:
        return search
    # A centre is barred too, or only a curved body could still close that end.
    barred = search.choices.barred_ends | set(product([end], (*CLOSED, "centre")))
    opened = RigSearch(search.log, replace(search.choices, barred_ends=barred), search.report)
    opened.run()
    if not opened.fits:
        return search
    opened.attempt(with_end(best.design, end, "free"), best)
    opened.climb()  # or the first leader alone would have had that good start
    opened = between_sensors(opened)
    leader, *others = opened.ranked()
    clear = not any(is_tie(opened, other, leader) for other in others)
    return search if clear and leader.design.parts == best.design.parts else opened


def _far_end(found: RigFit) -> int | None:
    """A closed end far beyond its sensor, unless a measured input heats it and so needs it."""
    quiet, design = found.point.response.log.quiet_end, found.design
    for end, limit in ((1 - quiet, _FAR_END), (quiet, _FAR_QUIET_END)):
        heated = SIDES[end] in design.inputs
        if design.ends[end] in CLOSED and found.gap(end) > limit and not heated:
            return end
    return None

"""Discovery on fixed sensors among the designs of a rig: search, judge, and report the winner."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from .._data.samples import Samples
from .._equations.equation import Equation
from .._equations.terms import Array
from .._forward.validation import interpolation_weights
from .._rig.design import CLOSED, HIDDEN_SIGNALS, Design
from .._rig.fitting import WORST_SENSORS, Fitter, RigFit, fit
from .._rig.log import Log
from .._rig.misfit import NEGLIGIBLE, blamed, shows_misfit, strained
from .._rig.reconstruction import Reconstruction
from .._rig.records import MAX_BINS
from .._rig.response import SHARED, WANDERING
from .._rig.search import Choices, RigSearch
from .._rig.winner import (
    TIE,
    against_nonlinear_terms,
    between_sensors,
    called_for,
    close_variants,
    count_parts,
    faint_source,
    hinted_part,
    is_tie,
    ranked_equations,
)
from .._selection.verdict import MIN_Z_SCORE, TIES, undetermined, verdict
from .options import EXACT, Options
from .result import SHOWN, Discovery, stated_ends
from .rig_log import scaled_log
from .rig_report import (
    ambient_notes,
    candidate_row,
    coverage_notes,
    disturbance_notes,
    field_and_source,
    held_out,
    hint_notes,
    nonlinear_notes,
    sensor_rows,
    user_residuals,
)
from .rig_units import Units, essential_terms

_STRAIN = 16.0  # four standard deviations: what a fit may gain by implausible sensors alone
_NONLINEAR_SHARE = 0.015  # of the signal: below it, a linear equation nearly holds
_MAX_UNEXPLAINED = 0.15  # of the readings' variation, for the verdict `approximate`,
_MAX_OF_STRAIGHT = 0.5  # and of what a straight line between the outer sensors leaves
_MAX_TEMPERED = 0.2  # of the signal: with a wider misfit, the priors would decide the fit
_STATED_NOISE_SLACK = 1.15  # residuals may be this many times a stated noise
_MAX_PARTS = 2  # of an equation that is trusted
_TOO_MANY = (
    "So many parts together can mimic almost any medium. State the geometry or the medium if you "
    "know it."
)
_STRAINED = (
    "It leaves a misfit even with the sensors as far off as is plausible, so its parts may only "
    "stand in for others. State the geometry, the medium or the sensors' errors if you know them."
)
_ISOLATED = (
    "By this equation, little gets from one sensor to the next within the record, so the initial "
    "state alone could explain the readings. Record for longer, or set the sensors closer."
)


@dataclass(frozen=True)
class RigAnswer:
    discovery: Discovery
    settled: bool  # nothing hints at an equation that is no rig's
    tested: bool  # the readings show diffusion from sensor to sensor, and fix its rate
    ideal: bool  # a uniform slab, white noise and sensors as stated: a forward fit assumes no more


class _Sizes(NamedTuple):
    """Root mean squares, in scaled units."""

    noise: float
    misfit: float  # beyond the noise
    straight: float  # what a straight line between the outer sensors leaves
    variation: float  # of the readings


@dataclass(frozen=True)
class _Winner:
    """The leader of a search, refitted for the report."""

    ranked: RigFit  # as the search left it
    estimate: RigFit  # gives the coefficients
    root: Array  # of their covariance
    views: list[Reconstruction]  # of the closest fit, one for each record
    residuals: list[Array]
    sizes: _Sizes
    inexact: bool  # it shows a misfit
    as_stated: bool  # the sensors show no error in position or gain
    nonlinear: str | None  # a term that the residuals call for

    @classmethod
    def of(cls, search: RigSearch, ranked: RigFit, whole: Log) -> "_Winner":
        inexact = shows_misfit(ranked)
        closest = _unshared(ranked) if inexact else ranked
        estimate = _tempered(closest, search.overdispersion)
        root = _uncertainty_root(estimate, replace(whole, records=search.log.records))
        if as_stated := None if inexact else _as_stated(estimate):
            estimate = closest = as_stated
        views = [Reconstruction(closest, number, whole) for number in range(len(whole.records))]
        residuals = [view.residuals() for view in views]
        sizes = _sizes(closest, views, residuals, inexact)
        term, bent = called_for(ranked, search.overdispersion)
        sizes = sizes._replace(misfit=max(sizes.misfit, bent * sizes.variation))
        nonlinear = term if bent > _NONLINEAR_SHARE else None
        return cls(
            ranked, estimate, root, views, residuals, sizes, inexact, bool(as_stated), nonlinear
        )

    @property
    def isolated(self) -> bool:
        """Whether diffusion and flow carry less far within the record than sensors lie apart."""
        point = self.estimate.point
        log = point.response.log
        body = self.estimate.design.body(log, point.values, point.x)
        reach = np.sqrt(body.material.effective(0, 1)) + abs(body.drift)
        return bool(reach < np.diff(log.x).min())

    def settings(self, search: RigSearch, units: Units) -> dict[str, Any]:
        """Of its `Equation`, with error bars that allow for a misfit or else for close rivals."""
        settings = units.settings(self.estimate, self.root)
        terms, errors = settings["terms"], settings["uncertainty"]
        if self.inexact:
            # Diffusion shows as the departure from a straight line, which the misfit blurs.
            blur = terms["u_xx"] * self.sizes.misfit / self.sizes.straight
            errors["u_xx"] = float(np.hypot(errors["u_xx"], blur))
            return settings
        mine = units.settings(self.ranked)["terms"]
        for other, deviations in close_variants(search, self.ranked):
            theirs = units.settings(other)["terms"]
            for name in terms.keys() & mine.keys() & theirs.keys():
                errors[name] = max(errors[name], abs(theirs[name] - mine[name]) / deviations)
        return settings

    def faults(self) -> list[str]:
        """The reasons to reject it."""
        (_, misfit, straight, variation), faults = self.sizes, []
        if misfit > min(_MAX_UNEXPLAINED * variation, _MAX_OF_STRAIGHT * straight):
            faults.append(
                f"No candidate equation fits: the best leaves {100 * misfit / variation:.2g} % of "
                "the readings' variation beyond the noise, and explains little that interpolation "
                "does not."
            )
        if self.inexact and self.ranked.design.source in HIDDEN_SIGNALS:
            faults.append(
                "No candidate equation fits, even with a hidden source of a declared class."
            )
        return faults

    def doubts(self, vague: list[str], choices: Choices, implausible: bool) -> list[str]:
        """The reasons not to trust it, but for its rivals. `implausible` sensors fitted better."""
        parts = _chosen_parts(self.ranked.design, choices)
        reasons = {
            f"The residuals call for a nonlinear term such as {self.nonlinear}.": self.nonlinear,
            undetermined(vague): "u_xx" in vague or (vague and not self.inexact),
            _ISOLATED: self.isolated,
            _TOO_MANY: parts > _MAX_PARTS,
            _STRAINED: parts and (implausible or (self.inexact and strained(self.ranked))),
        }
        return [reason for reason, holds in reasons.items() if holds]


def rig_answer(experiments: list[Samples], options: Options) -> RigAnswer | None:
    """None if the readings are too few for it, or no design can be run."""
    if (prepared := scaled_log(experiments, options)) is None:
        return None
    (whole, units), origins = prepared, prepared[1].origins
    share = MAX_BINS // len(whole.records)
    log = replace(whole, records=[record.thinned(share) for record in whole.records])
    search, rivalled, notes = _searched(log, options, units)
    ranked, doubts = ranked_equations(search)
    if not ranked:
        return None
    winner = _Winner.of(search, ranked[0], whole)
    ties = [other for other in ranked[1:] if is_tie(search, other, ranked[0])]
    settings, (noise, misfit, _, variation) = winner.settings(search, units), winner.sizes
    terms, errors = settings["terms"], settings["uncertainty"]
    own = essential_terms(ranked[0])
    vague = [k for k in terms if k in own and abs(terms[k]) < MIN_Z_SCORE * errors[k]]
    doubts += ([TIES] if ties else []) + rivalled
    doubts += winner.doubts(vague, options.choices, bool(notes)) + faint_source(search, ranked[0])
    outcome, reason = verdict(winner.faults(), doubts, misfit / variation)

    scale, views, first = units.scale, winner.views, winner.views[0]
    domain = options.domain or (scale.x0, scale.x0 + scale.length)
    field, source, profile = field_and_source(first, scale, domain)
    settings |= {"profile": profile, "domain": domain, "verdict": outcome}
    sensors, disturbed = sensor_rows(first, units), disturbance_notes(views, noise, scale)
    offsets = {row["x"]: row["offset"] for row in sensors}
    ambient = units.ambient_levels(winner.estimate)
    remarks = ambient_notes(ambient, noise * scale.std)
    remarks += hint_notes(hinted_part(search, ranked))
    remarks += nonlinear_notes(winner.estimate, terms, experiments)
    remarks += coverage_notes(experiments, winner.estimate, origins, scale)
    discovery = Discovery(
        Equation.model_validate(settings | stated_ends(options.conditions)),
        outcome,
        reason,
        [candidate_row(search, units, other) for other in ties[:SHOWN]],
        [candidate_row(search, units, other) for other in ranked[:SHOWN]],
        noise * scale.std,
        offsets if abs(first.offsets).max() > noise else {},
        notes + disturbed + remarks,
        held_out(first, scale),
        experiments[0],
        field,
        source,
        misfit / variation,
        user_residuals(views, winner.residuals, origins, [one.t[0] for one in experiments], scale),
        sensors,
        ambient,
    )
    # A source or a disturbance can mimic a nonlinear term. But the search over all terms assumes
    # white noise, so under any other it cannot do better than these with plain diffusion.
    design, white = ranked[0].design, not winner.estimate.state.spectrum.correlated(log)
    sourced, unsure = design.source != "none", design.nonlinear and outcome != "accepted"
    suspect = (white and (disturbed or unsure or sourced)) or (sourced and design.operator)
    tested = not (winner.isolated or "u_xx" in vague)
    settled = tested and not (misfit or notes or suspect)
    ideal = winner.as_stated and white and not disturbed and design.operator <= design.terms
    return RigAnswer(discovery, settled, tested, ideal)


def _chosen_parts(design: Design, choices: Choices) -> int:
    """Those of the operator that the user did not state, and a hidden function of time."""
    stated = ("slab" not in choices.geometries) + ("uniform" not in choices.media)
    hidden = design.source in HIDDEN_SIGNALS and "none" in choices.sources
    return count_parts(design.operator) + hidden - stated


def _searched(log: Log, options: Options, units: Units) -> tuple[RigSearch, list[str], list[str]]:
    """The search with its nonlinear rivals, the doubts that these raise, and notes.

    Sensors may also seem far off because a term is nonlinear, so those rivals come first.
    """
    linear = RigSearch(log, options.choices, options.progress)
    linear.run()
    linear = between_sensors(linear)
    search, doubts = against_nonlinear_terms(linear)
    if not search.fits or search.overdispersion > 1 or not blamed(search.ranked(1)[0]):
        return search, doubts, []
    linear, notes = _with_plausible_sensors(linear, options, units)
    return *against_nonlinear_terms(linear), notes


def _with_plausible_sensors(
    search: RigSearch, options: Options, units: Units
) -> tuple[RigSearch, list[str]]:
    """A fit that rests on implausible sensors is a misfit in disguise. Unless another comes close
    without them, it is sought again with the sensors as stated and nothing assumed of the ends.
    """
    best, log = search.ranked(1)[0], search.log
    plausible = search.excluding(blamed)
    plausible.climb()
    if any(search.score(found) < search.score(best) + _STRAIN for found in plausible.fits.values()):
        return plausible, []
    shift, gain = (abs(errors).max() for errors in np.split(best.state.errors, 2))
    note = (
        "The sensors were taken as stated. A closer fit needs them off by up to "
        f"{shift * units.scale.length:.2g} in position and {gain:.0%} in gain, which is "
        "implausible. If it is possible, give position_error and gain_error."
    )
    choices = replace(options.choices, barred_ends=frozenset(product((0, 1), CLOSED)))
    search = RigSearch(
        _with_exact_sensors(log), choices, options.progress, enough=best.design.parts
    )
    search.run()
    return search, [note]


def _unshared(found: RigFit) -> RigFit:
    """Refitted without errors that all channels share: beside a misfit, they only hide some."""
    log = found.point.response.log
    log = replace(log, tolerances=log.tolerances | dict.fromkeys(SHARED, EXACT))
    return fit(found.design, log, found.state) or found


def _tempered(found: RigFit, overdispersion: float) -> RigFit:
    """Refitted with the misfit counted for no more than its independent values."""
    overdispersion = min(overdispersion, (_MAX_TEMPERED / found.state.spectrum.misfit) ** 2)
    if overdispersion <= 1:
        return found
    start = replace(found.state, spectrum=replace(found.state.spectrum, inflation=overdispersion))
    return fit(found.design, found.point.response.log, start, noise=False) or found


def _as_stated(found: RigFit) -> RigFit | None:
    """With the sensors' positions and gains as stated, or None if the evidence shows errors.

    Errors that are not there would only add scatter, so the stated sensors stand until ruled out.
    A tolerance that the user gave is kept.
    """
    log = _with_exact_sensors(found.point.response.log)
    guessed = np.repeat([name in found.state.amplitudes for name in WORST_SENSORS], len(log.x))
    start = replace(found.state, errors=np.where(guessed, 0, found.state.errors))
    exact = fit(found.design, log, start, found.evidence, TIE)
    return exact if exact and exact.evidence < found.evidence + TIE else None


def _with_exact_sensors(log: Log) -> Log:
    return replace(log, tolerances=dict.fromkeys(WORST_SENSORS, EXACT) | log.tolerances)


def _uncertainty_root(found: RigFit, log: Log) -> Array:
    """The root of the covariance. A tolerance that was estimated gets Student's allowance, as does
    a wander that shows. Sensors that were only taken as stated get the worst.
    """
    fitter = Fitter(found.design, log)
    amplitudes = {k: np.log(worst) for k, worst in WORST_SENSORS.items()} | found.state.amplitudes
    for name in {*WORST_SENSORS, *WANDERING} & found.state.amplitudes.keys():
        seen = found.determined[fitter.groups == name].sum()
        if name in WORST_SENSORS or seen > 1:
            amplitudes[name] += np.log(stdtrit(1 + seen, 0.975) / 1.96)
    wide = fitter.linearised(*fitter.begin(replace(found.state, amplitudes=amplitudes)))
    return np.asarray(wide.posterior.root * wide.sd)


def _sizes(found: RigFit, views: list[Reconstruction], left: list[Array], inexact: bool) -> _Sizes:
    spectrum, log = found.state.spectrum, found.point.response.log
    parts, sums = np.zeros(3), np.zeros(3)
    for view, residuals in zip(views, left, strict=True):
        present, table = view.record.present, view.record.table
        weights = view.log.counts[:, None] * present
        parts += [np.sum(weights * part) for part in spectrum.parts(view.log)]
        u, x = table.u[:, present] - table.u[:, present].mean(axis=0), log.x[present]
        line = u - u[:, [0, -1]] @ interpolation_weights(x[[0, -1]], x, "linear").T
        sums += np.sum(residuals[:, present] ** 2), np.sum(line**2), np.sum(u**2)
    count = sum(view.record.rows * view.record.present.sum() for view in views)
    (white, coloured, misfit), (left_over, straight, variation) = parts / count, sums / count
    if inexact:  # the spectrum weighs all frequencies alike; the readings are mostly the slow ones
        misfit = max(left_over - white - coloured, left_over * misfit / (white + coloured + misfit))
    else:  # what the spectrum took for a misfit is then more of the noise
        white, misfit = white + misfit, 0.0
    noise = white + coloured
    if spectrum.slow:
        noise, misfit = white, misfit + coloured
    if misfit < NEGLIGIBLE**2 * variation:
        misfit = 0.0
    if log.noise is not None and left_over > _STATED_NOISE_SLACK**2 * log.noise.mean():
        noise, misfit = log.noise.mean(), max(misfit, left_over - log.noise.mean())
    return _Sizes(noise**0.5, misfit**0.5, straight**0.5, variation**0.5)

"""After a search in the weak form: check the winner, and validate it by forward runs on patches."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from .._data.samples import Grid, Scale
from .._equations.structure import BUMP_WIDTHS, LOCALISED, NONE, RANK_ONE, Library, bump
from .._equations.terms import Array
from .._forward.fitting import fit
from .._forward.validation import Validation, cross_validate
from .._regression.weak_form import WeakFit, WeakForm
from .._selection.search import EquationSearch
from .._selection.verdict import NO_FIT, Findings, ScoredEquation
from .._spectral.mesh import Mesh, degrees_needed

_MIN_Z_SCORE = 6.0  # of each coefficient of an accepted equation
_CLEAR_Z_SCORE = 15.0  # from here on, forward fits would add little
_BUMP_RESIDUAL = 0.15  # a profile within this relative distance of a Gaussian is localised
_PATCH_DEGREES = (16, 10)  # in x and t: a patch shrinks until these polynomials resolve it,
_SMALLEST_PATCH = (20, 8)  # or to this many positions and times


def suits_forward_fits(weak: WeakForm, ranked: list[WeakFit]) -> bool:
    """Forward fits are more sensitive than the weak form, but cheap only for a smooth field."""
    modes, degree = degrees_needed(weak.on_grid, 0.15 * weak.noise + 0.003)
    if ranked and weak.consistent(ranked[0]) and ranked[0].z_score > _CLEAR_Z_SCORE:
        return modes <= 20 and degree <= 64
    return modes <= 56


def weak_findings(weak: WeakForm, ranked: list[WeakFit]) -> Findings:
    if not ranked:
        return Findings([], weak.on_grid, weak.noise, faults=[NO_FIT])
    candidates = [_scored(weak, *pair) for pair in zip(ranked, weak.scores(ranked), strict=True)]
    winner, findings = ranked[0], Findings(candidates, weak.on_grid, weak.measured_noise)
    if winner.structure.source != NONE:
        profile, signal = weak.source_factors(winner)
        findings.profile = lambda x: np.interp(x, np.linspace(0, 1, len(profile)), profile)
        findings.signal = lambda t: np.interp(t, np.linspace(0, 1, len(signal)), signal)
        # The weak form fits a localised source as one of rank one.
        offered = weak.library.sources
        may_be_bump = winner.structure.source == RANK_ONE and LOCALISED in offered
        if may_be_bump and (RANK_ONE not in offered or _is_bump(profile)):
            localised = replace(winner.structure, source=LOCALISED)
            candidates[0] = replace(candidates[0], structure=localised)
    if not weak.consistent(winner):
        findings.faults.append(
            f"No candidate equation with a source of a declared class fits: the best leaves "
            f"{winner.unexplained:.0%} of {winner.structure.lhs} unexplained beyond the noise."
        )
    if winner.z_score < _MIN_Z_SCORE:
        findings.doubts.append("The field is too noisy to be sure of the terms.")
    findings.validation = _validate_on_patches(weak, winner)
    if findings.validation is None:
        findings.faults.append("The equation could not be run forward.")
    return findings


def _scored(weak: WeakForm, found: WeakFit, score: float) -> ScoredEquation:
    likelihood = weak.minus_2_log_likelihood(found)
    deviance = likelihood + weak.count * (np.log(weak.noise**2) - 1)
    cost = found.structure.cost
    criteria = score, score - cost, deviance, found.dof, len(found.values), weak.count, cost
    return ScoredEquation(found.structure, found.values, found.errors, *criteria)


def _is_bump(profile: Array) -> bool:
    x, peak = np.linspace(0, 1, len(profile)), int(abs(profile).argmax())
    shape = profile / profile[peak]
    found = least_squares(
        lambda p: p[0] * bump(x, p[1], p[2]) - shape,
        (1, x[peak], 0.1),
        bounds=((0, 0, BUMP_WIDTHS[0]), (2, 1, BUMP_WIDTHS[1])),
    )
    return bool(np.linalg.norm(found.fun) < _BUMP_RESIDUAL * np.linalg.norm(shape))


def _patches(weak: WeakForm) -> Iterator[Grid]:
    """In each third of the record, a piece where u changes most that a coarse mesh resolves."""
    rows, columns = weak.u.shape
    x, t = np.linspace(0, 1, columns), np.linspace(0, 1, rows)
    change = abs(np.gradient(weak.denoised, axis=0)) * weak.window
    for third in np.array_split(np.arange(rows), 3):
        row, column = np.unravel_index(change[third].argmax(), (len(third), columns))
        size = np.array([min(columns, 128), min(rows, 30)])
        while True:
            left, top = np.clip((column, third[row]) - size // 2, 0, (columns, rows) - size)
            xs, ts = x[left : left + size[0]], t[top : top + size[1]]
            needed = degrees_needed(
                lambda a, b: weak.on_grid(xs[0] + a * np.ptp(xs), ts[0] + b * np.ptp(ts)),  # noqa: B023
                0.3 * weak.noise + 0.005,
            )
            smaller = np.maximum(size * 0.6, _SMALLEST_PATCH).astype(int)
            shrinks = np.greater(needed, _PATCH_DEGREES) & (smaller < size)
            if not shrinks.any():
                break
            size = np.where(shrinks, smaller, size)
        yield Grid(xs, ts, weak.u[top : top + size[1], left : left + size[0]])


def _validate_on_patches(weak: WeakForm, found: WeakFit) -> Validation | None:
    """Forward runs on patches, each with its own unknown start and edges.

    One run over the whole field would need a fine mesh, and no run can follow chaos for long.
    """
    structure, parts = found.structure, []
    library = Library((structure.order,), structure.terms, (structure.source,))
    for patch in _patches(weak):
        samples = patch.samples().thinned(900)
        scale = replace(Scale.of(samples), mean=0.0, std=1.0)
        search = EquationSearch(scale.apply(samples), weak.level, {}, library)
        setup = replace(search.setup, mesh=Mesh(24, 14))
        start = search.start(structure, found.values / scale.units(structure))
        if run := fit(setup, start, 8, fixed=True):
            part = cross_validate(setup, run.state, fixed=True)
            parts.append(replace(part, held=scale.restore(part.held)))
    return Validation.join(parts) if parts else None

"""The two fast routes from scaled samples to ranked, validated equations."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from .._data.cleaning import smoothed_without_outliers
from .._data.samples import Grid, Samples, Scale
from .._equations.structure import (
    BUMP_WIDTHS,
    LOCALISED,
    NONE,
    RANK_ONE,
    STATIC,
    Conditions,
    Library,
    Structure,
    bump,
)
from .._equations.terms import Array
from .._forward.evidence import NOISE_FLOOR
from .._forward.fitting import Fit, debiased, fit
from .._forward.response import Setup
from .._forward.validation import Validation, validate
from .._regression.weak_form import WeakFit, WeakForm
from .._selection.outcome import Candidate, Outcome
from .._selection.search import Search, pointwise_columns
from .._spectral.mesh import Mesh, degrees_needed

SEARCH_SAMPLES = 2400
_FINAL_SAMPLES = 16_000
_NO_CLASS = (
    "No candidate equation with a source of a declared class fits: {} explains the data better. "
    "A term may be missing, the source may move, coefficients or sensor gains may vary, or a "
    "boundary condition may not hold at the end of the domain."
)
_NO_FIT = "No well-posed equation could be made of the candidate terms."


def prepare_search(
    samples: Samples,
    level: float,
    conditions: Conditions,
    library: Library,
    loose_ends: bool = False,
    noise: float = np.inf,
) -> Search:
    """A search on scaled samples. `noise` is their noise, if it is known from elsewhere."""
    few, smoother = smoothed_without_outliers(samples.thinned(SEARCH_SAMPLES))
    setup = Setup(few, level, conditions, smoother.mesh(), loose_ends)
    return Search(setup, smoother, library, min(smoother.noise, max(noise, NOISE_FLOOR)))


def _candidate(found: Fit, score: float) -> Candidate:
    variance = max(found.rms, NOISE_FLOOR) ** 2
    return Candidate.of(
        found.structure,
        found.state.values,
        found.errors,
        (score, found.evidence),
        (len(found.residuals), variance, found.freedom),
    )


def _absorbed(found: Fit) -> list[str]:
    """The terms that a small change of the source would cancel on the fitted field."""
    state, structure, mesh = found.state, found.structure, found.state.solution.mesh
    library = Library((structure.order,), structure.terms, ())
    columns = pointwise_columns(state.solution, structure.order, library, found.level)
    whole = columns.tables[1:]
    rest = columns.project(whole, structure.source, state.source_profile(mesh.x))
    if structure.source == RANK_ONE:
        signal = state.source_signal(mesh.times[:, 1:].ravel())
        rest = replace(columns, steady=signal).project(rest, STATIC)
    # Sizes are taken against the left side too, so that a large steady part hides nothing.
    left, *sizes = np.sum(columns.weights * columns.tables**2, axis=(1, 2))
    kept = np.sum(columns.weights * rest**2, axis=(1, 2))
    hidden = kept < 0.04**2 * np.minimum(sizes, left / (state.values**2 + 1e-300))
    return [str(t) for t, lost in zip(structure.terms, hidden, strict=True) if lost and t.factors]


def forward_outcome(search: Search, samples: Samples, chosen: Structure | None = None) -> Outcome:
    """Judge the best fit of a finished search, or the chosen one, and polish it on all samples."""
    setup, smoother, board = search.setup, search.smoother, search.board
    candidates = [_candidate(board.fits[s], score) for s, score in board.scores().items()]
    if not candidates:
        return Outcome([], smoother.on_grid, smoother.noise, faults=[_NO_FIT])
    candidates.sort(key=lambda candidate: candidate.structure != chosen)
    winner, faults, doubts = board.fits[candidates[0].structure], [], []
    sensors = len(setup.samples.sensors[0]) if setup.samples.sensors else 7
    if sensors < 2 * winner.inputs:
        doubts.append(
            f"It needs {winner.inputs} unknown functions of time, for its ends and its source, "
            "and so few sensors hardly test it. Give boundary conditions or add sensors."
        )
    if absorbed := _absorbed(winner):
        doubts.append(
            f"The source could take the place of {', '.join(absorbed)}, as the field has too few "
            "shapes. Only the assumption of a smooth source fixes the coefficient."
        )
    if board.mismatch > 0.5:
        doubts.append("The equation is only approximate: it leaves more than the noise.")
    above_floor = winner.state.noise > 1.25 * NOISE_FLOOR
    outdone = above_floor and smoother.evidence < winner.evidence - 8
    if winner.rms > 0.95 or (abs(winner.state.values) < winner.errors).all():
        faults.append("The fit collapsed: no term explains anything in these data.")
    elif outdone and winner.state.noise > 1.04 * smoother.noise:
        faults.append(_NO_CLASS.format("a plain smoother"))
    elif above_floor and search.gain_from_free_source(winner) > 8:
        faults.append(_NO_CLASS.format("a source that is free in x and t"))
    elif outdone:
        doubts.append("A plain smoother explains the data as well, with less to assume.")
    validation = validate(setup, winner.state)

    final, notes = winner, []
    if np.sum(winner.offsets**2) > 0.5 * len(winner.offsets) * winner.rms**2:
        validation = validation.without_offsets()
        notes.append("The sensors have offsets, so held-out errors are taken about their means.")
    if len(samples) > SEARCH_SAMPLES:
        many = samples.thinned(_FINAL_SAMPLES)
        near = abs(many.u - winner.state.solution.at(many.x, many.t)) < 6 * winner.rms + 0.02
        setup = replace(setup, samples=many.take(near))
    mesh = Mesh(min(setup.mesh.modes * 4 // 3, 128), setup.mesh.degree * 4 // 3)
    setup = replace(setup, mesh=mesh)
    if not faults and (finer := fit(setup, winner.state, 6)):
        moved = abs(finer.state.values - winner.state.values)
        if (moved > 3 * winner.errors + 0.01 * abs(winner.state.values)).any():
            notes.append("A coefficient moved on a finer mesh: the error bars are widened by that.")
            finer = replace(finer, errors=np.hypot(finer.errors, moved))
        final = debiased(setup, finer)
    # Structure left in the residuals means fewer independent readings than there are rows.
    inflation = np.sqrt(1 + board.mismatch * len(setup.samples) / 10)
    state = final.state
    candidates[0] = replace(candidates[0], values=state.values, errors=final.errors * inflation)
    positions = setup.samples.sensors[0] if setup.samples.sensors else np.zeros(0)
    return Outcome(
        candidates,
        state.solution.on_grid,
        min(
            final.rms / np.sqrt(max(1 - final.freedom / len(final.residuals), 0.05)),
            1.2 * smoother.noise,
        ),
        state.source_profile,
        state.source_signal,
        validation,
        dict(zip(positions, final.offsets, strict=False)),
        faults,
        doubts,
        notes,
    )


def _patches(weak: WeakForm) -> Iterator[Grid]:
    """Small pieces of the field, where it changes most, that a coarse mesh resolves."""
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
            smaller = np.where(np.array(needed) > (16, 10), np.maximum(size * 0.6, (20, 8)), size)
            if (smaller.astype(int) >= size).all():
                break
            size = np.minimum(smaller.astype(int), size)
        yield Grid(xs, ts, weak.u[top : top + size[1], left : left + size[0]])


def _validate_on_patches(weak: WeakForm, found: WeakFit) -> Validation | None:
    """Forward runs on patches, each with its own unknown start and edges.

    One run over the whole field would need a fine mesh, and no run can follow chaos for long.
    """
    structure, parts = found.structure, []
    library = Library((structure.order,), structure.terms, (structure.source,))
    for patch in _patches(weak):
        samples = patch.samples().thinned(900)
        scale = replace(Scale.of(samples), mean=0.0, spread=1.0)
        search = prepare_search(scale.apply(samples), weak.level, {}, library)
        setup = replace(search.setup, mesh=Mesh(24, 14))
        values = found.values / scale.units(structure.order, structure.terms)
        run = fit(setup, search.start(structure, values), 8, frozen=True)
        if run is not None:
            part = validate(setup, run.state, frozen=True)
            parts.append(replace(part, held=scale.restore(part.held)))
    return Validation.join(parts) if parts else None


def _is_bump(profile: Array) -> bool:
    x = np.linspace(0, 1, len(profile))
    peak = int(abs(profile).argmax())
    found = least_squares(
        lambda p: p[0] * bump(x, p[1], p[2]) - profile / profile[peak],
        (1, x[peak], 0.1),
        bounds=((0, 0, BUMP_WIDTHS[0]), (2, 1, BUMP_WIDTHS[1])),
    )
    return bool(np.linalg.norm(found.fun) < 0.15 * np.linalg.norm(profile / profile[peak]))


def weak_outcome(weak: WeakForm, ranking: list[WeakFit]) -> Outcome:
    if not ranking:
        return Outcome([], weak.on_grid, weak.noise, faults=[_NO_FIT])
    candidates = [
        Candidate.of(
            found.structure,
            found.values,
            found.errors,
            (score, weak.deviance(found)),
            (
                weak.count,
                np.exp(weak.deviance(found) / weak.count - 1) * weak.noise**2,
                found.freedom,
            ),
        )
        for found, score in zip(ranking, weak.scores(ranking), strict=True)
    ]
    winner, outcome = ranking[0], Outcome(candidates, weak.on_grid, weak.measured_noise)
    if winner.structure.source != NONE:
        profile, signal = weak.source_factors(winner)
        outcome.profile = lambda x: np.interp(x, np.linspace(0, 1, len(profile)), profile)
        outcome.signal = lambda t: np.interp(t, np.linspace(0, 1, len(signal)), signal)
        sources = weak.library.sources
        only_bumps = RANK_ONE not in sources
        if winner.structure.source == RANK_ONE and LOCALISED in sources:
            named = LOCALISED if only_bumps or _is_bump(profile) else RANK_ONE
            candidates[0] = replace(
                candidates[0], structure=replace(winner.structure, source=named)
            )
    if not weak.consistent(winner):
        outcome.faults.append(
            f"No candidate equation with a source of a declared class fits: the best leaves "
            f"{winner.unexplained:.0%} of {winner.structure.lhs} unexplained beyond the noise."
        )
    if (abs(winner.values) < 6 * winner.errors).any():
        outcome.doubts.append("The field is too noisy to be sure of the terms.")
    outcome.validation = _validate_on_patches(weak, winner)
    if outcome.validation is None:
        outcome.faults.append("The equation could not be run forward.")
    return outcome


def weak_seeds(ranking: Iterable[WeakFit]) -> list[tuple[Structure, Array]]:
    return [(found.structure, found.values) for found in ranking][:4]


def suits_forward_fits(weak: WeakForm, ranking: list[WeakFit]) -> bool:
    """Forward fits see more than the weak form, but only a smooth field makes them cheap."""
    modes, degree = degrees_needed(weak.on_grid, 0.15 * weak.noise + 0.003)
    clear = any(weak.consistent(f) and (abs(f.values) > 15 * f.errors).all() for f in ranking[:1])
    return modes <= 20 and degree <= 64 if clear else modes <= 56

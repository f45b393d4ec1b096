"""After a search by forward fits: check the winner, validate it, and refit it on a finer mesh."""

from dataclasses import replace
from itertools import compress

import numpy as np

from .._data.samples import NOISE_FLOOR, Samples
from .._equations.structure import RANK_ONE, STATIC, Structure
from .._forward.evidence import CLEAR_GAIN
from .._forward.fitting import ForwardFit, debiased, fit
from .._forward.response import FitSetup
from .._forward.validation import cross_validate
from .._regression.subsets import TermTables
from .._selection.ranking import CandidateRanking
from .._selection.search import MAX_SEARCH_SAMPLES, EquationSearch
from .._selection.verdict import NO_FIT, Findings, ScoredEquation
from .._spectral.mesh import MAX_MODES, Mesh

MAX_FINAL_SAMPLES = 16_000
_SCATTERED_INPUTS = 3  # the hidden inputs that scattered samples can test; else two sensors each
_ABSORBED = 0.04  # a term is absorbed if the source can cancel all but this fraction of it
_APPROXIMATE = 0.05  # of the scaled u: the largest misfit with which an equation nearly holds
_COLLAPSED = 0.95  # the RMS residual, in standard deviations of u, of a fit that explains nothing
_AT_NOISE_FLOOR = 1.25 * NOISE_FLOOR  # below this noise, differences in evidence are numerical
_SMOOTHER_FACTOR = 1.04  # a fit may leave this many times the smoother's noise
_NO_CLASS = (
    "No candidate equation with a source of a declared class fits: {} explains the data better. "
    "A term may be missing, the source may move, or a boundary condition may not hold at the end "
    "of the domain."
)


def forward_findings(
    search: EquationSearch, samples: Samples, chosen: Structure | None = None
) -> Findings:
    """Judge the best fit of a finished search, or the chosen one, and refit it on all samples."""
    smoother, ranking = search.smoother, search.ranking
    candidates = [_scored(ranking, s, score) for s, score in ranking.scores().items()]
    if not candidates:
        return Findings([], smoother.on_grid, smoother.noise, faults=[NO_FIT])
    if chosen is not None:
        candidates.sort(key=lambda candidate: candidate.structure != chosen)
    winner = ranking.fits[candidates[0].structure]
    faults, doubts = _objections(search, winner)

    validation, notes = cross_validate(search.setup, winner.state), []
    if np.sum(winner.offsets**2) > 0.5 * len(winner.offsets) * winner.rms**2:
        validation = validation.without_offsets()
        notes.append("The sensors have offsets, so held-out errors are taken about their means.")

    setup, final = _final_setup(search.setup, samples, winner), winner
    mesh_error = np.zeros_like(winner.errors)
    if not faults and (finer := fit(setup, winner.state, 6)):
        moved = abs(finer.state.values - winner.state.values)
        if (moved > 3 * winner.errors + 0.01 * abs(winner.state.values)).any():
            notes.append("A coefficient moved on a finer mesh: the error bars are widened by that.")
            mesh_error = moved
        final = debiased(setup, finer)
    errors = final.errors * np.sqrt(ranking.overdispersion(len(setup.samples)))
    refitted = replace(candidates[0], values=final.state.values, errors=errors)
    candidates[0] = refitted.widened(mesh_error)

    noise = final.rms / np.sqrt(max(1 - final.dof / len(final.residuals), 0.05))
    pure = min(noise, ranking.noise) if ranking.lack_of_fit or faults else noise
    positions = setup.samples.sensors[0] if setup.samples.sensors else np.zeros(0)
    return Findings(
        candidates,
        final.state.solution.on_grid,
        pure,  # what is above the smoother's is lack of fit
        final.state.source_profile,
        final.state.source_signal,
        validation,
        dict(zip(positions, final.offsets, strict=False)),
        faults,
        doubts,
        notes,
        float(np.sqrt(noise**2 - pure**2)),
        ((search.setup if final is winner else setup).samples, final.residuals),
    )


def _scored(ranking: CandidateRanking, structure: Structure, score: float) -> ScoredEquation:
    found = ranking.fits[structure]
    count, values = len(found.residuals), found.state.values
    deviance = count * np.log(max(found.rms, NOISE_FLOOR) ** 2)
    evidence = found.minus_2_log_evidence / ranking.overdispersion()
    criteria = score, evidence, deviance, found.dof, len(values), count, ranking.costs[structure]
    return ScoredEquation(structure, values, found.errors, *criteria)


def _objections(search: EquationSearch, winner: ForwardFit) -> tuple[list[str], list[str]]:
    """The reasons to reject the winner, and the reasons not to accept it."""
    smoother, sensors = search.smoother, search.setup.samples.sensors
    faults, doubts = [], []
    if search.cut_short:
        doubts.append("The search was cut short. Fewer candidates would let it try every rival.")
    if winner.hidden_inputs > (len(sensors[0]) / 2 if sensors else _SCATTERED_INPUTS):
        doubts.append(
            f"It needs {winner.hidden_inputs} unknown functions of time, for its ends and its "
            "source, and so few sensors hardly test it. Give boundary conditions or add sensors."
        )
    if absorbed := _absorbed(winner):
        doubts.append(
            f"The source could take the place of {', '.join(absorbed)}, as the field has too few "
            "shapes. Only the assumption of a smooth source fixes the coefficient."
        )
    # A hidden source that still leaves a misfit may only be soaking up a wrong equation.
    close = winner.state.noise**2 - search.ranking.noise**2 < _APPROXIMATE**2
    nearly = close and search.ranking.lack_of_fit > 0 and not winner.structure.source.varies
    if search.ranking.lack_of_fit > 0 and not nearly:
        doubts.append("It leaves more than the noise, and a wrong equation could do as well.")
    noisy = winner.state.noise > _AT_NOISE_FLOOR
    outdone = noisy and smoother.minus_2_log_evidence < winner.minus_2_log_evidence - CLEAR_GAIN
    if winner.rms > _COLLAPSED or (abs(winner.state.values) < winner.errors).all():
        faults.append("The fit collapsed: no term explains anything in these data.")
    elif outdone and not nearly and winner.state.noise > _SMOOTHER_FACTOR * smoother.noise:
        faults.append(_NO_CLASS.format("a plain smoother"))
    elif noisy and search.gain_from_free_source(winner) > CLEAR_GAIN:
        faults.append(_NO_CLASS.format("a source that is free in x and t"))
    elif outdone and not nearly:
        doubts.append("A plain smoother explains the data as well, with less to assume.")
    return faults, doubts


def _absorbed(found: ForwardFit) -> list[str]:
    """The terms that a small change of the source would cancel on the fitted field."""
    state, structure, mesh = found.state, found.structure, found.state.solution.mesh
    terms = TermTables.pointwise(state.solution, structure.order, structure.terms, found.level)
    rest = terms.project(terms.tables[1:], structure.source, state.source_profile(mesh.x))
    if structure.source == RANK_ONE:
        signal = state.source_signal(mesh.times[:, 1:].ravel())
        rest = replace(terms, steady=signal).project(rest, STATIC)
    # Sizes are taken against the left side too, so that a large steady part hides nothing.
    left, *sizes = np.sum(terms.weights * terms.tables**2, axis=(1, 2))
    kept = np.sum(terms.weights * rest**2, axis=(1, 2))
    absorbed = kept < _ABSORBED**2 * np.minimum(sizes, left / (state.values**2 + 1e-300))
    return [str(term) for term in compress(structure.terms, absorbed) if term.factors]


def _final_setup(setup: FitSetup, samples: Samples, winner: ForwardFit) -> FitSetup:
    """A finer mesh, and the samples that the search left out, less their outliers."""
    if len(samples) > MAX_SEARCH_SAMPLES:
        many = samples.thinned(MAX_FINAL_SAMPLES)
        left = many.u - winner.state.solution.at(many.x, many.t)
        near = abs(left) < 6 * max(winner.rms, float(np.median(abs(left)))) + 0.02
        setup = replace(setup, samples=many.take(near))
    modes, degree = min(setup.mesh.modes * 4 // 3, MAX_MODES), setup.mesh.degree * 4 // 3
    return replace(setup, mesh=Mesh(modes, degree))

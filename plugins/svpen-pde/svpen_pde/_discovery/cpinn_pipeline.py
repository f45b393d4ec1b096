"""CPINN-AIC: train networks for each candidate, keep the lowest AIC, check it by forward fits."""

from dataclasses import replace

import numpy as np

from .._equations.structure import NONE, STATIC_BUMP, Structure
from .._equations.terms import U_XX, space_order, well_posed
from .._forward.fitting import ForwardFit
from .._neural.networks import Cpinn
from .._neural.training import CpinnTrainer
from .._regression.subsets import TermTables, enclosing, subsets
from .._selection.search import EquationSearch
from .._selection.verdict import TIE, Findings, ScoredEquation
from .forward_pipeline import forward_findings

_RESOLUTION = 0.01  # of the scaled u: misfits below it differ only by the luck of training
_SOURCE_PARAMETERS = {"none": 0, "static": 3, "uniform": 3, "localised": 5, "rank-one": 6}
_MAX_CANDIDATES = 40  # of a library whose every subset is trained
_HOPELESS = 6.0  # training stops at this many times the misfit that would lead
_MAX_DRIFT = 0.3  # of the networks' coefficients from a forward fit's, beyond three error bars


def cpinn_findings(search: EquationSearch, settings: Cpinn, seed: int) -> Findings:
    """The networks choose the equation and its coefficients; forward fits then judge it."""
    ranked = _ranked_by_aic(search, settings, seed)
    fits = [_forward_fit(search, candidate) for candidate in ranked[:8]]
    while fits and fits[0] is None:  # the prior rules it out, as for a term of no size
        del ranked[0], fits[0]
    if not fits or fits[0] is None:
        fault = "The networks found no well-posed equation that can be run forward."
        return Findings([], search.smoother.on_grid, search.smoother.noise, faults=[fault])

    findings = forward_findings(search, search.setup.samples, fits[0].structure)
    forward, findings.ties = findings.candidates[0], findings.equivalents()
    rival = min(findings.candidates, key=lambda candidate: candidate.score)
    if rival.score < forward.score - TIE:
        findings.faults.append(
            f"Forward fits find that {rival.structure} explains the data far better."
        )
    drift = abs(ranked[0].values - forward.values)
    if (drift > _MAX_DRIFT * abs(forward.values) + 3 * forward.errors).any():
        findings.faults.append(
            "The networks' coefficients collapsed or drifted from a forward fit's."
        )
    ranked[0] = replace(ranked[0], errors=forward.errors).widened(drift)
    findings.candidates = [
        replace(candidate, minus_2_log_evidence=found.minus_2_log_evidence if found else np.nan)
        for candidate, found in zip(ranked, fits, strict=False)
    ]
    return findings


def _ranked_by_aic(search: EquationSearch, settings: Cpinn, seed: int) -> list[ScoredEquation]:
    trainer = CpinnTrainer(search.setup.samples, search.setup.level, settings, seed)
    count, floor = len(trainer.values), max(1.05 * search.smoother.noise, _RESOLUTION) ** 2
    ranked, best = [], np.inf
    for structure in _shortlist(trainer, search):
        p = _parameters(structure)
        if count * np.log(floor) + 2 * p > best + 2:
            break  # even a perfect fit would lose
        trained = trainer.train(structure, cutoff=_HOPELESS * np.exp(best / count))
        values = trained.values
        search.report()
        if np.isfinite(trained.misfit) and well_posed(structure.terms, values, trainer.level):
            deviance = count * np.log(max(trained.misfit, floor))
            criteria = deviance + 2 * p, np.nan, deviance, p, p, count
            ranked.append(ScoredEquation(structure, values, 0 * values, *criteria))
            best = min(best, ranked[-1].aic)
    return sorted(ranked, key=lambda candidate: candidate.aic)


def _forward_fit(search: EquationSearch, candidate: ScoredEquation) -> ForwardFit | None:
    """The best forward fit with the candidate's terms and the name of its source class."""
    structure = candidate.structure
    search.attempt(search.start(structure, candidate.values))
    return next(
        (f for f in search.ranking.best_first() if str(f.structure) == str(structure)), None
    )


def _parameters(structure: Structure) -> int:
    """AIC's p: the terms, and a charge for the freedom of the source."""
    return len(structure.terms) + _SOURCE_PARAMETERS[structure.source.name]


def _shortlist(trainer: CpinnTrainer, search: EquationSearch) -> list[Structure]:
    """Every subset of a small library; else those that regression on NetU's field favours."""
    library, mesh = search.library, search.setup.mesh
    sources = [source for source in library.sources if source != STATIC_BUMP]
    terms = tuple(sorted(library.terms))
    found = [
        Structure(order, tuple(terms[i] for i in row), source)
        for order in library.orders
        for size in range(1, min(len(terms), 4) + 1)
        for row in subsets(order, terms, size)
        for source in sources
    ]
    if len(found) > _MAX_CANDIDATES:
        field = mesh.field(trainer.on_grid)
        found = [s for s in found if s.terms == (U_XX,)]
        for order in library.orders:
            tables = TermTables.pointwise(field, order, terms, trainer.level)
            found += [
                replace(guess.structure, source=source)
                for source in sources
                for size in ((1, 2, 3) if source == NONE else (1, 2))
                for guess in tables.best_fits(enclosing(source), size, 1)
            ]
    found = [s for s in dict.fromkeys(found) if library.offers(s)]
    found = [s for s in found if s.order == 1 or space_order(s.terms)]
    return sorted(found, key=lambda structure: (_parameters(structure), structure.cost))

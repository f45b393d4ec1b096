"""The leader of a rig's search against nonlinear terms, which a loss, layers and a source together
can mimic.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from .._equations.terms import U_XX, stable
from .design import NONLINEAR_ODDS, Design
from .fitting import Fitter, RigFit, Start, fit
from .log import Log
from .misfit import blamed, strained
from .nonlinear import GROWTH, NONLINEAR, PROJECT, origin_of, with_field, with_lower_powers
from .response import source_rate
from .search import LINEAR_TERMS, NEAR, RigSearch, without

_BESIDE = (frozenset[str](), frozenset({"u"}), frozenset({GROWTH}))
_REACTIONS = ("u^2", "u^3")
_MAX_PASSES = 6  # of evaluating the terms on the fit's own field,
_SETTLED = 2.0  # which end once the evidence changes by less


@dataclass
class NonlinearSearch(RigSearch):
    linear: RigFit = field(kw_only=True)  # the leader so far

    @classmethod
    def after(cls, search: RigSearch) -> "NonlinearSearch":
        own: dict[str, Any] = vars(search) | {"fits": dict(search.fits), "_parents": {}}
        return cls(**own, linear=search.ranked()[0])

    def run(self) -> None:
        """Try each term alone, with a loss or growth, and beside the leader's own terms.

        A leader that fits meets only those rivals that have at most one part more.
        """
        leader = self.linear
        poor = self.overdispersion > 1 or strained(leader) or blamed(leader)
        bare = replace(leader.design, terms=frozenset())
        for part in sorted(bare.parts):
            bare = without(bare, part)
        for part in sorted(NONLINEAR.keys() - {GROWTH}):
            for others in dict.fromkeys([leader.design.terms, *_BESIDE]):
                design = replace(bare, terms=self._completed(others | {part}))
                if poor or len(design.operator) <= len(leader.design.parts) + 1:
                    self.attempt(design, leader)
        best = self._best_nonlinear()
        if best is None or self.score(best) > self.score(leader) + 2 * NEAR:
            return
        # One that only adds to the leader has its ends already, and so must lead as it stands.
        if best.design.parts > leader.design.parts and self.score(best) > self.score(leader):
            return
        best = self._on_own_field(self._settle(best))
        # With those ends: one term more or less, another in place of one, or any other reaction.
        terms = best.design.terms
        near = [terms ^ {term} for term in (*LINEAR_TERMS, *NONLINEAR_ODDS)]
        near += [terms - {a} | {b} for a, b in product(best.design.nonlinear, NONLINEAR_ODDS)]
        near += [others | {part} for others, part in product(_BESIDE, _REACTIONS)]
        for others in near:
            self.attempt(replace(best.design, terms=self._completed(others)), best)
        self._prune()
        if (last := self._best_nonlinear()) and last.design != best.design:
            self._on_own_field(last)
            self._prune()  # the simpler ones must have that field too

    def _best_nonlinear(self) -> RigFit | None:
        return next((found for found in self.ranked(1) if found.design.nonlinear), None)

    def _completed(self, terms: frozenset[str]) -> frozenset[str]:
        """Where the zero of u is arbitrary, a power cannot stand without the lower ones."""
        return with_lower_powers(terms) if self.log.zero is None else terms

    def _possible(self, design: Design) -> bool:
        """Only in a uniform slab without measured inputs, and growth only beside another part."""
        if design.nonlinear:
            plain = (design.geometry, design.medium, design.inputs) == ("slab", "uniform", ())
            idle = GROWTH in design.terms and ("u" in design.terms or design.nonlinear == [GROWTH])
            if idle or not plain or design.terms != self._completed(design.terms):
                return False
        return super()._possible(design)

    def _keep(self, found: RigFit | None) -> None:
        if found and found.design.nonlinear:
            if found.state.values.get(GROWTH, 0) < 0 or _runs_away(found):  # the former is a loss
                return
            try:
                found = replace(found, spared=self._spared(found))
            except np.linalg.LinAlgError:  # the leader cannot be run with these ends
                return
        super()._keep(found)

    def _spared(self, found: RigFit) -> float:
        """What a fit gains in evidence only because its free ends reach the sensors less.

        A known source can repeat a drive: the square of a step is the same step again. The drive
        then seems to need less precision, at every frequency, although nothing is fitted better.
        """
        linear = replace(self.linear.design, ends=found.design.ends, from_rest=False)
        same_noise = replace(self.linear.state, spectrum=found.state.spectrum)
        own = _precision_of_ends(found.design, self.log, found.state)
        return max(_precision_of_ends(linear, self.log, same_noise) - own, 0)

    def _on_own_field(self, found: RigFit) -> RigFit:
        """Refitted with the terms evaluated on its own field, as all later fits are. Unlike a
        spline, that holds no errors of the sensors, and is right between them.
        """
        for _ in range(_MAX_PASSES):
            log = _with_field_of(found)
            if (again := fit(found.design, log, found.state)) is None:
                break
            change, found = again.evidence - found.evidence, again
            self.log, self._parents = log, {}
            self.fits.pop(found.design, None)
            self._keep(found)
            if abs(change) < _SETTLED * self.overdispersion:
                break
        return found


def _runs_away(found: RigFit) -> bool:
    """Whether its highest power of u feeds itself, or its diffusivity is negative anywhere."""
    design, point, log = found.design, found.point, found.point.response.log
    u = np.concatenate([r.table.u[:, r.present].ravel() for r in log.records])
    rate = source_rate(design.body(log, point.values, point.x), point.values)
    for origin in {origin_of(part, log.zero) for part in design.nonlinear}:
        sizes = {U_XX: np.exp(point.values["diffusivity"])}
        for part in design.nonlinear:
            if origin_of(part, log.zero) == origin:
                for term in NONLINEAR[part]:
                    sizes[term] = sizes.get(term, 0) + rate * point.values[part]
        values = np.array(list(sizes.values()))
        if not stable(list(sizes), values, u.min() - origin, u.max() - origin):
            return True
    return False


def _precision_of_ends(design: Design, log: Log, start: Start) -> float:
    """The log determinant that the free ends' drives add to minus twice the log evidence."""
    fitter = Fitter(design, log)
    transfer = fitter.solve(*fitter.begin(start)).transfer
    ends = transfer[..., np.char.startswith(fitter.hidden, "end")]
    precision = ends.conj().mT @ ends + np.eye(ends.shape[-1])
    return float(log.counts @ np.linalg.slogdet(precision)[1])


def _with_field_of(found: RigFit) -> Log:
    log = found.point.response.log
    fitter = Fitter(found.design, log)
    point, state = fitter.begin(found.state)
    posterior, response = fitter.solve(point, state), fitter.response
    weights = fitter.weights(posterior, state)[: len(response.mean), None]
    drives = posterior.hidden * point.linear[2] * fitter.deviations(state)[1]
    known, transfer = response.at(response.body_alone(point.system), point.system.points, weights)
    spectra = (known + transfer @ drives[..., None])[..., 0] @ PROJECT.T
    own = np.split(spectra, np.cumsum([len(record.bins) for record in log.records])[:-1])
    records = [with_field(r, log.x, part) for r, part in zip(log.records, own, strict=True)]
    return replace(log, records=records)

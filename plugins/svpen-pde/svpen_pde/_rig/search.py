"""A best-first search of the designs, and the score that ranks them."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, product

import numpy as np

from .._equations.equation import GEOMETRIES
from .design import CLOSED, HIDDEN_SIGNALS, INSIDE, ODDS, SIDES, Design
from .fitting import Fitter, RigFit, Start, fit
from .log import Log
from .misfit import blamed, overdispersion, without_misfit
from .starts import best_guess, cold_start, diffusivities, evidence_at, start_from

MEDIA = ("uniform", "2 layers", "3 layers", "graded")
LINEAR_TERMS = ("u", "u_x", "1")
_OPERATOR_PARTS = ("u", "u_x", "cylinder", "sphere", "2 layers", "graded")
_MAX_EXPANSIONS = 4
_PRUNED = 3  # of the best fits
NEAR = 12.0  # a design whose score may come this close to the best is fitted to convergence
_RETRY = 2.0  # a design is tried again from a fit that has it as a part, and is this much better
_SLOW = -2.0  # the log diffusivity below which diffusion may only be holding a profile still
_HOPELESS = 0.3  # with a larger one, no second part will make a rig of these readings
_FAR_WORSE = 5.0  # times the misfit of the best fit
_ASTRAY = 0.1  # with a larger one, plain diffusion may be no guide to a flow
_PECLETS = np.arcsinh([-25, -15, -7, 7, 15, 25])  # those that are scanned for a strong flow,
_LOSSES = np.log([5, 25])  # and the losses, over the rate of diffusion
_PROMISING = 2.0  # the gain in tempered evidence for which a design is built on
_LARGE_OFFSETS = 0.1  # of the readings' deviation
_FARTHEST_CENTRE = 2.0  # in spans of the sensors; from further out, a curved body is a slab
_NEAREST_BORE = 0.03  # a sensor closer to the centre cannot be at a hollow body's wall


@dataclass(frozen=True)
class Choices:
    """What the search may use. Terms that the user left out are still tried, as rivals."""

    geometries: tuple[str, ...] = GEOMETRIES
    media: tuple[str, ...] = MEDIA
    sources: tuple[str, ...] = ("none", "static", *HIDDEN_SIGNALS)
    terms: frozenset[str] = frozenset(LINEAR_TERMS)
    barred_ends: frozenset[tuple[int, str]] = frozenset()  # the end, and the kind


def _slow(found: RigFit) -> bool:
    return found.state.values["diffusivity"] < _SLOW


def without(design: Design, part: str) -> Design:
    if part in GEOMETRIES:
        left, right = ("insulated" if kind == "centre" else kind for kind in design.ends)
        return replace(design, geometry="slab", ends=(left, right))
    if part == design.source:
        return replace(design, source="none")
    if part == design.medium:
        return replace(design, medium="uniform")
    return replace(design, terms=design.terms - {part})


def with_end(design: Design, end: int, kind: str) -> Design:
    ends = (kind, design.ends[1]) if end == 0 else (design.ends[0], kind)
    return replace(design, ends=ends, from_rest=design.from_rest and kind != "free")


def _with_input(design: Design, index: int, place: str) -> Design:
    """An end that the input leaves becomes free, and one that it heats becomes convective."""
    before = design.inputs[index]
    inputs = (*design.inputs[:index], place, *design.inputs[index + 1 :])
    moved = replace(design, inputs=inputs)
    if before in SIDES and before not in inputs:
        moved = with_end(moved, SIDES.index(before), "free")
    return with_end(moved, SIDES.index(place), "convective") if place in SIDES else moved


@dataclass
class RigSearch:
    log: Log
    choices: Choices
    report: Callable[[], None] = lambda: None
    fits: dict[Design, RigFit] = field(default_factory=dict)
    overdispersion: float = 1.0
    enough: frozenset[str] | None = None  # parts that sufficed while the sensors could be off
    barred: Callable[[RigFit], bool] = lambda found: False  # such fits are thrown away
    _parents: dict[Design, float] = field(default_factory=dict)  # the evidence it was tried from

    def score(self, found: RigFit, overdispersion: float | None = None) -> float:
        """Minus twice the log of the posterior probability, with the likelihood tempered."""
        factor = overdispersion or self.overdispersion
        likelihood = found.evidence + found.spared - found.occam()
        return likelihood / factor + found.occam(factor) + found.design.cost

    def ranked(self, overdispersion: float | None = None) -> list[RigFit]:
        return sorted(self.fits.values(), key=lambda found: self.score(found, overdispersion))

    def _possible(self, design: Design) -> bool:
        choices, log = self.choices, self.log
        offered = design.geometry in choices.geometries and design.medium in choices.media
        if not offered or design.source not in choices.sources:
            return False
        if "1" in design.terms and ("u" in design.terms or design.source in ("static", "uniform")):
            return False
        if design.from_rest and ("free" in design.ends or design.source in HIDDEN_SIGNALS):
            return False
        if choices.barred_ends & set(enumerate(design.ends)):
            return False
        if any(design.ends[end] != "stated" for end in log.stated):
            return False
        heated = [end for end, side in enumerate(SIDES) if side in design.inputs]
        if any(design.ends[end] not in CLOSED for end in heated):
            return False
        if design.geometry == "slab":
            return True
        if "u_x" in design.terms and ("centre" in design.ends or -log.origin < _NEAREST_BORE):
            return False  # a radial flow needs a bore
        if design.ends[1] == "centre":
            return design.ends[0] != "centre"
        wall = log.stated[0].x if 0 in log.stated else 0.0
        insulated = 0 in log.stated and log.stated[0].order == 1
        nearest = -1e-9 if design.ends[0] == "centre" or insulated else _NEAREST_BORE
        farthest = _FARTHEST_CENTRE if "slab" in choices.geometries else np.inf
        return nearest <= wall - log.origin <= farthest

    def attempt(self, design: Design, parent: RigFit) -> None:
        """Fit a design, unless it has been tried from about as good a fit."""
        # An equation must have every chance against one that only adds to it.
        nested = design.parts < parent.design.parts
        better = _RETRY if nested else NEAR
        gain = self._parents.get(design, np.inf) - parent.evidence
        if gain < better * self.overdispersion or not self._possible(design):
            return
        self._parents[design] = parent.evidence
        lead, margin = self._to_beat(design)
        behind = self.fits[design].evidence - lead if design in self.fits else 0.0
        if design.parts > parent.design.parts:  # it can gain whatever the parent has gained
            behind -= gain
        if not nested and behind > 10 * margin:
            return  # a better start will not bring it from so far behind
        self._keep(fit(design, self.log, start_from(design, parent), lead, margin))

    def _to_beat(self, design: Design) -> tuple[float, float]:
        """The evidence with which a design would lead, and the margin within which it matters."""
        best = min((self.score(found, 1) for found in self.fits.values()), default=np.inf)
        return best - design.cost, NEAR * self.overdispersion

    def _keep(self, found: RigFit | None) -> None:
        self.report()
        if found is None or self.barred(found):
            return
        distant = found.design.ends[1] == "centre" and found.gap(1) > _FARTHEST_CENTRE
        if distant and "slab" in self.choices.geometries:
            return
        if found.evidence <= self.fits.get(found.design, found).evidence:
            self.fits[found.design] = found
            leader = self.ranked(1)[0]
            # Tempering by the leader's misfit must not excuse one that is many times as large.
            most = max(_HOPELESS, _FAR_WORSE * leader.state.spectrum.misfit)
            self.fits = {d: f for d, f in self.fits.items() if f.state.spectrum.misfit <= most}
            if found is leader:
                self.overdispersion = overdispersion(found)
                if self.overdispersion > 1 and (exact := without_misfit(found)):
                    self.fits[found.design] = exact
                    self.overdispersion = overdispersion(self.ranked(1)[0])

    def _with(self, design: Design, part: str) -> Iterator[Design]:
        quiet = self.log.quiet_end  # a closed end, such as a centre, is seldom at the other
        if part in LINEAR_TERMS:
            yield replace(design, terms=design.terms - {"1"} | {part})
        elif part in MEDIA and part != "uniform":
            if part != "3 layers" or design.medium != "uniform":
                yield replace(design, medium=part)
        elif part in GEOMETRIES:
            curved = replace(design, geometry=part)
            yield curved
            for end in (0, 1) if "centre" not in design.ends else ():
                if end == quiet or design.ends[end] in CLOSED:
                    yield with_end(curved, end, "centre")
        elif part != "rank-one" or design.source in HIDDEN_SIGNALS:
            yield replace(design, source=part, from_rest=design.from_rest and part == "static")
            if part == "uniform" and design.ends[quiet] == "free":  # two free ends can mimic it
                yield with_end(replace(design, source=part), quiet, "insulated")

    def _equations_near(self, design: Design) -> Iterator[Design]:
        """With one part less, one part more, or one in place of another."""
        if design.source in INSIDE:  # it may be a measured input that was put elsewhere
            for index in range(len(design.inputs)):
                yield _with_input(without(design, design.source), index, design.source)
        for base in (*(without(design, part) for part in sorted(design.parts)), design):
            yield base
            for part in ODDS:
                if part not in design.parts:
                    yield from self._with(base, part)

    def _settings_near(self, design: Design) -> Iterator[Design]:
        """The same equation with another end or start, or with a measured input elsewhere."""
        for index, place in product(range(len(design.inputs)), (*SIDES, *INSIDE, "unused")):
            yield _with_input(design, index, place)
        for end, kind in enumerate(design.ends):
            others = ["convective"] if kind == "free" else ["free", *CLOSED]
            if end == 0 and design.geometry != "slab":
                others.append("centre")
            if (end, kind) != (1, "centre"):
                yield from (with_end(design, end, other) for other in others if other != kind)
        yield replace(design, from_rest=not design.from_rest)

    def _best_with(self, parts: Set[str]) -> RigFit | None:
        return next((found for found in self.ranked(1) if found.design.parts == parts), None)

    def _settle(self, found: RigFit) -> RigFit:
        """Find the best ends and start for an equation."""
        while True:
            for design in self._settings_near(found.design):
                self.attempt(design, found)
            best = self._best_with(found.design.parts) or found
            if best.design == found.design:
                return best
            found = best

    def _plainest(self) -> list[Design]:
        log, choices = self.log, self.choices
        left, right = ("stated" if end in log.stated else "free" for end in (0, 1))
        unused = ("unused",) * log.records[0].inputs.shape[1]
        plain = Design(
            frozenset(), choices.geometries[0], choices.media[0], choices.sources[0], (left, right)
        )
        plain = replace(plain, inputs=unused)
        curved = [with_end(plain, end, "centre") for end in (0, 1) if plain.geometry != "slab"]
        return list(filter(self._possible, [plain, *curved]))

    def _first(self) -> None:
        """The plainest designs that are allowed, each from a scan of the diffusivity."""
        log, scan = self.log, diffusivities(self.log)
        for design in self._plainest():
            start = best_guess(Fitter(design, log), cold_start(log), "diffusivity", scan)
            self._keep(fit(design, log, start))

    def _try_strong_flow(self) -> None:
        """A pulse that a flow carries looks nothing like diffusion, so no fit without the flow
        leads to it. Its values are scanned together, with and without a loss on the way.
        """
        scans = {"diffusivity": diffusivities(self.log), "peclet": _PECLETS, "loss": _LOSSES}
        for plain, terms in product(self._plainest(), ({"u_x"}, {"u_x", "u"})):
            if self._possible(design := replace(plain, terms=frozenset(terms))):
                fitter, cold = Fitter(design, self.log), cold_start(self.log)
                names = [name for name in scans if name in fitter.names]
                starts = (
                    replace(cold, values=dict(zip(names, values, strict=True)))
                    for values in product(*(scans[name] for name in names))
                )
                start = min(starts, key=partial(evidence_at, fitter))
                self._keep(fit(design, self.log, start, *self._to_beat(design)))

    def _try_fast_diffusion(self) -> None:
        """A profile that a loss, a flow or a source holds steady also passes for an initial state
        that hardly diffuses. No fit leaves that optimum, so the other gets a search of its own.
        """
        fast = self.excluding(_slow)
        for plain, part in product(self._plainest(), ODDS):
            for design in filter(self._possible, self._with(plain, part)):
                fast._keep(fit(design, self.log, cold_start(self.log), *fast._to_beat(design)))
        fast.climb()
        for found in fast.fits.values():
            self._keep(found)

    def _settle_rivals(self, leader: RigFit) -> None:
        """A close rival may only have lacked the ends that suit it."""
        rivals = [f for f in self.ranked() if not f.design.parts >= leader.design.parts]
        for rival in rivals[:2]:
            if self.score(rival) < self.score(leader) + 2 * NEAR:
                self._settle(rival)

    def _try_pairs(self) -> None:
        """Two parts together can look most like a third, and then no climb passes through them."""
        for pair in combinations(_OPERATOR_PARTS, 2):
            for first, second in (pair[::-1], pair):
                if parent := self._best_with({first}):
                    for design in self._with(parent.design, second):
                        if design.parts == set(pair):
                            self.attempt(design, parent)

    def run(self) -> None:
        """Climb from the plainest design. If it needs a part, try each pair of parts as well."""
        self._first()
        if self.fits and self.ranked(1)[0].state.spectrum.misfit > _ASTRAY:
            self._try_strong_flow()
        self.climb()
        if self.fits and _slow(self.ranked(1)[0]):
            self._try_fast_diffusion()
        if not self.fits or not (leader := self.ranked(1)[0]).design.parts:
            return
        if leader.state.spectrum.misfit <= _HOPELESS:
            self._try_pairs()
            self._settle_rivals(leader)
            if self.ranked(1)[0].design.parts != leader.design.parts:
                self.climb()
        leader = self.ranked()[0]
        self._prune()
        if self.ranked()[0].design != leader.design:  # it has yet to meet its own rivals
            self.climb()

    def _prune(self) -> None:
        """Try the leading equations without each of their parts, from where they ended. The simpler
        one may have been given up early, on its way from a worse start.
        """
        done: set[Design] = set()
        while found := next((f for f in self.ranked()[:_PRUNED] if f.design not in done), None):
            done.add(found.design)
            for design, start in _simpler(found):
                if self._possible(design):
                    self._keep(fit(design, self.log, start, *self._to_beat(design)))

    def excluding(self, barred: Callable[[RigFit], bool]) -> "RigSearch":
        """A copy without such fits. They may have led so far, so every design is tried afresh."""
        fits = {design: found for design, found in self.fits.items() if not barred(found)}
        return replace(self, fits=fits, barred=barred, _parents={})

    def climb(self) -> None:
        """Expand the best fit while that pays, and the best score until it has been expanded."""
        expanded: set[Design] = set()
        last = np.inf
        while self.fits and len(expanded) < _MAX_EXPANSIONS:
            leader = self.ranked(1)[0]
            if expanded and leader.state.spectrum.misfit > _HOPELESS:
                return
            if (
                self.overdispersion > 1
                and last - leader.evidence < _PROMISING * self.overdispersion
            ):
                leader = self.ranked()[0]
            leader = self._settle(leader)
            if leader.design in expanded:
                self._settle_rivals(leader)
                if self.ranked()[0].design.parts in {design.parts for design in expanded}:
                    return
                leader = self._settle(self.ranked()[0])
            expanded.add(leader.design)
            last = min(last, leader.evidence)
            # If two parts leave a misfit, a third will only soak it up.
            poor = self.overdispersion > 1 or blamed(leader)
            for design in self._equations_near(leader.design):
                if not poor or len(design.parts) <= 2:
                    self.attempt(design, leader)


def _simpler(found: RigFit) -> Iterator[tuple[Design, Start]]:
    """With one part less, of which each face between layers is one, or without large offsets.

    Those can hold a steady profile that a later part would explain, and no fit leaves that optimum.
    """
    design, state = found.design, found.state
    if design.parts and state.amplitudes.get("offsets", -np.inf) > np.log(_LARGE_OFFSETS):
        others = {name: size for name, size in state.amplitudes.items() if name != "offsets"}
        yield design, replace(state, amplitudes=others)
    for part in sorted(design.parts):
        if part == "3 layers":
            values = design.one_face(state.values)
            yield replace(design, medium="2 layers"), replace(state, values=values)
        else:
            yield without(design, part), state

"""The intervals of fits that bend or have other modes: which profiles are followed, and how."""

import numpy as np

from ..._base.arrays import Array, Indices
from ..._base.exceptions import abridged
from ..._base.parameters.space import Space
from ..._inference.driver import Requests
from ..._spec.solver import Steps
from ..emulation.emulator import Emulator, on_one_thread, one_thread
from ..emulation.exchanges import Exchanges, Run
from ..emulation.modes import ModeSearch
from ..uncertainty.laplace import LaplaceFit
from .analysis import MAX_NAMED, Intervals
from .linearity import MAX_EXPLORED
from .misfit import Misfit
from .profile_ends import DirectProfiles, EmulatedProfiles, Ends

# The most other states from which a profile is followed.
MAX_SEEDS = 12
# Up to so many unknowns, ends are trimmed by draws.
MAX_TRIMMED = 12
# The search for other modes takes at most so many calls, and so many more for each unknown.
EXPLORING, EXPLORING_EACH = 8, 4
# A valley may fold back. Descents start from where its profiles have risen this many times as far.
BEYOND_A_FOLD = 100.0
# An angle repeats itself after one of these. It is tried if its bounds hold up to so many of them.
PERIODS, MAX_PERIODS = (2 * np.pi, 360.0), 10

SEPARATE = (
    "A separate state fits as well, near {}. The intervals span it, but the error bars do not."
)
UNSETTLED = "The model may have other states that fit as well. posterior=True searches for them."
EXCHANGED = (
    "{} can trade places or signs, and the intervals span every such answer. Narrow the bounds "
    "to pick one."
)


def follow(
    found: Intervals, misfit: Misfit, places: Indices, seeds: dict[int, list[Array]], few: bool
) -> Requests[list[int]]:
    """The profiles of the places in `seeds`, and of any other that turns out to have two modes.

    With `few` data, the whole prior is explored. Returns the places that the budget left out.
    """
    context, fits, search = misfit.context, misfit.fits, misfit.search
    exchanges, fit = Exchanges.of(context), context.finding(LaplaceFit)
    assert fit
    direct = search.problem.model.differentiable or len(search.calls) > 1
    tried = exchanges.exact + (exchanges.loose if direct else [])
    for place in places.tolist() if exchanges.names() else ():
        deviations = np.sqrt(np.abs(fits.scatter[place].diagonal()))
        images = exchanges.images(tried, fits.points[place], deviations)
        if not direct:
            images += yield from exchanges.other_modes(context, Run.best(misfit, place), deviations)
        if images:
            seeds[place] = images + seeds.get(place, [])
    size = search.space.size
    starts = {place: np.reshape(seeds[place][:MAX_SEEDS], (-1, size)) for place in sorted(seeds)}
    fits.scatter[[*starts]] = fits.firm[[*starts]]
    ends: dict[int, Ends] = {}
    if direct and starts:
        yield from context.run((profiles := DirectProfiles(misfit, starts)).follow())
        ends = profiles.ends
    elif not direct and (starts or few):
        with one_thread():
            emulated = _Emulated(Emulator(misfit, 0, exchanges.exact), starts.get(0))
        yield from context.run(on_one_thread(emulated.follow(few)))
        ends = {0: emulated.profiles.ends} if emulated.profiles else {}
        if emulated.remark and not exchanges.names():
            found.remark([0], emulated.remark)

    for place, own in ends.items():
        found.take(place, own)
        # Along a valley that the data leave open, an image is just one state among many.
        box = fits.lower[place], fits.upper[place]
        if not fit.unresolved[place].any() and exchanges.has_image(fits.points[place], *box):
            found.remark([place], EXCHANGED.format(abridged(exchanges.names(), MAX_NAMED)))
    open_ = fit.unresolved[0] & ~fit.idle[0]
    small = size <= MAX_TRIMMED and search.space.bounded.all()
    if ends and not direct and small and open_.any() and ends[0].confirmed.all():
        from .trimming import trimmed

        steps = trimmed(emulated.emulator, ends[0].inside)
        if (inner := (yield from context.run(on_one_thread(steps)))) is not None:
            lower, upper = fits.lower[0], fits.upper[0]
            lower[open_], upper[open_] = np.clip(inner, lower, upper)[:, open_]
    return [place for place in starts if place not in ends]


class _Emulated:
    """There are no `profiles` for as long as the fit is linear and has one mode."""

    def __init__(self, emulator: Emulator, seeds: Array | None) -> None:
        self.emulator = emulator
        self.remark = ""
        """What the search for other modes has to say."""
        self.profiles = None if seeds is None else EmulatedProfiles(emulator, seeds)

    def follow(self, everywhere: bool) -> Steps[None]:
        emulator, space, profiles = self.emulator, self.emulator.space, self.profiles
        seeds, reach = emulator.points[:0], 2 * emulator.deviations
        lower, upper = emulator.anchor - reach, emulator.anchor + reach
        if profiles:
            yield from profiles.follow()
            lower, upper = profiles.ends.points.min(axis=0), profiles.ends.points.max(axis=0)
        if space.size > MAX_EXPLORED or not space.proper.all():
            return
        modes, seeds = ModeSearch(emulator), profiles.far_ends(BEYOND_A_FOLD) if profiles else seeds
        if everywhere and len(turns := _whole_turns(space, emulator.anchor)):
            yield from emulator.run(turns)
            emulator.refit()
            seeds = np.vstack([seeds, turns])
        yield from modes.explore(seeds, EXPLORING + EXPLORING_EACH * space.size, everywhere)
        others = modes.minima[(np.clip(modes.minima, lower, upper) != modes.minima).any(axis=1)]
        if everywhere and len(modes.doubtful):
            self.remark = UNSETTLED
        if len(others):
            known = profiles.seeds if profiles else others[:0]
            starts = np.vstack([emulator.anchor, known, others[:MAX_SEEDS]])
            self.profiles = EmulatedProfiles(emulator, starts)
            yield from self.profiles.follow()
            ends = self.profiles.ends.points
            spanned = others[(np.clip(others, ends.min(axis=0), ends.max(axis=0)) == others).all(1)]
            if everywhere and len(spanned):
                state = zip(space.names, space.states(spanned[0]).tolist(), strict=True)
                self.remark = SEPARATE.format(", ".join(f"{k} = {v:.3g}" for k, v in state))


def _whole_turns(space: Space, point: Array) -> Array:
    """The furthest states within the bounds that would fit as well if a parameter were an angle."""
    found, values = [], space.values(point)
    for index, unknown in enumerate(space.unknowns.values()):
        for period in [p for p in PERIODS if unknown.high - unknown.low <= MAX_PERIODS * p]:
            turns = np.trunc((np.array([unknown.low, unknown.high]) - values[index]) / period)
            found += [values + n * period * np.eye(space.size)[index] for n in turns if n]
    return space.points(np.reshape(found, (-1, space.size)))

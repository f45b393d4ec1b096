"""What the user has said about the equation, the rig and its sensors, checked once."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from svpen_core import InputError, Layout, Likelihood, convert, parse_quantity, unknown_name

from .._data.samples import Samples, Scale
from .._equations.boundary import Conditions
from .._equations.equation import GEOMETRIES, TRANSPORT
from .._equations.structure import FREE, SOURCES, Library
from .._equations.terms import DEFAULT_TERMS, LEFT_SIDES, Array, admissible, parse_terms
from .._rig.nonlinear import offered_by
from .._rig.search import Choices

MAX_CANDIDATES = 24
Names = str | Iterable[str] | None
Amount = float | str | None
_MEDIA = {"uniform": ("uniform",), "layers": ("2 layers", "3 layers"), "graded": ("graded",)}
EXACT = 1e-6  # the scaled tolerance that stands for none
_PROGRESS_SECONDS = 3.0


class Progress:
    """Counts the fits, and tells `say` every few seconds."""

    def __init__(self, say: Callable[[str], None] | None) -> None:
        self.say, self.fits = say, 0
        self.began = self.said = time.monotonic()

    def __call__(self) -> None:
        self.fits += 1
        if self.say is not None and time.monotonic() - self.said >= _PROGRESS_SECONDS:
            self.said = time.monotonic()
            self.say(f"{self.fits} candidates fitted in {self.said - self.began:.0f} s.")


@dataclass(frozen=True)
class Options:
    """In the user's units."""

    library: Library
    choices: Choices
    conditions: Conditions
    domain: tuple[float, float] | None
    sensor_errors: dict[str, Amount]
    progress: Progress
    noise: dict[float, float] = field(default_factory=dict)  # the stated deviation, by position

    def tolerances(self, scale: Scale, units: dict[str, str]) -> dict[str, float]:
        """The stated deviations of the sensors' errors, scaled."""
        sizes = {"positions": scale.length, "gains": 1.0, "offsets": scale.std}
        own = {"positions": units.get("x", ""), "gains": "", "offsets": units.get("u", "")}
        stated = {}
        for name, given in self.sensor_errors.items():
            if given is None:
                continue
            value, unit = parse_quantity(given) if isinstance(given, str) else (given, "")
            if unit == "%":
                value = value / 100 * sizes[name]
            elif unit and not own[name]:
                raise InputError(
                    f"The {name} have no unit, so give their error as a number or in %."
                )
            elif unit:
                value = convert(value, unit, own[name], difference=True)
            if not 0 <= value < sizes[name] * (np.inf if name == "offsets" else 0.5):
                raise InputError(
                    f"The error of the {name} cannot be {given}. It is one standard deviation: of "
                    "a position in the unit of x, of a gain as a share, of an offset in that of u."
                )
            stated[name] = max(float(value) / sizes[name], EXACT)
        return stated


def _chosen(given: Names, known: Sequence[str], what: str) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given or known
    names = [name.strip().lower().replace("localized", "localised") for name in names]
    for name in names:
        if name not in known:
            raise unknown_name(what, name, known)
    return [name for name in known if name in names]


def library_of(terms: Names, lhs: str | None, source: Names) -> Library:
    if lhs is not None and lhs.lower() not in LEFT_SIDES:
        raise unknown_name("left side", lhs, LEFT_SIDES)
    orders = (LEFT_SIDES[lhs.lower()],) if lhs else (1, 2)
    names = terms.split(",") if isinstance(terms, str) else terms
    # People list the left side among the candidates, as the paper does.
    right = ",".join(name for name in names or () if name.strip().lower() != "u_tt")
    chosen = DEFAULT_TERMS if names is None else parse_terms(right)
    if len(chosen) > MAX_CANDIDATES:
        raise InputError(f"There are {len(chosen)} candidate terms; the limit is {MAX_CANDIDATES}.")
    if not any(admissible(order, [term]) for order in orders for term in chosen):
        raise InputError("These terms make no well-posed equation. Add one such as u_xx.")
    classes = list(dict.fromkeys(s.name for s in SOURCES))
    wanted = _chosen(source or classes, [*classes, FREE.name], "source class")
    sources = (FREE,) if FREE.name in wanted else tuple(s for s in SOURCES if s.name in wanted)
    return Library(orders, chosen, sources)


def choices_of(library: Library, geometry: Names, medium: Names) -> Choices:
    terms = {str(term) for term in library.terms} & set(TRANSPORT)
    return Choices(
        tuple(_chosen(geometry, GEOMETRIES, "geometry")),
        tuple(kind for name in _chosen(medium, list(_MEDIA), "medium") for kind in _MEDIA[name]),
        tuple(dict.fromkeys(source.name for source in library.sources)),
        frozenset(terms | offered_by(set(library.terms))),
    )


def noise_model(noise: Any, x: Array, u: Array, unit: str) -> Likelihood:
    """The core's likelihood of these readings. A list has one deviation for each sensor."""
    if np.ndim(noise) == 1:
        positions, index = np.unique(x, return_inverse=True)
        if len(noise) != len(positions):
            raise InputError(f"The noise has {len(noise)} values for {len(positions)} sensors.")
        noise = np.asarray(noise)[index]
    layout = Layout(u.shape)
    likelihood = Likelihood.of(noise, u[None], layout, {"": unit})
    if likelihood.correlation() is not None:
        raise InputError("The noise takes no covariance here: its correlation in time is fitted.")
    for fault in likelihood.faults(layout).values():
        raise InputError(fault)
    return likelihood


def levels(x: Array, deviations: Array) -> dict[float, float]:
    """The RMS of the readings' deviations at each position."""
    positions, index = np.unique(x, return_inverse=True)
    squares = np.broadcast_to(deviations, (1, len(x)))[0] ** 2
    means = np.bincount(index, squares) / np.bincount(index)
    return dict(zip(positions.tolist(), np.sqrt(means).tolist(), strict=True))


def zero_is_arbitrary(samples: Samples, library: Library) -> bool:
    """Whether u is a temperature, or never comes near zero. Then a shift must change no term."""
    unit = samples.units.get("u", "").lower().removeprefix("deg").strip("° ")
    low, high = samples.u.min(), samples.u.max()
    far = max(low, -high) > (high - low) / 4
    return library.terms == DEFAULT_TERMS and bool(far or unit in ("c", "k", "f"))

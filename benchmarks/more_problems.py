"""Further black boxes, of the same form as those in `problems.py`.

`TUNING` was used while the default solver was written. `HELD_OUT` was only measured.
"""

from collections.abc import Callable

import numpy as np
from problems import BlackBox, Vector
from scipy.integrate import odeint
from scipy.special import erfc

from svpen_core import Candidates, ErrorComponent, Problem


def peaks(x: Vector) -> Vector:
    """Three overlapping Gaussian peaks on a flat background."""
    axis = np.linspace(0, 10, 100)[:, None]
    return np.exp(-0.5 * ((axis - x[0:3]) / x[3:6]) ** 2) @ x[6:9] + x[9]


def ringing(x: Vector) -> Vector:
    """A damped oscillation of unknown frequency and phase."""
    time = np.linspace(0, 4, 80)
    return x[0] * np.exp(-x[1] * time) * np.cos(x[2] * time + x[3])


def decays(x: Vector) -> Vector:
    """Two exponentials, whose rates lie in a long curved valley."""
    time = np.linspace(0, 5, 40)
    return x[0] * np.exp(-x[1] * time) + x[2] * np.exp(-x[3] * time) + x[4]


def sources(x: Vector) -> Vector:
    """Gravity at the surface above two buried masses."""
    east, north = np.mgrid[-2:2:7j, -2:2:7j].reshape(2, -1, 1)
    a, b, depth, mass = x.reshape(2, 4).T
    return (depth / ((east - a) ** 2 + (north - b) ** 2 + depth**2) ** 1.5) @ mass


def network(x: Vector) -> Vector:
    """A fixed random network with one layer of tanh units."""
    rng = np.random.default_rng(5)
    inner, outer = rng.normal(size=(24, 12)) / 2.5, rng.normal(size=(30, 24)) / 5
    return outer @ np.tanh(inner @ x + rng.normal(size=24) / 2)


def reactions(x: Vector) -> Vector:
    """A chain of three species with a reverse step, given log rate constants."""
    k = np.exp(x)

    def rate(c: Vector, _: float) -> list[float]:
        first, second = k[0] * c[0] - k[1] * c[1], k[2] * c[1] ** 2
        return [-first - k[4] * c[0] * c[2], first - second, second - k[3] * c[2]]

    return odeint(rate, [1, 0, 0], np.linspace(0, 6, 13), rtol=1e-10, atol=1e-12)[1:].ravel()


def impedance(x: Vector) -> Vector:
    """A cell of two resistor and constant-phase pairs, given log10 sizes."""
    frequency = 1j * np.logspace(-1, 5, 30)
    series, r1, r2, t1, t2 = 10 ** x[:5]
    total = series + r1 / (1 + (t1 * frequency) ** x[5]) + r2 / (1 + (t2 * frequency) ** x[6])
    return np.concatenate([np.log(np.abs(total)), np.angle(total)])


def tracer(x: Vector) -> Vector:
    """Breakthrough of a decaying tracer at two wells."""
    time, distance = np.linspace(0.5, 30, 40), np.array([[4.0], [10.0]])
    front = erfc((distance - x[0] * time) / np.sqrt(4 * x[1] * time))
    return (x[3] / 2 * front * np.exp(-x[2] * time)).ravel()


def epidemic(x: Vector) -> Vector:
    """Infections and recoveries in an SEIR model."""

    def rate(n: Vector, _: float) -> list[float]:
        new = x[0] * n[0] * n[2]
        return [-new, new - x[1] * n[1], x[1] * n[1] - x[2] * n[2], x[2] * n[2]]

    start = [1 - x[3], x[3], 0, 0]
    return odeint(rate, start, np.linspace(0, 80, 21), rtol=1e-10, atol=1e-12)[1:, 2:].ravel()


def modes(x: Vector) -> Vector:
    """Natural frequencies of a chain of ten springs, bare and with a mass added in two places."""
    stiffness = np.diag(x + np.append(x[1:], 0)) - np.diag(x[1:], 1) - np.diag(x[1:], -1)
    masses = np.sqrt(1 + 2 * np.eye(11, 10, -1)[[0, 4, 10]])
    return np.sqrt(np.linalg.eigvalsh(stiffness / masses[:, None] / masses[:, :, None])).ravel()


def orbit(x: Vector) -> Vector:
    """Radial velocity of a star with one planet."""
    mean = 2 * np.pi * np.linspace(0, 7, 45) ** 1.3 / x[0] + x[1]
    anomaly = mean
    for _ in range(30):
        anomaly = mean + x[2] * np.sin(anomaly)
    true = 2 * np.arctan(np.sqrt((1 + x[2]) / (1 - x[2])) * np.tan(anomaly / 2))
    return x[4] * (np.cos(true + x[3]) + x[2] * np.cos(x[3])) + x[5]


def rays(x: Vector) -> Vector:
    """Light through a grid of twenty absorbing cells."""
    paths = np.random.default_rng(3).uniform(size=(50, 20))
    return np.exp(-(paths * (paths > 0.75)) @ x)


def _box(forward: Callable[[Vector], Vector], sigma: float, *bounds: tuple) -> BlackBox:
    return BlackBox(forward.__name__, forward, *zip(*bounds, strict=True), sigma)


_CENTRES = (1, 4), (3.5, 6.5), (6, 9)
_MASS = (-1.5, 1.5), (0.6, 1.5), (0.5, 2)
_CIRCUIT = (0, 1), (1, 2.5), (1, 2.5), (-4, -2.5), (-1.5, 0), (0.6, 1), (0.6, 1)

TUNING = (
    _box(peaks, 0.01, *_CENTRES, *[(0.3, 1)] * 3, *[(0.5, 2)] * 3, (0, 0.3)),
    _box(ringing, 0.01, (0.5, 2), (0.1, 1), (2, 15), (-1.5, 1.5)),
    _box(decays, 2e-3, (0.5, 3), (0.2, 1.5), (0.5, 3), (2, 10), (0, 0.5)),
    _box(sources, 3e-3, (-1.5, 0), *_MASS, (0, 1.5), *_MASS),
    _box(network, 3e-3, *[(-1, 1)] * 12),
    _box(reactions, 2e-3, *[(-2, 1.5)] * 5),
)
HELD_OUT = (
    _box(impedance, 5e-3, *_CIRCUIT),
    _box(tracer, 5e-3, (0.4, 2), (0.05, 1), (0, 0.1), (0.5, 2)),
    _box(epidemic, 2e-3, (0.3, 1.2), (0.1, 0.6), (0.05, 0.25), (1e-4, 1e-2)),
    _box(modes, 5e-4, *[(0.6, 1.4)] * 10),
    _box(orbit, 0.02, (3, 8), (-1.5, 1.5), (0, 0.6), (-1.5, 1.5), (0.5, 2), (-0.5, 0.5)),
    _box(rays, 1e-3, *[(0, 0.6)] * 20),
)


class _Mismatch(ErrorComponent):
    """ln(1 + the relative miss) of one output."""

    index: int

    def form(self) -> str:
        return "absolute"

    def terms(self, candidates: Candidates) -> Vector:
        return (candidates.named("y") / candidates.observed("y"))[:, self.index] - 1

    def outer(self, folded: Vector, count: int) -> Vector:
        return np.log1p(folded)


class _Rising(ErrorComponent):
    """By how much the angles are out of order."""

    def form(self) -> str:
        return "excess"

    def terms(self, candidates: Candidates) -> Vector:
        return 1e-6 - np.diff(candidates.scaled(), axis=1)


def inverter_problem() -> Problem:
    """Thirty switching angles of a power inverter: problem 3 of GEESE (arXiv 2309.13985)."""
    signs = np.array([float(f"{sign}1") for sign in "+++-+-+-++++----+-+-++++---+-+"])
    orders = np.array([k for k in range(5, 98, 2) if k % 3 and k != 89], float)

    def forward(**degrees: float) -> dict[str, Vector]:
        angles = np.radians([*degrees.values()])
        harmonics = np.cos(np.outer(orders[:-1], angles)) @ signs / orders[:-1] ** 2
        distortion = np.sqrt(harmonics @ harmonics / np.sum(orders**-4))
        return {"y": np.array([distortion, (np.cos(angles) @ signs - 0.32) ** 2])}

    errors = [*(_Mismatch(index=i, weight=0.25) for i in (0, 1)), _Rising(weight=10 / 29)]
    return Problem(forward, {f"a{i}": (0, 90) for i in range(30)}, errors=errors)

"""Black boxes whose posterior is far from Gaussian, with a reference sampler and a score.

The prior is uniform in the bounds, and the noise is Gaussian and known. `TUNING` was in view while
the method was written, and `HELD_OUT` was only measured. Every function takes one state, or many
in the shape (unknowns, states, 1), so that a reference of a million calls takes seconds.
"""

import numpy as np
from problems import BlackBox, Case, Vector, arm, sounding, wall
from scipy.special import logsumexp
from scipy.stats import ks_2samp


def saturation(x: Vector) -> Vector:
    """The early part of a saturating curve fixes little more than the product of the two."""
    return x[0] * -np.expm1(-x[1] * np.array([1.0, 2, 3, 4, 5, 7]))


def two_decays(x: Vector) -> Vector:
    """The two terms can swap places, so there are two modes."""
    t = np.linspace(0, 5, 25)
    return x[0] * np.exp(-x[1] * t) + x[2] * np.exp(-x[3] * t)


def dose(x: Vector) -> Vector:
    """A dose response whose plateau is barely reached."""
    return x[0] + x[1] / (1 + 10 ** (x[3] * (x[2] - np.linspace(-2, 1, 10))))


def oral(x: Vector) -> Vector:
    """A swallowed drug. Absorption and elimination trade places, at another volume."""
    t = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12])
    gap = (x[0] - x[1]) * t
    return 100 / x[2] * x[0] * t * np.exp(-x[1] * t) * -np.expm1(-gap) / gap


def growth(x: Vector) -> Vector:
    """Logistic growth, seen only until it begins to slow."""
    return x[0] / (1 + (x[0] / x[2] - 1) * np.exp(-x[1] * np.linspace(0, 6, 12)))


def enzyme(x: Vector) -> Vector:
    """The rate of an enzyme that its own substrate inhibits."""
    substrate = np.geomspace(0.3, 12, 9)
    return x[0] * substrate / (x[1] + substrate + substrate**2 / x[2])


def beacon(x: Vector) -> Vector:
    """Distances to four stations that lie nearly in a line, so that a mirror image fits too."""
    east, north = np.array([-3, -1, 1, 3.0]), np.array([-0.7, 0.2, 0.9, 1.7])
    return np.hypot(x[0] - east, x[1] - north)


def doublet(x: Vector) -> Vector:
    """Two lines of one width that are barely resolved."""
    axis = np.linspace(-3, 3, 31)
    return sum(x[i] * np.exp(-0.5 * ((axis - x[i + 1]) / x[4]) ** 2) for i in (0, 2))


def anomaly(x: Vector) -> Vector:
    """Gravity over a buried body of unknown shape, on a sloping background."""
    axis = np.linspace(-4, 4, 21)
    return x[0] * (1 + ((axis - x[1]) / x[2]) ** 2) ** -x[3] + x[4] + x[5] * axis


def _arms(x: Vector) -> Vector:
    angles, links = np.cumsum(x[1:], axis=0), np.array([0.5, 0.5, 1.0])[:, None, None]
    return np.hstack([np.sum(links * np.cos(angles), 0), x[0] + np.sum(links * np.sin(angles), 0)])


def _soundings(x: Vector) -> Vector:
    induction = 8e-7j * np.pi**2 * np.logspace(-2, 3, 25)
    layers = np.sqrt(induction) * 10 ** (x / 2)
    impedance = layers[-1]
    for layer, thickness in zip(layers[-2::-1], 100 * 2.0 ** np.arange(7)[::-1], strict=True):
        damping = np.tanh(induction / layer * thickness)
        impedance = layer * (impedance + layer * damping) / (layer + impedance * damping)
    return np.hstack([np.log(np.abs(impedance)), np.angle(impedance)])


def _walls(x: Vector) -> Vector:
    """By the Thomas algorithm, since the matrix is tridiagonal."""
    link = 16.0 * np.exp(x)
    diagonal = link + np.concatenate([link[1:], 0 * link[:1]]) + 0.5
    heat = np.eye(16)[:, None, [3, 9, 15]] + 0 * link
    for i in range(1, 16):
        share = link[i] / diagonal[i - 1]
        diagonal[i] -= share * link[i]
        heat[i] += share * heat[i - 1]
    heat[15] /= diagonal[15]
    for i in reversed(range(15)):
        heat[i] = (heat[i] + link[i + 1] * heat[i + 1]) / diagonal[i]
    return heat.swapaxes(0, 1).reshape(-1, 48)


def forward_many(box: BlackBox, states: Vector) -> Vector:
    """The outputs at states of the shape (states, unknowns)."""
    function = {arm: _arms, sounding: _soundings, wall: _walls}.get(box.forward, box.forward)
    return function(states.T[:, :, None])


def _posed(forward, sigma: float, *unknowns: tuple[float, float, float]) -> tuple[BlackBox, tuple]:
    """Each unknown has its lower bound, its true value and its upper bound."""
    lower, truth, upper = zip(*unknowns, strict=True)
    return BlackBox(forward.__name__, forward, lower, upper, sigma), truth


TUNING = (
    _posed(saturation, 1.5, (5, 20, 60), (0.02, 0.3, 2)),
    _posed(dose, 0.08, (-1, 0, 1), (0.2, 1.5, 4), (-1, 0.5, 2), (0.3, 1, 3)),
    _posed(two_decays, 0.03, (0, 1, 3), (0.1, 0.5, 5), (0, 1.5, 3), (0.1, 2.5, 5)),
    _posed(arm, 0.05, (-1, 0.2, 1), *((-1.5, angle, 1.5) for angle in (0.4, -0.7, 0.5))),
    _posed(sounding, 0.05, *((0.5, layer, 3) for layer in (2, 1, 2.6, 1.5, 2.5, 1, 2, 2.8))),
    _posed(wall, 3e-3, *((-1, link, 1) for link in 0.7 * np.sin(np.arange(16)))),
)
_LINE = (0, 1, 2), (-1.5, -0.5, 1.5)
HELD_OUT = (
    _posed(oral, 0.25, (0.2, 1.2, 3), (0.05, 0.35, 2), (2, 15, 30)),
    _posed(growth, 1.5, (20, 90, 300), (0.3, 0.65, 1.2), (0.5, 2, 5)),
    _posed(enzyme, 0.2, (2, 10, 40), (0.2, 2, 10), (1, 8, 40)),
    _posed(beacon, 0.1, (-4, 0.5, 4), (-4, 2.5, 4)),
    _posed(doublet, 0.04, *_LINE, (0, 0.7, 2), (-1.5, 0.6, 1.5), (0.3, 0.6, 1.2)),
    _posed(
        anomaly, 0.06, (0.5, 2, 4), (-2, 0.4, 2), (0.5, 1.5, 4), (0.5, 1, 2.5), (-1, 0.1, 1),
        (-0.2, 0.05, 0.2),
    ),
)  # fmt: skip


def observed(box: BlackBox, truth: tuple[float, ...], seed: int = 0) -> Case:
    clean = box.forward(np.array(truth, dtype=float))
    noise = np.random.default_rng(seed).standard_normal(clean.shape)
    return Case(np.array(truth), clean + box.sigma * noise, float(noise @ noise) + 1)


def log_likelihood(box: BlackBox, case: Case, states: Vector) -> Vector:
    """Minus infinity outside the bounds."""
    inside = ((states > box.lower) & (states < box.upper)).all(axis=1)
    misfits = (forward_many(box, states[inside]) - case.observation) / box.sigma
    values = np.full(len(states), -np.inf)
    values[inside] = -0.5 * np.vecdot(misfits, misfits)
    return values - len(case.observation) * np.log(box.sigma * np.sqrt(2 * np.pi))


def reference(box: BlackBox, case: Case, count: int = 6000) -> tuple[Vector, float]:
    """Draws and the log evidence, by tempering from the prior with differential evolution."""
    rng, size = np.random.default_rng(0), len(box.lower)
    points, power, evidence = rng.uniform(box.lower, box.upper, (count, size)), 0.0, 0.0
    assert np.allclose(forward_many(box, points[:2])[0], box.forward(points[0]))
    values = log_likelihood(box, case, points)
    while power < 1:
        step = 1 - power
        while (w := np.exp(step * (values - values.max()))).sum() ** 2 < count / 2 * (w @ w):
            step *= 0.8
        evidence += logsumexp(step * values) - np.log(count)
        power, kept = min(power + step, 1.0), rng.choice(count, count, p=w / w.sum())
        points, values = points[kept], values[kept]
        for _ in range((20 + 2 * size) * (5 if power == 1 else 1)):
            length = rng.choice([1, 1.7 / size**0.5, 0.5 / size**0.5, 0.05], (count, 1))
            between = points[rng.permutation(count)] - points[rng.permutation(count)]
            tried = log_likelihood(box, case, trials := points + length * between)
            moved = np.log(rng.random(count)) < power * (tried - values)
            points[moved], values[moved] = trials[moved], tried[moved]
    # The weights of separate modes drift by up to a tenth on the way. These are known to be equal.
    if box.forward in (two_decays, doublet):
        points[::2, :4] = points[::2, [2, 3, 0, 1]]
    return points, float(evidence)


def distance(draws: Vector, truth: Vector) -> float:
    """The Kolmogorov-Smirnov distance between marginals, as a mean over the unknowns."""
    return float(np.mean([ks_2samp(a, b).statistic for a, b in zip(draws.T, truth.T, strict=True)]))

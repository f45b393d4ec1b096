"""Random rigs, solved by finite volumes and Crank-Nicolson steps, independently of svpen-pde."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack
from scipy.signal import lfilter
from svpen_pde import Samples

KINDS = (
    "plain",
    "loss",
    "flow",
    "cylinder",
    "sphere",
    "layers",
    "graded",
    "heater",
    "hidden heater",
    "two runs",
)
PAIRS = (
    "cylinder + loss",
    "sphere + loss",
    "cylinder + flow",
    "cylinder + heater",
    "sphere + heater",
    "cylinder + hidden heater",
    "layers + loss",
    "graded + loss",
    "flow + loss",
    "sphere + layers",
)
DISTURBED = ("loss + drifting room", "plain + cold junction", "plain + shared noise")
GEOMETRIES = ("slab", "cylinder", "sphere")
CELLS, STEPS = 160, 3000


@dataclass
class Rig:
    kind: str
    experiments: list
    terms: dict
    geometry: str = "slab"
    medium: str | None = None
    source: str = "none"
    about: str = ""

    def is_found(self, found):
        equation = found.equation
        medium = equation.medium and equation.medium.kind
        return (found.lhs, found.terms.keys(), found.geometry, medium, found.source) == (
            ("u_t", self.terms.keys(), self.geometry, self.medium, self.source)
        )


def log_uniform(random, low, high):
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def signal(random, t, kinds=("waves", "square", "step", "weather")):
    """A drive of size 1 over t from 0 to 1, and its name."""
    kind = random.choice(kinds)
    if kind == "waves":
        cycles, phases = random.uniform((1.5, 5), (4, 10)), random.uniform(0, 6.3, 2)
        return np.sin(2 * np.pi * np.outer(t, cycles) + phases).sum(axis=1) / 2, kind
    if kind == "square":
        return 1.0 * ((t * random.uniform(2, 5) + 0.9) % 1 < 0.5), kind
    if kind == "step":
        return 1.0 * (t > random.uniform(0, 0.15)), kind
    cycles = np.arange(1, 40) * 0.7
    waves = np.sin(2 * np.pi * np.outer(t, cycles) + random.uniform(0, 6.3, len(cycles)))
    return waves @ (random.standard_normal(len(cycles)) / np.hypot(cycles, 2)), kind


def wander(random, t):
    """A slow change of size 1 that starts from 0: one smooth swing, or a random walk."""
    swing = np.sin(2 * np.pi * (t * random.uniform(0.3, 2) + random.random()))
    walk = np.cumsum(random.standard_normal(len(t)))
    change = swing if random.random() < 0.5 else walk
    return (change - change[0]) / abs(change - change[0]).max()


def integrate(faces, power, diffusivity, flow, loss, ends, source):
    """u at the cells' centres and both ends, from 0. An end is (Biot number, outside value)."""
    x, h, dt = (faces[1:] + faces[:-1]) / 2, faces[1] - faces[0], 1 / STEPS
    volume, area, k = np.diff(faces ** (power + 1)) / (power + 1), faces**power, diffusivity(x)
    inner = area[1:-1] * 2 / (1 / k[1:] + 1 / k[:-1]) / h
    shares = [biot * h / 2 / (1 + biot * h / 2) for biot, _ in ends]
    outer = [area[at] * k[at] * 2 / h * share for at, share in zip((0, -1), shares, strict=True)]
    upper, lower = inner + flow / 2, inner - flow / 2
    outer = [outer[0] - flow * shares[0], outer[1] + flow * shares[1]]
    diagonal = -np.r_[outer[0], lower] - np.r_[upper, outer[1]] - loss * volume
    weight = 0.53  # a little above a half, so that a step does not ring
    factors = lapack.dgttrf(
        -weight * dt * lower, volume - weight * dt * diagonal, -weight * dt * upper
    )
    forcing = np.outer(source[1], source[0](x) * volume)
    for at, conductance, (_, outside) in zip((0, -1), outer, ends, strict=True):
        forcing[:, at] += conductance * outside
    forcing = weight * dt * (weight * forcing[1:] + (1 - weight) * forcing[:-1])
    u = np.zeros((STEPS + 1, len(x)))
    for step in range(STEPS):
        within = lapack.dgttrs(*factors[:5], volume * u[step] + forcing[step])[0]
        u[step + 1] = u[step] + (within - u[step]) / weight
    walls = [
        u[:, at] + s * (e[1] - u[:, at]) for at, s, e in zip((0, -1), shares, ends, strict=True)
    ]
    return np.r_[faces[0], x, faces[-1]], np.column_stack([walls[0], u, walls[1]])


def rig(seed, kinds=KINDS):
    """The kinds take turns. Everything else is drawn from the seed."""
    random, kind = np.random.default_rng(seed), kinds[seed % len(kinds)]
    features = set(kind.split(" + "))

    def among(names, default=None):
        return next((name for name in names if name in features), default)

    between = partial(log_uniform, random)
    length, rate, sign = between(0.03, 2), between(1, 6), random.choice((-1, 1))
    duration = rate * length**2 / between(2e-7, 1e-4)
    room, size = random.choice((20, 293.15)), between(3, 40)
    geometry, medium = among(GEOMETRIES, "slab"), among(("layers", "graded"))
    power = GEOMETRIES.index(geometry)
    hollow = power and (random.random() < 0.25 or "flow" in features)  # a flow needs a bore
    faces = np.linspace(0.25 if hollow else 0, 1, CELLS + 1)
    face, contrast = random.uniform(0.35, 0.65), between(2.5, 6) ** sign
    diffusivity = {
        "layers": lambda x: rate * np.where(x < face, contrast**-0.5, contrast**0.5),
        "graded": lambda x: rate * (1 + (contrast - 1) * x) / contrast**0.5,
    }.get(medium, lambda x: rate + 0 * x)
    flow = sign * rate * between(1.5, 6) if "flow" in features else 0.0
    loss = rate * between(1.5, 8) if "loss" in features else 0.0

    count, rows = random.integers(5, 11), int(between(150, 1200))
    even = np.linspace(0, 1, count)
    even[1:-1] += random.uniform(-0.2, 0.2, count - 2) / count
    first, last = random.choice((0, 0.05)), random.choice((1, 0.93, 0.85))
    stated = faces[0] + np.ptp(faces) * (first + (last - first) * even)
    true = (stated + between(0.002, 0.01) * random.standard_normal(count)).clip(*faces[[0, -1]])
    gains = 1 + between(0.003, 0.025) * random.standard_normal(count)
    offsets = size * between(0.002, 0.02) * random.standard_normal(count)
    share, memory = between(0.003, 0.03), random.uniform(0, 0.85)
    centre, width = random.uniform(0.3, 0.7), random.uniform(0.06, 0.15)

    t, experiments, about = np.linspace(0, 1, STEPS + 1), [], []
    far = random.choice(("insulated", "convective", "held", "driven"))
    biots = [random.choice((1e9, between(3, 30))), {"insulated": 0, "convective": 2}.get(far, 1e9)]
    for _ in range(2 if kind == "two runs" else 1):
        drive, name = signal(random, t)
        other = 0.5 * signal(random, t, ("waves", "weather"))[0] if far == "driven" else 0 * t
        ends, heat, inputs = [(biots[0], drive), (biots[1], other)], 0 * t, {}
        if among(("heater", "hidden heater")):
            heat, name = signal(random, t, ("waves", "square", "weather"))
            ends[0] = (biots[0], 0.3 * drive)
        if power and not hollow:
            ends, far = [(0, 0 * t), ends[0]], "centre"
        shape = lambda x: 3 * rate / width * np.exp(-(((x - centre) / width) ** 2))  # noqa: E731
        if "drifting room" in features:
            ambient = between(0.03, 0.15) * wander(random, t)
            shape, heat = np.ones_like, loss * ambient
            ends[1] = (biots[1], other + ambient * (far == "convective"))
        x, u = integrate(faces, power, diffusivity, flow, loss, ends, (shape, heat))
        logged = np.arange(0, STEPS + 1, STEPS // rows)
        clean = size * np.array([np.interp(true, x, row) for row in u[logged]])
        white = random.standard_normal((len(logged) + 50, count))
        noise = lfilter([(1 - memory**2) ** 0.5], [1, -memory], white, axis=0)[50:]
        readings = room + offsets + gains * clean + share * clean.std() * noise
        if "cold junction" in features:
            readings += between(0.02, 0.08) * clean.std() * wander(random, t)[logged, None]
        if "shared noise" in features:
            shared = lfilter([(1 - memory**2) ** 0.5], [1, -memory], random.normal(size=len(clean)))
            readings += between(0.5, 2) * share * clean.std() * shared[:, None]
        if "heater" in features:
            inputs = {"power": 5 * heat[logged]}
        experiments.append(
            Samples.of(*np.meshgrid(length * stated, duration * t[logged]), readings, inputs)
        )
        about.append(name)

    across = np.linspace(stated[0], stated[-1], 2001)
    terms = {"u_xx": np.mean(diffusivity(across) ** -0.5) ** -2 * length**2 / duration}
    if flow:
        terms["u_x"] = flow * length ** (1 + power) / duration
    if loss:
        terms |= {"u": -loss / duration, "1": loss * room / duration}
    return Rig(
        kind,
        experiments,
        terms,
        geometry,
        medium,
        "localised" if "hidden heater" in features else "none",
        f"{count} sensors, {len(logged)} rows, {share:.1%} noise, {' and '.join(about)}, {far}",
    )


def fin(seed):
    """A rod with a loss, whose only drive is an end that warms exponentially. Its field has
    nearly one shape, which many equations can make. Odd seeds have imperfect sensors.
    """
    random, t, flawed = np.random.default_rng(seed), np.linspace(0, 1, STEPS + 1), seed % 2
    between = partial(log_uniform, random)
    rate = between(0.5, 4)
    loss, drive = rate * between(1.5, 8), 1 - np.exp(-t / between(0.05, 0.4))
    ends = [(1e9, drive), (random.choice((0, 2, 1e9)), 0 * t)]
    faces, unheated = np.linspace(0, 1, CELLS + 1), (np.zeros_like, 0 * t)
    x, u = integrate(faces, 0, lambda x: rate + 0 * x, 0, loss, ends, unheated)

    count, logged = random.integers(5, 10), slice(0, None, STEPS // int(between(100, 500)))
    true = stated = np.linspace(0, random.choice((1, 0.9)), count)
    if flawed:
        true = (stated + between(0.002, 0.01) * random.standard_normal(count)).clip(0, 1)
    clean = 40 * np.array([np.interp(true, x, row) for row in u[logged]])
    memory, level = random.uniform(0, 0.8) if flawed else 0, between(0.002, 0.02) * clean.std()
    white = random.standard_normal(clean.shape)
    noise = level * lfilter([(1 - memory**2) ** 0.5], [1, -memory], white, axis=0)
    if flawed:
        clean *= 1 + between(0.003, 0.02) * random.standard_normal(count)
        clean += 0.2 * random.standard_normal(count)
    samples = Samples.of(*np.meshgrid(stated, t[logged]), 20 + clean + noise)
    kind = "imperfect sensors" if flawed else "exact sensors"
    return Rig(kind, [samples], {"u_xx": rate, "u": -loss, "1": 20 * loss})

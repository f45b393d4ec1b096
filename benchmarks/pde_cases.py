"""Known equations solved by finite differences, independently of svpen-pde, and published data."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import RectBivariateSpline
from scipy.sparse import diags, kron
from svpen_pde import read_samples


@dataclass(frozen=True)
class Case:
    terms: dict
    initial: object
    source: str = "none"
    forcing: object = lambda x, t: 0 * x
    lhs: str = "u_t"
    length: float = np.pi
    duration: float = 10.0
    left: dict = field(default_factory=lambda: {"u": 0.0})
    right: dict = field(default_factory=lambda: {"u_x": 0.0})


def half_sine(x):
    return np.sin(x / 2)


def two_modes(x):
    return np.sin(x / 2) + 0.8 * np.sin(3 * x / 2)


FIXED = {"u": 0.0}
PINNED = {"u": 0.0, "u_xx": 0.0}
HEAT = {"u_xx": 1.0}
CASES = {
    "paper": Case(HEAT, half_sine, "static", lambda x, t: np.sin(x / 2)),
    "static": Case(HEAT, half_sine, "static", lambda x, t: 2 * np.exp(-(((x - 1.2) / 0.6) ** 2))),
    "uniform": Case(
        HEAT, half_sine, "uniform", lambda x, t: np.sin(1.3 * t) + 0.5 * np.sin(0.6 * t) + 0 * x
    ),
    "localised": Case(
        HEAT,
        half_sine,
        "localised",
        lambda x, t: np.exp(-(((x - 2) / 0.6) ** 2)) * (1 - np.cos(1.5 * t)),
    ),
    "rank-one": Case(
        HEAT, half_sine, "rank-one", lambda x, t: 2 * (np.cos(1.5 * x) + 0.4) * np.sin(1.2 * t)
    ),
    "none": Case(HEAT, two_modes, duration=3.0),
    "moving": Case(
        HEAT, half_sine, "moving", lambda x, t: 2 * np.exp(-(((x - 1.6 - np.sin(t)) / 0.5) ** 2))
    ),
    "wave": Case(
        HEAT,
        lambda x: np.sin(x) + 0.4 * np.sin(3 * x),
        "rank-one",
        lambda x, t: 2 * np.sin(2 * x) * np.sin(2 * t),
        "u_tt",
        duration=6.0,
        right=FIXED,
    ),
    "damped wave": Case(
        {"u_xx": 4.0, "u_t": -0.3},
        lambda x: x**2 * (1 - x) * 5,
        lhs="u_tt",
        length=1.0,
        duration=5.0,
        right=FIXED,
    ),
    "beam": Case(
        {"u_xxxx": -0.02},
        lambda x: np.sin(np.pi * x) + 0.5 * np.sin(2 * np.pi * x) + 0.2 * np.sin(3 * np.pi * x),
        lhs="u_tt",
        length=1.0,
        duration=4.0,
        left=PINNED,
        right=PINNED,
    ),
    "advection": Case(
        {"u_xx": 0.05, "u_x": -0.6},
        lambda x: np.exp(-(((x - 0.6) / 0.25) ** 2)),
        length=2.0,
        duration=3.0,
    ),
    "fin": Case(
        {"u_xx": 1e-4, "u": -4e-3, "1": 0.08},
        lambda x: 20 + 60 * np.exp(-x / 0.04),
        length=0.3,
        duration=600.0,
        left={"u": 80.0},
    ),
    "warm ends": Case(
        {"u_xx": 0.3},
        lambda x: 300 + 5 * x + 4 * np.sin(np.pi * x),
        "uniform",
        lambda x, t: 6 * np.sin(2.5 * t) + 0 * x,
        length=2.0,
        duration=6.0,
        left={"u": 300.0},
        right={"u": 310.0},
    ),
    "fisher": Case(
        {"u_xx": 0.1, "u": 1.0, "u^2": -1.0},
        lambda x: 0.5 * np.exp(-(x**2)),
        length=5.0,
        duration=8.0,
        left={"u_x": 0.0},
    ),
    "burgers": Case({"u_xx": 0.15, "u*u_x": -1.0}, lambda x: np.sin(x), duration=4.0, right=FIXED),
}


def _with_ghosts(u, case, h):
    """u with one point beyond each end, set by a slope or else by odd reflection."""
    left = u[1] - 2 * h * case.left["u_x"] if "u_x" in case.left else 2 * u[0] - u[1]
    right = u[-2] + 2 * h * case.right["u_x"] if "u_x" in case.right else 2 * u[-1] - u[-2]
    return np.r_[left, u, right]


@cache
def solution(name):
    """The solution of a case as a function of x and t."""
    case = CASES[name]
    x, h = np.linspace(0, case.length, 81 if "u_xxxx" in case.terms else 301, retstep=True)
    t, n = np.linspace(0, case.duration, 401), len(x)
    free = np.r_["u" not in case.left, np.ones(n - 2), "u" not in case.right]

    def right_side(time, u):
        padded = _with_ghosts(u, case, h)
        u_x, u_xx = (padded[2:] - padded[:-2]) / (2 * h), np.diff(padded, 2) / h**2
        values = {"1": 1, "u": u, "u^2": u**2, "u^3": u**3, "u_x": u_x, "u*u_x": u * u_x}
        values |= {"u_xx": u_xx, "u_xxxx": np.r_[0, np.diff(u_xx, 2), 0] / h**2, "u_t": 0}
        return free * (sum(c * values[k] for k, c in case.terms.items()) + case.forcing(x, time))

    def second_order(time, y):
        return np.r_[y[n:], right_side(time, y[:n]) + case.terms.get("u_t", 0) * y[n:]]

    start = case.initial(x)
    start[0], start[-1] = case.left.get("u", start[0]), case.right.get("u", start[-1])
    band = diags([1.0] * 5, range(-2, 3), (n, n))
    if case.lhs == "u_tt":
        rate, start, band = second_order, np.r_[start, 0 * x], kron(np.ones((2, 2)), band)
    else:
        rate = right_side
    run = solve_ivp(
        rate, t[[0, -1]], start, "Radau", t, jac_sparsity=band, rtol=1e-6, atol=1e-7 * start.max()
    )
    return RectBivariateSpline(x, t, run.y[:n]).ev


def measure(name, layout, noise, seed=0):
    """x, t and u at `layout`: (sensors, times), or a number of scattered points."""
    case, random = CASES[name], np.random.default_rng(seed)
    if isinstance(layout, int):
        x, t = random.random((2, layout))
    else:
        x, t = (a.ravel() for a in np.meshgrid(*(np.linspace(0, 1, n) for n in layout)))
    x, t = x * case.length, t * case.duration
    u = solution(name)(x, t)
    return x, t, u + noise * u.std() * random.standard_normal(len(u))


def paper_samples(seed, noise=0.001):
    """The paper's heat case: 80 samples on the initial and boundary lines, and 120 inside."""
    random = np.random.default_rng(seed)
    x, t = random.random((2, 200))
    t[:30], x[30:55], x[55:80] = 0, 0, 1
    x, t = (np.pi * x).round(6), (10 * t).round(6)
    return x, t, (4 - 3 * np.exp(-t / 4)) * np.sin(x / 2) + noise * random.standard_normal(200)


BURGERS = {"u*u_x": -1.0, "u_xx": 0.1}
DENSE = {
    "Burgers": ("burgers", BURGERS),
    "KdV": ("kdv", {"u*u_x": -6.0, "u_xxx": -1.0}),
    "KS": ("kuramoto_sivishinky", {"u*u_x": -1.0, "u_xx": -1.0, "u_xxxx": -1.0}),
    "forced Burgers": ("Burgers_SineSource", BURGERS),
}


def dense_field(data, name, noise, seed=0):
    """x, t and u[x, t] of a published simulation, with noise added."""
    grid = read_samples(data / "pde" / "simulated" / f"{DENSE[name][0]}.mat").grid
    random = np.random.default_rng(seed)
    return grid.x, grid.t, grid.u.T + noise * grid.u.std() * random.standard_normal(grid.u.T.shape)


def real_log(data, name):
    """A published log, in metres and seconds; the soil's depths are in centimetres."""
    folder = data / "pde" / "real"
    if name.startswith("rod"):
        positions = np.array([3, 8, 13, 18, 23, 28, 33, 43]) / 1000
        return read_samples(
            folder / f"al_{name[4:6]}s.csv", sensors=["therm*"], positions=positions
        )
    if name == "streambed":
        return read_samples(folder / "streambed.csv")
    if name == "bar":
        path = folder / "Modulated Temperature Data Vertical Setup Jun 12th.csv"
        positions = [0.0502, 0.1, 0.1495, 0.2008, 0.2509]
        return read_samples(path, sensors=[2, 4, 6, 8, 10], positions=positions)
    if name.startswith("soil"):
        six = [f"T{depth}cm" for depth in (5, 30, 60, 100, 150, 225)]
        path = folder / "fargo_hourly_deep_soil_temperature.csv"
        return read_samples(path, sensors=six if "6" in name else None)
    beam = read_samples(
        folder / "velocity-clean-Al1-02-09.mat", x="0:0.1", t="0:0.004537", rows="x"
    )
    return beam.take(np.isin(beam.sensors[1], [2, 13, 27, 38, 55, 66, 81, 95]))

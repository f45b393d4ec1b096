"""Random rigs with a nonlinear term, solved by the method of lines, independently of svpen-pde."""

from functools import partial

import numpy as np
from pde_rigs import STEPS, Rig, log_uniform, signal
from scipy.integrate import solve_ivp
from scipy.signal import lfilter
from svpen_pde import Samples

KINDS = ("second order", "logistic", "Burgers", "conductivity", "conductivity + loss")
CELLS = 120


def field(terms, drive, closed, t):
    """By time and node, from rest at 0. The far end is insulated, or else held at 0."""
    size = dict.fromkeys(("u", "u^2", "u*u_x", "u*u_xx"), 0) | terms
    times = np.linspace(0, 1, len(drive))

    def rate(now, u):
        padded = np.r_[np.interp(now, times, drive), u, u[-2] if closed else 0]
        potential = size["u_xx"] * padded + size["u*u_xx"] * padded**2 / 2
        flow = size["u*u_x"] * (padded[2:] ** 2 - padded[:-2] ** 2) * CELLS / 4
        return np.diff(potential, 2) * CELLS**2 + flow + size["u"] * u + size["u^2"] * u**2

    options = {"lband": 1, "uband": 1, "max_step": 2e-3, "rtol": 1e-6, "atol": 1e-8}
    u = solve_ivp(rate, (0, 1), np.zeros(CELLS - (not closed)), "LSODA", t, **options).y.T
    return np.column_stack([np.interp(t, times, drive), u, *[0 * t] * (not closed)])


def nonlinear_rig(seed):
    """The kinds take turns. The drive runs from 0 to 1, and the sensors are those of `rig`."""
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    between = partial(log_uniform, random)
    rate, sign = between(1, 6), random.choice((-1, 1))
    strength, slope = rate * between(2, 8), rate * sign * between(0.2, 0.6)
    conductivity = {"u*u_xx": slope, "u_x^2": slope}
    terms = {"u_xx": rate} | {
        "second order": {"u^2": -strength},
        "logistic": {"u": strength, "u^2": -2 * strength},
        "Burgers": {"u*u_x": sign * strength},
        "conductivity": conductivity,
        "conductivity + loss": conductivity | {"u": -strength / 2},
    }[kind]
    drive, name = signal(random, np.linspace(0, 1, STEPS + 1))
    t, count = np.linspace(0, 1, int(between(150, 1200))), random.integers(5, 11)
    u = field(terms, (drive - drive.min()) / np.ptp(drive), random.random() < 0.5, t)

    stated = np.linspace(random.choice((0, 0.05)), random.choice((0.93, 0.85)), count)
    true = (stated + between(0.002, 0.01) * random.standard_normal(count)).clip(0, 1)
    clean = np.array([np.interp(true, np.linspace(0, 1, CELLS + 1), row) for row in u])
    share, memory = between(0.003, 0.03), random.uniform(0, 0.85)
    noise = lfilter([(1 - memory**2) ** 0.5], [1, -memory], random.normal(size=u.shape), axis=0)
    readings = clean * random.normal(1, between(0.003, 0.025), count)
    readings += random.normal(0, between(0.002, 0.02), count)
    readings += share * clean.std() * noise[:, :count]
    about = f"{count} sensors, {len(t)} rows, {share:.1%} noise, {name}"
    return Rig(kind, [Samples.of(*np.meshgrid(stated, t), readings)], terms, about=about)

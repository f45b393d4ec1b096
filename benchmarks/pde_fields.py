"""Dense 2-D, coupled and complex fields by spectral methods, and PySINDy's weak form on them."""

import time
from functools import cache

import numpy as np

DIFFUSION = {"u": {"u_xx": 0.05, "u_yy": 0.05}}
SPIRAL = {
    "u": {"u_xx": 0.1, "u_yy": 0.1, "u": 1, "u^3": -1, "u*v^2": -1, "u^2*v": 1, "v^3": 1},
    "v": {"v_xx": 0.1, "v_yy": 0.1, "v": 1, "v^3": -1, "u^2*v": -1, "u*v^2": -1, "u^3": -1},
}
SCHRODINGER = {"u": {"u_xx": 0.5j, "|u|^2*u": 1j}}
TRUE = {"2-D diffusion": DIFFUSION, "reaction-diffusion": SPIRAL, "Schrödinger": SCHRODINGER}
# The last one for u + i v, as PySINDy needs it.
SPLIT = {
    "u": {"v_xx": -0.5, "u^2*v": -1, "v^3": -1},
    "v": {"u_xx": 0.5, "u*v^2": 1, "u^3": 1},
}


def strang(u, symbol, local, t, substeps):
    """Half steps of the linear part in Fourier space, around exact steps of the local part."""
    step, frames = (t[1] - t[0]) / substeps, [u]
    half = np.exp(symbol * step / 2)
    for _ in t[1:]:
        for _ in range(substeps):
            u = np.fft.ifftn(half * np.fft.fftn(local(np.fft.ifftn(half * np.fft.fftn(u)), step)))
        frames.append(u)
    return np.array(frames)


def spiral_step(u, step):
    growth = 1 + abs(u) ** 2 * np.expm1(2 * step)
    return u * np.exp(step) * growth ** (-(1 + 1j) / 2)


@cache
def simulated(name):
    """The axes, and the fields by name with time first."""
    if name == "Schrödinger":
        x, t = np.linspace(-6, 6, 256, endpoint=False), np.linspace(0, np.pi / 2, 151)
        symbol = -0.5j * (2 * np.pi * np.fft.fftfreq(256, x[1] - x[0])) ** 2
        u = strang(
            2 / np.cosh(x) + 0j, symbol, lambda u, h: u * np.exp(1j * h * abs(u) ** 2), t, 20
        )
        return {"t": t, "x": x}, {"u": u}
    x = np.linspace(-5, 5, 64, endpoint=False) * (2 if name == "reaction-diffusion" else 0.4)
    (across, up), k = np.meshgrid(x, x, indexing="ij"), 2 * np.pi * np.fft.fftfreq(64, x[1] - x[0])
    squares = k[:, None] ** 2 + k**2
    if name == "2-D diffusion":
        t, bumps = np.linspace(0, 2, 41), np.random.default_rng(0).uniform(-1, 1, (6, 3))
        u = sum(h * np.exp(-((across - a) ** 2 + (up - b) ** 2) / 0.1) for a, b, h in bumps)
        return {"t": t, "x": x, "y": x}, {
            "u": strang(u, -0.05 * squares, lambda u, _: u, t, 1).real
        }
    t, place = np.linspace(0, 5, 51), across + 1j * up
    start = np.tanh(abs(place)) * np.exp(1j * (np.angle(place) - abs(place)))
    start = np.fft.ifft2(np.fft.fft2(start) * np.exp(-0.1 * squares))  # smooths the seam
    u = strang(start, -0.1 * squares, spiral_step, t, 5)
    return {"t": t, "x": x, "y": x}, {"u": u.real, "v": u.imag}


def measured(name, noise, seed=0):
    (axes, fields), random, noisy = simulated(name), np.random.default_rng(seed), {}
    for key, u in fields.items():
        real, imaginary = noise * u.std() * random.standard_normal((2, *u.shape))
        noisy[key] = u + ((real + 1j * imaginary) / 2**0.5 if np.iscomplexobj(u) else real)
    return axes, noisy


def field_error(found, true):
    """The mean relative error of the coefficients in percent, or infinity for wrong terms."""
    if any(found[name].keys() != terms.keys() for name, terms in true.items()):
        return np.inf
    return 100 * np.mean([abs(found[n][k] / v - 1) for n in true for k, v in true[n].items()])


def pysindy_field_error(name, axes, fields):
    """With the window and the threshold that the truth favours; and one fit's time."""
    import pysindy

    true = TRUE[name]
    if name == "Schrödinger":
        true, fields = SPLIT, {"u": fields["u"].real, "v": fields["u"].imag}
    points = [*list(axes.values())[1:], axes["t"]]
    grid = np.stack(np.meshgrid(*points, indexing="ij"), axis=-1)
    values = np.stack([np.moveaxis(u, 0, -1) for u in fields.values()], axis=-1)
    best, seconds = np.inf, []
    for fraction in (0.07, 0.14, 0.25):
        np.random.seed(0)  # PySINDy places its windows with the global generator
        start = time.process_time()
        library = pysindy.WeakPDELibrary(
            function_library=pysindy.PolynomialLibrary(3, include_bias=False),
            derivative_order=2,
            spatiotemporal_grid=grid,
            H_xt=[fraction * np.ptp(axis) for axis in points],
            K=300,
            include_interaction=False,
        )
        model = pysindy.SINDy(pysindy.STLSQ(0.05, alpha=1e-12), library)
        model.fit(values, t=axes["t"], feature_names=list(fields))
        seconds.append(time.process_time() - start)
        names = []
        for feature in model.get_feature_names():
            base, mark, order = feature.replace(" ", "*").partition("_")
            names.append(base + mark + order.replace("1", "x").replace("2", "y"))
        target = library.convert_u_dot_integral(values)
        for threshold in np.geomspace(0.003, 0.45, 12):
            rows = pysindy.STLSQ(threshold, alpha=1e-12).fit(model.optimizer.Theta_, target).coef_
            found = [{n: v for n, v in zip(names, row, strict=True) if v} for row in rows]
            best = min(best, field_error(dict(zip(fields, found, strict=True)), true))
    return best, np.median(seconds)

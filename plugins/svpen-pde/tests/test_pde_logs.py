"""Logs as loggers write them: with pauses, clipped channels, steps, and from several rooms."""

from itertools import product

import numpy as np
import pytest
from pde_nonlinear_rigs import nonlinear_rig
from pde_rigs import PAIRS, rig
from scipy.integrate import solve_ivp
from scipy.signal import lfilter
from svpen_pde import Samples, discover, predict
from svpen_pde._data.cleaning import cleaned
from svpen_pde._data.runs import unbroken_runs

X, T = np.linspace(0.05, 0.9, 7), np.linspace(0, 1, 450)
SLAB = {"geometry": "slab", "medium": "uniform", "source": "none"}  # which keeps a search short


def square(t):
    return 1.0 * (3.3 * t % 1 < 0.45)


def simulate(inlet=square, diffusivity=lambda u: 2, flow=0.0, reaction=lambda u: 0, cells=100):
    """From rest at 0, with the far end closed. By time and sensor."""
    x = np.linspace(0, 1, cells + 1)

    def rate(t, u):
        padded = np.r_[inlet(t), u, u[-2]]
        slope = (padded[2:] - padded[:-2]) * cells / 2
        return diffusivity(u) * np.diff(padded, 2) * cells**2 - flow * slope + reaction(u)

    options = {"lband": 1, "uband": 1, "max_step": T[1], "rtol": 1e-6, "atol": 1e-8}
    u = solve_ivp(rate, (0, 1), np.zeros(cells), "LSODA", T, **options).y
    return np.array([np.interp(X, x[1:], row) for row in u.T])


def logged(u, memory=0.0, gain=0.0, seed=0):
    random = np.random.default_rng(seed)
    noise = lfilter([(1 - memory**2) ** 0.5], [1, -memory], random.normal(size=u.shape), axis=0)
    return u * random.normal(1, gain, len(X)) + 0.006 * u.std() * noise


def assert_found(found, terms):
    assert (found.verdict, found.source, found.equation.medium) == ("accepted", "none", None)
    assert found.terms.keys() == terms.keys()
    for term, value in terms.items():
        assert abs(found.terms[term] - value) < 3 * found.uncertainty[term] + 0.01 * abs(value)


@pytest.fixture(scope="module")
def rod():
    return logged(simulate())


@pytest.mark.parametrize(
    "lost",
    [np.s_[125:150], np.s_[190:202], np.s_[110:210, 0], np.s_[260:, -1]],
    ids=["pause", "short pause", "driven end", "far end"],
)
def test_a_long_gap_is_no_source(rod, lost):
    u = rod.copy()
    u[lost] = np.nan
    found = discover(Samples.of(X, T, u))
    assert_found(found, {"u_xx": 2})
    assert not any("drift" in note for note in found.notes)


def test_only_gaps_that_cannot_be_bridged_split_a_log(rod):
    steady = np.random.default_rng(0).normal(X + T[:, None], 0.01)
    scattered = np.where(np.random.default_rng(0).random(rod.shape) < 0.05, np.nan, rod)
    uneven = np.unique(np.random.default_rng(0).integers(0, len(T), 300))
    assert len(unbroken_runs(Samples.of(X, T, scattered))) == 1
    assert len(unbroken_runs(Samples.of(X, T[uneven], steady[uneven]))) == 1
    for u, runs in ((steady, 1), (rod.copy(), 2)):
        u[200:230] = np.nan
        assert len(unbroken_runs(Samples.of(X, T, u))) == runs


@pytest.mark.parametrize("rows", [np.r_[:300, 300:450:6], np.r_[:300:6, 300:450]])
def test_a_change_of_rate_starts_a_new_run(rod, rows):
    samples = Samples.of(X, T[rows], rod[rows])
    assert [run.t[0] for run in unbroken_runs(samples)] == [0, T[300]]
    assert not cleaned(samples)[1]


def test_the_runs_of_a_log_share_their_room():
    u = 20 + 30 * logged(simulate(reaction=lambda u: -3 * u), gain=0.01)
    u[np.arange(len(T)) % 112 > 85] = np.nan
    found = discover(Samples.of(X, T, u), **SLAB)
    assert_found(found, {"u_xx": 2, "u": -3, "1": 60})
    assert found.ambient == pytest.approx([20], abs=0.5)


@pytest.mark.parametrize("resolution", [0.01, 0.25])
@pytest.mark.parametrize(
    "frozen",
    [
        np.s_[150:240, 2],
        np.s_[330:, -1],
        np.s_[150:240, 0],
        np.s_[160:200],
        np.s_[420:],
        np.s_[:, -1],
    ],
    ids=["inner", "far end", "driven end", "logger", "logger to the end", "dead end"],
)
def test_frozen_readings_are_found_however_coarse(rod, frozen, resolution):
    u = np.round((20 + 30 * rod) / resolution) * resolution
    u[frozen] = u[frozen][0]
    lost = np.zeros(u.shape, bool)
    lost[frozen] = True
    kept = cleaned(Samples.of(X, T, u))[0]
    dropped = np.ones(u.shape, bool)
    dropped[np.searchsorted(T, kept.t), np.searchsorted(X, kept.x)] = False
    assert (lost & ~dropped).sum() <= len(X) and (dropped & ~lost).sum() <= 2 * len(X)


@pytest.mark.parametrize("read", [np.r_[:450] // 3 * 3, np.r_[:450] - (np.r_[:450] % 10 == 9)])
def test_rows_that_only_repeat_the_last_reading_are_left_out(rod, read):
    u = np.column_stack([rod[:, :-1], np.random.default_rng(0).normal(0, 3e-4, len(T))]).round(3)
    kept = cleaned(Samples.of(X, T, u[read]))[0]
    assert np.array_equal(np.unique(kept.t), T[np.unique(read)])


def test_slow_sensors_beside_quick_ones_bring_no_source():
    u = logged(simulate(lambda t: np.sin(20 * t) + np.sin(47 * t)))
    u[np.arange(len(T)) % 6 > 0, :3] = np.nan
    assert_found(discover(Samples.of(X, T, u)), {"u_xx": 2})


def test_an_end_in_ice_is_no_dead_sensor():
    x, t = np.meshgrid(np.linspace(0, 1, 6), T)
    wave = np.sinh((2 + 2j) * (1 - x)) * np.exp(16j * t)
    u = np.random.default_rng(0).normal(wave.real, 0.01) * (x < 1)
    assert not cleaned(Samples.of(x, t, u))[1]


@pytest.mark.parametrize("seed", range(8))
def test_a_coarse_logger_loses_no_true_readings(seed):
    true = rig(seed).experiments[0]
    for step in true.u.std() * np.array([0.003, 0.02, 0.1]):
        notes = cleaned(Samples.of(true.x, true.t, np.round(true.u / step) * step))[1]
        assert not any("stuck" in note for note in notes)


@pytest.mark.parametrize("flaw", ["ceiling", "floor", "coarse ceiling", "stuck", "dead"])
def test_clipped_and_stuck_readings_are_gaps(rod, flaw):
    u = 20 + 30 * rod
    u = u.round(1) if flaw == "coarse ceiling" else u
    if flaw == "stuck":
        u[150:240, 2] = u[150, 2]
    elif flaw == "dead":
        u[:, 3] = 0
    else:
        u = np.maximum(u, 26) if flaw == "floor" else np.minimum(u, 41)
    found = discover(Samples.of(X, T, u))
    assert_found(found, {"u_xx": 2})
    assert any("stuck or clipped" in note for note in found.notes)


def test_readings_that_truly_repeat_are_kept():
    exact = simulate(lambda t: 1.0 * (t > 0.2), diffusivity=lambda u: 20)
    exact[:, 0] = T > 0.2
    for u in (exact, exact.round(4), logged(exact).round(1), logged(exact).clip(0)):
        assert not any("stuck" in note for note in cleaned(Samples.of(X, T, u))[1])


@pytest.mark.parametrize(
    ("reaction", "terms", "options"),
    [
        (lambda u: -6 * u**2, {"u^2": -6}, {}),
        (lambda u: -6 * u**2, {"u^2": -6}, SLAB | {"terms": "u_xx,u^2"}),
        (lambda u: -9 * u**3, {"u^3": -9}, SLAB),
        (lambda u: 8 * u * (1 - 2 * u), {"u": 8, "u^2": -16}, SLAB),
    ],
    ids=["square", "stated", "cube", "logistic"],
)
def test_a_reaction_behind_steps(reaction, terms, options):
    u = logged(simulate(reaction=reaction), gain=0.01)
    assert_found(discover(Samples.of(X, T, u), **options), terms | {"u_xx": 2})


def test_a_conductivity_that_varies_with_the_temperature():
    true = nonlinear_rig(13)
    given, slope = true.experiments[0], true.terms["u*u_xx"] / 50
    found = discover(samples := Samples.of(given.x, given.t, 293 + 50 * given.u), **SLAB)
    assert_found(found, {"u_xx": true.terms["u_xx"] - 293 * slope, "u*u_xx": slope, "u_x^2": slope})
    assert "The diffusivity varies with u" in found.notes[0]
    run = predict(found.equation, samples, [samples.sensors[0][2]], predictor="pde")
    assert np.std(run.u - run.measured) < 0.03 * samples.u.std()
    assert found.terms["u_xx"] < 0 and found.equation.transport  # so it is run live


def test_a_heat_capacity_that_varies_is_no_conductivity():
    u = logged(simulate(lambda t: np.sin(9 * t) ** 2, diffusivity=lambda u: 2 - 0.6 * u), gain=0.01)
    assert_found(discover(Samples.of(X, T, u), **SLAB), {"u_xx": 2, "u*u_xx": -0.6})


def test_a_faint_hidden_source_is_not_trusted():
    x, t = np.meshgrid(X, T)
    heated, wave = 0 * x, np.exp(-2 * x) * np.sin(16 * t - 2 * x)
    for k, omega in product(np.pi * np.arange(1, 20), range(30, 300, 23)):
        bump = np.sin(k / 2) * np.exp(-((0.05 * k) ** 2))  # of width 0.1, in the middle
        heated += (
            bump * np.sin(k * x) * (np.exp(1j * omega * (t + omega)) / (2 * k**2 + 1j * omega)).real
        )
    u = wave + 0.02 * wave.std() * heated / heated.std()
    samples = Samples.of(x, t, logged(u, memory=0.6, gain=0.01))
    found = discover(samples, **SLAB | {"terms": "u_xx", "source": "none,localised"})
    assert found.verdict == "ambiguous" and "hidden source explains only" in found.reason


def test_a_step_brings_no_nonlinear_term():
    true = rig(12118, PAIRS)
    found = discover(true.experiments, **SLAB)
    assert_found(found, true.terms)


def test_a_reaction_is_a_rival_even_if_it_is_no_candidate():
    u = logged(simulate(reaction=lambda u: -6 * u**2))
    found = discover(Samples.of(X, T, u), terms="u_xx,u", **SLAB)
    assert found.verdict == "ambiguous" and "u^2 is no candidate" in found.reason


@pytest.mark.parametrize("loss", [0, 2])
def test_a_tracer_pulse_past_imperfect_sensors(loss):
    u = simulate(
        lambda t: 1.0 * (0.05 < t < 0.2), lambda u: 0.09, 2, lambda u: -loss * u, cells=400
    )
    found = discover(Samples.of(X, T, logged(u, memory=0.6, gain=0.015)))
    assert_found(found, {"u_xx": 0.09, "u_x": -2} | ({"u": -loss} if loss else {}))


def test_each_experiment_has_its_own_room_in_any_order():
    u = 20 * simulate(reaction=lambda u: -5 * u)
    rooms = [Samples.of(X, T, room + logged(u, seed=room)) for room in (15, 24)]
    found, reverse = (discover(given, **SLAB) for given in (rooms, rooms[::-1]))
    assert_found(found, {"u_xx": 2, "u": -5, "1": 5 * 19.5})
    assert found.to_dict()["ambient"] == pytest.approx([15, 24], abs=0.2)
    assert reverse.ambient[::-1] == pytest.approx(found.ambient, abs=0.01)
    assert reverse.terms == pytest.approx(found.terms, rel=1e-3) and "levels are" in found.notes[0]


def test_a_foam_behind_a_wall_is_one_more_layer():
    x, u = np.linspace(0, 1, 8), 0.0
    for omega in 2 * np.pi * np.array([2, 5.5]):
        # Into a deep foam from x = 0.4 on, with 3 times the diffusivity and 1/50 of the capacity.
        wall, foam = np.sqrt(1j * omega / np.array([1, 3]))
        slope = 3 / 50 * foam / wall
        inside = np.cosh(wall * (0.4 - x)) + slope * np.sinh(wall * (0.4 - x))
        shape = np.where(x < 0.4, inside, np.exp(-foam * (x - 0.4))) / inside[0]
        u = u + np.outer(np.exp(1j * omega * T), shape).real
    samples = Samples.of(x, T, np.random.default_rng(0).normal(u, 0.004))
    medium = discover(samples, geometry="slab", medium="layers").equation.medium
    assert medium.diffusivity == pytest.approx([1, 3], rel=0.1)
    assert medium.capacity[1] == pytest.approx(1 / 50, rel=0.5)

from dataclasses import replace

import numpy as np
import pytest
from pde_cases import CASES, measure, real_log
from pde_rigs import CELLS, DISTURBED, PAIRS, STEPS, fin, integrate, rig
from scipy.signal import lfilter
from scipy.special import j0, j1, jn_zeros
from svpen_pde import Equation, Samples, discover, predict, read_samples

from svpen_core import InputError

PLAIN = {"geometry": "slab", "medium": "uniform", "source": "none", "lhs": "u_t"}


def rod(errors=0, gains=1, omegas=(0.7, 2.3), noise=0.005):
    x, t = np.meshgrid(np.linspace(0, 1, 6), np.linspace(0, 15, 151))
    depths = [(x + errors) * np.sqrt(omega / 0.2) for omega in omegas]
    u = sum(np.exp(-d) * np.sin(omega * t - d) for omega, d in zip(omegas, depths, strict=True))
    return x, t, np.random.default_rng(0).normal(20 + gains * u, noise)


def assert_diffusion(found, value=0.1):
    assert (found.verdict, list(found.terms)) == ("accepted", ["u_xx"])
    assert abs(found.terms["u_xx"] - value) < 3 * found.uncertainty["u_xx"] < 0.2 * value


def test_sensors_a_little_off():
    errors, gains = np.array([0, 0.01, -0.008, 0.006, -0.01, 0]), np.array([1, 1.03, 0.98, 1, 1, 1])
    assert_diffusion(found := discover(Samples.of(*rod(errors, gains))))
    assert found.sensors[1]["position"] - found.sensors[2]["position"] == pytest.approx(
        -0.182, abs=0.005
    )
    assert found.sensors[1]["gain"] / found.sensors[2]["gain"] == pytest.approx(1.05, abs=0.02)
    assert "and the prior the winner by" in str(found)


def test_exact_sensors_lose_no_accuracy_to_errors_that_they_might_have():
    found = discover(Samples.of(*measure("none", (6, 101), 0.01)))
    assert (found.verdict, found.terms) == ("accepted", {"u_xx": pytest.approx(1, abs=0.002)})


@pytest.mark.parametrize("seed", [9, 11])
def test_a_static_source_does_not_make_exact_sensors_seem_off(seed):
    found = discover(Samples.of(*measure("static", (6, 101), 0.01, seed)))
    assert (found.source, found.terms) == ("static", {"u_xx": pytest.approx(1, abs=0.01)})


def test_a_stated_tolerance_covers_a_stretch_that_no_fit_can_see():
    samples = Samples.of(*rod(np.linspace(-0.02, 0.02, 6)))
    assert_diffusion(discover(samples, position_error="2 %", **PLAIN))


def test_a_quenched_cylinder_in_either_unit_and_its_centre():
    r, t = np.meshgrid(np.linspace(0, 0.8, 6), np.linspace(0.1, 5, 100))
    u = sum(120 / z / j1(z) * np.exp(-0.1 * z * z * t) * j0(z * r) for z in jn_zeros(0, 60))
    u = np.random.default_rng(0).normal(u + 293.15, 0.01 * u.std())
    assert_diffusion(found := discover(samples := Samples.of(r, t, u), terms="u_xx"))
    assert found.geometry == "cylinder" and found.equation.ends["left"].x == 0
    assert predict(found.equation, samples, [0]).checks[0]["rmse"] < 2 * found.noise


def test_a_step_without_noise():
    x, t = np.meshgrid(np.linspace(0, 1, 6), np.linspace(0, 15, 151))
    modes = np.pi * (np.arange(400) + 0.5)
    rest = sum(2 / m * np.sin(m * x) * np.exp(-0.1 * m * m * t) for m in modes)
    assert_diffusion(discover(Samples.of(x, t, 20 + 10 * (t > 0) * (1 - rest)), **PLAIN))


@pytest.mark.parametrize("seed", [5, 9, 17], ids=["layers", "two runs", "heater"])
def test_rigs_of_an_independent_solver(seed, tmp_path):
    true = rig(seed)
    found = discover(true.experiments)
    assert found.verdict == "accepted" and true.is_found(found)
    assert abs(found.terms["u_xx"] - true.terms["u_xx"]) < 3 * found.uncertainty["u_xx"]
    assert found.equation.inputs.keys() == true.experiments[0].inputs.keys()
    found.equation.save(tmp_path / "model.json")
    assert Equation.load(tmp_path) == found.equation


def test_gains_do_not_stand_in_for_a_loss_beside_a_flow():
    true = rig(8118, PAIRS)
    found = discover(true.experiments, **PLAIN)
    assert (found.verdict, found.terms) == ("accepted", pytest.approx(true.terms, rel=0.1))
    assert [row["gain"] for row in found.sensors] == pytest.approx([1] * 7, abs=0.02)


def test_error_bars_cover_another_end_that_fits_as_well():
    true = rig(9117, PAIRS)
    found = discover(true.experiments)
    assert abs(found.terms["u"] - true.terms["u"]) < 3 * found.uncertainty["u"]


@pytest.mark.parametrize(
    ("seed", "note"),
    [(8007, "ambient level wanders"), (8002, "drift together"), (8009, "share a further noise")],
)
def test_a_disturbance_is_no_part_of_the_equation(seed, note):
    true = rig(seed, DISTURBED)
    found = discover(true.experiments)
    assert found.verdict == "accepted" and true.is_found(found) and note in found.notes[0]
    for term, value in true.terms.items():
        assert abs(found.terms[term] - value) < 2 * found.uncertainty[term]
    assert found.candidates[0]["terms"] == found.terms
    assert all(value for row in found.candidates for value in row["terms"].values())


def warmed_fin(loss, ambient, tip):
    """A square wave of 30 K at the base, in a room that warms by `ambient` K."""
    t = np.linspace(0, 1, STEPS + 1)
    ends, faces = (
        [(1e9, 30.0 * ((2.2 * t + 0.9) % 1 < 0.5)), (tip, ambient * t)],
        np.linspace(0, 1, CELLS + 1),
    )
    heat = np.ones_like, loss * ambient * t
    x, u = integrate(faces, 0, lambda x: 3.6 + 0 * x, 0, loss, ends, heat)
    stated = np.linspace(0, 1, 8)
    clean = np.array([np.interp(stated, x, row) for row in u[::8]])
    noisy = np.random.default_rng(0).normal(21 + clean, 0.1)
    return Samples.of(*np.meshgrid(stated, t[::8]), noisy)


def test_a_room_that_warms_the_tip_too_is_no_drift_of_the_logger():
    found = discover(warmed_fin(7, ambient=2, tip=2), **PLAIN)
    assert abs(found.terms["u"] + 7) < 2 * found.uncertainty["u"]
    assert len(found.notes) == 1 and "ambient level wanders" in found.notes[0]


def test_a_large_uniform_source_is_named_and_the_logger_is_suspected():
    options = PLAIN | {"source": "none,uniform", "terms": "u_xx"}
    found = discover(Samples.of(*measure("uniform", (6, 101), 0.01)), **options)
    assert found.source == "uniform" and "cold junction" in found.notes[-1]


def test_a_strong_radial_flow_is_no_loss_in_a_sphere():
    true = rig(10112, PAIRS)
    found = discover(true.experiments, medium="uniform", source="none")
    assert found.verdict == "accepted" and true.is_found(found)


def test_a_far_end_brings_no_static_source():
    true = fin(10039)
    found = discover(true.experiments, **PLAIN | {"source": "none,static"})
    assert found.verdict == "accepted" and true.is_found(found)


def test_a_measured_heater_is_no_hidden_source():
    true = rig(8027)
    found = discover(true.experiments, geometry="slab", medium="uniform")
    assert found.verdict == "accepted" and true.is_found(found)


def test_a_uniform_heater_does_not_hide_the_ambient_level():
    x, t = np.linspace(0, 1, 6), np.arange(300) * 0.05
    power, modes = 1.0 * (t % 5 < 2), np.pi * np.arange(1, 200, 2)
    u = 21.0
    for mode, rate in zip(modes, 0.1 * modes**2 + 0.5, strict=True):
        decay = np.exp(-rate * t[1])
        size = lfilter([0, 80 / mode * (1 - decay) / rate], [1, -decay], power)
        u = u + np.outer(size, np.sin(mode * x))
    u = np.random.default_rng(0).normal(u, 0.02)
    found = discover(Samples.of(x, t, u, inputs={"power": power}), **PLAIN)
    assert -found.terms["1"] / found.terms["u"] == pytest.approx(21, abs=1)


def test_a_loss_beside_layers_is_no_uniform_source():
    true = rig(8106, PAIRS)
    found = discover(true.experiments, geometry="slab")
    assert found.verdict == "accepted" and true.is_found(found)


@pytest.mark.parametrize("seed", [7, 15, 41], ids=["rank-one source", "uniform source", "far ends"])
def test_nothing_mimics_a_fin_with_an_exponential_end(seed):
    true = fin(seed)
    found = discover(true.experiments)
    assert true.is_found(found)
    assert abs(found.terms["u_xx"] - true.terms["u_xx"]) < 3 * found.uncertainty["u_xx"]


@pytest.mark.parametrize("seed", [10, 17], ids=["flow", "graded medium"])
def test_a_loss_that_fits_as_well_is_not_ruled_out(seed):
    true = fin(seed)
    found = discover(true.experiments, source="none")
    offered = [found.terms, *(other["terms"] for other in found.equivalents)]
    assert true.terms.keys() in [terms.keys() for terms in offered]
    assert true.is_found(found) or found.verdict == "ambiguous"


def test_a_search_that_runs_out_of_work_says_so(monkeypatch):
    samples = Samples.of(*measure("none", 400, 0.01))
    monkeypatch.setattr("svpen_pde._selection.search._MAX_WORK", 1e5)
    found = discover(samples)
    assert found.verdict == "ambiguous" and "cut short" in found.reason


def test_a_static_source_under_correlated_noise_is_no_slow_diffusion():
    case = CASES["static"]
    x, t, u = (a.reshape(101, 6) for a in measure("static", (6, 101), 0))
    white = np.random.default_rng(0).standard_normal((131, 6))
    u = u + 0.05 * u.std() * lfilter([0.7], [1, -0.7], white, axis=0)[30:]
    options = PLAIN | {"source": "none,static"}
    assert_diffusion(discover(Samples.of(x, t, u), left=case.left, right=case.right, **options), 1)


@pytest.mark.parametrize("seed", [1, 22], ids=["sphere with loss", "radial flow"])
def test_two_features_together(seed):
    true = rig(seed, PAIRS)
    found = discover(samples := true.experiments[0], source="none")
    assert found.verdict == "accepted" and true.is_found(found)
    for term, value in true.terms.items():
        assert abs(found.terms[term] - value) < 3 * found.uncertainty[term]
    assert ("u_x / r" in str(found.equation)) == ("u_x" in true.terms)
    run = predict(found.equation, samples, [samples.sensors[0][2]], predictor="pde")
    assert np.std(run.u - run.measured) < 0.05 * samples.u.std()


@pytest.mark.parametrize(
    ("name", "terms", "source"), [("burgers", "u,u*u_x,u_xx", "none"), ("fin", None, "none,static")]
)
def test_neither_the_initial_state_nor_offsets_stand_in_for_a_term(name, terms, source):
    case, options = CASES[name], PLAIN | {"terms": terms, "source": source}
    samples = Samples.of(*measure(name, (6, 101), 0.01))
    found = discover(samples, left=case.left, right=case.right, **options)
    assert (found.verdict, found.terms) == ("accepted", pytest.approx(case.terms, rel=0.03))


@pytest.mark.parametrize(("name", "seed"), [("static", 1), ("localised", 5)])
def test_a_rig_with_another_diffusivity_is_a_rival(name, seed):
    case, options = CASES[name], PLAIN | {"source": f"{name},uniform", "terms": "u_xx"}
    samples = Samples.of(*measure(name, (6, 101), 0.1, seed))
    found = discover(samples, left=case.left, right=case.right, **options)
    assert (found.source, found.terms["u_xx"]) == (name, pytest.approx(1, abs=0.1))


def test_a_rig_that_leaves_its_diffusivity_open_does_not_end_the_search():
    found = discover(Samples.of(*measure("localised", (6, 101), 0.1)))
    assert (found.source, list(found.terms)) == ("localised", ["u_xx"])


def test_a_lagging_end_sensor_is_not_taken_for_a_source():
    x, t, u = rod()
    waves = (np.exp(1j * omega * t[:, 0]) / (1 + 0.3j * omega) for omega in (0.7, 2.3))
    u[:, 0] = np.random.default_rng(1).normal(20 + sum(waves).imag, 0.005)
    found = discover(Samples.of(x, t, u), **PLAIN | {"source": "localised", "terms": "u_xx"})
    assert found.verdict == "ambiguous" and "Only the sensor at 0 shows" in found.reason


def test_a_core_noise_model_and_a_stated_noise():
    x, t, u = rod(noise=0)
    samples = Samples.of(x, t, u + 0.003 * np.random.default_rng(0).standard_t(2, u.shape))
    assert_diffusion(discover(samples, noise="student", **PLAIN))
    found = discover(Samples.of(*rod(noise=0.02)), noise=0.005, **PLAIN)
    assert found.verdict != "accepted" and found.noise == pytest.approx(0.005)


def test_a_real_streambed_is_approximate(data_dir):
    found = discover(real_log(data_dir, "streambed"), source="none")
    assert (found.verdict, found.terms) == ("approximate", {"u_xx": pytest.approx(9.6e-7, rel=0.2)})
    assert 0.005 < found.unexplained < 0.03 and "holds to within" in found.reason


def test_cells_get_no_law_that_blows_up(data_dir):
    samples = read_samples(data_dir / "pde/real/data_c.mat")
    found = discover(samples, terms="u,u^2,u_xx,u*u_xx", lhs="u_t", source="none")
    assert found.terms.get("u^2", 0) <= 0
    for u in np.quantile(samples.u, (0.02, 0.98)):
        assert found.terms.get("u_xx", 0) + u * found.terms.get("u*u_xx", 0) >= 0


def test_refusals():
    samples = Samples.of(*rod())
    for given, options, message in [
        (samples, {"geometry": "cone"}, "cylinder"),
        (samples, {"position_error": -1}, "cannot be"),
        (samples, {"position_error": "2 mm"}, "no unit"),
        (samples, {"noise": [1, 2]}, "6 sensors"),
        ([samples, replace(samples, units={"u": "K"})], {}, "units"),
        (samples, {"method": "cpinn", "geometry": "sphere"}, "cpinn does not serve geometry"),
        (samples, {"method": "cpinn", "medium": "layers"}, "cpinn does not serve medium"),
        (samples, {"method": "cpinn", "noise": 0.1}, "cpinn does not serve noise"),
        ([samples, samples], {"method": "cpinn"}, "cpinn does not serve several experiments"),
    ]:
        with pytest.raises(InputError, match=message):
            discover(given, **options)
    with pytest.raises(ValueError, match="positive u_xx"):
        Equation(lhs="u_tt", terms={"u_xx": 1}, geometry="sphere")

from functools import cache

import numpy as np
import pytest
from pde_cases import CASES, DENSE, dense_field, measure, paper_samples
from svpen_pde import Cpinn, Samples, discover

from svpen_core import InputError

PAPER = {"terms": "u_x,u_xx,u_xt", "lhs": "u_t", "left": "u=0", "right": "u_x=0"}


def discover_case(name, samples, **options):
    case = CASES[name]
    return discover(Samples.of(*samples), left=case.left, right=case.right, **options)


def assert_found(found, name):
    case = CASES[name]
    assert (found.lhs, found.terms.keys(), found.source) == (
        case.lhs,
        case.terms.keys(),
        case.source,
    )
    for term, value in case.terms.items():
        assert abs(found.terms[term] - value) < 4 * found.uncertainty[term] + 0.003 * abs(value)
        assert found.uncertainty[term] < 0.03 * abs(value)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("static", (6, 51)),
        ("warm ends", 400),
        ("localised", (6, 51)),
        ("wave", 400),
        ("advection", (6, 101)),
        ("fisher", 400),
    ],
)
def test_finds_the_equation_and_its_source(name, layout):
    found = discover_case(name, measure(name, layout, 0.01))
    assert_found(found, name)
    assert found.verdict == "accepted"
    x, t = np.meshgrid(found.forcing.x[30:-30], found.forcing.t[20:-20])
    true = CASES[name].forcing(x, t)
    assert np.std(found.forcing.u[20:-20, 30:-30] - true) <= 0.15 * np.std(true)


def test_the_papers_case_is_accepted_until_u_is_a_candidate():
    samples = Samples.of(*paper_samples(1))
    found = discover(samples, **PAPER)
    assert_found(found, "paper")
    assert found.verdict == "accepted"
    tied = discover(samples, **PAPER | {"terms": "u,u_x,u_xx,u_xt"})
    assert (tied.verdict, list(tied.terms)) == ("ambiguous", ["u_xx"])
    assert {"u": pytest.approx(-0.25, 0.01)} in [row["terms"] for row in tied.equivalents]


def test_cpinn_chooses_by_aic():
    options = PAPER | {"terms": "u_x,u_xx", "source": "static"}
    method = Cpinn(iterations=50, points=200)
    found = discover(Samples.of(*paper_samples(1)), method=method, **options)
    assert (found.verdict, found.terms) == ("accepted", {"u_xx": pytest.approx(1, 0.05)})
    scores = [row["aic"] for row in found.candidates]
    assert len(scores) > 1 and scores == sorted(scores)


def test_a_moving_source_is_rejected():
    assert discover_case("moving", measure("moving", (6, 41), 0.05)).verdict == "rejected"


def test_a_single_forced_mode_is_not_accepted():
    x, t = np.meshgrid(np.linspace(0, np.pi, 8), np.linspace(0, 6, 61))
    u = np.sin(2 * x) * (np.sin(2 * t) - 2 * t * np.cos(2 * t)) / 8
    found = discover(Samples.of(x, t, u), terms="u_xx", lhs="u_tt", left="u=0", right="u=0")
    assert found.verdict == "ambiguous" and "source could take the place" in found.reason


def test_one_frequency_does_not_hide_diffusion():
    """A single thermal wave also obeys u_tt = -9 u, and u_t = -3 u - 0.77 u_x.

    Those fit any such wave. Only diffusion predicts that it fades by one e-fold for each radian.
    """
    x, t = np.meshgrid(np.linspace(0, 0.5, 6), np.linspace(0, 8, 80))
    u = np.exp(-(15**0.5) * x) * np.cos(3 * t - 15**0.5 * x)
    u += np.random.default_rng(0).normal(0, 0.005, u.shape)
    found = discover(Samples.of(x, t, u), terms="u,u_x,u_xx", source="none")
    assert (found.verdict, found.terms) == ("accepted", {"u_xx": pytest.approx(0.1, 0.02)})


def test_noise_is_rejected():
    x, t, u = np.random.default_rng(0).random((3, 150))
    assert discover(Samples.of(x, t, u), terms="u,u_xx", lhs="u_t").verdict == "rejected"


@cache
def burgers_in_units(factors):
    samples = map(np.multiply, measure("burgers", 300, 0.01), factors)
    return discover_case("burgers", samples, lhs="u_t", source="none")


@pytest.mark.parametrize("factors", [(1e6, 1, 1), (1, 1e-6, 1), (1e-6, 1e6, 1e6)])
def test_units_change_no_structure(factors):
    plain, scaled = burgers_in_units((1, 1, 1)), burgers_in_units(factors)
    assert_found(plain, "burgers")
    x, t, u = factors
    expected = {"u_xx": plain.terms["u_xx"] * x**2 / t, "u*u_x": plain.terms["u*u_x"] * x / t / u}
    assert scaled.terms == pytest.approx(expected, rel=1e-3, abs=0)


def test_offsets_spikes_gaps_and_timestamps():
    x, t, u = measure("uniform", (6, 101), 0.01)
    random = np.random.default_rng(0)
    offsets = 0.05 * u.std() * random.standard_normal(6)
    u = u + np.tile(offsets, 101)
    u[[50, 201, 399]] += 3 * u.std()
    u[random.choice(606, 30)] = np.nan
    found = discover_case("uniform", (x, t + 1.7e9, u), lhs="u_t")
    assert_found(found, "uniform")
    assert "spikes" in found.notes[0] and found.offsets[0] == pytest.approx(offsets[0], abs=0.003)


def test_conditions_that_the_sensors_contradict_are_dropped():
    x, t, u = measure("none", (8, 61), 0.01)
    inner = [values[(x > 0) & (x < 3)] for values in (x, t, u)]
    found = discover_case("none", inner, lhs="u_t", source="none")
    assert_found(found, "none")
    assert "not used" in found.notes[0] and not found.equation.left
    found = discover_case("none", inner, lhs="u_t", source="none", domain=(0, np.pi))
    assert_found(found, "none")
    assert found.equation.left == {"u": 0}


def test_a_free_source_gives_only_the_field():
    found = discover(Samples.of(*measure("moving", (6, 41), 0.01)), source="free")
    assert (found.verdict, found.terms, list(found.plot())) == ("ambiguous", {}, ["Field"])


def test_a_dense_field_of_solitons():
    """Hirota's two-soliton solution of u_t = -6 u u_x - u_xxx."""
    x, t = np.linspace(-8, 8, 400)[:, None], np.linspace(-0.4, 0.4, 300)
    top = 3 + 4 * np.cosh(2 * x - 8 * t) + np.cosh(4 * x - 64 * t)
    u = 12 * top / (3 * np.cosh(x - 28 * t) + np.cosh(3 * x - 36 * t)) ** 2
    u += np.random.default_rng(0).normal(0, 0.05 * u.std(), u.shape)
    found = discover(Samples.of(x, t, u))
    assert found.verdict == "accepted"
    assert found.terms == pytest.approx({"u*u_x": -6, "u_xxx": -1}, rel=0.005)


@pytest.mark.parametrize("name", ["static", "uniform", "localised", "rank-one"])
def test_the_weak_form_tells_the_source_classes_apart(name, monkeypatch):
    monkeypatch.setattr("svpen_pde._discovery.discover.suits_forward_fits", lambda *_: False)
    found = discover(Samples.of(*measure(name, (128, 151), 0.01)))
    assert_found(found, name)
    assert found.verdict == "accepted"


@pytest.mark.parametrize("name", DENSE)
def test_published_simulations(data_dir, name):
    found = discover(Samples.of(*dense_field(data_dir, name, 0.1)))
    assert found.terms == pytest.approx(DENSE[name][1], rel=0.03)
    assert found.verdict == "accepted"
    assert found.source == ("rank-one" if "forced" in name else "none")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": "u_y"}, "not a term"),
        ({"terms": "u_xt"}, "no well-posed"),
        ({"left": "u=1,5"}, "decimal point"),
        ({"left": "u=0,u=1"}, "two different"),
        ({"source": "moving"}, "rank-one"),
        ({"method": "sindy"}, "cpinn"),
        ({"domain": (1, 2)}, "enclose"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        discover(Samples.of(*paper_samples(0)), **options)


def test_samples_that_cannot_show_an_equation():
    x, t, u = paper_samples(0)
    for samples, message in [
        ((x[-20:], t[-20:], u[-20:]), "Too few"),
        ((x > 1, t, u), "Too few"),
        ((x, t, 0 * u + 3), "constant"),
        ((t, t, u), "one line"),
    ]:
        with pytest.raises(InputError, match=message):
            discover(Samples.of(*samples))

"""Quantities, axes, layers, slits and baselines, against closed forms and known truths."""

from functools import partial

import numpy as np
import pytest
from scipy import constants

from svpen_core import InputError, Inverter, Problem, solve

AXIS = np.linspace(2140, 2160, 801)
BOX = {"temperature": (400, 2000), "mole_fraction": (0.001, 0.1)}


def planck(wavenumber, kelvin):
    """In mW/(cm2 sr cm-1)."""
    per_metre, h, c = 100 * wavenumber, constants.h, constants.c
    return 20 * h * c**2 * per_metre**3 / np.expm1(h * c * per_metre / (constants.k * kelvin))


def test_quantities_follow_from_the_optical_depth(spectrum):
    depth = spectrum()
    close = {"abs": 2e-4}
    assert spectrum(quantity="transmittance", unit="%") / 100 == pytest.approx(
        np.exp(-depth), **close
    )
    assert spectrum(quantity="absorptivity") == pytest.approx(1 - np.exp(-depth), **close)
    assert spectrum(quantity="absorbance10") == pytest.approx(depth / np.log(10))
    assert spectrum(quantity="coefficient", unit="1/m") == pytest.approx(depth * 10)
    times = spectrum(parameters={"offset": 1e-3}, quantity="ringdown", unit="us")
    assert 1 / (29979.2458 * times) == pytest.approx(depth / 10 + 1e-3)


def test_a_zero_level_in_one_state_leaves_the_black_lines_of_another(problem):
    state = {"temperature": 800, "pressure": 1, "mole_fraction": 0.5, "path_length": 1000}
    model = problem(parameters=state).model
    without, with_level = model.simulate(**state, zero_level=np.array([0, 0.01]))
    assert without.max() > 1000 and without == pytest.approx(model.simulate(**state))
    assert with_level.max() == pytest.approx(np.log(101))


def test_emission_lies_between_nothing_and_planck(spectrum):
    thick = {"mole_fraction": 1, "pressure": 10, "path_length": "1 km"}
    assert spectrum(parameters=thick, use="emission") == pytest.approx(planck(AXIS, 800), rel=1e-6)
    assert not spectrum(parameters={"mole_fraction": 0}, use="emission").any()
    per_nm = spectrum(1e7 / AXIS, thick, "nm", "W/m2/sr/nm", use="emission")
    assert per_nm == pytest.approx(planck(AXIS, 800) * 10 * AXIS**2 / 1e7, rel=1e-6)


def test_a_cold_layer_absorbs_what_the_hot_gas_emits(spectrum):
    cold = {"temperature": 300, "pressure": 1, "mole_fraction": 0.002, "path_length": 30}
    room = {f"room_{name}": value for name, value in cold.items()}
    passed = spectrum(parameters=cold, quantity="transmittance", exact="all")
    emitted = partial(spectrum, use="emission", exact="all")
    expected = emitted() * passed + emitted(parameters=cold)
    assert emitted(parameters=room, layers="room") == pytest.approx(expected)


def test_each_layer_is_drawn(problem, spectrum):
    room = {"room_temperature": 300, "room_pressure": 1, "room_mole_fraction": 1e-3}
    room["room_path_length"] = 10
    result = solve(problem(None, BOX | room, layers="room"), spectrum(None, room, layers="room"))
    hot, cold = result.plot()["Optical depth of each gas"].axes
    assert hot.lines[0].get_ydata() == pytest.approx(spectrum(), abs=1e-3)
    assert cold.get_ylabel() == "room CO"


def test_species_add(spectrum, record, tmp_path):
    (file := tmp_path / "n2o.par").write_text(record(2150, molecule=4))
    fractions = {"mole_fraction": None, "mole_fraction_CO": 0.01, "mole_fraction_N2O": "200 ppm"}
    both = spectrum(parameters=fractions, molecule=["co", "N2O"], lines=[file, "builtin"])
    alone = spectrum(parameters={"mole_fraction": 2e-4}, molecule="N2O", lines=file)
    assert alone.max() > 0.001
    assert both == pytest.approx(spectrum() + alone)
    with pytest.raises(InputError, match="more than 1"):
        spectrum(
            None,
            fractions | {"mole_fraction_CO": 1},
            molecule=["CO", "N2O"],
            lines=[file, "builtin"],
        )


@pytest.mark.parametrize(
    ("unit", "axis"),
    [("nm", 1e7 / AXIS), ("µm", 1e4 / AXIS), ("THz", AXIS * 0.0299792458), ("1/m", AXIS * 100)],
)
def test_axis_units(spectrum, unit, axis):
    assert spectrum(axis, axis_unit=unit) == pytest.approx(spectrum(), abs=1e-4)


def test_air_wavelengths(spectrum):
    in_air = 1e7 / AXIS / 1.00027272  # the index of standard air at 4.65 um
    assert spectrum(in_air, axis_unit="nm", medium="air") == pytest.approx(spectrum(), abs=2e-3)
    assert spectrum(in_air, axis_unit="nm, air") == pytest.approx(spectrum(), abs=2e-3)


def test_order_and_repeats_of_the_axis_do_not_matter(spectrum):
    picks = np.random.default_rng(0).choice(len(AXIS), 1500)
    assert spectrum(AXIS[picks]) == pytest.approx(spectrum()[picks], abs=1e-4)


@pytest.mark.parametrize(
    ("shape", "response", "tolerance"),
    [
        ("gaussian", lambda u: 0.5 ** (2 * u) ** 2, 1e-4),
        ("triangular", lambda u: np.maximum(1 - abs(u), 0), 3e-4),
        ("sinc", lambda u: np.sinc(u * 1.206709), 4e-3),
        ("file", lambda u: np.interp(u, [-0.8, -0.2, 0.2, 0.8], [0, 1, 1, 0]), 3e-4),
    ],
)
def test_slits_match_a_direct_convolution(spectrum, tmp_path, shape, response, tolerance):
    fine, axis = np.arange(2050, 2250, 0.005), np.linspace(2160, 2140, 60)
    weights = response((axis[:, None] - 0.1 - fine) / 0.5)
    expected = weights @ spectrum(fine, quantity="absorptivity", exact="all") / weights.sum(1)
    slit, state = shape, {"shift": 0.1, "slit_width": 0.5}
    if shape == "file":
        (file := tmp_path / "slit.csv").write_text("99.6,0\n99.9,7\n100.1,7\n100.4,0\n")
        slit, state = {"file": file}, {"shift": 0.1}
    found = spectrum(axis, state, quantity="absorptivity", slit=slit, exact="all")
    assert abs(found - expected).max() < tolerance * expected.max()


def recovered(result):
    assert result.verdict == "accepted", result.reason
    for name, truth in (("temperature", 800), ("mole_fraction", 0.01)):
        assert abs(result.state[name] - truth) < 4 * result.uncertainty[name] < 0.2 * truth


def noisy(values, noise):
    return values + np.random.default_rng(1).normal(0, noise, np.shape(values))


def test_raw_intensity_with_black_lines_and_an_unknown_source(problem, spectrum):
    axis, path = np.linspace(2100, 2200, 8000), {"path_length": 200}
    source = 50 + 10 * np.sin(axis / 7)
    light = noisy(source * spectrum(axis, path, quantity="transmittance"), 0.05)
    assert light.min() < 0
    recovered(
        solve(problem(axis, BOX | path, quantity="intensity", options={"noise": 0.05}), light)
    )
    with pytest.raises(InputError, match="black"):
        solve(problem(axis, BOX | path, quantity="intensity"), -light)


def test_noisy_raw_intensity_is_not_biased(problem, spectrum):
    axis, path = np.linspace(2145, 2155, 4000), {"path_length": 100}
    rows = noisy(np.tile(spectrum(axis, path, quantity="transmittance"), (60, 1)), 0.05)
    settings = {"quantity": "intensity", "baseline": {"degree": 0}, "options": {"noise": 0.05}}
    made = problem(axis, {"mole_fraction": (0.001, 0.1)} | path, exact="all", **settings)
    scores = [
        (result.state["mole_fraction"] - 0.01) / result.uncertainty["mole_fraction"]
        for result in Inverter(made).solve_many(rows)
    ]
    assert abs(np.mean(scores)) < 0.4
    assert 0.75 < np.std(scores) < 1.25


def test_a_slit_skips_the_gap_between_windows(problem, spectrum):
    near, far = np.linspace(2003, 2005, 200), np.linspace(2198, 2200, 200)
    state, settings = {"slit_width": 1e-4, "pressure": 0.1}, {"slit": "triangular"}
    both = spectrum(np.r_[far, near], state, **settings)
    each = np.r_[spectrum(far, state, **settings), spectrum(near, state, **settings)]
    assert both == pytest.approx(each, abs=3e-4 * each.max())
    assert each.max() > 0.01


def test_per_cent_without_its_unit_is_refused(problem, spectrum):
    with pytest.raises(InputError, match="per cent"):
        solve(problem(None, BOX, quantity="transmittance"), 100 * np.exp(-spectrum()))


def test_each_window_has_its_own_baseline_and_etalon(problem, spectrum):
    axis = np.r_[np.linspace(2100, 2110, 500), np.linspace(2190, 2200, 500)]
    background = np.where(axis < 2150, 0.1 + 0.01 * (axis - 2100), 0.01 * np.sin(6 * np.pi * axis))
    options = {"noise": 1e-3, "windows": [(2190, 2200), (2100, 2110)]}
    made = problem(axis, BOX, baseline={"degree": 1, "etalons": [3]}, options=options)
    recovered(solve(made, noisy(spectrum(axis) + background, 1e-3)))


def test_a_free_slit_width_and_scale_are_recovered(problem, spectrum):
    axis, settings = np.linspace(4400, 4900, 500), {"use": "emission", "axis_unit": "nm"}
    settings["slit"] = {"shape": "gaussian", "unit": "nm"}
    counts = noisy(spectrum(axis, {"slit_width": 3, "scale": 1e5}, **settings), 1.0)
    free = {"temperature": (500, 1500), "slit_width": (1, 6), "scale": {"start": 1e4}}
    result = solve(problem(axis, free, options={"noise": 1.0}, **settings), counts)
    assert result.verdict == "accepted"
    found = [result.state[name] for name in free]
    assert found == pytest.approx([800, 3, 1e5], rel=0.02)


def test_one_bad_spectrum_is_rejected_and_the_rest_go_on(problem, spectrum):
    rows = noisy(np.tile(spectrum(quantity="transmittance"), (3, 1)), 1e-3)
    rows[1] = 0
    made = problem(None, BOX, quantity="intensity", options={"noise": 1e-3})
    results = Inverter(made).solve_many(rows)
    assert [result.verdict for result in results] == ["accepted", "rejected", "accepted"]
    assert "black" in results[1].reason


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"molecule": "CO22"}, "Did you mean 'CO2'"),
        ({"molecule": "H2O"}, "only isotopologue 1 of CO2 and CO"),
        ({"molecule": "CO2"}, "checked for 2325-2400"),
        ({"lines": "missing.par"}, "no file"),
        ({"parameters": {"temperature": (300, 12000)}}, "reaches 12000 K"),
        ({"axis_unit": "K"}, "not a unit of a spectral axis"),
        ({"axis": AXIS - 2150}, "absolute positions"),
        ({"unit": "1/cm"}, "does not suit absorbance"),
        ({"quantity": "ringdown"}, "unit of time"),
        ({"use": "emission", "unit": "W/cm2/nm"}, "not one of radiance"),
        ({"baseline": 2}, "degree = 2"),
        ({"parameters": {"temperature": {"bounds": (1e4, np.inf), "start": 2e4}}}, "reaches 10000"),
        ({"medium": "air"}, "axis of wavelengths"),
        ({"baseline": {"degree": 1, "spline": 2}}, "not both"),
        ({"baseline": {"spline": 1e-9}}, "too many"),
        ({"slit": "gaussian", "parameters": {"slit_width": {"start": 1}}}, "need bounds"),
        ({"slit": "sinc", "parameters": {"slit_width": 1e-7}}, "would take"),
        ({"slit": "sinc", "axis_unit": "nm", "parameters": {"slit_width": 1}}, "which unit"),
        ({"options": {"device": "abacus"}}, "abacus"),
    ],
)
def test_bad_set_ups_say_what_is_wrong(problem, changes, message):
    with pytest.raises(InputError, match=message):
        problem(**changes).model.linear_terms()


def test_a_shift_may_be_a_frequency_but_not_a_length(problem):
    assert problem(parameters={"shift": "2997.92458 MHz"}).space.given["shift"] == pytest.approx(
        0.1
    )
    with pytest.raises(InputError, match="Cannot convert nm"):
        problem(parameters={"shift": "0.1 nm"})


def test_a_header_that_is_not_understood_is_refused_until_the_unit_is_stated(tmp_path):
    def read(header, quantity="transmittance", **data):
        (tmp_path / "a.csv").write_text(f"{header}\n2150,0.5\n2151,0.6\n2152,0.7\n")
        model = {"use": "absorption", "molecule": "CO", "lines": "builtin", "quantity": quantity}
        parameters = BOX | {"pressure": 1, "path_length": 1}
        table = {"model": model, "parameters": parameters, "data": data}
        return Problem.from_file(None, table, [tmp_path / "a.csv"])

    with pytest.raises(InputError, match=r"'pct'.*state the unit"):
        read("x,T (pct)")
    with pytest.raises(InputError, match=r"'dB/km'.*state the unit"):
        read("x,loss (dB/km)", "coefficient")
    with pytest.raises(InputError, match=r"'raw'.*state the unit"):
        read("x (raw),T")
    assert read("x,T (pct)", value={"column": 1, "unit": "%"}).unit == "%"
    assert read("x,I/I0").unit == read("x,-ln(I/I0)", "absorbance").unit == ""

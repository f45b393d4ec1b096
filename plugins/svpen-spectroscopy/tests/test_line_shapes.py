"""Speed dependence, narrowing and mixing, bath gases, isotopologues, free lines and vibration."""

import json

import numpy as np
import pytest
from svpen_spectroscopy._molecules import C2, DENSITY, DOPPLER, hapi

from svpen_core import InputError, Problem, solve

AXIS = np.linspace(2148, 2152, 600)
LINE = {"molec_id": 5, "local_iso_id": 1, "nu": 2150.0, "sw": 1e-19, "elower": 0.0}
LINE |= {"gamma0_air": 0.06, "n_gamma0_air": 0.7, "delta0_air": -0.004, "SD_gamma_air": 0.12}
LINE |= {"n_gamma2_air": 0.5, "SD_delta_air": 0.2, "nuVC_air": 0.02, "n_nuVC_air": 1.0}
LINE |= {"y_air": 0.01, "n_y_air": 0.8, "gamma0_He": 0.04, "n_gamma0_He": 0.3}
TRACE = {"mole_fraction": 1e-7}


@pytest.fixture
def mats(tmp_path):
    def write(*changes):
        rows = [LINE | change for change in changes or [{}]]
        text = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
        (file := tmp_path / f"{len(list(tmp_path.iterdir()))}.csv").write_text("\n".join(text))
        return file

    return write


def doppler(kelvin):
    return DOPPLER * 2150 * np.sqrt(np.log(2) * kelvin / hapi.molecularMass(5, 1))


@pytest.mark.parametrize(("pressure", "eta"), [(0.003, 0), (0.08, 0), (5, 0), (0.3, 0.1)])
def test_a_list_s_own_shape_is_hapi_s(spectrum, mats, pressure, eta):
    state, ratio = TRACE | {"pressure": pressure, "temperature": 500}, 296 / 500
    axis = 2150 + np.linspace(-20, 20, 600) * (0.004 + 0.05 * pressure)
    found = spectrum(axis, state, lines=mats({"eta_air": eta}), quantity="coefficient")
    rates = [0.06 * ratio**0.7, 0.0072 * ratio**0.5, -0.004, -0.0008, 0.02 * ratio]
    mixing = 0.01 * ratio**0.8 * pressure
    shape = hapi.pcqsdhc(2150, doppler(500), *pressure * np.array(rates), eta, axis, mixing)[0]
    area = 1e-19 * hapi.partitionSum(5, 1, 296) / hapi.partitionSum(5, 1, 500)
    area *= np.expm1(-C2 * 2150 / 500) / np.expm1(-C2 * 2150 / 296)
    expected = shape * area * DENSITY * pressure * 1e-7 / 500
    assert abs(found - expected).max() < (3e-3 if eta else 3e-4) * expected.max()


def test_hapi_s_names_and_the_stand_ins_give_the_same_shape(spectrum, mats, record, tmp_path):
    names = ["sd_air", "nu_HT_air", "gamma_He", "n_He"]
    (tmp_path / "t.header").write_text(json.dumps(hapi.HITRAN_DEFAULT_HEADER | {"extra": names}))
    (table := tmp_path / "t.data").write_text(f"{record(2150, energy=0)},0.12,0.02,0.04,0.3")
    own = {"n_gamma2_air": 0.7, "SD_delta_air": 0, "y_air": 0, "delta0_air": -0.003}
    expected = spectrum(AXIS, TRACE, lines=mats(own))
    assert spectrum(AXIS, TRACE, lines=table) == pytest.approx(expected, rel=1e-5)
    stand_ins = TRACE | {"speed_dependence": 0.12, "narrowing": 0.02}
    for extra_fields in (True, False):
        found = spectrum(AXIS, stand_ins, lines=table, extra_fields=extra_fields)
        assert found == pytest.approx(expected, rel=1e-5)
    assert spectrum(AXIS, TRACE, lines=table, extra_fields=False).max() < 0.99 * expected.max()


def test_a_list_whose_headings_were_retyped(spectrum, mats):
    expected = spectrum(AXIS, lines=mats())
    heading, row = (file := mats()).read_text().split("\n")
    file.write_text(f"{heading.replace('_', ' ').title()}\n{row}")
    assert spectrum(AXIS, lines=file) == pytest.approx(expected)


def test_a_bath_gas_takes_the_place_of_air(spectrum, mats):
    plain = dict.fromkeys(["SD_gamma_air", "SD_delta_air", "nuVC_air", "y_air", "delta0_air"], 0)
    width = 0.75 * 0.04 * (296 / 800) ** 0.3 + 0.25 * 0.06 * (296 / 800) ** 0.7
    expected = spectrum(AXIS, TRACE, lines=mats(plain | {"gamma0_air": width, "n_gamma0_air": 0}))
    found = spectrum(AXIS, TRACE, lines=mats(plain), bath={"he": 3, "air": 1})
    assert found == pytest.approx(expected, rel=1e-4)
    with pytest.raises(InputError, match=r"no widths for the bath gas 'Ar', only for .*he"):
        spectrum(AXIS, lines=mats(), bath="Ar")


def test_an_isotopologue_ratio(problem, spectrum, mats):
    rare = {"local_iso_id": 2, "nu": 2151.0, "sw": 1e-20}
    enriched = spectrum(AXIS, lines=mats({}, rare | {"sw": 1.3e-20}))
    free = {"mole_fraction": (0, 0.1), "abundance_2": (0.5, 2)}
    result = solve(problem(AXIS, free, lines=mats({}, rare), abundances=2), enriched)
    assert [result.state[name] for name in free] == pytest.approx([0.01, 1.3], rel=1e-3)
    with pytest.raises(InputError, match="no isotopologue 3"):
        problem(AXIS, lines=mats(), abundances=3)


def test_a_line_s_own_parameters_from_spectra_at_several_pressures(problem, spectrum, mats):
    true = {"nu": 2150.003, "sw": 1.1e-19, "gamma0_air": 0.07, "SD_gamma_air": 0.08}
    neighbour, rng = {"nu": 2151.0}, np.random.default_rng(0)
    free = {"a_position": (2149.99, 2150.01), "a_strength": (5e-20, 2e-19), "a_width": (0.03, 0.1)}
    free["a_speed_dependence"] = (0, 0.3)
    parts, data, listed = {}, {}, mats({}, neighbour)
    for name, pressure in {"low": 0.1, "high": 0.6}.items():
        state = {"pressure": pressure, "mole_fraction": 1e-3}
        settings = {"free_lines": {"a": 2150}, "exact": "all", "options": {"noise": 1e-5}}
        parts[name] = problem(AXIS, state | free, lines=listed, **settings)
        data[name] = rng.normal(spectrum(AXIS, state, lines=mats(true, neighbour)), 1e-5)
    result = solve(Problem.joint(parts, list(free)), data)
    assert result.verdict == "accepted"
    for name, value in zip(free, true.values(), strict=True):
        assert abs(result.state[name] - value) < 3 * result.uncertainty[name] < 0.1 * value
    with pytest.raises(InputError, match=r"nearest one is at 2151\.0000"):
        problem(AXIS, lines=listed, free_lines={"a": 2150.9})


def test_a_line_s_own_width_does_not_inherit_the_list_s_error(spectrum, mats):
    alone = [
        spectrum(
            AXIS, {"a_width": 0.07, "width_scale": scale}, lines=mats(), free_lines={"a": 2150}
        )
        for scale in (1, 1.2)
    ]
    assert alone[0] == pytest.approx(alone[1])


@pytest.mark.parametrize("quantity", ["absorbance", "radiance"])
@pytest.mark.parametrize("vibration", ["boltzmann", "treanor"])
def test_equal_temperatures_are_equilibrium(spectrum, quantity, vibration):
    expected = spectrum(quantity=quantity)
    found = spectrum(None, {"vibrational_temperature": 800}, quantity=quantity, vibration=vibration)
    assert abs(found - expected).max() < 3e-4 * expected.max()


def test_thin_emission_follows_the_upper_level(spectrum):
    axis, state = np.linspace(2150.7, 2151, 50), {"temperature": 300, "mole_fraction": 1e-9}
    cool, hot = (
        spectrum(
            axis, state | {"vibrational_temperature": t}, use="emission", vibration="boltzmann"
        )
        for t in (600, 900)
    )
    first = [np.exp(-C2 * 2143.27 / t) * -np.expm1(-C2 * 2143.27 / t) for t in (600, 900)]
    assert hot.max() / cool.max() == pytest.approx(first[1] / first[0], rel=3e-3)


SET_UPS = {
    "shapes": ({"abundances": 1}, {"abundance_1": 1.2, "narrowing": 0.03, "zero_level": 0.02}),
    "own line": ({"free_lines": {"a": 2150}}, {"a_strength": 1e-19, "a_mixing": 0.02}),
    "vibration": (
        {"lines": "builtin", "vibration": "treanor", "quantity": "radiance"},
        {"vibrational_temperature": 2500},
    ),
    "slit": ({"slit": "happ-genzel"}, {"slit_width": 0.2}),
    "wms": (
        {"use": "wms", "quantity": "2f/1f"},
        {"modulation_depth": 0.05, "intensity_modulation": 0.1, "intensity_phase": 200}
        | {"second_modulation": 0.002, "second_phase": 40},
    ),
}


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
@pytest.mark.parametrize("name", SET_UPS)
def test_slopes_match_differences(problem, mats, name, device):
    settings, state = SET_UPS[name]
    state = state | {"temperature": 900, "pressure": 0.3, "mole_fraction": 0.1, "path_length": 1}
    state |= {"width_scale": 0.9, "speed_dependence": 0.1, "shift": 0.02, "stretch": 0.01}
    boxes = {key: (0.8 * value, 1.2 * value) for key, value in state.items()}
    settings = {"lines": mats({}, {"nu": 2151.0}), "options": {"device": device}} | settings
    model = problem(AXIS[::3], boxes, **settings).model
    _, slopes = model.derivatives(list(state), **state)
    for key, slope in zip(state, slopes, strict=True):
        step = 1e-5 * state[key]
        below, above = model.simulate(**state | {key: state[key] + np.array([-step, step])})
        assert abs((above - below) / (2 * step) - slope).max() < 2e-4 * abs(slope).max(), key

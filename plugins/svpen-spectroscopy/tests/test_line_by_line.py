"""The line-by-line sum against a plain sum of SciPy's Voigt profiles, HAPI and RADIS."""

import shutil

import numpy as np
import pytest
from scipy.special import voigt_profile
from svpen_spectroscopy._engine import merge
from svpen_spectroscopy._lines.builtin import BUILTIN
from svpen_spectroscopy._molecules import hapi
from svpen_spectroscopy._quiet import quiet

C2 = 1.438776877
NEUTRAL = {"width_scale": 1, "added_width": 0, "shift": 0, "scale": 1, "offset": 0}


def plain_depth(
    lines, axis, temperature, pressure, mole_fraction, path_length, shift=0.0, added_width=0.0
):
    molecule, ratio = int(lines.molecule[0]), 296 / temperature
    sums = hapi.partitionSum(molecule, 1, 296) / hapi.partitionSum(molecule, 1, temperature)
    area = lines.strength * sums * np.exp(-C2 * lines.energy * (1 / temperature - 1 / 296))
    area *= np.expm1(-C2 * lines.position / temperature) / np.expm1(-C2 * lines.position / 296)
    air, own = pressure * (1 - mole_fraction), pressure * mole_fraction
    lorentz = (air * lines.air_width + own * lines.self_width) * ratio**lines.air_exponent
    speed = np.sqrt(8314.4626 * temperature / hapi.molecularMass(molecule, 1))
    offsets = axis[:, None] - lines.position - air * lines.air_shift - shift
    molecules = own * 101325 / (1.380649e-23 * temperature) * 1e-6 * path_length
    return (
        molecules
        * voigt_profile(offsets, lines.position * speed / 299792458, lorentz + added_width)
        @ area
    )


@pytest.mark.parametrize("seed", range(12))
def test_any_axis_and_any_box_match_a_plain_sum(problem, seed):
    rng = np.random.default_rng(seed)
    start = rng.uniform(2000, 2200)
    axis = rng.uniform(start, start + 10 ** rng.uniform(0.6, 2), int(10 ** rng.uniform(1.5, 4)))
    state = {
        "temperature": rng.uniform(300, 4000),
        "pressure": 10 ** rng.uniform(-2.5, 1),
        "mole_fraction": 10 ** rng.uniform(-4, -0.4),
        "path_length": 10.0,
        "shift": 0.02,
    } | ({"added_width": 0.01} if seed > 7 else {})
    boxes = {name: (value / rng.uniform(1, 2), value * 2) for name, value in state.items()}
    open_ended = {name: {"start": value} for name, value in state.items()}
    quantity = ["absorbance", "transmittance"][seed % 2]
    model = problem(axis, [state, boxes, open_ended][seed % 3], quantity=quantity).model
    found = model.simulate(**NEUTRAL | state)
    sample = np.r_[rng.choice(len(axis), 150), found.argmax(), found.argmin()]
    depth = plain_depth(BUILTIN["CO"].compute(), axis[sample], **state)
    expected, peak = (np.exp(-depth), min(depth.max(), 1)) if seed % 2 else (depth, depth.max())
    assert abs(found[sample] - expected).max() < 2e-4 * peak


def test_merged_distant_lines_keep_their_wing(problem):
    axis = np.linspace(2390, 2399, 12)
    made = problem(axis, {"temperature": (600, 3000), "mole_fraction": 0.3}, molecule="CO2")
    for temperature in (600.0, 1400.0, 3000.0):
        state = {"temperature": temperature, "pressure": 1, "mole_fraction": 0.3, "path_length": 10}
        found = made.model.simulate(**NEUTRAL | state)
        expected = plain_depth(BUILTIN["CO2"].compute(), axis, **state)
        assert abs(found - expected).max() < 3e-4 * expected.max()


@pytest.mark.parametrize("pressure", [0.02, 1, 8])
def test_merged_faint_lines_keep_their_sum(problem, data_dir, monkeypatch, pressure):
    def spectra():
        made = problem(
            np.linspace(7184, 7187, 900), {"temperature": (600, 2500), "pressure": pressure},
            molecule="H2O", lines=data_dir / "lines/H2O_7184-7187_hitemp.par",
        )  # fmt: skip
        return np.array([made.simulate(temperature=kelvin) for kelvin in (600, 1200, 2500)])

    found = spectra()
    monkeypatch.setattr(merge, "_FAINT", 0)
    errors = abs(found - (expected := spectra())).max(axis=1)
    assert errors.all() and (errors < 2e-4 * expected.max(axis=1)).all()


@pytest.mark.parametrize(("bar", "temperature"), [(0.01, 300), (0.01, 3000), (10, 300), (10, 3000)])
@pytest.mark.parametrize(
    ("molecule", "file", "window"),
    [
        ("CO2", "CO2_626_2380-2400_hitran.par", (2380, 2390)),
        ("CO", "CO_3iso_2000-2300_hitran.par", (2100, 2130)),
        ("H2O", "H2O_7170-7190_hitran.par", (7178, 7188)),
    ],
)
def test_agrees_with_hapi_on_real_lines(
    spectrum, data_dir, tmp_path, molecule, file, window, bar, temperature
):
    axis, pressure = np.linspace(*window, 1501), bar / 1.01325
    shutil.copy(data_dir / "lines" / file, tmp_path / "real.par")
    with quiet():
        hapi.db_begin(str(tmp_path))
        _, expected = hapi.absorptionCoefficient_Voigt(
            SourceTables="real",
            WavenumberGrid=axis,
            WavenumberWing=500,
            Environment={"T": temperature, "p": pressure},
            Diluent={"air": 0.8, "self": 0.2},
            HITRAN_units=False,
        )
    state = {"temperature": temperature, "pressure": f"{bar} bar", "mole_fraction": 0.2}
    lines = data_dir / "lines" / file
    found = spectrum(axis, state, molecule=molecule, lines=lines, quantity="coefficient")
    assert abs(found - 0.2 * expected).max() < 1e-3 * found.max()


@pytest.mark.parametrize("use", ["radis", "hapi"])
@pytest.mark.parametrize("quantity", ["absorptivity", "radiance"])
def test_other_codes_agree_and_stay_silent(spectrum, capsys, monkeypatch, tmp_path, use, quantity):
    monkeypatch.setenv("HOME", str(tmp_path))  # RADIS keeps its settings there
    if use == "radis":
        with quiet():
            pytest.importorskip("radis")
    state = {"temperature": 1500, "mole_fraction": 0.3, "shift": 0.01, "width_scale": 0.8}
    state["added_width"] = 0.02
    settings = {"molecule": "CO2", "quantity": quantity}
    axis = np.linspace(2375, 2395, 201)
    ours, theirs = (spectrum(axis, state, use=name, **settings) for name in ("absorption", use))
    assert abs(ours - theirs).max() < 0.01 * ours.max()
    assert capsys.readouterr() == ("", "")


SET_UPS = [
    {"quantity": "absorbance"},
    {"quantity": "absorptivity", "layers": "room"},
    {"quantity": "intensity", "slit": "gaussian"},
    {"quantity": "coefficient", "slit": {"shape": "triangular", "unit": "nm"}},
    {"quantity": "radiance", "layers": "room", "slit": "sinc"},
]


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
@pytest.mark.parametrize("settings", SET_UPS, ids=lambda settings: settings["quantity"])
def test_slopes_match_differences_and_batches_match_single_states(problem, settings, device):
    gas = {"temperature": 900, "pressure": 0.4, "mole_fraction": 0.1, "path_length": 2}
    gas |= {"width_scale": 0.9, "added_width": 0.01}
    state = gas | {"shift": 0.02, "scale": 1.1, "offset": 0.05}
    state |= {f"room_{name}": value / 2 for name, value in gas.items() if "layers" in settings}
    state |= {"slit_width": 0.2} if "slit" in settings else {}
    boxes = {name: (0.8 * value, 1.2 * value) for name, value in state.items()}
    axis = np.linspace(2152, 2146, 300)
    model = problem(axis, boxes, options={"device": device}, **settings).model
    value, slopes = model.derivatives(list(state), **state)
    for name, slope in zip(state, slopes, strict=True):
        step = 1e-5 * state[name]
        steps = state[name] + np.array([-step, 0, step])
        below, same, above = model.simulate(**state | {name: steps})
        assert same == pytest.approx(value, abs=1e-12 * abs(value).max())
        assert abs((above - below) / (2 * step) - slope).max() < 1e-4 * abs(slope).max()


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
def test_one_state_on_a_long_even_axis_matches_a_batch(problem, device):
    axis = np.r_[np.linspace(2140, 2150, 3001), 2150.5, 2152]
    state = {"temperature": 900, "pressure": 0.4, "mole_fraction": 0.1, "path_length": 2}
    model = problem(axis, state, options={"device": device}).model
    both = model.simulate(**state | {"temperature": np.array([900.0, 900.0])})
    assert model.simulate(**state) == pytest.approx(both[1], abs=1e-12)


def test_torch_gives_what_numpy_gives(spectrum):
    assert spectrum(options={"device": "cpu:0"}) == pytest.approx(spectrum(), rel=1e-10)


def test_a_state_beyond_the_list_fails_alone(problem):
    model = problem(parameters={"temperature": {"start": 900}}).model
    state = {"pressure": 1, "mole_fraction": 0.1, "path_length": 1}
    found = model.simulate(temperature=np.array([900, 2e4, 300]), **NEUTRAL | state)
    assert np.isnan(found).any(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize("kelvin", [1, 3, 6])
def test_a_gas_of_a_few_kelvin_is_computed(problem, spectrum, record, tmp_path, kelvin):
    """Distant hot lines are merged, though their strengths underflow."""
    hot = [record(2160 + n / 10, energy=3000.0 + 10 * n) for n in range(300)]
    (cold := tmp_path / "cold.par").write_text(record(2150, energy=0.0) + "\n")
    (both := tmp_path / "both.par").write_text(cold.read_text() + "\n".join(hot))
    axis = np.linspace(2148, 2152, 200)
    expected = spectrum(axis, {"temperature": kelvin}, lines=cold)
    found = problem(axis, {"temperature": {"start": 900}}, lines=both).simulate(temperature=kelvin)
    assert found == pytest.approx(expected, abs=1e-3 * expected.max())

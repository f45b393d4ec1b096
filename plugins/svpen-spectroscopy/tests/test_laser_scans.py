"""Raw scans of a tunable laser: ramps, zero levels, stretched axes, fringes, records and 2f/1f."""

import numpy as np
import pytest
from scipy.signal import lfilter
from svpen_spectroscopy import cut_scans

from svpen_core import InputError, Inverter, Problem, solve

AXIS, PLACE = np.linspace(2059.2, 2061, 500), np.linspace(-1, 1, 500)
GAS = {"temperature": 1200, "mole_fraction": 0.02, "pressure": 0.5}
FREE = GAS | {"temperature": (300, 3000), "mole_fraction": (0, 0.1)}
NOISE = {"noise": 0.002}


@pytest.fixture
def light(spectrum):
    return lambda axis=AXIS: spectrum(axis, GAS, quantity="transmittance")


def water(data_dir):
    """One broad line, whose width and depth are alike at two temperatures."""
    return {"molecule": "H2O", "lines": str(data_dir / "lines" / "H2O_7170-7190_hitran.par")}


def noisy(values):
    return np.random.default_rng(0).normal(values, 0.002)


def covers(result, name="temperature", widest=0.05):
    assert result.verdict == "accepted", result.reason
    assert abs(result.state[name] - GAS[name]) < 3 * result.uncertainty[name] < widest * GAS[name]


@pytest.mark.parametrize(
    "options", [NOISE, {"noise": {"use": "student", "scale": 0.002, "dof": 30}}]
)
def test_a_scan_with_every_fault_and_nothing_declared(problem, light, options):
    source = (1 + 0.6 * PLACE) * (1 + 0.004 * np.sin(2 * np.pi * 7.3 * AXIS))
    measured = noisy(source * light(AXIS[0] + (AXIS - AXIS[0]) / 1.03) + 0.05)
    result = solve(problem(AXIS, FREE, quantity="intensity", options=options), measured)
    covers(result)
    covers(result, "mole_fraction", 0.15)
    assert result.state["stretch"] == pytest.approx(0.03, abs=0.002)
    zero, fringe = result.problem.model.details(result)[0].rows
    assert zero[1] == pytest.approx(0.05 / 1.6, abs=0.01)
    assert fringe[1:] == pytest.approx((0.004, 7.3), rel=0.1)


@pytest.mark.parametrize(("cycles", "size"), [(0.75, 0.03), (1.2, 0.01), (1.5, 0.003), (2, 0.01)])
def test_a_slow_fringe_is_fitted_or_covered(problem, spectrum, cycles, size):
    gas, phases = {"mole_fraction": 0.001, "pressure": 1}, np.linspace(0, 2 * np.pi, 40)[:, None]
    source = 2 * (1 + 0.3 * PLACE) * (1 + size * np.sin(np.pi * cycles * PLACE + phases))
    rows = noisy(source * spectrum(AXIS, GAS | gas, quantity="transmittance"))
    made = problem(AXIS, FREE | {"pressure": 1}, quantity="intensity", options=NOISE)
    results = [result for result in Inverter(made).solve_many(rows) if result.verdict == "accepted"]
    low, high = np.transpose([result.intervals["temperature"] for result in results])
    assert np.sum((low < 1200) & (high > 1200)) >= 36 and np.median(high - low) < 60


@pytest.mark.parametrize(("cycles", "size"), [(1.2, 0.01), (3, 0.0004)])
def test_a_fringe_that_barely_shows_under_a_weak_gas_is_covered(problem, spectrum, cycles, size):
    gas, phases = {"mole_fraction": 2e-4, "pressure": 1}, np.linspace(0, 2 * np.pi, 80)[:, None]
    source = 2 * (1 + 0.3 * PLACE) * (1 + size * np.sin(np.pi * cycles * PLACE + phases))
    rows = noisy(source * spectrum(AXIS, GAS | gas, quantity="transmittance"))
    made = problem(AXIS, FREE | {"pressure": 1}, quantity="intensity", options=NOISE)
    results = Inverter(made).solve_many(rows)
    low, high = np.transpose([result.intervals["temperature"] for result in results])
    assert np.sum((low < 1200) & (high > 1200)) >= 75 and np.median(high - low) < 300


def test_fringes_that_are_recalled_are_those_that_a_search_finds(problem, light):
    model = problem(AXIS, FREE, quantity="intensity", options=NOISE).model
    fringes = np.outer([0, 0.004, 0.004], np.sin(2 * np.pi * 7.3 * AXIS))
    fringes[2] += 0.003 * np.sin(2 * np.pi * 19 * AXIS)
    rows, noise = noisy((1 + 0.3 * PLACE) * (1 + fringes) * light()), np.full((3, 500), 0.002)
    background = model.background()
    for depths in [3, 3, 1], [1, 1, 1], [1.001, 0.5, 0.999], [1, 1.001, 1]:
        outputs = light() ** np.array(depths)[:, None]
        recalled, afresh = (b.fit(outputs, rows, noise) for b in (background, model.background()))
        assert recalled.values == pytest.approx(afresh.values, abs=1e-5)
    assert [len(recalled.windows[0].fringes(state)) for state in range(3)] == [0, 1, 2]


def test_the_source_of_a_short_curved_sweep_is_not_taken_for_a_fringe(problem, light):
    axis = 2059.9 + 0.12 * PLACE + 0.008 * PLACE**2
    made = problem(axis, FREE | {"temperature": 1200}, quantity="intensity", options=NOISE)
    result = solve(made, noisy((2 + PLACE) * light(axis)))
    covers(result, "mole_fraction", 0.2)
    assert [row[0] for row in made.model.details(result)[0].rows] == ["zero level"]


def test_a_robust_error_fits_the_source_through_spikes(problem, light):
    measured = noisy((1 + 0.3 * PLACE) * light())
    measured[[20, 130, 400]] += 0.5
    options = NOISE | {"errors": {"use": "norm", "order": 1}, "solver": "gauss-newton"}
    free = GAS | {"temperature": (900, 1500)}
    settings = {"quantity": "intensity", "exact": "all", "options": options}
    covers(solve(problem(AXIS, free, **settings), measured))


def test_a_weak_line_on_a_ramp_is_not_moved_by_what_might_be_wrong(problem, spectrum):
    weak = {"mole_fraction": 0.002}
    measured = noisy(4 * (1 + 0.4 * PLACE) * spectrum(AXIS, GAS | weak, quantity="transmittance"))
    made = problem(AXIS, GAS | {"mole_fraction": (0, 0.5)}, quantity="intensity", options=NOISE)
    result = solve(made, measured)
    assert result.state["mole_fraction"] == pytest.approx(0.002, rel=0.005)
    assert result.uncertainty["mole_fraction"] > 0.02 * 0.002  # a zero level would not show


@pytest.mark.parametrize("level", [0.0, 0.05, 0.4])
@pytest.mark.parametrize(("pickup", "drift"), [(0, 0), (0.005, 0), (0, 0.006)])
def test_a_blocked_beam_is_not_taken_for_no_gas(problem, light, level, pickup, drift):
    made = problem(AXIS, FREE, quantity="intensity", options=NOISE)
    dark = level + pickup * np.sin(90 * PLACE) + drift * PLACE
    rows = noisy(np.array([dark, 2 * light() ** 0.1, 1 + 0 * PLACE, 0.4 + 0.02 * PLACE]))
    blocked, *lit = Inverter(made).solve_many(rows)
    assert blocked.verdict == "rejected" and "blocked beam" in blocked.reason
    assert [result.verdict for result in lit] == ["accepted"] * 3


def test_a_dark_signal_that_wanders_is_not_taken_for_a_weak_line(problem, light):
    walks = np.random.default_rng(1).normal(0, 2e-4, (40, len(AXIS))).cumsum(axis=1)
    rows = noisy(np.vstack([0.15 + walks, 0.15 * light() ** 0.2]))
    made = problem(AXIS, FREE, quantity="intensity", options=NOISE)
    *blocked, lit = Inverter(made).solve_many(rows)
    assert {result.verdict for result in blocked} == {"rejected"} and lit.verdict == "accepted"


def test_a_flat_signal_is_light_if_its_dark_signal_was_subtracted(problem):
    made = problem(AXIS, FREE, quantity="intensity", exact="zero_level", options=NOISE)
    assert solve(made, noisy(0.4 + 0 * PLACE)).verdict == "accepted"


@pytest.mark.parametrize("quantity", ["intensity", "absorbance"])
def test_a_free_shift_does_not_find_gas_in_a_blank(problem, light, quantity):
    free = GAS | {"mole_fraction": (0, 0.1), "shift": (-0.3, 0.3)}
    made = problem(AXIS, free, quantity=quantity, options=NOISE)
    lights = np.array([1 + 0 * PLACE] * 60 + [light() ** 0.005] * 6)
    rows = noisy((1 + 0.3 * PLACE) * lights if quantity == "intensity" else -np.log(lights))
    lowest = np.array([r.intervals["mole_fraction"][0] for r in Inverter(made).solve_many(rows)])
    assert np.count_nonzero(lowest[:60]) <= 3 and lowest[60:].all()


def test_a_zero_level_that_the_lines_barely_show_is_covered(problem, light):
    made = problem(AXIS, FREE, quantity="intensity", options=NOISE)
    results = Inverter(made).solve_many(noisy(np.tile(light() ** 0.1 - 0.5, (24, 1))))
    ends = np.array([result.intervals["mole_fraction"] for result in results])
    assert np.sum((ends[:, 0] < 0.002) & (ends[:, 1] > 0.002)) >= 16  # 4 by the usual prior alone


def test_a_zero_level_that_only_a_steep_ramp_shows_is_covered(problem, spectrum):
    weak = {"mole_fraction": 7e-4, "pressure": 1}
    light = 2 * (1 + 0.6 * PLACE) * spectrum(AXIS, GAS | weak, quantity="transmittance")
    free = GAS | weak | {"mole_fraction": (0, 0.1)}
    made = problem(AXIS, free, quantity="intensity", options=NOISE)
    results = Inverter(made).solve_many(noisy(np.tile(light + 0.7, (40, 1))))
    ends = np.array([result.intervals["mole_fraction"] for result in results])
    assert np.sum((ends[:, 0] < 7e-4) & (ends[:, 1] > 7e-4)) >= 30


def test_a_zero_level_that_no_fit_could_show_is_said_to_be_assumed(problem, light):
    with_zero, less_gas = light() ** 0.02 + 0.25, 1.25 * light() ** 0.01586
    assert np.linalg.norm(with_zero - less_gas) < 0.5 * NOISE["noise"]
    result = solve(problem(AXIS, FREE, quantity="intensity", options=NOISE), noisy(with_zero))
    assert any("dark signal is below 8%" in note for note in result.notes)


def test_that_is_said_too_where_a_usual_zero_level_is_lost_in_the_noise(problem, light):
    made = problem(AXIS, FREE, quantity="intensity", options=NOISE)
    faint, blank = Inverter(made).solve_many(noisy((1 + 0.3 * PLACE) * light() ** [[0.01], [0]]))
    assert "zero_level" not in faint.nuisance and "dark signal is below" in "".join(faint.notes)
    assert "dark signal" not in "".join(blank.notes)


def test_a_wrong_gas_is_not_taken_for_fringes(problem, light):
    made = problem(AXIS, FREE | {"temperature": 700}, quantity="intensity", options=NOISE)
    result = solve(made, noisy((1 + 0.3 * PLACE) * light()))
    assert result.verdict == "rejected"
    assert [row[0] for row in made.model.details(result)[0].rows] == ["zero level"]


def test_fringes_do_not_cancel_a_broad_line_that_is_not_there(problem):
    axis, gas = np.linspace(2059.3, 2060.5, 500), {"temperature": 1200, "pressure": 3}
    free = gas | {"mole_fraction": (0, 0.1)}
    made = problem(axis, free, quantity="intensity", options=NOISE)
    for result in Inverter(made).solve_many(noisy(np.tile(1 + 0.4 * PLACE, (20, 1)))):
        assert [row[0] for row in made.model.details(result)[0].rows] == ["zero level"]
        assert result.state["mole_fraction"] < 3e-4


def test_etalons_alone_keep_the_baseline_and_are_refined(problem, spectrum):
    measured = noisy(
        spectrum(AXIS, GAS) + 0.3 + 0.1 * PLACE + 0.02 * np.sin(2 * np.pi * 29.2 * AXIS)
    )
    result = solve(problem(AXIS, FREE, baseline={"etalons": [30]}, options=NOISE), measured)
    covers(result)
    assert result.problem.model.details(result)[0].rows[0][2] == pytest.approx(29.2, abs=0.01)


@pytest.mark.parametrize("quantity", ["absorbance", "absorptivity"])
@pytest.mark.parametrize("fault", [{"stretch": 0.02}, {"zero_level": 0.03}, {"width_scale": 1.07}])
def test_a_fault_in_a_ratio_is_covered_or_named(problem, spectrum, fault, quantity):
    axis = np.linspace(2059.6, 2060.5, 300)
    measured = noisy(spectrum(axis, GAS | fault, quantity=quantity))
    result = solve(problem(axis, FREE, quantity=quantity, options=NOISE), measured)
    if result.verdict == "accepted":
        for name in ("temperature", "mole_fraction"):
            low, high = result.intervals[name]
            assert 0.7 * GAS[name] < low < GAS[name] < high < 1.3 * GAS[name]
    else:
        assert f"seems to be off: `{next(iter(fault))}`" in result.reason


@pytest.mark.parametrize("fault", [{"zero_level": 0.3}, {"zero_level": 0.6}, {"width_scale": 1.6}])
def test_a_fault_far_beyond_its_usual_size_is_named_first(problem, spectrum, fault):
    measured = noisy(spectrum(AXIS, GAS | fault, quantity="transmittance"))
    result = solve(problem(AXIS, FREE, quantity="transmittance", options=NOISE), measured)
    assert f"seems to be off: `{next(iter(fault))}`" in result.reason


@pytest.mark.parametrize("temperature", [296, (200, 2000)])
def test_a_speed_dependence_is_named_though_the_fit_strays(problem, spectrum, temperature):
    """To make up for it, the fit takes `stretch` to its bound, or stalls among false fringes."""
    axis, gas = 2169.198 + 0.2 * PLACE, {"temperature": 296, "pressure": 0.2, "mole_fraction": 7e-4}
    light = spectrum(axis, gas | {"speed_dependence": 0.15}, quantity="transmittance")
    free = gas | {"temperature": temperature, "mole_fraction": (0, 0.1)}
    made = problem(axis, free, quantity="intensity", options={"noise": 2e-4})
    for row in np.random.default_rng(0).normal((1 + 0.3 * PLACE) * light, 2e-4, (3, 500)):
        result = solve(made, row)
        assert result.cause == "model" and "`speed_dependence`" in result.reason


def test_a_bound_is_blamed_although_a_zero_level_could_stand_in(problem, light):
    made = problem(
        AXIS, GAS | {"mole_fraction": (0, 0.0016)}, quantity="transmittance", options=NOISE
    )
    assert solve(made, noisy(light() ** 0.1)).cause == "bounds"


def test_only_what_would_mend_the_fit_is_blamed(problem, spectrum):
    axis = np.linspace(2059.6, 2060.5, 300)
    result = solve(
        problem(axis, FREE, options=NOISE), noisy(spectrum(axis, GAS | {"shift": 0.002}))
    )
    assert "seems to be off: `shift`. " in result.reason


def test_each_data_set_has_its_own_source(problem, light):
    part = problem(AXIS, FREE, quantity="intensity", options=NOISE)
    data = {"up": noisy((1 + 0.5 * PLACE) * light()), "down": noisy((3 - PLACE) * light())}
    result = solve(Problem.joint(dict.fromkeys(data, part), ["temperature", "mole_fraction"]), data)
    covers(result)
    figures = result.plot()
    assert {"Close-ups: up", "Close-ups: down"} <= figures.keys()
    assert figures["Baseline: down"].axes[0].lines[1].get_ydata() == pytest.approx(
        3 - PLACE, abs=0.01
    )


def test_a_line_s_wing_gets_no_close_up_of_its_own(problem, spectrum, record, tmp_path):
    def titles(*records):
        (file := tmp_path / f"{len(records)}.par").write_text("\n".join(records))
        made = problem(AXIS, FREE | {"temperature": 300}, lines=file, options=NOISE)
        panels = solve(made, noisy(made.simulate(mole_fraction=0.002))).plot()["Close-ups"].axes
        return {p.get_title(): np.mean(p.get_xlim()) for p in panels if p.get_title()}

    assert [*titles(record(2059.7))] == ["strongest line", "worst residual"]
    found = titles(record(2059.7), record(2060.6, "1.000E-21"))
    assert found["next strongest"] == pytest.approx(2060.6, abs=0.02)


def test_the_report_shows_the_baseline_on_the_user_s_axis(problem, light):
    made = problem(1e7 / AXIS, FREE, "nm", "V", quantity="intensity", options=NOISE)
    figures = solve(made, noisy((2 + PLACE) * light())).plot()
    (baseline,), (bare,) = (
        figures[k].axes for k in ("Baseline", "The spectrum without its baseline")
    )
    assert (baseline.get_xlabel(), baseline.get_ylabel()) == ("wavelength (nm)", "intensity (V)")
    assert baseline.lines[1].get_ydata() == pytest.approx(2 - PLACE, abs=0.01)
    assert bare.lines[0].get_ydata() == pytest.approx(light()[::-1], abs=0.01)
    strongest = figures["Close-ups"].axes[0]
    assert np.mean(strongest.get_xlim()) == pytest.approx(1e7 / AXIS[light().argmin()], abs=0.05)


def recorded(light, rise, scans=12, period=700.4, start=0.37):
    """The detector and the etalon for a sawtooth, or with `rise` of a half for a triangle."""
    phase = (np.arange(int(scans * period)) / period + start) % 1
    ramp = np.minimum(phase / rise, (1 - phase) / (1 - rise))
    wavenumber, power = 2061 - 1.8 * (0.7 * ramp + 0.3 * ramp**2), 1 + 1.5 * ramp
    return noisy(power * light(wavenumber)), noisy(
        power * (1 + 0.3 * np.cos(2 * np.pi * wavenumber / 0.06))
    )


@pytest.mark.parametrize(("rise", "scans"), [(0.97, 12), (0.5, 12), (0.05, 40), (0.97, 3)])
def test_a_record_is_cut_into_scans_on_the_etalon_s_axis(problem, light, rise, scans):
    signal, etalon = recorded(light, rise, scans)
    found = cut_scans(-signal, etalon, 0.06, 2059.91)
    assert found.period == pytest.approx(700.4, abs=1 / scans) and len(found.signal) >= scans - 1
    assert np.ptp(found.wavenumber) > 1.5
    made = problem(found.wavenumber, FREE, quantity="intensity", options=NOISE)
    for result in Inverter(made).solve_many(found.signal[[0, -1]]):
        covers(result)
        assert abs(result.state["stretch"]) < 0.004


@pytest.mark.parametrize("period", [700.0, 700.5, 700.9])
def test_the_axis_has_no_step_where_the_record_began_in_a_sweep(light, period):
    found = cut_scans(*recorded(light, 0.97, period=period), 0.06, 2059.91)
    ramp = ((found.starts[0] + np.arange(len(found.wavenumber))) / period + 0.37) % 1 / 0.97
    errors = found.wavenumber + 1.8 * (0.7 * ramp + 0.3 * ramp**2)
    assert np.ptp(errors) < 0.2 * 1.8 / period  # a fifth of a sample


@pytest.mark.parametrize("zero", [0.03, -0.2])
def test_a_ramp_from_below_the_laser_s_threshold(light, zero):
    ramp = np.arange(6000) / 1500 % 1
    wavenumber, power = 2060.5 - 1.8 * ramp, 2.5 * np.maximum(ramp - 0.12, 0)
    etalon = noisy(power * (1 + 0.25 * np.cos(2 * np.pi * wavenumber / 0.04)))
    found = cut_scans(noisy(power * light(wavenumber) + zero), etalon, 0.04, 2059.915)
    true = wavenumber[int(found.starts[0]) :][: len(found.wavenumber)]
    assert found.wavenumber == pytest.approx(true, abs=0.005) and np.ptp(true) > 1.4
    assert found.dark == pytest.approx(zero, abs=0.001)


def resting(light, rest, floor, scans=6):
    """The same for a laser that starts each period at a power of `floor`, with a zero level."""
    ramp = np.maximum(np.arange(1000 * scans) / 1000 % 1 - rest, 0) / (1 - rest)
    wavenumber, power = 2060.9 - 1.8 * ramp, floor + 2 * ramp
    etalon = power * (1 + 0.25 * np.cos(2 * np.pi * wavenumber / 0.05))
    return power * light(wavenumber) ** 0.1, noisy(etalon + 0.1)


@pytest.mark.parametrize(("rest", "floor"), [(0.2, 0.1), (0.2, 0.3), (0.2, 1), (0, 0.2), (0, 5)])
def test_a_laser_that_stays_lit_shows_no_dark_signal(light, rest, floor):
    signal, etalon = resting(light, rest, floor)
    assert cut_scans(noisy(signal + 0.05 * signal.mean()), etalon, 0.05, 2059.915).dark is None


@pytest.mark.parametrize("offset", [-3, -0.5, 0.5, 5])
def test_an_offset_that_the_fringes_show_must_be_given(light, offset):
    signal, etalon = resting(light, 0, 0.5)
    with pytest.raises(InputError, match="seems to have an offset"):
        cut_scans(noisy(signal + offset), etalon, 0.05, 2059.915)
    plain = cut_scans(noisy(signal), etalon, 0.05, 2059.915)
    given = cut_scans(-noisy(signal + offset), etalon, 0.05, 2059.915, dark=-offset)
    assert given.signal == pytest.approx(plain.signal) and given.dark == pytest.approx(-offset)
    assert given.wavenumber == pytest.approx(plain.wavenumber)


@pytest.mark.parametrize(("rest", "floor", "dimmed"), [(0.1, 0, 1), (0, 1, 0), (0, 1, 0.15)])
def test_a_large_zero_level_under_weak_lines_is_measured(problem, light, rest, floor, dimmed):
    """Below the laser's threshold, in a blocked beam, or in a dimmed one."""
    signal, etalon = resting(light, rest, floor, scans=24)
    signal[20_000:22_000] *= dimmed
    found = cut_scans(noisy(signal + 0.5), etalon, 0.05, 2059.915)
    assert found.dark == pytest.approx(0.5, abs=0.002)
    made = problem(found.wavenumber, FREE, quantity="intensity", options=NOISE)
    full, dim = Inverter(made).solve_many(found.signal[[3, 20]])
    for result in (full, dim) if dimmed else (full,):
        low, high = result.intervals["mole_fraction"]
        assert result.verdict == "accepted" and 0.001 < low < 0.002 < high < 0.003
    assert dimmed or "blocked beam" in dim.reason


def swept(light, scans=40, rest=0.0, knee=1e-9, moves=0.0, rise=1.0):
    """The light, the etalon and each sample's ramp, which `moves` in cm-1 from one to the next."""
    number, phase = np.divmod(np.arange(1000 * scans) / 1000 + 0.3, 1)
    ramp = (np.minimum(phase / rise, (1 - phase) / (1 - rise + 1e-9)) - rest) / (1 - rest)
    number, power = number.astype(int), 2 * knee * np.logaddexp(0, ramp / knee) + (rest == 0)
    wavenumber = 2060.9 - 1.5 * ramp - 0.3 * ramp**2 + np.broadcast_to(moves, scans + 1)[number]
    etalon = power * (1 + 0.2 * np.cos(2 * np.pi * wavenumber / 0.04))
    return power * light(wavenumber), etalon, number


@pytest.mark.parametrize("rise", [1, 0.5])
@pytest.mark.parametrize(
    "blocked",
    [range(3), range(30), range(30, 41), range(8, 41), [*range(0, 41, 10), *range(1, 41, 10)]],
)
def test_blocked_scans_anywhere_leave_the_period_and_give_the_dark_signal(light, blocked, rise):
    signal, etalon, number = swept(light, rise=rise)
    signal[np.isin(number, blocked)] = etalon[np.isin(number, blocked)] = 0
    found = cut_scans(noisy(signal + 0.6), noisy(etalon), 0.04, 2059.915)
    assert found.period == pytest.approx(1000, abs=0.02) and len(found.signal) == 39
    assert found.dark == pytest.approx(0.6, abs=0.001)
    assert found.wavenumber[[0, -1]] == pytest.approx([2060.9, 2059.1], abs=0.1)


@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize("offset", [-4, -1.2, 6])
@pytest.mark.parametrize(("rest", "blocked", "rise"), [(0.1, 0, 1), (0.1, 0, 0.5), (0, 25, 1)])
def test_no_offset_turns_a_record_upside_down(light, polarity, offset, rest, blocked, rise):
    signal, etalon, number = swept(light, rest=rest, rise=rise)
    signal, etalon = (noisy(trace * (number >= blocked)) for trace in (signal, etalon))
    plain = cut_scans(signal, etalon, 0.04, 2059.915, inverted=False)
    found = cut_scans(polarity * signal + offset, -etalon, 0.04, 2059.915)
    assert found.inverted == (polarity < 0) and found.dark == pytest.approx(offset, abs=0.002)
    assert found.wavenumber == pytest.approx(plain.wavenumber)
    assert found.signal == pytest.approx(plain.signal, abs=2e-4)


def test_the_lines_show_the_polarity_if_the_fringes_do_not(light):
    phase = np.arange(5000) / 1000 % 1
    wavenumber, power = 2060.9 - 1.8 * phase, 1 + 0.5 * phase
    steady = noisy(np.cos(2 * np.pi * wavenumber / 0.04))
    assert cut_scans(-noisy(power * light(wavenumber) ** 0.1), steady, 0.04, 2059.915).inverted
    with pytest.raises(InputError, match="--upright or --inverted"):
        cut_scans(noisy(power), steady, 0.04, 2059.915)
    with pytest.raises(InputError, match="no brighter than the dark"):
        cut_scans(noisy(power), steady, 0.04, 2059.915, inverted=True)


@pytest.mark.parametrize("scans", [3, 5, 8])
def test_a_triggered_record_that_ends_before_its_last_flyback(light, scans):
    phase = np.arange(1000 * scans) / 1000 % 1
    wavenumber, power = 2060.9 - 1.8 * phase, 1 + 0.5 * phase
    traces = power * [light(wavenumber) ** 0.05, 1 + 0.2 * np.cos(2 * np.pi * wavenumber / 0.04)]
    for seed in range(4):
        found = cut_scans(*np.random.default_rng(seed).normal(traces, 0.002), 0.04, 2059.915)
        assert found.period == pytest.approx(1000, abs=0.2) and len(found.signal) == scans


def test_a_period_that_does_not_repeat_the_record_is_refused(light):
    signal, etalon = map(noisy, swept(light)[:2])
    assert len(cut_scans(signal, etalon, 0.04, 2059.915, period=1000).signal) == 39
    for period in (1005, 750, 1500):
        with pytest.raises(InputError, match=f"does not repeat every {period} samples"):
            cut_scans(signal, etalon, 0.04, 2059.915, period=period)
    with pytest.raises(InputError, match="no one period fits"):
        cut_scans(np.delete(signal, range(20_000, 20_300)), etalon, 0.04, 2059.915)


@pytest.mark.parametrize(
    ("lag", "jitter", "knee"), [(3, 0, 1e-9), (8, 0, 1e-9), (0, 0.02, 1e-9), (0, 0, 0.02)]
)
def test_the_dark_signal_of_a_slow_detector_or_an_imperfect_laser(light, lag, jitter, knee):
    moves = np.random.default_rng(1).normal(0, jitter, 41)
    kept = lag / (lag + 1)
    traces = lfilter([1 - kept], [1, -kept], swept(light, rest=0.12, knee=knee, moves=moves)[:2])
    found = cut_scans(*noisy(traces + 0.4), 0.04, 2059.915)
    assert found.dark == pytest.approx(0.4, abs=0.004)


@pytest.mark.parametrize("direction", [1, -1])
def test_each_scan_has_the_dark_signal_of_its_own_ramp(light, direction):
    signal, etalon, number = (trace[::direction] for trace in swept(light, rest=0.1))
    glow = np.random.default_rng(1).normal(0.5, 0.2, 41)[number]
    found = cut_scans(noisy(signal + glow), noisy(etalon), 0.04, 2059.915)
    assert found.dark == pytest.approx(glow[found.starts.astype(int)], abs=0.001)
    assert len(found.signal) == 39


@pytest.mark.parametrize("rise", [1, 0.5])
def test_a_laser_that_drifts_over_several_fringes(problem, light, rise):
    signal, etalon, _ = swept(light, moves=np.linspace(-0.05, 0.05, 41), rise=rise)
    found = cut_scans(noisy(signal), noisy(etalon), 0.04, 2059.915)
    assert found.period == pytest.approx(1000, abs=0.1)
    made = problem(found.wavenumber, FREE, quantity="intensity", options=NOISE)
    for result in Inverter(made).solve_many(found.signal[[0, 20, -1]]):
        covers(result)


def test_the_noise_of_a_coarse_digitiser(light):
    signal, etalon = recorded(light, 0.97, period=3000, scans=3)
    steps = np.round(signal / 0.012) * 0.012
    expected = np.hypot(0.002, 0.012 / 12**0.5)
    assert cut_scans(steps, etalon, 0.06, 2059.91).noise == pytest.approx(expected, rel=0.15)


def test_the_command_writes_what_solve_reads(svpen, light, tmp_path):
    table = np.column_stack(recorded(light, 0.97, 4))
    np.savetxt(tmp_path / "a.csv", table, delimiter=",", header="PD (V),Etalon (V)", comments="")
    options = "--signal=PD", "--etalon=Etalon", "--fsr=1.79875 GHz", "--line=4854.58 nm"
    run = svpen("scans", tmp_path / "a.csv", *options, "--out", tmp_path / "scans.npz")
    assert run.status == 0 and "3 scans" in run.out
    model = {"use": "absorption", "molecule": "CO", "lines": "builtin", "quantity": "intensity"}
    tables = {"model": model, "parameters": FREE | {"path_length": 10}, "data": NOISE}
    made = Problem.from_file(None, tables, [tmp_path / "scans.npz"])
    assert (made.axis_unit, made.unit) == ("cm-1", "V")
    covers(Inverter(made).solve_many()[-1])


def test_records_that_cannot_be_cut(light):
    signal, etalon = recorded(light, 0.97)
    with pytest.raises(InputError, match="fringes"):
        cut_scans(signal, signal, 0.06, 2059.91)
    with pytest.raises(InputError, match="no ramp"):
        cut_scans(noisy(np.ones(3000)), etalon, 0.06, 2059.91)
    with pytest.raises(InputError, match="units of fsr"):
        cut_scans(signal, etalon, 1800, 2059.91)
    with pytest.raises(InputError, match="one column"):
        cut_scans(np.r_[signal, np.nan], etalon, 0.06, 2059.91)


@pytest.mark.parametrize("subtracted", [True, False])
def test_2f_over_1f_is_what_a_lock_in_gives(problem, spectrum, light, subtracted):
    laser = {"modulation_depth": 0.06, "intensity_modulation": 0.12, "intensity_phase": 215}
    laser |= {"second_modulation": 0.003, "second_phase": 80}
    axis, time = np.linspace(2059.7, 2060.5, 120), np.linspace(0, 2 * np.pi, 64, endpoint=False)
    power = 1 + 0.12 * np.cos(time + np.radians(215)) + 0.003 * np.cos(2 * time + np.radians(80))
    passed = light(np.add.outer(axis, 0.06 * np.cos(time)).ravel()).reshape(-1, 64)
    gas, empty = np.fft.rfft(power * passed).T, np.fft.rfft(power)
    expected = abs(gas[2] / abs(gas[1]) - (empty[2] / abs(empty[1]) if subtracted else 0))
    settings = {"use": "wms", "quantity": "2f/1f", "subtracted": subtracted}
    assert abs(spectrum(axis, GAS | laser, **settings) - expected).max() < 1e-3 * expected.max()
    if subtracted:
        covers(solve(problem(axis, FREE | laser, options=NOISE, **settings), noisy(expected)))


def test_a_laser_whose_intensity_modulation_is_a_little_off(problem, spectrum):
    laser = {"modulation_depth": 0.06, "intensity_modulation": 0.12, "intensity_phase": 215}
    axis, settings = np.linspace(2059.7, 2060.5, 120), {"use": "wms", "quantity": "2f/1f"}
    thin = {"mole_fraction": 2e-4}
    measured = spectrum(axis, GAS | thin | laser | {"intensity_modulation": 0.125}, **settings)
    free = GAS | laser | {"mole_fraction": (0, 0.1)}
    settings |= {"exact": ["width_scale", "speed_dependence", "stretch"], "options": NOISE}
    result = solve(problem(axis, free, **settings), noisy(measured))
    low, high = result.intervals["mole_fraction"]
    assert result.verdict == "accepted" and 1.7e-4 < low < 2e-4 < high


def test_a_record_is_solved_on_a_table_and_each_state_is_run(problem, spectrum):
    axis, kelvins = AXIS[::2], np.linspace(1250, 1150, 10)
    lights = [spectrum(axis, GAS | {"temperature": k}, quantity="transmittance") for k in kelvins]
    lights = np.repeat(lights, 20, axis=0)
    lights[77] = spectrum(axis, GAS | {"temperature": 2000}, quantity="transmittance")
    rows = noisy((1 + 0.4 * PLACE[::2]) * lights + 0.02)
    made = problem(axis, FREE, quantity="intensity", options=NOISE)
    results = Inverter(made).solve_many(rows)
    assert np.median([result.calls for result in results]) <= 3
    for row in (3, 77, 190):
        alone, shared = solve(made, rows[row]), results[row]
        assert shared.output == pytest.approx(made.simulate(**shared.state), abs=1e-12)
        low, high = alone.intervals["temperature"]
        assert shared.intervals["temperature"] == pytest.approx((low, high), abs=(high - low) / 20)


def test_like_scans_share_their_starts_and_get_the_answers_of_single_ones(problem, light):
    source = (1 + 0.4 * PLACE) * (1 + 0.004 * np.sin(2 * np.pi * 7.3 * AXIS))
    rows = noisy(np.tile(source * light(), (64, 1)))
    made = problem(AXIS, FREE, quantity="intensity", exact="zero_level", options=NOISE)
    results = Inverter(made).solve_many(rows)
    assert np.median([r.calls for r in results]) < Inverter(made).solve(rows[0]).calls
    for row in (3, 61):
        alone, shared = solve(made, rows[row]), results[row]
        bar = alone.uncertainty["temperature"]
        assert shared.uncertainty["temperature"] == pytest.approx(bar, rel=0.02)
        assert shared.state["temperature"] == pytest.approx(
            alone.state["temperature"], abs=bar / 10
        )


@pytest.mark.parametrize("quantity", ["transmittance", "absorbance"])
def test_a_little_cold_gas_is_not_taken_for_much_hot_gas(problem, data_dir, quantity):
    axis = np.linspace(7184.9, 7186.3, 400)
    free = {"temperature": (300, 3000), "mole_fraction": (0, 0.5), "path_length": 20}
    made = problem(axis, free, quantity=quantity, options=NOISE, **water(data_dir))
    for kelvin in (350, 400, 500):
        result = solve(made, noisy(made.simulate(temperature=kelvin, mole_fraction=0.02)))
        assert result.verdict == "accepted"
        assert result.state["temperature"] == pytest.approx(kelvin, rel=0.1)


@pytest.mark.parametrize("fringe", [0, 0.008])
def test_fringes_do_not_stand_in_for_the_gas_on_a_short_scan(problem, data_dir, fringe):
    axis = np.linspace(7185.37, 7185.83, 500)
    free = {"temperature": (300, 2400), "mole_fraction": (0, 1), "path_length": 25}
    made = problem(axis, free, quantity="intensity", options=NOISE, **water(data_dir))
    kelvins = np.linspace(950, 1750, 16)
    lights = [made.simulate(temperature=k, mole_fraction=0.13, shift=0, stretch=0) for k in kelvins]
    rows = noisy((1 - 0.25 * PLACE) * (1 + fringe * np.sin(19 * PLACE)) * np.array(lights))
    alone = [solve(made, row) for row in rows]
    for results in alone, Inverter(made).solve_many(rows):
        assert {result.verdict for result in results} == {"accepted"}
        assert [r.state["temperature"] for r in results] == pytest.approx(kelvins, abs=300)
        terms = [len(made.model.details(result)[0].rows) for result in results]
        assert terms == [2 if fringe else 1] * len(rows)


def test_a_modulated_line_that_is_out_of_place_is_not_taken_for_hot_gas(problem, data_dir):
    free = {"temperature": (300, 2500), "mole_fraction": (0, 1), "shift": (-0.03, 0.03)}
    laser = {"modulation_depth": 0.075, "intensity_modulation": 0.1, "intensity_phase": 210}
    settings = {"use": "wms", "quantity": "2f/1f", "options": NOISE} | water(data_dir)
    made = problem(
        np.linspace(7185.25, 7185.95, 150), free | laser | {"path_length": 18}, **settings
    )
    kelvins, shifts = np.linspace(420, 820, 16), np.resize([0.019, -0.02], 16)
    pairs = zip(kelvins, shifts, strict=True)
    rows = noisy([made.simulate(temperature=k, mole_fraction=0.08, shift=s) for k, s in pairs])
    results = Inverter(made).solve_many(rows)
    assert {result.verdict for result in results} == {"accepted"}
    assert [result.state["temperature"] for result in results] == pytest.approx(kelvins, rel=0.02)


@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize("rise", [1, 0.5, 0.08])
@pytest.mark.parametrize(
    ("depth", "width", "centre", "dimmest"),
    [(2, 0.15, 0.5, 0.4), (2, 0.08, 0.68, 0.45), (1, 0.12, 0.25, 0.3), (6, 0.05, 0.78, 0.7)],
)
def test_a_deep_line_is_not_taken_for_a_corner_of_the_ramp(
    polarity, rise, depth, width, centre, dimmest
):
    phase = (np.arange(7000) / 900.3 + 0.2) % 1
    ramp = np.minimum(phase / rise, (1 - phase) / (1 - rise + 1e-9))
    wavenumber, power = 2060 - 1.2 * (ramp - centre), dimmest + (1 - dimmest) * ramp
    signal = 2 * power * np.exp(-depth / (1 + ((wavenumber - 2060) / width) ** 2))
    etalon = 2 * power * (1 + 0.4 * np.cos(2 * np.pi * wavenumber / 0.033))
    for dark in None, 0:
        found = cut_scans(noisy(polarity * signal), noisy(etalon), 0.033, 2060, dark=dark)
        true = wavenumber[int(found.starts[0]) :][: len(found.wavenumber)]
        assert found.inverted == (polarity < 0) and np.ptp(true) > 1.1
        assert found.wavenumber == pytest.approx(true, abs=0.03)
        assert np.ptp(found.wavenumber - true) < 0.003


def hard(rise, fringes, chirp, dimmest, depth, width, centre, phase=0.0):
    """The detector, the etalon and its free spectral range; then the true wavenumbers."""
    time = (np.arange(9000) / 1000.0 + 0.2) % 1
    ramp = np.minimum(time / rise, (1 - time) / (1 - rise + 1e-9))
    wavenumber = 2060 - 1.5 * ((1 - chirp) * (ramp - centre) + chirp * (ramp**2 - centre**2))
    power, fsr = 2 * (dimmest + (1 - dimmest) * ramp), 1.5 / fringes
    signal = power * np.exp(-depth / (1 + ((wavenumber - 2060) / width) ** 2))
    etalon = power * (1 + 0.25 * np.cos(2 * np.pi * wavenumber / fsr + phase))
    return (*noisy([signal, etalon]), fsr), wavenumber


def has_its_axis(found, wavenumber):
    errors = found.wavenumber - wavenumber[int(found.starts[0]) :][: len(found.wavenumber)]
    return np.ptp(errors) < 0.02 and abs(errors.mean()) < 0.05


@pytest.mark.parametrize(
    "shape",
    [
        (7, -0.06, 0.8, 0.9, 0.11, 0.6),
        (6, 0.2, 0.8, 3, 0.06, 0.63),
        (6, 0.25, 0.47, 2.7, 0.12, 0.52),
        (13, -0.1, 0.23, 0.6, 0.045, 0.25),
        (20, 0, 0.4, 1.7, 0.095, 0.75),  # its lines are a quarter of a period apart
    ],
)
def test_no_scan_runs_round_the_corner_of_a_triangle(shape):
    for phase in range(6):
        record, wavenumber = hard(0.5, *shape, phase)
        found = cut_scans(*record, 2060, inverted=False)
        assert found.period == pytest.approx(1000, abs=1) and has_its_axis(found, wavenumber)


def test_a_ramp_that_a_line_and_a_chirp_both_tilt_must_be_named():
    record, wavenumber = hard(0.97, 12, -0.23, 0.76, 0.8, 0.14, 0.78)
    with pytest.raises(InputError, match="--rising or --falling"):
        cut_scans(*record, 2060, inverted=False)
    assert has_its_axis(cut_scans(*record, 2060, inverted=False, falling=False), wavenumber)


def test_a_line_beyond_the_last_fringe_fixes_no_axis():
    with pytest.raises(InputError, match="no line fixes the axis"):
        cut_scans(*hard(1, 6, 0, 0.4, 1.5, 0.05, 0.96)[0], 2060, inverted=False)


@pytest.mark.parametrize("lag", [7, 18])
def test_a_scan_starts_once_the_tuning_has_settled(lag):
    ramp, kept = (np.arange(9000) / 1200 + 0.2) % 1, lag / (lag + 1)
    wavenumber = 2060.6 - 0.75 * (ramp + lfilter([1 - kept], [1, -kept], ramp))
    signal = (1 + ramp) * np.exp(-0.4 / (1 + ((wavenumber - 2060) / 0.03) ** 2))
    for phase in range(6):
        etalon = (1 + ramp) * (1 + 0.1 * np.cos(2 * np.pi * wavenumber / 0.033 + phase))
        assert has_its_axis(cut_scans(*noisy([signal, etalon]), 0.033, 2060), wavenumber)

"""A unit in a header or on an array is converted or refused, and never dropped."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pint
import pytest

from svpen_core import ForwardModel, InputError, Problem, convert, read_table, solve

T = np.linspace(0, 4, 9)
BOX = {"a": (0.1, 5), "k": (0.1, 5)}


def decay(a, k):
    return a * np.exp(-k * T)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["pint", "astropy"])
def carrying(request):
    if request.param == "pint":
        return pint.UnitRegistry().Quantity
    units = pytest.importorskip("astropy.units")
    return lambda values, unit: units.Quantity(values, unit.replace("degC", "deg_C"))


@pytest.mark.parametrize(
    ("written", "wanted", "factor"),
    [
        ("W/m2-sr-nm", "mW/cm2/sr/nm", 0.1),
        ("mW/m2 sr cm-1", "mW/cm2/sr/cm-1", 1e-4),
        ("W/(m2-sr-µm)", "W/m2/sr/nm", 1e-3),
        ("W/m·K", "mW/(m K)", 1e3),
        ("LBF", "N", 4.4482216152605),
        ("PSIA", "kPa", 6.894757293168),
        ("KPa", "Pa", 1e3),
        ("Mpa", "Pa", 1e6),
        ("PA", "kPa", 1e-3),
        ("KG/S", "g/s", 1e3),
        ("LBM/HR", "kg/s", 0.45359237 / 3600),
        ("TORR", "atm", 1 / 760),
        ("CM-1", "1/m", 100),
        ("Angstrom", "nm", 0.1),
        ("R", "K", 5 / 9),
        ("S", "ms", 1e3),
        ("1000 lbf", "lbf", 1000),
    ],
)
def test_spellings_with_one_reading(written, wanted, factor):
    assert convert(1.0, written, wanted) == pytest.approx(factor)


@pytest.mark.parametrize(
    ("written", "wanted", "message"),
    [
        ("psig", "Pa", "'psig' is a gauge"),
        ("bar(g)", "Pa", "gauge"),
        ("MPA", "Pa", "MPa or mPa"),
        ("dB/km", "1/cm", "'dB/km'"),
        ("300 K", "K", "'300 K'"),
    ],
)
def test_spellings_that_are_refused_by_name(written, wanted, message):
    with pytest.raises(InputError, match=message):
        convert(1.0, written, wanted)


def from_files(*texts, model=None, **data):
    names = [f"{at}.csv" for at in range(len(texts))]
    for name, text in zip(names, texts, strict=True):
        with open(name, "w") as file:  # noqa: PTH123
            file.write(text)
    model = model or {"use": "function", "target": decay}
    return Problem.from_file(None, {"model": model, "parameters": BOX, "data": data}, names)


@pytest.mark.parametrize("remark", ["dB/km", "run 2", "psig", "300 K"])
def test_remarks_are_harmless_where_nothing_is_converted(remark):
    rows = "\n1,2,3\n2,4,5\n"
    problem = from_files(f"x (raw),y ({remark}),sd (one sigma){rows}", f"x,y,sd{rows}", noise="sd")
    assert problem.observe().values.tolist() == [[2, 4], [2, 4]]
    problem = from_files(f"x,y ({remark}),y (400 K){rows}", value="all others")
    assert problem.observe().values.tolist() == [[2, 4], [3, 5]]


def test_noise_and_further_columns_need_a_known_unit():
    text = "x,y (V),z (mvolts dc)\n1,2,3\n2,4,5\n"
    for keys in ({"value": "y", "noise": "z"}, {"value": ["y", "z"]}):
        with pytest.raises(InputError, match="mvolts dc"):
            from_files(text, **keys)
    problem = from_files(text, value="y", noise={"column": "z", "unit": "mV"})
    assert problem.observe().noise.tolist() == [[0.003, 0.005]]
    with pytest.raises(InputError, match="says 'mV'"):
        from_files("x,y (V),z (mV)\n1,2,3\n2,4,5\n", value={"columns": [1, 2], "unit": "V"})


@pytest.mark.parametrize(
    ("header", "factor"),
    [("U (V),sd_mV", 1e-3), ("U_V,sd_mV", 1e-3), ("U_mV,sd_mV", 1), ("V (mV),sd_V", 1)],
)
def test_noise_may_have_its_unit_after_an_underscore(header, factor):
    problem = from_files(f"x,{header}\n1,2,3\n2,4,5\n", value=1, noise={"column": 2})
    assert problem.observe().noise[0] == pytest.approx([3 * factor, 5 * factor])


@pytest.mark.parametrize("keys", [{"value": 1, "noise": {"column": 2}}, {"value": [1, 2]}])
def test_two_unknown_units_that_differ_are_refused(keys):
    with pytest.raises(InputError, match="'Vrms' and 'mVrms'"):
        from_files("x,U (Vrms),W (mVrms)\n1,2,3\n2,4,5\n", **keys)
    assert from_files("x,U (Vrms),W (Vrms)\n1,2,3\n2,4,5\n", **keys).observe().values[0, 0] == 2


class Gauge(ForwardModel):
    def simulate(self, a, k):
        return {"p": a * k}

    def output_units(self):
        return {"p": "Pa"}


def test_named_outputs_need_a_known_unit(monkeypatch):
    monkeypatch.setattr(
        "svpen_core._io.problem_file.document.Problem", lambda _, *a, **k: Problem(Gauge, *a, **k)
    )
    assert from_files("p (KPA)\n2\n", outputs=["p"]).observe().values == 2e3
    with pytest.raises(InputError, match="'MPA'"):
        from_files("p (MPA)\n2\n", outputs=["p"]).observe()
    stated = {"p": {"column": "p", "unit": "MPa"}}
    assert from_files("p (MPA)\n2\n", outputs=stated).observe().values == 2e6


def test_observations_and_noise_that_carry_units(carrying):
    volts = decay(2, 1.3)
    problem = Problem(decay, BOX, unit="V", noise=carrying(10, "mV"))
    assert solve(problem, carrying(1e3 * volts, "mV")).state["a"] == pytest.approx(2, abs=0.02)
    for rows in (
        carrying([1e3 * volts] * 2, "mV"),
        [volts, carrying(1e3 * volts, "mV")],
        [[carrying(1e3 * value, "mV") for value in volts]] * 2,
    ):
        seen = problem.observe(rows)
        assert np.allclose(seen.values, [volts] * 2) and seen.noise == pytest.approx(0.01)
    warm = Problem(decay, BOX, unit="K", noise=carrying(2, "degC")).observe([carrying(T, "degC")])
    assert np.allclose(warm.values, T + 273.15) and warm.noise == pytest.approx(2)
    with pytest.raises(InputError, match="in mV"):
        solve(Problem(decay, BOX), carrying(volts, "mV"))


def test_named_values_that_carry_units(carrying):
    for noise, expected in ({"p": carrying(1, "hPa")}, 100), (carrying(1, "%"), 20):
        seen = Problem(Gauge, BOX, noise=noise).observe([{"p": carrying(2, "kPa")}])
        assert seen.values == 2000 and seen.noise == pytest.approx(expected)


def test_axes_and_parameters_that_carry_units(carrying):
    assert Problem(decay, BOX, axis=carrying(T, "ms")).axis_unit == "ms"
    assert np.allclose(Problem(decay, BOX, axis=carrying(T, "ms"), axis_unit="s").axis, T / 1e3)
    parameters = {
        "a": {"bounds": carrying([100, 5000], "mV"), "start": carrying(1, "V"), "unit": "V"},
        "k": {"value": carrying(60, "1/min"), "unit": "1/s"},
    }
    ranges = Problem(decay, parameters).space.ranges
    assert ranges == {"a": pytest.approx((0.1, 5)), "k": pytest.approx((1, 1))}
    with pytest.raises(InputError, match=r"Parameter 'a'.*in mV"):
        Problem(decay, BOX | {"a": carrying([100, 5000], "mV")})


MONTHS = np.arange("2023-01", "2023-04", dtype="datetime64[M]")


@pytest.mark.parametrize(
    "axis",
    [
        MONTHS,
        MONTHS.astype("datetime64[ns]"),
        list(MONTHS),
        MONTHS.astype("datetime64[D]") - np.datetime64("1970-01-01"),
        [date(2023, month, 1) for month in (1, 2, 3)],
        np.array([datetime(2023, month, 1, tzinfo=UTC) for month in (1, 2, 3)]),
        pd.Series(MONTHS.astype("datetime64[s]")),
        pd.DatetimeIndex(MONTHS.astype("datetime64[s]"), tz="UTC").tz_convert("Asia/Tokyo"),
    ],
)
def test_dates_count_in_seconds_as_in_files(axis, tmp_path):
    (tmp_path / "a.csv").write_text("t,y\n2023-01-01,1\n2023-02-01,2\n2023-03-01,3\n")
    problem = Problem(decay, BOX, axis=axis)
    assert problem.axis.tolist() == read_table("a.csv").column("t").tolist()
    assert problem.axis_unit == "s"

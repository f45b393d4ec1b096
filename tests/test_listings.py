"""Reading values and tables from the middle of a program's output."""

import shutil

import numpy as np
import pytest

from svpen_core import InputError, Problem, solve
from svpen_core._components.models.resampling import resample

LISTING = """\
1   HEATX  RELEASE 4.2        03/01/1987                      PAGE    1
0 INPUT ECHO
      3   0.5   12
   ITER    RESIDUAL
      1   0.100D+00
      2   0.100D-03
  DRAG COEFFICIENT ........  0.9000D+00
0 TEMPERATURE HISTORY
      TIME    WALL TEMP        FLUX
     (SEC)        (K)        (W/M2)
  ---------------------------------
     0.000   3.0000D+02-1.00000E+02
     1.000   3.1000D+02-2.00000E+02
1   HEATX  RELEASE 4.2        03/01/1987                      PAGE    2
0 TEMPERATURE HISTORY
      TIME    WALL TEMP        FLUX
     (SEC)        (K)        (W/M2)
  ---------------------------------
     2.000   3.2000D+02 0.12345-101
  *** WARNING: STEP HALVED 2 TIMES
     3.000   3.3000D+02  .40000Q+03
\f   HEATX  RELEASE 4.2        03/01/1987                      PAGE    3
     4.000   3.4000D+02 5.00000E+02
     5.0003.5000000D+026.000000E+02
  DRAG COEFFICIENT ........  0.1250D+01   LIFT (KN) = -.25
  STEP 1 ENERGY= 1.5D0
  STEP 2 ENERGY= 2.5D0
"""
CASES = "".join(f"Load case {n}\n x  u\n 0  {n}\n 1  {n}.5\n 2  {n}.75\n\n" for n in (1, 2, 3))


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def run(text, points=None, **settings):
        (tmp_path / "listing").write_text(text)
        model = {"use": "command", "arguments": ["cat", tmp_path / "listing"], **settings}
        return Problem(model, {}, axis=points).simulate()

    return run


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"column": "wall temp"}, [300, 310, 320, 330, 340, 350]),
        ({"column": "FLUX"}, [-100, -200, 0.12345e-101, 400, 500, 600]),
        ({"after": "temperature  history", "column": 1}, [300, 310, 320, 330, 340, 350]),
        ({"after": "input echo"}, [3, 0.5, 12]),
        ({"column": "residual"}, [0.1, 1e-4]),
        ({"column": "drag coefficient"}, [1.25]),
        ({"after": "DRAG COEFFICIENT", "occurrence": 0}, [0.9]),
        ({"column": "lift"}, [-0.25]),
        ({"pattern": r"ENERGY= (\S+)"}, [1.5, 2.5]),
        ({"pattern": r"ENERGY= (\S+)", "occurrence": -1}, [2.5]),
    ],
)
def test_a_fortran_listing_is_read_across_its_pages(read, settings, expected, line_end):
    assert read(LISTING.replace("\n", line_end), **settings).tolist() == expected


HEAD = "1 HEATX RELEASE 4\n0 NODE      X    TEMP    FLUX\n"
ROWS = [f"{n:6}{n / 10:7.2f}{300 + n:8.1f}{-n:8.1f}" for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("at", "row"),
    [
        (1, ROWS[1] + " *"),
        (3, ROWS[3] + "  <-- MAX"),
        (3, ROWS[3][:-8]),
        (1, " " * 6 + ROWS[1][6:]),
        (0, "0" + ROWS[0][1:]),
        (3, ROWS[3] + "\n TOTAL   1.00  1210.0   -10.0"),
    ],
)
def test_a_table_keeps_its_rows_past_remarks_blanks_and_totals(read, at, row):
    rows = [*ROWS[:at], row, *ROWS[at + 1 :]]
    assert read(HEAD + "\n".join(rows), column="temp").tolist() == [301, 302, 303, 304]


@pytest.mark.parametrize(
    "text",
    [
        "MASS.......55.0",
        "MASS.......55",
        "MASS . . . .55.0",
        "MASS = 0.55E 02",
        "MASS = 55\nADDED MASS = 2",
        "TOTAL MASS = 55",
    ],
)
@pytest.mark.parametrize("above", ["", HEAD + "\n".join(ROWS)])
def test_a_label_gives_its_own_whole_number(read, above, text):
    assert read(f"{above}\n{text}\n", column="mass") == [55]


@pytest.mark.parametrize(
    "text", ["MASS = -1.#IND", "MASS = 1.#INF00", "MASS = 1,234.5", "DRY MASS = 1\nWET MASS = 2"]
)
def test_a_doubtful_label_fails_the_call(read, text):
    with pytest.raises(InputError, match=r"NaN|whole label"):
        read(HEAD + "\n".join([*ROWS, text]), column="mass")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v = 12.5m", [0.0125]),
        ("A run\nv= -1.5Meg at= 3.0n", [-1.5e6]),
        ("A run\nv = 4k7", [4700]),
        ("t v\n1 12.5m\n2 900m", [0.0125, 0.9]),
        ("A run\n\n t v\n 0. 0.\n 1.0m 12.5u\n 2.0m 1.2", [0, 12.5e-6, 1.2]),
    ],
)
def test_a_scale_suffix_is_refused_until_it_is_explained(read, text, expected):
    with pytest.raises(InputError, match="scale or a unit"):
        read(text, column="v")
    assert read(text, column="v", suffixes="spice").tolist() == expected


def test_units_and_suffixes_elsewhere_are_left_alone(read):
    assert read("A run\nv = 12.5m", column="v", suffixes="units") == [12.5]
    assert read("A run with a 2m rod\nv = 300K\nr = 1k", column="v") == [300]


def test_a_title_is_no_label_in_a_plain_table(read):
    assert read("Wing lift 2024\n\nlift,1.25\ndrag,0.5\nmass,3.5\n", column="lift") == [1.25]


def test_a_numbered_marker_keeps_to_its_own_part(read):
    text = "CASE 1\nSTRESS = 4.\nCASE 2\nDIVERGED\nCASE 10\nSTRESS = 9.\n"
    assert read(text, after="case 1", column="stress") == [4]
    with pytest.raises(InputError, match="after 'case 2'"):
        read(text, after="case 2", column="stress")


def test_the_groups_of_a_pattern_are_columns(read):
    pattern = r"STEP (?P<step>\d) ENERGY= (?P<energy>\S+)"
    assert read(LISTING, [1.5], pattern=pattern, axis="step", column="energy") == [2]


def test_of_several_tables_one_must_be_chosen(read):
    assert read(CASES, [0, 1], column="u", axis="x", after="case 2").tolist() == [2, 2.5]
    assert read(CASES, column="u", occurrence=-1).tolist() == [3, 3.5, 3.75]
    with pytest.raises(InputError, match="3 such tables, from the lines 3, 9, 15"):
        read(CASES, [0, 1], column="u", axis="x")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"after": "pressure"}, "no line with 'pressure'"),
        ({"column": "pressure"}, "no table with 'pressure'. Its tables have the columns ITER, RES"),
        ({"column": "flux", "occurrence": 1}, "there are 1 tables"),
        ({"pattern": "("}, "no regular expression"),
        ({"pattern": "x"}, "in brackets"),
        ({"pattern": "(xyz)"}, "nothing in stdout.txt matches"),
    ],
)
def test_what_is_not_there_is_named(read, settings, message):
    with pytest.raises(InputError, match=message):
        read(LISTING, **settings)


@pytest.mark.parametrize("spoilt", ["**********", "       NaN", "  diverged"])
def test_a_spoilt_number_fails_the_call(read, spoilt):
    with pytest.raises(InputError, match="NaN"):
        read(LISTING.replace("3.1000D+02-", spoilt + " "), [0.5], column="wall temp", axis="time")


def test_several_templates_and_output_files(tmp_path):
    (tmp_path / "a.tpl").write_text("x y\n0 {{a}}\n1 0\n")
    (tmp_path / "b.tpl").write_text("Done.\nTotal mass is {{b}} kg\n")
    model = {
        "use": "command",
        "arguments": ["sh", "-c", "cat > first.out; cat deck/b"],
        "template": [tmp_path / "a.tpl", tmp_path / "b.tpl"],
        "input": ["a", "deck/b"],
        "outputs": {"y": {"output": "first.out", "axis": "x"}, "mass": "total mass"},
    }
    output = Problem(model, {"a": 4, "b": 7}, axis=[0.25, 0.5]).simulate()
    assert (output["y"].tolist(), output["mass"]) == ([3, 2], 7)


def test_a_coarse_curve_is_interpolated_without_bias_and_a_corner_without_ringing():
    x, points = np.linspace(0, 4, 11), np.linspace(0, 4, 97)
    error = resample(x, np.exp(-1.3 * x), points, True) - np.exp(-1.3 * points)
    assert np.abs(error).max() < 1.5e-3 and abs(error.mean()) < 1e-4  # straight lines: 26e-3, 4e-3
    for shape in (np.sign(x - 1.9), np.abs(x - 2), np.maximum(x - 1.3, 0)):
        straight = resample(x, shape, points, False)
        assert resample(x, shape, points, True) == pytest.approx(straight, abs=1e-12)
    assert resample(np.array([0, 1, 1, 2.0]), np.array([0, 0, 5, 5.0]), points[23:26], True) == (
        pytest.approx([0, 5, 5])
    )


CIRCUIT = """\
Low-pass filter
V1 in 0 PULSE(0 1 0 1n 1n 3m 1) AC 1
R1 in out {{R}}
C1 out 0 1u
.options reltol=1e-6
"""


@pytest.fixture
def ngspice(tmp_path):
    if not shutil.which("ngspice"):
        pytest.skip("needs ngspice")

    def model(analysis, **settings):
        (tmp_path / "rc.cir.tpl").write_text(f"{CIRCUIT}{analysis}\n.end\n")
        deck = {"arguments": "ngspice -b rc.cir", "template": tmp_path / "rc.cir.tpl"}
        return {"use": "command", **deck, **settings}

    return model


def test_ngspice_gives_a_resistance_from_a_transient(ngspice):
    times = np.linspace(1e-4, 6e-3, 60)
    exact = np.exp(-np.maximum(times - 3e-3, 0) / 1.2e-3) - np.exp(-times / 1.2e-3)
    model = ngspice(".tran 20u 6m\n.print tran v(out)", axis="time", column="v(out)")
    problem = Problem(model, {"R": (300, 5000)}, 0.002, axis=times)
    result = solve(problem, exact + np.random.default_rng(0).normal(0, 0.002, 60))
    assert (result.verdict, result.failures) == ("accepted", 0)
    assert result.state["R"] == pytest.approx(1200, abs=3 * result.uncertainty["R"])
    assert result.uncertainty["R"] < 3


def test_ngspice_spreads_a_wide_table_over_several(ngspice):
    analysis = ".tran 20u 6m\n.print tran v(in) v(out) i(v1) v(in,out)\n.op"
    model = ngspice(analysis, axis="time", outputs={"in": "v(in)", "drop": "v(in)-v(out)"})
    output = Problem(model, {"R": 1000}, axis=[1e-3, 2.99e-3, 3.01e-3]).simulate()
    assert output["in"] == pytest.approx([1, 1, 0], abs=1e-9)
    assert output["drop"][0] == pytest.approx(np.exp(-1), rel=1e-3)


def test_ngspice_prints_a_complex_response(ngspice):
    model = ngspice(".ac dec 5 10 10k\n.print ac v(out)", axis="frequency", column="v(out)")
    problem = Problem(model, {"R": 1000}, axis=[20, 130, 777])
    assert problem.simulate() == pytest.approx(1 / (1 + 2e-3j * np.pi * problem.axis), abs=1e-3)

import numpy as np
import pytest
from scipy.io import savemat

from svpen_core import InputError, Problem, validate
from svpen_core._io.tables.section import DataFiles

AXIS = np.array([10.0, 10.5, 11.0, 11.5, 12.0, 12.5])
RUNS = np.array([[3, 1, 4, 1, 5, 9], [2, 7, 1, 8, 2, 8], [1, 4, 1, 4, 2, 1]]) + 0.5
GRID = {"start": 10, "step": 0.5, "stop": 12.5}


def text(rows, header=None):
    return "\n".join(",".join(map(str, row)) for row in [*([header] if header else []), *rows])


def columns(*series, header=None):
    return text(zip(*series, strict=True), header and header.split(","))


def load(data):
    (found,) = data.load(data.file)
    return found


@pytest.fixture
def section(tmp_path):
    def section(*contents, **keys):
        paths = [tmp_path / f"run {number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return validate(DataFiles, {"file": paths} | keys, "[data]")

    return section


LABELLED = [[name, *run] for name, run in zip("abc", RUNS, strict=True)]
TIMED = [[time, *run] for time, run in enumerate(RUNS)]


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (columns(AXIS, *RUNS), {}),
        (columns(AXIS, *RUNS, header="x,run 1,run 2,run 3"), {}),
        (columns(AXIS, *RUNS, header="x,0.1,0.2,0.3"), {}),
        (columns(range(6), AXIS, *RUNS, header=",x,s1,s2,s3"), {}),
        (columns(AXIS, *RUNS, header="x,dawn,noon,dusk"), {"value": "all others"}),
        (columns(*RUNS, AXIS, header="p,q,r,x"), {"axis": "X", "value": ["p", "Q", 2]}),
        (columns(AXIS, *RUNS, AXIS), {"axis": 0, "value": {"columns": {"first": 1, "last": 3}}}),
        (columns(*RUNS), {"axis": GRID}),
        (columns(*RUNS), {"axis": {"start": 10, "step": 0.5}}),
        (columns(*RUNS), {"axis": {"start": 10, "stop": 12.5, "count": 6}}),
        (columns(*RUNS), {"axis": AXIS.tolist()}),
        (columns(AXIS, *RUNS), {"axis": GRID}),
        (text(RUNS), {"axis": GRID}),
        (text(LABELLED), {"axis": GRID}),
        (text(TIMED), {"axis": GRID}),
        (text(TIMED, ["", *range(6)]), {"axis": GRID}),
        (text(TIMED, ["time", *AXIS]), {"axis": GRID}),
        (text(TIMED, ["time", *AXIS]), {"axis": {"row": "header"}}),
        (text(LABELLED, ["sample", *AXIS]), {}),
        (text([AXIS, *RUNS]), {"axis": {"row": 0}}),
        (text([AXIS, *RUNS]), {"axis": {"row": "header"}}),
        (text([AXIS, *RUNS]), {"axis": GRID}),
    ],
)
def test_many_observations_in_columns_or_rows(section, content, keys):
    found = load(section(content, **keys))
    assert np.array_equal(found.values, RUNS) and np.array_equal(found.axis, AXIS)
    assert len(set(found.labels)) == 3 and not found.faults


@pytest.mark.parametrize(
    ("content", "keys", "count"),
    [
        (columns(RUNS[0]), {}, 1),
        (text(RUNS[:1]), {}, 1),
        (columns(*RUNS, header="value1,value2,value3"), {}, 3),
        (columns(*RUNS), {"value": "all"}, 3),
        (text(RUNS), {"value": {"rows": "all"}}, 3),
        (text(LABELLED), {"value": {"rows": ["a", 1]}}, 2),
    ],
)
def test_observations_without_an_axis(section, content, keys, count):
    found = load(section(content, **keys))
    assert found.axis is None and np.array_equal(found.values, RUNS[:count])


def test_the_axis_keeps_its_order(section):
    axis = [5.0, 4.0, 4.0, 4.5, 1.0, 3.0]
    found = load(section(columns(axis, RUNS[0])))
    assert found.axis.tolist() == axis and found.labels == ["run 0.csv"]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (columns(AXIS, *RUNS[:2], header="x,y,y_err"), {}, "several kinds"),
        (columns(AXIS, *RUNS[:2], header="x,signal,pressure"), {}, "several kinds"),
        (columns(AXIS, RUNS[0], [0.1] * 6), {}, "several kinds"),
        (columns(RUNS[0], AXIS), {}, "axis = 1"),
        (columns(range(6), AXIS, RUNS[0]), {}, "only counts the rows"),
        (text([AXIS, *RUNS]), {}, "row = 0"),
        (text([*RUNS, *RUNS]), {"axis": GRID}, "either may hold"),
        (columns(AXIS + 3, RUNS[0]), {"axis": GRID}, "not the axis that is given"),
        (text(LABELLED, ["s", *AXIS + 3]), {"axis": GRID}, "other points"),
        (columns(RUNS[0][:4]), {"axis": GRID}, "axis has 6 points.*has 4"),
        (columns(AXIS, RUNS[0], header="x,Alpha"), {"value": "Alfa"}, "Did you mean 'Alpha'"),
        (columns(AXIS, RUNS[0]), {"value": "Alpha"}, "no row of names"),
        (columns(AXIS, RUNS[0]), {"axis": 1, "value": 1}, "both axis and value"),
        (columns(AXIS, RUNS[0]).replace("4.5", "4.5.1"), {}, "line 3"),
        (columns(AXIS, *RUNS).replace("11.0", ""), {}, "line 3: column 0"),
        (columns(AXIS, RUNS[0], RUNS[1] - 1.5), {"noise": {"column": 2}}, "above 0 at line 3"),
        (columns(RUNS[0]), {"axis": {"start": 1}}, "two of step"),
        (columns(RUNS[0]), {"axis": {"start": 1, "step": -1, "stop": 5}}, "cannot go"),
        (columns(RUNS[0]), {"axis": {"start": 1, "step": 1e-12, "stop": 5}}, "limit"),
        (columns(RUNS[0]), {"axis": {"column": 0, "start": 1}}, "one way"),
        (columns(RUNS[0]), {"axis": {"colum": 0}}, "Did you mean 'column'"),
    ],
)
def test_doubtful_layouts_are_refused(section, content, keys, message):
    with pytest.raises(InputError, match=message):
        load(section(content, **keys))


def test_units_come_from_the_user_or_else_from_the_file(section):
    content = columns(AXIS, RUNS[0], RUNS[1], header="x (nm),y (V),sd (mV)")
    found = load(section(content, noise="sd"))
    assert (found.axis_unit, found.unit) == ("nm", "V")
    assert found.noise == pytest.approx(RUNS[1] / 1000)
    assert found.source == "run 0.csv: 'y (V)' in V against 'x (nm)' in nm, 6 points"
    assert load(section(content, value="y", axis={"unit": "nanometer"})).axis_unit == "nanometer"
    with pytest.raises(InputError, match="says 'nm' where the problem says 'cm-1'"):
        load(section(content, value="y", axis={"unit": "cm-1"}))
    remarked = load(section(columns(AXIS, RUNS[0], header="x,y (corrected)")))
    assert remarked.unit == "corrected" and " in corrected" not in remarked.source
    mixed = load(section(content, value="all others"))
    assert mixed.values == pytest.approx(np.array([RUNS[0], RUNS[1] / 1000]))


def observed(folder, noise):
    (folder / "y.csv").write_text(columns(RUNS[0]))
    (folder / "problem.toml").write_text('[data]\nfile = "y.csv"\nvalue.unit = "K"')
    (folder / "sim.py").write_text("def flat(level):\n    return [level] * 6")
    model = {"use": "function", "target": "sim.py:flat"}
    changes = {"model": model, "parameters.level": [0, 9], "data.noise": noise}
    return Problem.from_file(folder / "problem.toml", changes).observe()


@pytest.mark.parametrize(
    "noise",
    [
        0.5,
        "0,5 degC",
        "500 mK",
        {"level": 500, "unit": "mK"},
        [0.5] * 6,
        {"level": [500, "0.5 K"] * 3, "unit": "mK"},
    ],
)
def test_stated_noise(tmp_path, noise):
    assert observed(tmp_path, noise).noise == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("noise", "message"),
    [([1, 2], "noise has 2"), (0, "greater than 0"), ("-1 K", "positive"), ("2 V", "V to K")],
)
def test_a_noise_that_does_not_fit_is_refused(tmp_path, noise, message):
    with pytest.raises(InputError, match=message):
        observed(tmp_path, noise)


def test_no_file():
    assert load(DataFiles()).values.shape == (0, 0)
    found = load(DataFiles(axis={"start": 2375, "step": 0.1, "stop": 2395, "unit": "cm-1"}))
    assert found.values.shape == (0, 201) and found.axis[-1] == pytest.approx(2395)


def test_one_bad_observation_does_not_stop_the_rest(section):
    found = load(section(columns(AXIS, *RUNS).replace("7.5", "oops")))
    assert list(found.faults) == [1] and "line 2" in found.faults[1]
    assert np.isnan(found.values[1]).all() and np.array_equal(found.values[::2], RUNS[::2])


def test_several_files(section, tmp_path):
    contents = ["rubbish", *(columns(AXIS, run, run / 10) for run in RUNS[:2])]
    contents.append(columns(AXIS[:5], RUNS[2][:5], RUNS[2][:5]))
    data = section(*contents, noise={"column": 2})
    first, second = data.load(data.file)
    assert first.labels == ["run 0.csv", "run 1.csv", "run 2.csv"] and list(first.faults) == [0]
    assert np.array_equal(first.values[1:], RUNS[:2]) and len(second.axis) == 5
    assert np.array_equal(first.noise[1:], RUNS[:2] / 10)
    assert next(data.load([tmp_path / "run 2.csv"])).labels == ["run 2.csv"]


def test_a_pattern_gives_files_in_the_order_of_their_numbers(section, tmp_path):
    section(*(f"{number}.5" for number in range(12)))
    found = load(DataFiles(file=str(tmp_path / "run *.csv")))
    assert found.values.ravel().tolist() == [number + 0.5 for number in range(12)]


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_arrays_are_oriented_by_the_axis(tmp_path, turn):
    np.savez(tmp_path / "a.npz", spectra=turn(RUNS), x=AXIS, gain=2.0)
    savemat(tmp_path / "a.mat", {"s": {"x": AXIS[:, None], "spectra": turn(RUNS)}})
    np.save(tmp_path / "a.npy", turn(RUNS))
    for name, keys in [
        ("a.npz", {}), ("a.mat", {"axis": "x", "value": "spectra"}), ("a.npy", {"axis": GRID}),
    ]:  # fmt: skip
        found = load(DataFiles(file=tmp_path / name, **keys))
        assert np.array_equal(found.values, RUNS) and np.array_equal(found.axis, AXIS)
    found = load(DataFiles(file=tmp_path / "a.npz", value={"array": "spectra", "column": 2}))
    assert np.array_equal(found.values, RUNS[2:]) and found.labels == ["spectra[2]"]


def test_a_square_array_is_not_guessed(tmp_path):
    square = np.vstack([RUNS, RUNS + 1])
    np.savez(tmp_path / "a.npz", u=square, x=AXIS)
    with pytest.raises(InputError, match="rows or its columns"):
        load(DataFiles(file=tmp_path / "a.npz"))
    for way, expected in (("rows", square), ("columns", square.T)):
        found = load(DataFiles(file=tmp_path / "a.npz", value={"array": "u", way: "all"}))
        assert np.array_equal(found.values, expected)


def test_two_plain_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", y=RUNS[0], x=AXIS)
    found = load(DataFiles(file=tmp_path / "a.npz"))
    assert np.array_equal(found.values, RUNS[:1]) and np.array_equal(found.axis, AXIS)


def test_the_real_shock_tube(data_dir):
    found = load(DataFiles(file=data_dir / "spectra/las_CO_shocktube_7500K.mat"))
    assert found.values.shape == (37, 1395) and found.axis[0] > found.axis[-1]


def test_the_names_of_the_columns_and_a_unit_at_the_end_of_one(section):
    found = load(section(columns(AXIS, RUNS[0], header="wavelength_nm,Signal (V)")))
    assert (found.axis_unit, found.titles) == ("nm", ("wavelength_nm", "Signal (V)"))
    assert not load(section(columns(AXIS, RUNS[0], header="x_m,y"))).axis_unit

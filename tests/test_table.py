import csv
import gzip
import io
import tracemalloc
import zipfile
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from svpen_core import InputError, Table, read_table
from svpen_core._io.tables import table as table_module

X = [2375.5, 2375.25, 2376.0, 2376.0, 12376.125]
Y = [0.5, -1.25, 1234.5, 0.001, 7.0]
CLEAN = "x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(X, Y, strict=True))
BODY = CLEAN.removeprefix("x,y\n")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="données 1.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


def written(form, separator=",", header=("x", "y")):
    rows = [separator.join(map(form, pair)) for pair in zip(X, Y, strict=True)]
    return "\n".join([separator.join(header), *rows])


def german(number):
    return f"{number:,}".translate(str.maketrans(".,", ",."))


SAME = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows code page": ("Mesuré à 20 °C\n" + CLEAN).encode("cp1252"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with tabs": CLEAN.replace(",", "\t").replace(".5\t", ".5\t\t"),
    "spaces": CLEAN.replace(",", "    "),
    "comma and space": CLEAN.replace(",", ", "),
    "bars": CLEAN.replace(",", " | "),
    "Markdown": "```\n| x | y |\n|---|--:|\n"
    + "".join(f"| {x} | {y} |\n" for x, y in zip(X, Y, strict=True))
    + "```\n",
    "semicolons and decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "quoted": written(lambda n: f'"{n}"'),
    "quoted decimal commas": written(lambda n: f'"{n}"'.replace(".", ",")),
    "thousands": written(lambda n: f'"{n:,}"'),
    "German thousands": written(german, ";"),
    "French thousands": written(lambda n: german(n).replace(".", "\u202f"), ";"),
    "Fortran": written(lambda n: f"{n:18.9E}".replace("E", "D"), " "),
    "typographic minus": CLEAN.replace("-", "−"),
    "numbers kept as text": written(lambda n: f'="{n}"'),
    "letter case": CLEAN.upper(),
    "units in names": written(str, header=("X (cm-1)", "y [V]")),
    "units in spaced names": written(str, " ", header=("x (cm-1)", "y (V)")),
    "units after commas": written(str, header=("x, nm", "y, V")),
    "unit row": "x,y\ncm-1,V\n" + BODY,
    "unit row of dashes": "x,y\n-,-\n" + BODY,
    "name over two lines": '"x\n(cm-1)",y\n' + BODY,
    "titles": "Run 12, 3 June 2024\nPoints,5\n\n" + CLEAN,
    "padded title": "Run 12,\n,\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "comments": "# made 2024\n# x y\n" + BODY.replace("\n", "\n# 1,2\n", 1),
    "empty rows": CLEAN.replace("\n", "\n\n , \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "footer": CLEAN + ">>>>>End Spectral Data<<<<<\nGain,2\n",
    "total": CLEAN + "Total,1240.751\n",
    "repeated header": CLEAN.replace("7.0\n", "7.0").replace("\n12376", "\nx,y\n12376"),
    "text column": written(lambda n: f'"a, b",{n}', header=("note", "x", "more", "y")),
    "occasional remark": CLEAN.replace("x,y", "x,y,remark").replace("0.5\n", "0.5,lamp on\n"),
    "row names from R": "x,y\n" + "".join(f"r{i},{r}\n" for i, r in enumerate(BODY.split())),
    "date above the names": "2024-01-10 12:00\n" + CLEAN,
    "numbers in a long preamble": "-1\nFTIR\n400.0\n32\n#DATA\n" + CLEAN,
    "logger's header": '"TOA5","site"\n"x","y"\n"nm","Deg C"\n"","Avg"\n' + BODY,
    "unit in every cell": "x,y\n" + BODY.replace("\n", " mV\n"),
    "other order": "y,x\n" + "".join(f"{y},{x}\n" for x, y in zip(X, Y, strict=True)),
}


@pytest.mark.parametrize("form", SAME)
def test_files_as_people_save_them(read, form):
    table = read(SAME[form])
    assert (table.column("x").tolist(), table.column("y").tolist()) == (X, Y)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.5\n", "\n", 1), "line 2: column 'y' is blank"),
        (CLEAN.replace("-1.25", "NaN"), "line 3: column 'y' is blank, NaN"),
        (CLEAN.replace("-1.25", "1e999"), "line 3"),
        (CLEAN.replace("-1.25", "1_25"), "line 3.*'1_25'"),
        (CLEAN.replace("2375.5", "#DIV/0!"), "line 2.*#DIV/0!"),
        (CLEAN.replace("2375.25", "#####"), "line 3"),
        (BODY.replace("2375.5", "2375.5x"), "line 1.*'2375.5x', which is not a number"),
        (BODY.replace("2375.5", "oops"), "line 1.*'oops'"),
        (CLEAN.replace("7.0", "7.O"), "line 6.*'7.O'"),
        (CLEAN.replace("-1.25", "-1,25"), "line 3 has 3 cells"),
        (CLEAN + "12377", "line 7 has 1 cell "),
        (CLEAN.replace(",", " ").replace("2375.25 ", ""), "line 3 has 1 cell "),
        (CLEAN.replace("2375.25,-1.25", "sensor,fault"), "line 3.*'sensor'"),
        (CLEAN + "\nu,v\n" + BODY, "line 8.*'u'"),
        ("v\nabout 1.5\n2.5\n3.5\n", "line 2.*about"),
        ("v\n1.5\n2.5\n3x\n", "line 4.*'3x'"),
        ('v\n1.5\n""\n3.5\n', "line 3.*blank"),
        ("name,a,b\nr1,1,2\nr2,nan,nan\n", "line 3"),
        (CLEAN.replace(".", ","), "commas seem both"),
        ("1,5\n7,25\n3,75\n", "one number or two"),
        ("1,234\t5,678\n2,345\t6,789\n", "line 1.*decimals or thousands"),
        ("1.234;0,5\n2.345;0,25\n", "line 1.*decimals or thousands"),
        (" 1.0E+00-2.0E+00\n 3.0E+00 4.0E+00\n 5.0E+00 6.0E+00\n", "line 1"),
        ("x,y\n1,2.5 mV\n2,2.5 V\n", "line 3"),
        ('{"a": [1.5, 2.5, 3.5]}', "JSON"),
        ("x,y\n", "no table of numbers"),
        ("\n\n", "no table of numbers"),
        ("", "is empty"),
        (gzip.compress(np.random.default_rng(0).bytes(999), mtime=0), "not a text file"),
    ],
)
def test_damage_is_named_and_never_dropped(read, content, message):
    with pytest.raises(InputError, match=message):
        table = read(content)
        for position in table.numeric():
            table.column(position)


@pytest.mark.parametrize(
    ("content", "options", "columns"),
    [
        ("42", {}, [[42]]),
        (" -1.5D+03\n", {}, [[-1500]]),
        ("1.0000-100 2.000+100\n", {}, [[1e-100], [2e100]]),
        ("[1.5, 2.5]\n", {}, [[1.5], [2.5]]),
        ("[[1.5 2.5]\n [3.5 4.5]]\n", {}, [[1.5, 3.5], [2.5, 4.5]]),
        ("T,296\np,1.0\n1.5,2.5\n3.5,4.5\n5.5,6.5\n", {}, [[1.5, 3.5, 5.5], [2.5, 4.5, 6.5]]),
        ("0.5cm,1.5cm\n1.5,2.5\n", {}, [[1.5], [2.5]]),
        ("-1\n400.0\n#DATA\n1.5 2.5\n3.5 4.5\n", {}, [[1.5, 3.5], [2.5, 4.5]]),
        ("result = 3.5\n", {}, [[3.5]]),
        ("converged after 12 steps\n 1.5 2.5\n", {}, [[1.5], [2.5]]),
        ("first 1.5\ntotal 2.5\n", {}, [[1.5, 2.5]]),
        ("2\n1.5 2.5\n3.5 4.5\n", {}, [[1.5, 3.5], [2.5, 4.5]]),
        ("v\n1,5\n7,25\n", {}, [[1.5, 7.25]]),
        ("1,5\n7,05\n", {}, [[1.5, 7.05]]),
        ("v\n1,234.5\n7,250.5\n", {}, [[1234.5, 7250.5]]),
        ("a,b\n1,5\n7,25\n", {}, [[1, 7], [5, 25]]),
        ("1,5\n2,25\n3,7\n", {}, [[1, 2, 3], [5, 25, 7]]),
        ("1,5\n7,25\n", {"decimal": ","}, [[1.5, 7.25]]),
        ("1,5\n7,25\n", {"decimal": "."}, [[1, 7], [5, 25]]),
        ("1,234\t5\n", {"decimal": "."}, [[1234], [5]]),
        ("1.234;0,5\n", {"decimal": ","}, [[1234], [0.5]]),
        ("1:2\n3:4\n", {"separator": ":"}, [[1, 3], [2, 4]]),
        ("4000 400\n1 2\n", {"skip": 1}, [[1], [2]]),
        ("5 10\n1 2\n", {"header": True}, [[1], [2]]),
        ("time,5,10\n0,1.5,2\n", {}, [[0], [1.5], [2]]),
        (",0\n0,1.5\n1,2.5\n", {}, [[0, 1], [1.5, 2.5]]),
    ],
)
def test_small_and_ambiguous_files(read, content, options, columns):
    table = read(content, **options)
    assert [table.column(position).tolist() for position in table.numeric()] == columns


def test_settings_above_a_table_are_not_data(read):
    table = read("T,p\n296,1.0\n\nx,y\n" + BODY * 2)
    assert table.column("x").tolist() == X * 2


def test_names_and_units(read):
    table = read("T (°C);t/s;Flow rate [g/(kN s)];T [K]\n1;2;3;4\n".encode("cp1252"))
    assert table.units == ["°C", "s", "g/(kN s)", "K"]
    assert [table.position(key) for key in ("flow_rate", "t (k)", "T (°C)", -1)] == [2, 3, 0, 3]
    assert "FLOW RATE" in table and "flow" not in table
    for key, message in (("T", "several"), ("Flow rat", "Known: T"), (4, "no column 4")):
        with pytest.raises(InputError, match=message):
            table.column(key)
    assert read("x,y\n[nm],(V)\n1.5,2\n").units == ["nm", "V"]
    assert read("波数,y\n1.5,2\n".encode("gbk"), encoding="gbk").names == ["波数", "y"]


def test_gaps_are_allowed_when_asked_for_but_words_are_not(read):
    table = read("a,b,c\n1,,x\n2,n/a,4\n3,5,6\n")
    assert np.array_equal(table.column("b", gaps=True), [np.nan, np.nan, 5], equal_nan=True)
    assert table.column("a").tolist() == [1, 2, 3]
    assert table.text("c") == ["x", "4", "6"]
    with pytest.raises(InputError, match="line 2"):
        table.column("c", gaps=True)


def test_a_fault_deep_in_a_long_file_has_its_line(read):
    lines = [f"{row},{row / 4}" for row in range(30_000)]
    lines[25_000] = "25000,bad"
    table = read("\n".join(lines))
    assert np.array_equal(table.column(0), np.arange(30_000))
    with pytest.raises(InputError, match="line 25001"):
        table.column(1)


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d-%b-%Y %H:%M:%S", "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT", "%y-%m-%d %H:%M", "%d.%m.%Y{}%H:%M:%S",
    ],
)  # fmt: skip
def test_dates_become_seconds(read, form, separator):
    start = datetime(2024, 3, 1, 18, tzinfo=UTC)
    times = [start + timedelta(hours=5 * step) for step in range(12)]
    names = ["date", "time", "u"][-2 - form.count("{}") :]
    rows = [f"{time:{form.format(separator)}}{separator}1,5" for time in times]
    table = read("\n".join([separator.join(names), *rows]))
    assert table.column("time").tolist() == [time.timestamp() for time in times]
    assert table.unit("time") == "s"


@pytest.mark.parametrize(
    ("cells", "steps"),
    [
        (["23:59:59", "00:00:01.5"], [2.5]),
        (["00:59.5", "01:00.5"], [1]),
        (["2024-10-27T02:30+02:00", "2024-10-27T02:30+01:00"], [3600]),
        (["12/01/2024", "13/01/2024"], [86400]),
        (["01/12/2024", "01/13/2024"], [86400]),
        (["2024-01-01 12:00:00", "2024-01-01 12:00:30"], [30]),
    ],
)
def test_clocks_and_zones(read, cells, steps):
    table = read("t u\n" + "".join(f"{cell} 1.5\n" for cell in cells))
    assert np.diff(table.column("t")).tolist() == steps


@pytest.mark.parametrize(
    "cells",
    [
        ["9/1/2025", "9/1/2025", "10/1/2025", "10/1/2025"],
        [f"{month}/1/2025 {hour}:00" for month in (9, 10, 11) for hour in (8, 9, 10)],
        ["1/1/24", "1/1/25", "1/1/26"],
        ["9/1/2025", "3/2/2025", "10/3/2025"],
    ],
)
def test_monthly_or_unsorted_dates_are_not_taken_for_a_daily_log(read, cells):
    content = "when,u\n" + "".join(f"{cell},1.5\n" for cell in cells)
    with pytest.raises(InputError, match="day or the month first"):
        read(content).column("when")
    assert np.ptp(read(content, dates="mdy").column("when")) > 29 * 86400


def test_day_and_month_are_never_guessed(read):
    content = "when,u\n01/02/2024,1\n02/02/2024,2\n03/02/2024,3\n"
    assert read(content).column("u").tolist() == [1, 2, 3]
    with pytest.raises(InputError, match=r"'when'.*day or the month first"):
        read(content).column("when")
    assert np.diff(read(content, dates="dmy").column("when")).tolist() == [86400, 86400]
    with pytest.raises(InputError, match="not a date"):
        read("when,u\n13/01/2024,1\n01/13/2024,2\n").column("when")


NUMBERS = st.floats(-1e9, 1e9) | st.integers(-2000, 2000)
TABLES = st.integers(1, 4).flatmap(
    lambda width: st.lists(st.lists(NUMBERS, min_size=width, max_size=width), min_size=1)
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(TABLES, st.sampled_from(",;\t |"), st.sampled_from(".,"), st.booleans(), st.booleans())
def test_any_table_is_exact_or_refused(tmp_path_factory, rows, separator, mark, named, quoted):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=int(quoted))
    writer.writerows([[f"name{at}" for at in range(len(rows[0]))]] * named)
    writer.writerows([[str(number).replace(".", mark) for number in row] for row in rows])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text.getvalue(), newline="")
    try:
        table = read_table(path)
        columns = [table.column(at) for at in range(len(table.names))]
    except InputError as error:
        assert "one number or two" in str(error) or "decimals or thousands" in str(error)
    else:
        assert np.transpose(columns).tolist() == rows


def write_workbook(path, **sheets):
    """The least that makes an OpenDocument spreadsheet."""

    def cell(value):
        if value is None:
            return "<table:table-cell/>"
        kind = {datetime: "date", str: "string"}.get(type(value), "float")
        key = "value" if kind == "float" else f"{kind}-value"
        text = value.isoformat() if kind == "date" else value
        return f'<table:table-cell office:value-type="{kind}" office:{key}="{text}"/>'

    def sheet(name, rows):
        inside = "".join(
            f"<table:table-row>{''.join(map(cell, r))}</table:table-row>" for r in rows
        )
        return f'<table:table table:name="{name}">{inside}</table:table>'

    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f"<d>{''.join(map(sheet, sheets, sheets.values()))}</d>")
    return path


def test_workbooks(tmp_path):
    days = [datetime(2024, 1, day, 12) for day in range(1, 6)]
    rows = [[None, *row] for row in zip(X, [*Y[:2], "1,234.5", *Y[3:]], days, strict=True)]
    data = [["A title"], [None], [None, "x", "y", "day"], [None, "nm", "V"], *rows]
    path = write_workbook(tmp_path / "a.ods", Cover=[["Operator", "A"], ["Run", 3]], Data=data)
    table = read_table(path)
    assert (table.column("x").tolist(), table.column(1).tolist()) == (X, Y)
    assert table.units == ["nm", "V", "s"]
    assert np.diff(table.column("day")).tolist() == [86400] * 4

    path = write_workbook(tmp_path / "b.ods", One=data, Two=[*data, [None, 1, "?!", days[0]]])
    with pytest.raises(InputError, match="several sheets: One, Two"):
        read_table(path)
    assert read_table(path, sheet=0).column("y").tolist() == Y
    with pytest.raises(InputError, match="sheet 'Two', row 10"):
        read_table(path, sheet="two").column("y")
    with pytest.raises(InputError, match="Unknown sheet"):
        read_table(path, sheet="Three")


def test_matlab_files(tmp_path):
    field = np.arange(6.0).reshape(2, 3)
    inner = {"x": np.array([[3], [1]], np.uint8), "deep": {"u": field + 1e-12j}}
    savemat(tmp_path / "a.MAT", {"run": inner, "note": "text", "z": field * 1j}, appendmat=False)
    table = read_table(tmp_path / "a.MAT")
    assert np.diff(table.column("x")).tolist() == [-2]
    assert np.array_equal(table.array("U"), field) and "run.deep.u" in table
    for key, message in (("u", "shape"), ("z", "complex"), ("note", "not hold numbers")):
        with pytest.raises(InputError, match=message):
            table.column(key)


def test_numpy_files_are_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1, 2.5)], dtype=[("x", int), ("y", float)]))
    assert read_table(tmp_path / "a.npy").column("y").tolist() == [2.5]
    np.savez(tmp_path / "b.npz", x=np.array([{}], dtype=object))
    with pytest.raises(InputError, match="never loaded"):
        read_table(tmp_path / "b.npz")


@pytest.mark.parametrize("name", ["a.mat", "a.npz", "a.npy", "a.xlsx", "a.xls"])
def test_damaged_binary_files(read, name):
    with pytest.raises(InputError, match=name):
        read(b"PK\x03\x04 not what it seems", name)


def test_missing_files_and_limits(read, tmp_path, monkeypatch):
    for path, message in ((tmp_path / "none.csv", "no file"), (tmp_path, "cannot be read")):
        with pytest.raises(InputError, match=message):
            read_table(path)
    for limit in ("MAX_NUMBERS", "MAX_BYTES"):
        monkeypatch.setattr(table_module, limit, 9)
        with pytest.raises(InputError, match="limit"):
            read(CLEAN)


def test_a_reader_builds_a_table_from_arrays():
    table = Table({"x": [1, 2], "y": [3, np.inf]}, units={"x": "nm"}, source="a.jdx")
    assert (table.unit("X"), table.column(0).tolist()) == ("nm", [1, 2])
    with pytest.raises(InputError, match=r"a\.jdx: 'y' is NaN or infinite at index 1"):
        table.column("y")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("spectra/crds_CO2_air_101Torr.csv", {"delimiter": ",", "skip_header": 1}),
        ("spectra/crds_O2_35Torr.csv", {"delimiter": ",", "skip_header": 1}),
        ("spectra/dcs_CO2_cell_296K_raw.txt", {}),
        ("spectra/dcs_H2O_furnace_1273K.txt", {}),
        ("spectra/paper_dataset_minmax_2375-2395.csv", {}),
        ("spectra/tdl_CO2_discharge_digitized.csv", {"delimiter": ","}),
        ("pde/real/al_10s.csv", {"delimiter": ",", "skip_header": 4}),
        ("pde/real/Modulated*.csv", {"delimiter": ",", "usecols": range(13)}),
        ("pde/real/fargo*.csv", {"delimiter": ",", "skip_header": 1, "usecols": range(2, 16)}),
        ("nist/*.dat", {"skip_header": 60}),
    ],
)
def test_real_files_agree_with_numpy_told_the_layout(data_dir, name, options):
    paths = list(data_dir.glob(name))
    assert paths
    for path in paths:
        lines = path.read_text("utf-8-sig").splitlines()
        expected = np.genfromtxt(lines, ndmin=2, **options)
        table = read_table(path)
        found = [table.column(at, gaps=True) for at in table.numeric()[-expected.shape[1] :]]
        assert np.array_equal(np.transpose(found), expected, equal_nan=True), path.name


def test_real_dates(data_dir):
    times = read_table(next(data_dir.glob("pde/real/fargo*"))).column("time_cst")
    assert times[0] == datetime(2014, 10, 2, 12, tzinfo=UTC).timestamp()
    assert np.median(np.diff(times)) == 3600 and (np.diff(times) > 0).all()


def test_a_long_record_takes_little_more_memory_than_its_file(tmp_path):
    path, count = tmp_path / "long.csv", 100_000
    np.savetxt(path, np.random.default_rng(0).random((count, 2)), "%.7f", ",", header="t,y")
    read_table(path)  # so that imports do not count
    tracemalloc.start()
    table = read_table(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.shape("y") == (count,)
    assert peak < path.stat().st_size + count * (2 * 14 + 50)


def test_quoted_cells_over_several_lines_keep_the_line_numbers(read):
    table = read('"x\n(nm)",y,note\n1.5,2,"a\nb\nc"\n2.5,3,"d\ne"\n3.5,oops,f\n4.5,5,g\n')
    assert table.text("note") == ["a b c", "d e", "f", "g"] and table.unit("x") == "nm"
    with pytest.raises(InputError, match="line 8"):
        table.column("y")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("names", [["°C", "°F"], ["x", "°"], ["Größe (µm)", "W/m2 ±"]])
@pytest.mark.parametrize("rows", [1, 40_000])
def test_degree_signs_in_every_encoding(read, encoding, names, rows):
    table = read((";".join(names) + "\n1.5;2.5" * rows).encode(encoding))
    assert table.names == [name.replace("µ", "μ") for name in names]

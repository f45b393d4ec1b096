"""Line lists, downloads and spectra as people save them."""

import base64
import gzip
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from svpen_spectroscopy._lines.builtin import BUILTIN
from svpen_spectroscopy._lines.files import read_lines
from svpen_spectroscopy._molecules import hapi
from svpen_spectroscopy._quiet import quiet

from svpen_core import InputError, read_table


def everything(path):
    return read_lines(path, 0, np.inf)[0]


@pytest.fixture
def text(record):
    return "".join(f"{record(position)}\n" for position in (2145.5, 2150, 2155.25))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"Lines for the 25 °C cell\n\n{text}\n# end\n".encode("cp1252"),
        lambda text: text.replace("\n", "\n\n").lower().encode(),
        lambda text: "\n".join(reversed(text.splitlines())).encode(),
        lambda text: "\n".join(row[:67] for row in text.splitlines()).encode(),
        lambda text: text.replace("1.000E-19", " 1.000-19").encode(),
    ],
)
def test_line_files_as_people_save_them(spectrum, tmp_path, text, save):
    (clean := tmp_path / "clean.par").write_text(text)
    (other := tmp_path / "raies à l'été.PAR").write_bytes(save(text))
    assert spectrum(lines=other) == pytest.approx(spectrum(lines=clean), rel=1e-5)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-110], "line 3: the field .* is cut short"),
        (lambda text: text.replace("2150.000000", "2150.0xx000"), "line 2: the field nu"),
        (lambda text: text.replace("1.000E-19", "1.000E-x9", 1), "line 1"),
        (lambda text: text.replace("\n ", "\n"), "line 2"),
        (lambda text: "wavenumber,absorbance\n2150,0.1\n", "holds no HITRAN"),
        (lambda text: "", "holds no HITRAN"),
        (lambda text: text.replace(" 21", " 41"), "no CO lines .* covers 4145.5-4155.25"),
        (lambda text: text.replace(" 51", " 41"), "no CO lines .* with N2O"),
    ],
)
def test_damaged_or_wrong_line_files_are_named(problem, tmp_path, text, damage, message):
    (file := tmp_path / "lines.par").write_text(damage(text))
    with pytest.raises(InputError, match=message):
        problem(lines=file)


def test_temperatures_beyond_the_partition_sums(problem, tmp_path, record):
    (file := tmp_path / "lines.par").write_text(record(2150, molecule=6))
    with pytest.raises(InputError, match="partition sums of CH4 cover 1-2500 K"):
        problem(parameters={"temperature": (300, 3000)}, molecule="CH4", lines=file)


def test_a_list_that_ends_inside_the_window_is_noted(problem, tmp_path, text):
    (file := tmp_path / "lines.par").write_text(text)
    assert "span 2146-2155 cm-1" in " ".join(problem(lines=file).model.notes())


def test_a_list_that_has_changed_is_read_again(spectrum, tmp_path, record):
    (file := tmp_path / "co.par").write_text(record(2150))
    before = spectrum(lines=file)
    file.write_text(f"{record(2150)}\n" * 2)
    assert spectrum(lines=file) == pytest.approx(2 * before, rel=1e-3)


def test_a_line_in_two_files_counts_once(spectrum, tmp_path, text):
    files = [tmp_path / "a.par", tmp_path / "b.par"]
    files[0].write_text(text)
    files[1].write_text(text[:161])
    assert spectrum(lines=files) == pytest.approx(spectrum(lines=files[0]))


def test_hapi_tables_with_extra_fields(tmp_path, text):
    header = hapi.HITRAN_DEFAULT_HEADER | {"extra": ["sd_air", "n_self", "delta_self"]}
    (tmp_path / "table.header").write_text(json.dumps(header))
    extras = [",0.1,0.55,-0.01", ",#,#,#", ",0.1,0.6,0.02"]
    rows = map(str.__add__, text.splitlines(), extras)
    (tmp_path / "table.data").write_text("\n".join(rows))
    lines = everything(tmp_path / "table.header")
    assert lines.self_exponent.tolist() == [0.55, 0.7, 0.6]
    assert lines.self_shift.tolist() == [-0.01, 0, 0.02]


@pytest.mark.parametrize(("engine", "suffix"), [("vaex", ".hdf5"), ("pytables", ".h5")])
def test_the_cache_of_radis(tmp_path, monkeypatch, text, engine, suffix):
    monkeypatch.setenv("HOME", str(tmp_path))
    (file := tmp_path / "lines.par").write_text(text)
    with quiet():
        for module in ("radis", "hdf5plugin", engine.removeprefix("py")):
            pytest.importorskip(module)
        from radis.api.hdf5 import DataFileManager
        from radis.api.hitranapi import hit2df

        table = hit2df(str(file), cache=False, parse_quanta=False).select_dtypes("number")
        DataFileManager(engine).write(str(file.with_suffix(suffix)), table)
    for name, values in vars(everything(file.with_suffix(suffix))).items():
        if isinstance(values, np.ndarray):
            assert values == pytest.approx(getattr(everything(file), name), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("file", "count", "isotopologues", "last_self_exponent"),
    [
        ("CO2_12iso_thinned_parser_test.par", 5599, 12, None),
        ("CO2_cdsd_hitemp_2283.7-2285.1.txt", 4096, 3, 0.66),
        ("H2O_6802-7188_labfit.data", 3781, None, 0.694),
        ("CO_4100-4400_hitemp.par", 12992, None, None),
        ("CO2_CO_6200-6500_mixed.data", 6857, None, None),
    ],
)
def test_real_line_files(data_dir, file, count, isotopologues, last_self_exponent):
    lines = everything(data_dir / "lines" / file)
    assert len(lines) == count
    assert isotopologues in (None, len(set(lines.isotopologue)))
    assert last_self_exponent in (None, lines.self_exponent[0])


@pytest.mark.parametrize(
    ("molecule", "file", "weakest", "misplaced"),
    [
        ("CO", "CO_all_hitran2012.par", 1e-30, 0.003),
        ("CO2", "CO2_626_1800-2500_paper.par", 1e-22, 0.015),
    ],
)
def test_built_in_lines_match_real_ones(data_dir, molecule, file, weakest, misplaced):
    real = everything(data_dir / "lines" / file).between(*BUILTIN[molecule].window)
    real = real[(real.isotopologue == 1) & (real.strength > weakest)]
    ours = BUILTIN[molecule].compute()
    ours = ours[ours.strength > weakest / 2]
    apart = (
        abs(real.position[:, None] - ours.position) + abs(real.energy[:, None] - ours.energy) / 50
    )
    match = apart.argmin(1)
    assert len(real) > 100
    assert np.percentile(abs(ours.position[match] - real.position), 95) < misplaced
    assert np.percentile(abs(ours.strength[match] / real.strength - 1), 90) < 0.03


@pytest.fixture
def hitran(monkeypatch, tmp_path, text):
    """A stand-in for HITRAN's server, on loopback."""

    class Handler(BaseHTTPRequestHandler):
        status, body, framing, requests = 200, text, {}, []

        def do_GET(self):
            self.requests.append(self.path)
            self.send_response(self.status)
            for header in self.framing.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(self.body.encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setitem(hapi.VARIABLES, "GLOBAL_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("SVPEN_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        yield Handler
        server.shutdown()


def test_hitran_is_downloaded_once(spectrum, hitran, tmp_path, text, capsys):
    (file := tmp_path / "same.par").write_text(text)
    for _ in range(2):
        assert spectrum(lines="hitran") == pytest.approx(spectrum(lines=file))
    assert len(hitran.requests) == 1
    assert "numin=1800&numax=2500" in hitran.requests[0]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (403, "", "daily limit"),
        (404, "", "sent no lines"),
        (429, "", "too many requests"),
        (500, "", r"failed \(HTTP 500\). Try again"),
        (503, "", r"failed \(HTTP 503\). Try again"),
        (200, "", "no line records"),
        (200, "<html>Log in</html>", "no line records"),
    ],
)
def test_failed_downloads_leave_nothing(problem, hitran, tmp_path, status, body, message):
    hitran.status, hitran.body = status, body
    with pytest.raises(InputError, match=message):
        problem(lines="hitran")
    assert not list((tmp_path / "cache" / "hitran").iterdir())


@pytest.mark.parametrize(
    ("framing", "kept"), [("length", 322), ("length", 400), ("chunks", 322), ("none", 400)]
)
def test_a_download_cut_short_is_not_kept(problem, hitran, tmp_path, text, framing, kept):
    hitran.body = text[:kept]  # 322 characters are two whole records of the three
    if framing == "length":
        hitran.framing = {"Content-Length": len(text)}
    elif framing == "chunks":
        hitran.framing = {"Transfer-Encoding": "chunked"}
        hitran.body = f"{kept:x}\r\n{hitran.body}\r\n"
    with pytest.raises(InputError, match="cut short"):
        problem(lines="hitran")
    hitran.body, hitran.framing = text, {"Content-Length": len(text)}
    problem(lines="hitran")
    assert [file.read_text() for file in (tmp_path / "cache/hitran").iterdir()] == [text]


def test_a_cached_file_that_breaks_off_is_fetched_again(problem, hitran, tmp_path, text):
    (file := tmp_path / "cache/hitran/CO_1800-2500.par").parent.mkdir(parents=True)
    file.write_text(text[:400])
    problem(lines="hitran")
    assert file.read_text() == text


def test_no_connection(problem, hitran, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setitem(hapi.VARIABLES, "GLOBAL_HOST", host)
        with pytest.raises(InputError, match="no connection"):
            problem(lines="hitran")


JCAMP = """##TITLE=Test
##JCAMP-DX=4.24
##XUNITS=1/CM
##YFACTOR=0.01 $$ per cent
##FIRSTX=2000
##LASTX=2005
##NPOINTS=6
##XYDATA=(X++(Y..Y))
2000 10 20 30
2003 40 50 60
##END=
"""


@pytest.mark.parametrize("encoding", ["ascii", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_jcamp(tmp_path, encoding, line_end):
    (file := tmp_path / "a.JDX").write_bytes(JCAMP.replace("\n", line_end).encode(encoding))
    table = read_table(file)
    assert table.array("x").tolist() == [2000, 2001, 2002, 2003, 2004, 2005]
    assert table.array("y") == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    assert table.unit("x") == "cm-1"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("2000 1-2+3\n2003 4.0E+00,5;6", [1, -2, 3, 4, 5, 6]),
        ("2000AJJD\n2004eE1", [1, 2, 3, 4, -5, 51]),
        ("2000AT@UB", [1, 1, 0, 0, 0, 2]),
        ("2000A%S1\n2011AjT\n2013a", [1] * 12 + [0, -1]),
        ("2000AB\n2002CK\n2003E%J\n2005F", [1, 2, 3, 5, 5, 6]),
        ("2000ASJSKS\n2002@", [1, 2, 4]),
    ],
)
def test_compressed_jcamp(tmp_path, lines, expected):
    header = JCAMP.partition("2000 10")[0].replace("NPOINTS=6", f"NPOINTS={len(expected)}")
    (file := tmp_path / "a.jdx").write_text(f"{header}{lines}\n##END=\n".replace("YFAC", "Y_Fac"))
    assert read_table(file).array("y") * 100 == pytest.approx(expected)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("2000AJJ\n2002DJJJ", "line 10 fails"),
        ("2000AJJJJJ\n2005G", "line 10 fails"),
        ("2000AJJ\n2002@\n2003DEF", "line 10 fails"),
        ("2000 1 ? 3", "line 9"),
        ("2000As99999999", "over 10,000,000 points"),
    ],
)
def test_damaged_jcamp_names_the_line(tmp_path, lines, message):
    (file := tmp_path / "a.jdx").write_text(JCAMP.partition("2000 10")[0] + lines)
    with pytest.raises(InputError, match=message):
        read_table(file)


def test_jcamp_pairs(tmp_path):
    (file := tmp_path / "a.jdx").write_text(
        "##TITLE=a\n##XFACTOR=0,5\n##YFACTOR=2\n##XYPOINTS=(XY..XY)\n2, 1; 4, 1E1\n8 -3\n##END=\x1a"
    )
    table = read_table(file)
    assert (table.array("x").tolist(), table.array("y").tolist()) == ([1, 2, 4], [2, 20, -6])


def test_linked_jcamp_blocks_keep_their_own_factors_and_units(tmp_path):
    second = JCAMP.replace("##YFACTOR=0.01", "##YUNITS=ABSORBANCE")
    peaks = "##TITLE=Peaks\n##PEAK TABLE=(XY..XY)\n2005,60\n##END=\n"
    file = tmp_path / "a.jdx"
    file.write_text(f"##TITLE=All\n##DATA TYPE=LINK\n{JCAMP}{second}{peaks}##END=\n")
    table = read_table(file)
    assert table.array("y2") == pytest.approx(100 * table.array("y1"))
    assert (table.names, table.units) == (["x", "y1", "y2"], ["cm-1", "", "AU"])


@pytest.mark.parametrize(
    ("file", "points", "declared", "step"),
    [
        ("formats/fixinc2.jdx", 3601, {"first": 0.3487}, 1e-4),
        ("formats/SPECFILE.DX", 1801, {"first": 97.7404, "highest": 99.99975}, 0.00312499),
    ],
)
def test_public_jcamp_files_match_their_headers(data_dir, file, points, declared, step):
    table = read_table(data_dir / file)
    y = table.array("y")
    assert table.array("x") == pytest.approx(np.linspace(400, 4000, points))
    found = {"first": y[0], "highest": y.max()}
    # A header's value may be from before the data were cut to whole steps of ##YFACTOR.
    assert {name: found[name] for name in declared} == pytest.approx(declared, abs=1.5 * step)


def test_absorbance_in_jcamp_is_decadic(problem, tmp_path):
    (file := tmp_path / "a.jdx").write_text("##YUNITS=ABSORBANCE\n" + JCAMP)
    unit = read_table(file).unit("y")
    problem(unit=unit, quantity="Absorbance10")
    with pytest.raises(InputError, match="absorbance10"):
        problem(unit=unit, quantity="absorbance")


def test_a_truncated_jcamp_file_is_refused(tmp_path):
    (file := tmp_path / "a.jdx").write_text(JCAMP.partition("2003")[0])
    with pytest.raises(InputError, match="announces 6 points and holds 3"):
        read_table(file)


@pytest.mark.parametrize("pack", [gzip.compress, bytes])
def test_spec_files_are_read_without_the_classes_they_name(tmp_path, pack):
    encoded = "b64:" + base64.b64encode(np.array([0.5, 0.25]).tobytes()).decode()
    stored = {
        "_q": {
            "wavespace": {"__ndarray__": [4200.0, 4201.0], "dtype": "float64", "shape": [2]},
            "radiance": {"__ndarray__": encoded, "dtype": "float64", "shape": [2]},
        },
        "units": {"radiance": "mW/cm2/sr/nm"},
        "conditions": {"waveunit": "nm_vac"},
        "lines": {"__instance_type__": ["no_such_module", "Lines"], "attributes": {}},
    }
    (file := tmp_path / "a.spec").write_bytes(pack(json.dumps(stored).encode()))
    table = read_table(file)
    assert table.array("radiance").tolist() == [0.5, 0.25]
    assert table.units == ["nm vacuum", "mW/cm2/sr/nm"]


@pytest.mark.parametrize(
    ("conditions", "unit"),
    [
        ({"waveunit": "nm"}, "nm air"),
        ({"waveunit": "nm", "medium": "air"}, "nm air"),
        ({"waveunit": "nm", "medium": "vacuum"}, "nm vacuum"),
        ({"wavespace": "nm", "medium": "vacuum"}, "nm vacuum"),
        ({"waveunit": "nm_vac", "medium": "air"}, "nm vacuum"),
        ({"waveunit": "cm-1", "medium": "air"}, "cm-1"),
    ],
)
def test_the_medium_of_a_spec_file(tmp_path, conditions, unit):
    stored = {"q": {"wavespace": [4200, 4201], "radiance": [1, 2]}, "conditions": conditions}
    (file := tmp_path / "a.spec").write_text(json.dumps(stored))
    assert read_table(file).unit("wavespace") == unit


@pytest.mark.parametrize(
    ("file", "points"), [("ir_CO_coblentz.jdx", 3574), ("emission_CO_plasma.spec", 14471)]
)
def test_real_spectrum_files(data_dir, file, points):
    assert read_table(data_dir / "spectra" / file).shape(1) == (points,)

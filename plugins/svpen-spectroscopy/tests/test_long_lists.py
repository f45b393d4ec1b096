"""Lists as HITEMP distributes them, and lists that are too short for a hot gas."""

import bz2
import gzip
import zipfile

import numpy as np
import pytest
from svpen_spectroscopy._lines import files, large, sources

from svpen_core import InputError, solve


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SVPEN_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("suffix", [".bz2", ".gz", ".zip"])
def test_a_compressed_list_is_read_once(spectrum, record, tmp_path, monkeypatch, suffix):
    rows = [f"{record(position)}\r\n" for position in (100, 2145, 2150, 9000)]
    (plain := tmp_path / "co.par").write_text("".join(rows))
    packed = tmp_path / f"co.par{suffix}"
    if suffix == ".zip":
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr("readme.txt", "About 2.0000 lines of 1e-20")
            archive.writestr("low.par", "".join(rows[:2]))
            archive.writestr("high.par", "".join(rows[2:]))
    else:
        packed.write_bytes({".bz2": bz2, ".gz": gzip}[suffix].compress(plain.read_bytes()))
    expected = spectrum(lines=plain)
    assert spectrum(lines=packed) == pytest.approx(expected)
    sources._read_once.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(sources, "read_lines", lambda *_: pytest.fail("read again"))
        assert spectrum(lines=packed) == pytest.approx(expected)
    packed.write_bytes(packed.read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read"):
        spectrum(lines=packed)


def test_one_of_hitemp_s_own_files_is_read_no_further_than_needed(record, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BATCH", 2)
    text = "".join(f"{record(position)}\n" for position in (2145, 2150, 3000, 3001, 9000))
    for name, last in (("05_HITEMP2019.par.bz2", 3001), ("joined.par.bz2", 9000)):
        (tmp_path / name).write_bytes(bz2.compress(text.encode()))
        lines, span = files.read_lines(tmp_path / name, 2000, 2500)
        assert (len(lines), span) == (2, (2145, last))


def test_merging_the_weak_lines_of_a_long_list_keeps_its_spectrum(spectrum, data_dir, monkeypatch):
    file, axis = data_dir / "lines/H2O_7184-7187_hitemp.par", np.linspace(7184.5, 7186.5, 300)

    def spectra():
        sources._read_once.cache_clear()
        return [spectrum(axis, {"temperature": t}, molecule="H2O", lines=file) for t in (296, 2500)]

    whole = spectra()
    monkeypatch.setattr(large, "_MOST_LINES", 1000)
    assert len(files.read_lines(file, 6800, 7500)[0]) < 19445 / 2
    for merged, expected in zip(spectra(), whole, strict=True):
        assert abs(merged - expected).max() < 1e-3 * expected.max()
    sources._read_once.cache_clear()


@pytest.mark.parametrize(
    ("file", "window", "kelvin", "thin"),
    [
        ("H2O_7170-7190_hitran.par", (7184.5, 7186.5), 400, False),
        ("H2O_7170-7190_hitran.par", (7184.5, 7186.5), 2500, True),
        ("H2O_7184-7187_hitemp.par", (7184.5, 7186.5), 2500, False),
        ("CO2_626_1800-2500_paper.par", (2283.8, 2285), 1500, True),
    ],
)
def test_a_list_that_is_too_thin_for_the_answer_is_named(
    problem, data_dir, file, window, kelvin, thin
):
    settings = {"molecule": file.split("_")[0], "lines": data_dir / "lines" / file, "exact": "all"}
    made = problem(np.linspace(*window, 100), {"temperature": (300, 3000)}, **settings)
    result = solve(made, made.simulate(temperature=kelvin))
    assert ("too thin" in " ".join(result.notes)) == thin

"""Fourier-transform spectrometers: their line shapes and their files."""

import shutil

import numpy as np
import pytest

from svpen_core import InputError, Problem, read_table, solve

APODISATIONS = {
    "boxcar": lambda u: 1 + 0 * u,
    "triangular": lambda u: 1 - u,
    "happ-genzel": lambda u: 0.54 + 0.46 * np.cos(np.pi * u),
    "norton-beer-medium": lambda u: 0.152442 - 0.136176 * (1 - u**2) + 0.983734 * (1 - u**2) ** 2,
}


@pytest.mark.parametrize("name", APODISATIONS)
def test_an_apodisation_weighs_the_interferogram(spectrum, name):
    fine, seen = np.arange(1950, 2300, 0.01), slice(12000, 26000, 23)
    interferogram = np.fft.rfft(spectrum(fine, quantity="absorptivity"), 2**21)
    u = np.fft.rfftfreq(2**21, 0.01) / (0.9 / 0.5)
    weights = APODISATIONS[name](u) * np.clip((1 - u) / u[1] + 0.5, 0, 1)
    expected = np.fft.irfft(interferogram * weights)[seen]
    found = spectrum(
        fine[seen], quantity="absorptivity", slit={"apodisation": name, "resolution": 0.5}
    )
    assert abs(found - expected).max() < 4e-4 * expected.max()


def test_lines_that_ring_below_zero_keep_their_error_bars(problem):
    free = {"temperature": (200, 1000), "mole_fraction": (1e-5, 0.1), "slit_width": 0.3017}
    settings = {"quantity": "transmittance", "slit": "sinc", "baseline": {"degree": 1}}
    made = problem(np.arange(2100, 2200, 0.25), free, options={"noise": 0.002}, **settings)
    clean = made.simulate(temperature=296, mole_fraction=0.02)
    result = solve(made, np.random.default_rng(0).normal(clean, 0.002))
    assert clean.min() < 0 and result.verdict == "accepted"
    assert abs(result.state["temperature"] - 296) < 3 * result.uncertainty["temperature"] < 6


@pytest.mark.parametrize(
    ("file", "name", "shape", "first"),
    [
        ("opus_lab_air.0", "absorbance", (4927,), 9997.721),
        ("BENZENE.SPC", "y", (1842,), 449.430),
        ("CONTOUR.SPC", "y", (19, 179), None),
        ("omnic.SPA", "y", (5549,), None),
    ],
)
def test_instruments_files(data_dir, tmp_path, file, name, shape, first):
    table = read_table(data_dir / "formats" / file)
    assert (table.shape(name), table.unit("x"), table.unit(name)) == (shape, "cm-1", "AU")
    assert first is None or table.column("x")[0] == pytest.approx(first, abs=1e-3)
    (cut := tmp_path / file).write_bytes((data_dir / "formats" / file).read_bytes()[:700])
    with pytest.raises(InputError, match=file):
        read_table(cut)


@pytest.mark.parametrize("file", ["CONTOUR.SPC", "opus_lab_air.0"])
@pytest.mark.parametrize("share", [0.002, 0.3, 0.999])
def test_a_file_that_is_cut_short_is_said_to_be(data_dir, tmp_path, file, share):
    data = (data_dir / "formats" / file).read_bytes()
    (cut := tmp_path / file).write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match="is cut short"):
        read_table(cut)


def test_a_numbered_file_is_opus_or_text(data_dir, tmp_path):
    table = read_table(shutil.copy(data_dir / "formats/opus_lab_air.0", tmp_path / "air.0017"))
    sample, reference, absorbance = (
        table.column(k)[3000:] for k in ("sample", "reference", "absorbance")
    )
    assert np.log10(reference / sample) == pytest.approx(absorbance, abs=1e-5)
    (text := tmp_path / "scan.0").write_text("x,y\n1,2\n3,4\n")
    assert read_table(text).column("y").tolist() == [2, 4]


def test_an_omnic_file_brings_its_resolution(data_dir):
    model = {"use": "absorption", "molecule": "CO", "lines": "builtin", "quantity": "absorbance10"}
    state = {"temperature": 296, "pressure": 1, "path_length": 10, "mole_fraction": (0, 0.1)}
    tables = {"model": model, "parameters": state, "data": {"windows": [2100, 2200]}}
    files = [data_dir / "formats/omnic.SPA"]
    with pytest.raises(InputError, match="no apodisation"):
        Problem.from_file(None, tables, files)
    made = Problem.from_file(None, tables | {"model": model | {"slit": "happ-genzel"}}, files)
    # Its header has 8192 samples before the centre burst, two to a wave of 15798.67 cm-1.
    assert made.model.slit.resolution == pytest.approx(0.9 * 2 * 15798.67 / 8192, rel=1e-3)

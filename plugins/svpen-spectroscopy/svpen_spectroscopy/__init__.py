"""Gas temperature, pressure and composition from absorption and emission spectra.

_models      the forward models and their settings. Start reading at `spectrum.py`.
_lines       line lists: files, downloads, bath gases
_engine      the line-by-line sum
_gas         layers, isotopologues, free lines and vibrational populations
_instrument  axis, slit, modulation, baseline, zero level and fringes
_readers     instruments' own files
_scans       from a tunable laser's record to scans
_analyses    blocked beams, blanks, faint fringes and large zero levels
_report      notes, tables and figures
"""

import lazy_loader

from svpen_core import Entry, hookimpl

# Every `svpen` command loads this package, so the names in `__init__.pyi` load on first use.
# Its `__dir__` would hide the hooks.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)

_MODELS = {
    "absorption": ("Absorption spectrum of a gas, line by line", "_models.spectrum:Absorption"),
    "emission": ("Thermal emission spectrum of a gas, line by line", "_models.spectrum:Emission"),
    "wms": ("Wavelength modulation: the 2f/1f signal of a gas", "_models.wms:Wms"),
    "radis": ("Absorption or emission spectrum computed by RADIS", "_models.radis:Radis"),
    "hapi": ("Absorption or emission spectrum computed by HAPI", "_models.hapi:Hapi"),
}
_ANALYSES = {
    "no-light": "Rejects a spectrum that may be the dark signal of a blocked beam",
    "detection": "Allows for no gas if a free shift has found only a dip in the noise",
    "faint-fringe": "Widens the error bars if a spectrum hints at a slow fringe",
    "large-zero-level": "Widens the error bars if a spectrum shows a large zero level",
}
_EXAMPLES = {
    "co2": "Temperature and mole fraction of hot CO2 from a noisy spectrum",
    "wms": "Mole fraction of CO by wavelength modulation (2f/1f)",
    "paper-mismatch": "The paper's spectrum that the model cannot explain",
    "paper-cold": "The paper's cold outlier: CO2 at 300 K",
    "paper-hot": "The paper's hot outlier: CO2 at 3000 K",
    "paper-shifted": "The paper's shifted band: 2330-2350 cm-1",
    "paper-expanded": "The paper's expanded band: 2330-2370 cm-1",
    "paper-emission": "The paper's emission spectrum: CO2 at 3000 K",
}


@hookimpl
def svpen_models() -> list[Entry]:
    return [Entry(name, text, f"{__name__}.{target}") for name, (text, target) in _MODELS.items()]


@hookimpl
def svpen_analyses() -> list[Entry]:
    target = f"{__name__}._analyses.{{0}}:{{0}}"
    return [Entry(k, text, target.format(k.replace("-", "_"))) for k, text in _ANALYSES.items()]


@hookimpl
def svpen_readers() -> list[Entry]:
    ftir = f"{__name__}._readers.ftir"
    jcamp = ("JCAMP-DX spectra", f"{__name__}._readers.jcamp:read_jcamp")
    return [
        *(Entry(suffix, *jcamp) for suffix in (".jdx", ".dx", ".jcm")),
        Entry(".0", "Bruker OPUS spectra, with any number as the suffix", f"{ftir}:read_opus"),
        Entry(".spc", "Galactic SPC spectra", f"{ftir}:read_spc"),
        *(Entry(suffix, "Omnic spectra", f"{ftir}:read_omnic") for suffix in (".spa", ".spg")),
        Entry(".spec", "Spectra saved by RADIS", f"{__name__}._readers.spec:read_spec"),
    ]


@hookimpl
def svpen_commands() -> list[Entry]:
    summary = "Cut a tunable laser's record into scans, with an axis from its etalon trace."
    return [Entry("scans", summary, f"{__name__}._scans.command:scans")]


@hookimpl
def svpen_examples() -> list[Entry]:
    return [Entry(name, text, f"{__name__}:examples/{name}") for name, text in _EXAMPLES.items()]

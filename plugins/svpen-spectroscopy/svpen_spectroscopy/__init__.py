"""Gas temperature, pressure and composition from absorption and emission spectra."""

from svpen_core import Entry, hookimpl

_MODELS = {
    "absorption": ("Absorption spectrum of a gas, line by line", "_spectrum:Absorption"),
    "emission": ("Thermal emission spectrum of a gas, line by line", "_spectrum:Emission"),
    "radis": ("Absorption or emission spectrum computed by RADIS", "_radis:Radis"),
    "hapi": ("Absorption or emission spectrum computed by HAPI", "_hapi:Hapi"),
}
_EXAMPLES = {
    "co2": "Temperature and mole fraction of hot CO2 from a noisy spectrum",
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
def svpen_readers() -> list[Entry]:
    jcamp = ("JCAMP-DX spectra", f"{__name__}._jcamp:read_jcamp")
    return [
        *(Entry(suffix, *jcamp) for suffix in (".jdx", ".dx", ".jcm")),
        Entry(".spec", "Spectra saved by RADIS", f"{__name__}._spec:read_spec"),
    ]


@hookimpl
def svpen_examples() -> list[Entry]:
    return [Entry(name, text, f"{__name__}:examples/{name}") for name, text in _EXAMPLES.items()]

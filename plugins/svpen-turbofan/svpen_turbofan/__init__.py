"""A two-spool turbofan: its design, its performance anywhere, and gas-path diagnosis.

_air, _cycle, _outputs   one operating point, computed by Huracan
_model, _technology      the design-point model `huracan`, and errors to design with
_matching, _points       a fixed geometry off design; `_off_design` is its forward model
_readings, _calibration  users' files, and the fit of an engine to them
_gas_path, _rivals       the linearised gas path, and the probabilities of its causes
_diagnosis, _events      one test and a series, from `_comparison` or, at design, `diagnosis`
_engine, _cli            the class `Engine`, and the commands on it. Start reading here.
"""

import lazy_loader

from svpen_core import Entry, hookimpl

# Every `svpen` command loads this package, so the names in `__init__.pyi` load on first use.
# They stay out of `dir`, through which the hooks below are found.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)

_EXAMPLES = {
    "benchmark": "Design a turbofan for a thrust and TSFC, with cheap and matched technology",
    "components": "The same, where efficient components cost almost nothing",
    "matching": "The same, where technology levels may also differ",
    "fuel": "Design a turbofan that burns 20 % less fuel",
    "limit": "The most thrust and least fuel that the bounds allow, with no observation",
    "calibrate": "Fit a turbofan to a real engine's published figures, with ranges",
    "diagnose": "Find which of a turbofan's efficiencies dropped, from station readings",
    "engine": "One engine at several thrusts, with files for `svpen turbofan`",
}


@hookimpl
def svpen_models() -> list[Entry]:
    summary = "A two-spool separate-flow turbofan at its design point"
    elsewhere = "The same turbofan at any thrust, altitude, Mach number and day"
    return [
        Entry("huracan", summary, "svpen_turbofan._model:Turbofan"),
        Entry("huracan-off-design", elsewhere, "svpen_turbofan._off_design:OffDesign"),
    ]


@hookimpl
def svpen_errors() -> list[Entry]:
    home = "svpen_turbofan._technology"
    return [
        Entry("cost", "Technology cost: the parameters' mean level", f"{home}:Cost"),
        Entry("mismatch", "Technology mismatch: the spread of their levels", f"{home}:Mismatch"),
    ]


@hookimpl
def svpen_commands() -> list[Entry]:
    summary = "Calibrate, predict, diagnose and trend one turbofan"
    return [Entry("turbofan", summary, "svpen_turbofan._cli:app")]


@hookimpl
def svpen_examples() -> list[Entry]:
    return [
        Entry(f"turbofan-{name}", summary, f"svpen_turbofan:examples/{name}")
        for name, summary in _EXAMPLES.items()
    ]

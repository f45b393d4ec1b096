"""A two-spool turbofan at its design point, as a forward model for SVPEN."""

from svpen_core import Entry, hookimpl

_EXAMPLES = {
    "benchmark": "Design a turbofan for a thrust and TSFC, with cheap and matched technology",
    "components": "The same, where efficient components cost almost nothing",
    "matching": "The same, where technology levels may also differ",
    "fuel": "Design a turbofan that burns 20 % less fuel",
    "limit": "The most thrust and least fuel that the bounds allow, with no observation",
    "calibrate": "Fit a turbofan to a real engine's published figures, with ranges",
    "diagnose": "Find which of a turbofan's efficiencies dropped, from station readings",
}


@hookimpl
def svpen_models() -> list[Entry]:
    summary = "A two-spool separate-flow turbofan at its design point"
    return [Entry("huracan", summary, "svpen_turbofan._model:Turbofan")]


@hookimpl
def svpen_errors() -> list[Entry]:
    home = "svpen_turbofan._technology"
    return [
        Entry("cost", "Technology cost: the parameters' mean level", f"{home}:Cost"),
        Entry("mismatch", "Technology mismatch: the spread of their levels", f"{home}:Mismatch"),
    ]


@hookimpl
def svpen_examples() -> list[Entry]:
    return [
        Entry(f"turbofan-{name}", summary, f"svpen_turbofan:examples/{name}")
        for name, summary in _EXAMPLES.items()
    ]

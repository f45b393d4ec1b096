"""The station table of an engine that can run."""

from svpen_core import Details

from ._cycle import Cycle

PLACES = {
    "2": "fan face",
    "13": "fan exit, bypass",
    "21": "fan exit, core",
    "25": "LPC exit",
    "3": "HPC exit",
    "4": "burner exit",
    "45": "HPT exit",
    "5": "LPT exit",
}


def station_tables(cycle: Cycle) -> list[Details]:
    stations: list[list[str | float]] = [
        [number, PLACES[number], round(flow, 2), round(temperature, 1), round(pressure / 1e3, 1)]
        for number, (flow, temperature, pressure) in cycle.stations.items()
    ]
    nozzles: list[list[str | float]] = [
        [
            name,
            round(cycle.stations[feed].pressure / cycle.ambient.pressure, 3),
            "yes" if jet.choked else "no",
            round(jet.speed, 1),
            round(jet.temperature, 1),
            round(jet.pressure / 1e3, 1),
            round(cycle.stations[feed].flow * jet.effective_speed / 1e3, 2),
        ]
        for name, feed, jet in (("core (9)", "5", cycle.core), ("bypass (19)", "13", cycle.bypass))
    ]
    station_heads = ["station", "place", "flow (kg/s)", "total T (K)", "total p (kPa)"]
    nozzle_heads = [
        "nozzle", "pressure ratio", "choked", "speed (m/s)", "T (K)", "p (kPa)",
        "gross thrust (kN)",
    ]  # fmt: skip
    return [
        Details("Stations", station_heads, stations),
        Details("Nozzle exits", nozzle_heads, nozzles),
    ]

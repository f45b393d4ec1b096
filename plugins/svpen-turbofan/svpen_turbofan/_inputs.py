"""The parameters of both models: the design, the efficiency curves, and what may have changed."""

from svpen_core import Input

from ._outputs import SENSORS

_EFFICIENCY = (0.5, 1.0)

DESIGN = {
    "bypass_ratio": Input("", None, (0, 100), "Bypass air over core air"),
    "fan_pressure_ratio": Input("", None, (1, 10), "The fan works on all the air"),
    "lpc_pressure_ratio": Input("", None, (1, 20), "Low-pressure compressor, after the fan"),
    "hpc_pressure_ratio": Input("", None, (1, 50), "High-pressure compressor"),
    "burner_temperature": Input("K", None, (500, 2400), "Total temperature at the burner exit, T4"),
    "fan_efficiency": Input("", None, _EFFICIENCY, "Isentropic"),
    "lpc_efficiency": Input("", None, _EFFICIENCY, "Isentropic"),
    "hpc_efficiency": Input("", None, _EFFICIENCY, "Isentropic"),
    "burner_efficiency": Input("", None, _EFFICIENCY, "The share of the fuel's heat released"),
    "hpt_efficiency": Input("", None, _EFFICIENCY, "High-pressure turbine, isentropic"),
    "lpt_efficiency": Input("", None, _EFFICIENCY, "Low-pressure turbine, isentropic"),
    "air_flow": Input("kg/s", 361.0, (0.01, 10000), "Core and bypass together"),
    "altitude": Input("m", 0.0, (-2000, 20000), "Pressure altitude in the standard atmosphere"),
    "mach": Input("", 0.0, (0, 3), "Flight Mach number"),
    "temperature_offset": Input("K", 0.0, (-80, 80), "Ambient less standard temperature"),
    "inlet_pressure_ratio": Input("", 0.98, _EFFICIENCY, "Total pressure recovered by the inlet"),
    "burner_pressure_ratio": Input("", 0.99, _EFFICIENCY, "Total pressure kept by the burner"),
    "core_nozzle_efficiency": Input("", 0.985, _EFFICIENCY, "Isentropic"),
    "bypass_nozzle_efficiency": Input("", 0.985, _EFFICIENCY, "Isentropic"),
    "shaft_efficiency": Input("", 0.995, _EFFICIENCY, "Mechanical, of each spool"),
    "fuel_heating_value": Input("MJ/kg", 43.0, (10, 150), "Lower heating value"),
}

COMPRESSORS, TURBINES = ("fan", "lpc", "hpc"), ("hpt", "lpt")
COMPONENTS = COMPRESSORS + TURBINES

# A component's loss is 1/efficiency - 1. Its logarithm is a parabola in the corrected speed, given
# by how fast it rises as the speed falls from design, and by how much it has risen at half speed.
# These were fitted to a fleet's fuel flows by `python benchmarks/turbofan.py curves`.
GENERIC_CURVES = {
    "fan": (-0.38, 1.08),
    "lpc": (0.06, 0.31),
    "hpc": (0.49, 0.29),
    "hpt": (0.0, 0.0),
    "lpt": (0.28, 0.53),
}
CURVE_TERMS = {
    "slope": "The rise of ln(1/efficiency - 1) as the speed falls from design",
    "rise": "The rise of ln(1/efficiency - 1) at half speed",
}
CURVES = {
    f"{part}_loss_{term}": Input("", value, (-30, 30), summary)
    for part, values in GENERIC_CURVES.items()
    for (term, summary), value in zip(CURVE_TERMS.items(), values, strict=True)
}
OFF_DESIGN = {
    "design_N1": Input("%", 100.0, (10, 200), "The low-pressure spool's speed at the design point"),
    "design_N2": Input("%", 100.0, (10, 200), "The high-pressure spool's speed there"),
    # Euler's equation gives 2 for a stage whose loading is 1/3.
    "speed_line_slope": Input("", 2.0, (0, 10), "At one speed, work falls as this power of flow"),
    "flight_drag": Input(
        "", 0.0, (-0.5, 0.5), "Further drag in flight, as a share of the ram drag"
    ),
}

_SHARE = (-50, 50)

# Each `sd` is the size that a diagnosis expects, if that thing has changed at all.
FAULT_SIZE = 2.0
HEALTH = {
    f"{part}_{what}_change": Input("%", 0.0, _SHARE, "From the healthy engine", sd=FAULT_SIZE)
    for part in COMPONENTS
    for what in ("efficiency", "flow_capacity")
}
BIASES = {
    f"{name}_bias": Input("%", 0.0, _SHARE, "By how much that sensor reads high", sd=1.0)
    for name in SENSORS
}
AMBIENT_ERRORS = {
    "ambient_temperature_error": Input("K", 0.0, (-80, 80), "The true less the stated", sd=2.0),
    "ambient_pressure_error": Input("%", 0.0, _SHARE, "The true less the stated", sd=1.0),
    "mach_error": Input("%", 0.0, _SHARE, "The true less the stated", sd=1.0),
}
SUSPECTS = HEALTH | BIASES | AMBIENT_ERRORS

"""Off design: the operating point at which a fixed geometry passes the flow and balances the work.

The design point sizes the two turbines and the two nozzles. Elsewhere, five unknowns

    the work of the fan and of the HPC, the bypass and core flows, and the burner temperature

must meet five equations. Temperatures follow from the work, front to back. Pressures are found
twice: forward through the compressors, and backward from ambient as the least that pushes the flow
through each nozzle and turbine. The two must agree behind the fan and in the burner, each turbine's
pressure ratio must yield its shaft's power, and the throttle must be as set.

The backward laws have closed forms, choked or not, and hold at any flow, so the solver never meets
a nozzle that is below ambient pressure. Its answer is a design that `run_cycle` then computes.
docs/methods/turbofan.md has the formulas.
"""

from collections.abc import Callable, Mapping
from math import exp, log, pow, sqrt
from typing import NamedTuple

from scipy.optimize import fsolve

from svpen_core import Array

from ._air import AIR, HOT_GAS, Ambient, Medium, R
from ._cycle import Cycle, Jet, Station, fuel_air_ratio, heat_released, run_cycle
from ._inputs import COMPONENTS, DESIGN
from ._outputs import CannotRun, outputs_of, why_not

# A turbine is choked while its exit pressure is below this share of that at its inlet.
TURBINE_CHOKING = 0.4
# At its design loading the HPC's flow goes as this power of its speed, as with variable stators.
HPC_FLOW_POWER = 3.5
# A first guess: each unknown goes as this power of the corrected thrust...
TRENDS = (0.85, 0.49, 0.58, 0.21, 0.3)
# ...and so does each throttle.
THROTTLE_TRENDS = {"thrust": 1.0, "fuel_flow": 1.1, "burner_temperature": 0.3, "N1": 0.45}
# If that guess fails, the point is approached from the design point in this many steps.
STEPS = 16
# MINPACK scales its steps and its tolerance by the unknowns, so their logarithms lie near this.
ORIGIN = 10.0
SOLVER = {"xtol": 1e-10, "factor": 0.05, "maxfev": 150}
TOLERANCE = 1e-8

_AIR_POWER, _GAS_POWER = AIR.k / (AIR.k - 1), (HOT_GAS.k - 1) / HOT_GAS.k


class Condition(NamedTuple):
    """Where the engine runs, and how hard."""

    ambient: Ambient
    throttle: str
    """One of `THROTTLE_TRENDS`."""
    setting: float
    """In the unit of that output."""


class Matched(NamedTuple):
    cycle: Cycle
    outputs: dict[str, float]


class Geometry:
    """An engine as sized at its design point. It keeps no health, so that any wear can share it."""

    def __init__(self, design: Mapping[str, float]) -> None:
        self.cycle = cycle = run_cycle(design)
        self.outputs = outputs_of(cycle)
        if reason := why_not(self.outputs):
            raise CannotRun(f"The engine cannot run at its design point: {reason}.")
        at = cycle.stations
        if not at["13"].flow or design["hpc_pressure_ratio"] == 1:
            raise CannotRun("Off design needs a bypass ratio above 0 and an HPC ratio above 1.")
        self.bypass_area = _area(at["13"], cycle.bypass)
        self.core_area = _area(at["5"], cycle.core)
        self.hpt_capacity = _capacity(at["4"], at["45"])
        self.lpt_capacity = _capacity(at["45"], at["5"])

    def run(self, state: Mapping[str, float], condition: Condition) -> Matched:
        """The operating point, for a state that adds the curves and the health to the design."""
        equations = self._equations(state, condition)
        found = _solve(equations, self._guess(state, condition)) or self._approach(state, condition)
        design: dict[str, float] = {}
        equations(found, design)
        cycle = run_cycle({**state, **design}, condition.ambient)
        outputs = outputs_of(cycle, self._further_drag(state, condition.ambient))
        if reason := why_not(outputs):
            raise CannotRun(f"The engine cannot run there: {reason}.")
        if outputs["T4"] > (hottest := DESIGN["burner_temperature"].limits[1]):
            raise CannotRun(f"The burner would reach {outputs['T4']:.0f} K, above {hottest} K.")
        for name in ("air_flow", "bypass_ratio", "N1", "N2"):
            outputs[name] = design[name]
        return Matched(cycle, outputs)

    def design_setting(self, state: Mapping[str, float], throttle: str) -> float:
        if throttle == "N1":
            return state["design_N1"]
        return self.outputs["T4" if throttle == "burner_temperature" else throttle]

    def _further_drag(self, state: Mapping[str, float], ambient: Ambient) -> float:
        """For each kg/s of air. There is none at the design point's flight speed."""
        return state["flight_drag"] * (ambient.speed - self.cycle.ambient.speed)

    def _guess(self, state: Mapping[str, float], condition: Condition) -> list[float]:
        """From the throttle, corrected to the design point's inlet."""
        (ambient, throttle, setting), own = condition, self.cycle.ambient
        (temperature, pressure), (own_temperature, own_pressure) = ambient.total, own.total
        theta, delta = temperature / own_temperature, pressure / own_pressure
        reference = self.design_setting(state, throttle)
        if throttle == "thrust":  # it is the gross thrust that scales
            flow = self.cycle.stations["2"].flow / 1e3
            setting += 0.5 * flow * delta / sqrt(theta) * ambient.speed
            reference += 0.5 * flow * own.speed
        correction = {
            "thrust": delta,
            "fuel_flow": delta * sqrt(theta),
            "burner_temperature": theta,
            "N1": sqrt(theta),
        }[throttle]
        thrust = log(setting / reference / correction) / THROTTLE_TRENDS[throttle]
        return [ORIGIN + trend * thrust for trend in TRENDS]

    def _approach(self, state: Mapping[str, float], condition: Condition) -> list[float]:
        own, (ambient, throttle, setting) = self.cycle.ambient, condition
        first, found = self.design_setting(state, throttle), [ORIGIN] * len(TRENDS)
        for step in range(1, STEPS + 1):
            share = step / STEPS
            air = Ambient(*(a + share * (b - a) for a, b in zip(own, ambient, strict=True)))
            between = Condition(air, throttle, first * (setting / first) ** share)
            if not (found := _solve(self._equations(state, between), found)):
                raise CannotRun(
                    f"The engine has no steady operating point at that {throttle}. "
                    "Check its unit, and that it lies between idle and full power."
                )
        return found

    def _equations(
        self, state: Mapping[str, float], condition: Condition
    ) -> Callable[..., tuple[float, ...]]:
        """The five residuals as a function of the unknowns. It fills `design`, if given one."""
        at, (ambient, throttle, setting) = self.cycle.stations, condition
        face, fan, lpc, hpc = at["2"], at["21"], at["25"], at["3"]
        own_t13, own_t25, own_t4, own_t45 = (at[n].temperature for n in ("13", "25", "4", "45"))
        (t2, total), outside = ambient.total, ambient.pressure
        drag = ambient.speed + self._further_drag(state, ambient)
        theta, inlet = t2 / face.temperature, state["inlet_pressure_ratio"]
        flows = total / self.cycle.ambient.total[1] / sqrt(theta)
        bypass_flow, core_flow = flows * at["13"].flow, flows * fan.flow
        fan_rise = fan.temperature / face.temperature - 1
        lpc_rise = lpc.temperature / fan.temperature - 1
        hpc_rise = hpc.temperature / lpc.temperature - 1
        fan_size, lpc_size, hpc_size, hpt_size, lpt_size = (
            size * (1 + state[f"{part}_flow_capacity_change"] / 100)
            for part, size in zip(
                COMPONENTS,
                (*map(_reduced_flow, (face, fan, lpc)), self.hpt_capacity, self.lpt_capacity),
                strict=True,
            )
        )
        fan_curve, lpc_curve, hpc_curve, hpt_curve, lpt_curve = (
            _efficiency_curve(state, part) for part in COMPONENTS
        )
        bypass_nozzle = _nozzle(AIR, self.bypass_area, state["bypass_nozzle_efficiency"], outside)
        core_nozzle = _nozzle(HOT_GAS, self.core_area, state["core_nozzle_efficiency"], outside)
        heat, burner_ratio = heat_released(state), state["burner_pressure_ratio"]
        cooling = AIR.cp / HOT_GAS.cp / state["shaft_efficiency"]
        slope = state["speed_line_slope"]
        fan_root, hpc_root = 1 / (2 + slope), 1 / (2 + slope * HPC_FLOW_POWER)

        def residuals(
            unknowns: list[float], design: dict[str, float] | None = None
        ) -> tuple[float, ...]:
            # Work and speed are corrected, and relative to the design point.
            fan_work, bypass, core, hpc_work, t4 = [exp(each - ORIGIN) for each in unknowns]
            bypass, core, t4 = bypass * bypass_flow, core * core_flow, t4 * theta * own_t4
            air = bypass + core
            p2 = total * inlet ** ((air / (bypass_flow + core_flow)) ** 2)

            fan_speed = (fan_work * (air * sqrt(t2) / p2 / fan_size) ** slope) ** fan_root
            n1, fan_eta, rise = fan_speed * sqrt(theta), fan_curve(fan_speed), fan_rise * fan_work
            t13, p13 = t2 * (1 + rise), p2 * (1 + fan_eta * rise) ** _AIR_POWER

            speed, flow = n1 * sqrt(own_t13 / t13), core * sqrt(t13) / p13 / lpc_size
            lpc_eta, rise = lpc_curve(speed), lpc_rise * speed**2 * (speed / flow) ** slope
            t25, p25 = t13 * (1 + rise), p13 * (1 + lpc_eta * rise) ** _AIR_POWER

            speed = (hpc_work * (core * sqrt(t25) / p25 / hpc_size) ** slope) ** hpc_root
            n2, hpc_eta, rise = speed * sqrt(t25 / own_t25), hpc_curve(speed), hpc_rise * hpc_work
            t3, p3 = t25 * (1 + rise), p25 * (1 + hpc_eta * rise) ** _AIR_POWER

            fuel = core * fuel_air_ratio(t3, t4, heat)
            gas = core + fuel
            t45 = t4 - cooling * core * (t3 - t25) / gas
            t5 = t45 - cooling * (air * (t13 - t2) + core * (t25 - t13)) / gas
            hpt_eta = hpt_curve(n2 * sqrt(own_t4 / t4))
            lpt_eta = lpt_curve(n1 * sqrt(own_t45 / t45))

            bypass_needs, bypass_thrust = bypass_nozzle(bypass, t13)
            p5, core_thrust = core_nozzle(gas, t5)
            p45 = _turbine_inlet(gas * sqrt(t45) / lpt_size, p5)
            p4 = _turbine_inlet(gas * sqrt(t4) / hpt_size, p45)

            if throttle == "thrust":
                missed = log((bypass_thrust + core_thrust) / (1e3 * setting + air * drag))
            elif throttle == "fuel_flow":
                missed = fuel / setting - 1
            else:
                missed = log((n1 * state["design_N1"] if throttle == "N1" else t4) / setting)
            if design is not None:
                design.update(
                    air_flow=air, bypass_ratio=bypass / core, inlet_pressure_ratio=p2 / total,
                    fan_pressure_ratio=p13 / p2, lpc_pressure_ratio=p25 / p13,
                    hpc_pressure_ratio=p3 / p25, burner_temperature=t4, fan_efficiency=fan_eta,
                    lpc_efficiency=lpc_eta, hpc_efficiency=hpc_eta, hpt_efficiency=hpt_eta,
                    lpt_efficiency=lpt_eta, N1=n1 * state["design_N1"], N2=n2 * state["design_N2"],
                )  # fmt: skip
            return (
                log(bypass_needs / p13),
                log(p4 / p3 / burner_ratio),
                log(hpt_eta * t4 * (1 - pow(p45 / p4, _GAS_POWER)) / (t4 - t45)),
                log(lpt_eta * t45 * (1 - pow(p5 / p45, _GAS_POWER)) / (t45 - t5)),
                missed,
            )

        return residuals


def _solve(equations: Callable[..., tuple[float, ...]], start: list[float]) -> list[float]:
    """The root, or an empty list."""

    def on_floats(unknowns: Array) -> tuple[float, ...]:
        point = unknowns.tolist()
        return at_start if point == start else equations(point)  # the start is asked for thrice

    try:
        at_start = equations(start)
        found, report, *_ = fsolve(on_floats, start, full_output=True, **SOLVER)
    except (ValueError, ArithmeticError):  # a step took more from a turbine than the gas holds
        return []
    return found.tolist() if report["fvec"] @ report["fvec"] < TOLERANCE**2 else []


def _efficiency_curve(state: Mapping[str, float], part: str) -> Callable[[float], float]:
    """A component's efficiency against its corrected speed, which is 1 at the design point."""
    loss, health = 1 / state[f"{part}_efficiency"] - 1, 1 + state[f"{part}_efficiency_change"] / 100
    slope = state[f"{part}_loss_slope"]
    curvature = 4 * state[f"{part}_loss_rise"] - 2 * slope
    return lambda speed: health / (1 + loss * exp((1 - speed) * (slope + curvature * (1 - speed))))


def _reduced_flow(station: Station) -> float:
    return station.flow * sqrt(station.temperature) / station.pressure


def _area(inlet: Station, jet: Jet) -> float:
    return inlet.flow * R * jet.temperature / (jet.pressure * jet.speed)


def _nozzle(
    medium: Medium, area: float, efficiency: float, outside: float
) -> Callable[[float, float], tuple[float, float]]:
    """From a flow and its total temperature: the total pressure that it needs, and its thrust."""
    cp, k = medium
    sonic, power = 2 * k * R / (k + 1), -k / (k - 1)

    def needs(flow: float, total: float) -> tuple[float, float]:
        thinning = flow * R / (area * outside)  # the jet's speed over its static temperature
        free = 2 * thinning * total / (1 + sqrt(1 + 2 * thinning**2 * total / cp))
        speed = min(free, sqrt(sonic * total))
        drop = speed**2 / (2 * cp)
        pressure = outside * thinning * (total - drop) / speed
        thrust = flow * speed + (pressure - outside) * area
        return pressure * pow(1 - drop / (efficiency * total), power), thrust

    return needs


def _capacity(inlet: Station, outlet: Station) -> float:
    """A turbine's reduced flow when choked. Below that, the flow follows Bendemann's ellipse."""
    unchoked = max(outlet.pressure / inlet.pressure - TURBINE_CHOKING, 0) / (1 - TURBINE_CHOKING)
    return _reduced_flow(inlet) / sqrt(1 - unchoked**2)


def _turbine_inlet(if_choked: float, outlet: float) -> float:
    """The ellipse solved for the inlet pressure, given the one that a choked turbine would need."""
    if outlet <= TURBINE_CHOKING * if_choked:
        return if_choked
    half, square = TURBINE_CHOKING * outlet, outlet**2 + ((1 - TURBINE_CHOKING) * if_choked) ** 2
    return square / (half + sqrt(half**2 + (1 - 2 * TURBINE_CHOKING) * square))

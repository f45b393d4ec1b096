"""The working gases and the standard atmosphere."""

import math
from typing import NamedTuple

R = 287.0  # J/(kg K), for both gases, as Huracan assumes
GRAVITY = 9.80665
SEA_LEVEL_TEMPERATURE, SEA_LEVEL_PRESSURE = 288.15, 101325.0
LAPSE_RATE, TROPOPAUSE = 0.0065, 11000.0
# The standard atmosphere is defined with a more exact constant than the cycle's.
STANDARD_R = 287.05287


class Medium(NamedTuple):
    """A perfect gas: its specific heat in J/(kg K), and its ratio of specific heats."""

    cp: float
    k: float

    def heating(self, pressure_ratio: float) -> float:
        """The temperature ratio that goes with a pressure ratio at constant entropy."""
        return pressure_ratio ** ((self.k - 1) / self.k)


AIR = Medium(1004.5, 1.4)
HOT_GAS = Medium(1148.0, 4 / 3)


class Ambient(NamedTuple):
    """The air that the engine flies through: static temperature in K, and pressure in Pa."""

    temperature: float
    pressure: float
    mach: float

    @property
    def speed(self) -> float:
        return self.mach * (AIR.k * R * self.temperature) ** 0.5

    @property
    def total(self) -> tuple[float, float]:
        """Its temperature and pressure when brought to rest without loss."""
        ram = 1 + (AIR.k - 1) / 2 * self.mach**2
        return self.temperature * ram, self.pressure * ram ** (AIR.k / (AIR.k - 1))


def standard_atmosphere(altitude: float) -> tuple[float, float]:
    """Temperature in K and pressure in Pa, at a pressure altitude of up to 20 km."""
    temperature = SEA_LEVEL_TEMPERATURE - LAPSE_RATE * min(altitude, TROPOPAUSE)
    falling = (temperature / SEA_LEVEL_TEMPERATURE) ** (GRAVITY / (STANDARD_R * LAPSE_RATE))
    isothermal = math.exp(-GRAVITY * max(altitude - TROPOPAUSE, 0) / (STANDARD_R * temperature))
    return temperature, SEA_LEVEL_PRESSURE * falling * isothermal


def standard_temperature(pressure: float) -> float:
    """At the pressure altitude of this pressure, in Pa."""
    falling = (pressure / SEA_LEVEL_PRESSURE) ** (STANDARD_R * LAPSE_RATE / GRAVITY)
    return max(SEA_LEVEL_TEMPERATURE * falling, SEA_LEVEL_TEMPERATURE - LAPSE_RATE * TROPOPAUSE)

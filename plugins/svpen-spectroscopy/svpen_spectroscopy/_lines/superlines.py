"""Many lines as one that has their summed strength and wing."""

import numpy as np

from svpen_core import Array, Indices

from .._molecules import C2, T_REF
from .table import Lines


def groups(labels: Indices, *coordinates: Array) -> Indices:
    """Numbers from 0 for the distinct combinations of a label and whole coordinates."""
    for coordinate in coordinates:
        whole = np.floor(coordinate).astype(np.intp)
        labels = labels * (np.ptp(whole) + 1) + whole - whole.min()
    return np.unique(labels, return_inverse=True)[1]


def merged(lines: Lines, group: Indices, offset: Array, kelvin: float) -> Lines:
    """One line for each group, exact at this temperature and at the nearest point of the data."""

    def log_growth(position: Array, energy: Array) -> Array:
        stimulated = np.expm1(-C2 * position / kelvin) / np.expm1(-C2 * position / T_REF)
        return np.log(stimulated) - C2 * energy * (1 / kelvin - 1 / T_REF)

    def mean(values: Array, weights: Array) -> Array:
        return np.bincount(group, values * weights) / np.bincount(group, weights)

    # In a very cold gas the areas themselves underflow, so each is a share of its group's largest.
    log_area = np.log(lines.strength) + log_growth(lines.position, lines.energy)
    largest = np.full(group.max() + 1, -np.inf)
    np.maximum.at(largest, group, log_area)
    area = np.exp(log_area - largest[group])
    seen, ratio = area / offset**2, T_REF / kelvin
    air = lines.air_width * ratio**lines.air_exponent
    own = lines.self_width * ratio**lines.self_exponent
    wing = seen * air
    member = np.zeros(group.max() + 1, np.intp)
    member[group] = np.arange(len(group))
    distance = np.sqrt(np.bincount(group, area) / np.bincount(group, seen))
    position = mean(lines.position - offset, wing) + np.sign(offset[member]) * distance
    energy = mean(lines.energy, wing)
    air_exponent = mean(lines.air_exponent, wing)
    self_exponent = mean(lines.self_exponent, seen * own)
    shifts = ("air_shift", "self_shift", "air_drift", "self_drift")
    return Lines(
        molecule=lines.molecule[member],
        isotopologue=lines.isotopologue[member],
        position=position,
        strength=np.exp(largest - log_growth(position, energy)) * np.bincount(group, area),
        energy=energy,
        air_width=mean(air, seen) / ratio**air_exponent,
        self_width=mean(own, seen) / ratio**self_exponent,
        air_exponent=air_exponent,
        self_exponent=self_exponent,
        **{name: mean(getattr(lines, name), wing) for name in shifts},
        vibration=lines.vibration,
        extras={name: mean(column, area) for name, column in lines.extras.items()},
    )

"""Distant lines are merged into a few that have the same wing.

Most lines of a hot list lie far from the data, where only their summed wing shows. Lines of like
distance and lower energy become one; the more they matter, the more alike they must be.
"""

import numpy as np

from svpen_core import Array, Indices

from .._lines.table import Lines
from .._molecules import C2, T_REF
from .bounds import Bounds, Box, nearest_points

_ERROR = 1e-4  # what all merging may cost at worst, in the units of `Bounds`
_DISTANT = 12  # line widths


def merge_distant(lines: Lines, bounds: Bounds, points: Array, box: Box) -> Lines:
    coldest, warmest = box["temperature"]
    point = nearest_points(points, bounds.centre)
    offset = bounds.centre - points[point]
    distant = abs(offset) > _DISTANT * (bounds.widest + bounds.slack)
    distant &= (lines.air_width > 0) & (lines.self_width > 0)
    if distant.sum() < 200:
        return lines
    far, point, offset = lines[distant], point[distant], offset[distant]
    # Each coordinate changes a line's wing by about one part in e for a unit step.
    cooling = C2 * (1 / coldest - 1 / warmest)
    coordinates = np.log(abs(offset)), cooling * far.energy / 2
    side = (2 * point + (offset > 0)) * 16 + far.isotopologue
    cell = _groups(side, *coordinates)
    shares = np.sqrt(np.bincount(cell, bounds.wing[distant] / offset**2))
    # Cut into m by m, a cell errs by its size over 12 m^2; this m gives the fewest lines in all.
    cuts = np.ceil(np.sqrt(shares * shares.sum() / (12 * _ERROR))).clip(1, 1000)[cell]
    group = _groups(cell, *(cuts * (coordinate % 1) for coordinate in coordinates))
    return Lines.join([lines[~distant], _merged(far, group, offset, warmest)])


def _groups(labels: Indices, *coordinates: Array) -> Indices:
    """Numbers from 0 for the distinct combinations of a label and whole coordinates."""
    for coordinate in coordinates:
        whole = np.floor(coordinate).astype(np.intp)
        labels = labels * (np.ptp(whole) + 1) + whole - whole.min()
    return np.unique(labels, return_inverse=True)[1]


def _merged(lines: Lines, group: Indices, offset: Array, kelvin: float) -> Lines:
    """One line for each group, exact at this temperature and at the nearest point of the data."""

    def growth(position: Array, energy: Array) -> Array:
        stimulated = np.expm1(-C2 * position / kelvin) / np.expm1(-C2 * position / T_REF)
        return stimulated * np.exp(-C2 * energy * (1 / kelvin - 1 / T_REF))

    def mean(values: Array, weights: Array) -> Array:
        return np.bincount(group, values * weights) / np.bincount(group, weights)

    area = np.maximum(lines.strength * growth(lines.position, lines.energy), 1e-250)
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
        strength=np.bincount(group, area) / growth(position, energy),
        energy=energy,
        air_width=mean(air, seen) / ratio**air_exponent,
        self_width=mean(own, seen) / ratio**self_exponent,
        air_exponent=air_exponent,
        self_exponent=self_exponent,
        **{name: mean(getattr(lines, name), wing) for name in shifts},
    )

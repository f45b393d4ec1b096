"""Distant lines and faint ones are merged into a few that look the same.

Most lines of a hot list lie far from the data, where only their summed wing shows, or are so faint
that they show only together. Lines of like place and lower energy become one; the more they matter,
the more alike they must be.
"""

from collections.abc import Sequence

import numpy as np

from svpen_core import Array, Indices, Mask

from .._lines.superlines import groups, merged
from .._lines.table import Lines
from .._molecules import C2
from .bounds import Bounds, Box, nearest_points

# Sizes are in the units of `Bounds`.
_ERROR = 1e-4  # what all merging of distant lines may cost at worst
_DISTANT = 12  # line widths
_FAINT = 3e-4  # the height of a faint line
_CELL_ERROR = 1e-5  # what merging one cell of them may cost, along each coordinate
_WORTH_MERGING = 200  # lines


def merge_alike(lines: Lines, bounds: Bounds, points: Array, box: Box) -> Lines:
    """`lines` itself if too few can be merged."""
    coldest, warmest = box["temperature"]
    point = nearest_points(points, bounds.centre)
    offset = bounds.centre - points[point]
    # With two temperatures, lines of like energy need not be of like level.
    able = (lines.air_width > 0) & (lines.self_width > 0) & (not lines.vibration)
    distant = able & (abs(offset) > _DISTANT * (bounds.widest + bounds.slack))
    faint = able & ~distant & (bounds.height < _FAINT)
    # Each coordinate changes a line by about one part in e for a unit step.
    energy = C2 * (1 / coldest - 1 / warmest) * lines.energy / 2
    parts, kept = [], np.ones(len(lines), dtype=bool)
    if distant.sum() >= _WORTH_MERGING:
        side = (2 * point + (offset > 0)) * 16 + lines.isotopologue
        group = _by_wing(side[distant], offset[distant], energy[distant], bounds.wing[distant])
        parts.append(merged(lines[distant], group, offset[distant], warmest))
        kept &= ~distant
    if faint.sum() >= _WORTH_MERGING:
        group = _by_core(lines.isotopologue[faint], bounds, faint, energy[faint])
        parts.append(merged(lines[faint], group, np.ones(len(group)), warmest))
        kept &= ~faint
    return Lines.join([lines[kept], *parts]) if parts else lines


def _by_wing(side: Indices, offset: Array, energy: Array, wing: Array) -> Indices:
    coordinates = np.log(abs(offset)), energy
    cell = groups(side, *coordinates)
    shares = np.sqrt(np.bincount(cell, wing / offset**2))
    # This many cuts give the fewest lines in all.
    return _cut(cell, coordinates, shares * shares.sum() / _ERROR)


def _by_core(kind: Indices, bounds: Bounds, faint: Mask, energy: Array) -> Indices:
    narrowest = np.log(bounds.least_lorentz[faint] + bounds.least_doppler[faint], dtype=float)
    place = bounds.centre[faint] / np.exp(np.floor(narrowest) + 0.5)
    coordinates = place, energy, narrowest, np.log(bounds.widest[faint])
    cell = groups(kind, *coordinates)
    return _cut(cell, coordinates, np.bincount(cell, bounds.height[faint]) / _CELL_ERROR)


def _cut(cell: Indices, coordinates: Sequence[Array], sizes: Array) -> Indices:
    """Cut m times along each coordinate, a cell errs by its size over 12 m^2, which is to be 1."""
    cuts = np.ceil(np.sqrt(sizes / 12)).clip(1, 1000)[cell]
    return groups(cell, *(cuts * (coordinate % 1) for coordinate in coordinates))

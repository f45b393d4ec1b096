"""Distant lines are merged into a few that have the same wing.

Most lines of a hot list lie far from the data, where only their summed wing shows. Lines of like
distance and lower energy become one; the more they matter, the more alike they must be.
"""

import numpy as np

from svpen_core import Array

from .._lines.superlines import groups, merged
from .._lines.table import Lines
from .._molecules import C2
from .bounds import Bounds, Box, nearest_points

_ERROR = 1e-4  # what all merging may cost at worst, in the units of `Bounds`
_DISTANT = 12  # line widths


def merge_distant(lines: Lines, bounds: Bounds, points: Array, box: Box) -> Lines:
    coldest, warmest = box["temperature"]
    point = nearest_points(points, bounds.centre)
    offset = bounds.centre - points[point]
    distant = abs(offset) > _DISTANT * (bounds.widest + bounds.slack)
    distant &= (lines.air_width > 0) & (lines.self_width > 0)
    if distant.sum() < 200 or lines.vibration:  # lines of like energy need not be of like level
        return lines
    far, point, offset = lines[distant], point[distant], offset[distant]
    # Each coordinate changes a line's wing by about one part in e for a unit step.
    cooling = C2 * (1 / coldest - 1 / warmest)
    coordinates = np.log(abs(offset)), cooling * far.energy / 2
    side = (2 * point + (offset > 0)) * 16 + far.isotopologue
    cell = groups(side, *coordinates)
    shares = np.sqrt(np.bincount(cell, bounds.wing[distant] / offset**2))
    # Cut into m by m, a cell errs by its size over 12 m^2; this m gives the fewest lines in all.
    cuts = np.ceil(np.sqrt(shares * shares.sum() / (12 * _ERROR))).clip(1, 1000)[cell]
    group = groups(cell, *(cuts * (coordinate % 1) for coordinate in coordinates))
    return Lines.join([lines[~distant], merged(far, group, offset, warmest)])

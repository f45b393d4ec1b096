"""Which lines are computed on which tiles, and with how many poles.

The plan is made once for all the states in a box, so the sum is a smooth function of the state. A
line goes down the tree until interpolation can follow it, or until it is too weak to matter.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from svpen_core import Array, Indices, InputError

from .._lines.table import Lines
from .._molecules import DENSITY
from .backend import NumpyBackend
from .profiles import PROFILES, error_cell
from .strengths import AREA_UNIT, Partition, Strengths
from .tiles import NODES, Level

Box = Mapping[str, tuple[float, float]]
"""The lowest and highest value of each of a gas's parameters."""

# Errors are counted in units of the highest peak, or of unit optical depth if that is less.
_TOLERANCE = 1e-5  # of one line on one tile
_NEGLECTED = 1e-5  # of all the lines that one tile leaves out
_WORTH_A_PASS = 1500  # poles that a cheaper profile must save to pay for its own pass
_MAX_PAIRS = 30_000_000


@dataclass(frozen=True)
class Bounds:
    """What each line can do anywhere in a box."""

    height: Array
    wing: Array
    """The value at a distance d is below wing / d^2, outside the Doppler core."""
    broad_wing: Array
    """The same if the Doppler width were Lorentzian too."""
    lorentz: Array
    """The least width."""
    doppler: tuple[Array, Array]
    centre: Array
    slack: Array
    """How far the line can move from `centre`."""


def sample_states(box: Box) -> dict[str, Array]:
    """Temperatures across the box, each with the narrowest and the widest lines."""
    low, high = box["temperature"]
    kelvins = np.geomspace(low, high, 1 + int(np.ceil(2.5 * np.log(high / low))))
    widths = dict.fromkeys(zip(box["pressure"], box["width_scale"], strict=True))
    corners = itertools.product(kelvins, dict.fromkeys(box["mole_fraction"]), widths)
    rows = np.array([(kelvin, fraction, *width, 0) for kelvin, fraction, width in corners]).T
    names = "temperature", "mole_fraction", "pressure", "width_scale", "shift"
    return dict(zip(names, rows, strict=True))


def _sampled(lines: Lines, partition: Partition, box: Box) -> Iterator[tuple[float, Array]]:
    """For each sample state: the most molecules along the path, and the lines' parameters."""
    states = sample_states(box)
    strengths = Strengths(lines, partition, box["temperature"][1], NumpyBackend())
    columns = DENSITY * states["pressure"] * states["mole_fraction"] / states["temperature"]
    for row, column in enumerate(columns * box["path_length"][1]):
        state = {name: values[row : row + 1] for name, values in states.items()}
        yield float(column), strengths(state)[0][:, 0]


def line_widths(lines: Lines, box: Box, window: tuple[float, float]) -> Array:
    """For states across the box, the half width of the narrowest line that stands out."""
    lines = lines.between(window[0] - 10, window[1] + 10)
    found = []
    for _, (area, lorentz, _, doppler) in _sampled(
        lines, Partition(lines, *box["temperature"]), box
    ):
        width = 0.5 * lorentz + np.sqrt(0.25 * lorentz**2 + np.log(2) * doppler**2)
        found.append(width[area / width >= 0.01 * (area / width).max()].min())
    return np.array(found, dtype=float)


def bounds_of(
    lines: Lines, partition: Partition, points: Array, box: Box, saturates: bool
) -> Bounds:
    position = lines.position + np.mean(box["shift"])
    slack = np.ptp(box["shift"]) / 2
    after = np.searchsorted(points, position).clip(1, len(points) - 1)
    gap = np.minimum(abs(points[after] - position), abs(points[after - 1] - position))
    gap_squared = np.float32(gap + slack) ** 2
    most, least = np.zeros((5, len(lines)), np.float32), np.full((3, len(lines)), np.inf, "f")
    most[4] = -np.inf
    for column, (area, lorentz, centre, doppler) in _sampled(lines, partition, box):
        width = 0.5 * lorentz + np.sqrt(0.25 * lorentz**2 + doppler**2 / np.pi)
        height = area / width
        # The peak that the data are sure to see, wherever the line falls between their points.
        seen = np.where(gap_squared < doppler**2, height / 3, 0)
        unit = max(seen.max(), (area * lorentz / (gap_squared + (lorentz + doppler) ** 2)).max())
        if saturates and column > 0:
            unit = min(unit, 1 / (column * AREA_UNIT))
        height, area = (np.minimum(part, 1e12 * unit) / max(unit, 1e-30) for part in (height, area))
        broad = height * (lorentz + doppler) ** 2
        np.maximum(most, [height, area * lorentz, broad, doppler, centre], out=most)
        np.minimum(least, [lorentz, doppler, centre], out=least)
    position += (most[4] + least[2]) / 2
    slack += (most[4] - least[2]) / 2
    return Bounds(most[0], most[1], most[2], least[0], (least[1], most[3]), position, slack)


def plan(bounds: Bounds, levels: list[Level]) -> tuple[Indices, Indices, Indices]:
    """For each pair of a line and a tile: the line, the tile and its place in `PROFILES`."""
    line = np.arange(len(bounds.centre))
    tile = np.zeros_like(line)
    settled = []
    for depth, level in enumerate(levels):
        if depth:
            line, tile = np.repeat(line, 2), (2 * tile[:, None] + (0, 1)).ravel()
            line, tile = line[tile < len(level)], tile[tile < len(level)]
        if len(line) + sum(len(pairs[0]) for pairs in settled) > _MAX_PAIRS:
            raise InputError(
                "These lines are too many for this axis. Fit a narrower window, or narrow the "
                "bounds of temperature and shift."
            )
        radius = level.radius[tile].astype("f")
        offset = abs(bounds.centre[line] - level.centre[tile]).astype("f")
        nearest = np.maximum(offset - bounds.slack[line] - radius, 0)
        height, wing, doppler = bounds.height[line], bounds.wing[line], bounds.doppler[1][line]
        core = height * np.exp(-np.minimum((nearest / doppler) ** 2, 80))
        size = np.minimum(height, core + 1.3 * wing / (nearest**2 + 1e-12))
        kept = np.flatnonzero(~_negligible(size, tile, len(level)))
        line, tile, radius, offset, nearest, doppler, size = (
            values[kept] for values in (line, tile, radius, offset, nearest, doppler, size)
        )
        lorentz, slack = bounds.lorentz[line], bounds.slack[line]
        # Where a line is opaque on its own, its relative error is what counts.
        faintest = bounds.wing[line] / ((offset + slack + radius) ** 2 + (lorentz + doppler) ** 2)
        allowed = _TOLERANCE * np.clip(np.minimum(faintest, size), 1, None)
        done = np.ones(len(line), bool)
        if level is not levels[-1]:
            across = np.maximum(offset - slack - 2 * doppler, 0) / radius
            done = (
                size
                * _interpolation_error(across, (lorentz + 0.7 * bounds.doppler[0][line]) / radius)
                < allowed
            )
        envelope = np.minimum(bounds.height[line], bounds.broad_wing[line] / (nearest**2 + 1e-12))
        cell = error_cell(nearest[done] / doppler[done], lorentz[done] / doppler[done])
        settled.append((line[done], level.first + tile[done], cell, envelope[done] / allowed[done]))
        line, tile = line[~done], tile[~done]
    line, tile, cell, demand = (np.concatenate(part) for part in zip(*settled, strict=True))
    return line, tile, _cheapest_profiles(cell, demand)


def _negligible(size: Array, tile: Indices, tiles: int) -> np.ndarray:
    """The weakest lines of each tile, as many as stay below the limit together."""
    classes = 24
    rank = np.clip(np.log2(size / _NEGLECTED + 1e-30) + classes - 1, 0, classes - 1).astype(np.intp)
    key = tile * classes + rank
    totals = np.bincount(key, size, tiles * classes).reshape(tiles, classes).cumsum(1)
    return totals.take(key) < _NEGLECTED


def _interpolation_error(across: Array, above: Array) -> Array:
    """For a pole this many radii from a tile's centre, relative to its largest value there."""
    ellipse = (np.hypot(across - 1, above) + np.hypot(across + 1, above)) / 2
    return 4 * (ellipse + np.sqrt(np.maximum(ellipse**2 - 1, 0))) ** -NODES


def _cheapest_profiles(cell: Indices, demand: Array) -> Indices:
    chosen = np.full(len(cell), len(PROFILES) - 1)
    waiting = np.arange(len(cell))
    for place, (profile, dearer) in enumerate(itertools.pairwise(PROFILES)):
        enough = profile.error(cell[waiting]) * demand[waiting] < 1
        if enough.all() or enough.sum() * (dearer.count - profile.count) > _WORTH_A_PASS:
            chosen[waiting[enough]] = place
            waiting = waiting[~enough]
    return chosen

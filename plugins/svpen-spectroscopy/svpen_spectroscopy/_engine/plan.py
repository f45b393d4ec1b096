"""Which lines are computed on which tiles, and with how many poles.

The plan is made once for all the states in a box, so the sum is a smooth function of the state. A
line goes down the tree until interpolation can follow it, or until it is too weak to matter.
"""

import itertools

import numpy as np

from svpen_core import Array, Indices, InputError, Mask

from .._lines.table import Lines
from .bounds import Bounds, Box, bounds_of
from .merge import merge_alike
from .profiles import PROFILES, error_cell
from .strengths import Partition
from .tiles import NODES, Level, levels_of

# Errors are in the units of `Bounds`.
_TOLERANCE = 1e-5  # of one line on one tile
_NEGLECTED = 1e-5  # of all the lines that one tile leaves out
_WORTH_A_PASS = 500  # poles that a cheaper profile must save to pay for its pass on three states
_MAX_PAIRS = 30_000_000


class Plan:
    """The lines that matter, and for each pair: its line, its tile and its place in `PROFILES`.

    `shaped` marks the pairs on which speed dependence and narrowing can show.
    """

    def __init__(self, lines: Lines, points: Array, box: Box, saturates: bool) -> None:
        self.levels = levels_of(points)
        self.partition = Partition(lines, *box["temperature"])
        bounds = bounds_of(lines, self.partition, points, box, saturates)
        merged = merge_alike(lines, bounds, points, box)
        if merged is not lines:
            bounds = bounds_of(merged, self.partition, points, box, saturates)
        line, self.tile, self.profile, self.shaped = _pairs(bounds, self.levels)
        needed = np.bincount(line, minlength=len(merged)) > 0
        needed[bounds.height.argmax()] = True
        self.lines, self.line = merged[needed], (np.cumsum(needed) - 1)[line]


def _pairs(bounds: Bounds, levels: list[Level]) -> tuple[Indices, Indices, Indices, Mask]:
    line = np.arange(len(bounds.centre))
    tile = np.zeros_like(line)
    settled: list[tuple[np.ndarray, ...]] = []
    for level in levels:
        if level.first:
            line, tile = np.repeat(line, 2), (2 * tile[:, None] + (0, 1)).ravel()
            line, tile = line[tile < len(level)], tile[tile < len(level)]
        if len(line) + sum(len(pairs[0]) for pairs in settled) > _MAX_PAIRS:
            raise InputError(
                "These lines are too many for this axis. Fit a narrower window, or narrow the "
                "bounds of temperature and shift."
            )
        radius = level.radius[tile].astype("f")
        offset = abs(bounds.centre[line] - level.centre[tile]).astype("f") - bounds.slack[line]
        nearest, doppler = np.maximum(offset - radius, 0), bounds.most_doppler[line]
        if level is levels[-1]:  # nothing between a leaf's points counts
            apart = abs(level.nodes.T[:, tile] - bounds.centre[line]).min(0, initial=np.inf)
            nearest = np.maximum(apart.astype("f") - bounds.slack[line], 0)
        core = np.exp(-np.minimum((nearest / doppler) ** 2, 80))
        wing = 1.3 * bounds.wing[line] / (nearest**2 + 1e-12)
        if bounds.dispersion.any():
            wing += bounds.dispersion[line] / (nearest + 1e-6)
        size = np.minimum(bounds.height[line], bounds.height[line] * core + wing)
        kept = np.flatnonzero(~_negligible(size, tile, len(level)))
        line, tile, radius, offset, nearest, doppler, size = (
            values[kept] for values in (line, tile, radius, offset, nearest, doppler, size)
        )
        # Where a line is opaque on its own, its relative error is what counts.
        furthest = offset + 2 * bounds.slack[line] + radius
        faintest = bounds.wing[line] / (furthest**2 + bounds.widest[line] ** 2)
        allowed = _TOLERANCE * np.maximum(np.minimum(faintest, size), 1)
        width = bounds.least_lorentz[line] + 0.7 * bounds.least_doppler[line]
        error = _interpolation_error(np.maximum(offset - 2 * doppler, 0) / radius, width / radius)
        done = (size * error < allowed) | (level is levels[-1])
        pairs = line, level.first + tile, nearest, size, allowed
        settled.append(tuple(values[done] for values in pairs))
        line, tile = line[~done], tile[~done]
    line, tile, nearest, size, allowed = map(np.concatenate, zip(*settled, strict=True))
    # Outside the core, the departure from Voigt's profile falls as the third power or faster.
    fading = np.minimum(bounds.widest[line] / (nearest + 1e-9), 1) ** 3
    shaped = np.minimum(bounds.departure[line] * fading, size) > allowed
    return line, tile, _cheapest_profiles(bounds, line, nearest, size, allowed), shaped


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


def _cheapest_profiles(
    bounds: Bounds, line: Indices, nearest: Array, size: Array, allowed: Array
) -> Indices:
    doppler = bounds.most_doppler[line]
    cell = error_cell(nearest / doppler, bounds.least_lorentz[line] / doppler)
    envelope = np.minimum(bounds.height[line], bounds.broad_wing[line] / (nearest**2 + 1e-12))
    envelope = np.maximum(envelope, size) if bounds.dispersion.any() else envelope
    # Outside the Doppler core, real poles err in proportion to the wing, however faint it is.
    for_real = np.where(nearest > 6 * doppler, size, envelope)
    chosen = np.full(len(line), len(PROFILES) - 1)
    waiting = np.arange(len(line))
    for place, (profile, dearer) in enumerate(itertools.pairwise(PROFILES)):
        error = profile.error(cell[waiting]) * (for_real if profile.real else envelope)[waiting]
        enough = error < allowed[waiting]
        saved = enough.sum() * (dearer.count - profile.count)
        # Far from a line, complex poles are the worse: their error does not fade with the wing.
        if enough.all() or saved > _WORTH_A_PASS or profile.real != dearer.real:
            chosen[waiting[enough]] = place
            waiting = waiting[~enough]
    return chosen

"""What each line can do anywhere in a box of states."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from svpen_core import Array, Indices

from .._lines.table import Lines
from .._molecules import DENSITY
from .backend import NumpyBackend, Tensor
from .strengths import AREA_UNIT, Partition, Strengths

Box = Mapping[str, tuple[float, float]]
"""The lowest and highest value of each of a gas's parameters."""


@dataclass(frozen=True)
class Bounds:
    """Sizes are in units of the highest peak, or of unit optical depth if that is less."""

    height: Tensor
    wing: Tensor
    """The value at a distance d is below wing / d^2, outside the Doppler core."""
    broad_wing: Tensor
    """The same if the Doppler width were Lorentzian too."""
    widest: Tensor
    most_doppler: Tensor
    least_doppler: Tensor
    least_lorentz: Tensor
    centre: Array
    slack: Tensor
    """How far the line can move from `centre`."""


def nearest_points(points: Array, positions: Array) -> Indices:
    return np.searchsorted((points[1:] + points[:-1]) / 2, positions)


def _sampled(lines: Lines, partition: Partition, box: Box) -> Iterator[tuple[float, Tensor]]:
    """The most molecules along the path and the lines' parameters, at states across the box."""
    low, high = box["temperature"]
    strengths = Strengths(lines, partition, high, NumpyBackend("float32"))
    kelvins = np.geomspace(low, high, 1 + int(np.ceil(2 * np.log(high / low))))
    widths = dict.fromkeys(
        zip(box["pressure"], box["width_scale"], box["added_width"], strict=True)
    )
    names = "temperature", "mole_fraction", "pressure", "width_scale", "added_width", "shift"
    for kelvin, fraction, (pressure, *broadening) in itertools.product(
        kelvins, dict.fromkeys(box["mole_fraction"]), widths
    ):
        state = np.array([kelvin, fraction, pressure, *broadening, 0])[:, None]
        column = DENSITY * pressure * fraction * box["path_length"][1] / kelvin
        yield float(column), strengths(dict(zip(names, state, strict=True)))[0][:, 0]


def line_widths(lines: Lines, box: Box, window: tuple[float, float]) -> Array:
    """For states across the box, the half width of the narrowest line that stands out."""
    near = lines.between(window[0] - 10, window[1] + 10)
    lines = near if len(near) else lines
    partition, found = Partition(lines, *box["temperature"]), []
    for _, (area, lorentz, _, doppler) in _sampled(lines, partition, box):
        width = 0.5 * lorentz + np.sqrt(0.25 * lorentz**2 + np.log(2) * doppler**2)
        found.append(width[area / width >= 0.01 * (area / width).max()].min())
    return np.array(found, dtype=float)


def middle_of(box: Box) -> dict[str, tuple[float, float]]:
    return {name: ((low + high) / 2,) * 2 for name, (low, high) in box.items()}


def summed_depth(lines: Lines, box: Box) -> float:
    """The integral of the optical depth, in cm-1, in the middle of the box."""
    box = middle_of(box)
    column, (area, *_) = next(_sampled(lines, Partition(lines, *box["temperature"]), box))
    return column * np.pi * AREA_UNIT * float(area.sum())


def patterns(lines: Lines, box: Box) -> list[tuple[Array, Array]]:
    """The lines' positions and sizes at temperatures across the box, flattened as if saturated."""
    box = middle_of(box) | {"temperature": box["temperature"]}
    return [
        (lines.position + centre, np.sqrt(area) * (area > 1e-3 * area.max()))
        for _, (area, _, centre, _) in _sampled(lines, Partition(lines, *box["temperature"]), box)
    ]


def bounds_of(
    lines: Lines, partition: Partition, points: Array, box: Box, saturates: bool
) -> Bounds:
    position, slack = lines.position + np.mean(box["shift"]), float(np.ptp(box["shift"])) / 2
    gap = abs(position - points[nearest_points(points, position)])
    gap_squared = (gap + slack).astype("f") ** 2
    most, least = np.full((6, len(lines)), -np.inf, "f"), np.full((3, len(lines)), np.inf, "f")
    for column, (area, lorentz, centre, doppler) in _sampled(lines, partition, box):
        height = area / (0.5 * lorentz + np.sqrt(0.25 * lorentz**2 + doppler**2 / np.pi))
        width = lorentz + doppler
        # The peak that the data are sure to see, wherever the lines fall between their points.
        core = np.where(gap_squared < doppler**2, height, 0).max() / 3
        unit = float(max(core, (area * lorentz / (gap_squared + width**2)).max()))
        if saturates and column > 0:
            unit = min(unit, 1 / (column * AREA_UNIT))
        unit = max(unit, 1e-10 * float(height.max()), 1e-30)
        height /= unit
        sizes = height, area * lorentz / unit, height * width**2, width, doppler, centre
        for record, values in zip(most, sizes, strict=True):
            np.maximum(record, values, out=record)
        for record, values in zip(least, (doppler, lorentz, centre), strict=True):
            np.minimum(record, values, out=record)
    middle, spread = (most[5] + least[2]) / 2, (most[5] - least[2]) / 2
    return Bounds(*most[:5], *least[:2], position + middle, slack + spread)  # type: ignore[call-arg]

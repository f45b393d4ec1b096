"""What each line can do anywhere in a box of states."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from svpen_core import Array, Indices

from .._gas.vibration import ROLES
from .._lines.table import Lines
from .._molecules import DENSITY
from .backend import NumpyBackend, Tensor
from .shapes import STAND_INS
from .strengths import AREA_UNIT, Partition, Strengths

Box = Mapping[str, tuple[float, float]]
"""The lowest and highest value of each of a gas's parameters, and the "pivot" of its stretch."""
Line = dict[str, Tensor]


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
    dispersion: Tensor
    """Line mixing adds less than dispersion / d."""
    departure: Tensor
    """Speed dependence and narrowing change the peak by less than this."""
    least_doppler: Tensor
    least_lorentz: Tensor
    centre: Array
    slack: Tensor
    """How far the line can move from `centre`."""


def nearest_points(points: Array, positions: Array) -> Indices:
    return np.searchsorted((points[1:] + points[:-1]) / 2, positions)


def _sampled(lines: Lines, partition: Partition, box: Box) -> Iterator[tuple[float, Line]]:
    """The most molecules along the path and the lines' parameters, at states across the box."""
    low, high = box["temperature"]
    strengths = Strengths(lines, partition, high, NumpyBackend("float32"))
    kelvins = np.geomspace(low, high, 1 + int(np.ceil(2 * np.log(high / low))))
    widths = dict.fromkeys(
        zip(box["pressure"], box["width_scale"], box["added_width"], strict=True)
    )
    names = "temperature", "mole_fraction", "pressure", "width_scale", "added_width", "shift"
    shapes = {role: box[role][1] for role in STAND_INS if role in box}
    vibrations = {role: dict.fromkeys(box[role]) for role in ROLES.values() if role in box}
    for kelvin, fraction, (pressure, *broadening), *vibration in itertools.product(
        kelvins, dict.fromkeys(box["mole_fraction"]), widths, *vibrations.values()
    ):
        values = [kelvin, fraction, pressure, *broadening, 0, *vibration, *shapes.values()]
        state = dict(zip([*names, *vibrations, *shapes], np.array(values)[:, None], strict=True))
        column = DENSITY * pressure * fraction * box["path_length"][1] / kelvin
        line = {name: values[0] for name, values in strengths(state)[0].items()}
        line["area"] = abs(line["area"])  # an inverted population gives gain
        yield float(column), line


def line_widths(lines: Lines, box: Box, window: tuple[float, float]) -> Array:
    """For states across the box, the half width of the narrowest line that stands out."""
    near = lines.between(window[0] - 10, window[1] + 10)
    lines = near if len(near) else lines
    partition, found = Partition(lines, *box["temperature"]), []
    for _, line in _sampled(lines, partition, box):
        area, lorentz, doppler = line["area"], line["lorentz"], line["doppler"]
        width = 0.5 * lorentz + np.sqrt(0.25 * lorentz**2 + np.log(2) * doppler**2)
        found.append(width[area / width >= 0.01 * (area / width).max()].min())
    return np.array(found, dtype=float)


def middle_of(box: Box) -> dict[str, tuple[float, float]]:
    return {name: ((low + high) / 2,) * 2 for name, (low, high) in box.items()}


def summed_depth(lines: Lines, box: Box) -> float:
    """The integral of the optical depth, in cm-1, in the middle of the box."""
    box = middle_of(box)
    column, line = next(_sampled(lines, Partition(lines, *box["temperature"]), box))
    return column * np.pi * AREA_UNIT * float(line["area"].sum())


def patterns(lines: Lines, box: Box) -> list[tuple[Array, Array]]:
    """The lines' positions and sizes at temperatures across the box, flattened as if saturated."""
    box = middle_of(box) | {"temperature": box["temperature"]}
    found = []
    for _, line in _sampled(lines, Partition(lines, *box["temperature"]), box):
        area = np.where(line["area"] > 1e-3 * line["area"].max(), line["area"], 0)
        found.append((lines.position + line["centre"], np.sqrt(area)))
    return found


def bounds_of(
    lines: Lines, partition: Partition, points: Array, box: Box, saturates: bool
) -> Bounds:
    position, slack = lines.position + np.mean(box["shift"]), float(np.ptp(box["shift"])) / 2
    if "stretch" in box:
        lever = lines.position - box["pivot"][0]
        position += np.mean(box["stretch"]) * lever
        slack = slack + (np.ptp(box["stretch"]) / 2 * abs(lever)).astype("f")
    gap = abs(position - points[nearest_points(points, position)])
    gap_squared = (gap + slack).astype("f") ** 2
    most, least = np.full((8, len(lines)), -np.inf, "f"), np.full((3, len(lines)), np.inf, "f")
    most[5:7] = 0
    for column, line in _sampled(lines, partition, box):
        area, lorentz, centre, doppler = (line[k] for k in ("area", "lorentz", "centre", "doppler"))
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
        for row, values in zip((0, 1, 2, 3, 4, 7), sizes, strict=True):
            np.maximum(most[row], values, out=most[row])
        if "mixing" in line:
            np.maximum(most[5], area * abs(line["mixing"]) / unit, out=most[5])
        if "narrowing" in line:
            rates = line["speed_width"] + abs(line["speed_shift"]) + abs(line["narrowing"])
            np.maximum(most[6], height * rates / width, out=most[6])
            lorentz = np.maximum(lorentz - 1.5 * line["speed_width"], 0)  # the slowest molecules'
        for record, values in zip(least, (doppler, lorentz, centre), strict=True):
            np.minimum(record, values, out=record)
    middle, spread = (most[7] + least[2]) / 2, (most[7] - least[2]) / 2
    return Bounds(*most[:7], *least[:2], position + middle, slack + spread)  # type: ignore[call-arg]

"""Observations as they come out of users' files."""

from dataclasses import dataclass, field

from ..._base.arrays import Array


@dataclass(frozen=True)
class Measurements:
    """Any number of observations on one axis, in the units that the user stated."""

    values: Array
    """Shape (observations, points). It has no rows if the data give only an axis."""
    labels: list[str]
    """A name for each observation: its file or its column."""
    noise: Array | str | None = None
    """Standard deviations that broadcast against `values`, or a share of each, such as "2 %"."""
    axis: Array | None = None
    axis_unit: str = ""
    unit: str = ""
    faults: dict[int, str] = field(default_factory=dict)
    """Why an observation among several cannot be used, by row. Its values are NaN."""
    source: str = ""
    """What was read, in a line for the user: the file, the columns, the number of rows."""
    titles: tuple[str, str] = ("", "")
    """What the file calls the axis and the values, if anything."""

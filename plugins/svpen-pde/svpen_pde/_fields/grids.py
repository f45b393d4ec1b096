"""Fields on one even grid, from arrays or from a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline

from svpen_core import InputError, read_table

from .._data.reading import find
from .._data.samples import MAX_SAMPLES, placeholders
from .._equations.terms import Array

MAX_FIELDS, MIN_POINTS = 3, 16
_MAX_GAPS = 0.05  # of a field's values


@dataclass(frozen=True)
class Fields:
    """One to three real fields, or a complex one. Build them with `Fields.of` or `read_fields`.

    Parameters
    ----------
    values : dict
        Each field by name, with the axes t, x and perhaps y.
    axes : dict
        The even points of "t", "x" and perhaps "y".
    """

    values: dict[str, Array]
    axes: dict[str, Array]

    @classmethod
    def of(
        cls,
        values: Mapping[str, ArrayLike] | ArrayLike,
        *,
        t: ArrayLike,
        x: ArrayLike,
        y: ArrayLike | None = None,
        order: str | None = None,
    ) -> "Fields":
        """From arrays on a grid.

        Parameters
        ----------
        values : array_like or dict
            One field, which is called u, or several by name.
        t, x, y : array_like
            The points of each axis. Uneven ones are resampled.
        order : str, optional
            The order of the arrays' axes, such as `"xyt"`, if their lengths do not show it. Where
            only x and y are equally long, x comes first.
        """
        named = values if isinstance(values, Mapping) else {"u": values}
        given = {"t": t, "x": x} | ({} if y is None else {"y": y})
        try:
            axes = {name: np.asarray(axis, float).ravel() for name, axis in given.items()}
            arrays = {
                k: np.asarray(v, complex if np.iscomplexobj(v) else float) for k, v in named.items()
            }
        except (TypeError, ValueError):
            raise InputError("The fields and their axes must hold numbers.") from None
        most = 1 if any(map(np.iscomplexobj, arrays.values())) else MAX_FIELDS
        if not 1 <= len(arrays) <= most:
            raise InputError(f"Give 1 to {MAX_FIELDS} real fields, or one complex field.")
        if (size := sum(array.size for array in arrays.values())) > MAX_SAMPLES:
            raise InputError(f"There are {size:,} values; the limit is {MAX_SAMPLES:,}.")
        for name, axis in axes.items():
            steps = np.diff(axis)
            if len(axis) < MIN_POINTS or not ((steps > 0).all() or (steps < 0).all()):
                raise InputError(f"{name} must be at least {MIN_POINTS} points, in order.")
        arrays = {
            name: _even(name, _turned(name, a, axes, order), axes) for name, a in arrays.items()
        }
        return cls(arrays, {k: np.linspace(a.min(), a.max(), len(a)) for k, a in axes.items()})


def _turned(name: str, array: Array, axes: dict[str, Array], order: str | None) -> Array:
    """With its axes in the order of `axes`."""
    space = "".join(axes)[1:]
    ways = {order} if order else {f"t{space}", f"{space}t"}
    if not order and len(set(map(len, axes.values()))) == len(axes):
        ways |= {f"t{space[::-1]}", f"{space[::-1]}t", "xty", "ytx"}
    fitting = [
        way
        for way in ways
        if sorted(way) == sorted(axes) and array.shape == tuple(len(axes[axis]) for axis in way)
    ]
    if len(fitting) != 1:
        lengths = ", ".join(f"{len(points)} of {axis}" for axis, points in axes.items())
        raise InputError(
            f"{name} has the shape {array.shape}, and the points are {lengths}. Check them, or "
            f"give the order of its axes, such as {space}t."
        )
    return array.transpose([fitting[0].index(axis) for axis in axes])


def _even(name: str, array: Array, axes: dict[str, Array]) -> Array:
    """With gaps filled along time, and on even, rising steps."""
    if (missing := ~np.isfinite(array) | placeholders(array.real)).any():
        if missing.mean() > _MAX_GAPS or missing.all(axis=0).any():
            raise InputError(f"{name} has too many gaps. Cut the grid to a box that is measured.")
        array, rows = array.copy(), np.arange(len(array))
        for place in np.argwhere(missing.any(axis=0)):
            series, known = array[:, *place], ~missing[:, *place]
            series[:] = np.interp(rows, rows[known], series[known])
    if not array.std() > 1e-12 * abs(array).max():
        raise InputError(f"{name} is constant, so there is no equation to find.")
    for axis, points in enumerate(axes.values()):
        if points[0] > points[-1]:
            points, array = points[::-1], np.flip(array, axis)
        if np.ptp(np.diff(points)) > 1e-3 * np.diff(points).mean():
            even = np.linspace(points[0], points[-1], len(points))
            array = make_interp_spline(points, array, 3, axis=axis)(even)
    return np.ascontiguousarray(array)


def read_fields(
    path: str | Path,
    *,
    fields: Sequence[str] | None = None,
    t: str | None = None,
    x: str | None = None,
    y: str | None = None,
    order: str | None = None,
    **options: Any,
) -> Fields:
    """Read fields from any file that `svpen_core.read_table` reads.

    Parameters
    ----------
    path : str or Path
        Arrays with their axes, or rows of t, x, y and the fields that fill a grid.
    fields : sequence of str, optional
        The arrays or columns to explain. By default, all the largest that are no axis.
    t, x, y : str, optional
        The names of the axes, if they have no usual ones.
    order : str, optional
        As for `Fields.of`.
    **options
        Passed to `svpen_core.read_table`.
    """
    table = read_table(path, **options)
    found = {role: find(table, role, key) for role, key in (("t", t), ("x", x), ("y", y))}
    if lacking := [role for role in "tx" if found[role] is None]:
        names = ", ".join(table.names[:12])
        raise InputError(f"{table.source}: name the {table.noun} of {lacking[0]}. It has: {names}.")
    axes = {role: table.array(at) for role, at in found.items() if at is not None}
    sizes = {at: np.prod(table.shape(at)) for at in table.numeric() if at not in found.values()}
    chosen = [at for at in sizes if sizes[at] == max(sizes.values())]
    chosen = [table.position(name) for name in fields] if fields else chosen
    arrays = {table.names[at]: table.array(at, complex_ok=True) for at in chosen}
    if arrays and len({array.shape for array in (*axes.values(), *arrays.values())}) == 1:
        places = {role: np.unique(a.ravel(), return_inverse=True) for role, a in axes.items()}
        axes, order = {role: points for role, (points, _) in places.items()}, "".join(axes)
        shape, index = [len(a) for a in axes.values()], tuple(at for _, at in places.values())
        cells = np.prod(shape, dtype=float)
        if not (1 - _MAX_GAPS) * cells <= len(index[0]) <= cells:
            raise InputError(
                f"{table.source}: the rows must fill a grid of {', '.join(axes)}, once."
            )
        for name, array in arrays.items():
            arrays[name] = np.full(shape, np.nan, array.dtype)
            arrays[name][index] = array.ravel()
    return Fields.of(arrays, t=axes["t"], x=axes["x"], y=axes.get("y"), order=order)

"""The soft sensor: the value where no sensor is, by whichever predictor cross-validates best."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from svpen_core import InputError, unknown_name

from .._data.cleaning import as_table, cleaned
from .._data.samples import Grid, Samples, even_indices
from .._equations.equation import Equation
from .._equations.terms import Array
from .._forward.validation import correlation, interpolation_weights, rmse
from .._neural.networks import Cpinn
from .predictors import Inputs, Predictor, by_forward_fit, by_frequency, by_segments, interpolation
from .segments import sources

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PREDICTORS = ("auto", "all", "pde", "netu-rp", "linear", "cubic")
MAX_TARGETS = 200
_MAX_FOLDS = 16
_MAX_NETWORK_FOLDS = 4
_CLEAR_RATIO = 0.6  # to displace linear corrections, a predictor needs this fraction of their MSE,
_CLEAR_MAJORITY = 0.8  # or must be better at more than this fraction of the sensors


@dataclass(frozen=True)
class Prediction:
    """What the soft sensor gives.

    Attributes
    ----------
    x, t, u : ndarray
        `u` has one row for each time in `t` and one column for each position in `x`.
    margin : ndarray
        For each position, the half-width of the 95 % interval.
    predictor : str
        The one that was used. `rmse` and `correlation` are its scores.
    scores : dict
        Each predictor's RMSE and correlation when one sensor at a time is left out.
    checks : list of dict
        The same against each sensor that lies at a wanted position, which was not used.
    notes : list of str
        What qualifies the prediction.
    measured : ndarray
        The readings of those unused sensors, and NaN elsewhere.
    units : dict
        The units of "x", "t" and "u", where they are known.
    """

    x: Array
    t: Array = field(repr=False)
    u: Array = field(repr=False)
    margin: Array
    predictor: str
    scores: dict[str, dict[str, float | None]]
    checks: list[dict[str, float | None]]
    notes: list[str]
    measured: Array = field(repr=False)
    units: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def rmse(self) -> float | None:
        return self.scores[self.predictor]["rmse"]

    @property
    def correlation(self) -> float | None:
        return self.scores[self.predictor]["correlation"]

    def to_dict(self) -> dict[str, Any]:
        """What `svpen pde predict --json` prints."""
        keys = ("predictor", "rmse", "correlation", "scores", "checks", "notes", "units")
        arrays = {"x": self.x, "t": self.t, "u": self.u}
        arrays |= {"low": self.u - self.margin, "high": self.u + self.margin}
        return {k: getattr(self, k) for k in keys} | {k: a.tolist() for k, a in arrays.items()}

    def summary(self) -> list[str]:
        """The predictor, the scores and the notes, one statement a line."""

        def quality(row: dict[str, float | None]) -> str:
            known = {name: row[name] for name in ("rmse", "correlation") if row[name] is not None}
            return ", ".join(f"{name} {value:.4g}" for name, value in known.items())

        lines = [f"Predictor: {self.predictor}"]
        lines += [f"One sensor left out, {name}: {quality(r)}" for name, r in self.scores.items()]
        lines += [f"Against the unused sensor at {r['x']:g}: {quality(r)}" for r in self.checks]
        return lines + [f"Note: {note}" for note in self.notes]

    def plot(self) -> dict[str, "Figure"]:
        """A figure of the prediction and its interval, by title."""
        from .._plots import prediction_figures

        return prediction_figures(self)

    def __str__(self) -> str:
        return "\n".join(self.summary())


def _completed(readings: Grid) -> Grid:
    """Gaps filled from the neighbouring sensors, shifted to meet the readings on either side."""
    table = readings.filled()
    for column in np.flatnonzero(np.isnan(readings.u).any(axis=0)):
        others = np.delete(np.arange(len(table.x)), column)
        guess = interpolation(table, "linear", others, table.x[[column]])
        shift = Grid(table.x[[column]], table.t, readings.u[:, [column]] - guess).filled()
        table.u[:, [column]] = guess + shift.u
    return table


def _quality(predicted: Array, measured: Array) -> dict[str, float | None]:
    return {"rmse": rmse(predicted - measured), "correlation": correlation(predicted, measured)}


def by_merit(squares: dict[str, Array]) -> list[str]:
    """The predictors, which come best first, with those that may have won by luck put last.

    Linear corrections never amplify a sensor's fault. Another kind must beat the best of them
    by much, or at nearly every sensor. `squares` are mean squared errors, by sensor.
    """
    safe = next((s for name, s in squares.items() if name.endswith("linear")), np.array(np.inf))

    def lucky(name: str) -> bool:
        wins = np.count_nonzero(squares[name] < safe) / len(squares[name])
        clear = squares[name].mean() < _CLEAR_RATIO * safe.mean() or wins > _CLEAR_MAJORITY
        return not (clear or name.endswith("linear"))

    return sorted(squares, key=lucky)


def margins(x: Array, sensors: Array, folds: Array, means: Array, widths: Array) -> Array:
    """95 % of the errors at the left-out sensors on either side, or at a typical one if more.

    A constant error is one draw for each sensor, so it gets Student's factor. Leaving a sensor
    out doubles the gap, so the rest errs on the wide side.
    """
    beside = interpolation_weights(sensors[folds], x, "linear") > 0
    margin = np.maximum(np.where(beside, widths, 0).max(axis=1), rmse(widths))
    margin = np.hypot(margin, stdtrit(max(len(folds), 3), 0.975) * rmse(means))
    gaps = np.diff(sensors)[[0, -1]]
    beyond = np.maximum((sensors[0] - x) / gaps[0], (x - sensors[-1]) / gaps[1])
    return np.asarray(margin * np.maximum(beyond, 1))


def check_range(equation: Equation, sensors: Array, x: Array) -> None:
    ends = [*sensors[[0, -1]], *(equation.domain or ()), *(end.x for end in equation.ends.values())]
    if x.min() < min(ends) - 1e-3 * np.ptp(ends) or x.max() > max(ends) + 1e-3 * np.ptp(ends):
        raise InputError(
            f"Predictions are made from x = {min(ends):g} to {max(ends):g}, where the sensors and "
            "the model's domain are. Check the unit of the positions."
        )


def predict(
    model: Equation | str | Path,
    samples: Samples,
    at: ArrayLike,
    *,
    predictor: str = "auto",
    seed: int = 0,
    networks: Cpinn | None = None,
) -> Prediction:
    """Predict u at the positions `at`, at every time of the readings.

    Parameters
    ----------
    model : Equation, str or Path
        The equation, or the file or folder that holds it.
    samples : Samples
        Readings of at least three fixed sensors.
    at : array_like
        Up to 200 positions. A sensor that lies at one is left out and serves as a check.
    predictor : {"auto", "all", "pde", "netu-rp", "linear", "cubic"}
        Which predictors compete. NetU-RP trains for each sensor, so `"auto"` includes it only if
        the model came from the method `cpinn`.
    seed : int
        Seeds NetU-RP.
    networks : Cpinn, optional
        The settings of NetU-RP and of the networks that it builds on.

    Returns
    -------
    Prediction
    """
    equation = model if isinstance(model, Equation) else Equation.load(model)
    if predictor not in PREDICTORS:
        raise unknown_name("predictor", predictor, PREDICTORS)
    x = np.array(at, dtype=float).ravel()
    if not 0 < len(x) <= MAX_TARGETS or not np.isfinite(x).all() or seed < 0:
        raise InputError(f"Give 1 to {MAX_TARGETS} finite positions, and a seed of 0 or more.")
    kept, notes = cleaned(samples)
    everything = kept.grid or as_table(kept)
    if everything is None:
        raise InputError("A soft sensor needs sensors at fixed positions, each read several times.")
    check_range(equation, everything.x, x)
    if lacking := [name for name in sources(equation) if name not in samples.inputs]:
        raise InputError(
            f"The equation needs the measured input {lacking[0]}. Add it to the inputs."
        )
    same = abs(everything.x[:, None] - x) < 1e-3 * np.ptp(everything.x) / len(everything.x)
    used = ~same.any(axis=1)
    if used.sum() < 3:
        raise InputError(
            f"A soft sensor needs 3 sensors to check itself; {used.sum()} can be used."
        )
    readings = Grid(everything.x[used], everything.t, everything.u[:, used])
    measured = np.where(same.any(axis=0), everything.u[:, same.argmax(axis=0)], np.nan)

    if equation.verdict in ("rejected", "ambiguous"):
        notes.append(f"The equation was {equation.verdict}; the errors above are what counts here.")
    with threadpool_limits(1), np.errstate(all="ignore"):
        offered = _offered(
            equation, readings, samples.inputs, x, predictor, networks or Cpinn(), seed
        )
        folds = _folds(readings.x, x, _MAX_NETWORK_FOLDS if "netu-rp" in offered else _MAX_FOLDS)
        columns = np.arange(len(readings.x))
        runs = [
            {name: run(np.delete(columns, f), readings.x[[f]]) for name, run in offered.items()}
            for f in folds
        ]
        left_out = {name: np.hstack([run[name] for run in runs]) for name in offered}
        truth = readings.u[:, folds]
        scores = {n: _quality(v, truth) for n, v in left_out.items() if np.isfinite(v).all()}
        scores = dict(sorted(scores.items(), key=lambda item: item[1]["rmse"] or 0))
        eligible = [n for n in scores if predictor in ("auto", "all") or n.startswith(predictor)]
        preferred = by_merit({n: np.nanmean((left_out[n] - truth) ** 2, axis=0) for n in eligible})
        results = ((name, offered[name](columns, x)) for name in preferred)
        chosen, u = next(((n, u) for n, u in results if np.isfinite(u).all()), ("", measured))
    if not chosen:
        raise InputError(f"The predictor {predictor} cannot run on these readings. Try auto.")
    checks = [
        {"x": float(x[i]), **_quality(u[:, i], measured[:, i])}
        for i in np.flatnonzero(same.any(axis=0))
    ]
    means = np.nanmean(errors := left_out[chosen] - truth, axis=0)
    margin = margins(x, readings.x, folds, means, np.nanquantile(abs(errors - means), 0.95, axis=0))
    return Prediction(
        x, readings.t, u, margin, chosen, scores, checks, notes, measured, samples.units
    )


def uses_networks(equation: Equation, predictor: str) -> bool:
    return predictor in ("all", "netu-rp") or (predictor, equation.method) == ("auto", "cpinn")


def _folds(sensors: Array, x: Array, most: int) -> Array:
    """The sensors to leave out: inner ones, or an outer one if the prediction lies beyond it."""
    between = ((x >= sensors[0]) & (x <= sensors[-1])).any()
    inner = list(1 + even_indices(len(sensors) - 2, most)) if between else []
    first = [0] if x.min() < sensors[0] else []
    last = [len(sensors) - 1] if x.max() > sensors[-1] else []
    return np.array([*first, *inner, *last])


def _offered(
    equation: Equation,
    readings: Grid,
    inputs: Inputs,
    x: Array,
    predictor: str,
    networks: Cpinn,
    seed: int,
) -> dict[str, Predictor]:
    table = _completed(readings)
    offered: dict[str, Predictor] = {
        k: partial(interpolation, table, k) for k in ("linear", "cubic")
    }
    uniform = equation.geometry == "slab" and equation.medium is None and not sources(equation)
    if equation.terms and predictor in ("auto", "all", "pde"):
        if not equation.plain:
            offered |= by_segments(equation, table, inputs)
        if uniform:
            offered |= by_frequency(equation, table) | by_forward_fit(equation, readings, table, x)
    if predictor == "netu-rp" and not uniform:
        raise InputError("The predictor netu-rp does not serve geometry, medium or inputs.")
    if equation.terms and uniform and uses_networks(equation, predictor):
        from .._neural.recurrent import recurrent_prediction

        offered["netu-rp"] = partial(recurrent_prediction, equation, table, networks, seed)
    return offered

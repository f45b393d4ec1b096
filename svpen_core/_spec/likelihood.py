"""The noise models of some observations, with their parameters: one for each named output."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.arrays import Array, Indices, Mask
from .._base.exceptions import InputError, unknown_name
from .._base.layout import Layout
from .._base.registry import registry
from .._base.settings import build
from .noise import NoiseModel, NoiseParameters

Rows = Indices | int
"""Which observation each state is compared with: one for all, or one for each."""

# An output with fewer points than this cannot show a noise of its own.
MIN_POINTS = 6
# As a share of the typical noise.
LEAST_FIRST_SD = 0.3


@dataclass(frozen=True)
class Segment:
    """The points that share a noise model and its parameters."""

    name: str
    place: Indices | slice
    shape: tuple[int, ...]
    """How they are arranged, for their neighbours. Empty if they have no order."""
    model: NoiseModel
    parameters: NoiseParameters
    complex: bool = False

    def at(self, rows: Any) -> NoiseParameters:
        """The parameters of these observations."""
        return {k: v if len(v) == 1 else np.atleast_2d(v[rows]) for k, v in self.parameters.items()}

    def size_of(self, predicted: Array) -> Array:
        """What its noise depends on: the prediction, or the modulus of a complex one."""
        own = predicted[:, self.place]
        return np.tile(np.hypot(*np.split(own, 2, axis=1)), 2) if self.complex else own


@dataclass(frozen=True)
class Likelihood:
    """Every prediction that it is given is in the measured quantity, shape (states, points)."""

    measured: Array
    """Gaps are filled, so that models can work on them."""
    segments: tuple[Segment, ...]
    """The groups of points that share a noise model."""
    valid: Mask | None = None
    """False at the gaps, if there are any."""

    @classmethod
    def of(
        cls, noise: Any, values: Array, layout: Layout, units: Mapping[str, str]
    ) -> "Likelihood":
        """From the `noise` of a problem, for these measured rows."""
        assigned, segments = _assigned(noise, values, layout), []
        values, valid = _filled(values)
        for name, place, shape, model in assigned:
            segment = Segment(name, place, shape, model, {}, name in layout.complex)
            parameters = model.start(values[:, place], units.get(name, ""))
            segments.append(replace(segment, parameters=parameters))
            for value in parameters.values():
                if value.shape[1] > 1 and np.isnan(value.sum()):  # a point with no noise is a gap
                    valid = np.ones(values.shape, dtype=bool) if valid is None else valid
                    valid[:, place] &= ~np.isnan(value)
        return cls(values, tuple(segments), valid)

    @classmethod
    def joined(cls, parts: Mapping[str, "Likelihood"]) -> "Likelihood":
        """Those of several data sets, side by side."""
        segments, valid, start = [], [], 0
        for label, part in parts.items():
            places = np.arange(start, start := start + part.measured.shape[1])
            for s in part.segments:
                segments.append(
                    replace(s, name=f"{label}.{s.name}".rstrip("."), place=places[s.place])
                )
            valid.append(np.ones(part.measured.shape, bool) if part.valid is None else part.valid)
        measured, whole = np.hstack([part.measured for part in parts.values()]), np.hstack(valid)
        return cls(measured, tuple(segments), None if whole.all() else whole)

    @property
    def stated(self) -> bool:
        """Whether no noise is left to estimate."""
        return not any(segment.model.fitted for segment in self.segments)

    @property
    def gaussian(self) -> bool:
        return all(segment.model.gaussian for segment in self.segments)

    @property
    def one_unknown_level(self) -> bool:
        """Whether the noise only scales all residuals alike, so that a search need not know it."""
        return len(self.segments) == 1 and self.unit_weights

    @property
    def unit_weights(self) -> bool:
        """Whether nothing is known of the noise, so that points count alike until it is fitted."""
        return all(s.model.gaussian and s.model.constant and s.model.fitted for s in self.segments)

    def part(self, rows: Any) -> "Likelihood":
        segments = tuple(replace(s, parameters=s.at(rows)) for s in self.segments)
        valid = None if self.valid is None else self.valid[rows]
        return Likelihood(self.measured[rows], segments, valid)

    def sd(self, predicted: Array) -> Array:
        """Of all observations. It broadcasts against (observations, points)."""
        found = [s.model.deviation(s.size_of(predicted), **s.parameters) for s in self.segments]
        if len(found) == 1:
            return found[0]
        return self._joined(found, max(map(len, found)))

    def first_sd(self) -> Array:
        """Before there is a prediction, the measurement stands in for it."""
        sd = self.sd(self.measured)
        if self.gaussian:
            return sd
        # A count of zero would otherwise outweigh all others.
        return np.maximum(sd, LEAST_FIRST_SD * np.sqrt(np.mean(sd**2, axis=1, keepdims=True)))

    def with_gaps(self, noise: Array | None) -> Array | None:
        if self.valid is None:
            return noise
        return np.where(self.valid, 1.0 if noise is None else noise, np.inf)

    def pointwise(self, method: str, predicted: Array, rows: Rows | slice) -> Array:
        """The `residuals` or the `log_density` of each point; 0 at the gaps."""
        measured = np.atleast_2d(self.measured[rows])
        found = [
            getattr(s.model, method)(measured[:, s.place], predicted[:, s.place], **s.at(rows))
            for s in self.segments
        ]
        joined = found[0] if len(found) == 1 else self._joined(found, len(predicted))
        return joined if self.valid is None else np.where(self.valid[rows], joined, 0)

    def moments(self, predicted: Array, rows: Rows) -> Array:
        """The mean and the variance of each squared residual; 0 where no noise is stated."""
        found = np.zeros((2, *predicted.shape))
        for s in self.segments:
            if not s.model.fitted:
                found[:, :, s.place] = s.model.moments(predicted[:, s.place], **s.at(rows))
        return found if self.valid is None else np.where(self.valid[rows], found, 0)

    def refitted(self, predicted: Array, able: Mask) -> "Likelihood":
        """With the most likely parameters, where `able` (segments, observations) allows."""
        valid = np.ones(predicted.shape, dtype=bool) if self.valid is None else self.valid
        segments = list(self.segments)
        for index, s in enumerate(segments):
            if s.model.fitted and len(rows := able[index].nonzero()[0]):
                observed, fit = self.measured[rows][:, s.place], predicted[rows][:, s.place]
                parameters = dict(s.parameters)
                for name, value in s.model.fit(
                    observed, fit, valid[rows][:, s.place], **s.at(rows)
                ).items():
                    parameters[name] = parameters[name] * np.ones((len(predicted), 1))
                    parameters[name][rows] = value
                segments[index] = replace(s, parameters=parameters)
        return replace(self, segments=tuple(segments))

    def draw(self, rng: np.random.Generator) -> Array:
        """The measured values, taken as exact, with a draw of whichever noise is stated."""
        drawn = self.measured.copy()
        for s in self.segments:
            if not s.model.fitted:
                size = s.size_of(self.measured)
                drawn[:, s.place] += s.model.draw(size, rng, **s.parameters) - size
        return drawn

    def correlation(self) -> Array | None:
        """Between all points, if any segment's are not independent."""
        matrix = None
        for segment in self.segments:
            if (block := segment.model.correlation()) is not None:
                matrix = np.eye(self.measured.shape[1]) if matrix is None else matrix
                places = np.arange(len(matrix))[segment.place]
                matrix[np.ix_(places, places)] = block
        return matrix

    def _joined(self, parts: list[Array], count: int) -> Array:
        joined = np.empty((count, self.measured.shape[1]))
        for segment, part in zip(self.segments, parts, strict=True):
            joined[:, segment.place] = part
        return joined


def _filled(values: Array) -> tuple[Array, Mask | None]:
    """The values with a straight line across each gap, and where they are no gap."""
    if not np.isnan(values.sum()) or (valid := ~np.isnan(values)).all():
        return values, None
    values, places = values.copy(), np.arange(values.shape[1])
    for row in np.flatnonzero(valid.any(axis=1) & ~valid.all(axis=1)):
        values[row] = np.interp(places, places[valid[row]], values[row, valid[row]])
    return values, valid


def _model(noise: Any, values: Array) -> NoiseModel:
    named = isinstance(noise, str) and noise.lower() in registry().claims["noise_models"]
    if not (named or isinstance(noise, Mapping | NoiseModel)):
        noise = "poisson" if _root_of_counts(noise, values) else {"use": "gaussian", "sd": noise}
    return build("noise_models", noise, "noise")


def _root_of_counts(noise: Any, values: Array) -> bool:
    """Such a noise stands for Poisson's. Taken as Gaussian, it would favour the low counts."""
    if not isinstance(noise, np.ndarray | list | tuple) or np.size(noise) < MIN_POINTS:
        return False
    if np.size(noise) != values.size or np.asarray(noise).dtype.kind not in "fiu":
        return False
    known = ~np.isnan(values.ravel())
    counts, variance = values.ravel()[known], np.ravel(noise)[known] ** 2
    if not len(counts) or (counts % 1).any() or counts.min() < 0 or not np.ptp(variance):
        return False
    # People add 1 to every count, or put 1 in place of 0; and files round the root.
    return bool((np.abs(variance - counts - 0.5) <= 0.52 + 0.02 * counts).all())


def _assigned(
    noise: Any, values: Array, layout: Layout
) -> Iterator[tuple[str, Indices | slice, tuple[int, ...], NoiseModel]]:
    """The name, place, shape and model of each segment."""
    if isinstance(noise, Mapping) and not any(str(key).lower() == "use" for key in noise):
        if not layout.slices:
            raise unknown_name("observed value", next(iter(noise), ""), ["use"])
        if missing := [name for name in layout.slices if name not in noise]:
            raise InputError(
                f"The noise has no entry for '{missing[0]}'. Give its level, or \"estimate\"."
            )
        models = {name: _model(noise[name], values[:, at]) for name, at in layout.slices.items()}
    elif (model := _model(noise, values)).by_output and layout.slices:
        models = dict.fromkeys(layout.slices, model)
    else:
        yield "", slice(None), () if layout.slices else layout.shape, model
        return
    places = {name: np.arange(at.start, at.stop) for name, at in layout.slices.items()}
    short = [name for name in models if models[name].fitted and len(places[name]) < MIN_POINTS]
    if short and sum(len(places[name]) for name in short) < MIN_POINTS:
        # Even together they are too few, and must share the noise of another output.
        short += [name for name in models if models[name].fitted and name not in short][:1]
    if short:
        pooled = np.concatenate([places[name] for name in short])
        yield ", ".join(short), pooled, (), models[short[0]]
    for name in [name for name in models if name not in short]:
        shape = (2, len(places[name]) // 2) if name in layout.complex else places[name].shape
        yield name, layout.slices[name], shape, models[name]

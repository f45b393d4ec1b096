"""The noise models of some observations, with their parameters: one for each named output."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.arrays import Array, Indices, Mask, read_only
from .._base.exceptions import InputError
from .._base.layout import Layout
from .._base.rows import fill_gaps, is_root_of_counts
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
    too_short: bool = False
    """Its noise is neither stated nor can be estimated, so it keeps its first, wide guess."""

    @property
    def estimated(self) -> bool:
        """Whether some of its noise is fitted to its residual."""
        return bool(self.model.fitted) and not self.too_short

    def at(self, rows: Any) -> NoiseParameters:
        """The parameters of these observations."""
        return {k: v if len(v) == 1 else np.atleast_2d(v[rows]) for k, v in self.parameters.items()}

    def size_of(self, predicted: Array) -> Array:
        """What its noise depends on: the prediction, or the modulus of a complex one."""
        own = read_only(predicted[:, self.place])
        return np.tile(np.hypot(*np.split(own, 2, axis=1)), 2) if self.complex else own

    def compared(self, measured: Array, predicted: Array) -> tuple[Array, Array]:
        """What its model is given: the same difference, from the size that the noise depends on."""
        size, own = self.size_of(predicted), measured[:, self.place]
        return own - predicted[:, self.place] + size if self.complex else own, size

    def started(self, values: Array, unit: str) -> "Segment":
        """With its model's first parameters. A noise for each complex value serves both parts."""
        own = values[:, self.place]
        if self.complex:
            with suppress(InputError):
                half = self.model.start(own[:, : own.shape[1] // 2], unit).items()
                tiled = {k: np.tile(v, 2) if np.shape(v)[-1:] > (1,) else v for k, v in half}
                return replace(self, parameters={k: np.atleast_2d(v) for k, v in tiled.items()})
        found = self.model.start(own, unit)
        return replace(self, parameters={k: np.atleast_2d(v) for k, v in found.items()})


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
        assigned, segments = list(_assigned(noise, values, layout)), []
        values, valid = fill_gaps(values)
        for segment in assigned:
            segments.append(segment.started(values, units.get(segment.name, "")))
            place = segment.place
            for value in segments[-1].parameters.values():
                if value.shape[1] > 1 and np.isnan(value.sum()):  # a point with no noise is a gap
                    valid = np.ones(values.shape, dtype=bool) if valid is None else valid
                    valid[:, place] &= ~np.isnan(value)
        return cls(values, tuple(segments), valid)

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

    @property
    def present(self) -> Mask:
        """`valid`, also where there are no gaps."""
        return np.ones(self.measured.shape, dtype=bool) if self.valid is None else self.valid

    def faults(self, layout: Layout) -> dict[int, str]:
        """For each observation that holds a value which its noise cannot give: which, and why."""
        faults: dict[int, str] = {}
        for s in self.segments:
            if np.all(possible := s.model.possible(self.measured[:, s.place])):
                continue
            wrong = np.zeros(self.measured.shape, dtype=bool)
            wrong[:, s.place] = np.logical_not(possible)
            wrong &= self.present
            for row in np.flatnonzero(wrong.any(axis=1)).tolist():
                place = int(wrong[row].argmax())
                faults[row] = (
                    f"The observation has {self.measured[row, place]:.8g} at "
                    f"{layout.position(place)}, and its noise model needs {s.model.needs}."
                )
        return faults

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
        return np.maximum(sd, LEAST_FIRST_SD * np.sqrt(np.nanmean(sd**2, axis=1, keepdims=True)))

    def with_gaps(self, noise: Array | None) -> Array | None:
        if self.valid is None:
            return noise
        return np.where(self.valid, 1.0 if noise is None else noise, np.inf)

    def pointwise(self, method: str, predicted: Array, rows: Rows | slice) -> Array:
        """The `residuals` or the `log_density` of each point; 0 at the gaps."""
        measured = np.atleast_2d(self.measured[rows])
        found = [
            getattr(s.model, method)(*s.compared(measured, predicted), **s.at(rows))
            for s in self.segments
        ]
        joined = found[0] if len(found) == 1 else self._joined(found, len(predicted))
        return joined if self.valid is None else np.where(self.valid[rows], joined, 0)

    def moments(self, predicted: Array, rows: Rows) -> Array:
        """The mean and the variance of each squared residual; 0 where no noise is stated."""
        found = np.zeros((2, *predicted.shape))
        for s in self.segments:
            if not s.model.fitted:
                found[:, :, s.place] = s.model.moments(
                    read_only(predicted)[:, s.place], **s.at(rows)
                )
        return found if self.valid is None else np.where(self.valid[rows], found, 0)

    def refitted(self, predicted: Array, able: Mask) -> "Likelihood":
        """With the most likely parameters, where `able` (segments, observations) allows."""
        valid, segments = self.present, list(self.segments)
        for index, s in enumerate(segments):
            if s.estimated and len(rows := able[index].nonzero()[0]):
                observed, fit = s.compared(self.measured[rows], predicted[rows])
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
                matrix[np.ix_(places, places)] = np.kron(np.eye(len(places) // len(block)), block)
        return matrix

    def _joined(self, parts: list[Array], count: int) -> Array:
        joined = np.empty((count, self.measured.shape[1]))
        for segment, part in zip(self.segments, parts, strict=True):
            joined[:, segment.place] = part
        return joined


def _model(noise: Any, values: Array) -> NoiseModel:
    is_word = isinstance(noise, str) and noise[:1].isalpha() and noise.lower() != "estimate"
    if not (is_word or isinstance(noise, Mapping | NoiseModel | type)):
        noise = "poisson" if is_root_of_counts(noise, values) else {"use": "gaussian", "sd": noise}
    return build("noise_models", noise, "noise")


def _assigned(noise: Any, values: Array, layout: Layout) -> Iterator[Segment]:
    """The segments, with no parameters yet."""
    if getattr(noise, "shape", None) == layout.shape[::-1] != layout.shape:
        raise InputError(f"The noise has the shape {noise.shape}, and the data are {layout}.")
    if isinstance(noise, Mapping) and not any(str(key).lower() == "use" for key in noise):
        if not layout.slices:
            raise InputError(
                'A table of noise needs use = "gaussian" or another noise model, unless the '
                "observation has named outputs."
            )
        if missing := [name for name in layout.slices if name not in noise]:
            raise InputError(
                f"The noise has no entry for '{missing[0]}'. Give its level, or \"estimate\"."
            )
        models = {name: _model(noise[name], values[:, at]) for name, at in layout.slices.items()}
    elif (model := _model(noise, values)).by_output and layout.slices:
        models = dict.fromkeys(layout.slices, model)
    else:
        yield Segment(
            "", slice(None), () if layout.slices else layout.shape, model, {}, "" in layout.complex
        )
        return
    places = {name: np.arange(at.start, at.stop) for name, at in layout.slices.items()}
    short = [name for name in models if models[name].fitted and len(places[name]) < MIN_POINTS]
    others = [name for name in models if name not in short]
    if sum(len(places[name]) for name in short) >= MIN_POINTS or not others:
        pooled = np.concatenate([places[name] for name in short])
        yield Segment(", ".join(short), pooled, (), models[short[0]], {})
        short = []
    for name in [*others, *short]:
        shape = layout.shapes.get(name, places[name].shape)
        yield Segment(
            name,
            layout.slices[name],
            shape,
            models[name],
            {},
            name in layout.complex,
            name in short,
        )

"""The noise as the residuals show it: its level in each output, and whether it is white."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array, Indices, Mask
from ..._base.projection import orthonormal
from ..._numerics import noise_structure
from ..._numerics.covariance import at_least, gram, leverage
from ..._spec.likelihood import Segment
from ..._spec.solver import Search

# A residual of less than this share of the data is rounding error, and shows no structure.
ROUNDING = 1e-7
# An image keeps its form with up to this share of gaps. Otherwise its points are tested in a line.
FEW_GAPS = 0.1
# From this Bayes factor the evidence for a correlation is strong (Kass and Raftery, 1995).
STRONG = 20.0
# A residual with less than this share of its variance in structure is white.
LEAST_SHARE = 0.01


@dataclass
class Correlation:
    """Of the residuals along their order. Every array has a row for each fit."""

    found: Mask
    share: Array
    """Of the residual's variance, how much is structured and not white."""
    white: Array
    """The rest of it, in units of the noise."""
    dof: Array
    """How many independent points the structured part is worth."""


class Arrangement(NamedTuple):
    """The points of some fits, in an order along which their noise may be correlated."""

    fits: Indices | slice
    places: Indices | slice
    shape: tuple[int, ...]
    by_axis: bool = False


class ResidualNoise:
    """The `middle` J C J' of the sandwich, summed over the outputs; a row for each fit."""

    def __init__(
        self, search: Search, rows: Indices, residuals: Array, jacobian: Array, dof: Indices
    ) -> None:
        self.objective, self.rows = search.objective, rows
        likelihood, count = search.objective.observations.likelihood, len(rows)
        assert likelihood
        self.middle, self.white_middle = np.zeros((2, count, search.space.size, search.space.size))
        self.doubtful = np.zeros_like(self.middle)
        """The part of `middle` that is owed to a correlation whose evidence is not strong."""
        self.known = np.zeros(count, dtype=bool)
        self.correlation = Correlation(np.zeros(count, dtype=bool), *np.zeros((3, count)))
        self.varying = np.zeros(count, dtype=bool)
        valid = likelihood.present[rows]
        left = valid - leverage(jacobian) if len(likelihood.segments) > 1 else None
        for segment in likelihood.segments:
            own, design = residuals[:, segment.place], jacobian[..., segment.place]
            variance = np.ones(count)
            if segment.estimated:
                points = valid[:, segment.place].sum(axis=1)
                spare = dof if left is None else left[:, segment.place].sum(axis=1)
                total = np.vecdot(own, own) if segment.model.gaussian else points
                variance = total / np.maximum(spare, 1)
                self.known |= (dof > 0) & (variance > 0)
            self.known |= not segment.model.fitted
            white = gram(design) * variance[:, None, None]
            self.white_middle += white
            if search.problem.correlated is not False and segment.shape:
                self.middle += self._structured(segment, valid, own, design, white)
            else:
                self.middle += white

    def _structured(
        self, segment: Segment, valid: Mask, residuals: Array, jacobian: Array, white: Array
    ) -> Array:
        """One output's part of the middle, which is `white` unless a test finds more."""
        objective, (varied, firm, middle) = self.objective, np.array([white] * 3)
        # A residual that is one deviation in all, or rounding error, cannot matter.
        floor, signal = np.ones(len(middle)), None
        if segment.model.fitted and segment.model.gaussian:
            sd = objective.whitening.sd(self.rows, segment.place)
            signal = objective.observations.values[self.rows][:, segment.place] + residuals * sd
            floor = ROUNDING**2 * np.vecdot(signal, signal) / np.max(sd, axis=1) ** 2
        matters, basis = np.vecdot(residuals, residuals) > floor, objective.problem.linear_basis
        for fits, places, shape, by_axis in self._arrangements(segment, valid[:, segment.place]):
            own, design = residuals[fits][:, places], jacobian[fits][..., places]
            if own.shape[1] < max(noise_structure.MIN_POINTS, 2 * design.shape[1]):
                continue
            indices = np.arange(len(middle))[fits]
            if signal is not None and not by_axis:
                varying, found = noise_structure.varying_variance(
                    own, design, signal[fits][:, places]
                )
                at = indices[varying := varying & matters[fits]]
                middle[at] = firm[at] = varied[at] = found[varying]
                self.varying[at] = True
            terms = None if basis is None else basis[:, segment.place][:, places]
            if terms is not None and own.shape[1] < residuals.shape[1] and terms.any():
                terms = orthonormal(terms)
            structure = noise_structure.correlation(own, design, shape, terms)
            if not structure.found.any():
                continue
            share = 1 - structure.white / (np.vecdot(own, own) / own.shape[1] + 1e-300)
            if (chosen := structure.found & matters[fits] & (share >= LEAST_SHARE)).any():
                at = indices[chosen]
                coloured = scaled_like(structure.middle[chosen], varied[at], white[at])
                middle[at] = at_least(coloured, middle[at])
                strong = at[structure.evidence[chosen] > np.log(STRONG)]
                firm[strong] = middle[strong]
                self._note(at, share[chosen], structure.white[chosen], structure.dof[chosen])
        self.doubtful += middle - firm
        return middle

    def _arrangements(self, segment: Segment, valid: Mask) -> Iterator[Arrangement]:
        """The orders to test. Gaps are closed up, so fits with the same gaps go together."""
        axis, shape = self.objective.problem.axis, segment.shape
        # Noise drifts in the order of measuring, and a model's error along the axis.
        unsorted = axis is not None and axis.shape == shape == (valid.shape[1],) and _unsorted(axis)
        groups: list[tuple[Any, Any]] = [(slice(None), slice(None))]
        if not valid.all():
            patterns, which = np.unique(valid, axis=0, return_inverse=True)
            groups = [(np.flatnonzero(which == i), kept) for i, kept in enumerate(patterns)]
        for fits, kept in groups:
            places = np.arange(valid.shape[1])[kept]
            is_image = len(shape) > (2 if segment.complex else 1)
            if len(places) == valid.shape[1] or (is_image and 1 - kept.mean() <= FEW_GAPS):
                yield Arrangement(fits, slice(None), shape)
            else:
                yield Arrangement(fits, places, places.shape)
            if unsorted and axis is not None:
                order = np.argsort(axis[places], kind="stable")
                yield Arrangement(fits, places[order], places.shape, by_axis=True)

    def _note(self, fits: Indices, share: Array, white: Array, dof: Array) -> None:
        """Of several outputs, the most structured one is reported."""
        most, worse = self.correlation, share >= self.correlation.share[fits]
        most.found[fits], at = True, fits[worse]
        most.share[at], most.white[at], most.dof[at] = share[worse], white[worse], dof[worse]


def _unsorted(axis: Array) -> bool:
    steps = axis[1:] - axis[:-1]
    return bool((steps > 0).any() and (steps < 0).any())


def scaled_like(covariance: Array, wider: Array, plain: Array) -> Array:
    """With each deviation raised by the factor by which that of `wider` exceeds `plain`'s."""
    ratio = wider.diagonal(0, -2, -1) / np.maximum(plain.diagonal(0, -2, -1), 1e-300)
    factor = np.sqrt(np.maximum(ratio, 1))
    return covariance * factor[..., :, None] * factor[..., None, :]

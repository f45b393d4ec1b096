"""The Voigt profile as a sum of a few poles, with its slopes.

The Faddeeva function is replaced by a two-point Padé approximant, which matches its series at zero
and at infinity (Martín, Donoso and Zamudio-Cristi, J. Math. Phys. 21, 280, 1980). One pole is the
Lorentzian; eight are right to 3e-6 of the peak.
"""

import math
from collections.abc import Collection, Mapping
from functools import cache, cached_property

import numpy as np

from svpen_core import Array

from .backend import NumpyBackend, Tensor

# Errors are tabulated by distance and Lorentz width, both in Doppler widths, at 0, 1/8, ... 4096.
_STEPS = np.r_[0, 2 ** np.arange(-3, 12.1, 0.25)]


class Profile:
    def __init__(self, count: int, far_terms: int) -> None:
        """`far_terms` of the 2 `count` conditions are spent on the wings."""
        self.count, self.real = count, far_terms == 2 * count
        at_zero = [
            1j ** (n - 1) * math.sqrt(math.pi) / math.gamma(n / 2 + 1)
            for n in range(2 * count - far_terms)
        ]
        moments = [
            math.gamma((n + 1) / 2) / math.gamma(0.5) * (1 - n % 2) for n in range(far_terms)
        ]
        # Each row equates one power in numerator = series x denominator.
        blocks = []
        for series, order in ((at_zero, 1), (moments, -1)):
            product = sum(c * np.eye(len(series), count + 1, -n) for n, c in enumerate(series))
            if series:
                numerator = -np.eye(len(series), count)
                blocks.append(np.hstack([numerator[:, ::order], np.asarray(product)[:, ::order]]))
        system = np.vstack(blocks)
        solved = np.linalg.solve(system[:, :-1], -system[:, -1])
        denominator = np.r_[1, solved[: count - 1 : -1]]
        self.poles = np.roots(denominator).astype(complex)
        slopes = np.polyval(np.polyder(denominator), self.poles)
        self.residues = np.polyval(solved[count - 1 :: -1], self.poles) / slopes
        # Rounding must not spoil that each pole has a mirror image, as the profile is symmetric.
        mirror = abs(self.poles[:, None] + self.poles.conj()).argmin(axis=1)
        self.poles = (self.poles - self.poles[mirror].conj()) / 2
        self.residues = (self.residues + self.residues[mirror].conj()) / 2

    def _unit(self, x: Array, y: Array) -> Array:
        return -(self.residues / ((x + 1j * y)[..., None] - self.poles)).sum(-1).imag

    @cached_property
    def _errors(self) -> Array:
        x, y = _STEPS[:, None], _STEPS + 1e-3
        exact = _reference()
        envelope = exact[0] / (1 + (x / (1 + y)) ** 2)
        errors = np.maximum(abs(self._unit(x, y) - exact) / envelope, 1e-12)[::-1, ::-1]
        return np.maximum.accumulate(np.maximum.accumulate(errors, 0), 1)[::-1, ::-1]

    def error(self, cell: np.ndarray) -> Array:
        """The largest error beyond a `cell`, relative to a Lorentzian of both widths together."""
        return self._errors.take(cell)


def error_cell(distance: Array, width: Array) -> np.ndarray:
    """Where a least distance and a least Lorentz width, in Doppler widths, lie in the table."""
    row, column = (
        np.clip(4 * np.log2(values + 1e-9) + 13, 0, len(_STEPS) - 1).astype(np.intp)
        for values in (distance, width)
    )
    return row * len(_STEPS) + column


@cache
def _reference() -> Array:
    return Profile(10, 8)._unit(_STEPS[:, None], _STEPS + 1e-3)


PROFILES = [Profile(1, 2), Profile(2, 4), Profile(4, 5), Profile(6, 6), Profile(8, 7)]
"""From the cheapest to the most exact."""


class Evaluator:
    """One profile on one device."""

    def __init__(self, profile: Profile, backend: NumpyBackend) -> None:
        self.profile, self.backend = profile, backend
        self.needs = {"area", "centre", "lorentz", "mixing", "zoom"}
        """Those of a line's parameters that it uses."""
        if profile.count > 1:
            self.needs.add("doppler")
        parts = profile.poles.real, profile.poles.imag, profile.residues.real, profile.residues.imag
        self.constants = tuple(backend.put(part.reshape(-1, 1, 1, 1)) for part in parts)
        right = profile.poles.real > 0
        self.halves = tuple(backend.put(part[right].reshape(-1, 1, 1, 1)) for part in parts)

    def __call__(
        self, distance: Tensor, line: Mapping[str, Tensor], slopes: Collection
    ) -> dict[str, Tensor]:
        """Pi times the profile, and those of its slopes that are named.

        `distance` has shape (nodes, states, lines) and `line` (states, lines). The slope along
        "centre" is half the true one, and that along "doppler" is the part of half the
        logarithmic one that the value and the other widths do not give.
        """
        pole_re, pole_im, weight_re, weight_im = self.constants
        many, real = self.profile.count > 1, self.profile.real
        if not slopes:
            return {"area": (self._symmetric if many else self._lorentzian)(distance, line)}
        area, lorentz, doppler = line["area"], line["lorentz"], line.get("doppler")
        u = distance - doppler * pole_re if many else distance
        v = lorentz if real else lorentz - doppler * pole_im
        even = area * weight_re if many else area
        odd = None if real else area * -weight_im
        if "mixing" in line:  # Rosenkranz's first order: each pole's weight times 1 - iY
            mixed = even * line["mixing"]
            even, odd = (even, mixed) if odd is None else (even - odd * line["mixing"], odd + mixed)
        squared = u * u
        squared += v * v
        terms = (even * v if odd is None else u * odd + even * v) / squared
        found = {"area": terms}
        if "lorentz" in slopes:
            found["lorentz"] = along = terms * (-2 * v)
            along += even
            along /= squared
        if "centre" in slopes or "doppler" in slopes:
            found["centre"] = along = u * terms
            if odd is not None:
                along -= odd / 2
            along /= squared
        if "mixing" in slopes:
            found["mixing"] = area * (weight_re * u + weight_im * v) / squared
            found["mixing"] = found["mixing"] if many else found["mixing"][0]
        if many:
            found = {name: poles.sum(0) for name, poles in found.items()}
        if "doppler" in slopes:
            found["doppler"] = found["centre"] * distance
        return found

    def _lorentzian(self, distance: Tensor, line: Mapping[str, Tensor]) -> Tensor:
        """The value of one pole. It overwrites `distance`, which keeps the work in the cache."""
        area, lorentz = line["area"], line["lorentz"]
        above = area * lorentz
        if "mixing" in line:
            above = above + distance * (area * line["mixing"])
        distance *= distance
        distance += lorentz * lorentz
        return self.backend.xp.divide(above, distance, out=distance)

    def _symmetric(self, distance: Tensor, line: Mapping[str, Tensor]) -> Tensor:
        """The value in half the work: each pole and its mirror image make one fraction."""
        pole_re, pole_im, weight_re, weight_im = self.halves
        a, v = line["doppler"] * pole_re, line["lorentz"] - line["doppler"] * pole_im
        area, squared = 2 * line["area"], distance * distance
        even, odd, aa, vv = area * weight_re * v, area * weight_im * a, a * a, v * v
        below = squared + (vv - aa)
        below *= below
        below += 4 * aa * vv
        factor, rest = even - odd, (even + odd) * (vv + aa)
        if "mixing" in line:
            mixed = area * line["mixing"]
            terms = distance * (mixed * weight_re)
            terms += factor
            terms *= distance
            terms += mixed * (weight_re * (vv - aa) + 2 * weight_im * a * v)
            terms *= distance
        else:
            terms = squared * factor
        terms += rest
        terms /= below
        return terms[0] if len(terms) == 1 else terms.sum(0)

"""The quadratic speed-dependent profile with hard collisions and first-order mixing.

It is the Hartmann-Tran profile without correlation (Ngo et al., JQSRT 129, 89, 2013). Its two
Faddeeva functions are taken pole by pole, in which form their difference loses no digits and the
limit of no speed dependence needs no case of its own:

    A = sum of r / (g + p R + p^2 c),   R = sqrt(D^2 + 4 c g)

Here D is the Doppler width, c the complex speed dependence, r and p are the residues and poles, and
g = width - 1.5 c + narrowing - i detuning. The profile is A / (1 - narrowing A), over pi.
"""

from collections.abc import Collection, Mapping

import numpy as np

from .._lines.collisions import SHAPES
from .backend import NumpyBackend, Tensor
from .profiles import PROFILES


class SpeedDependent:
    """Called like `profiles.Evaluator`."""

    profile = PROFILES[-1]
    needs = frozenset(["area", "centre", "lorentz", "doppler", "zoom", *SHAPES])

    def __init__(self, backend: NumpyBackend) -> None:
        self.backend = backend
        powers = np.vander(1j * self.profile.poles, 3, increasing=True)
        self.powers = backend.put(powers)
        self.moments = backend.put(powers.T * self.profile.residues)

    def __call__(
        self, distance: Tensor, line: Mapping[str, Tensor], slopes: Collection
    ) -> dict[str, Tensor]:
        doppler, narrowing = line["doppler"], line["narrowing"]
        speed = line["speed_width"] + 1j * line["speed_shift"]
        weight = line["area"] * (1 - 1j * line["mixing"]) if "mixing" in line else line["area"]
        g = (line["lorentz"] + narrowing - 1.5 * speed) - 1j * distance
        xp = self.backend.xp
        root = xp.sqrt(doppler**2 + 4 * speed * g)
        parts = xp.concatenate([g, root, speed + 0 * g]).reshape(3, -1)
        fractions = xp.reciprocal(below := self.powers @ parts, out=below)
        total = (self.moments[0] @ fractions).reshape(g.shape)
        feedback = 1 / (1 - narrowing * total)
        shape = total * feedback
        found = {"area": (weight * shape).real}
        if not slopes:
            return found
        fractions *= fractions
        plain, mixed, squared = (self.moments @ fractions).reshape(3, *g.shape)
        gain, through_root = -weight * feedback * feedback, 2 * mixed / root
        along_g = gain * (plain + speed * through_root)
        found["lorentz"], found["centre"] = along_g.real, -0.5 * along_g.imag
        found["doppler"] = found["centre"] * distance
        found["narrowing"] = (along_g + weight * shape * shape).real
        found["mixing"] = line["area"] * shape.imag
        along_speed = gain * (squared + g * through_root) - 1.5 * along_g
        found["speed_width"], found["speed_shift"] = along_speed.real, -along_speed.imag
        return found

"""The quadratic speed-dependent profile with hard collisions and first-order mixing.

It is the Hartmann-Tran profile without correlation (Ngo et al., JQSRT 129, 89, 2013). Its two
Faddeeva functions are taken pole by pole, in which form their difference loses no digits and the
limit of no speed dependence needs no case of its own:

    A = sum of r / (m (D + c m)),   m = Z + p,   Z = 2 g / (D + sqrt(D^2 + 4 c g))

Here D is the Doppler width, c the complex speed dependence, r and p are the residues and poles, and
g = width - 1.5 c + narrowing - i detuning. The profile is A / (1 - narrowing A), over pi.
"""

from collections.abc import Collection, Mapping

from .backend import NumpyBackend, Tensor
from .profiles import PROFILES


class SpeedDependent:
    """Called like `profiles.Evaluator`."""

    profile = PROFILES[-1]
    ignored: frozenset[str] = frozenset()

    def __init__(self, backend: NumpyBackend) -> None:
        self.backend = backend
        self.poles = list(
            zip((1j * self.profile.poles).tolist(), self.profile.residues.tolist(), strict=True)
        )

    def __call__(
        self, distance: Tensor, line: Mapping[str, Tensor], slopes: Collection
    ) -> dict[str, Tensor]:
        doppler, narrowing = line["doppler"], line["narrowing"]
        speed = line["speed_width"] + 1j * line["speed_shift"]
        weight = line["area"] * (1 - 1j * line["mixing"]) if "mixing" in line else line["area"]
        g = (line["lorentz"] + narrowing - 1.5 * speed) - 1j * distance
        root = self.backend.xp.sqrt(doppler**2 + 4 * speed * g)
        z = 2 * g / (root + doppler)
        total: Tensor = 0
        along_z: Tensor = 0
        along_speed: Tensor = 0
        for pole, residue in self.poles:
            m = z + pole
            product = speed * m
            partner = product + doppler
            term = residue / (m * partner)
            total += term
            if slopes:
                along_z += (partner + product) * term * term * (-1 / residue)
            if "speed_width" in slopes or "speed_shift" in slopes:
                along_speed -= term * m / partner
        feedback = 1 / (1 - narrowing * total)
        shape = total * feedback
        found = {"area": (weight * shape).real}
        if not slopes:
            return found
        gain = weight * feedback * feedback
        along_g = gain * along_z / root
        found["lorentz"], found["centre"] = along_g.real, -0.5 * along_g.imag
        found["doppler"] = found["centre"] * distance
        found["narrowing"] = (along_g + weight * shape * shape).real
        found["mixing"] = line["area"] * shape.imag
        along_speed = gain * along_speed - along_g * (z * z + 1.5)
        found["speed_width"], found["speed_shift"] = along_speed.real, -along_speed.imag
        return found

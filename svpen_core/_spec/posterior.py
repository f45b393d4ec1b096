"""What a result says of its posterior, besides the draws."""

from dataclasses import dataclass, field
from typing import Any

from .._base.arrays import Array


@dataclass(frozen=True)
class Posterior:
    """How far the draws of a result can be trusted, and their modes and bands."""

    confirmed: bool
    """The sampler has settled, on the simulator or on an emulator that fresh draws bear out."""
    direct: bool
    """The simulator itself was sampled."""
    tested: int
    """How many fresh draws were run in the last test."""
    disagreement: float | None
    """The root mean square of their true less their predicted log-likelihoods."""
    modes: list[tuple[float, dict[str, float]]]
    """The weight and the most probable draw of each separate mode, heaviest first."""
    fit_band: Array = field(repr=False)
    """The 95 % interval of the fit, as it would be measured: shape (2, points)."""
    predictive_band: Array = field(repr=False)
    """The same for a new measurement, with its noise."""

    def to_dict(self) -> dict[str, Any]:
        """All but the bands."""
        modes = [{"weight": weight, "state": state} for weight, state in self.modes]
        names = "confirmed", "direct", "tested", "disagreement"
        return {name: getattr(self, name) for name in names} | {"modes": modes}

    def __str__(self) -> str:
        if self.direct:
            doubt = "" if self.confirmed else ", but is NOT confirmed"
            return f"The posterior was drawn from the simulator itself{doubt}."
        test = "no fresh draw was run, since the emulator was still too unsure"
        if self.tested:
            test = (
                f"at {self.tested} fresh draws, the predicted and the true log-likelihood "
                f"differ by {self.disagreement:.2g}"
            )
        verb = "confirms" if self.confirmed else "does NOT confirm"
        return f"The simulator {verb} the posterior: {test}."

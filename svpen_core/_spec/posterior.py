"""What a result says of its posterior, besides the draws."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._base.arrays import Array
from .._base.exceptions import InputError

if TYPE_CHECKING:
    from .result import Result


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


def to_arviz(result: "Result") -> Any:
    if not result.samples:
        raise InputError("This result has no draws. Solve with posterior=True.")
    try:
        import arviz
    except ImportError:
        raise InputError("This needs ArviZ: pip install arviz.") from None
    groups: dict[str, Any] = {
        "posterior": {name: values[None] for name, values in result.samples.items()},
        "observed_data": {"observed": result.observed},
    }
    return (
        arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)
    )

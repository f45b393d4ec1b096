"""How to solve: the options that a problem file, an `Inverter` and the command line share."""

from pydantic import Field

from .._base.settings import InputFile, Settings


class Options(Settings):
    """Keys at the top of a problem file, before any table."""

    threshold: float | None = None
    """Stop at the first state whose error is at most this."""
    budget: int | None = Field(default=None, ge=1)
    """The most simulator calls for each observation; by default the solver's choice."""
    seed: int = Field(default=0, ge=0)
    """The same seed gives the same result."""
    uncertainty: bool = True
    """Spend calls on error bars and intervals."""
    posterior: bool = False
    """Also draw from the posterior, and have the simulator confirm it."""
    alternatives: int | None = Field(default=None, ge=0)
    """Search from this many other starts for distinct states that also pass."""
    analyses: tuple[str, ...] = ()
    """Those of plugins, by name, to run after the standard ones."""
    estimator: InputFile | None = None
    """A file from `svpen train`, whose guess is tried first."""

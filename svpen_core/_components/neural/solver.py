"""The settings of Algorithm 1."""

from typing import Annotated, cast

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from svpen_core import Buffer, Network, Report, Search, Solver, Steps, picks

ITERATIONS = 1000


class Svpen(Solver):
    """A network G2 learns the error from the simulator's runs, and its gradient trains the state
    estimator G1. It needs far more calls than the default solver.

    An iteration costs one call for the estimate and one for each buffer. With an `estimator`, G1
    starts as a copy of it. Without one, both networks start untrained.
    """

    iterations: PositiveInt | None = None
    """The most iterations. By default 1000, or as many as a `budget` of your own allows."""
    network: Annotated[Network, picks("networks")] | None = None
    """G2, and G1 unless there is an estimator. By default the estimator's network, or "small"."""
    members: int = Field(default=2, ge=1, le=64)
    """How many networks make up G2. The estimated error is the largest of theirs."""
    ceiling: float = Field(default=3.0, ge=1, le=100)
    """The factor on the tanh that bounds the output of G2."""
    delay: PositiveInt = 6
    """Updates of G2 for each update of G1."""
    gate: NonNegativeFloat = 1e-4
    """G2 is not updated while its loss is below this."""
    cycle: int = Field(default=15, ge=2)
    """Iterations from one warm restart of the learning rates to the next."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """Of G2, at the start of a cycle. By default, what suits the network."""
    step: PositiveFloat = 0.5
    """Sets the learning rate of G1: how many radii an update moves the estimate, at most."""
    radius: float = Field(default=0.5, gt=0, le=1)
    """The share of each range that the first cycle is focused on. Later cycles narrow it."""
    buffers: list[Annotated[Buffer, picks("buffers")]] = Field(
        default=cast(list[Buffer], ["random-walk", "in-situ"]), validate_default=True, min_length=1
    )
    """The first is filled before the first iteration, and stands in for the others until they
    have their share. The last should stay near the estimate: its errors set the scale of G2."""
    share: int = Field(default=8, ge=1, le=10_000)
    """Points that each buffer gives to a batch. The current estimate joins them."""

    def search(self, search: Search) -> Steps[Report]:
        from .algorithm import Algorithm

        return Algorithm(self, search).run()

    def budget(self, unknowns: int) -> int:
        iterations = self.iterations or ITERATIONS
        return self._overhead(unknowns) + iterations * (1 + len(self.buffers))

    def limit(self, search: Search) -> int:
        """The most iterations of this search."""
        calls = search.budget - self._overhead(search.space.size)
        return self.iterations or max(calls // (1 + len(self.buffers)), 1)

    def _overhead(self, unknowns: int) -> int:
        """Calls outside the iterations: the first estimate, the first batch, and the Jacobian."""
        return 2 + self.share * len(self.buffers) + 3 * unknowns

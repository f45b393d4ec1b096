"""The `[training]` table of a problem file."""

from typing import Annotated

from pydantic import Field, PositiveInt

from .._base.settings import InputFile, Settings, picks
from .._components.neural.contracts import Network
from .._components.neural.networks import Small


class TrainingSettings(Settings):
    """Settings of `svpen train`."""

    samples: int = Field(default=10_000, ge=0, le=1_000_000)
    """How many states to simulate, spread over the bounds."""
    data: InputFile | None = None
    """Your own samples, in place of simulations: a row each, with the free parameters by name."""
    observed: list[str] = []
    """The named outputs that will be measured; by default those in `[data]`, or all. For your own
    samples of a plain output, the columns or the array that hold it."""
    add_noise: bool | None = None
    """Add the problem's noise to the samples. By default yes, unless they are your own."""
    network: Annotated[Network, picks("networks")] = Field(default_factory=Small)
    """By default "small". `svpen list networks` names the others."""
    epochs: PositiveInt = 300
    """Passes over the training set."""
    batch: PositiveInt | None = None
    """Samples in each step. By default a thirtieth of the training set, from 8 to 256."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """The highest rate of Adam. By default, what suits the network."""
    error_estimator: bool = False
    """Also pretrain G2 on unpaired samples (eq. 19), for the `svpen` solver on this problem."""

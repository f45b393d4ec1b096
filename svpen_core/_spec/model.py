"""The forward model F: what a simulator's author writes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from numpy.typing import ArrayLike

from .._base.arrays import Array
from .._base.parameters.parameter import Input, inputs_of
from .._base.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .._base.background import Background
    from .error import ErrorComponent
    from .result import Result


@dataclass(frozen=True)
class Setup:
    """What a model is told once, before its first call."""

    ranges: dict[str, tuple[float, float]]
    """The lowest and highest value of every parameter: perhaps infinite. They are equal if it is
    fixed, unless it is a nuisance parameter."""
    free: tuple[str, ...] = ()
    """The names of the parameters that are searched for, or are tied to one that is."""
    axis: Array | None = None
    """Where the data were sampled, in the data's own order: any order, uneven or repeated."""
    axis_unit: str = ""
    """The unit of the axis, or "" if the user stated none."""
    unit: str = ""
    """The unit of the measured values, or "" if the user stated none."""
    device: str = "cpu"
    """Where torch should run, such as "cuda"."""
    windows: tuple[tuple[float, float], ...] = ()
    """The ranges of the axis that the user chose. The axis is already cut to them."""
    in_ties: tuple[str, ...] = ()
    """The names that take part in an expression. A model that takes any name need not use them."""


@dataclass(frozen=True)
class Details:
    """A table that a model adds to a result, such as an engine's stations."""

    title: str
    """Stands above the table."""
    columns: Sequence[str]
    """The heading of each column."""
    rows: Sequence[Sequence[str | float]] = field(default_factory=list)
    """Each has a text or a number for each column."""


class ForwardModel(Settings):
    """A simulator. Its fields are its settings; only `simulate` has to be written.

    Whatever `prepare` computes belongs in attributes whose names start with an underscore.
    """

    batched: ClassVar[bool] = False
    """`simulate` takes arrays of shape (states,) and returns a row for each state."""
    differentiable: ClassVar[bool] = False
    """`derivatives` is written."""
    repeatable: ClassVar[bool] = True
    """The same state always gives the same output."""
    isolated: ClassVar[bool] = False
    """Each call runs in a process and a folder of its own, and keeps to `time_limit` by itself."""

    @property
    def precision(self) -> float:
        """The output's relative rounding error, which sets the step of finite differences."""
        return 0.0

    @property
    def time_limit(self) -> float | None:
        """The seconds after which a call is ended. With a limit, calls run in a worker process."""
        return None

    def simulate(self, *args: Any, **state: Any) -> ArrayLike | Mapping[str, ArrayLike]:
        """The output at one state: an array, or named numbers and arrays.

        Every parameter, fixed ones too, arrives by name. Raise, or return NaN, where the
        simulation fails: the search goes on. An `InputError` ends the whole run.
        """
        raise NotImplementedError

    def derivatives(self, names: Sequence[str], **state: Any) -> tuple[Array, Array]:
        """The output and its Jacobian along `names`: shapes (points,) and (names, points).

        A batched model puts an axis of states in front of both.
        """
        raise NotImplementedError

    def for_data(self, axis: Array | None, axis_unit: str, files: Sequence[Path]) -> Self:
        """Called first: this model, or a copy with the settings that follow from the data."""
        return self

    def default_parameters(self) -> Mapping[str, Any]:
        """Parameters as a user would write them, for those that the user leaves out.

        If one has a prior, `from_measured` must estimate a noise that is not stated.
        """
        return {}

    def inputs(self) -> dict[str, Input] | None:
        """The parameters, or None if any names will do. By default, those of `simulate`."""
        return inputs_of(self.simulate)

    def problem_tables(self, written: Mapping[str, Any]) -> dict[str, Any]:
        """For a model whose files hold more of the problem: tables such as `parameters` and `data`.

        The problem file, whose tables are `written`, is laid over them.
        """
        return {}

    def prepare(self, setup: Setup) -> None:
        """Do the work that all calls share, and raise `InputError` for a set-up that cannot run."""

    def linear_terms(self) -> Array | None:
        """Shapes (terms, points) whose best multiples join the output, such as a baseline."""
        return None

    def profiled(self) -> Sequence[str]:
        """Parameters that each call fits to the data by itself. Each takes a degree of freedom."""
        return ()

    def background(self) -> "Background | None":
        """What is fitted to each observation but is no fixed term, such as a source's spectrum."""
        return None

    def from_measured(self, values: Array, noise: Array | None) -> tuple[Array, Array | None]:
        """Measured rows (observations, points) and their noise, as the quantity that F returns.

        A noise returned where none was stated only weighs the points against each other.
        """
        return values, noise

    def first_guess(self, values: Array, noise: Array | None) -> Mapping[str, Array]:
        """Where to start some free parameters: a value for each row that `from_measured` gave."""
        return {}

    def to_measured(self, outputs: Array) -> Array:
        """The reverse of `from_measured`."""
        return outputs

    def requirements(self) -> Sequence["ErrorComponent"]:
        """Error components that must be zero for a state to be physically possible."""
        return ()

    def output_units(self) -> dict[str, str]:
        """The units of named outputs, to which users' values are converted."""
        return {}

    def titles(self) -> tuple[str, str]:
        """What plots call the axis and the values. By default, what the data file calls them."""
        return "", ""

    def notes(self) -> Sequence[str]:
        """What every result should say about this model, such as the data that it used."""
        return ()

    def analyses(self) -> Sequence[str]:
        """The names of those that complete its results. They run whatever the options name."""
        return ()

    def remarks(self, result: "Result") -> Sequence[str]:
        """What this result means, such as a diagnosis."""
        return ()

    def objection(self, state: Mapping[str, float], size: Callable[[Any], float]) -> str:
        """Why the answer at this state must be rejected though it may fit, such as a coarse grid.

        `size` takes a change of the output, and gives its length in units of the noise. That is
        the most error bars by which it could move a parameter.
        """
        return ""

    def details(self, result: "Result") -> Sequence[Details]:
        """Tables to show with a result."""
        return ()

    def figures(self, result: "Result") -> Mapping[str, "Figure"]:
        """Figures to show with a result, by title."""
        return {}

    def exports(self, result: "Result") -> Mapping[str, str]:
        """A result in the model's own formats, for the output folder: a text for each file name."""
        return {}

    def session(self) -> AbstractContextManager[Any]:
        """A context that is held while calls run, for a resource that they share."""
        return nullcontext()

    def input_files(self) -> Sequence[Path]:
        """The files that every call reads afresh. Once one changes, no earlier call is used."""
        return ()

    def loaded_files(self) -> Sequence[Path]:
        """The files that were read once, as the model loaded. A journal notes what they held."""
        return ()

    def refresh(self) -> object:
        """Called before each solve, to load again what is out of date.

        Once the value that it returns has changed, no earlier call is used.
        """
        return None

    def identity(self) -> dict[str, Any]:
        """What decides the output, and so names the model's journal. By default, its settings."""
        return {name: getattr(self, name) for name in type(self).model_fields}

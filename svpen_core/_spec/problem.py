"""A problem: parameters, the forward model F, the error E and what counts as solved."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.arrays import Array
from .._base.exceptions import InputError, match_case
from .._base.parameters.parameter import GivenUnit, given_unit
from .._base.parameters.space import Space
from .._base.parameters.sparsity import Sparsity
from .._base.projection import orthonormal, sparse_or
from .._base.rows import checked_axis
from .._base.settings import build, is_component, validate
from .._base.units import in_unit, split_quantity
from .conversion import converted
from .error import ChiSquare, ErrorComponent, Priors, WithinTiedBounds
from .likelihood import Likelihood
from .model import ForwardModel, Setup
from .observations import NOTHING, Observations, gather, screen
from .options import Options
from .source import Source


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Problem:
    """What is to be solved. It cannot be changed, so any number of searches may share it.

    Parameters
    ----------
    model
        A function of named values, a `ForwardModel`, or a name or a table with `use`.
    parameters
        For each name: a number that fixes it, `(low, high)`, or a table with `bounds`, `start` or
        `expr`.
    noise
        A standard deviation, such as 0.01, "2 %" or one for each point; a `NoiseModel`, or a
        table with `use`; or any of these for each named output. By default it is estimated.
    errors
        Error components, functions, or names or tables with `use`. By default, chi-square.
    axis
        Where the data were sampled, for a model that needs to know.
    axis_unit
        The unit of the axis.
    unit
        The unit of the measured values.
    windows
        The ranges of the axis that were kept, for a model that treats each on its own.
    correlated
        False takes the points as independent and of one noise, without testing their residuals.
    device
        Where torch models and networks run.
    solver
        The default solver of every `Inverter` on this problem.
    source
        The problem's own data, as a problem file gives them.
    **options
        The default options of every `Inverter` on this problem.
    """

    model: ForwardModel
    """Prepared for these parameters and this axis."""
    parameters: dict[str, Any]
    """As they were given."""
    space: Space
    """The free parameters in scaled coordinates, and the fixed ones."""
    units: dict[str, str]
    """Of the parameters and the named outputs; under "", of a plain output."""
    errors: list[ErrorComponent]
    """The components that the user chose."""
    noise: Any
    correlated: bool | None
    axis: Array | None
    axis_unit: str
    unit: str
    windows: tuple[tuple[float, float], ...]
    device: str
    solver: Any
    source: Source
    options: Options
    _unprepared: ForwardModel

    def __init__(
        self,
        model: Any,
        parameters: Mapping[str, Any],
        noise: Any = None,
        errors: Any = None,
        *,
        axis: ArrayLike | None = None,
        axis_unit: str = "",
        unit: str = "",
        windows: Sequence[tuple[float, float]] = (),
        correlated: bool | None = None,
        device: str = "cpu",
        solver: Any = None,
        source: Source | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(parameters, Mapping):
            raise InputError('Give the parameters by name, such as {"rate": (0.1, 5)}.')
        checked_options = validate(Options, options, "The options")
        axis_unit = axis_unit or split_quantity(axis)[1] or ""
        axis = None if axis is None else checked_axis(in_unit(axis, axis_unit))
        windows = tuple((in_unit(a, axis_unit), in_unit(b, axis_unit)) for a, b in windows)
        unprepared = _component("models", model, "model")
        unprepared = unprepared.for_data(copy(axis), axis_unit, source.files if source else ())
        model = unprepared.model_copy()
        inputs = model.inputs()
        parameters = match_case(parameters, inputs or ())
        parameters |= {k: v for k, v in model.default_parameters().items() if k not in parameters}
        space = Space(parameters, inputs)
        data = copy(axis), axis_unit, unit, device, windows
        model.prepare(Setup(space.ranges, space.varying, *data, space.tied.involved))
        if np.array_equal(data[0], axis):  # type: ignore[arg-type]
            axis = data[0]  # so that `svpen check` sees a model that changes it later
        vars(self).update(
            model=model,
            parameters=parameters,
            space=space,
            units=space.units | model.output_units() | {"": unit},
            errors=error_components(errors) or [ChiSquare()],
            noise=noise,
            correlated=correlated,
            axis=axis,
            axis_unit=axis_unit,
            unit=unit,
            windows=windows,
            device=device,
            solver=solver,
            source=source or Source(),
            options=checked_options,
            _unprepared=unprepared,
        )

    @staticmethod
    def from_file(
        path: str | Path | None,
        overrides: Mapping[str, Any] | None = None,
        data: Sequence[str | Path] = (),
    ) -> "Problem":
        """Read a TOML problem file.

        Parameters
        ----------
        path
            The file. With None, the overrides alone make up the problem.
        overrides
            Values for dotted keys, as with `--set`. None removes a key.
        data
            Data files that replace the problem's own.
        """
        from .._io.problem_file.document import ProblemFile

        return ProblemFile(path, overrides or {}).problem([Path(file) for file in data])

    @staticmethod
    def each_from_file(
        path: str | Path | None,
        overrides: Mapping[str, Any] | None = None,
        data: Sequence[str | Path] = (),
    ) -> Iterator["Problem"]:
        """As `from_file`, with a new problem wherever the axis or a parameter's column changes."""
        from .._io.problem_file.document import ProblemFile

        return ProblemFile(path, overrides or {}).problems([Path(file) for file in data])

    @staticmethod
    def joint(parts: Mapping[str, "Problem"], shared: Sequence[str], **options: Any) -> "Problem":
        """One fit over several data sets.

        Parameters
        ----------
        parts
            A problem for each data set, by name.
        shared
            The parameters that all have in common. Any other is named `"part.name"`.
        **options
            Those of `Problem`, such as `errors` or `solver`.
        """
        from .._components.joint.problem import join

        return join(parts, shared, options)

    def simulate(self, **state: Any) -> Array | dict[str, Any]:
        """What would be measured at a state. Bounds do not apply.

        Parameters
        ----------
        **state
            Values by name. A parameter that is left out takes its start or its fixed value.
        """
        from .._execution.simulation import simulate

        return simulate(self, state)

    @property
    def data_sets(self) -> Mapping[str, "Problem"]:
        """The parts of a joint problem, by name."""
        return {}

    @property
    def sparsity(self) -> Sparsity | None:
        """Which of those depends on which parameter."""
        return None

    @cached_property
    def given_units(self) -> dict[str, GivenUnit]:
        """Of the parameters that were written in another unit than the model's."""
        inputs, found = self.model.inputs() or {}, {}
        for label, part in self.data_sets.items():
            for name, unit in part.given_units.items():
                found[name if name in self.parameters else f"{label}.{name}"] = unit
        for name in self.parameters.keys() & inputs.keys():
            if own := given_unit(name, self.parameters[name], inputs[name]):
                found[name] = own
        return found

    @cached_property
    def requirements(self) -> list[ErrorComponent]:
        """The model's own: a state that violates one is physically impossible."""
        own = [c.model_copy(update={"required": True}) for c in self.model.requirements()]
        return [*own, WithinTiedBounds()] if self.space.tied_bounds else own

    @cached_property
    def components(self) -> list[ErrorComponent]:
        """The user's errors, the priors and the model's requirements."""
        return [*self.errors, *([Priors()] if self.space.priors else []), *self.requirements]

    @cached_property
    def effective(self) -> list[ErrorComponent]:
        """The components that matter inside the bounds."""
        return [c for c in self.components if (c.weight or c.required) and not c.inert()]

    @property
    def fits(self) -> bool:
        """Whether the error measures a misfit to data."""
        return any(component.fits for component in self.errors)

    @cached_property
    def least_squares(self) -> bool:
        """Whether, inside the bounds, the error rises and falls with one sum of squares."""
        components = self.effective
        if not components or any(c.form() != "squares" or c.required for c in components):
            return False
        return len(components) == 1 or not any(c.has_outer for c in components)

    @cached_property
    def chi_square(self) -> bool:
        """Whether the error is the deviance with the priors, besides what is required."""
        soft_terms = [c for c in self.effective if not c.required]
        plain = [type(c) for c in soft_terms] in ([ChiSquare], [ChiSquare, Priors])
        return plain and all(c.weight == 1 for c in soft_terms)

    @cached_property
    def linear_basis(self) -> Array | None:
        """The model's linear terms, made orthonormal and free of repeats."""
        terms = self.model.linear_terms()
        return None if terms is None or not len(terms) else orthonormal(terms)

    @cached_property
    def linear_terms(self) -> Any:
        """The same, in the form that is quickest to fit with weights."""
        terms, basis = self.model.linear_terms(), self.linear_basis
        return None if terms is None or basis is None else sparse_or(terms, basis)

    def options_with(self, overrides: Mapping[str, Any]) -> Options:
        """The options, with those overrides that are not None."""
        if not (given := {key: value for key, value in overrides.items() if value is not None}):
            return self.options
        return validate(Options, vars(self.options) | given, "The options")

    @property
    def default_solver(self) -> str:
        """The name of the solver that suits the model and the error."""
        return "gauss-newton" if self.model.differentiable and self.least_squares else "surrogate"

    def solver_table(self, choice: Any) -> Any:
        """What picks the solver: `choice`, else the problem's own, else the model's default."""
        own = {"use": self.solver} if isinstance(self.solver, str) else self.solver or {}
        if not isinstance(choice, str | None) or not isinstance(own, Mapping):
            return choice or own
        name = choice or own.get("use", self.default_solver)
        return {**own, "use": name} if own.get("use", name) == name else name

    def observe(self, rows: Any = None) -> Observations:
        """Measured rows, or else the problem's own data, as the error needs them."""
        if rows is not None:
            return self._ready(gather(rows, self.units))
        return self._ready(self.source.observations(self)) if self.source.has_data else NOTHING

    def _ready(self, observations: Observations) -> Observations:
        """Cut to the windows, give the noise, turn into the model's quantity, and screen."""
        if not len(observations):
            return observations
        measured = self.source.select(observations)
        with np.errstate(all="ignore"):
            likelihood = Likelihood.of(self.noise, measured.values, measured.layout, self.units)
            sd = None if likelihood.unit_weights else likelihood.first_sd()
            may_drop = likelihood.gaussian and likelihood.stated
            values, noise = converted(self.model, likelihood.measured, sd, may_drop)
            faults = likelihood.faults(measured.layout) | measured.faults
            for row in np.flatnonzero(np.isnan(values).any(axis=1)).tolist():
                try:  # given that row alone, a model can say what is wrong with it
                    own = None if sd is None else sd[[row % len(sd)]]
                    converted(self.model, likelihood.measured[[row]], own, may_drop)
                except InputError as error:
                    faults.setdefault(row, str(error))
        noise = likelihood.with_gaps(noise)
        return screen(
            replace(measured, values=values, noise=noise, faults=faults, likelihood=likelihood)
        )

    def weighted_by(
        self, observations: Observations, likelihood: Likelihood, predicted: Array | None = None
    ) -> Observations:
        """The same observations, with the noise that `likelihood` gives at these predictions."""
        sd = first = likelihood.first_sd()
        if predicted is not None:
            sd = likelihood.sd(predicted)
            sd = np.where(sd > 0, sd, first)
        at = likelihood.measured if likelihood.gaussian or predicted is None else predicted
        noise = likelihood.with_gaps(converted(self.model, at, sd, likelihood.gaussian)[1])
        return replace(observations, noise=noise, likelihood=likelihood)

    def state_at(self, state: Mapping[str, Any]) -> dict[str, float]:
        """`state` in the model's units, completed from the starts and the fixed values."""
        return self.space.completed(state, self.model.inputs())

    def fixed_at(self, state: Mapping[str, Any], model: Any = None) -> "Problem":
        """This problem with nothing free, and perhaps another model."""
        return Problem(
            model or self._unprepared,
            self.space.fixing(state),
            axis=self.axis,
            axis_unit=self.axis_unit,
            unit=self.unit,
            windows=self.windows,
            device=self.device,
        )


def error_components(errors: Any) -> list[ErrorComponent]:
    """The error components that `Problem` makes of its `errors`.

    Parameters
    ----------
    errors
        One component, function, name or table, or a list of them.
    """
    single = isinstance(errors, str | Mapping | ErrorComponent) or callable(errors)
    given = [errors] if single else errors or ()
    return [_component("errors", each, "error") for each in given]


def _component(kind: str, given: Any, where: str) -> Any:
    function = callable(given) and not is_component(given)
    return build(kind, {"use": "function", "target": given} if function else given, where)

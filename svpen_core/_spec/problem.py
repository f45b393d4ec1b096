"""A problem: parameters, the forward model F, the error E and what counts as solved."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.arrays import Array, Mask
from .._base.exceptions import InputError, match_case
from .._base.settings import build, validate
from .._base.units import in_unit, split_quantity
from .._components.errors.misfits import ChiSquare
from .._components.errors.penalties import Priors
from .._components.models.function import FunctionModel
from .._execution.evaluator import Evaluator
from .._numerics.projection import orthonormal, sparse_or
from .error import ErrorComponent, violations
from .layout import Layout, numbers
from .model import ForwardModel, Setup
from .objective import Objective
from .observations import Observations, gather, screen, spread_of
from .options import Options
from .space import Space

NOTHING = Observations(np.empty((1, 0)), Layout((0,)))


class Problem:
    """What is to be solved. It holds no state of a search, so any number may share it.

    `model` is a function of named values, a `ForwardModel`, or a table with `use`.
    `noise` is one standard deviation: a number, one for each point, or one for each name.
    `errors` are components or tables with `use`; by default, chi-square.
    `axis`, `axis_unit`, `unit` and `windows` describe the data to models that need to know.
    `solver` and the other options are the defaults of every `Inverter` on this problem.
    """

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
        **options: Any,
    ) -> None:
        if not isinstance(parameters, Mapping):
            raise InputError('Give the parameters by name, such as {"rate": (0.1, 5)}.')
        if isinstance(model, type) and issubclass(model, ForwardModel):
            model = validate(model, {}, model.__name__)
        self._blank: ForwardModel = (
            FunctionModel(target=model) if callable(model) else build("models", model, "model")
        )
        self.noise = noise
        axis_unit = axis_unit or split_quantity(axis)[1] or ""
        self.axis = None if axis is None else _checked_axis(in_unit(axis, axis_unit))
        self.axis_unit, self.unit, self.device = axis_unit, unit, device
        self.windows = tuple((in_unit(a, axis_unit), in_unit(b, axis_unit)) for a, b in windows)
        self.solver = solver
        self.options = validate(Options, options, "The options")
        self.model = self._blank.model_copy()
        inputs = self.model.inputs()
        self.parameters = match_case(parameters, inputs or ())
        self.space = Space(self.parameters, inputs)
        self.model.prepare(
            Setup(
                self.space.ranges,
                self.space.names,
                self.axis,
                axis_unit,
                unit,
                device,
                self.windows,
            )
        )
        self.correlated = self.model.correlated if correlated is None else correlated
        self.units = self.space.units | self.model.output_units() | {"": unit}
        """Of the parameters and the named outputs; under "", of a plain output."""

        self.errors = chosen = error_components(errors) or [ChiSquare()]
        """The components that the user chose."""
        self.demands = any(component.required for component in chosen)
        """The user has marked a component as required, which is a criterion in itself."""
        self.requirements = [
            c.model_copy(update={"required": True}) for c in self.model.requirements()
        ]
        self.components: list[ErrorComponent] = [
            *chosen,
            *([Priors()] if self.space.priors else []),
            *self.requirements,
        ]

        self.fits = any(component.fits for component in self.components)
        """The error measures a misfit to data."""
        self.live = [c for c in self.components if (c.weight or c.required) and not c.inert()]
        plain = all(type(c).outer is ErrorComponent.outer for c in self.live)
        squares = all(c.form() == "squares" and not c.required for c in self.live)
        self.least_squares = squares and len(self.live) > 0 and (plain or len(self.live) == 1)
        """Inside the bounds, the error rises and falls with one sum of squares."""

        self.own_data: Callable[[], Observations] | None = None
        """Gives the observations that the problem file names."""
        self.kept: Mask | None = None
        """The points of the file's axis that its windows keep."""
        self.path: Path | None = None
        self.table: dict[str, Any] = {}
        """The problem file as it was read, with every override."""
        self.training: dict[str, Any] = {}
        """The file's `[training]` table."""
        self.source = ""
        """What was read from the data files."""
        self.titles = "", ""
        """What they call the axis and the values."""

    @staticmethod
    def from_file(
        path: str | Path | None,
        overrides: Mapping[str, Any] | None = None,
        data: Sequence[str | Path] = (),
    ) -> "Problem":
        """Read a TOML problem file. `overrides` sets dotted keys; None removes one."""
        from .._io.problem_file.document import ProblemFile

        return ProblemFile(path, overrides or {}).problem([Path(file) for file in data])

    @staticmethod
    def joint(parts: Mapping[str, "Problem"], shared: Sequence[str], **options: Any) -> "Problem":
        """One fit over several data sets. A parameter not `shared` is named `"part.name"`."""
        from .._components.joint.problem import join

        return join(parts, shared, options)

    @cached_property
    def linear_basis(self) -> Array | None:
        """The model's linear terms, made orthonormal and free of repeats."""
        terms = self.model.linear_terms()
        return None if terms is None or not len(terms) else orthonormal(terms)

    @cached_property
    def linear_terms(self) -> Any:
        """The same, in the form that is quickest to fit with weights."""
        terms = self.model.linear_terms()
        assert terms is not None and self.linear_basis is not None
        return sparse_or(terms, self.linear_basis)

    def options_with(self, overrides: Mapping[str, Any]) -> Options:
        given = {key: value for key, value in overrides.items() if value is not None}
        return (
            validate(Options, vars(self.options) | given, "The options") if given else self.options
        )

    def solver_table(self, choice: Any) -> Any:
        """What picks the solver: `choice`, else the problem's own, else the model's default."""
        own = {"use": self.solver} if isinstance(self.solver, str) else self.solver or {}
        if not isinstance(choice, str | None) or not isinstance(own, Mapping):
            return choice or own
        default = (
            "gauss-newton" if self.model.differentiable and self.least_squares else "surrogate"
        )
        name = choice or own.get("use", default)
        return {**own, "use": name} if own.get("use", name) == name else name

    def observe(self, rows: Any = None) -> Observations:
        """Measured rows, or else the problem's own data, as the error needs them."""
        if rows is not None:
            return self._ready(gather(rows, self.units))
        if self.own_data:
            return self._ready(self.own_data())
        return NOTHING

    def _ready(self, observations: Observations) -> Observations:
        """Cut to the windows, give the noise, turn into the model's quantity, and screen."""
        values, layout, noise = observations.values, observations.layout, self.noise
        if not len(values):
            return observations
        if self.kept is not None and layout.shape == self.kept.shape:
            values = values[:, self.kept]
            layout = Layout(values.shape[1:])
        measured = replace(observations, values=values, layout=layout, stated=noise is not None)
        with np.errstate(all="ignore"):
            measured = replace(measured, noise=spread_of(noise, values, layout, self.units))
            values, spread = self.model.from_measured(values, measured.noise)
            faults = dict(measured.faults)
            for row in np.flatnonzero(np.isnan(values).any(axis=1)).tolist():
                try:  # given that row alone, a model can say what is wrong with it
                    alone = measured.part(row, row + 1)
                    self.model.from_measured(alone.values, alone.noise)
                except InputError as error:
                    faults.setdefault(row, str(error))
        return screen(replace(measured, values=values, noise=spread, faults=faults))

    def simulate(self, **state: Any) -> Array | dict[str, Any]:
        """What would be measured at this state. Bounds do not apply; the default is the start."""
        values, ranges = self.state_at(state), self.space.ranges
        inside = all(k in ranges and ranges[k][0] <= v <= ranges[k][1] for k, v in values.items())
        # A model is prepared for its ranges, and outside them must be prepared anew.
        problem = self if inside else self.fixed_at(values)
        point = problem.space.points(np.array([[values[name] for name in problem.space.names]]))
        evaluator = Evaluator(problem)
        output = evaluator.evaluate(point).outputs
        if evaluator.layout is None or np.isnan(output[0, 0]):
            raise InputError(f"The simulator failed at this state. {evaluator.last_failure}")
        if requirements := problem.requirements:
            parts = Objective(evaluator, NOTHING, requirements).parts(point, output)
            if broken := violations(requirements, parts[0]):
                raise InputError(f"This state is physically impossible: {broken}.")
        return evaluator.layout.unflatten(problem.model.to_measured(output)[0])

    def state_at(self, state: Mapping[str, Any]) -> dict[str, float]:
        """`state` in the model's units, completed from the starts and the fixed values."""
        return Space(self._fixing(state), self.model.inputs()).given

    def _fixing(self, state: Mapping[str, Any]) -> dict[str, Any]:
        starts = {name: unknown.start for name, unknown in self.space.unknowns.items()}
        values = {**starts, **self.space.given, **match_case(state, self.space.units)}
        return {k: {"value": v, "unit": self.space.units.get(k, "")} for k, v in values.items()}

    def fixed_at(self, state: Mapping[str, Any], model: Any = None) -> "Problem":
        """This problem with nothing free, and perhaps another model."""
        return Problem(
            model or self._blank,
            self._fixing(state),
            axis=self.axis,
            axis_unit=self.axis_unit,
            unit=self.unit,
            windows=self.windows,
            device=self.device,
        )


def error_components(errors: Any) -> list[ErrorComponent]:
    """From one component, name or table, or a list of them."""
    tables = [errors] if isinstance(errors, str | Mapping | ErrorComponent) else errors
    return [build("errors", table, "error") for table in tables or ()]


def _checked_axis(axis: ArrayLike) -> Array:
    values = numbers(axis, "The axis").copy()
    if not np.isfinite(values).all():
        raise InputError("The axis holds NaN or infinity. Remove those points.")
    return values

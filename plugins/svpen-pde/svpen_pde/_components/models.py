"""The forward model `pde` and the error component `pde-residual`, for `svpen solve`."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from pydantic import Field
from simpleeval import InvalidExpression, SimpleEval

from svpen_core import (
    Candidates,
    ErrorComponent,
    Form,
    ForwardModel,
    Input,
    InputError,
    InputFile,
    Settings,
    Setup,
    read_table,
)

from .._data.reading import find
from .._equations.boundary import parse_conditions
from .._equations.terms import LEFT_SIDES, Array, Derivative, Term, admissible, residual
from .integration import InitialValueProblem, integrate

Expression = float | str
_NAMES = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "sqrt", "abs")
_FUNCTIONS = {name: getattr(np, name) for name in _NAMES} | {
    "min": np.minimum,
    "max": np.maximum,
    "step": lambda value: np.heaviside(value, 0.5),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.float_power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


@cache
def _parsed(expression: Expression) -> tuple[ast.AST, set[str]]:
    """An expression's tree, and the variables in it."""
    try:
        tree = ast.parse(str(expression).strip().replace("^", "**"), mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError(f"{expression!r} is not an expression such as 2 * sin(pi * x).") from None
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called}
    return tree, names - {"pi"}


def _evaluate(expression: Expression, **names: Any) -> Array:
    evaluator = SimpleEval(_OPERATORS, _FUNCTIONS, names | {"pi": np.pi})
    try:
        return np.asarray(evaluator.eval(str(expression), _parsed(expression)[0]), dtype=float)
    except (InvalidExpression, TypeError, ValueError) as error:
        raise InputError(
            f"{expression!r} cannot be evaluated: {error}. Use numbers, + - * / ^, "
            f"{', '.join(names)}, pi and the functions {', '.join(_FUNCTIONS)}."
        ) from None


class _Stated(Settings):
    """An equation whose parts are expressions. Any unknown name in them is a parameter."""

    lhs: Literal["u_t", "u_tt"] = "u_t"
    """The left side."""
    coefficients: dict[str, Expression] = Field(min_length=1)
    """Each term on the right with its coefficient, such as { u_xx = "D", u = -0.1 }."""
    source: Expression = 0.0
    """Added to the right side: an expression in x and t."""

    @cached_property
    def _terms(self) -> tuple[Term, ...]:
        return tuple(map(Term.parse, self.coefficients))

    def _values(self, state: Mapping[str, Any]) -> list[Array]:
        return [_evaluate(value, **state) for value in self.coefficients.values()]


class Pde(_Stated, ForwardModel):
    """Integrates lhs = sum of coefficient * term + source, and returns u at given points.

    Coefficients, source, start and boundary values are numbers or expressions. Every name in
    them other than x, t and pi is a parameter.
    """

    domain: tuple[float, float]
    """The left and the right end."""
    initial: Expression = 0.0
    """u at the start: an expression in x."""
    initial_rate: Expression = 0.0
    """u_t at the start, if the left side is u_tt."""
    start: float = 0.0
    """The time of the initial state."""
    left: dict[str, Expression] = {}
    """Conditions at the left end, such as { u = 0 } or { u_x = "q * sin(t)" }."""
    right: dict[str, Expression] = {}
    """Conditions at the right end."""
    points: InputFile | None = None
    """A table whose columns x and t say where u is wanted, such as the data file."""
    x: list[float] = []
    """Without `points`: one position, or one for each time."""
    t: list[float] = []
    """Without `points`: the times. By default, the data's axis."""
    tolerance: float = Field(default=1e-3, ge=1e-8, le=0.1)
    """The mesh is refined until u changes by less than this share of its range."""

    def inputs(self) -> dict[str, Input]:
        expressions = [*self.coefficients.values(), self.source, self.initial, self.initial_rate]
        expressions += [*self.left.values(), *self.right.values()]
        names = set().union(*(_parsed(expression)[1] for expression in expressions))
        return {name: Input() for name in sorted(names - {"x", "t"})}

    def prepare(self, setup: Setup) -> None:
        x, t = np.array(self.x), np.array(self.t or ([] if setup.axis is None else setup.axis))
        if self.points is not None:
            table = read_table(self.points)
            x, t = (table.column(r if (at := find(table, r, None)) is None else at) for r in "xt")
        if not len(t) or len(x) not in (1, len(t)):
            raise InputError("The model pde needs `points`, or `t` with one `x` or one for each t.")
        if setup.axis is not None and not np.array_equal(setup.axis, t):
            raise InputError(
                "The data's times are not the model's points. Set model.points to the data file."
            )
        low, high = self.domain
        slack = 1e-3 * (high - low)
        if not low < high or x.min() < low - slack or x.max() > high + slack:
            raise InputError(f"The domain {low:g} to {high:g} must rise and hold every x.")
        if t.min() < self.start or t.max() == self.start:
            raise InputError(f"The times must come after the start, {self.start:g}.")
        if not admissible(LEFT_SIDES[self.lhs], self._terms):
            raise InputError(f"No coefficients make these terms well posed beside {self.lhs}.")
        self._points = np.broadcast_arrays(x, t)

    def simulate(self, **state: float) -> Array:
        def function(expression: Expression) -> Callable[[Array, Array], Array]:
            return lambda x, t: _evaluate(expression, **state, x=x, t=t) + 0 * x * t

        keys = parse_conditions(dict.fromkeys(self.left, 0), dict.fromkeys(self.right, 0))
        given = [*self.left.values(), *self.right.values()]
        problem = InitialValueProblem(
            self._terms,
            np.array(self._values(state)),
            [function(e) for e in (self.initial, self.initial_rate)[: LEFT_SIDES[self.lhs]]],
            function(self.source),
            dict(zip(keys, map(function, given), strict=True)),
            self.domain,
            self.start,
        )
        return integrate(problem, self._points[0], self._points[1], self.tolerance)


class PdeResidual(_Stated, ErrorComponent):
    """The sum of squares of lhs - terms - source over a simulator's output field.

    The output has one row for each time and one column for each position. Derivatives are
    finite differences, and two points at each edge are left out.
    """

    x: list[float] = Field(min_length=5)
    """The positions of the field's columns."""
    t: list[float] = Field(min_length=5)
    """The times of its rows."""
    output: str | None = None
    """The name of the output that holds the field, if the model has several."""

    def form(self) -> Form:
        return "squares"

    def terms(self, candidates: Candidates) -> Array:
        values = candidates.named(self.output) if self.output else candidates.outputs
        if values.shape[1] != len(self.t) * len(self.x):
            raise InputError(
                f"pde-residual: the output has {values.shape[1]} values, "
                f"not {len(self.t)} times by {len(self.x)} positions."
            )

        @cache
        def derivative(wanted: Derivative) -> Array:
            dx, dt = wanted
            if dt:
                return np.gradient(derivative((dx, dt - 1)), self.t, axis=1, edge_order=2)
            if dx:
                return np.gradient(derivative((dx - 1, 0)), self.x, axis=2, edge_order=2)
            return values.reshape(-1, len(self.t), len(self.x))

        state = {name: value[:, None, None] for name, value in candidates.state.items()}
        source = _evaluate(self.source, **state, x=np.array(self.x), t=np.array(self.t)[:, None])
        rest = residual(LEFT_SIDES[self.lhs], self._terms, self._values(state), derivative) - source
        return np.asarray(rest[:, 2:-2, 2:-2].reshape(len(values), -1))

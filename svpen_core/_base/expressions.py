"""Arithmetic that users write as text. simpleeval runs it, with nothing but NumPy's functions.

Every function also takes complex numbers, so that a complex step gives exact derivatives.
"""

import ast
import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from scipy.special import erf, erfc

from .exceptions import InputError, unknown_name

MAX_LENGTH = 1000
CONSTANTS = {"pi": math.pi, "e": math.e}
_OF_NUMPY = "sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh arcsin arccos arctan"
FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _OF_NUMPY.split()}
FUNCTIONS |= {"ln": np.log, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan}
FUNCTIONS |= {"erf": erf, "erfc": erfc, "min": np.minimum, "max": np.maximum}
FUNCTIONS |= {"abs": lambda x: np.where(np.real(x) < 0, -x, x)}
_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: lambda a, b: np.real(a) < np.real(b),
    ast.LtE: lambda a, b: np.real(a) <= np.real(b),
    ast.Gt: lambda a, b: np.real(a) > np.real(b),
    ast.GtE: lambda a, b: np.real(a) >= np.real(b),
}
_SYNTAX = (ast.Name, ast.Load, ast.BinOp, ast.UnaryOp, ast.IfExp, *_OPERATORS)


def symbols_in(text: str) -> list[str]:
    """The names that an expression reads, constants included."""
    nodes = list(ast.walk(_parsed(text)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return list(dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and n not in called))


def evaluate(text: str, values: Mapping[str, Any]) -> Any:
    """The value, for numbers or arrays by symbol. It is NaN or infinite where it has none."""
    from simpleeval import SimpleEval

    engine = SimpleEval(_OPERATORS, FUNCTIONS, CONSTANTS | dict(values))

    def choice(node: ast.IfExp) -> Any:  # for each element of an array
        return np.where(*(engine.eval(text, part) for part in (node.test, node.body, node.orelse)))

    engine.nodes[ast.IfExp] = choice
    with np.errstate(all="ignore"):
        return engine.eval(text, _parsed(text))


@cache
def _parsed(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise InputError(f"an expression has at most {MAX_LENGTH} characters. Split it.")
    try:
        # Nobody means Python's exclusive or.
        tree = ast.parse(" ".join(text.replace("^", "**").split()), mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError(
            f"'{text}' is not an expression. Write it like \"2 * a + sqrt(b)\", with no units."
        ) from None
    tests = [node.test for node in ast.walk(tree) if isinstance(node, ast.IfExp)]
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=int() | float() as number):
                node.value = float(str(+number))  # whole numbers would overflow
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                if name not in FUNCTIONS:
                    raise unknown_name("function", name, FUNCTIONS)
                if len(arguments) != (count := getattr(FUNCTIONS[name], "nin", 1)):
                    raise InputError(f"{name} takes {'two values' if count > 1 else 'one value'}.")
            case ast.Compare(ops=[_]) if node in tests:
                pass
            case ast.Attribute():
                raise InputError(
                    f"'{ast.unparse(node)}' has a dot. Write a function as exp(a). To tie data "
                    "sets to each other, tie each to a shared parameter."
                )
            case _ if not isinstance(node, _SYNTAX):
                raise InputError(
                    f"'{text}' may hold only numbers, parameters, + - * / **, functions and "
                    'choices such as "a if a < b else 0".'
                )
    return tree

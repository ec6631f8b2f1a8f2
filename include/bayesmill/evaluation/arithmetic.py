"""Evaluates arithmetic from its syntax tree, in floating point, so that it runs no code and takes bounded time."""

import ast
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

MAX_EXPRESSION_CHARACTERS = 10_000
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "round": lambda value, digits=0: round(value, int(digits)),
}
_OPERATOR_TRANSLATIONS = str.maketrans({"×": "*", "·": "*", "÷": "/", "−": "-", "^": "**", "\n": " "})


def evaluate_expression(expression: str) -> float:
    """Raise `ValueError` unless `expression` is arithmetic with a finite value. The message is sent to models.

    >>> evaluate_expression("0.25 × 2 / (1 + 1)^2")
    0.125
    """
    if len(expression) > MAX_EXPRESSION_CHARACTERS:
        raise ValueError(f"The expression is longer than {MAX_EXPRESSION_CHARACTERS:,} characters.")
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(expression.translate(_OPERATOR_TRANSLATIONS).strip(), mode="eval")
        value = _evaluate_node(tree.body)
    except SyntaxError as error:
        raise ValueError(f"Not an arithmetic expression: {error.msg}.") from None
    except RecursionError, MemoryError:
        raise ValueError("The expression is too long or too deeply nested. Split it.") from None
    except (ArithmeticError, TypeError) as error:
        raise ValueError(f"Cannot calculate that: {error}.") from None
    if not math.isfinite(value):
        raise ValueError("The result is too large.")
    return value


def _evaluate_node(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return float(number)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate_node(left), _evaluate_node(right))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate_node(operand))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(_evaluate_node, arguments))
    raise ValueError(f"Use only numbers, + - * / ** and brackets, and the functions {', '.join(_FUNCTIONS)}.")

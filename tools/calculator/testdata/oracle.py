"""Answers each line, an expression, with what Python makes of it: a value, or "error"."""

import ast
import decimal
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

TOO_BIG = 10**4300
decimal.getcontext().prec = 120


def power(x: Any, y: Any) -> Any:
    if isinstance(x, int) and isinstance(y, int) and y > 0 and abs(x) > 1:
        if y * (x.bit_length() - 1) > TOO_BIG.bit_length():
            raise OverflowError
        return x**y
    result = x**y
    if not isinstance(result, float) or not result or not all(map(math.isfinite, (x, y))) or not x:
        return result
    # Once in a thousand or so, C's pow gives the farther of the two floats around the true value,
    # and each C library does so at other places.
    nearest = float(decimal.Decimal(float(x)) ** decimal.Decimal(float(y)))
    if nearest != result and math.nextafter(result, nearest) == nearest:
        print("pow is one off:", x, y, file=sys.stderr)
        return nearest
    return result


OPERATIONS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    "abs": abs,
    "round": round,
    "min": min,
    "max": max,
}


def evaluate(node: ast.expr) -> Any:
    """Is eval, with the calculator's refusal of complex and huge numbers at every step."""
    match node:
        case ast.BinOp(left, op, right):
            value = OPERATIONS[type(op)](evaluate(left), evaluate(right))
        case ast.UnaryOp(sign, operand):
            value = OPERATIONS[type(sign)](evaluate(operand))
        case ast.Call(ast.Name(name), arguments):
            value = OPERATIONS[name](*map(evaluate, arguments))
        case _:
            value = ast.literal_eval(node)
    if isinstance(value, complex) or (isinstance(value, int) and abs(value) >= TOO_BIG):
        raise OverflowError
    return value


def show(value: float) -> str:
    text = str(value) if isinstance(value, int) else f"{value:.6f}".rstrip("0").rstrip(".")
    return "0" if text == "-0" else text


for line in sys.stdin:
    try:
        print(show(evaluate(ast.parse(line, mode="eval").body)), flush=True)
    except (ArithmeticError, SyntaxError, TypeError, ValueError):
        print("error", flush=True)

"""Judges each line: a value or "error", a space, and the expression that is said to give it."""

import ast
import decimal
import math
import operator
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any

TOO_BIG = 10**4300
RATIO_BITS = 15_000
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


def bits(ratio: Fraction) -> int:
    return max(ratio.numerator.bit_length(), ratio.denominator.bit_length())


def true_value(node: ast.expr, line: str) -> Fraction | None:
    """Is what a float stands for, where the calculator knows that."""
    value = evaluate(node)
    if isinstance(value, int):
        return Fraction(value)
    match node:
        case ast.Constant():
            return Fraction(line[node.col_offset : node.end_col_offset])
        case ast.UnaryOp(sign, operand):
            return true_result(OPERATIONS[type(sign)], true_value(operand, line))
        case ast.Call(ast.Name("abs"), [operand]):
            return true_result(abs, true_value(operand, line))
        case ast.Call(ast.Name("min" | "max" as name), arguments):
            return true_value(OPERATIONS[name](arguments, key=evaluate), line)
        case ast.BinOp(left, op, right) if not isinstance(op, ast.FloorDiv):
            operation = true_power if isinstance(op, ast.Pow) else OPERATIONS[type(op)]
            return true_result(operation, true_value(left, line), true_value(right, line))
    return None


def true_power(x: Fraction, y: Fraction) -> Fraction | None:
    return x ** int(y) if y.denominator == 1 and abs(y) * bits(x) <= RATIO_BITS else None


def true_result(operation: Callable[..., Any], *operands: Fraction | None) -> Fraction | None:
    try:
        result = None if None in operands else operation(*operands)
    except ZeroDivisionError:
        return None
    return result if result is not None and bits(result) <= RATIO_BITS else None


def is_right(printed: str, node: ast.expr, line: str) -> bool:
    value = evaluate(node)
    if isinstance(value, int):
        return printed == str(value)
    if 1e-4 <= abs(value) < 1e9:
        return printed == f"{value:.6f}".rstrip("0").rstrip(".")
    truth = true_value(node, line)
    if printed == "error" or (truth is None and not abs(value) < 1e-4):
        return printed != "error" and repr(float(printed)) == repr(value)
    truth = Fraction(value) if truth is None else truth
    slack = Fraction("5e-7") if abs(truth) >= 1e-4 else abs(truth) * Fraction("5.1e-6")
    return abs(Fraction(decimal.Decimal(printed)) - truth) <= slack


for pair in sys.stdin:
    printed, line = pair.split(" ", 1)
    try:
        right = is_right(printed, ast.parse(line, mode="eval").body, line)
    except (ArithmeticError, SyntaxError, TypeError, ValueError):
        right = printed == "error"
    print("right" if right else "wrong", flush=True)

"""Reads cells as lines of JSON, and writes the literals that their local.send calls begin with."""

import ast
import json
import sys
import warnings
from collections.abc import Iterator


def start(node: ast.expr) -> tuple[str, bool] | None:
    """Returns the text that an expression is written with first, and whether that is all of it."""
    match node:
        case ast.Constant(value=str(text)):
            return text, True
        case ast.JoinedStr(values=values):
            text = ""
            for value in values:
                if not isinstance(value, ast.Constant):
                    return text, False
                text += str(value.value)
            return text, True
        case ast.BinOp(left=first) | ast.Call(func=first) | ast.Attribute(value=first):
            found = start(first)
            return (found[0], False) if found else None
    return None


def literals(node: ast.AST) -> Iterator[dict[str, object]]:
    match node:
        case ast.JoinedStr():
            return
        case ast.Call(func=ast.Attribute(value=ast.Name(id="local"), attr="send")):
            given = node.args + [k.value for k in node.keywords[:1] if k.arg == "text"]
            if given and (found := start(given[0])):
                yield {"Text": found[0], "Whole": found[1]}
    for child in ast.iter_child_nodes(node):
        yield from literals(child)


warnings.simplefilter("ignore")
for line in sys.stdin:
    try:
        print(json.dumps(list(literals(ast.parse(json.loads(line))))), flush=True)
    except SyntaxError:
        print("null", flush=True)

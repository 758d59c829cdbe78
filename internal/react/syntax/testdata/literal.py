"""Answers each line, a JSON string that holds a literal, with that literal's value as JSON."""

import ast
import json
import sys


def plain(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    assert isinstance(value, set)
    return sorted(value)


for line in sys.stdin:
    try:
        value = ast.literal_eval(json.loads(line))
    except (SyntaxError, ValueError):
        value = json.loads(line)
    print(json.dumps(value, default=plain, ensure_ascii=False, separators=(",", ":")), flush=True)

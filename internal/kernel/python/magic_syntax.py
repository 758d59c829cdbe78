"""Turns IPython's `!command`, `%magic` and `%%magic` into calls on magics.py, line for line."""

import ast
import re
from contextlib import suppress

from . import lexer

MAGIC = "__magic__"  # the builtin that the calls go to

_LINE = r"""(?x)
    (?P<indent> [ \t]* )
    (?P<target> [\w.]+ (?: [ ]*,[ ]* [\w.]+ )* [ ]*=[ ]* )?
    (?: (?P<magic> !(?!=) | %%?[A-Za-z_]\w* ) | (?= pip3?[ ]+install[ ] ) )
    (?P<rest> (?: \\\n | . )* ) \n?
"""
_COMMANDS = ("%pip", "%ls", "%cat", "%mkdir", "%cp", "%mv", "%rm")
_NEEDLESS = ("%matplotlib", "%config", "%load_ext", "%reload_ext", "%autoreload")
_KNOWN = "!command, %time, %timeit, %cd, %pwd, %pip, %%time, %%timeit, %%bash and %%writefile"


def translate(text: str, filename: str) -> str:
    """Raises SyntaxError for a magic that it does not know, so that no part of the cell runs."""
    python, start = [], 0
    while start < len(text):
        line = re.compile(_LINE).match(text, start)
        if not line:
            end = lexer.statement_end(text, start)
            python.append(text[start:end])
            start = end
            continue

        magic, rest = line["magic"] or "!", line["rest"].replace("\\\n", " ").strip()
        end = line.end()
        if magic.startswith("%%") and magic != "%%time":
            call, end = _cell_magic(magic, rest, text[end:]), len(text)
        else:
            call = _line_magic(magic, rest, assigned=bool(line["target"]))
        if not call:
            where = (filename, text.count("\n", 0, start) + 1, len(line["indent"]) + 1, line[0])
            raise SyntaxError(f"there is no {magic} here. Write Python, or use {_KNOWN}", where)
        python += line["indent"], line["target"] or "", call, "\n" * text.count("\n", start, end)
        start = end
    return "".join(python)


def _line_magic(magic: str, rest: str, assigned: bool) -> str | None:
    if magic in _COMMANDS:
        magic, rest = "!", f"{magic[1:]} {rest}"
    match magic:
        case "!":
            return f"{MAGIC}.shell({rest!r}, capture={assigned})"
        case "%time":
            return _timed(rest)
        case "%%time":
            return f"{MAGIC}.time_cell()"
        case "%timeit" | "%cd":
            return f"{MAGIC}.{magic[1:]}({rest!r})"
        case "%pwd":
            return f"{MAGIC}.pwd()"
    return "None" if magic in _NEEDLESS else None


def _cell_magic(magic: str, rest: str, body: str) -> str | None:
    match magic:
        case "%%bash" | "%%sh":
            return f"{MAGIC}.script({body!r})"
        case "%%writefile" | "%%file":
            return f"{MAGIC}.writefile({rest!r}, {body!r})"
        case "%%timeit":
            return f"{MAGIC}.timeit({rest!r}, {body!r})"
    return None


def _timed(code: str) -> str:
    """Leaves the code in the cell where it can, so that it may await, and has a value."""
    with suppress(SyntaxError):
        value = ast.unparse(ast.parse(code, mode="eval"))
        return f"{MAGIC}.timed({MAGIC}.timer(), ({value}))"
    with suppress(SyntaxError):
        ast.parse(block := f"with {MAGIC}.timer(): {code}")
        return block
    return f"with {MAGIC}.timer(): exec({code!r})"  # A loop cannot follow a colon.

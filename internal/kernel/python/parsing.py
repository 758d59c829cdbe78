"""Finds the Python in what a model wrote: in a fence, after prompts, indented or escaped.

Code that parses is taken as it is. Other code loses one wrapping at a time, until it does parse.
Every line keeps its number, so a traceback points at what the model wrote.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress

from . import tracebacks

_FENCE = r"\s*(?:```+|~~~+)\s*([\w+-]*)[^`]*"
_PYTHON_TAGS = ("python", "python3", "py", "ipython", "pycon", "tool_code")
_ESCAPES = {"n": "\n", "r": "", "t": "\t", '"': '"', "\\": "\\"}
_ESCAPED = "The cell's line breaks came as a backslash and an n. Send real line breaks."


def parse(source: str, filename: str, notes: list[str]) -> tuple[ast.Module, str]:
    """Returns the cell's tree and the Python that it came from, and notes what it left out."""
    with suppress(SyntaxError):
        tree = ast.parse(source, filename)
        if not tree.body and _is_escaped(source):
            notes.append(f"{_ESCAPED} As it is, the whole cell is one comment.")
        return tree, source

    for text in _readings(re.sub(r"\r\n?", "\n", source), notes):
        tracebacks.remember(filename, text)
        try:
            python = _translate_magics(text, filename)
            return ast.parse(python, filename), python
        except SyntaxError as error:
            failure = error
    raise failure


def _readings(text: str, notes: list[str]) -> Iterator[str]:
    yield text
    for step in (_unescape, _unfence, _dedent, _unprompt):
        if (bare := step(text, notes)) != text:
            text = bare
            yield text


def _is_escaped(text: str) -> bool:
    return "\\n" in text and "\n" not in text.strip()


def _unescape(text: str, notes: list[str]) -> str:
    if not _is_escaped(text):
        return text
    breaks_only = re.sub(rf"{_STRING}|\\([nrt])", lambda m: _ESCAPES.get(m[1], m[0]), text)
    if breaks_only == text:
        return text
    notes.append(_ESCAPED)
    # Either the whole cell was escaped once too often, strings and all, or only its line breaks.
    whole = re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[0]), text)
    with suppress(SyntaxError):
        ast.parse(_translate_magics(whole, ""))
        return whole
    return breaks_only


def _unfence(text: str, notes: list[str]) -> str:
    if inline := re.fullmatch(r"\s*`+(?:python )?([^`\n]+)`+\s*", text):
        return inline[1]
    # A fence at the very end says nothing, whether or not one opened it.
    text = re.sub(r"```+\s*\Z", "", text)
    tagged: list[tuple[str, str | None]] = []  # each line, and the tag of the block that it is in
    tag = None
    for line, in_string in _lines(text):
        if not in_string and (fence := re.fullmatch(_FENCE, line)):
            tag = fence[1].lower() if tag is None else None
            line = ""
        tagged.append((line, tag))

    tags = {tag for _, tag in tagged}
    wanted = tags.intersection(_PYTHON_TAGS) or tags & {""}
    if not wanted:
        return text
    if any(line.strip() and tag not in wanted for line, tag in tagged):
        notes.append("Only the fenced Python was taken as code. Send bare code, with no fence.")
    return "\n".join(line if tag in wanted else "" for line, tag in tagged)


def _dedent(text: str, _: list[str]) -> str:
    lines = list(_lines(text))
    code = [line for line, in_string in lines if not in_string and line.strip()[:1] not in "#"]
    margin = code[0].removesuffix(code[0].lstrip()) if code else ""
    if not all(line.startswith(margin) for line in code):
        return text
    return "\n".join(line if in_string else line.removeprefix(margin) for line, in_string in lines)


def _unprompt(text: str, notes: list[str]) -> str:
    if not text.lstrip().startswith(">>>"):
        return text
    kept = []
    dropped = False
    for line, in_string in _lines(text):
        if prompt := re.match(r"\.\.\.( |$)" if in_string else r"(>>>|\.\.\.)( |$)", line):
            line = line[prompt.end() :]
        elif line.strip() and not in_string:
            line = ""
            dropped = True
        kept.append(line)
    if dropped:
        notes.append("Only the lines after >>> and ... were taken as code. Send bare code.")
    return "\n".join(kept)


MAGIC = "__magic__"  # the builtin that the calls go to

_MAGIC_LINE = r"""(?x)
    (?P<indent> [ \t]* )
    (?P<target> [\w.]+ (?: [ ]*,[ ]* [\w.]+ )* [ ]*=[ ]* )?
    (?: (?P<magic> !(?!=) | %%?[A-Za-z_]\w* ) | (?= pip3?[ ]+install[ ] ) )
    (?P<rest> (?: \\\n | . )* ) \n?
"""
_COMMANDS = ("%pip", "%ls", "%cat", "%mkdir", "%cp", "%mv", "%rm")
_NEEDLESS = ("%matplotlib", "%config", "%load_ext", "%reload_ext", "%autoreload")
_KNOWN = "!command, %time, %timeit, %cd, %pwd, %pip, %%time, %%timeit, %%bash and %%writefile"


def _translate_magics(text: str, filename: str) -> str:
    """Turns `!command`, `%magic` and `%%magic` into calls on magics.py, line for line.

    An unknown magic raises SyntaxError, so that no part of the cell runs.
    """
    python = []
    start = 0
    while start < len(text):
        line = re.compile(_MAGIC_LINE).match(text, start)
        if not line:
            end = _statement_end(text, start)
            python.append(text[start:end])
            start = end
            continue

        magic = line["magic"] or "!"
        rest = line["rest"].replace("\\\n", " ").strip()
        end = line.end()
        if magic.startswith("%%") and magic != "%%time":
            call = _cell_magic(magic, rest, text[end:])
            end = len(text)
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
        rest = f"{magic[1:]} {rest}"
        magic = "!"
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
        block = f"with {MAGIC}.timer(): {code}"
        ast.parse(block)
        return block
    return f"with {MAGIC}.timer(): exec({code!r})"  # A loop cannot follow a colon.


_STRING = (
    r'"""(?:\\.|[^\\])*?"""'
    r"|'''(?:\\.|[^\\])*?'''"
    r'|"(?:\\.|[^\\"\n])*"'
    r"|'(?:\\.|[^\\'\n])*'"
)
_TOKEN = rf"(?s)#[^\n]*|{_STRING}|\\\n|[][(){{}}\n]"


def _statement_end(text: str, start: int) -> int:
    """Returns where the logical line that begins at start ends, after its newline."""
    depth = 0
    for token in re.compile(_TOKEN).finditer(text, start):
        if token[0] == "\n" and depth <= 0:
            return token.end()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return len(text)


def _lines(text: str) -> Iterator[tuple[str, bool]]:
    """Yields each line, and whether it begins inside a string."""
    tokens = re.finditer(_TOKEN, text)
    outside = {0, *(token.end() for token in tokens if token[0].endswith("\n"))}
    start = 0
    for line in text.split("\n"):
        yield line, start not in outside
        start += len(line) + 1

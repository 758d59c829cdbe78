"""Finds the Python in what a model wrote: in a fence, after prompts, indented or escaped.

Code that parses is taken as it is. Other code loses one wrapping at a time, until it does parse.
Every line keeps its number, so a traceback points at what the model wrote.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress

from . import lexer, magic_syntax, tracebacks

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
            python = magic_syntax.translate(text, filename)
            return ast.parse(python, filename), python
        except SyntaxError as error:
            failure = error
    raise failure


def _readings(text: str, notes: list[str]) -> Iterator[str]:
    yield text
    for step in (_unescape, _unfence, _dedent, _unprompt):
        if (bare := step(text, notes)) != text:
            yield (text := bare)


def _is_escaped(text: str) -> bool:
    return "\\n" in text and "\n" not in text.strip()


def _unescape(text: str, notes: list[str]) -> str:
    if not _is_escaped(text):
        return text
    breaks_only = re.sub(rf"{lexer.STRING}|\\([nrt])", lambda m: _ESCAPES.get(m[1], m[0]), text)
    if breaks_only == text:
        return text
    notes.append(_ESCAPED)
    # Either the whole cell was escaped once too often, strings and all, or only its line breaks.
    whole = re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[0]), text)
    with suppress(SyntaxError):
        ast.parse(magic_syntax.translate(whole, ""))
        return whole
    return breaks_only


def _unfence(text: str, notes: list[str]) -> str:
    if inline := re.fullmatch(r"\s*`+(?:python )?([^`\n]+)`+\s*", text):
        return inline[1]
    # A fence at the very end says nothing, whether or not one opened it.
    text = re.sub(r"```+\s*\Z", "", text)
    tagged: list[tuple[str, str | None]] = []  # each line, and the tag of the block that it is in
    tag = None
    for line, in_string in lexer.lines(text):
        if not in_string and (fence := re.fullmatch(_FENCE, line)):
            tag, line = fence[1].lower() if tag is None else None, ""
        tagged.append((line, tag))

    tags = {tag for _, tag in tagged}
    wanted = tags.intersection(_PYTHON_TAGS) or tags & {""}
    if not wanted:
        return text
    if any(line.strip() and tag not in wanted for line, tag in tagged):
        notes.append("Only the fenced Python was taken as code. Send bare code, with no fence.")
    return "\n".join(line if tag in wanted else "" for line, tag in tagged)


def _dedent(text: str, _: list[str]) -> str:
    lines = list(lexer.lines(text))
    code = [line for line, in_string in lines if not in_string and line.strip()[:1] not in "#"]
    margin = code[0].removesuffix(code[0].lstrip()) if code else ""
    if not all(line.startswith(margin) for line in code):
        return text
    return "\n".join(line if in_string else line.removeprefix(margin) for line, in_string in lines)


def _unprompt(text: str, notes: list[str]) -> str:
    if not text.lstrip().startswith(">>>"):
        return text
    kept, dropped = [], False
    for line, in_string in lexer.lines(text):
        if prompt := re.match(r"\.\.\.( |$)" if in_string else r"(>>>|\.\.\.)( |$)", line):
            line = line[prompt.end() :]
        elif line.strip() and not in_string:
            line, dropped = "", True
        kept.append(line)
    if dropped:
        notes.append("Only the lines after >>> and ... were taken as code. Send bare code.")
    return "\n".join(kept)

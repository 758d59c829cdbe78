"""Finds the strings and brackets in text that is only nearly Python, where tokenize gives up."""

import re
from collections.abc import Iterator

STRING = (
    r'"""(?:\\.|[^\\])*?"""'
    r"|'''(?:\\.|[^\\])*?'''"
    r'|"(?:\\.|[^\\"\n])*"'
    r"|'(?:\\.|[^\\'\n])*'"
)
_TOKEN = rf"(?s)#[^\n]*|{STRING}|\\\n|[][(){{}}\n]"


def statement_end(text: str, start: int) -> int:
    """Returns where the logical line that begins at start ends, after its newline."""
    depth = 0
    for token in re.compile(_TOKEN).finditer(text, start):
        if token[0] == "\n" and depth <= 0:
            return token.end()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return len(text)


def lines(text: str) -> Iterator[tuple[str, bool]]:
    """Yields each line, and whether it begins inside a string."""
    tokens = re.finditer(_TOKEN, text)
    outside = {0, *(token.end() for token in tokens if token[0].endswith("\n"))}
    start = 0
    for line in text.split("\n"):
        yield line, start not in outside
        start += len(line) + 1

"""Finds lines in many files, for `workspace.search`."""

import os
import re
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby, islice, zip_longest
from typing import NamedTuple

from . import api, limits
from .results import Result, counted, fitting, printable
from .text_files import NotText, TextFile, read_lines

_NEVER_SOURCE = {".git", ".hg", ".svn", "__pycache__", "node_modules"}
_BLOCK_CHARS = 4 << 20
_GLOB_PIECE = r"\*\*/?|\{[^}]+\}|\[[^]]+\]|."
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class _Match(NamedTuple):
    path: str
    line: int
    text: str


class Match(_Match, api.Savable):
    def __repr__(self) -> str:
        return f"{printable(self.path)}:{self.line}: {printable(self.text)}"


class Matches(Result, list[Match]):
    """The matching lines. Unless it is `complete`, there may be more."""

    complete = True
    __hash__ = object.__hash__  # type: ignore[assignment]  # for asyncio.gather


class Search:
    def __init__(self, pattern: str | re.Pattern[str], literal: bool, ignore_case: bool) -> None:
        source = pattern if isinstance(pattern, str) else pattern.pattern
        flags = getattr(pattern, "flags", 0) | re.MULTILINE | (re.IGNORECASE if ignore_case else 0)
        try:
            self._pattern = re.compile(re.escape(source) if literal else source, flags)
        except re.error as error:
            raise ValueError(
                f"workspace.search: the pattern is no regular expression ({error}):"
                " for plain text, give literal=True"
            ) from None
        self._needed = _longest_literal(self._pattern)
        self._may_be_text = not literal and re.search(r"[][()*+?$^|]", source)
        has_newline = "\n" in source or (not literal and r"\n" in source.replace(r"\\", ""))
        self._spans_lines = has_newline or self._pattern.flags & re.DOTALL
        self._searched = 0
        self._unread: list[str] = []

    def run(self, path: str, glob: str | None, context: int, limit: int, root: str) -> Matches:
        if limit < 1 or context < 0:
            raise ValueError("workspace.search: limit must be 1 or more, and context 0 or more")
        os.stat(path)  # A mistaken path must not look like one with no matches.
        files = self._files(path, root) if os.path.isdir(path) else iter([path])
        if glob:
            files = filter(_glob(glob).search, files)
        hits = list(islice(chain.from_iterable(map(self._in_file, files)), limit + 1))
        matches = Matches(hits[:limit])
        matches.complete = len(hits) <= limit and not self._unread

        rows = fitting(self._rows(matches, context))
        status = f"{counted(len(matches), 'match')} in {counted(self._searched, 'text file')}"
        if len(rows) < len(matches):
            status += f". Only the first {len(rows)} fit here: narrow the search, or use the list"
        if not matches and self._may_be_text:
            status += ". The pattern is a regular expression, unless literal=True"
        gaps = []
        if len(hits) > limit:
            gaps.append(f"stopped at limit={limit}, and there are more")
        if self._unread:
            names = ", ".join(map(printable, self._unread[:3]))
            gaps.append(f"could not read {counted(len(self._unread), 'path')}, such as {names}")
        warning = f"workspace.search {'; it '.join(gaps)}" if gaps else ""
        view = "\n".join([*rows, f"[{'. '.join(filter(None, [status, warning]))}]"])
        return matches.viewed_as(view, warning and f"{warning}.")

    def _files(self, folder: str, root: str, asks_git: bool = True) -> Iterator[str]:
        """Yields the files that are not ignored. A folder that is ignored whole was asked for."""
        prefix = "" if os.path.normpath(folder) == "." else os.path.join(folder, "")
        try:
            names = set(os.listdir(folder))
        except OSError:
            self._unread.append(folder)
            return
        if asks_git or ".git" in names or ".gitignore" in names:
            names = _listed_by_git(folder, root, ".gitignore" in names) or names
        for name in sorted(names):
            path = prefix + name.removesuffix("/")
            with suppress(OSError):  # Git lists a file that has been deleted.
                mode = os.lstat(path).st_mode
                if stat.S_ISREG(mode):
                    yield path
                elif stat.S_ISDIR(mode) and _may_be_source(path):
                    yield from self._files(path, root, asks_git=False)

    def _in_file(self, path: str) -> Iterator[Match]:
        self._searched += 1
        try:
            with TextFile(path) as file:
                first = 1
                previous = ""
                for block in _whole_lines(file):
                    first += previous.count("\n")
                    if self._may_match(block):
                        yield from self._in_block(path, block, first)
                    previous = block
        except NotText:
            self._searched -= 1
        except (OSError, UnicodeError):
            self._unread.append(path)

    def _may_match(self, block: str) -> bool:
        """To look for plain text is ten times quicker than to try most patterns."""
        if not self._pattern.flags & re.IGNORECASE:
            return self._needed in block
        is_simple = block.isascii() and self._needed.isascii()
        return not is_simple or self._needed.lower() in block.lower()

    def _in_block(self, path: str, block: str, line: int) -> Iterator[Match]:
        position = 0  # where that line begins
        while found := self._pattern.search(block, position):
            line += block.count("\n", position, found.start())
            start = block.rfind("\n", 0, found.start()) + 1
            if start == len(block):
                return
            end = block.index("\n", start)
            text = block[start:end]
            if found.end() <= end or self._spans_lines or self._pattern.search(text):
                yield Match(path, line, text)
            line += 1
            position = end + 1

    def _rows(self, matches: list[Match], context: int) -> Iterator[str]:
        """Yields the text that shows each match, with the lines around it that no other shows."""
        for path, group in groupby(matches, lambda match: match.path):
            name = printable(path)
            in_file = list(group)
            shown = 0
            for match, following in zip_longest(in_file, in_file[1:]):
                found = self._pattern.search(match.text)
                text = printable(match.text, found.start() if found else 0)
                rows = {match.line: f"{name}:{match.line}: {text}"}
                if context:
                    first = max(match.line - context, shown + 1)
                    shown = min(
                        match.line + context, following.line - 1 if following else sys.maxsize
                    )
                    around = read_lines(path, None, first, shown)[0].removesuffix("\n").split("\n")
                    for number, line in enumerate(around, first):
                        rows.setdefault(number, f"{name}-{number}- {printable(line)}")
                yield "\n".join(rows[number] for number in sorted(rows))


def _longest_literal(pattern: re.Pattern[str]) -> str:
    """Returns a text that every match has in it, which may be empty."""
    parser = sys.modules.get("re._parser") or sys.modules["sre_parse"]  # its name before 3.11
    parts = parser.parse(pattern.pattern, pattern.flags)
    runs = groupby(parts, lambda part: part[0] is parser.LITERAL)
    texts = ("".join(chr(code) for _, code in run) for is_literal, run in runs if is_literal)
    return max(texts, key=len, default="")


def _whole_lines(file: TextFile) -> Iterator[str]:
    """Yields blocks of whole lines. Most files are one block, for patterns that span lines."""
    text = ""
    for block in file.blocks():
        text += block
        if len(text) > limits.TEXT_CHARS:
            raise OSError("a line is too long")
        if len(text) > _BLOCK_CHARS and "\n" in block:
            lines, _, text = text.rpartition("\n")
            yield lines + "\n"
    yield text + "\n" * (text[-1:] not in "\n")


def _glob(pattern: str) -> re.Pattern[str]:
    """Matches the end of a path. Only ** spans folders."""

    def translate(piece: re.Match[str]) -> str:
        if piece[0].startswith("{") and len(piece[0]) > 1:
            choices = (re.sub(_GLOB_PIECE, translate, c) for c in piece[0][1:-1].split(","))
            return f"(?:{'|'.join(choices)})"
        if piece[0].startswith("[") and len(piece[0]) > 1:
            return piece[0].replace("[!", "[^")
        return _WILDCARDS.get(piece[0]) or re.escape(piece[0])

    if not isinstance(pattern, str) or pattern.startswith("!"):
        raise ValueError('workspace.search: glob names the files to search, as "*.{c,h}" does')
    end = re.sub(_GLOB_PIECE, translate, pattern.removeprefix("./"))
    return re.compile(f"(?:^|/){end}{'' if pattern.endswith('/') else '$'}")


def _may_be_source(folder: str) -> bool:
    is_venv = os.path.exists(os.path.join(folder, "pyvenv.cfg"))
    return os.path.basename(folder) not in _NEVER_SOURCE and not is_venv


def _listed_by_git(folder: str, root: str, has_rules: bool) -> set[str]:
    """Returns the paths that git does not ignore, or none where it cannot say."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-zco", "--exclude-standard"]
    # The data folder may lie in a repository, whose rules are not the workspace's.
    env = os.environ | {"GIT_CEILING_DIRECTORIES": os.path.dirname(os.path.realpath(root))}
    try:
        listed = subprocess.run(command, cwd=folder, env=env, capture_output=True)
        if listed.returncode and has_rules:
            import tempfile

            with tempfile.TemporaryDirectory() as empty:  # Git reads rules only for a repository.
                env |= {"GIT_DIR": empty, "GIT_WORK_TREE": "."}
                subprocess.run(["git", "init", "--template="], env=env, capture_output=True)
                listed = subprocess.run(command, cwd=folder, env=env, capture_output=True)
    except OSError:  # There is no git.
        return set()
    return set() if listed.returncode else set(os.fsdecode(listed.stdout).split("\0")) - {""}

"""`workspace`, by which a cell runs commands, and reads, edits and searches files."""

import os
import re
import time
from collections.abc import Mapping

from . import api, background, commands, editing, hints, limits, searching
from .channel import Channel
from .results import Result

_MANUAL = """\
Commands and files. No call needs await. Print a result to see it, or use it as a value.

workspace.run(command, timeout=None, *, cwd, env, input, check=False)
    Runs a bash string or a list, and kills it after `timeout` seconds, or just before the cell's
    budget ends. Gives .returncode, .ok, .timed_out and .output, which has stdout and stderr.
workspace.start(command, *, cwd, env, log)
    Starts a long command, and returns its job at once. `await runtime.wait(until=job)` sleeps
    until it ends. Gives .returncode, .ok, .output, .log and .kill(). It ends with your turn.
workspace.read(path, start=1, end=None, *, encoding)
    Lines start to end, both included; -1 is the last. Prints numbered, and is their plain str.
workspace.replace(path, old, new, *, all=False, encoding)
    Replaces the one place that has exactly the text `old`, or raises and changes nothing.
workspace.write(path, text, *, encoding)
    Makes a whole file, and its folders. One that is there keeps its CRLF and byte order mark.
workspace.search(pattern, path=".", *, literal, ignore_case, glob, context=0, limit=1000)
    The lines that match a regular expression, as a list of (path, line, text). It skips binary
    files and what git ignores. glob="*.py" picks files, and context=2 prints the lines around."""

# What pip says where it may not connect, and where it may not write.
_PIP_FAILED = "ERROR: (No matching distribution found|Could not install packages due to)"


class Workspace(api.Builtin):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, _MANUAL)
        self._root = ""

    def run(
        self,
        command: commands.Command,
        timeout: float | None = None,
        *,
        cwd: api.Path | None = None,
        env: Mapping[str, object] | None = None,
        input: str | bytes | None = None,
        check: bool = False,
    ) -> commands.Completed:
        """Runs a bash string or a list. `env` adds variables, and `check` raises if it fails."""
        left = self._channel.deadline - time.monotonic()
        done = commands.run(command, timeout, left, cwd and _path(cwd), env, input)
        if not done and re.search(_PIP_FAILED, done.output):
            done.view += f"\n{hints.failed_install()}"
        if check and not done:
            raise ChildProcessError(f"the command failed:\n{done}")
        return done

    def start(
        self,
        command: commands.Command,
        *,
        cwd: api.Path | None = None,
        env: Mapping[str, object] | None = None,
        log: api.Path | None = None,
    ) -> background.Job:
        """Starts a command in the background. Its output goes to `log`, or to a file in TMPDIR."""
        return background.Job(command, cwd and _path(cwd), env, _path(log) if log else None)

    def read(
        self,
        path: api.Path,
        start: int | None = 1,
        end: int | None = None,
        *,
        encoding: str | None = None,
    ) -> editing.Lines:
        """Returns the text of lines `start` to `end`, which prints with their numbers."""
        return editing.read(_path(path), start, end, encoding)

    def replace(
        self, path: api.Path, old: str, new: str, *, all: bool = False, encoding: str | None = None
    ) -> editing.Lines:
        """Replaces the one match of `old`, or `all` of them, and returns the lines around."""
        return editing.replace(_path(path), old, new, all, encoding)

    def write(self, path: api.Path, text: str, *, encoding: str | None = None) -> Result:
        """Makes a file and its folders, or replaces the whole of one."""
        return editing.write(_path(path), text, encoding)

    def search(
        self,
        pattern: str | re.Pattern[str],
        path: api.Path = ".",
        *,
        literal: bool = False,
        ignore_case: bool = False,
        glob: str | None = None,
        context: int = 0,
        limit: int = limits.MATCHES,
    ) -> searching.Matches:
        """Returns the matching lines of a file or a folder, each with its path, line and text."""
        search = searching.Search(pattern, literal, ignore_case)
        return search.run(_path(path) or ".", glob, context, limit, self._root)


def _path(path: api.Path) -> str:
    return os.path.expanduser(os.fsdecode(path))

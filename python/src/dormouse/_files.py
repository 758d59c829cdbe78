"""Files on their way into and out of a workspace."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from ._http import Connection, route
from ._loops import blocking
from .errors import Invalid

StrPath = str | os.PathLike[str]
Files = StrPath | Iterable[StrPath] | Mapping[str, bytes | os.PathLike[str]]
"""Paths of files and folders, or the names for the workspace, each with bytes or a `Path`."""


def read_uploads(files: Files) -> list[tuple[str, bytes]]:
    """Returns each file's name in the workspace, and its content."""
    uploads: dict[str, bytes] = {}
    for name, source in _name_each(files):
        for path, content in _read(name, source):
            if path in uploads:
                raise Invalid(f"two files are named {path}: give files as {{name: Path(...)}}")
            uploads[path] = content
    return list(uploads.items())


def as_form(given: str, uploads: Iterable[tuple[str, bytes]]) -> tuple[str, bytes]:
    """Returns the type and the body of a form. In httpx's, a name with a quote would change."""
    boundary = uuid.uuid4().hex
    parts = [('name="input"', given.encode())]
    parts += [
        (f"name=\"files\"; filename*=UTF-8''{quote(p, safe='')}", data) for p, data in uploads
    ]
    pieces = []
    for names, data in parts:
        head = f"--{boundary}\r\nContent-Disposition: form-data; {names}\r\n\r\n"
        pieces += [head.encode(), data, b"\r\n"]
    return f"multipart/form-data; boundary={boundary}", b"".join(
        [*pieces, f"--{boundary}--".encode()]
    )


def _name_each(files: Files) -> Iterable[tuple[str, object]]:
    if isinstance(files, Mapping):
        return files.items()
    paths = [files] if isinstance(files, str | os.PathLike) else files
    absolute = (Path(os.path.abspath(os.path.expanduser(path))) for path in paths)
    return [(path.name, path) for path in absolute]


def _read(name: str, source: object) -> Iterator[tuple[str, bytes]]:
    if isinstance(source, bytes | bytearray | memoryview):
        yield name, bytes(source)
    elif not isinstance(source, os.PathLike):  # A string could be a path or the content.
        raise TypeError(f"files[{name!r}] is a {type(source).__name__}: give bytes or a Path")
    elif not os.path.isdir(source):
        yield name, Path(source).read_bytes()
    else:
        for child in sorted(Path(source).iterdir()):
            if not child.is_symlink() and (child.is_file() or child.is_dir()):
                yield from _read(f"{name}/{child.name}", child)


class File:
    """A file that the engine has. Its content is fetched when you ask for it."""

    def __init__(self, connection: Connection, owner: str, path: str) -> None:
        self._connection, self._owner = connection, owner
        self.path = path
        """Its place in the workspace, with slashes."""

    def __repr__(self) -> str:
        return f"File({self.path!r})"

    @property
    def _route(self) -> str:
        return self._owner + route("files", *self.path.split("/"))

    async def aread(self) -> bytes:
        """Returns the content."""
        return (await self._connection.request("GET", self._route)).content

    async def asave(self, folder: StrPath = ".") -> Path:
        """Writes the file at its path under a folder, whole or not at all, and returns where."""
        root = Path(folder).expanduser().resolve()
        target = root.joinpath(PurePosixPath(self.path))
        if not target.parent.resolve().is_relative_to(root):
            raise Invalid(f"{self.path} would be written outside {root}: choose another folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        part = target.with_name(f".dormouse-part-{uuid.uuid4().hex}")
        try:
            with part.open("xb") as out:
                async with contextlib.aclosing(self._connection.chunks(self._route)) as chunks:
                    async for chunk in chunks:
                        out.write(chunk)
            return part.replace(target)
        finally:
            part.unlink(missing_ok=True)

    read = blocking(aread)
    save = blocking(asave)


def files_of(connection: Connection, owner: str, paths: Iterable[str]) -> dict[str, File]:
    """Returns the files of a session, a message or a hold, whose route `owner` is."""
    return {path: File(connection, owner, path) for path in paths}

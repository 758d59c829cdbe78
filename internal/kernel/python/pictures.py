"""Hands the pictures that a cell shows to the worker, which shows them to the model.

Each is a copy in TMPDIR, named by its digest, so a cell may go on to change or remove its own file.
cell.go reads them.
"""

import base64
import hashlib
import io
import itertools
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from . import limits
from .wire import Message

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".pdf")


class Pictures:
    def __init__(self, workspace: str, notes: list[str]) -> None:
        self._workspace = workspace
        self._notes = notes
        self._folder = os.path.join(os.environ["TMPDIR"], ".shown")
        self._numbers = defaultdict[str, Iterator[int]](lambda: itertools.count(1))
        self._shown: dict[str, str] = {}  # names, by digest

    def begin_cell(self) -> None:
        """The last cell's result has been recorded by now."""
        self._shown.clear()
        shutil.rmtree(self._folder, ignore_errors=True)

    def to_wire(self) -> list[Message]:
        return [{"name": name, "digest": digest} for digest, name in self._shown.items()]

    def has_room(self) -> bool:
        if len(self._shown) >= limits.PICTURES_PER_CELL:
            self._notes.append(
                f"Only the first {limits.PICTURES_PER_CELL} pictures of a cell are shown to you."
            )
        return len(self._shown) < limits.PICTURES_PER_CELL

    def show(self, value: object) -> bool:
        """Shows the value if it is a picture, and says whether it is."""
        try:
            data = _encode(value)
        except Exception as error:  # As in a notebook, its text then stands for it.
            self._notes.append(f"A picture could not be shown: {type(error).__name__}: {error}")
            return False
        if data:
            self.save("picture", data)
        return bool(data)

    def show_file(self, value: object) -> bool:
        """Shows the picture or PDF whose path the value is, and says whether it is one."""
        path = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
        if not isinstance(path, str) or not path.lower().endswith(_SUFFIXES):
            return False
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            self.add(path, file.read(limits.PICTURE_BYTES + 1))
        return True

    def save(self, kind: str, data: bytes) -> None:
        """Shows a picture that has no file yet, and gives it one in the workspace."""
        path = self.write(kind, ".jpg" if data.startswith(b"\xff\xd8") else ".png", data)
        self.add(path, data)
        print(f"[{kind} saved: {path}]")

    def write(self, kind: str, suffix: str, data: bytes) -> str:
        """Makes a file with a new name in the workspace, and returns its path for the cell."""
        for number in self._numbers[kind]:
            name = f"{kind}-{number}{suffix}"
            path = os.path.join(self._workspace, name)
            with suppress(FileExistsError), open(path, "xb") as file:
                file.write(data)
                break
        with suppress(OSError):  # The cell may have removed the folder that it is in.
            path = name if os.path.samefile(".", self._workspace) else path
        return path

    def add(self, path: str, data: bytes) -> None:
        digest = hashlib.sha256(data).hexdigest()
        if digest in self._shown or not self.has_room():
            return
        os.makedirs(self._folder, exist_ok=True)
        with open(os.path.join(self._folder, digest), "wb") as file:
            file.write(data)
        self._shown[digest] = in_workspace(self._workspace, path) or path


def in_workspace(workspace: str, path: str) -> str | None:
    """Returns a path as the workspace's top knows it, or None if it leads outside."""
    inside = os.path.join(os.path.realpath(workspace), "")
    real = os.path.realpath(path)
    return real.removeprefix(inside) if real.startswith(inside) else None


def _encode(value: Any) -> bytes | None:
    pil = sys.modules.get("PIL.Image")
    if pil and isinstance(value, pil.Image):
        # Its own _repr_png_ would lose which way is up, and spend seconds on a photograph.
        import PIL.ImageOps

        upright = PIL.ImageOps.exif_transpose(value)
        file = io.BytesIO()
        if value.format in ("JPEG", "MPO"):
            upright.convert("RGB").save(file, "JPEG", quality=90)
            return file.getvalue()
        with suppress(OSError):  # PNG lacks some modes, such as CMYK.
            upright.save(file, "PNG", compress_level=1)
            return file.getvalue()
        value = upright.convert("RGBA")
    for name in ("_repr_png_", "_repr_jpeg_"):
        if callable(getattr(type(value), name, None)):  # Not the value: a proxy has any attribute.
            with suppress(NotImplementedError):  # How IPython lets a class say that it has none.
                data = getattr(value, name)()
                data = data[0] if isinstance(data, tuple) else data
                if data:
                    return base64.b64decode(data) if isinstance(data, str) else bytes(data)
    return None

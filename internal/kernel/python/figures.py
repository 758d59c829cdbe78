"""Shows matplotlib's figures where a notebook would, and those that a cell saves to a file.

It never imports matplotlib: it waits for a cell to do that.
"""

import functools
import io
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from . import imports
from .pictures import Pictures

_FILE_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg")


class Figures:
    def __init__(self, pictures: Pictures, notes: list[str]) -> None:
        self._pictures = pictures
        self._notes = notes
        self._saved: weakref.WeakSet[Any] = weakref.WeakSet()  # in this cell, by it or by us
        self._shown: weakref.WeakSet[Any] = weakref.WeakSet()
        self._figure: type | None = None
        self._pyplot: Any = None

    def install(self) -> None:
        os.environ["MPLBACKEND"] = "agg"  # for a cell's subprocesses too
        imports.after({"matplotlib.figure": self._on_figure, "matplotlib.pyplot": self._on_pyplot})

    def show(self, value: object) -> bool:
        """Saves the value if it is a figure, and says whether it is."""
        if not self._figure or not issubclass(type(value), self._figure):
            return False
        self._save(value)
        return True

    def begin_cell(self) -> None:
        self._saved.clear()
        self._shown.clear()

    def end_cell(self) -> None:
        for figure in self._close_each():
            try:
                self._save(figure)
            except Exception as error:
                self._notes.append(f"A figure could not be saved: {type(error).__name__}: {error}")

    def _close_each(self) -> Iterator[Any]:
        """Yields the open figures, and closes them so that the next plot starts on a new one."""
        for number in self._pyplot.get_fignums() if self._pyplot else ():
            figure = self._pyplot.figure(number)
            self._pyplot.close(figure)
            yield figure

    def _save(self, figure: Any) -> None:
        self._forget_if_changed(figure)
        if figure in self._shown or figure.get_children() == [figure.patch]:
            return
        if figure not in self._saved:
            self._pictures.save("figure", _draw(figure))  # One that cannot be drawn leaves no file.
        elif self._pictures.has_room():
            self._pictures.add("figure", _draw(figure))
        self._shown.add(figure)

    def _forget_if_changed(self, figure: Any) -> None:
        if figure.stale:  # Each change sets it, and each save or redraw clears it.
            self._saved.discard(figure)
            self._shown.discard(figure)

    def _show_saved(self, figure: Any, target: object) -> None:
        """Shows a figure that the cell has saved, unless that was to a stream, as a film's are."""
        path = os.fspath(target) if isinstance(target, str | os.PathLike) else None
        if not isinstance(path, str) or not self._pictures.has_room():
            return
        as_it_is = not path.lower().endswith(".pdf") and self._pictures.show_file(path)
        if not as_it_is and figure not in self._shown:
            self._pictures.add(path, _draw(figure))
        self._shown.add(figure)

    def _on_figure(self, module: Any) -> None:
        self._figure = module.Figure

        @_around(module.Figure)
        def savefig(original: Any, figure: Any, *args: Any, **kwargs: Any) -> None:
            self._forget_if_changed(figure)
            original(figure, *args, **kwargs)
            figure.stale = False
            self._saved.add(figure)
            with suppress(Exception):  # The cell has its file, whatever becomes of our copy.
                self._show_saved(figure, args[0] if args else kwargs.get("fname"))

        @_around(module.Figure)
        def clear(original: Any, figure: Any, *args: Any, **kwargs: Any) -> None:
            original(figure, *args, **kwargs)
            self._saved.discard(figure)
            self._shown.discard(figure)

        @_around(module.Figure)
        def show(_: Any, figure: Any, *args: Any, **kwargs: Any) -> None:
            self._save(figure)

    def _on_pyplot(self, pyplot: Any) -> None:
        self._pyplot = pyplot

        @_around(pyplot)
        def show(*args: Any, **kwargs: Any) -> None:
            for figure in self._close_each():
                self._save(figure)

        @_around(pyplot)
        def switch_backend(original: Any, newbackend: object) -> None:
            original(newbackend if str(newbackend).lower() in _FILE_BACKENDS else "agg")


def _draw(figure: Any) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight")
    return png.getvalue()


def _around(owner: object) -> Callable[[Callable[..., None]], None]:
    """Puts a function in the place of its namesake, which it gets as its first argument."""

    def replace(function: Callable[..., None]) -> None:
        original = getattr(owner, function.__name__)

        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> None:
            function(original, *args, **kwargs)

        setattr(owner, function.__name__, replacement)

    return replace

"""Shows matplotlib's figures where a notebook would, and those that a cell saves to a file.

It never imports matplotlib: it waits for a cell to do that.

Figures are closed at the end of a cell, so that the next plot starts on a new one. But the last is
kept, and pyplot gets it back for a call that only labels or saves a plot.
"""

import dis
import functools
import io
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from types import FrameType, FunctionType
from typing import Any

from . import imports, limits
from .pictures import Pictures
from .tracebacks import is_cell

_FILE_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg")

# The functions of pyplot that add to a plot, and do not make one.
_LABELLING = (
    "annotate axhline axhspan axis axvline axvspan box clim colorbar figlegend figtext grid legend"
    " locator_params margins minorticks_off minorticks_on subplots_adjust suptitle text tick_params"
    " ticklabel_format tight_layout title xlabel xlim xscale xticks ylabel ylim yscale yticks"
)
_LABELS = _LABELLING.split()
_GETTERS = ("gca", "gcf")
_ENDING = ("clf", "close", "figure", "savefig", "show", "subplots")  # the work on a figure


@dataclass
class _Last:
    figure: Any = None
    age: int = 0  # the cells that have begun since it was closed


last = _Last()  # settings.py saves it


def keep(figure: Any, age: int = 0) -> None:
    last.figure = figure
    last.age = age


def restore(figure: Any, age: int) -> None:
    """Keeps a figure that a snapshot had. Stored snapshots name this function."""
    for part in figure.findobj(include_self=False):  # Pickling has cut their ties to it.
        part.stale_callback = lambda _, is_stale: setattr(figure, "stale", is_stale)
    figure.stale = False
    keep(figure, age)


class Figures:
    def __init__(self, pictures: Pictures, notes: list[str]) -> None:
        self._pictures = pictures
        self._notes = notes
        self._saved: weakref.WeakSet[Any] = weakref.WeakSet()  # in this cell, by it or by us
        self._shown: weakref.WeakSet[Any] = weakref.WeakSet()
        self._figure: type | None = None
        self._pyplot: Any = None
        self._reopened: Any = None
        self._labels: list[Callable[[], object]] = []  # the calls on that one since it was saved
        self._is_within_call = False  # pyplot's functions call each other

    def install(self) -> None:
        os.environ["MPLBACKEND"] = "agg"  # for a cell's subprocesses too
        imports.after({"matplotlib.figure": self._on_figure, "matplotlib.pyplot": self._on_pyplot})

    def show(self, value: object) -> bool:
        """Saves the value if it is a figure, and says whether it is."""
        if not self._figure or not issubclass(type(value), self._figure):
            return False
        self._save(value)
        return True

    def count_cell(self) -> None:
        """Lets go of the last figure in time, since each snapshot pays for it."""
        keep(last.figure if last.age < limits.FIGURE_CELLS else None, last.age + 1)

    def begin_cell(self) -> None:
        for _ in self._close_each():  # A cell that was stopped has left them.
            pass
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
        current = self._current()
        self._reopened = None
        for number in self._pyplot.get_fignums() if current else ():
            figure = self._pyplot.figure(number)
            self._pyplot.close(figure)
            keep(None if _is_empty(current) else current)
            yield figure

    def _current(self) -> Any:
        manager = self._pyplot and self._pyplot._pylab_helpers.Gcf.get_active()
        return manager and manager.canvas.figure

    def _reopen(self) -> None:
        if last.figure is None or self._current():
            return
        manager = self._pyplot._get_backend_mod().new_figure_manager_given_figure(1, last.figure)
        self._pyplot._pylab_helpers.Gcf._set_new_active_manager(manager)
        self._reopened = last.figure
        self._labels.clear()
        self._shown.add(last.figure)  # until it changes

    def _is_reopened(self) -> bool:
        return self._reopened is not None and self._reopened is self._current()

    def _start_another(self) -> None:
        """Something draws, and so the labels that came before it were meant for a new plot."""
        self._pyplot.close(self._reopened)
        self._reopened = None
        for label in self._labels:
            with suppress(Exception):  # Such as a colour bar, which the new one cannot have yet.
                label()

    def _is_for_last(self, function: str, caller: FrameType) -> bool:
        """Guesses, from the code that follows a call, whether it is meant for the last figure."""
        if last.figure is None or last.age == 0 or (self._current() and not self._is_reopened()):
            return False
        before, after = _attributes_around(caller)
        if function in _GETTERS:
            if not is_cell(caller.f_code.co_filename):  # It is how pyplot and its like draw.
                return False
            parts = last.figure.axes if function == "gca" else [last.figure]
            if after and not any(hasattr(part, after[0]) for part in parts):  # It is handed on.
                return False
            _, after = _attributes_around(caller, in_calls=True)  # No later call will tell.
        names = before + list(takewhile(lambda name: name not in _ENDING, after))
        return not any(map(self._draws, names))

    def _draws(self, name: str) -> bool:
        is_plot = name in vars(self._pyplot) and callable(getattr(self._pyplot.Axes, name, None))
        return name.endswith("plot") or name.startswith("add_") or (is_plot and name not in _LABELS)

    def _call(self, call: Callable[[], object]) -> object:
        self._is_within_call = True
        try:
            return call()
        finally:
            self._is_within_call = False

    def _save(self, figure: Any) -> None:
        self._forget_if_changed(figure)
        if figure in self._shown or _is_empty(figure):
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
            self._labels.clear()
            if _is_empty(figure):
                self._notes.append(
                    "savefig saved an empty figure. Save a plot before plt.close(), and within"
                    f" {limits.FIGURE_CELLS} cells of the one that drew it."
                )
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
            self._reopen()
            for figure in self._close_each():
                self._save(figure)

        @_around(pyplot)
        def switch_backend(original: Any, newbackend: object) -> None:
            original(newbackend if str(newbackend).lower() in _FILE_BACKENDS else "agg")

        @_around(pyplot)
        def close(original: Any, fig: object = None) -> None:
            original(fig)
            if not isinstance(fig, pyplot.Figure) or fig is last.figure:
                keep(None)

        @_around(pyplot)
        def savefig(original: Any, *args: Any, **kwargs: Any) -> object:
            self._reopen()
            return self._call(functools.partial(original, *args, **kwargs))

        def label(original: Any, *args: Any, **kwargs: Any) -> object:
            call = functools.partial(original, *args, **kwargs)
            if self._is_within_call:
                return call()
            if self._is_for_last(original.__name__, sys._getframe(2)):
                self._reopen()
                self._labels.append(call)
            elif self._is_reopened():
                self._call(self._start_another)
            return self._call(call)

        for name in (*_LABELS, *_GETTERS):
            imports.replace(pyplot, name, label)


def _attributes_around(frame: FrameType, in_calls: bool = False) -> tuple[list[str], list[str]]:
    """Returns those that a frame has looked up in its line so far, and all that follow.

    With `in_calls`, a function that the frame names counts as all the names in it.
    """
    lines = dis.findlinestarts(frame.f_code)
    start = min((offset for offset, line in lines if line == frame.f_lineno), default=0)
    found: tuple[list[str], list[str]] = [], []
    for instruction in dis.get_instructions(frame.f_code):
        names = found[instruction.offset > frame.f_lasti] if instruction.offset >= start else []
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            names.append(instruction.argval)
        elif in_calls and instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
            called = frame.f_globals.get(instruction.argval)
            names += called.__code__.co_names if type(called) is FunctionType else ()
    return found


def _is_empty(figure: Any) -> bool:
    return bool(figure.get_children() == [figure.patch])


def _draw(figure: Any) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight")
    return png.getvalue()


def _around(owner: object) -> Callable[[Callable[..., object]], None]:
    """Has a function replace its namesake."""
    return lambda function: imports.replace(owner, function.__name__, function)

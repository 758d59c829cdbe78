"""Saves as a file what a notebook would show as HTML or SVG, such as a Plotly figure.

It never imports a library that draws: it waits for a cell to do that.
"""

import hashlib
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from . import imports
from .pictures import Pictures

_PREAMBLE = '<!doctype html>\n<meta charset="utf-8">\n'
_BARE_REPR = r"<[\w.<>]+( object)?( at 0x[0-9a-f]+)?>"
_REMOTE_SCRIPT = r"""<script[^>]*\ssrc=["']https?:"""
# The forms that we can use, the best first, each with the method that gives it.
_FORMS = {
    "image/svg+xml": "_repr_svg_",
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
}


def _plotly(figure: Any) -> str:
    # With a fixed id, a figure that is shown twice is saved once.
    return str(import_module("plotly.io").to_html(figure, include_plotlyjs=True, div_id="figure"))


def _altair(chart: Any) -> str:
    with sys.modules["altair"].data_transformers.disable_max_rows():  # It guards notebooks' files.
        with suppress(ImportError, TypeError):  # Only vl-convert has its scripts.
            return str(chart.to_html(inline=True))
        return str(chart.to_html())


def _bokeh(layout: Any) -> str:
    inline = import_module("bokeh.resources").INLINE
    # Or else the plot would be tied to a document, which no snapshot can load.
    return str(import_module("bokeh.embed").file_html(layout, inline, _always_new=True))


def _folium(element: Any) -> str:
    return str(element.get_root().render())


# How to get a whole page, with its scripts if it can be, from the objects of a module's class.
_LIBRARIES: dict[tuple[str, str], Callable[[Any], str]] = {
    ("plotly.basedatatypes", "BaseFigure"): _plotly,
    ("altair", "TopLevelMixin"): _altair,
    ("bokeh.models", "LayoutDOM"): _bokeh,
    ("folium", "Map"): _folium,
}


class Pages:
    def __init__(self, pictures: Pictures, notes: list[str]) -> None:
        self._pictures = pictures
        self._notes = notes
        self._saved: set[bytes] = set()  # the digests of this cell's

    def install(self, display: Callable[..., None]) -> None:
        """Takes over the functions that would look for a browser or a notebook."""

        def on_plotly(module: Any) -> None:
            imports.replace(module, "show", lambda _, fig, *__, **___: self._save(_plotly(fig)))

        def on_altair(module: Any) -> None:
            for name in ("show", "display"):
                imports.replace(
                    module.TopLevelMixin, name, lambda _, c, **__: self._save(_altair(c))
                )

        def on_bokeh(module: Any) -> None:
            def show(_: object, obj: object, *__: object, **___: object) -> None:
                if not module.curstate().file:
                    return self._save(_bokeh(obj))
                module.save(obj)
                return print(f"[page saved: {module.curstate().file.filename}]")

            imports.replace(module, "show", show)

        def on_folium(module: Any) -> None:
            imports.replace(module.Map, "show_in_browser", lambda _, m: self._save(_folium(m)))

        def on_ipython(module: Any) -> None:
            imports.replace(module, "display", lambda _, *args, **kwargs: display(*args, **kwargs))

        imports.after(
            {
                "plotly.io._renderers": on_plotly,
                "altair": on_altair,
                "bokeh.io.showing": on_bokeh,
                "bokeh.io.output": lambda module: imports.replace(
                    module, "output_notebook", _ignore
                ),
                "folium": on_folium,
                "IPython.core.display_functions": on_ipython,
            }
        )

    def begin_cell(self) -> None:
        self._saved.clear()

    def show(self, value: object) -> bool:
        """Shows the value if it has a better form than its repr, and says whether it has."""
        try:
            for (module, name), render in _LIBRARIES.items():
                kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
                if isinstance(kind, type) and issubclass(type(value), kind):
                    self._save(render(value))
                    return True
            return self.show_bundle(_bundle(value))
        except Exception as error:  # As in a notebook, its text then stands for it.
            self._notes.append(f"A page could not be saved: {type(error).__name__}: {error}")
            return False

    def show_bundle(self, bundle: Mapping[str, object]) -> bool:
        """Shows the best of a value's forms, which are by media type."""
        form = next((form for form in _FORMS if bundle.get(form)), None)
        if form == "image/svg+xml":
            self._save(str(bundle[form]), "drawing", ".svg")
        elif form == "text/html":
            self._save(str(bundle[form]))
        elif form:
            print(bundle[form])
        return form is not None

    def _save(self, text: str, kind: str = "page", suffix: str = ".html") -> None:
        if kind == "page" and not re.match(r"\s*<(!doctype|html)", text, re.IGNORECASE):
            text = _PREAMBLE + text
        data = text.encode(errors="replace")
        digest = hashlib.sha256(data).digest()
        if digest not in self._saved:
            self._saved.add(digest)
            path = self._pictures.write(kind, suffix, data)
            needs = ", which loads scripts from the web" if re.search(_REMOTE_SCRIPT, text) else ""
            print(f"[{kind} saved: {path}{needs}]")


def _bundle(value: Any) -> dict[str, object]:
    """Returns the forms of a value whose repr says nothing. So a DataFrame has none."""
    # By the type, since a proxy has any attribute.
    methods = {f: m for f, m in _FORMS.items() if callable(getattr(type(value), m, None))}
    has_bundle = callable(getattr(type(value), "_repr_mimebundle_", None))
    if not (methods or has_bundle) or not re.fullmatch(_BARE_REPR, repr(value)):
        return {}
    bundle = {}
    for form, method in methods.items():
        with suppress(NotImplementedError):
            bundle[form] = _without_metadata(getattr(value, method)())
    if has_bundle:
        bundle.update(_without_metadata(value._repr_mimebundle_(include=None, exclude=None)) or {})
    return bundle


def _without_metadata(form: Any) -> Any:
    return form[0] if isinstance(form, tuple) else form


def _ignore(*args: object, **kwargs: object) -> None:
    pass

"""Python functions as tools: their schemas, their context and their arguments."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, TypeVar, cast, overload

import docstring_parser
import pydantic
from typing_extensions import TypedDict, Unpack

from . import _json
from .errors import MissingContext, ToolError

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = "__dormouse_tool__"


class Context(Mapping[str, str]):
    """Whom a call is for, as the turn's caller said. The model can neither see nor set it.

    A tool gets it through a parameter of this type. To test a tool, make one yourself.
    """

    def __init__(self, values: Mapping[str, str] | None = None, *, session: str = "") -> None:
        self._values = dict(values or {})
        self.session = session
        """The name of the session that makes the call."""

    def __getitem__(self, key: str) -> str:
        if key not in self._values:
            raise MissingContext(
                f"the context has no {key!r}: the program that starts the turn must give it"
            )
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Context({self._values!r}, session={self.session!r})"


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    approval: bool
    repeatable: bool
    needs: Iterable[str]


@overload
def tool(function: F, /, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Marks a function or a method, sync or async, as a tool. You can still call it yourself.

    The model learns of it from its type hints and its docstring.

    Args:
        name: What cells call it, in place of the function's name.
        description: What the model is told, in place of the docstring.
        approval: Each call waits for a person.
        repeatable: It is safe to call twice, so a call that a crash cuts short merely fails.
        needs: Keys of the context, without which it is not called.
    """
    for key in options.keys() - ToolOptions.__annotations__.keys():
        known = ", ".join(ToolOptions.__annotations__)
        raise TypeError(f"a tool has no option {key!r}: the options are {known}")
    if function is None:
        return functools.partial(tool, **options)
    if not callable(function):
        raise TypeError(f"a tool is a function, not {function!r}: for a name, write name=...")

    # A copy bears the options, so one function can be two tools.
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    marked = functools.wraps(function)(acall if inspect.iscoroutinefunction(function) else call)
    setattr(marked, _OPTIONS, {**_options_of(function), **options})
    return marked


def _layers(function: Any) -> list[Any]:
    """Returns a function and all that decorators and `partial` have wrapped inside it."""
    inner = function.func if isinstance(function, functools.partial) else None
    inner = inner or getattr(function, "__wrapped__", None)
    return [function, *_layers(inner)] if inner else [function]


def _options_of(function: Any) -> ToolOptions:
    marked = (getattr(layer, _OPTIONS) for layer in _layers(function) if hasattr(layer, _OPTIONS))
    return cast(ToolOptions, next(marked, {}))


class Tool:
    """A function as the engine knows it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        options, layers = _options_of(function), _layers(function)
        self.name = options.get("name") or getattr(layers[-1], "__name__", "")
        if not self.name.isidentifier():
            raise TypeError(f"{function!r} needs a name: give it dormouse.tool(..., name=...)")
        self.repeatable = options.get("repeatable", False)
        self._function = function
        # What `partial` has fixed stays fixed, although Python would let a caller replace it.
        fixed = {key for f in layers if isinstance(f, functools.partial) for key in f.keywords}
        parameters = inspect.signature(function).parameters.values()
        self._parameters = [p for p in parameters if p.name not in fixed]
        hints = {p.name: self._hint(p, layers[-1]) for p in self._parameters}
        self._context = {name for name, hint in hints.items() if _is_context(hint)}
        docstring = docstring_parser.parse(inspect.getdoc(layers[-1]) or "")
        try:
            self._arguments = pydantic.TypeAdapter(self._model(hints, docstring))
            schema = self._arguments.json_schema()
        except pydantic.PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise TypeError(f"tool {self.name}: a parameter cannot be JSON: {cause}") from error
        needs = options.get("needs", ())
        self.definition: dict[str, Any] = {
            "name": self.name,
            "description": options.get("description") or _describe(docstring),
            "parameters": schema,
            "repeatable": self.repeatable,
            "approval": options.get("approval", False),
            "needs": [needs] if isinstance(needs, str) else list(needs),
        }

    def _hint(self, parameter: inspect.Parameter, function: Any) -> Any:
        where = f"tool {self.name}: parameter {parameter.name}"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{where}: the model must see each by name, so take a list or a dict")
        written = Any if parameter.annotation is parameter.empty else parameter.annotation
        # Each is read alone, as the return type may be imported only for type checkers.
        alone = types.SimpleNamespace(__annotations__={"hint": written})
        module = sys.modules.get(getattr(function, "__module__", ""))
        names = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
        try:
            hint = typing.get_type_hints(alone, names, include_extras=True)["hint"]
        except NameError as error:
            raise TypeError(f"{where}: {error}: define it at the top of the module") from None
        is_open = (typing.get_origin(hint) or hint) in (Any, dict, Mapping)
        if is_open and parameter.name in ("context", "ctx"):
            raise TypeError(
                f"{where}: the model would get to say whom it acts for: "
                f"write `{parameter.name}: dormouse.Context`, or give it another name"
            )
        return hint

    def _model(
        self, hints: dict[str, Any], docstring: docstring_parser.Docstring
    ) -> type[pydantic.BaseModel]:
        described = {p.arg_name: p.description for p in docstring.params if p.description}
        fields: dict[str, Any] = {}
        for p in self._parameters:
            if p.name in self._context:
                continue
            parts = [hints[p.name], pydantic.Field(alias=p.name)]
            if p.name in described:
                parts.append(pydantic.Field(description=described[p.name]))
            hint = cast(Any, Annotated)[tuple(parts)]
            # The prefix lets a parameter have a name that a model may not, such as `schema`.
            fields["p_" + p.name] = (hint, ... if p.default is p.empty else p.default)
        config = pydantic.ConfigDict(extra="forbid")
        return pydantic.create_model(self.name, __config__=config, **fields)

    def call(self, arguments: object, context: Context) -> Any:
        """Calls the function with a cell's arguments. An async one returns its awaitable."""
        valid, fault = _json.validate(self._arguments, arguments)
        if fault:
            raise ToolError(f"{self.name} was not called: {fault}")
        positional, named = [], {}
        for p in self._parameters:
            value = context if p.name in self._context else getattr(valid, "p_" + p.name)
            if p.kind is p.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[p.name] = value
        return self._function(*positional, **named)


def _is_context(hint: Any) -> bool:
    if typing.get_origin(hint) in (Annotated, typing.Union, types.UnionType):
        return any(map(_is_context, typing.get_args(hint)))
    return hint is Context


def _describe(docstring: docstring_parser.Docstring) -> str:
    text = docstring.description or ""
    if docstring.returns and docstring.returns.description:
        text += " Returns: " + docstring.returns.description
    return " ".join(text.split())

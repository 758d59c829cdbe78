"""Describes a Pydantic class, and then validates values with it.

Requests come on descriptor 3 and answers go to 4, as lines of JSON. The first request is a Source
of package pydantic, and each later one is a value's JSON, as a string.
"""

# ruff: noqa: E402
import sys

# With -c the working folder is on the path, where a json.py would be imported in place of json.
sys.path[:] = [entry for entry in sys.path if entry]

import contextlib
import hashlib
import importlib
import inspect
import json
import os
from collections.abc import Iterator
from decimal import Decimal
from types import ModuleType
from typing import Any

# The keys of Pydantic's core schema whose rules a JSON Schema does not hold.
RULES = ("now_op", "tz_constraint", "max_digits", "decimal_places", "allowed_schemes")


class Refusal(Exception):
    """Says what is wrong, and what to do."""


class Number(float):
    """A float whose str, from which Pydantic makes a Decimal, has all the digits."""

    def __init__(self, digits: str) -> None:
        self.digits = digits

    def __str__(self) -> str:
        return self.digits


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def import_pydantic() -> ModuleType:
    try:
        return importlib.import_module("pydantic")
    except ImportError:
        python = sys.executable
        raise Refusal(f"{python} has no pydantic: run `{python} -m pip install pydantic`") from None


def import_module(name: str, folders: list[str]) -> ModuleType:
    try:
        return importlib.import_module(name)
    except BaseException as error:  # A script may well call sys.exit.
        if not isinstance(error, ModuleNotFoundError):
            raise Refusal(f"importing {name} raised {describe(error)}: fix the module") from None
        if f"{name}.".startswith(f"{error.name}."):
            places = " or ".join([*folders, f"the packages of {sys.executable}"])
            raise Refusal(
                f"there is no module {name} in {places}: check the name, or set PYTHONPATH"
            ) from None
        raise Refusal(
            f"{name} needs the module {error.name}: install it for {sys.executable}"
        ) from None


def find_class(module: ModuleType, name: str) -> type:
    """Walks through classes only, so a module gives no access to those that it imports."""
    package = module.__name__.partition(".")[0]
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
        if not isinstance(found, type):
            raise Refusal(f"{module.__name__} has no class {name}: check result_class_name")
        if found.__module__.partition(".")[0] != package:
            raise Refusal(
                f"{part} is defined in {found.__module__}, outside {package}: "
                "name that module in result_module_name"
            )
    assert isinstance(found, type)
    return found


def load(source: dict[str, Any]) -> Any:
    with contextlib.suppress(OSError):  # The class may do without it.
        os.chdir(source["Dir"] or ".")
    folders = [os.path.abspath(folder) for folder in source["Path"] or []]
    sys.path[:] = dict.fromkeys([*folders, *sys.path])
    source.update(Python=sys.executable, Path=list(sys.path), Dir=os.getcwd())
    pydantic = import_pydantic()
    model = find_class(import_module(source["Module"], folders), source["Name"])
    if not issubclass(model, pydantic.BaseModel) and not hasattr(model, "schema_json"):
        raise Refusal("it is not a Pydantic model: derive it from pydantic.BaseModel")
    return model


def is_version_1(model: Any) -> bool:
    return not hasattr(model, "model_json_schema")


def schema_of(model: Any) -> object:
    text = model.schema_json() if is_version_1(model) else json.dumps(model.model_json_schema())
    return json.loads(
        text, parse_constant=lambda _: None
    )  # JSON cannot hold a default of math.inf.


def checks_in(node: Any) -> Iterator[Any]:
    """Yields the functions in a core schema, and as text the rules that its JSON Schema lacks."""
    if isinstance(node, dict) and isinstance(node.get("type"), str):
        if node["type"].startswith("function-"):
            yield node["function"]["function"]
        if hook := node.get("post_init"):
            yield getattr(node["cls"], hook if isinstance(hook, str) else "__post_init__")
        if node.get("custom_init"):
            yield node["cls"].__init__
        yield from (f"{key}={node[key]}" for key in RULES if node.get(key) is not None)
        node = [node[key] for key in node if key not in ("default", "metadata", "serialization")]
    if isinstance(node, (dict, list, tuple)):
        for part in node.values() if isinstance(node, dict) else node:
            yield from checks_in(part)


def checks_in_version_1(model: Any, seen: set[type]) -> Iterator[Any]:
    if not isinstance(model, type) or model in seen or not hasattr(model, "__fields__"):
        return
    seen.add(model)
    found: Any = model
    yield from found.__pre_root_validators__
    yield from (function for _, function in found.__post_root_validators__)
    fields = list(found.__fields__.values())
    for field in fields:
        fields += field.sub_fields or []
        yield from (validator.func for validator in field.class_validators.values())
        yield from checks_in_version_1(field.type_, seen)


def checks_of(model: Any) -> list[Any]:
    if is_version_1(model):
        return list(checks_in_version_1(model, set()))
    return [getattr(check, "func", check) for check in checks_in(model.__pydantic_core_schema__)]


def is_own(check: Any) -> bool:
    """Tells the user's validators from Pydantic's."""
    return callable(check) and not str(getattr(check, "__module__", "")).startswith("pydantic")


def fingerprint(checks: list[Any]) -> str:
    def code(check: Any) -> str:
        with contextlib.suppress(OSError, TypeError):
            if is_own(check):
                return inspect.getsource(check)
        return str(getattr(check, "__qualname__", type(check))) if callable(check) else check

    text = json.dumps([code(check) for check in checks])
    return hashlib.sha256(text.encode()).hexdigest()[:24] if checks else ""


def problem(error: BaseException) -> str:
    if type(error).__name__ != "ValidationError" or not hasattr(error, "errors"):
        return f"a validator raised {describe(error)}"
    return "; ".join(
        f"{'.'.join(map(str, ['$', *each['loc']]))}: {each['msg']}" for each in error.errors()
    )


def parse(model: Any, text: str) -> Any:
    """Pydantic reads a JSON number as a float, even for a Decimal, which would lose digits."""
    numbers: list[Number] = []

    def number(digits: str) -> Number:
        numbers.append(Number(digits))
        return numbers[-1]

    data = json.loads(text, parse_float=number)
    if all(Decimal(repr(n)) == Decimal(n.digits) for n in numbers):
        return model.model_validate_json(text)
    return model.model_validate(data, strict=False)  # Strictly, a date could not be text.


def validate(model: Any, text: str, may_change: bool) -> dict[str, str]:
    """Gives the value as it was written, unless the user's validators may have changed it."""
    try:
        if is_version_1(model):
            value = model.parse_raw(text)
            form = {"separators": (",", ":"), "ensure_ascii": False}
            return {"Value": value.json(by_alias=True, exclude_unset=True, **form)}
        value = parse(model, text)
        if may_change:
            text = value.model_dump_json(by_alias=True, exclude_unset=True, round_trip=True)
        return {"Value": text}
    except Exception as error:
        return {"Problem": problem(error)}


def serve(requests: Iterator[Any]) -> Iterator[object]:
    source = next(requests)
    try:
        model = load(source)
        schema, checks = schema_of(model), checks_of(model)
    except Refusal as refusal:
        yield {"Error": str(refusal)}
    except Exception as error:
        yield {"Error": f"it has no JSON Schema ({describe(error)}): fix the class"}
    else:
        yield {"Schema": schema, "Validators": fingerprint(checks), "Source": source}
        may_change = any(map(is_own, checks))
        for text in requests:
            yield validate(model, text, may_change)


def main() -> None:
    for descriptor in (3, 4):
        os.set_inheritable(descriptor, False)
    with open(3, "rb") as requests, open(4, "w", encoding="utf-8", errors="replace") as answers:
        for answer in serve(map(json.loads, requests)):
            line = json.dumps(answer, ensure_ascii=False, separators=(",", ":"))
            print(line, file=answers, flush=True)
    os._exit(0)  # A thread that the module started must not keep us.


main()

"""Writes the JSON Schema of a Pydantic class, or the reason why it cannot, to a file.

Arguments: the file, the module, the class, and folders to put first on sys.path.
"""

# ruff: noqa: E402
import sys

# With -c the working folder is on the path, where a json.py would be imported in place of json.
sys.path[:] = [entry for entry in sys.path if entry]

import importlib
import json
import os
from types import ModuleType
from typing import Any


class Refusal(Exception):
    """Says what is wrong, and how to mend it."""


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
            raise Refusal(f"importing {name} raised {describe(error)}: mend the module") from None
        if f"{name}.".startswith(f"{error.name}."):
            places = " or ".join([*folders, f"the packages of {sys.executable}"])
            raise Refusal(
                f"there is no module {name} in {places}: check the name, or set PYTHONPATH"
            ) from None
        raise Refusal(
            f"{name} needs the module {error.name}: install it for {sys.executable}"
        ) from None


def find_class(module: ModuleType, name: str) -> type:
    """Walks through classes only, so a module is no door to those that it imports."""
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


def schema_of(module: str, name: str, folders: list[str]) -> object:
    sys.path[:0] = folders
    pydantic = import_pydantic()
    model: Any = find_class(import_module(module, folders), name)
    if issubclass(model, pydantic.BaseModel) and hasattr(model, "model_json_schema"):
        return model.model_json_schema()
    if hasattr(model, "__fields__") and hasattr(model, "schema_json"):  # Pydantic 1
        return json.loads(model.schema_json())
    raise Refusal("it is not a Pydantic model: derive it from pydantic.BaseModel")


def finite(schema: object) -> object:
    """Turns a default such as math.inf, which JSON cannot hold, into null."""
    return json.loads(json.dumps(schema), parse_constant=lambda _: None)


def main() -> None:
    path, module, name, *folders = sys.argv[1:]
    path = os.path.abspath(path)
    del sys.argv[1:]  # They are not for a module that parses its arguments.
    try:
        answer = {"schema": finite(schema_of(module, name, list(map(os.path.abspath, folders))))}
    except Refusal as refusal:
        answer = {"error": str(refusal)}
    except Exception as error:
        answer = {"error": f"it has no JSON Schema ({describe(error)}): mend the class"}
    with open(path, "w", encoding="utf-8", errors="replace") as file:
        json.dump(answer, file, ensure_ascii=False, separators=(",", ":"))
    os._exit(0)  # A thread that the module started must not keep us.


main()

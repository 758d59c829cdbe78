"""Carries a Pydantic class from runtime.spawn to the child's runtime.finish, for its validators."""

import base64
import json
import os
import pickle
from typing import Any

from . import json_values, modules, pickler, wire


def pack(model: Any, workspace: str) -> str | None:
    """Returns the class as text, or None if it has no validators."""
    if not _has_validators(getattr(model, "__pydantic_core_schema__", None)):
        return None
    own = modules.find((f"{workspace}/", f"{os.path.realpath(workspace)}/"), True)
    try:
        with pickler.by_value(module.name for module in own if module.by_value):
            return base64.b64encode(pickler.module().dumps(model)).decode()
    except Exception as error:
        raise TypeError(
            f"runtime.spawn: the validators of {model.__name__} cannot go to the child ({error}):"
            f" pass {model.__name__}.model_json_schema(), and validate its output yourself"
        ) from None


def validate(packed: str, text: str) -> object:
    """Returns some JSON as the class's validators leave it."""
    pickler.module()  # The pickle imports it by name.
    model = pickle.loads(base64.b64decode(packed))
    try:
        value = _parse(model, text)
    except ValueError as error:
        raise ValueError(f"runtime.finish: the value does not fit result_schema: {error}") from None
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True, round_trip=True)


def _parse(model: Any, text: str) -> Any:
    """Pydantic reads a JSON number as a float, even for a Decimal, which would lose digits."""
    data = json_values.parse_reply(text)
    if wire.compact(data) == wire.compact(json.loads(text)):
        return model.model_validate_json(text)
    return model.model_validate(data, strict=False)  # Strictly, a date could not be text.


def _has_validators(node: Any) -> bool:
    if isinstance(node, dict) and isinstance(node.get("type"), str):
        if node["type"].startswith("function-") or node.get("post_init") or node.get("custom_init"):
            return True
        node = [node[key] for key in node if key not in ("default", "metadata", "serialization")]
    if isinstance(node, dict):
        node = list(node.values())
    return isinstance(node, (list, tuple)) and any(map(_has_validators, node))

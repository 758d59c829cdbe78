"""Users' values as JSON, in which a number keeps every digit, as it does in a cell."""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError

_ANY: TypeAdapter[Any] = TypeAdapter(Any)


def loads(text: str | bytes) -> Any:
    """Reads a fraction as a float, or as a Decimal if a float would change it."""
    return json.loads(text, parse_float=_fraction)


def _fraction(text: str) -> float | Decimal:
    exact, near = Decimal(text), float(text)
    return near if exact in (Decimal(repr(near)), Decimal(near)) else exact


def validate(kind: TypeAdapter[Any] | None, value: object) -> tuple[Any, str]:
    """Returns what `loads` has read as a type, or else None and a line on what is wrong with it."""
    try:
        return (value if kind is None else kind.validate_python(value, strict=False)), ""
    except ValidationError as error:
        faults = [(".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors()]
        return None, "; ".join(f"{where}: {what}" if where else what for where, what in faults)


def dumps(value: object) -> str:
    """Writes what Pydantic would, but a Decimal as a number, and NaN as null."""
    if isinstance(value, Iterator):
        value = list(value)
    as_json = _ANY.dump_python(value, mode="json", by_alias=True, fallback=_plain)
    as_python = _ANY.dump_python(value, by_alias=True, fallback=_plain)
    return _write(as_json, as_python)


def _plain(value: Any) -> Any:
    if hasattr(value, "columns") and hasattr(value, "notna"):  # pandas' data frames
        return value.astype(object).where(value.notna(), None).to_dict("records")
    if type(value).__name__ == "NAType":
        return None
    if hasattr(value, "keys"):  # any mapping, pandas' series and sqlite3's rows
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def _write(value: Any, original: Any) -> str:
    """Writes Pydantic's JSON form of a value. The original shows which strings were Decimals."""
    if isinstance(original, Decimal) and value == str(original):
        return value if original.is_finite() else "null"
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    if not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    items = _items(value)
    originals = _items(original)
    if len(originals) != len(items):  # A serializer of the user's has reshaped it.
        originals = items
    written = map(_write, items, originals)
    if isinstance(value, list):
        return "[" + ",".join(written) + "]"
    keys = (json.dumps(key, ensure_ascii=False) for key in value)
    return "{" + ",".join(map("{}:{}".format, keys, written)) + "}"


def _items(value: object) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []

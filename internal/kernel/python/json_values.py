"""Turns a cell's values into JSON and back, with every digit of their numbers.

For a value that JSON cannot hold, the error says which part it is.
"""

import asyncio
import dataclasses
import datetime
import enum
import math
import numbers
import os
import re
import sys
from collections.abc import Coroutine, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from typing import Any

from . import limits, wire

_PLACE_CHARS = 200
_INT_BITS = 14_000  # Python neither prints nor parses an int of over 4,300 digits.


class Converter:
    """Serves one call, which it names in errors as the cell wrote it."""

    def __init__(self, call: str, max_bytes: int = limits.ARGUMENT_BYTES) -> None:
        self._call = call
        self._max_bytes = max_bytes
        self._values = 0

    def convert(self, value: Any, place: str, depth: int = 0) -> Any:
        self._values += 1
        if self._values > self._max_bytes:  # Each is a byte at least, so there is no need to go on.
            raise self._too_large(f"over {self._max_bytes}")
        if depth > limits.ARGUMENT_DEPTH:
            problem = f"holds itself, or is nested over {limits.ARGUMENT_DEPTH} levels deep"
            raise ValueError(self._about(place, problem))

        value = _simplified(value)
        match value:
            case None | bool():
                return value
            case str():
                return self._text(value, place)
            case numbers.Real():
                return self._number(value, place)
            case Mapping():
                return self._object(value, place, depth + 1)
            case bytes() | bytearray() | memoryview():
                fix = "decode it, or encode it with base64"
            case Sequence() | Set() | ValuesView():
                return [self.convert(v, f"{place}[{i}]", depth + 1) for i, v in enumerate(value)]
            case Coroutine() | asyncio.Future():
                fix = "await it first"
            case _:
                fix = "make it a dict, a list, a str or a number"
        problem = f"is of type {type(value).__name__}, which JSON cannot hold: {fix}"
        raise TypeError(self._about(place, problem))

    def require_fit(self, converted: object) -> None:
        if (size := len(wire.compact(converted))) > self._max_bytes:
            raise self._too_large(str(size))

    def _text(self, text: str, place: str) -> str:
        try:
            return text.encode().decode()
        except UnicodeEncodeError as error:
            raise ValueError(self._about(place, f"has a lone surrogate at {error.start}")) from None

    def _number(self, number: numbers.Real, place: str) -> float:
        if isinstance(number, numbers.Integral):
            if int(number).bit_length() > _INT_BITS:
                raise ValueError(self._about(place, f"is an int of over {_INT_BITS} bits"))
            return int(number)
        if not isinstance(number, wire.Number) and not math.isfinite(number):
            problem = f"is {float(number)}, which JSON cannot hold: use None"
            raise ValueError(self._about(place, problem))
        return _of_real(number)

    def _object(self, mapping: Mapping[Any, Any], place: str, depth: int) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        for key, value in mapping.items():
            name = self.convert(key, f"a key of {place}", depth)
            shown = repr(key)[:_PLACE_CHARS]
            if isinstance(name, list | dict):
                raise TypeError(self._about(place, f"has the key {shown}: make it a str"))
            if not isinstance(name, str):
                name = wire.compact(name).decode()
            if name in converted:
                raise ValueError(self._about(place, f"has two keys that read {name!r} in JSON"))
            converted[name] = self.convert(value, f"{place}[{shown}]", depth)
        return converted

    def _about(self, place: str, problem: str) -> str:
        cut = place if len(place) <= _PLACE_CHARS else f"{place[:_PLACE_CHARS]}..."
        return f"{self._call}: {cut} {problem}"

    def _too_large(self, size: str) -> ValueError:
        return ValueError(
            f"{self._call}: that is {size} bytes of JSON, and the limit is {self._max_bytes}:"
            " pass less"
        )


def _simplified(value: Any) -> Any:
    """Returns what a value stands for, one level deep. One that it does not know stays as it is."""
    if type(value) in (str, int, float, bool, list, dict):
        return value
    if isinstance(value, enum.Enum):
        return _simplified(value.value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat() if value == value else math.nan  # pandas has NaT
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if _is(value, "uuid", "UUID"):
        return str(value)
    if _is(value, "decimal", "Decimal"):
        if not value.is_finite():
            return math.nan if value.is_nan() else float(value)
        return int(value) if value.as_tuple().exponent == 0 else _of_decimal(value)
    if _is(value, "sympy", "Float"):
        return wire.Number(str(value).replace(".e", "e").removesuffix("."))
    if _is(value, "numpy", "ndarray") or _is(value, "numpy", "generic"):
        return _from_numpy(value)
    if hasattr(type(value), "model_dump"):  # Its schema, too, has the aliases.
        return value.model_dump(mode="json", by_alias=True)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        with suppress(TypeError):
            return sorted(value)  # so that the same call reads the same in every process
    return value


def _from_numpy(value: Any) -> Any:
    numpy = sys.modules["numpy"]
    if value.size > limits.ARGUMENT_BYTES:
        return value.ravel()[: limits.ARGUMENT_BYTES].tolist()  # which is enough to be refused
    if value.dtype.kind == "m":  # tolist would give bare nanoseconds, for this and for the next.
        return (value / numpy.timedelta64(1, "s")).tolist()
    if value.dtype.kind == "M":
        texts = numpy.asarray(value).astype(str).astype(object)
        return numpy.where(numpy.isnat(value), math.nan, texts).tolist()
    return _simplified(value.tolist()) if value.dtype.kind == "O" else value.tolist()


def _is(value: object, module: str, kind: str) -> bool:
    """Imports nothing: there is no such value until a cell has imported its module."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_FLOAT_DIGITS = 15  # A float gives back any number that has no more.
_PLAIN_ZEROS = 100  # A Decimal that would need more keeps its exponent.


def _of_decimal(number: Any) -> wire.Number:
    """Takes a finite Decimal."""
    is_plain = abs(number.adjusted()) <= _PLAIN_ZEROS
    return wire.Number(format(number, "f" if is_plain else "e"))


def _of_real(number: Any) -> float:
    """Takes a finite number. A fraction whose digits never end becomes the nearest float."""
    if isinstance(number, wire.Number):
        return number
    if isinstance(number, numbers.Rational):
        return _of_fraction(int(number.numerator), int(number.denominator))
    if float(number) != number and _JSON_NUMBER.fullmatch(digits := str(number)):
        return wire.Number(digits)  # such as NumPy's longdouble, or mpmath's mpf
    return float(number)


def _of_fraction(numerator: int, denominator: int) -> float:
    places = denominator.bit_length()
    scaled, remainder = divmod(abs(numerator) * 10**places, denominator)
    if remainder:
        return numerator / denominator
    digits = str(scaled).rjust(places + 1, "0")
    sign = "-" if numerator < 0 else ""
    return wire.Number(f"{sign}{digits[:-places]}.{digits[-places:].rstrip('0') or 0}")


def _float_or_decimal(digits: str) -> object:
    number = float(digits)
    if repr(number) == digits or (len(digits) <= _FLOAT_DIGITS and "e" not in digits.lower()):
        return number
    from decimal import Decimal  # Few kernels need it.

    return number if Decimal(repr(number)) == Decimal(digits) else Decimal(digits)


def _float_or_number(digits: str) -> float:
    number = _float_or_decimal(digits)
    return number if isinstance(number, float) else wire.Number(digits)


# A child that gave such a number had a Decimal. Tools write floats with spare digits, and a cell
# must be able to do arithmetic on those as on their neighbours.
parse_outcome = wire.parser(_float_or_decimal)
parse_reply = wire.parser(_float_or_number)

"""Numbers with more digits than a float holds, between a cell and JSON."""

import numbers
import re
from typing import Any

from . import wire

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_FLOAT_DIGITS = 15  # A float gives back any number that has no more.
_PLAIN_ZEROS = 100  # A Decimal that would need more keeps its exponent.


def of_decimal(number: Any) -> wire.Number:
    """Takes a finite Decimal."""
    is_plain = abs(number.adjusted()) <= _PLAIN_ZEROS
    return wire.Number(format(number, "f" if is_plain else "e"))


def of_real(number: Any) -> float:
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

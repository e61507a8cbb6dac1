"""Checks of Python values that C cannot make, since it sees them only after conversion."""

import math
import sys
from numbers import Integral, Real
from typing import Any

from hipkiln.errors import InputError

_SMALLEST, _LARGEST = 2.0**-126, (2 - 2.0**-23) * 2.0**127  # Of fp32's normal numbers.


def wrong_type(name: str, expected: str, value: object) -> InputError:
    return InputError(f"{name} must be {expected}, not {type(value).__name__}")


def flag(name: str, value: object) -> bool:
    if type(value) is bool:
        return value
    numpy_bool = getattr(sys.modules.get("numpy"), "bool_", bool)
    if isinstance(value, (numpy_bool, Integral)) and value in (0, 1):
        return bool(value)
    raise wrong_type(name, "True or False", value)


def integer(name: str, value: object) -> int:
    if type(value) is int:
        return value
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    raise wrong_type(name, "an int", value)


def splits(name: str, value: object) -> int:
    if (count := integer(name, value)) < 0:
        raise InputError(f"{name} must be at least 1, or 0 to let hipkiln choose")
    return count


def is_number(value: object) -> bool:
    return isinstance(value, (float, Real)) and not isinstance(value, bool)


def number(name: str, value: Any) -> float:
    """A value that fp32 would turn into zero or infinity is refused. C judges the rest."""
    if type(value) is not float:
        if not is_number(value):
            raise wrong_type(name, "a number", value)
        if hasattr(value, "item"):  # A NumPy scalar would compare in its own type.
            value = value.item()
    if 0 < abs(value) < _SMALLEST or _LARGEST < abs(value) < math.inf:
        raise InputError(f"{name} is out of fp32's range")
    return float(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, "a str", value)
    if not value or "\0" in value:
        raise InputError(f"{name} must be a name, not {value!r}")
    return str(value)

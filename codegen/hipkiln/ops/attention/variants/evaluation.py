"""A variant's steps in NumPy, for the references. Floats are float64."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hipkiln.ops.attention.variants.definition import Definition
from hipkiln.ops.attention.variants.program import Step

_DTYPES = {"bool": np.bool_, "int": np.int32, "float": np.float64}
_LARGEST_INT = 2**31 - 128  # The largest int32 that fp32 holds exactly.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "times": np.multiply,
    "divide": np.divide,
    "negate": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "select": np.where,
    "convert": np.asarray,
    "to_int": lambda a: np.clip(np.nan_to_num(a), -(2**31), _LARGEST_INT),
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}


class Varied(NamedTuple):
    scores: Any  # -inf where a key is hidden,
    slopes: Any  # and there this is 0.


def vary(variant: Definition, arguments: Mapping[str, Any], scores: Any, **places: Any) -> Varied:
    """The places broadcast to the scores. A score of -inf stays so."""
    inputs = places | {"score": scores}
    values: dict[int, Any] = {}

    def value_of(step: Step) -> Any:
        operands = [values[each] for each in step.operands]
        match step.op:
            case "constant":
                return step.value
            case "input":
                return inputs[str(step.value)]
            case "scalar":
                given = arguments[variant.scalars[int(step.value)].name]
                return np.float32(given) if step.type == "float" else given
            case "table":
                table = np.asarray(arguments[variant.tables[int(step.value)].name])
                pairs = zip(operands, table.shape, strict=True)
                return table[tuple(np.clip(index, 0, size - 1) for index, size in pairs)]
            case "floor_divide" | "modulo":
                return _divided(step, *operands)
        return _FUNCTIONS[step.op](*operands)

    with np.errstate(all="ignore"):
        for number, step in variant.program.needed_for(*variant.results).items():
            values[number] = np.asarray(value_of(step)).astype(_DTYPES[step.type])
    new, slopes, is_visible = (values[each] for each in variant.results)
    is_visible = is_visible & (scores != -np.inf) & (new != -np.inf)
    return Varied(np.where(is_visible, new, -np.inf), np.where(is_visible, slopes, 0))


def _divided(step: Step, a: Any, b: Any) -> Any:
    """NumPy gives 0 for an integer divisor of 0, as the language does."""
    if step.type == "int":
        quotient, remainder = np.divmod(a.astype(np.int64), b)
    else:
        quotient = np.floor(a / b)
        remainder = a - quotient * b
    return quotient if step.op == "floor_divide" else remainder

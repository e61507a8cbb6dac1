"""The arguments and results of `gemm_mx`. docs/mx.md gives their meanings."""

from dataclasses import replace
from typing import Any

from hipkiln.ops.gemm import signature
from hipkiln.ops.signature import Fields, In, Parameter, Signature, Tensors

_FP4_PAIRS, _SCALES = "fp4_e2m1fn_x2", "fp8_e8m0fnu"
_BYTES_ARE = {"a": _FP4_PAIRS, "b": _FP4_PAIRS, "a_scale": _SCALES, "b_scale": _SCALES}
_ELEMENTS = {_FP4_PAIRS: "fp4", "fp8_e4m3fn": "fp8"}


class _MxScale(Parameter):
    """The dispatcher judges whether it may be None."""

    is_operand = True

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        if value is not None:
            super().bind(fields, value, tensors)


def _finish(fields: Fields) -> None:
    signature.finish(fields)
    for name, dtype in _BYTES_ARE.items():
        if name in fields and fields[name].dtype == "uint8":
            fields[name] = replace(fields[name], dtype=dtype)


SIGNATURE = Signature(
    In("a"),
    In("b"),
    _MxScale("a_scale"),
    _MxScale("b_scale"),
    *signature.KEYWORDS,
    finish=_finish,
    check_indices=signature.check_routing,
    aliases=signature.ALIASES,
)


def logged(fields: Fields) -> dict[str, Any]:
    dtype, b_dtype = (_ELEMENTS.get(fields[name].dtype, fields[name].dtype) for name in "ab")
    k = fields["a"].shape[1] * (2 if dtype == "fp4" else 1)
    return signature.logged(fields) | {"k": k, "dtype": dtype, "b_dtype": b_dtype}

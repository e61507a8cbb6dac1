"""`quantize` and `to_fnuz`, which make the inputs of the GEMMs.

They take NumPy arrays or torch tensors, and work on the tensor's own device. `xp` is whichever of
the two modules applies.
"""

import sys
from typing import Any

import ml_dtypes
import numpy as np

from hipkiln.errors import InputError
from hipkiln.runtime import mx

_BLOCK = 128
_ENCODINGS = {"ocp": ("float8_e4m3fn", 448.0), "fnuz": ("float8_e4m3fnuz", 240.0)}
_SMALLEST_SCALE = 2.0**-126
_OCP_NAN_BITS, _FNUZ_NAN = 0x7F, 0x80


def quantize(x: Any, scales: str, operand: str, encoding: str = "ocp") -> tuple[Any, Any]:
    """Converts a matrix to FP8 or MX, and returns it with the scales that the GEMM takes.

    For `gemm_fp8`, each scale is fp32, and maps the largest magnitude under it to the largest FP8
    value. For `gemm_mx`, it is a power of two by OCP's rule, in a uint8.

    Args:
        x: A NumPy array or torch tensor of floats, with two axes. For "b", a third may come
            first, with a matrix for each group.
        scales: What each FP8 scale covers: the whole "tensor", a "row" or a "block". Or else an
            MX format: "mxfp4" or "mxfp8".
        operand: Whether `x` will be the GEMM's "a" or "b", whose scales have different shapes.
        encoding: "fnuz" for `gemm_fp8` on gfx942, or "ocp" for all else.
    """
    _require("scales", scales, ("tensor", "row", "block", *mx.FORMATS))
    _require("operand", operand, ("a", "b"))
    _require("encoding", encoding, tuple(_ENCODINGS))
    if scales in mx.FORMATS and encoding != "ocp":
        raise InputError(f'{scales} has only the encoding "ocp", which gfx942 takes too')
    xp, dtypes = _namespace("x", x)
    if x.ndim not in (2, 2 + (operand == "b")) or not _holds_floats(x):
        raise InputError(f"x must be a matrix of floats, not {x.dtype} of shape {tuple(x.shape)}")
    if scales in mx.FORMATS:
        return mx.quantize(x, scales, xp, dtypes)
    return _to_fp8(x, scales, operand, encoding)


def _to_fp8(x: Any, scales: str, operand: str, encoding: str) -> tuple[Any, Any]:
    xp, dtypes = _namespace("x", x)
    *groups, rows, columns = x.shape
    dtype, largest = _ENCODINGS[encoding]

    # Each scale covers a block of `height` by `width`, and there are `down` by `across` of those.
    height = {"tensor": max(rows, 1), "row": 1, "block": 1 if operand == "a" else _BLOCK}[scales]
    width = _BLOCK if scales == "block" else max(columns, 1)
    down = 1 if scales == "tensor" else -(-rows // height)
    across = -(-columns // width) if scales == "block" else 1
    padded = xp.zeros((*groups, down * height, across * width), dtype=xp.float32, device=x.device)
    padded[..., :rows, :columns] = x
    blocks = padded.reshape(*groups, down, height, across, width)

    scale = xp.clip(xp.amax(abs(blocks), (-3, -1)) / largest, _SMALLEST_SCALE, None)
    scaled = xp.clip(blocks / scale[..., None, :, None], -largest, largest).reshape(padded.shape)
    values = xp.empty(x.shape, dtype=getattr(dtypes, dtype), device=x.device)
    values[...] = scaled[..., :rows, :columns]
    if groups:
        return values, scale if scales == "block" else scale[..., 0]
    if scales == "tensor":
        return values, scale.reshape(())
    return values, scale.T if (scales, operand) == ("row", "b") else scale


def to_fnuz(x: Any, scale: Any) -> tuple[Any, Any]:
    """OCP e4m3 data and its scales, as gfx942 reads them. No value changes.

    The same bits mean half as much in FNUZ, so the scales double. Only -0 and NaN get new bits.
    Scales of fp16 or 8 bits come back as fp32, which has room to double them.
    """
    xp, dtypes = _namespace("x", x)
    if x.dtype != dtypes.float8_e4m3fn:
        raise InputError(f"x is {x.dtype}; it must be float8_e4m3fn")
    # OCP's -0 has the bits of FNUZ's only NaN, so it becomes 0, and OCP's two NaNs take its place.
    bits = x.view(xp.uint8)
    converted = bits * (bits != _FNUZ_NAN)
    converted = xp.where(bits & _OCP_NAN_BITS == _OCP_NAN_BITS, _FNUZ_NAN, converted)
    return converted.view(dtypes.float8_e4m3fnuz), _doubled(scale)


def _doubled(scale: Any) -> Any:
    if isinstance(scale, (int, float)):
        return scale * 2
    if isinstance(scale, np.generic):
        return _doubled(np.asarray(scale))[()]
    xp, _ = _namespace("scale", scale)
    if not _holds_floats(scale):
        raise InputError(
            f"scale is {scale.dtype}; it must hold floats. "
            "If these bytes are e8m0 scales, view them as float8_e8m0fnu"
        )
    if scale.dtype == xp.float16 or scale.dtype.itemsize == 1:
        scale = scale.astype(np.float32) if xp is np else scale.float()
    doubled = scale + scale
    return np.asarray(doubled) if xp is np else doubled  # NumPy makes a scalar of rank 0.


def _holds_floats(x: Any) -> bool:
    """One in each element: torch cannot convert its pairs of FP4."""
    return "float" in str(x.dtype) and not str(x.dtype).endswith("_x2")


def _namespace(name: str, x: Any) -> tuple[Any, Any]:
    """The module with the array functions for `x`, and the one with its FP8 dtypes."""
    if isinstance(x, np.ndarray):
        return np, ml_dtypes
    if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        return torch, torch
    raise InputError(f"{name} must be a NumPy array or a torch tensor, not {type(x).__name__}")


def _require(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")

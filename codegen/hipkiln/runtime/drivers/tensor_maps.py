"""Encodes Hopper's tensor maps, through ctypes: it takes half the time of cuda-bindings."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from hipkiln.runtime.drivers.base import TensorMap

MAP_BYTES = 128

_SHAPE, _STRIDES, _BOX = struct.Struct("=4Q"), struct.Struct("=3Q"), struct.Struct("=4I")
_pointer = ctypes.c_void_p.from_param  # Quicker to make, and to pass, than a c_void_p.
_ELEMENT_STRIDES = _BOX.pack(1, 1, 1, 1)

# From cuda.h.
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2}  # By bytes.
_INTERLEAVE_NONE, _SWIZZLE_128B, _FILL_WITH_ZEROS = 0, 3, 0
_L2_PROMOTION_128B, _L2_PROMOTION_256B = 2, 3


def encode(of: TensorMap, kernarg_address: int) -> int:
    """Into an argument that is aligned to 64 bytes, with the device current. Gives the status."""
    status: int = _driver().cuTensorMapEncodeTiled(
        _pointer(kernarg_address + of.kernarg_offset),
        _UNSIGNED_TYPES[of.element_bytes],
        len(of.shape),
        _pointer(of.address),
        _SHAPE.pack(*of.shape),
        _STRIDES.pack(*of.strides_bytes),
        _BOX.pack(*of.box),
        _ELEMENT_STRIDES,
        _INTERLEAVE_NONE,
        _SWIZZLE_128B,
        _L2_PROMOTION_256B if _has_short_rows_close_by(of) else _L2_PROMOTION_128B,
        _FILL_WITH_ZEROS,
    )
    return status


def _has_short_rows_close_by(of: TensorMap) -> bool:
    """L2 then fetches 256 bytes at a time, which on an H100 read an FP8 cache 1.5% sooner."""
    return of.shape[0] * of.element_bytes == 128 and not {128, 256}.isdisjoint(of.strides_bytes)


def mover(map_address: int, to: ctypes.c_void_p) -> Callable[[], int]:
    """Each call moves an encoded map to the address that `to` then holds, and gives the status."""
    return partial(_driver().cuTensorMapReplaceAddress, _pointer(map_address), to)


@cache
def _driver() -> Any:
    return ctypes.PyDLL("libcuda.so.1")  # These calls are too short to hand the GIL over.

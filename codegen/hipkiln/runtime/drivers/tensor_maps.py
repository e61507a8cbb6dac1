"""Encodes Hopper's tensor maps, through ctypes: it takes half the time of cuda-bindings."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

from hipkiln.runtime.drivers.base import TensorMap

MAP_BYTES = 128

_ALIGNMENT = 64
_LISTS = struct.Struct("=4Q3Q4I4I")  # Shape, strides, box and element strides. They follow the map.
_Memory = ctypes.c_uint8 * (_ALIGNMENT + MAP_BYTES + _LISTS.size)

# From cuda.h.
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2}  # By bytes.
_INTERLEAVE_NONE, _SWIZZLE_128B, _L2_PROMOTION_128B, _FILL_WITH_ZEROS = 0, 3, 2, 0

InContext = Callable[[Any, tuple[int, ...]], None]


class EncodedMap:
    """`in_context(function, arguments)` makes a checked call with the device current."""

    def __init__(self, of: TensorMap, in_context: InContext) -> None:
        memory = _Memory()
        shift = -ctypes.addressof(memory) % _ALIGNMENT
        self.bytes = memoryview(memory).cast("B")[shift : shift + MAP_BYTES]
        self._pointer, self._in_context = ctypes.addressof(memory) + shift, in_context
        encode, self._replace_address = _functions()

        lists = self._pointer + MAP_BYTES
        _LISTS.pack_into(memory, shift + MAP_BYTES, *of.shape, *of.strides_bytes, *of.box, *[1] * 4)
        arguments = (
            *(self._pointer, _UNSIGNED_TYPES[of.element_bytes], len(of.shape), of.address),
            *(lists, lists + 32, lists + 56, lists + 72),
            *(_INTERLEAVE_NONE, _SWIZZLE_128B, _L2_PROMOTION_128B, _FILL_WITH_ZEROS),
        )
        in_context(encode, arguments)

    def at(self, address: int) -> memoryview:
        """Moves it to a tensor that differs in its address alone."""
        if self._replace_address(self._pointer, address):  # The thread may have no context.
            self._in_context(self._replace_address, (self._pointer, address))
        return self.bytes


@cache
def _functions() -> tuple[Any, Any]:
    driver = ctypes.PyDLL("libcuda.so.1")  # These calls are too short to hand the GIL over.
    encode, replace_address = driver.cuTensorMapEncodeTiled, driver.cuTensorMapReplaceAddress
    pointer, number = ctypes.c_void_p, ctypes.c_int
    encode.argtypes = pointer, number, number, *[pointer] * 5, *[number] * 4
    replace_address.argtypes = pointer, pointer
    return encode, replace_address

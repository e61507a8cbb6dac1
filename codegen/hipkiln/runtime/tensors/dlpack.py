"""Tensors of any other framework, through DLPack. NumPy's own importer lacks bf16, FP8 and GPUs."""

import ctypes
import sys
from math import prod
from typing import Any

import numpy as np

from hipkiln.errors import InputError
from hipkiln.runtime.tensors.base import (
    HOST,
    Allocator,
    Framework,
    Tensor,
    Wanted,
    contiguous_strides,
    unsupported_dtype,
)
from hipkiln.runtime.tensors.numpy_arrays import as_array, new_array

# The numbers and structs are those of dlpack.h, version 1.1.
_CODES = {  # The type code, the bits and the lanes.
    "int8": (0, 8, 1),
    "int32": (0, 32, 1),
    "int64": (0, 64, 1),
    "uint8": (1, 8, 1),
    "fp16": (2, 16, 1),
    "fp32": (2, 32, 1),
    "bf16": (4, 16, 1),
    "bool": (6, 8, 1),
    "fp8_e4m3fn": (10, 8, 1),
    "fp8_e4m3fnuz": (11, 8, 1),
    "fp8_e8m0fnu": (14, 8, 1),
    "fp4_e2m1fn_x2": (17, 4, 2),
}
_OUR_DTYPES = {code: ours for ours, code in _CODES.items()}
_HOST_TYPES = (1, 3, 11)  # Plain, and pinned by CUDA or ROCm.
_GPU_TYPES = {2: "cuda", 13: "cuda", 10: "hip"}
_READ_ONLY, _COPIED = 1, 2


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_DLTensor, int]:
    """A capsule's tensor and flags. It stays unconsumed, so it frees the tensor when it dies."""
    if _capsule_name(capsule) != b"dltensor_versioned":
        return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0
    address = _capsule_pointer(capsule, b"dltensor_versioned")
    managed = _DLManagedTensorVersioned.from_address(address)
    if managed.major != 1:
        raise BufferError(f"it has DLPack version {managed.major}")
    return managed.tensor, managed.flags


class DLPack(Framework):
    def describe(self, name: str, value: Any, stream: int | None) -> Tensor:
        try:
            device_type, index = value.__dlpack_device__()
            if device_type in _HOST_TYPES:
                device, order = HOST, {}
            elif device_type in _GPU_TYPES:
                kind = _GPU_TYPES[device_type]
                # The producer makes this stream wait for its own. CUDA's default is spelt 1.
                device, order = f"{kind}:{index}", {"stream": stream or int(kind == "cuda")}
            else:
                raise BufferError(f"its device has DLPack type {int(device_type)}")
            try:
                capsule = value.__dlpack__(**order, max_version=(1, 1))
            except TypeError:  # It predates version 1.
                capsule = value.__dlpack__(**order)
            tensor, flags = _open(capsule)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"cannot take {name} through DLPack: {error}") from error
        dtype = _OUR_DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
        if dtype is None:
            number = f"{tensor.code} of DLPack, in {tensor.lanes} x {tensor.bits} bits"
            raise unsupported_dtype(name, getattr(value, "dtype", number))
        shape = tuple(tensor.shape[: tensor.ndim])
        strides = tensor.strides[: tensor.ndim] if tensor.strides else contiguous_strides(shape)
        address, writable = tensor.data + tensor.byte_offset, not flags & (_READ_ONLY | _COPIED)
        return Tensor(address, dtype, shape, tuple(strides), device, value, writable, capsule)

    def new(self, wanted: Wanted, stream: int | None, allocate: Allocator) -> Tensor:
        """hipkiln allocates the memory, and the caller's framework wraps it."""
        name, like, shape, dtype, _ = wanted
        from_dlpack = getattr(_namespace(like.value), "from_dlpack", None)
        if from_dlpack is None:
            remedy = "pass out=" if name == "out" else "pass NumPy arrays or torch tensors"
            raise InputError(
                f"cannot make {name} as a {type(like.value).__name__}, "
                f"whose library has no from_dlpack; {remedy}"
            )
        ours = Tensor(0, dtype, shape, contiguous_strides(shape))
        if like.device == HOST:
            ours.lease = on_host = new_array(wanted, np.dtype(f"i{ours.element_bytes}"))
            ours.address = on_host.ctypes.data
        else:
            ours.lease = on_device = allocate(prod(shape) * ours.element_bytes)
            ours.address = on_device.address
        try:
            value = from_dlpack(_Export(ours, like.value.__dlpack_device__()))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"cannot make {name} as a {type(like.value).__name__} of {dtype}: {error}"
            ) from error
        return self.describe(name, value, stream)  # Asked anew, as `from_dlpack` may copy.


def _namespace(value: Any) -> object:
    if hasattr(value, "__array_namespace__"):
        return value.__array_namespace__()
    return sys.modules.get(type(value).__module__.partition(".")[0])


class _Export:
    """Exports a Tensor. NumPy makes and frees the capsule, and this sets its dtype and device."""

    def __init__(self, tensor: Tensor, device: tuple[int, int]) -> None:
        self._tensor = tensor
        self._device = (1, 0) if device[0] in _HOST_TYPES else device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, **_: object) -> object:
        capsule = as_array(self._tensor).__dlpack__(max_version=max_version)
        exported, _flags = _open(capsule)
        exported.code, exported.bits, exported.lanes = _CODES[self._tensor.dtype]
        exported.device_type, exported.device_id = self._device
        return capsule

"""NumPy arrays, and NumPy views of any tensor in host memory."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hipkiln.errors import InputError
from hipkiln.runtime.tensors.base import (
    DTYPES,
    HOST,
    Allocator,
    Framework,
    Tensor,
    Wanted,
    unsupported_dtype,
)


@cache
def _numpy_dtype(ours: str) -> np.dtype[Any]:
    """ml_dtypes takes longer to import than a library does to load, so it waits until needed."""
    name = "bool_" if ours == "bool" else DTYPES[ours]
    module = np if hasattr(np, name) else import_module("ml_dtypes")
    dtype: np.dtype[Any] = np.dtype(getattr(module, name))
    return dtype


@cache
def _our_dtype(dtype: np.dtype[Any]) -> str | None:
    namesakes = (ours for ours, name in DTYPES.items() if name == dtype.name)
    return next((ours for ours in namesakes if _numpy_dtype(ours) == dtype), None)


class NumPy(Framework):
    def describe(self, name: str, value: Any, stream: int | None) -> Tensor:
        if not (dtype := _our_dtype(value.dtype)):
            raise unsupported_dtype(name, value.dtype)
        if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
            raise InputError(f"{name} is a masked array, and its mask would be ignored")
        size = value.itemsize
        if any(n > 1 and step % size for n, step in zip(value.shape, value.strides, strict=True)):
            raise InputError(
                f"{name} has strides of {value.strides} bytes, which are not whole elements"
            )
        strides = tuple(step // size for step in value.strides)
        address, read_only = value.__array_interface__["data"]
        return Tensor(address, dtype, value.shape, strides, HOST, value, not read_only)

    def new(self, wanted: Wanted, stream: int | None, allocate: Allocator) -> Tensor:
        return self.describe(wanted.name, new_array(wanted, _numpy_dtype(wanted.dtype)), stream)


def new_array(wanted: Wanted, dtype: np.dtype[Any]) -> NDArray[Any]:
    name, _, shape, _, zeroed = wanted
    try:
        return (np.zeros if zeroed else np.empty)(shape, dtype)
    except (MemoryError, ValueError):
        raise InputError(f"{name} would have shape {shape}, too large to allocate") from None


@dataclass
class _Memory:
    __array_interface__: dict[str, Any]
    owner: object


def as_array(tensor: Tensor) -> NDArray[Any]:
    """The tensor's elements in place, as signed integers of their own width."""
    size = tensor.element_bytes
    if 0 in tensor.shape:  # Its address may be null.
        return np.empty(tensor.shape, f"i{size}")
    interface = {
        "version": 3,
        "data": (tensor.address, False),
        "typestr": f"=i{size}",
        "shape": tuple(tensor.shape),
        "strides": tuple(step * size for step in tensor.strides),
    }
    return np.asarray(_Memory(interface, tensor))

"""Makes the arrays of a trial run, in memory whose unused parts give away any read of them."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from hipkiln.arches import Arch
from hipkiln.ops.memory import lazy_zeros

_ALIGNMENT_BYTES = 16
_NUMPY_DTYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "int32": np.int32,
    "int64": np.int64,
    "uint8": np.uint8,
    "fp8_ocp": ml_dtypes.float8_e4m3fn,
    "bool": np.bool_,
}


def numpy_dtype(name: str, arch: Arch) -> np.dtype[Any]:
    fp8 = ml_dtypes.float8_e4m3fnuz if arch.fp8 == "fnuz" else ml_dtypes.float8_e4m3fn
    dtype: np.dtype[Any] = np.dtype(fp8 if name == "fp8" else _NUMPY_DTYPES[name])
    return dtype


@dataclass(frozen=True)
class Arrays:
    arch: Arch
    views: str  # How they lie in memory: see `Problem.views`.
    random: np.random.Generator
    filled: bool = True  # If not, only `holding` and `uniform` touch the memory.
    has_memory: ClassVar[bool] = True  # Only `Placeholders` has none.

    def blank(self, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        """All NaN, or for indices, far out of range. So is the memory between its rows."""
        element = numpy_dtype(dtype, self.arch)
        per_alignment = _ALIGNMENT_BYTES // element.itemsize
        order, padded, shift = self._layout(shape, element)
        count = math.prod(padded)
        room = count + per_alignment + shift
        if self.filled:
            memory = np.full(room, {"i": 2**31 - 1, "u": 255}.get(element.kind, np.nan), element)
        else:
            memory = lazy_zeros(room * element.itemsize).view(element)
        start = -memory.ctypes.data % _ALIGNMENT_BYTES // element.itemsize + shift
        stored = memory[start : start + count].reshape([padded[axis] for axis in order])
        return stored.transpose(np.argsort(order))[tuple(slice(size) for size in shape)]

    def holding(self, values: Any, dtype: str) -> NDArray[Any]:
        """Set even without `filled`. Being read-only tells a benchmark to keep the values."""
        array = self.blank(np.shape(values), dtype)
        array[...] = values
        array.flags.writeable = False
        return array

    def uniform(self, shape: tuple[int, ...], low: float, high: float) -> NDArray[Any]:
        return self.holding(self.random.uniform(low, high, shape), "fp32")

    def first_columns(self, array: NDArray[Any], count: int) -> NDArray[Any]:
        return array[..., :count]

    def fill_normal(self, array: NDArray[Any], where: Any = ..., deviation: float = 1) -> None:
        if self.filled:
            array[where] = deviation * self.random.standard_normal(array[where].shape, np.float32)

    def normal(self, shape: tuple[int, ...], dtype: str, deviation: float = 1) -> NDArray[Any]:
        array = self.blank(shape, dtype)
        self.fill_normal(array, deviation=deviation)
        return array

    def _layout(
        self, shape: tuple[int, ...], element: np.dtype[Any]
    ) -> tuple[list[int], list[int], int]:
        """The order of the axes in memory, their sizes there, and how far the start is shifted."""
        order, padded = list(range(len(shape))), list(shape)
        if self.views != "contiguous":
            order[:-1] = self.random.permutation(order[:-1])
            padded = [size + int(self.random.integers(3)) for size in shape]
            per_alignment = _ALIGNMENT_BYTES // element.itemsize
            padded[-1] = shape[-1] + per_alignment * int(self.random.integers(3))
        shift = int(self.views == "unaligned")
        padded[-1] += shift
        return order, padded, shift


class Placeholder(NamedTuple):
    """Where an array's elements would lie."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    shift_bytes: int

    @property
    def T(self) -> "Placeholder":
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])


@dataclass(frozen=True)
class Placeholders(Arrays):
    """Gives a Placeholder in place of each array: enough to plan with, at any size."""

    filled: bool = False
    has_memory = False

    def blank(self, shape: tuple[int, ...], dtype: str) -> Any:
        element = numpy_dtype(dtype, self.arch)
        order, padded, shift = self._layout(shape, element)
        steps = {axis: math.prod(padded[a] for a in order[i + 1 :]) for i, axis in enumerate(order)}
        strides = tuple(steps[axis] for axis in range(len(shape)))
        return Placeholder(element, shape, strides, shift * element.itemsize)

    def holding(self, values: Any, dtype: str) -> Any:
        return self.blank(np.shape(values), dtype)

    def first_columns(self, array: Any, count: int) -> Any:
        return array._replace(shape=(*array.shape[:-1], count))

    def uniform(self, shape: tuple[int, ...], low: float, high: float) -> Any:
        return self.blank(shape, "fp32")

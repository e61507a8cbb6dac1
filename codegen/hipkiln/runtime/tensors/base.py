"""What hipkiln needs to know about a tensor, and about the framework that it came from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from hipkiln.errors import InputError

HOST = "cpu"

# hipkiln's name for each dtype, with the name that NumPy, ml_dtypes and torch agree on.
KERNEL_DTYPES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "int32": "int32",
    "fp8_e4m3fn": "float8_e4m3fn",
    "fp8_e4m3fnuz": "float8_e4m3fnuz",
    "int64": "int64",
    "fp8_e8m0fnu": "float8_e8m0fnu",
    "fp4_e2m1fn_x2": "float4_e2m1fn_x2",  # NumPy lacks it.
    "bool": "bool",
}
DTYPES = KERNEL_DTYPES | {"uint8": "uint8", "int8": "int8"}  # The last two suit a workspace.
_ELEMENT_BYTES = dict.fromkeys(DTYPES, 1) | {
    "fp16": 2,
    "bf16": 2,
    "fp32": 4,
    "int32": 4,
    "int64": 8,
}


@dataclass(slots=True)
class Tensor:
    """A view of memory. With only the first four fields, it can be planned for but not run."""

    address: int
    dtype: str  # A key of DTYPES.
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    device: str | None = None  # HOST, "hip:0", "cuda:1".
    value: Any = None  # The caller's own object.
    writable: bool = True
    lease: object = None  # What else keeps the memory alive.

    @property
    def element_bytes(self) -> int:
        return _ELEMENT_BYTES[self.dtype]

    @property
    def span(self) -> tuple[int, int]:
        """The address of its lowest byte, and the one after its highest."""
        if 0 in self.shape:
            return self.address, self.address
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + 1
        return self.address + below * self.element_bytes, self.address + above * self.element_bytes

    @property
    def contiguous(self) -> bool:
        dimensions = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or a == b for size, a, b in dimensions)


class Wanted(NamedTuple):
    """A result to allocate: contiguous, of the kind and on the device of `like`."""

    name: str
    like: Tensor
    shape: tuple[int, ...]
    dtype: str
    zeroed: bool = False  # It has an effect only in host memory.


Allocator = Callable[[int], Tensor]


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def unsupported_dtype(name: str, dtype: object) -> InputError:
    kind = str(dtype).removeprefix("torch.").rstrip("0123456789")
    advice = {
        "int": "; indices and lengths must be int32",
        "uint": "; if these bytes are e8m0 scales, view them as float8_e8m0fnu",
        "float": "; give biases, scales, slopes, sinks and LSEs as float32",
    }
    if name == "mask":
        return InputError(f"mask has dtype {dtype}; it must be bool")
    if kind == "uint" and name in ("a", "b"):
        advice[kind] = "; MXFP4 is for gemm_mx"
    if kind == "int" and name in ("a", "b"):
        advice[kind] = "; if these bytes are MXFP4, view them as uint8, for gemm_mx"
    known = ", ".join(KERNEL_DTYPES)
    return InputError(f"{name} has dtype {dtype}; hipkiln knows {known}{advice.get(kind, '')}")


class Framework(ABC):
    """One kind of tensor. Streams are the driver's handles; None is the framework's current one."""

    streamed: "StreamedFramework | None" = None  # Itself, if it is one. `isinstance` is slow here.

    @abstractmethod
    def describe(self, name: str, value: Any, stream: int | None) -> Tensor:
        """The caller's argument `name`, which is about to be used on `stream`."""

    @abstractmethod
    def new(self, wanted: Wanted, stream: int | None, allocate: Allocator) -> Tensor:
        """`allocate(bytes)` gives memory from the driver, for a framework with no allocator."""


class StreamedFramework(Framework):
    """One whose current stream is known, and whose allocator works under graph capture: torch.

    Only its tensors take the fast path of `repeats.py`, which most of these methods serve.
    """

    address: Callable[[Any], int]  # Of one of its tensors.

    def __init__(self) -> None:
        self.streamed = self

    @abstractmethod
    def current_stream(self, index: int) -> Callable[[], int]:
        """A function that gives the calling thread's current stream on that GPU."""

    @abstractmethod
    def owns(self, value: object) -> bool: ...

    @abstractmethod
    def layout(self, value: Any) -> Hashable:
        """All that `describe` looks at, but the address. RuntimeError if it cannot tell."""

    def recogniser(self, values: Sequence[Any]) -> Callable[..., bool]:
        """A quick test that other tensors have the layouts of these. It may wrongly say no."""
        layouts = [*map(self.layout, values)]
        return lambda *others: [*map(self.layout, others)] == layouts

    @abstractmethod
    def maker(self, like: Tensor, result: Tensor) -> Callable[[Any], Any]:
        """A function that, given a tensor such as `like`, allocates one such as `result`."""

    @abstractmethod
    def share(self, tensor: Tensor) -> None:
        """Keeps a tensor's memory from being reused while the current stream may need it."""

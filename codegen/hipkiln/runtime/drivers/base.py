"""The interface that the HIP driver, the CUDA driver, the emulator and the simulator share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from hipkiln.library.manifest import BuiltInstance, Manifest

CpuKind = Literal["emulator", "simulator"]
CPU_KINDS: tuple[CpuKind, ...] = get_args(CpuKind)


@dataclass(frozen=True)
class Device:
    kind: Literal["hip", "cuda"] | CpuKind
    index: int
    arch: str  # Without target features. It may be one that hipkiln has no record of.
    product: str
    compute_units: int

    def __str__(self) -> str:
        """The `device` argument that names it."""
        return f"{self.kind}:{self.arch if self.kind in CPU_KINDS else self.index}"


@dataclass(frozen=True)
class Launch:
    """All that another runtime needs to launch one kernel of a plan."""

    kernel: str
    code_object: Path
    grid: tuple[int, int, int]  # In workgroups.
    block: tuple[int, int, int]
    lds_bytes: int  # Dynamic LDS only.
    kernarg: bytes


class TensorMap(NamedTuple):
    """A `hipkiln_tensor_map`."""

    address: int
    kernarg_offset: int
    element_bytes: int
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]


@dataclass(frozen=True)
class Region:
    """Memory that a call may touch. The emulator checks accesses against these."""

    name: str
    role: Literal["input", "output", "workspace"]
    address: int
    element_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements; any sign.


@dataclass(frozen=True)
class Allocation:
    address: int
    owner: object  # The memory lives as long as this does.


class Driver(ABC):
    """One device. A stream is the driver's own handle as an int; 0 is the default stream."""

    device: Device
    address_tag = 0  # Added to each address that a kernel is given: see the emulator's kAddressTag.

    def check_can_run(self, manifest: Manifest) -> None:  # noqa: B027
        """Raises LibraryError if it needs a part of the library that a wheel left out."""

    @abstractmethod
    def load(self, library: Path, manifest: Manifest, instance: BuiltInstance) -> dict[str, object]:
        """Loads an instance, and returns a handle for each of its kernels, by symbol."""

    @abstractmethod
    def prepare(
        self, launches: Sequence[tuple[object, Launch]], regions: Sequence[Region]
    ) -> Callable[[int], None]:
        """A function that queues these launches on a stream, and asks nothing else of the GPU."""

    def with_tensor_maps(self, kernarg: bytes, maps: Sequence[TensorMap]) -> bytes:
        """The argument with these maps encoded into it. Only NVIDIA's kernels have any."""
        raise NotImplementedError

    @abstractmethod
    def allocate(self, size_bytes: int) -> Allocation:
        """Device memory, aligned to 256 bytes, with any content."""

    @abstractmethod
    def upload(self, address: int, host_address: int, size_bytes: int, stream: int) -> None:
        """Copies to the device, in stream order, and waits for the copy."""

    @abstractmethod
    def download(self, host_address: int, address: int, size_bytes: int, stream: int) -> None:
        """Copies from the device, in stream order, and waits for the copy."""

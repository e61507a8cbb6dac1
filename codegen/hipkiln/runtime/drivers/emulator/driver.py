"""The emulator behind the driver interface."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hipkiln.arches import ARCHES, Arch, find_arch
from hipkiln.errors import DeviceError, InputError, LibraryError
from hipkiln.library.manifest import BuiltInstance, Manifest, Part
from hipkiln.runtime.drivers.base import Allocation, CpuKind, Device, Driver, Launch, Region
from hipkiln.runtime.drivers.emulator.compiler import load_kernels
from hipkiln.runtime.drivers.emulator.interface import (
    ADDRESS_TAG,
    CKernel,
    CLaunch,
    CRegion,
    Runnable,
)
from hipkiln.runtime.drivers.emulator.memory import CheckedRegion
from hipkiln.runtime.drivers.emulator.trace import LdsTrace

MAX_WORKGROUPS = 1 << 26  # Of one launch: their order is held in memory.
MAX_LAUNCHES = 255  # Of one call: a byte records which one wrote what.
_ALIGNMENT_BYTES = 256


class Emulator(Driver):
    """Launches finish before they return. These attributes are read at each run:

    seed: picks the order of the workgroups.
    time_limit_s: the CPU time after which a workgroup counts as endless.
    must_write: by the name of an output region, the elements that a call has to write: True for
        all, or a mask that broadcasts to the region's shape.
    lds_trace: if set, it gathers the address of every LDS access.
    """

    kind: CpuKind = "emulator"
    product = "wave emulator"
    address_tag = ADDRESS_TAG
    needs: Part = "sources"  # The part of a library that it runs.

    def __init__(self, arch: str | Arch, compute_units: int | None = None) -> None:
        self.arch = find_arch(str(arch))
        if not self.arch.emulated:
            emulated = ", ".join(name for name, known in ARCHES.items() if known.emulated)
            done = self.kind.removesuffix("or") + "ed"  # "emulated", or "simulated".
            raise InputError(f"{self.arch} is not {done}; the {self.kind} covers {emulated}")
        if compute_units is None:
            compute_units = self.arch.compute_units
        if compute_units < 1:
            raise InputError(f"compute_units must be at least 1, not {compute_units}")
        self.device = Device(self.kind, 0, self.arch.name, self.product, compute_units)
        self.seed = 0
        self.time_limit_s = 30.0
        self.must_write: Mapping[str, ArrayLike] = {}
        self.lds_trace: LdsTrace | None = None

    def load(self, library: Path, manifest: Manifest, instance: BuiltInstance) -> dict[str, object]:
        if instance.arch != self.arch.name:
            raise LibraryError(f"{instance.name} is for {instance.arch}, not for {self.device}")
        instance.code_object.read(library)  # What a GPU would refuse is refused here too.
        return self._kernels(library, manifest, instance)

    def check_can_run(self, manifest: Manifest) -> None:
        manifest.require(self.needs, f"the {self.kind}")

    def _kernels(
        self, library: Path, manifest: Manifest, instance: BuiltInstance
    ) -> dict[str, object]:
        def read(path: str) -> bytes | None:
            stored = manifest.sources.get(path)
            return stored.read(library) if stored else None

        return load_kernels(read, instance.source, instance.kernels, self.arch)

    def load_source(self, root: Path, source: str, kernels: Sequence[str]) -> dict[str, object]:
        """Like `load`, for a file in a folder laid out as `hipkiln generate` writes it."""

        def read(path: str) -> bytes | None:
            return (root / path).read_bytes() if (root / path).is_file() else None

        return load_kernels(read, source, kernels, self.arch)

    def prepare(
        self, launches: Sequence[tuple[object, Launch]], regions: Sequence[Region]
    ) -> Callable[[int], None]:
        if len(launches) > MAX_LAUNCHES:
            raise DeviceError(f"the emulator runs at most {MAX_LAUNCHES} launches in one call")
        checked = [_checked(handle, launch) for handle, launch in launches]
        occupied = [region for region in regions if all(region.shape)]
        return lambda stream: self._run(checked, occupied)

    def _run(
        self, launches: Sequence[tuple[Runnable, CKernel, Launch]], regions: Sequence[Region]
    ) -> None:
        memory = [CheckedRegion(region, self.must_write.get(region.name)) for region in regions]
        descriptions = (CRegion * len(memory))(*(region.description for region in memory))
        random = np.random.default_rng(self.seed)
        for number, (kernel, described, launch) in enumerate(launches, 1):
            kernarg = self.allocate(len(launch.kernarg))
            ctypes.memmove(kernarg.address, launch.kernarg, len(launch.kernarg))
            description = CLaunch(
                kernel=ctypes.pointer(described),
                kernarg=kernarg.address,
                regions=descriptions,
                region_count=len(memory),
                number=number,
                grid=tuple(launch.grid),
                lds_limit_bytes=self.arch.lds_bytes - launch.lds_bytes,
                time_limit_s=self.time_limit_s,
                lds_trace=ctypes.pointer(self.lds_trace.description) if self.lds_trace else None,
            )
            workgroups = np.arange(math.prod(launch.grid), dtype=np.uint32)
            random.shuffle(workgroups)
            kernel.run(description, workgroups)
        for region in memory:
            region.check_written(" + ".join(kernel.name for kernel, *_ in launches) or "no launch")

    def allocate(self, size_bytes: int) -> Allocation:
        # All ones is NaN in each float format but FNUZ, and no counter's starting value.
        memory = np.full(size_bytes + _ALIGNMENT_BYTES, 0xFF, np.uint8)
        return Allocation(memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT_BYTES, memory)

    def upload(self, address: int, host_address: int, size_bytes: int, stream: int) -> None:
        ctypes.memmove(address, host_address, size_bytes)

    def download(self, host_address: int, address: int, size_bytes: int, stream: int) -> None:
        ctypes.memmove(host_address, address, size_bytes)


def _checked(kernel: object, launch: Launch) -> tuple[Runnable, CKernel, Launch]:
    """Raises DeviceError unless the launch fits its kernel, a GPU and the emulator."""
    assert isinstance(kernel, Runnable)
    description = kernel.describe(launch)
    x, y, z = grid = launch.grid
    if min(grid) < 1 or x * description.threads >= 1 << 32 or max(y, z) > 65535:
        raise kernel.refusal(f"the grid {grid} is empty, or beyond what every GPU can launch")
    if x * y * z > MAX_WORKGROUPS:
        raise kernel.refusal(f"the grid {grid} is over the emulator's {MAX_WORKGROUPS} workgroups")
    return kernel, description, launch

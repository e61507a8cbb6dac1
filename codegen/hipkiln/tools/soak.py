"""Runs a problem hundreds of times on a GPU, and requires the same bits every time.

A race may spoil one tile in a hundred thousand. To get through millions, tensors never leave the
device: two small kernels of the soak's own fill them and compare them.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hipkiln import toolchain
from hipkiln.arches import find_arch
from hipkiln.library.cache import kept_entry, mended
from hipkiln.library.manifest import Manifest
from hipkiln.ops import OPS
from hipkiln.ops.base import Instance
from hipkiln.ops.layout import ceil_div
from hipkiln.ops.problem import Problem
from hipkiln.runtime.drivers.base import Launch
from hipkiln.runtime.drivers.gpu import GpuDriver
from hipkiln.runtime.library import Library, plan_op, target_of
from hipkiln.runtime.plan import results_of, zeroed_bytes_of
from hipkiln.runtime.tensors import Tensor, framework_of
from hipkiln.tools.trial import arguments, defined

_ARGS = struct.Struct("=3Q2I")  # Of both kernels in soak/instance.hip.j2.
_PIECE_BYTES = 16
_PERIOD = 4093  # Pieces of random input. It is prime, so that neighbouring tiles never look alike.
_RUNS_IN_FLIGHT = 50
_STREAM = 0


@dataclass(frozen=True)
class _Kernels(Instance):
    op = "soak"
    threads = 256

    @property
    def name(self) -> str:
        return "soak_fill"

    @property
    def kernels(self) -> tuple[str, ...]:
        return self.name, "soak_compare"

    @property
    def axes(self) -> dict[str, Any]:
        return {}

    @property
    def lds_bytes(self) -> int:
        return 0


def build_kernels(arch: str) -> Path:
    """Compiles the soak's own kernels into the user's cache, and returns their folder."""
    folder = kept_entry("soak", arch)
    kernels = [_Kernels(find_arch(arch))]
    mended(lambda: toolchain.build(kernels, folder, toolchain="bundled"), folder)
    return folder


def soak(
    library: Library,
    problem: Problem,
    runs: int,
    kernels: Path,
    on_progress: Callable[[], None] = lambda: None,
) -> str:
    """What went wrong, or nothing. `kernels` is the folder that `build_kernels` gave."""
    target = target_of(library)
    assert target.gpu
    memory = _memory_of(target.gpu, kernels)
    random = np.random.default_rng(problem.seed)
    op, arch = OPS[problem.op], find_arch(library.device.arch)
    given = {
        **op.signature.spread(arguments(defined(problem, target.variants), arch, filled=False))
    }
    given |= memory.mirrors({k: v for k, v in given.items() if isinstance(v, np.ndarray)}, random)

    given["stream"] = _STREAM
    plan, scratch = plan_op(library, op, given), []
    if plan.workspace_bytes:
        # Counters must stay zero. In the rest, a run must not find what the last one wrote.
        workspace = memory.new(plan.workspace_bytes)
        memory.fill(_Block.around(workspace), np.zeros(_PIECE_BYTES, np.uint8))
        plan = plan_op(library, op, given | {"workspace": workspace})
        scratch.append(_Block.around(workspace).after(zeroed_bytes_of(plan)))
    results = [_Block.around(each) for each in results_of(plan).values()]
    for block in (*results, *scratch):
        memory.spoil(block)
    plan.run()
    firsts = [memory.copy(block) for block in results]
    for block in results:
        memory.spoil(block)

    counts = memory.new(4 * (runs + 1))
    memory.fill(_Block.around(counts), np.zeros(_PIECE_BYTES, np.uint8))
    for run in range(runs + 1):
        for block in scratch:
            memory.spoil(block)
        if run < runs:  # The last comparison follows no run, so it has to find differences.
            plan.run()
        for result, first in zip(results, firsts, strict=True):
            memory.compare_and_spoil(result, first, counts.address + 4 * run)
        if run % _RUNS_IN_FLIGHT == 0:
            target.gpu.wait(_STREAM)
            on_progress()
    found = np.empty(runs + 1, np.uint32)
    target.gpu.download(found.ctypes.data, counts.address, found.nbytes, _STREAM)
    return _fault(found[:-1], control=found[-1])


def _fault(differences: NDArray[np.uint32], control: int) -> str:
    if not control:
        return "the soak cannot tell the result from memory that no kernel wrote"
    if not differences.any():
        return ""
    return (
        f"{np.count_nonzero(differences)} of {len(differences)} runs gave different bits from the "
        f"first, in up to {int(differences.max()) * _PIECE_BYTES:,} bytes of the result"
    )


class _Block(NamedTuple):
    """Whole pieces of device memory."""

    address: int
    pieces: int
    owner: object

    @staticmethod
    def around(tensor: Tensor) -> "_Block":
        start, end = tensor.span
        start -= start % _PIECE_BYTES
        return _Block(start, ceil_div(end - start, _PIECE_BYTES), tensor)

    def after(self, size_bytes: int) -> "_Block":
        pieces = self.pieces - size_bytes // _PIECE_BYTES
        return _Block(self.address + size_bytes, pieces, self.owner)


class _Memory:
    """What the soak does to a GPU's memory, in the order of the default stream."""

    def __init__(self, gpu: GpuDriver, folder: Path) -> None:
        manifest = Manifest.read(folder)
        self._gpu, self._kernels = gpu, gpu.load(folder, manifest, manifest.instances[0])
        self._ones = self._uploaded(np.full(_PIECE_BYTES, 0xFF, np.uint8))

    def new(self, size_bytes: int) -> Tensor:
        memory = self._gpu.allocate(size_bytes + -size_bytes % _PIECE_BYTES)
        device = str(self._gpu.device)
        return Tensor(memory.address, "uint8", (size_bytes,), (1,), device, lease=memory)

    def mirrors(
        self, arrays: dict[str, NDArray[Any]], random: np.random.Generator
    ) -> dict[str, Tensor]:
        """An array that starts where an earlier one does, as V may in K, stays a view of it."""
        by_start: dict[int, Tensor] = {}
        tensors = {}
        for name, array in arrays.items():
            if whole := by_start.get(array.ctypes.data):
                tensors[name] = replace(whole, shape=array.shape)
            else:
                tensors[name] = by_start[array.ctypes.data] = self.mirror(array, random)
        return tensors

    def mirror(self, array: NDArray[Any], random: np.random.Generator) -> Tensor:
        """A tensor laid out as the array is. It is random, unless the array's values matter."""
        on_host = framework_of("array", array).describe("array", array, None)
        start, end = on_host.span
        skew = start % _PIECE_BYTES
        memory = self.new(skew + end - start)
        if on_host.dtype == "int32" or not on_host.writable:
            self._gpu.upload(memory.address + skew, start, end - start, _STREAM)
        elif on_host.dtype == "uint8":  # Pairs of FP4.
            pairs = random.integers(256, size=_PERIOD * _PIECE_BYTES, dtype=np.uint8)
            self.fill(_Block.around(memory), pairs)
        else:
            values = random.standard_normal(_PERIOD * _PIECE_BYTES // array.itemsize, np.float32)
            self.fill(_Block.around(memory), values.astype(array.dtype))
        return replace(on_host, address=memory.address + skew, device=memory.device, lease=memory)

    def fill(self, block: _Block, pattern: NDArray[Any]) -> None:
        self._launch("soak_fill", block, self._uploaded(pattern))

    def spoil(self, block: _Block) -> None:
        """Sets every bit, so that a part which the next run does not write is noticed."""
        self._launch("soak_fill", block, self._ones)

    def copy(self, block: _Block) -> _Block:
        copy = _Block.around(self.new(block.pieces * _PIECE_BYTES))
        self._launch("soak_fill", copy, block)
        return copy

    def compare_and_spoil(self, block: _Block, other: _Block, count_address: int) -> None:
        self._launch("soak_compare", block, other, count_address)

    def _uploaded(self, array: NDArray[Any]) -> _Block:
        memory = self.new(array.nbytes)
        self._gpu.upload(memory.address, array.ctypes.data, array.nbytes, _STREAM)
        return _Block.around(memory)

    def _launch(self, kernel: str, own: _Block, other: _Block, count_address: int = 0) -> None:
        if own.pieces:
            args = _ARGS.pack(own.address, other.address, count_address, own.pieces, other.pieces)
            grid, block = (ceil_div(own.pieces, _Kernels.threads), 1, 1), (_Kernels.threads, 1, 1)
            launch = Launch(kernel, Path(), grid, block, 0, args)
            self._gpu.prepare([(self._kernels[kernel], launch)])(_STREAM)


_memory_of = cache(_Memory)

"""What the HIP and CUDA drivers have in common. Their module APIs mirror each other."""

import ctypes
import struct
import weakref
from abc import abstractmethod
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from hipkiln.errors import DeviceError
from hipkiln.library.manifest import BuiltInstance, Manifest
from hipkiln.runtime.drivers.base import Allocation, Device, Driver, Region, TensorMap
from hipkiln.runtime.fast_tuple import fast_tuple

# A step's *head* is a buffer that starts with the `extra` argument of a launch: BUFFER_POINTER, its
# value, BUFFER_SIZE, a pointer to the size, and END. Then comes that size, and at ROOM_OFFSET, room
# for CUDA's launch configuration.
_EXTRA = struct.Struct("=6Q")
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2
_SIZE_OFFSET = _EXTRA.size - 8
ROOM_OFFSET = _EXTRA.size
_BLANK_HEAD = array("B", bytes(ROOM_OFFSET + 64))
_KERNARG_ALIGNMENT = 64  # That of a tensor map.
_PADDING = bytes(_KERNARG_ALIGNMENT)


class StartError(DeviceError):
    """A GPU's runtime is installed and does not start. That is no proof that there is no GPU."""


class Launchable(Protocol):
    """What a `Launch` and a `PlannedLaunch` have in common."""

    @property
    def kernel(self) -> str: ...
    @property
    def grid(self) -> tuple[int, int, int]: ...
    @property
    def block(self) -> tuple[int, int, int]: ...
    @property
    def lds_bytes(self) -> int: ...
    @property
    def kernarg(self) -> bytes: ...


# Updates part of a step's argument. It gives the driver's status, if it called the driver.
Rewrite = Callable[[], int | None]


class Step(NamedTuple):
    """A launch that is ready. Its argument may be rewritten between runs."""

    kernel: str
    launch: Callable[[], int]  # It gives the driver's status.
    stream: ctypes.c_void_p  # Where `launch` finds its stream.
    head: object  # What else `launch` reads, beside the argument.
    kernarg: memoryview
    kernarg_address: int
    maps: Sequence[TensorMap]  # As they were first encoded.


def aligned_copy(kernarg: bytes) -> tuple[memoryview, int]:
    """A copy into which tensor maps can be encoded, and its address."""
    memory = array("B", kernarg + _PADDING)
    start = memory.buffer_info()[0]
    shift = -start % _KERNARG_ALIGNMENT
    copy = memoryview(memory)[shift : shift + len(kernarg)]
    copy[:] = kernarg
    return copy, start + shift


class _Lease:
    """Device memory is freed when this dies."""


class GpuDriver(Driver):
    """Works from any thread, and leaves the thread's current device as it found it."""

    _extra_end: int  # The driver's value of END, in a launch's `extra`.
    _status: Callable[[int], Any]  # The driver's enum.

    def __init__(self, device: Device) -> None:
        self.device = device
        # Never unloaded, since a captured graph may outlive every library and plan.
        self._modules: dict[str, object] = {}

    def load(self, library: Path, manifest: Manifest, instance: BuiltInstance) -> dict[str, object]:
        stored = instance.code_object
        with self._entered():
            if stored.sha256 not in self._modules:
                self._modules[stored.sha256] = self._load_module(stored.read(library), stored.path)
            module = self._modules[stored.sha256]
            return {name: self._function(module, name, instance) for name in instance.kernels}

    def prepare(
        self, launches: Sequence[tuple[object, Launchable]], regions: Sequence[Region] = ()
    ) -> Callable[[int], None]:
        return partial(self.launch, [self.step(function, launch) for function, launch in launches])

    def step(self, function: object, launch: Launchable, maps: Sequence[TensorMap] = ()) -> Step:
        """`maps` are those that have yet to be encoded into the argument."""
        kernarg, address = aligned_copy(launch.kernarg)
        if maps:
            self._encode(maps, address)
        head = _BLANK_HEAD[:]
        extra = head.buffer_info()[0]
        size, end = extra + _SIZE_OFFSET, self._extra_end
        _EXTRA.pack_into(head, 0, _BUFFER_POINTER, address, _BUFFER_SIZE, size, end, len(kernarg))
        call, stream = self._bound_launch(function, launch, head, extra)
        return fast_tuple(Step, (launch.kernel, call, stream, head, kernarg, address, maps))

    def rewrites(
        self, step: Step, kernarg: memoryview, map_addresses: Sequence[ctypes.c_void_p]
    ) -> list[Rewrite]:
        """Functions that update a step from a plan's `MovingParts`, as those are at the time."""
        return [partial(step.kernarg.__setitem__, slice(None), kernarg)]

    def launch(self, steps: list[Step], stream: int, rewrites: Sequence[Rewrite] = ()) -> None:
        previous = self._make_current()
        try:
            for rewrite in rewrites:
                if status := rewrite():
                    self._fail("moving a tensor map", status)
            for kernel, launch, its_stream, _, _, _, _ in steps:
                its_stream.value = stream
                if status := launch():
                    self._fail(f"launching {kernel}", status)
        finally:
            if previous is not None:
                self._restore(previous)

    def _fail(self, doing: str, status: int) -> None:
        """Raises the error for a call that was made through ctypes, and not the bindings."""
        self._check(doing, (self._status(status),))

    def _encode(self, maps: Sequence[TensorMap], kernarg_address: int) -> None:
        """Only NVIDIA's kernels have maps."""
        raise NotImplementedError

    def allocate(self, size_bytes: int) -> Allocation:
        with self._entered():
            address = self._malloc(max(size_bytes, 1))
        lease = _Lease()
        weakref.finalize(lease, self._release, address).atexit = False
        return Allocation(address, lease)

    def _release(self, address: int) -> None:
        with self._entered():
            self._free(address)

    @contextmanager
    def _entered(self) -> Iterator[None]:
        """Makes this device current, for calls that must not disturb a graph capture under way."""
        previous = self._make_current()
        try:
            mode = self._exchange_capture_mode(None)
            try:
                yield
            finally:
                self._exchange_capture_mode(mode)
        finally:
            if previous is not None:
                self._restore(previous)

    @abstractmethod
    def wait(self, stream: int) -> None:
        """Returns when the stream has done its work."""

    @abstractmethod
    def is_capturing(self, stream: int) -> bool: ...

    @abstractmethod
    def _bound_launch(
        self, function: object, launch: Launchable, head: "array[int]", extra: int
    ) -> tuple[Callable[[], int], ctypes.c_void_p]:
        """A step's `launch` and `stream`. `extra` is the address of `head`.

        It launches through ctypes: the bindings take longer to convert arguments than to launch.
        """

    @abstractmethod
    def _check(self, doing: str, result: tuple[Any, ...]) -> Any:
        """The value that a call returned beside its status. Raises DeviceError on a failure."""

    @abstractmethod
    def _make_current(self) -> int | None:
        """What `_restore` needs, or None if this device was current already."""

    @abstractmethod
    def _restore(self, previous: int) -> None: ...

    @abstractmethod
    def _exchange_capture_mode(self, mode: Any) -> Any:
        """Sets this thread's mode, where None is the relaxed one, and returns what it was."""

    @abstractmethod
    def _load_module(self, image: bytes, name: str) -> object: ...

    @abstractmethod
    def _function(self, module: object, name: str, instance: BuiltInstance) -> object: ...

    @abstractmethod
    def _malloc(self, size_bytes: int) -> int: ...

    @abstractmethod
    def _free(self, address: int) -> None:
        """Waits for the kernels that may be using it."""

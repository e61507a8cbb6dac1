"""NVIDIA GPUs, through the driver API of cuda-bindings, in the primary context that torch uses."""

import ctypes
import struct
from array import array
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from hipkiln.errors import DeviceError
from hipkiln.library.manifest import BuiltInstance
from hipkiln.runtime.drivers import tensor_maps
from hipkiln.runtime.drivers.base import Device, TensorMap
from hipkiln.runtime.drivers.gpu import (
    ROOM_OFFSET,
    GpuDriver,
    Launchable,
    Rewrite,
    StartError,
    Step,
    aligned_copy,
)
from hipkiln.runtime.drivers.tensor_maps import MAP_BYTES

# A CUlaunchConfig: grid, block, LDS, stream, attributes and their count.
_CONFIG = struct.Struct("@7I2PI0P")
_STREAM_OFFSET = struct.calcsize("@7I0P")
# A CUlaunchAttribute that sets PROGRAMMATIC_STREAM_SERIALIZATION: see `await_previous_kernel`.
_MAY_START_EARLY = (ctypes.c_uint64 * 9)(6, 1)
_Context = ctypes.c_uint64 * 1


@cache
def _bindings() -> Any:
    try:
        ctypes.CDLL("libcuda.so.1")  # Far quicker to miss than the bindings are to import.
    except OSError:
        raise DeviceError("no driver") from None
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceError("cuda-bindings is missing, so install hipkiln[cuda]") from None
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:  # The driver is too old for the bindings.
        raise StartError(f"CUDA failed to start: {error}") from None
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise DeviceError("no device")
    if status:
        raise StartError(f"CUDA failed to start: cuInit failed with {status.name}")
    return driver


def _check(doing: str, result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise DeviceError(f"{doing} failed with {result[0].name}")
    return result[-1]


def version() -> int:
    return int(_check("cuDriverGetVersion", _bindings().cuDriverGetVersion()))


def devices() -> list[Device]:
    count = _check("cuDeviceGetCount", _bindings().cuDeviceGetCount())
    return [_device(index) for index in range(count)]


def _device(index: int) -> Device:
    cu = _bindings()
    handle = _check("cuDeviceGet", cu.cuDeviceGet(index))

    def attribute(name: str) -> int:
        which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_check("cuDeviceGetAttribute", cu.cuDeviceGetAttribute(which, handle)))

    arch = f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}"
    product = _check("cuDeviceGetName", cu.cuDeviceGetName(256, handle)).partition(b"\0")[0]
    return Device("cuda", index, arch, product.decode(), attribute("MULTIPROCESSOR_COUNT"))


def open_device(device: Device) -> "Cuda":
    return Cuda(device)


class Cuda(GpuDriver):
    _extra_end = 0

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._cu = cu = _bindings()
        self._status, self._launch = cu.CUresult, ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx
        self._get_context = ctypes.PyDLL("libcuda.so.1").cuCtxGetCurrent  # It keeps the GIL.
        handle = self._check("cuDeviceGet", cu.cuDeviceGet(device.index))
        self._context = self._check("cuDevicePrimaryCtxRetain", cu.cuDevicePrimaryCtxRetain(handle))
        self._context_address = int(self._context)

    def upload(self, address: int, host_address: int, size_bytes: int, stream: int) -> None:
        with self._entered():
            copy = self._cu.cuMemcpyHtoDAsync(address, host_address, size_bytes, stream)
            self._check("cuMemcpyHtoDAsync", copy)
        self.wait(stream)

    def download(self, host_address: int, address: int, size_bytes: int, stream: int) -> None:
        with self._entered():
            copy = self._cu.cuMemcpyDtoHAsync(host_address, address, size_bytes, stream)
            self._check("cuMemcpyDtoHAsync", copy)
        self.wait(stream)

    def _bound_launch(
        self, function: Any, launch: Launchable, head: "array[int]", extra: int
    ) -> tuple[Callable[[], int], ctypes.c_void_p]:
        """Passes a list of one pointer, which is the second word of `extra`, and not `extra`.

        An argument aligned to 64 bytes does not start CUDA's buffer, so the driver must place it.
        """
        pointer, config, early = ctypes.c_void_p.from_param, extra + ROOM_OFFSET, _MAY_START_EARLY
        sizes = *launch.grid, *launch.block, launch.lds_bytes
        _CONFIG.pack_into(head, ROOM_OFFSET, *sizes, 0, ctypes.addressof(early), 1)
        call = partial(self._launch, pointer(config), function, pointer(extra + 8), None)
        return call, ctypes.c_void_p.from_address(config + _STREAM_OFFSET)

    def with_tensor_maps(self, kernarg: bytes, maps: Sequence[TensorMap]) -> bytes:
        copy, address = aligned_copy(kernarg)
        self._encode(maps, address)
        return bytes(copy)

    def _encode(self, maps: Sequence[TensorMap], kernarg_address: int) -> None:
        previous = self._make_current()
        try:
            for each in maps:
                if status := tensor_maps.encode(each, kernarg_address):
                    self._fail("cuTensorMapEncodeTiled", status)
        finally:
            if previous is not None:
                self._restore(previous)

    def rewrites(
        self, step: Step, kernarg: memoryview, map_addresses: Sequence[ctypes.c_void_p]
    ) -> list[Rewrite]:
        """The maps are moved where they lie, and only the bytes around them are copied."""
        rewrites: list[Rewrite] = []
        start = 0
        for offset in (*sorted(each.kernarg_offset for each in step.maps), len(kernarg)):
            if start < offset:
                around = slice(start, offset)
                rewrites.append(partial(step.kernarg.__setitem__, around, kernarg[around]))
            start = offset + MAP_BYTES
        for each, to in zip(step.maps, map_addresses, strict=True):
            rewrites.append(tensor_maps.mover(step.kernarg_address + each.kernarg_offset, to))
        return rewrites

    def wait(self, stream: int) -> None:
        with self._entered():
            self._check("cuStreamSynchronize", self._cu.cuStreamSynchronize(stream))

    def is_capturing(self, stream: int) -> bool:
        with self._entered():
            return bool(self._check("cuStreamIsCapturing", self._cu.cuStreamIsCapturing(stream)))

    def _check(self, doing: str, result: tuple[Any, ...]) -> Any:
        return _check(f"{self.device}: {doing}", result)

    def _make_current(self) -> int | None:
        context = _Context()
        if status := self._get_context(context):
            self._fail("cuCtxGetCurrent", status)
        previous: int = context[0]
        if previous == self._context_address:
            return None
        self._check("cuCtxPushCurrent", self._cu.cuCtxPushCurrent(self._context))
        return previous

    def _restore(self, previous: int) -> None:
        self._check("cuCtxPopCurrent", self._cu.cuCtxPopCurrent())

    def _exchange_capture_mode(self, mode: Any) -> Any:
        if mode is None:
            mode = self._cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        exchange = self._cu.cuThreadExchangeStreamCaptureMode(mode)
        return self._check("cuThreadExchangeStreamCaptureMode", exchange)

    def _load_module(self, image: bytes, name: str) -> object:
        return self._check(f"loading {name}", self._cu.cuModuleLoadData(image))

    def _function(self, module: object, name: str, instance: BuiltInstance) -> object:
        cu, attributes = self._cu, self._cu.CUfunction_attribute
        function = self._check(f"finding {name}", cu.cuModuleGetFunction(module, name.encode()))
        static = cu.cuFuncGetAttribute(attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        dynamic_bytes = instance.lds_bytes - self._check("cuFuncGetAttribute", static)
        if dynamic_bytes > 0:  # A kernel must ask for more than 48 KiB of dynamic LDS.
            limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            raised = cu.cuFuncSetAttribute(function, limit, dynamic_bytes)
            self._check(f"giving {name} {dynamic_bytes} bytes of LDS", raised)
        return ctypes.c_void_p(int(function))

    def _malloc(self, size_bytes: int) -> int:
        return int(self._check(f"allocating {size_bytes} bytes", self._cu.cuMemAlloc(size_bytes)))

    def _free(self, address: int) -> None:
        self._check("cuMemFree", self._cu.cuMemFree(address))

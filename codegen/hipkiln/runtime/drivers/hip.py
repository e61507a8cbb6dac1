"""AMD GPUs, through hip-python and HIP's module API."""

import ctypes
import os
import re
from array import array
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hipkiln.arches import ARCHES
from hipkiln.errors import DeviceError
from hipkiln.library.manifest import BuiltInstance
from hipkiln.runtime.drivers.base import Device
from hipkiln.runtime.drivers.gpu import GpuDriver, Launchable, StartError
from hipkiln.runtime.drivers.hip_runtime import hip_runtime

_KERNEL_DRIVER = Path("/dev/kfd")
_VISIBILITY_SETTINGS = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_Index = ctypes.c_int * 1


def _check(doing: str, result: tuple[Any, ...]) -> Any:
    if result[0]:
        # HIP also keeps the failure for this thread, where torch would find it and blame itself.
        hip_runtime()[0].hipGetLastError()
        raise DeviceError(f"{doing} failed with {result[0].name}")
    return result[-1]


def version() -> int:
    return int(_check("hipRuntimeGetVersion", hip_runtime()[0].hipRuntimeGetVersion()))


def devices() -> list[Device]:
    hip, library = hip_runtime()
    counted = hip.hipGetDeviceCount()
    try:
        count = _check("hipGetDeviceCount", counted)
        if hasattr(library, "hipGetDevicePropertiesR0600"):
            return [_device(hip, index) for index in range(count)]
    except DeviceError as error:
        # HIP also says that there is no device when it cannot reach one.
        expected = _KERNEL_DRIVER.exists() and os.environ.keys().isdisjoint(_VISIBILITY_SETTINGS)
        if counted[0] == hip.hipError_t.hipErrorNoDevice and not expected:
            raise
        raise StartError(f"HIP failed to start: {error}{_advice()}") from None
    raise StartError("HIP failed to start: its runtime is older than ROCm 6")


def _advice() -> str:
    if not _KERNEL_DRIVER.exists():
        return (
            f"; there is no {_KERNEL_DRIVER}, so load the amdgpu driver, "
            "or pass that device into the container"
        )
    if not os.access(_KERNEL_DRIVER, os.R_OK | os.W_OK):
        return f"; this user may not open {_KERNEL_DRIVER}, so join its group, usually `render`"
    return "; AMD_LOG_LEVEL=3 makes HIP say more"


def _device(hip: Any, index: int) -> Device:
    facts = _check("hipGetDeviceProperties", hip.hipGetDeviceProperties(index))
    arch = facts.gcnArchName.partition(":")[0]
    compute_units = facts.multiProcessorCount * _cus_per_processor(arch)
    return Device("hip", index, arch, facts.name, compute_units)


def _cus_per_processor(arch: str) -> int:
    """From gfx10 on, HIP counts WGPs, unless GPU_ENABLE_WGP_MODE is off: see `enableWgpMode_` in
    its rocsettings.cpp and rocdevice.cpp. The C launch layer has the same rule."""
    wgp_mode = os.environ.get("GPU_ENABLE_WGP_MODE", "true")
    if not re.match(r"true$|\s*[-+]?0*[1-9]", wgp_mode):  # Neither "true" nor a nonzero number.
        return 1
    if arch in ARCHES:
        return ARCHES[arch].cus_per_four_simds
    return 2 if re.fullmatch(r"gfx1([01].|20).", arch) else 1


def open_device(device: Device) -> "Hip":
    return Hip(device)


class Hip(GpuDriver):
    _extra_end = 3

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._hip, self._library = hip_runtime()
        self._status = self._hip.hipError_t
        self._images: list[bytes] = []  # HIP may go on reading a module's image after loading it.

    def upload(self, address: int, host_address: int, size_bytes: int, stream: int) -> None:
        with self._entered():
            copy = self._hip.hipMemcpyHtoDAsync(address, host_address, size_bytes, stream)
            self._check("hipMemcpyHtoDAsync", copy)
        self.wait(stream)

    def download(self, host_address: int, address: int, size_bytes: int, stream: int) -> None:
        with self._entered():
            copy = self._hip.hipMemcpyDtoHAsync(host_address, address, size_bytes, stream)
            self._check("hipMemcpyDtoHAsync", copy)
        self.wait(stream)

    def wait(self, stream: int) -> None:
        with self._entered():
            self._check("hipStreamSynchronize", self._hip.hipStreamSynchronize(stream))

    def is_capturing(self, stream: int) -> bool:
        with self._entered():
            return bool(self._check("hipStreamIsCapturing", self._hip.hipStreamIsCapturing(stream)))

    def _bound_launch(
        self, function: object, launch: Launchable, head: "array[int]", extra: int
    ) -> tuple[Callable[[], int], ctypes.c_void_p]:
        stream, sizes = ctypes.c_void_p(), (*launch.grid, *launch.block, launch.lds_bytes)
        arguments = function, *sizes, stream, None, ctypes.c_void_p(extra)
        return partial(self._library.hipModuleLaunchKernel, *arguments), stream

    def _check(self, doing: str, result: tuple[Any, ...]) -> Any:
        return _check(f"{self.device}: {doing}", result)

    def _make_current(self) -> int | None:
        index = _Index()
        if status := self._library.hipGetDevice(index):
            self._fail("hipGetDevice", status)
        previous: int = index[0]
        if previous == self.device.index:
            return None
        self._check("hipSetDevice", self._hip.hipSetDevice(self.device.index))
        return previous

    def _restore(self, previous: int) -> None:
        self._check("hipSetDevice", self._hip.hipSetDevice(previous))

    def _exchange_capture_mode(self, mode: Any) -> Any:
        # hip-python 10 takes this in-and-out parameter for an output, and passes it uninitialised.
        relaxed = self._hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed
        value = ctypes.c_int(relaxed if mode is None else mode)
        if status := self._library.hipThreadExchangeStreamCaptureMode(ctypes.byref(value)):
            self._fail("hipThreadExchangeStreamCaptureMode", status)
        return value.value

    def _load_module(self, image: bytes, name: str) -> object:
        module = self._check(f"loading {name}", self._hip.hipModuleLoadData(image))
        self._images.append(image)
        return module

    def _function(self, module: object, name: str, instance: BuiltInstance) -> object:
        found = self._hip.hipModuleGetFunction(module, name.encode())
        return ctypes.c_void_p(int(self._check(f"finding {name}", found)))

    def _malloc(self, size_bytes: int) -> int:
        return int(self._check(f"allocating {size_bytes} bytes", self._hip.hipMalloc(size_bytes)))

    def _free(self, address: int) -> None:
        self._check("hipFree", self._hip.hipFree(address))

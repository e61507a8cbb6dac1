"""AMD GPUs, through hip-python and HIP's module API."""

import ctypes
from typing import Any

from hipkiln.errors import DeviceError
from hipkiln.manifest import BuiltInstance
from hipkiln.runtime.drivers.base import Device
from hipkiln.runtime.drivers.gpu import GpuDriver
from hipkiln.runtime.drivers.hip_runtime import hip_runtime


def _check(doing: str, result: tuple[Any, ...]) -> Any:
    if result[0]:
        # HIP also keeps the failure for this thread, where torch would find it and blame itself.
        hip_runtime()[0].hipGetLastError()
        raise DeviceError(f"{doing} failed with {result[0].name}")
    return result[-1]


def devices() -> list[Device]:
    hip, library = hip_runtime()
    count = _check("hipGetDeviceCount", hip.hipGetDeviceCount())
    if not hasattr(library, "hipGetDevicePropertiesR0600"):
        raise DeviceError("the HIP runtime is older than ROCm 6")
    return [_device(hip, index) for index in range(count)]


def _device(hip: Any, index: int) -> Device:
    facts = _check("hipGetDeviceProperties", hip.hipGetDeviceProperties(index))
    arch = facts.gcnArchName.partition(":")[0]
    return Device("hip", index, arch, facts.name, facts.multiProcessorCount)


def open_device(device: Device) -> "Hip":
    return Hip(device)


class Hip(GpuDriver):
    _extra_end = 3

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._hip, self._library = hip_runtime()
        self._launch_kernel = self._hip.hipModuleLaunchKernel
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

    def _check(self, doing: str, result: tuple[Any, ...]) -> Any:
        return _check(f"{self.device}: {doing}", result)

    def _make_current(self) -> int | None:
        status, previous = result = self._hip.hipGetDevice()
        if status:
            self._check("hipGetDevice", result)
        if previous == self.device.index:
            return None
        self._check("hipSetDevice", self._hip.hipSetDevice(self.device.index))
        return int(previous)

    def _restore(self, previous: int) -> None:
        self._check("hipSetDevice", self._hip.hipSetDevice(previous))

    def _exchange_capture_mode(self, mode: Any) -> Any:
        # hip-python 10 takes this in-and-out parameter for an output, and passes it uninitialised.
        relaxed = self._hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed
        value = ctypes.c_int(relaxed if mode is None else mode)
        status = self._library.hipThreadExchangeStreamCaptureMode(ctypes.byref(value))
        self._check("hipThreadExchangeStreamCaptureMode", (self._hip.hipError_t(status),))
        return value.value

    def _load_module(self, image: bytes, name: str) -> object:
        module = self._check(f"loading {name}", self._hip.hipModuleLoadData(image))
        self._images.append(image)
        return module

    def _function(self, module: object, name: str, instance: BuiltInstance) -> object:
        return self._check(f"finding {name}", self._hip.hipModuleGetFunction(module, name.encode()))

    def _malloc(self, size_bytes: int) -> int:
        return int(self._check(f"allocating {size_bytes} bytes", self._hip.hipMalloc(size_bytes)))

    def _free(self, address: int) -> None:
        self._check("hipFree", self._hip.hipFree(address))

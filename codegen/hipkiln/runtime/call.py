"""What every op does with its tensors: admit them, make results, and bind them to launches."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hipkiln.errors import InputError
from hipkiln.runtime.arguments import stream_handle
from hipkiln.runtime.drivers.base import Region
from hipkiln.runtime.drivers.gpu import GpuDriver
from hipkiln.runtime.plan import Plan
from hipkiln.runtime.staging import Staging, download
from hipkiln.runtime.structs import Fields, Planned
from hipkiln.runtime.target import Target
from hipkiln.runtime.tensors import HOST, Tensor, contiguous_strides, framework_of, unbacked_address
from hipkiln.runtime.tensors.base import StreamedFramework, Wanted
from hipkiln.runtime.tensors.numpy_arrays import as_array

Launcher = Callable[[int], None]  # Given a stream.
Check = Callable[[Mapping[str, NDArray[np.int64]]], None]


class Request(NamedTuple):
    """What was planned, where allocating the results and launching is all there is to a call."""

    op: str
    fields: Fields
    tensors: dict[str, Tensor]
    framework: StreamedFramework
    has_indices: bool


Prepared = tuple[Plan, Request | None]
Planner = Callable[..., Prepared]  # Given a Target, an op's operands and its keywords.


class Operands(Protocol):
    def input(self, name: str, value: Any) -> Tensor: ...

    def output(self, name: str, value: Any) -> Tensor: ...

    def result(self, wanted: Wanted) -> Tensor: ...


class Unbacked:
    """Operands that are only described, for planning with no device."""

    def input(self, name: str, value: Any) -> Tensor:
        return (
            value if type(value) is Tensor else framework_of(name, value).describe(name, value, 0)
        )

    output = input

    def result(self, wanted: Wanted) -> Tensor:
        name, _, shape, dtype, _ = wanted
        return Tensor(unbacked_address(name), dtype, shape, contiguous_strides(shape))


class Call:
    """The operands of one call on a device. Whatever is rare is left out of the common path."""

    # Class attributes, so that a call pays only for those it changes.
    _stream: int | None = None  # If the caller gave one.
    _first: Tensor | None = None  # The first tensor used in place.
    _streamed: StreamedFramework | None = None  # Its framework, if that has streams on this GPU.
    _written: tuple[str, ...] = ()
    _staged: tuple[str, ...] = ()
    _check: tuple[Collection[str], Check] | None = None

    def __init__(self, target: Target, stream: object) -> None:
        self._target = target
        self._tensors: dict[str, Tensor] = {}
        if stream is not None:
            self._stream = stream_handle(stream, target.device)

    def input(self, name: str, value: Any) -> Tensor:
        framework, target = framework_of(name, value), self._target
        stream = self._stream
        if self._streamed and framework is not self._streamed:
            stream = self._stream_source()()
        tensor = self._tensors[name] = framework.describe(name, value, stream)
        if tensor.device != target.memory:
            if tensor.device != HOST:
                raise InputError(
                    f"{name} is on {tensor.device}, but the library was loaded for {target.device}"
                )
            self._staged += (name,)
        elif self._first is None:
            self._first = tensor
            if target.gpu and isinstance(framework, StreamedFramework):
                self._streamed = framework
        return tensor

    def output(self, name: str, value: Any) -> Tensor:
        tensor = self.input(name, value)
        if not tensor.writable:
            raise InputError(f"{name} is read-only")
        self._written += (name,)
        return tensor

    def result(self, wanted: Wanted) -> Tensor:
        name = wanted.name
        tensor = framework_of(name, wanted.like.value).new(wanted, self._stream, self._allocate)
        self._tensors[name] = tensor
        self._written += (name,)
        if tensor.device != self._target.memory:
            self._staged += (name,)
        return tensor

    def check_contents(self, names: Collection[str], check: Check) -> None:
        """Has each run begin with a check of those of these tensors that may be read."""
        self._check = names, check

    def plan(self, op: str, fields: Fields) -> Prepared:
        target, stream, staging = self._target, self._stream_source(), None
        if self._staged:
            assert target.gpu
            staging = Staging(
                target.gpu, {n: self._tensors[n] for n in self._staged}, self._written
            )
            fields = fields | staging.allocate(stream())
        planned = self._planned(op, fields, self._new_workspace)
        if target.recorder:
            target.recorder.record(op, fields, planned)
        launch = self._launcher(self._sealed(op, fields) if target.driver.seal else planned)
        if staging:
            launch = partial(staging.around, launch)
        if self._check:
            launch = self._checked(launch, *self._check)
        if target.gpu and self._stream is None:
            if self._streamed is None:
                launch = partial(_launch_and_wait, target.gpu, launch)
            elif planned.workspace_bytes and "workspace" not in fields:
                share = partial(self._streamed.share, self._tensors["workspace"])
                launch = partial(_share_and_launch, share, {stream()}, launch)
        plan = Plan(target, planned, self._tensors, launch, stream)
        if self._streamed and self._stream is None and not staging:
            return plan, Request(op, fields, self._tensors, self._streamed, bool(self._check))
        return plan, None

    def _planned(self, op: str, fields: Fields, allocate: Callable[[int], int]) -> Planned:
        device = self._target.device
        return self._target.dispatcher.plan(
            op, device.arch, device.compute_units, fields, allocate, device.product
        )

    def _sealed(self, op: str, fields: Fields) -> Planned:
        """The same plan at sealed addresses, which only the driver sees."""
        seal = self._target.driver.seal
        moved = {
            name: replace(value, address=value.address + seal)
            for name, value in fields.items()
            if type(value) is Tensor and value.address
        }
        return self._planned(
            op, fields | moved, lambda _: self._tensors["workspace"].address + seal
        )

    def _stream_source(self) -> Callable[[], int]:
        if self._streamed and self._stream is None:
            return self._streamed.current_stream(self._target.device.index)
        return partial(int, self._stream or 0)

    def _new_workspace(self, size_bytes: int) -> int:
        if self._streamed and self._first:
            self.result(Wanted("workspace", self._first, (size_bytes,), "uint8"))
        else:
            self._tensors["workspace"] = self._allocate(size_bytes)
        return self._tensors["workspace"].address

    def _allocate(self, size_bytes: int) -> Tensor:
        target = self._target
        if target.gpu and target.gpu.is_capturing(self._stream_source()()):
            raise InputError(
                "cannot allocate for these tensors under graph capture; "
                "plan before the capture, or pass out= and workspace="
            )
        memory = target.driver.allocate(size_bytes)
        return Tensor(memory.address, "uint8", (size_bytes,), (1,), target.memory, lease=memory)

    def _launcher(self, planned: Planned) -> Launcher:
        target = self._target
        if target.gpu:
            return target.gpu.prepare(
                [(target.kernel(e), target.encoded(e)) for e in planned.launches]
            )
        launches = [(target.kernel(each), target.located(each)) for each in planned.launches]
        return target.driver.prepare(launches, [self._region(name) for name in self._tensors])

    def _region(self, name: str) -> Region:
        t = self._tensors[name]
        layout = t.address, t.element_bytes, tuple(t.shape), tuple(t.strides)
        if name == "workspace":
            return Region(name, "workspace", *layout)
        return Region(name, "output" if name in self._written else "input", *layout)

    def _checked(self, launch: Launcher, names: Collection[str], check: Check) -> Launcher:
        on_host = {n: t for n, t in self._tensors.items() if n in names and t.device == HOST}
        on_gpu = {}
        if reads_device_indices():
            on_gpu = {n: t for n, t in self._tensors.items() if n in names and t.device != HOST}
        if not on_host and not on_gpu:
            return launch
        gpu = self._target.gpu

        def check_and_launch(stream: int) -> None:
            contents = {name: as_array(tensor) for name, tensor in on_host.items()}
            if on_gpu and gpu and not gpu.is_capturing(stream):
                contents |= {name: download(gpu, t, stream) for name, t in on_gpu.items()}
            check({name: array.astype(np.int64) for name, array in contents.items()})
            launch(stream)

        return check_and_launch


def reads_device_indices() -> bool:
    return os.environ.get("HIPKILN_CHECK", "0") not in ("", "0")


def _launch_and_wait(gpu: GpuDriver, launch: Launcher, stream: int) -> None:
    """For callers whose stream is unknown: nothing else would order their reads after ours."""
    launch(stream)
    gpu.wait(stream)


def _share_and_launch(
    share: Callable[[], None], known_streams: set[int], launch: Launcher, stream: int
) -> None:
    """The caller cannot reach a default workspace, to tell its allocator of another stream."""
    if stream not in known_streams:
        share()
        known_streams.add(stream)
    launch(stream)

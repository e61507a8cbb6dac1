"""From a call's arguments to a `Plan`: describes the tensors, allocates results and plans.

This is the slow path of a call. `repeats.py` has the fast one.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hipkiln.errors import InputError
from hipkiln.ops.attention.signature import VARIANT_ARGS
from hipkiln.ops.base import Op
from hipkiln.ops.signature import Fields
from hipkiln.runtime.binding import bind
from hipkiln.runtime.dispatcher import Dispatcher, Replanner
from hipkiln.runtime.drivers.base import Region
from hipkiln.runtime.drivers.gpu import GpuDriver, Step
from hipkiln.runtime.fast_tuple import fast_tuple
from hipkiln.runtime.host_copies import HostCopies, download
from hipkiln.runtime.plan import Plan
from hipkiln.runtime.plan_reader import Planned
from hipkiln.runtime.streams import stream_handle
from hipkiln.runtime.target import Target
from hipkiln.runtime.tensors import HOST, Tensor, framework_of
from hipkiln.runtime.tensors.base import StreamedFramework, Wanted
from hipkiln.runtime.tensors.numpy_arrays import as_array

Launcher = Callable[[int], None]  # Given a stream.

# C's getenv sees what `os.environ` sets, and takes a fifth of the time to find a name unset.
_getenv = ctypes.PyDLL(None).getenv
_getenv.restype = ctypes.c_char_p


class Repeatable(NamedTuple):
    """What `Repeats` needs of a call that does no more than allocate its results and launch."""

    fields: Fields
    tensors: dict[str, Tensor]
    framework: StreamedFramework
    replanner: Replanner
    steps: list[Step]


def prepare(
    target: Target, op: Op, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Plan, Repeatable | None]:
    call = _Call(target, keywords.get("stream"))
    try:
        return call.plan(op, bind(op, call, operands, keywords))
    except InputError as error:
        if "variant" in keywords:
            error.args = (VARIANT_ARGS.in_own_words(str(error), keywords),)
        raise


class _Call:
    """The tensors of one call on a device, which `bind` adds by `input`, `output` and `result`."""

    # Class attributes, so that a call pays only for those it changes.
    _stream: int | None = None  # If the caller gave one.
    _first: Tensor | None = None  # The first tensor used in place.
    _streamed: StreamedFramework | None = None  # Its framework, if that has streams on this GPU.
    _written: tuple[str, ...] = ()
    _on_host: tuple[str, ...] = ()  # Those that a GPU needs copies of.

    def __init__(self, target: Target, stream: object) -> None:
        self._target = target
        self._tensors: dict[str, Tensor] = {}
        if stream is not None:
            self._stream = stream_handle(stream, target.device)

    def input(self, name: str, value: Any) -> Tensor:
        framework, target = framework_of(name, value), self._target
        stream = self._stream
        if self._streamed and framework is not self._streamed:
            stream = self._stream_source()()  # So that a DLPack producer can order its work.
        tensor = self._tensors[name] = framework.describe(name, value, stream)
        if tensor.device != target.memory:
            if tensor.device != HOST:
                raise InputError(
                    f"{name} is on {tensor.device}, but the library was loaded for {target.device}"
                )
            self._on_host += (name,)
        elif self._first is None:
            self._first = tensor
            if target.gpu:
                self._streamed = framework.streamed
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
            self._on_host += (name,)
        return tensor

    def plan(self, op: Op, fields: Fields) -> tuple[Plan, Repeatable | None]:
        target, stream, copies = self._target, self._stream_source(), None
        if self._on_host:
            assert target.gpu
            on_host = {name: self._tensors[name] for name in self._on_host}
            copies = HostCopies(target.gpu, on_host, self._written)
            fields = _moved(fields, copies.allocate(stream()))
        dispatcher, problem = target.dispatcher, fields
        if "variant" in fields:
            dispatcher, variant = target.find_variant(op, fields)
            variant.check_names(fields.get("variant_names", ""))
            problem = fields | {"variant": variant.name}
        replanner = dispatcher.replanner(op.name, target.device, problem, self._new_workspace)
        planned = replanner.planned
        target.provide(planned, stream)
        if target.recorder:
            target.recorder.record(op, fields, planned)
        owns_workspace = planned.workspace_bytes and "workspace" not in fields
        has_counters = owns_workspace and planned.zeroed_bytes
        if has_counters:
            self._clear_workspace(planned.zeroed_bytes, stream())

        # The launches, and then whatever else each run must do, wrapped around them.
        launch: Launcher
        if gpu := target.gpu:
            steps = [gpu.step(target.kernel(x), x, x.tensor_maps) for x in planned.launches]
            launch = partial(gpu.launch, steps)
        else:
            is_tagged = target.driver.address_tag
            launch = self._on_cpu(self._tagged(dispatcher, op, problem) if is_tagged else planned)
        if copies:
            launch = partial(copies.around, launch)
        if not op.signature.indices.isdisjoint(fields):
            launch = self._checked(launch, op, fields)
        if target.gpu and self._stream is None:
            if self._streamed is None:
                launch = partial(_launch_and_wait, target.gpu, launch)
            elif owns_workspace:
                share = partial(self._streamed.share, self._tensors["workspace"])
                launch = partial(_share_and_launch, share, {stream()}, launch)
        plan = Plan(target, op.signature, planned, self._tensors, launch, stream)
        if self._streamed and self._stream is None and not copies and not has_counters:
            repeatable = fields, self._tensors, self._streamed, replanner, steps
            return plan, fast_tuple(Repeatable, repeatable)
        return plan, None

    def _tagged(self, dispatcher: Dispatcher, op: Op, fields: Fields) -> Planned:
        """Plans again with the emulator's tag in every address. Only its kernels see this plan."""
        tag = self._target.driver.address_tag
        tagged = {n: t.address + tag for n, t in fields.items() if type(t) is Tensor and t.address}
        moved, on = _moved(fields, tagged), self._target.device
        return dispatcher.replanner(
            op.name, on, moved, lambda _: self._tensors["workspace"].address + tag
        ).planned

    def _clear_workspace(self, size_bytes: int, stream: int) -> None:
        """Once is enough: every run leaves these bytes zero."""
        target, workspace = self._target, self._tensors["workspace"]
        if self._streamed and self._stream is None:
            workspace.value[:size_bytes].zero_()  # In the order of torch's current stream.
            return
        if target.gpu and target.gpu.is_capturing(stream):
            raise InputError(
                "cannot zero the workspace's counters under graph capture; "
                "plan before the capture, or pass a zeroed workspace="
            )
        zeros = ctypes.create_string_buffer(size_bytes)
        target.driver.upload(workspace.address, ctypes.addressof(zeros), size_bytes, stream)

    def _stream_source(self) -> Callable[[], int]:
        """A function that gives the stream for a run: torch's current one, or a fixed one."""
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

    def _on_cpu(self, planned: Planned) -> Launcher:
        target = self._target
        launches = [(target.kernel(each), target.located(each)) for each in planned.launches]
        return target.driver.prepare(launches, [self._region(name) for name in self._tensors])

    def _region(self, name: str) -> Region:
        t = self._tensors[name]
        layout = t.address, t.element_bytes, tuple(t.shape), tuple(t.strides)
        if name == "workspace":
            return Region(name, "workspace", *layout)
        return Region(name, "output" if name in self._written else "input", *layout)

    def _checked(self, launch: Launcher, op: Op, fields: Fields) -> Launcher:
        """Makes each run first check the contents of those index tensors that it may read."""
        names, check = op.signature.indices, op.signature.check_indices
        on_host = {n: t for n, t in self._tensors.items() if n in names and t.device == HOST}
        on_gpu = {}
        if reads_device_indices():
            on_gpu = {n: t for n, t in self._tensors.items() if n in names and t.device != HOST}
        if not check or not (on_host or on_gpu):
            return launch
        gpu = self._target.gpu

        def check_and_launch(stream: int) -> None:
            contents = {name: as_array(tensor) for name, tensor in on_host.items()}
            if on_gpu and gpu and not gpu.is_capturing(stream):
                contents |= {name: download(gpu, t, stream) for name, t in on_gpu.items()}
            check(fields, {name: array.astype(np.int64) for name, array in contents.items()})
            launch(stream)

        return check_and_launch


def _moved(fields: Fields, addresses: Mapping[str, int]) -> Fields:
    return fields | {name: replace(fields[name], address=to) for name, to in addresses.items()}


def reads_device_indices() -> bool:
    """Whether the user has asked for index tensors on a GPU to be checked too."""
    return _getenv(b"HIPKILN_CHECK") not in (None, b"", b"0")


def _launch_and_wait(gpu: GpuDriver, launch: Launcher, stream: int) -> None:
    """For callers whose stream is unknown: nothing else would order their reads after ours."""
    launch(stream)
    gpu.wait(stream)


def _share_and_launch(
    share: Callable[[], None], known_streams: set[int], launch: Launcher, stream: int
) -> None:
    """Tells torch's allocator of each new stream that uses our workspace: the caller cannot."""
    if stream not in known_streams:
        share()
        known_streams.add(stream)
    launch(stream)

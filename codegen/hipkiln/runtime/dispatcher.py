"""Calls a library's C dispatcher, which checks a problem, selects kernels and fills in arguments.

It needs no driver, and no memory behind the tensors.
"""

import ctypes
import os
import struct
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hipkiln.errors import InputError, LibraryError, UnsupportedError
from hipkiln.runtime.drivers.base import Device, TensorMap
from hipkiln.runtime.header import Header, Layout
from hipkiln.runtime.tensors import Tensor, unbacked_address
from hipkiln.runtime.tensors.base import KERNEL_DTYPES, unsupported_dtype

ABI_VERSION = 1

Fields = dict[str, Any]  # Of an op's problem struct, by name: a number, a str or a Tensor.

_Read = Callable[[Any], tuple[Any, ...]]
_record: Any = tuple.__new__  # Makes a NamedTuple in a third of the time that its class takes.
_VERDICT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int32, ctypes.c_char_p)


class PlannedLaunch(NamedTuple):
    instance: str
    kernel: str
    grid: tuple[int, int, int]  # In workgroups.
    block: tuple[int, int, int]
    lds_bytes: int  # Dynamic LDS only.
    kernarg: bytes
    tensor_maps: tuple[TensorMap, ...] = ()  # For the driver to encode into `kernarg`.


class Planned(NamedTuple):
    launches: list[PlannedLaunch]
    workspace_bytes: int


class Verdict(NamedTuple):
    instance: str
    chosen: bool
    reason: str


class Explanation(NamedTuple):
    planned: Planned | None  # None if no instance serves the problem.
    message: str  # Why not.
    verdicts: list[Verdict]


def _unbacked_workspace(size_bytes: int) -> int:
    return unbacked_address("workspace")


class Dispatcher:
    """Safe to share between threads: every call has buffers of its own."""

    def __init__(self, shared_library: Path, header_text: str) -> None:
        try:
            # Planning takes microseconds, less than handing the GIL over would: hence PyDLL.
            self._c = ctypes.PyDLL(os.fspath(Path(shared_library).absolute()))
            header = Header(header_text)
            for version in (self._c.hipkiln_abi_version(), header.constants["HIPKILN_ABI_VERSION"]):
                if version != ABI_VERSION:
                    raise ValueError(f"its ABI is {version}, and this hipkiln's is {ABI_VERSION}")
            self._reader = _PlanReader(header)
            self._ops = {
                op: (self._c[f"hipkiln_plan_{op}"], _ProblemWriter(header, layout))
                for name, layout in header.structs.items()
                if name.endswith("_problem")
                for op in [name.removeprefix("hipkiln_").removesuffix("_problem")]
            }
        except (OSError, AttributeError, KeyError, ValueError, struct.error) as error:
            raise LibraryError(
                f"cannot use the dispatcher {shared_library}: {error}; "
                "rebuild the library with `hipkiln build`"
            ) from None
        self._device_type = header.structs["hipkiln_device"].ctype
        self._devices: dict[tuple[str, int, str], Any] = {}
        self._ok = header.constants["HIPKILN_OK"]
        self._unsupported = header.constants["HIPKILN_UNSUPPORTED"]
        self._needs_workspace = header.constants["HIPKILN_NEEDS_WORKSPACE"]

    def plan(
        self,
        op: str,
        arch: str,
        compute_units: int,
        fields: Fields,
        allocate: Callable[[int], int] = _unbacked_workspace,
        product: str = "",
    ) -> Planned:
        """If the plan needs a workspace and `fields` has none, `allocate(bytes)` is its address."""
        status, _, plan = self._plan(
            op, self._device(arch, compute_units, product), fields, allocate
        )
        if status != self._ok:
            raise self._error(status, plan)
        return self._reader.planned(plan)

    def replanner(self, op: str, on: Device, fields: Fields, moving: Sequence[str]) -> "Replanner":
        """For a problem that has been planned. `moving` names tensors among its fields."""
        device = self._device(on.arch, on.compute_units, on.product)
        status, problem, plan = self._plan(op, device, fields, _unbacked_workspace)
        assert status == self._ok
        function, writer = self._ops[op]
        words = [writer.address_word(name) for name in moving]
        return Replanner(
            partial(function, device, problem, plan), problem, words, plan, self._reader
        )

    def explain(
        self, op: str, arch: str, compute_units: int, fields: Fields, product: str = ""
    ) -> Explanation:
        """Raises only if the problem is malformed."""
        device = self._device(arch, compute_units, product)
        _, problem, plan = self._plan(op, device, fields, _unbacked_workspace)
        verdicts: list[Verdict] = []

        def hear(_: int, instance: bytes, chosen: int, reason: bytes | None) -> None:
            verdicts.append(Verdict(instance.decode(), bool(chosen), _text(reason or b"")))

        status = self._c[f"hipkiln_explain_{op}"](device, problem, plan, _VERDICT(hear), None)
        if status == self._ok:
            return Explanation(self._reader.planned(plan), "", verdicts)
        if status == self._unsupported:
            return Explanation(None, self._reader.message(plan), verdicts)
        raise self._error(status, plan)

    def _plan(
        self, op: str, device: Any, fields: Fields, allocate: Callable[[int], int]
    ) -> tuple[int, Any, Any]:
        if op not in self._ops:
            raise LibraryError(f"this library predates {op}; rebuild it with `hipkiln build`")
        function, writer = self._ops[op]
        problem, plan = writer.problem(fields), self._reader.blank()
        status = function(device, problem, plan)
        if status == self._needs_workspace and "workspace" not in fields:
            size_bytes = self._reader.workspace_bytes(plan)
            writer.set_workspace(problem, allocate(size_bytes), size_bytes)
            status = function(device, problem, plan)
        return status, problem, plan

    def _device(self, arch: str, compute_units: int, product: str) -> Any:
        key = arch, compute_units, product
        if key not in self._devices:
            if not -(2**31) <= compute_units < 2**31:
                raise InputError(f"compute_units is out of range: {compute_units}")
            device = self._device_type()
            device.size[0] = ctypes.sizeof(device)
            device.compute_units[0] = compute_units
            device.arch[0] = arch.encode()
            device.product = (ctypes.c_char_p * 1)(product.encode(errors="replace"))
            self._devices[key] = ctypes.byref(device)
        return self._devices[key]

    def _error(self, status: int, plan: Any) -> InputError:
        if status == self._needs_workspace:
            size_bytes = self._reader.workspace_bytes(plan)
            return InputError(f"workspace is too small: this call needs {size_bytes} bytes")
        kind = UnsupportedError if status == self._unsupported else InputError
        return kind(self._reader.message(plan))


class Replanner:
    """Plans one problem again at other addresses, in buffers of its own: one thread at a time."""

    def __init__(
        self,
        function: Callable[[], int],
        problem: Any,
        address_words: list[int],
        plan: Any,
        reader: "_PlanReader",
    ) -> None:
        self._function, self._problem, self._address_words = function, problem, address_words
        self._plan = plan
        self.planned = reader.planned(plan)
        self._read_fixed, self._read_arguments = reader.split(self.planned)
        self._fixed = self._read_fixed(plan)

    def arguments_for(self, addresses: Sequence[int]) -> tuple[Any, ...] | None:
        """For each launch in turn, its argument and then its tensor maps' addresses.

        None if the problem is now refused, or anything else in the plan has changed.
        """
        problem, plan = self._problem, self._plan
        for i, word in enumerate(self._address_words):
            problem[word] = addresses[i]
        if self._function() or self._read_fixed(plan) != self._fixed:
            return None
        return self._read_arguments(plan)


class _ProblemWriter:
    def __init__(self, header: Header, layout: Layout) -> None:
        self._blank = layout.blank_maker()
        self._offsets = {name: field.offset for name, field in layout.fields.items()}
        self._scalars = {
            name: struct.Struct("=" + layout.codec(name).format[-1])
            for name, field in layout.fields.items()
            if field.type not in header.structs
        }
        tensor = header.structs["hipkiln_tensor"]
        self._tensors = [
            tensor.codec("data", "dtype", "rank", "shape", "stride", length=rank)
            for rank in range(header.constants["HIPKILN_MAX_RANK"] + 1)
        ]
        self._dtypes = {d: header.constants[f"HIPKILN_{d.upper()}"] for d in KERNEL_DTYPES}
        self._workspace = header.structs["hipkiln_workspace"].codec("data", "bytes")

    def problem(self, fields: Fields) -> Any:
        problem = self._blank()
        try:
            for name, value in fields.items():
                offset = self._offsets[name]
                if name == "workspace":
                    self.set_workspace(problem, value.address, _workspace_bytes(value))
                elif type(value) is Tensor:
                    rank, dtype = len(value.shape), self._dtypes[value.dtype]
                    self._tensors[rank].pack_into(
                        problem, offset, value.address, dtype, rank, *value.shape, *value.strides
                    )
                elif type(value) is str:
                    text = ctypes.create_string_buffer(value.encode(errors="backslashreplace"))
                    setattr(problem, name, text)  # Lives as long as the pointer to it.
                    self._scalars[name].pack_into(problem, offset, ctypes.addressof(text))
                else:
                    self._scalars[name].pack_into(problem, offset, value)
        except (LookupError, OverflowError, struct.error):
            raise self._misfit(name, value) from None
        return problem

    def address_word(self, name: str) -> int:
        """Tensors and the workspace start with their address."""
        return self._offsets[name] // 8

    def set_workspace(self, problem: Any, address: int, size_bytes: int) -> None:
        self._workspace.pack_into(problem, self._offsets["workspace"], address, size_bytes)

    def _misfit(self, name: str, value: object) -> InputError:
        if name not in self._offsets:
            return LibraryError(f"this library predates {name}; rebuild it with `hipkiln build`")
        if isinstance(value, Tensor):
            if value.dtype not in self._dtypes:
                return unsupported_dtype(name, value.dtype)
            if len(value.shape) >= len(self._tensors):
                most = len(self._tensors) - 1
                return InputError(f"{name} has rank {len(value.shape)}, and {most} is the most")
        return InputError(f"{name} is out of range")


def _workspace_bytes(workspace: Tensor) -> int:
    if not workspace.contiguous:
        raise InputError("workspace must be contiguous")
    start, end = workspace.span
    return end - start


class _PlanReader:
    def __init__(self, header: Header) -> None:
        plan, launch = header.structs["hipkiln_plan"], header.structs["hipkiln_launch"]
        self.blank = plan.blank_maker()
        self._totals = plan.codec("launch_count", "workspace_bytes")
        self._message = plan.codec("message")
        self._launch = launch.codec(
            "instance",
            "kernel",
            "grid",
            "block",
            "lds_bytes",
            "kernarg_bytes",
            "tensor_map_count",
            "kernarg",
        )
        tensor_map = header.structs["hipkiln_tensor_map"]
        self._map = tensor_map.codec(*tensor_map.fields)
        maps = launch.fields["tensor_maps"]
        self._map_offsets = [maps.offset + i * tensor_map.size_bytes for i in range(maps.length)]
        launches = plan.fields["launches"]
        self._offsets = [launches.offset + i * launch.size_bytes for i in range(launches.length)]
        self._kernarg_offset = launch.fields["kernarg"].offset
        self._map_bytes = tensor_map.size_bytes
        self._names = _StaticStrings()

    def planned(self, plan: Any) -> Planned:
        count, workspace_bytes = self._totals.unpack_from(plan)
        names, launches = self._names, []
        for offset in self._offsets[:count]:
            f = self._launch.unpack_from(plan, offset)
            maps = []
            for at in self._map_offsets[: f[10]]:
                m = self._map.unpack_from(plan, offset + at)
                maps.append(_record(TensorMap, (m[0], m[1], m[2], m[3:7], m[7:10], m[10:])))
            own = names[f[0]], names[f[1]], f[2:5], f[5:8], f[8], f[11][: f[9]], tuple(maps)
            launches.append(_record(PlannedLaunch, own))
        return Planned(launches, workspace_bytes)

    def split(self, planned: Planned) -> tuple[_Read, _Read]:
        """Readers for plans like this: of what no address moves, and of the rest."""
        fixed, arguments = [(0, f"{self._offsets[0]}s")], []
        for offset, launch in zip(self._offsets, planned.launches, strict=False):
            maps = [offset + at for at in self._map_offsets[: len(launch.tensor_maps)]]
            fixed.append((offset, f"{self._kernarg_offset}s"))
            fixed += [(at + 8, f"{self._map_bytes - 8}s") for at in maps]
            kernarg = offset + self._kernarg_offset, f"{len(launch.kernarg)}s"
            arguments += [kernarg, *((at, "Q") for at in maps)]
        return _reader_of(fixed), _reader_of(arguments)

    def workspace_bytes(self, plan: Any) -> int:
        return int(self._totals.unpack_from(plan)[1])

    def message(self, plan: Any) -> str:
        return _text(self._message.unpack_from(plan)[0].partition(b"\0")[0])


def _reader_of(codes_by_offset: Sequence[tuple[int, str]]) -> _Read:
    format = "="
    for offset, code in codes_by_offset:
        format += f"{offset - struct.calcsize(format)}x{code}"
    return struct.Struct(format).unpack_from


class _StaticStrings(dict[int, str]):
    def __missing__(self, address: int) -> str:
        return self.setdefault(address, ctypes.string_at(address).decode())


def _text(message: bytes) -> str:
    return message.decode(errors="replace")  # C may have cut a user's name in mid-character.

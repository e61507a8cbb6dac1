"""Packs a problem into the dispatcher's struct, and unpacks its plan, by the header's layouts."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hipkiln.errors import InputError, LibraryError
from hipkiln.ops.signature import Fields
from hipkiln.runtime.drivers.base import TensorMap
from hipkiln.runtime.header import Header, Layout
from hipkiln.runtime.records import record
from hipkiln.runtime.tensors import Tensor
from hipkiln.runtime.tensors.base import KERNEL_DTYPES, unsupported_dtype

_ADDRESS_BYTES = 8
_PAGED_LAYOUT = "; a paged cache must be [pages, page_size, kv_heads, dim]"
_Read = Callable[[Any], tuple[Any, ...]]

# Views into a plan: a launch's argument, and the address with which each of its maps starts.
MovingParts = tuple[memoryview, list[ctypes.c_void_p]]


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
    zeroed_bytes: int = 0  # The workspace must start with so many zeros. Each run leaves them so.


class ProblemWriter:
    def __init__(self, header: Header, layout: Layout) -> None:
        self._blank = layout.blank_maker()
        self._offsets: dict[str, int] = {}
        self._scalars: dict[str, struct.Struct] = {}
        for name, field in layout.fields.items():
            size_bytes = getattr(layout.ctype, name).size // field.length
            for i in range(field.length):
                own = f"{name}_{i}" if field.length > 1 else name
                self._offsets[own] = field.offset + i * size_bytes
                if field.type not in header.structs:
                    self._scalars[own] = struct.Struct("=" + layout.codec(name).format[-1])
        tensor = header.structs["hipkiln_tensor"]
        self._tensors = [
            tensor.codec("data", "dtype", "rank", "shape", "stride", length=rank)
            for rank in range(header.constants["HIPKILN_MAX_RANK"] + 1)
        ]
        names = {dtype: f"HIPKILN_{dtype.upper()}" for dtype in KERNEL_DTYPES}
        self._dtypes = {d: header.constants[n] for d, n in names.items() if n in header.constants}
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
        return self._offsets[name] // _ADDRESS_BYTES

    def set_workspace(self, problem: Any, address: int, size_bytes: int) -> None:
        self._workspace.pack_into(problem, self._offsets["workspace"], address, size_bytes)

    def _misfit(self, name: str, value: object) -> InputError:
        if name not in self._offsets:
            keyword = name.removeprefix("has_").removesuffix("_value")
            return LibraryError(
                f"this library is too old to support {keyword}; rebuild it with `hipkiln build`"
            )
        if isinstance(value, Tensor):
            if value.dtype not in KERNEL_DTYPES:
                return unsupported_dtype(name, value.dtype)
            if value.dtype not in self._dtypes:
                return LibraryError(
                    f"{name} is {value.dtype}, which this library is too old to support; "
                    f"convert {name}, or rebuild the library with `hipkiln build`"
                )
            if len(value.shape) >= len(self._tensors):
                most = len(self._tensors) - 1
                hint = _PAGED_LAYOUT if name in ("k", "v") else ""
                return InputError(
                    f"{name} has rank {len(value.shape)}, and the limit is {most}{hint}"
                )
        return InputError(f"{name} is out of range")


def _workspace_bytes(workspace: Tensor) -> int:
    if not workspace.contiguous:
        raise InputError("workspace must be contiguous")
    start, end = workspace.span
    return end - start


class PlanReader:
    def __init__(self, header: Header) -> None:
        plan, launch = header.structs["hipkiln_plan"], header.structs["hipkiln_launch"]
        self.blank = plan.blank_maker()
        self._totals = plan.codec("launch_count", "workspace_bytes")
        self.has_zeroed_bytes = "zeroed_bytes" in plan.fields
        self._zeroed = plan.codec("zeroed_bytes") if self.has_zeroed_bytes else None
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
        self._map = tensor_map.codec(
            "data", "kernarg_offset", "element_bytes", "shape", "stride_bytes", "box"
        )
        maps = launch.fields["tensor_maps"]
        self._map_offsets = [maps.offset + i * tensor_map.size_bytes for i in range(maps.length)]
        launches = plan.fields["launches"]
        self._offsets = [launches.offset + i * launch.size_bytes for i in range(launches.length)]
        self._kernarg_offset = launch.fields["kernarg"].offset
        self._map_bytes = tensor_map.size_bytes
        self._fixed_readers: dict[tuple[int, ...], _Read] = {}  # By each launch's count of maps.
        self._names = _StaticStrings()

    def planned(self, plan: Any) -> Planned:
        count, workspace_bytes = self._totals.unpack_from(plan)
        launches = []
        for offset in self._offsets[:count]:
            values = self._launch.unpack_from(plan, offset)
            instance, kernel, gx, gy, gz, bx, by, bz, lds_bytes, size, map_count, kernarg = values
            instance, kernel = self._names[instance], self._names[kernel]
            grid, block = (gx, gy, gz), (bx, by, bz)
            maps: tuple[TensorMap, ...] = ()
            for at in self._map_offsets[:map_count]:
                maps += (self._tensor_map(plan, offset + at),)
            launch = instance, kernel, grid, block, lds_bytes, kernarg[:size], maps
            launches.append(record(PlannedLaunch, launch))
        zeroed_bytes = self._zeroed.unpack_from(plan)[0] if workspace_bytes and self._zeroed else 0
        return record(Planned, (launches, workspace_bytes, zeroed_bytes))

    def _tensor_map(self, plan: Any, offset: int) -> TensorMap:
        x = self._map.unpack_from(plan, offset)
        return record(TensorMap, (x[0], x[1], x[2], x[3:7], x[7:10], x[10:]))

    def fixed_reader(self, planned: Planned) -> _Read:
        """For plans like this. It reads all but the arguments and the addresses in tensor maps."""
        counts = tuple([len(launch.tensor_maps) for launch in planned.launches])
        if counts not in self._fixed_readers:
            fixed, rest = [(0, f"{self._offsets[0]}s")], f"{self._map_bytes - _ADDRESS_BYTES}s"
            for offset, count in zip(self._offsets, counts, strict=False):
                fixed.append((offset, f"{self._kernarg_offset}s"))
                fixed += [(offset + at + _ADDRESS_BYTES, rest) for at in self._map_offsets[:count]]
            self._fixed_readers[counts] = _reader_of(fixed)
        return self._fixed_readers[counts]

    def moving_parts(self, plan: Any, planned: Planned) -> list[MovingParts]:
        """Those of each launch. They must not outlive `plan`."""
        memory, start, parts = memoryview(plan).cast("B"), ctypes.addressof(plan), []
        for offset, launch in zip(self._offsets, planned.launches, strict=False):
            kernarg = offset + self._kernarg_offset
            maps = self._map_offsets[: len(launch.tensor_maps)]
            addresses = [ctypes.c_void_p.from_address(start + offset + at) for at in maps]
            parts.append((memory[kernarg : kernarg + len(launch.kernarg)], addresses))
        return parts

    def workspace_bytes(self, plan: Any) -> int:
        return int(self._totals.unpack_from(plan)[1])

    def message(self, plan: Any) -> str:
        return decoded(self._message.unpack_from(plan)[0].partition(b"\0")[0])


def _reader_of(codes_by_offset: Sequence[tuple[int, str]]) -> _Read:
    format = "="
    for offset, code in codes_by_offset:
        format += f"{offset - struct.calcsize(format)}x{code}"
    return struct.Struct(format).unpack_from


class _StaticStrings(dict[int, str]):
    def __missing__(self, address: int) -> str:
        return self.setdefault(address, ctypes.string_at(address).decode())


def decoded(message: bytes) -> str:
    return message.decode(errors="replace")  # C may have cut a user's name in mid-character.

"""Unpacks the plan struct that the dispatcher fills in, by the layouts in its header."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hipkiln.runtime.drivers.base import TensorMap
from hipkiln.runtime.fast_tuple import fast_tuple
from hipkiln.runtime.header import ADDRESS_BYTES, Header

_Read = Callable[[Any], tuple[Any, ...]]

# What changes in a launch when only the tensors' addresses do, as views into the plan struct: the
# kernel's argument, and the address in each of its tensor maps.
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
            launches.append(fast_tuple(PlannedLaunch, launch))
        zeroed_bytes = self._zeroed.unpack_from(plan)[0] if workspace_bytes and self._zeroed else 0
        return fast_tuple(Planned, (launches, workspace_bytes, zeroed_bytes))

    def _tensor_map(self, plan: Any, offset: int) -> TensorMap:
        x = self._map.unpack_from(plan, offset)
        return fast_tuple(TensorMap, (x[0], x[1], x[2], x[3:7], x[7:10], x[10:]))

    def fixed_reader(self, planned: Planned) -> _Read:
        """A function that reads all of a plan like this one, except its `MovingParts`."""
        counts = tuple([len(launch.tensor_maps) for launch in planned.launches])
        if counts not in self._fixed_readers:
            fixed = [(0, f"{self._offsets[0]}s")]  # All that comes before the launches.
            rest = f"{self._map_bytes - ADDRESS_BYTES}s"  # A tensor map, after its address.
            for offset, count in zip(self._offsets, counts, strict=False):
                fixed.append((offset, f"{self._kernarg_offset}s"))
                fixed += [(offset + at + ADDRESS_BYTES, rest) for at in self._map_offsets[:count]]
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
    """The dispatcher's constant strings, by address. Each is decoded only once."""

    def __missing__(self, address: int) -> str:
        return self.setdefault(address, ctypes.string_at(address).decode())


def decoded(message: bytes) -> str:
    return message.decode(errors="replace")  # C may have cut a user's name in mid-character.

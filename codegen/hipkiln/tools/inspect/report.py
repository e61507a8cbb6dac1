"""All that `inspect` knows of one instance, and what it warns of."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hipkiln.arches import find_arch
from hipkiln.errors import DeviceError, LibraryError
from hipkiln.library.manifest import BuiltInstance, Manifest
from hipkiln.machine_code import gate
from hipkiln.machine_code.listing import read_kernel
from hipkiln.machine_code.loops import Loop, hottest, matrix_loops
from hipkiln.machine_code.model import Estimate
from hipkiln.toolchain import metadata
from hipkiln.tools.inspect.banks import BankUse, bank_use
from hipkiln.tools.inspect.model import modelled
from hipkiln.tools.inspect.occupancy import Occupancy, occupancy
from hipkiln.tools.inspect.paths import Trips, trips_by_call

_WIDEST_LOAD_BYTES = 16
_MOST_NARROW_SHARE = 0.5  # Of the bytes that a loop loads. Page numbers and scales take less.


@dataclass(frozen=True)
class Report:
    """Of the instance's own kernel. Only `faults` also covers those that follow it."""

    instance: BuiltInstance
    listing: Path | None  # None if a wheel left it out.
    vector_registers: int
    scalar_registers: int
    spills: int
    scratch_bytes: int
    lds_bytes: int
    waves: int  # Of a workgroup.
    occupancy: Occupancy
    loops: list[Loop]  # Every loop that multiplies matrices. PTX has none: it is not machine code.
    busiest_loop: Loop | None  # The hot loop, with the LDS accesses that only some waves make.
    faults: list[gate.Fault] | None  # That the gate finds today. None for PTX, or no listing.
    banks: list[BankUse] | None  # None unless asked for, and emulated.
    emulator_fault: str  # What kept the emulator from counting them, if anything did.
    trips: dict[str, Trips]  # By kind of call. Empty unless asked for, and simulated.
    simulator_fault: str  # What kept the simulator from running those, if anything did.
    unchecked: list[str]  # Why a check was not made: a wheel left out the files that it needs.

    @property
    def loop(self) -> Loop | None:
        """The hot one."""
        return hottest(self.loops)

    @cached_property
    def modelled(self) -> Estimate | None:
        """Of the hot loop, with as many workgroups as fit, and any bank conflicts counted."""
        return self._modelled(self.busiest_loop)

    @cached_property
    def busy_alone(self) -> float | None:
        """The same share with one workgroup on a CU, as in a small grid."""
        alone = self._modelled(self.busiest_loop, most_workgroups=1)
        return alone.busy if alone else None

    @cached_property
    def busy_by_call(self) -> dict[str, float]:
        """The same share, over all the trips that a wave made in each simulated call."""
        shares = {}
        for call, trips in self.trips.items():
            played = [(each, n) for loop, n in trips if (each := self._modelled(loop))]
            if cycles := sum(n * each.cycles for each, n in played):
                shares[call] = sum(n * each.cycles * each.busy for each, n in played) / cycles
        return shares

    def _modelled(self, loop: Loop | None, most_workgroups: int | None = None) -> Estimate | None:
        arch, fitting = find_arch(self.instance.arch), self.occupancy.workgroups(self.waves)
        workgroups = min(fitting, most_workgroups or fitting)
        if not (arch.rates and loop and workgroups):
            return None
        return modelled(arch, self.instance, loop, self.waves, workgroups, self.banks or ())

    @property
    def errors(self) -> list[str]:
        return [f"{self.listing}:{fault}" for fault in self.faults or ()]

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings())

    def _warnings(self) -> Iterator[str]:
        loop = self.loop
        if self.spills or self.scratch_bytes:
            where = f", accessed {loop.scratch_accesses} times in the hot loop" if loop else ""
            yield f"{self.spills} spilled registers, {self.scratch_bytes} bytes of scratch{where}"
        widths = loop.load_widths if loop else {}
        narrow = {width: n for width, n in widths.items() if width < _WIDEST_LOAD_BYTES}
        on_purpose = self.instance.axes.get("loads") == "narrow"
        if _bytes(narrow) > _MOST_NARROW_SHARE * _bytes(widths) and not on_purpose:
            counts = ", ".join(f"{count} x {width} bytes" for width, count in narrow.items())
            yield f"narrow loads in the hot loop: {counts} a lane"
        hint = self.instance.axes.get("waves_per_eu", 1)
        if hint > max(by_lds := self.occupancy.allowed_by.get("LDS", hint), 1):
            yield (
                f"waves_per_eu is {hint}, but LDS allows {by_lds:g}, "
                "so it limits the registers for nothing"
            )
        if self.emulator_fault:
            yield f"bank conflicts were not counted: {self.emulator_fault}"
        if self.simulator_fault:
            yield f"no call's path was modelled: {self.simulator_fault}"
        for use in self.banks or ():
            if use.conflicts and use.measured:
                yield f"{use.worst_ways}-way bank conflicts on the {use.access} at {use.source}"

    def to_json(self, with_instructions: bool = False) -> dict[str, Any]:
        loop = self.loop
        return {
            "name": self.instance.name,
            "op": self.instance.op,
            "arch": self.instance.arch,
            "compiler": self.instance.compiler,
            "listing": self.listing and str(self.listing),
            "vector_registers": self.vector_registers,
            "scalar_registers": self.scalar_registers,
            "spills": self.spills,
            "scratch_bytes": self.scratch_bytes,
            "lds_bytes": self.lds_bytes,
            "waves_per_simd": self.occupancy.waves_per_simd,
            "limited_by": self.occupancy.limited_by,
            "loop": loop and _loop_json(loop, with_instructions),
            "modelled": self.modelled and _estimate_json(self.modelled),
            "busy_alone": self.busy_alone and round(self.busy_alone, 3),
            "busy_by_call": {call: round(busy, 3) for call, busy in self.busy_by_call.items()},
            "other_loops": [_loop_json(other, False) for other in self.loops if other is not loop],
            "banks": None if self.banks is None else [asdict(use) for use in self.banks],
            "mends": self.instance.mends,
            "warnings": self.warnings,
            "errors": self.errors,
            "unchecked": self.unchecked,
        }


def _bytes(load_widths: dict[int, int]) -> int:
    return sum(width * count for width, count in load_widths.items())


def _loop_json(loop: Loop, with_instructions: bool) -> dict[str, Any]:
    return {
        "lines": loop.lines,
        "length": len(loop.instructions),
        "skipped": loop.skipped,
        "flops": loop.flops,
        "mix": loop.mix,
        "non_matrix_per_mflop": round(loop.non_matrix_per_mflop, 1),
        "vector_per_mflop": round(loop.vector_per_mflop, 1),
        "instructions_per_matrix": round(loop.instructions_per_matrix, 2),
        "load_widths": loop.load_widths,
        **({"instructions": [i._asdict() for i in loop.instructions]} if with_instructions else {}),
    }


def _estimate_json(estimate: Estimate) -> dict[str, Any]:
    return {
        "busy": round(estimate.busy, 3),
        "busy_at_best": round(estimate.busy_at_best, 3),
        "cycles": estimate.cycles,
        "idle": {cause: round(share, 3) for cause, share in estimate.idle.items()},
        "stalls": [each._asdict() | {"share": round(each.share, 4)} for each in estimate.stalls],
        "bytes_in_flight": estimate.bytes_in_flight,
    }


def inspect(
    folder: Path,
    manifest: Manifest,
    instance: BuiltInstance,
    *,
    banks: bool = False,
    paths: bool = False,
) -> Report:
    """With `banks`, an AMD instance is also compiled for the emulator, and run there once. With
    `paths`, the simulator runs a few long calls."""
    arch = find_arch(instance.arch)
    if arch.platform != "amd":  # Its figures come from the listing too.
        manifest.require("listings", f"inspecting {arch}")
    reason = manifest.lacks("listings", "checking the hot loop and the gate's rules")
    listing, unchecked = (b"", [reason]) if reason else (instance.listing.read(folder), [])
    kernel = metadata.read(arch, instance.code_object.read(folder), listing)[instance.name]
    if not (waves := kernel.threads // arch.wave_size):
        raise LibraryError(f"the listing of {instance.name} does not give its workgroup's size")
    lds_bytes = kernel.lds_bytes or instance.lds_bytes  # NVIDIA's is sized at launch.
    loops, busiest_loop, faults = [], None, None
    if arch.platform == "amd" and listing:
        blocks = read_kernel(listing.decode(), instance.name)
        loops, busiest_loop = matrix_loops(blocks), hottest(matrix_loops(blocks, busiest_wave=True))
        faults = gate.faults_of(folder, instance)
    uses, emulator_fault = None, ""
    if banks and arch.emulated and (reason := manifest.lacks("sources", "counting bank conflicts")):
        unchecked.append(reason)
    elif banks and arch.emulated:
        try:
            uses = bank_use(folder, manifest, instance)
        except DeviceError as error:
            emulator_fault = str(error)
    trips, simulator_fault = {}, ""
    if paths and arch.rates and busiest_loop:
        try:
            trips = trips_by_call(folder, manifest, instance)
        except DeviceError as error:
            simulator_fault = str(error)
    return Report(
        instance=instance,
        listing=folder / instance.listing.path if listing else None,
        vector_registers=kernel.vector_registers,
        scalar_registers=kernel.scalar_registers,
        spills=kernel.spills,
        scratch_bytes=kernel.scratch_bytes,
        lds_bytes=lds_bytes,
        waves=waves,
        occupancy=occupancy(arch, waves, kernel.vector_registers, lds_bytes),
        loops=loops,
        busiest_loop=busiest_loop,
        faults=faults,
        banks=uses,
        emulator_fault=emulator_fault,
        trips=trips,
        simulator_fault=simulator_fault,
        unchecked=unchecked,
    )

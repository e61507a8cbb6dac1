"""One kernel of a listing, loaded for the interpreter."""

import ctypes
import re
from itertools import accumulate

import numpy as np

from hipkiln.arches import Arch
from hipkiln.errors import DeviceError
from hipkiln.machine_code.listing import Block, Instruction, read_descriptor, read_kernel
from hipkiln.runtime.drivers.base import Launch
from hipkiln.runtime.drivers.emulator.interface import CKernel, Runnable
from hipkiln.runtime.drivers.simulator import interface as c
from hipkiln.runtime.drivers.simulator.decoding import Context, Unknown, decode

# The scalar registers that a descriptor may ask for, in the order in which they are given.
_USER_REGISTERS = {
    "private_segment_buffer": 4,
    "dispatch_ptr": 2,
    "queue_ptr": 2,
    "kernarg_segment_ptr": 2,
    "dispatch_id": 2,
    "flat_scratch_init": 2,
    "private_segment_size": 1,
}
_SYSTEM_REGISTERS = ("id_x", "id_y", "id_z", "info")
# Settings that are simulated at one value only.
_FIXED = {
    "float_round_mode_32": 0,
    "float_round_mode_16_64": 0,
    "float_denorm_mode_16_64": 3,
    "fp16_overflow": 0,
    "uses_dynamic_stack": 0,
    "user_sgpr_dispatch_ptr": 0,
    "user_sgpr_queue_ptr": 0,
    "user_sgpr_kernarg_preload_length": 0,
}
_JUMPS = ("s_branch", "s_cbranch", "s_setpc", "s_set_pc", "s_add_pc")


class Program(Runnable):
    """The handle that `Simulator.load` gives. Faults name lines of `file`."""

    def __init__(self, arch: Arch, listing: str, file: str, name: str, checks_races: bool) -> None:
        super().__init__(name, c.interpreter().hipkiln_simulator_run)
        self._arch, self._file = arch, file
        self._descriptor = read_descriptor(listing, name)
        bound = re.search(
            rf"\.max_flat_workgroup_size: (\d+)\s+\.name: +{re.escape(name)}\s", listing
        )
        self._most_threads = int(bound[1]) if bound else c.MAX_THREADS
        self._load(read_kernel(listing, name))
        self._executed = np.zeros(1, np.uint64)
        self._program = self._describe_program()
        self._program.checks_races = checks_races
        self._path: c.CPath | None = None

    def record_path(self) -> None:
        self._path = c.CPath()
        self._program.path = ctypes.addressof(self._path)

    @property
    def path(self) -> list[int]:
        """The lines that each workgroup's first wave has run since `record_path`, in order."""
        return self._path.lines[: self._path.length] if self._path else []

    @property
    def executed(self) -> int:
        """The wave instructions of all runs so far."""
        return int(self._executed[0])

    @property
    def coverage(self) -> tuple[int, int]:
        """How many of its instructions those runs reached, and of how many."""
        return int(self._reached[self._places].sum()), len(self._places)

    def unreached_lines(self) -> list[int]:
        lines = self._code["line"][self._places]
        return list(map(int, lines[self._reached[self._places] == 0]))

    def describe(self, launch: Launch) -> CKernel:
        threads, *others = launch.block
        if others != [1, 1] or not 0 < threads <= self._most_threads:
            raise self.refusal(
                f"the block is {launch.block}, and it takes one row of up to "
                f"{self._most_threads} threads"
            )
        room = min(self._program.kernarg_segment_bytes or c.MAX_KERNARG_BYTES, c.MAX_KERNARG_BYTES)
        if len(launch.kernarg) > room:
            raise self.refusal(f"it takes {room} bytes of arguments, and got {len(launch.kernarg)}")
        program = c.CProgram.from_buffer_copy(self._program)
        program.kernel = CKernel(None, len(launch.kernarg), threads, self._arch.wave_size)
        program.kernarg_segment_bytes = program.kernarg_segment_bytes or len(launch.kernarg)
        program.lds_bytes += launch.lds_bytes
        description: CKernel = program.kernel
        return description

    def _load(self, blocks: list[Block]) -> None:
        """Decodes the instructions, adds one that reports running past them, and links jumps."""
        code = [each for block in blocks for each in block.instructions]
        code.append(Instruction(code[-1].line, "s_code_end", "", "scalar"))
        records = self._decode(code)
        # The index of each instruction's first record. A dual issue has three.
        self._places = [0, *accumulate(map(len, records[:-2]))]
        self._code = np.frombuffer(bytearray(b"".join(map(b"".join, records))), c.CInstruction)
        self._code["line"] = np.repeat([each.line for each in code], list(map(len, records)))
        self._reached = np.zeros(len(self._code), np.uint8)

        starts = [0, *accumulate(len(block.instructions) for block in blocks)]
        for block, end in zip(blocks, starts[1:], strict=True):
            if block.target is not None:
                self._code["target"][self._places[end - 1]] = self._places[starts[block.target]]
            elif block.instructions[-1].opcode.startswith(_JUMPS):
                raise self._not_known({"where this jumps to": block.instructions[-1]})

    def _decode(self, code: list[Instruction]) -> list[tuple[bytes, ...]]:
        context = Context(self._arch.generation, self._setting("accum_offset"))
        records = []
        unknown: dict[str, Instruction] = {}
        for each in code:
            try:
                records.append(decode(each.opcode, each.operands, context))
            except Unknown as error:
                unknown.setdefault(str(error), each)
        if unknown:
            raise self._not_known(unknown)
        return records

    def _not_known(self, unknown: dict[str, Instruction]) -> DeviceError:
        places = (f"  {what}, in `{i}` at {self._file}:{i.line}\n" for what, i in unknown.items())
        return DeviceError(
            f"{self.name} could not be simulated, which says nothing against it. The simulator "
            f"does not know:\n{''.join(places)}Check its source with the emulator alone, as in "
            "`--device emulator`, or add these to the simulator: docs/simulator.md shows how."
        )

    def _setting(self, name: str, default: int = 0) -> int:
        text = self._descriptor.get(name, str(default)).strip()
        if not text.isdigit():
            raise DeviceError(f"{self.name}: the simulator cannot evaluate .amdhsa_{name} {text}")
        return int(text)

    def _describe_program(self) -> c.CProgram:
        arch, setting = self._arch, self._setting
        fixed = _FIXED | {"wavefront_size32": int(arch.wave_size == 32)}
        for name, value in fixed.items():
            if setting(name, value) != value:
                raise DeviceError(f"{self.name}: the simulator needs .amdhsa_{name} to be {value}")
        if setting("private_segment_fixed_size") > c.MAX_SCRATCH_BYTES:
            raise DeviceError(
                f"{self.name}: the simulator gives a lane {c.MAX_SCRATCH_BYTES} bytes of scratch"
            )
        first = self._initial_registers()
        return c.CProgram(
            listing=self._file.encode(),
            code=self._code.ctypes.data,
            reached=self._reached.ctypes.data,
            executed=self._executed.ctypes.data,
            vector_registers=min(setting("next_free_vgpr"), arch.registers),
            lds_bytes=setting("group_segment_fixed_size"),
            scratch_bytes=setting("private_segment_fixed_size"),
            kernarg_segment_bytes=setting("kernarg_size"),
            generation=arch.generation,
            is_cdna5=arch.family == "cdna5",
            has_several_l2s=arch.xcds > 1,
            fp8_is_fnuz=arch.fp8 == "fnuz",
            matrix_flushes_denormals=arch.matrix_flushes_denormals,
            flushes_fp32_denormals=setting("float_denorm_mode_32") == 0,
            scratch_descriptor=first.get("private_segment_buffer", c.ABSENT),
            kernarg_address=first.get("kernarg_segment_ptr", c.ABSENT),
            workgroup_id=tuple(first.get(f"id_{axis}", c.ABSENT) for axis in "xyz"),
            scratch_offset=first.get("scratch_offset", c.ABSENT),
        )

    def _initial_registers(self) -> dict[str, int]:
        """For each value that a wave starts with, the first scalar register that holds it."""
        first, count = {}, 0
        for name, size in _USER_REGISTERS.items():
            if self._setting(f"user_sgpr_{name}"):
                first[name], count = count, count + size
        if self._arch.generation >= 12:  # It has the rest in the trap handler's registers.
            return first
        asked = [n for n in _SYSTEM_REGISTERS if self._setting(f"system_sgpr_workgroup_{n}")]
        asked += ["scratch_offset"] * self._setting("system_sgpr_private_segment_wavefront_offset")
        count = self._setting("user_sgpr_count", count)
        return first | {name: register for register, name in enumerate(asked, count)}

"""A GEMM instance: what it computes, how it is arranged, and what that costs."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from typing import Any, ClassVar, NamedTuple

from hipkiln.arches import Arch, MatrixInstruction
from hipkiln.ops.base import Instance
from hipkiln.ops.layout import CHUNK_BYTES, ceil_div, operand_groups, round_up

SCALE_BLOCK = 128  # The length of a scale block. Waves take K in such panels.
_FEWEST_WAVE_ROWS = 16
_MOST_WORKGROUPS_PER_CU = 3
_SPARE_REGISTERS = 8
_SCALES_PER_WINDOW = 1024
_MOST_UNSCALED_REGISTERS = 32
# On gfx942 and gfx950, the cycle model's busy share for each loop's best tile: of up to 128x128,
# for the two loops of `baseline`.
_MODELLED_BUSY = {
    "prefetched": {"row": 0.74, "block": 0.48},
    "copied": {"row": 0.44, "block": 0.29},
    "staggered": {"row": 0.96, "block": 0.93},
}


class Mnk(NamedTuple):
    m: int
    n: int
    k: int


class Swizzle(NamedTuple):
    """Row r's chunk c lies at `c ^ (r * step // 2 % chunks)`: see gemm/stage.h."""

    step: int
    chunks: int
    spacing: int = 1  # In chunks, between the reads of neighbouring groups of lanes.


@dataclass(frozen=True)
class GemmInstance(Instance):
    op = "gemm_fp8"
    pipeline: ClassVar[str] = "baseline"
    tile_alignment_bytes: ClassVar[int] = SCALE_BLOCK

    scales: str
    reduction: str
    tile: Mnk
    buffers: int
    # These follow from the fields above and the number of waves: see resolve.py.
    wave_grid: Mnk
    instruction: MatrixInstruction
    # Alternatives that only timing can judge.
    smallest_instruction: bool = False
    streams_b: bool = False

    @cached_property
    def name(self) -> str:
        m, n, k = self.tile
        shape = f"m{m}_n{n}_k{k}_b{self.buffers}_w{self.waves}"
        shape += "_smallest" * self.smallest_instruction + "_streamed" * self.streams_b
        return f"gemm_fp8_{self.scales}_{self.pipeline}_{self.reduction}_{shape}_{self.arch}"

    @property
    def axes(self) -> dict[str, Any]:
        return {
            "dtype": "fp8",
            "scales": self.scales,
            "pipeline": self.pipeline,
            "reduction": self.reduction,
            "tile": self.tile._asdict(),
            "buffers": self.buffers,
            "waves": self.waves,
            "instruction": "smallest" if self.smallest_instruction else "largest",
            "b_loads": "streamed" if self.streams_b else "cached",
        }

    @property
    def kernels(self) -> tuple[str, ...]:
        return (self.name, f"{self.name}_reduce") if self.reduction == "separate" else (self.name,)

    @property
    def loop(self) -> str:
        return loop_of(self.arch)

    @property
    def products(self) -> str:
        return "wave"

    @property
    def waves(self) -> int:
        return prod(self.wave_grid)

    @property
    def threads(self) -> int:
        return self.waves * self.arch.wave_size

    @property
    def launch_threads(self) -> int:
        return self.threads

    @property
    def wave_tile(self) -> Mnk:
        return Mnk(*(size // waves for size, waves in zip(self.tile, self.wave_grid, strict=True)))

    @property
    def divides(self) -> bool:
        """Whether each wave's part is whole panels, and whole instructions of a permitted size."""
        m, n, k = self.wave_tile
        if self.smallest_instruction and self.instruction.rows > _FEWEST_WAVE_ROWS:
            return False
        return m >= _FEWEST_WAVE_ROWS and min(m, n) >= self.instruction.rows and k >= SCALE_BLOCK

    @property
    def accumulators(self) -> int:
        return self.wave_tile.m * self.wave_tile.n // self.arch.wave_size

    @property
    def scaled_columns(self) -> int:
        """How many of a wave's columns are multiplied before their block scales are applied."""
        m, n, _ = self.wave_tile
        fitting = _MOST_UNSCALED_REGISTERS * self.arch.wave_size // m
        return min(n, SCALE_BLOCK, max(self.instruction.rows, fitting))

    @property
    def lds_reads_per_product(self) -> float:
        """In bytes."""
        return 1 / self.wave_tile.m + 1 / self.wave_tile.n

    @property
    def products_per_ns(self) -> int:
        """Of a CU, for the selector: what its reads of LDS, or its matrix units, sustain."""
        banks = self.arch.lds_banks.count
        # Hopper's mma.sync widens FP8 to fp16 first. AMD's matrix rates grow with the banks.
        peak = 1400 if self.arch.has_warpgroup_multiply else 128.0 * banks
        if self.arch.wave_size == 64:
            peak *= _MODELLED_BUSY[self.loop][self.scales]
        return int(
            min(6.5 * banks / self.lds_reads_per_product, peak) / self.arch.cus_per_four_simds
        )

    # The LDS layout: see gemm/stage.h and gemm/baseline.h.

    @property
    def stage_bytes(self) -> int:
        return (self.tile.m + self.tile.n) * self.tile.k

    @property
    def line_bytes(self) -> int:
        """Whole rows make the longest runs of neighbouring loads."""
        return self.tile.k

    @property
    def swizzle(self) -> Swizzle:
        widths = (8,) if self.tile.k == SCALE_BLOCK or self.instruction.rows < 16 else (8, 16)
        return min(
            (Swizzle(step, chunks) for step in (1, 2, 4, 8) for chunks in widths),
            key=lambda swizzle: lds_passes(self.arch, self.instruction, self.tile.k, swizzle),
        )

    @property
    def scale_panels(self) -> int:
        return max(self.tile.k // SCALE_BLOCK, _SCALES_PER_WINDOW // self.tile.m)

    @property
    def loop_bytes(self) -> int:
        rows = self.tile.m + ceil_div(self.tile.n, SCALE_BLOCK) if self.scales == "block" else 0
        scale_bytes = round_up(4 * rows * (self.scale_panels + 1), self.tile_alignment_bytes)
        stages = self.buffers if loop_of(self.arch) == "copied" else 1
        return scale_bytes + self.stage_bytes * stages

    @property
    def pass_rows(self) -> int:
        """As many as fit in the memory that the K loop leaves behind."""
        rows = self.tile.m
        while rows > self.instruction.rows and self._epilogue_bytes(rows) > self.loop_bytes:
            rows //= 2
        return rows

    @cached_property
    def lds_bytes(self) -> int:
        largest = max(self.loop_bytes, self._epilogue_bytes(self.pass_rows))
        return round_up(largest, self.tile_alignment_bytes)

    def _epilogue_bytes(self, rows: int) -> int:
        m, n, _ = self.tile
        return 4 * (m + 2 * n + self.wave_grid.k * rows * (n + 4) + 1)

    # Occupancy.

    @cached_property
    def register_estimate(self) -> int:
        """Per lane. The tiles are counted; the rest is fitted to what the compilers report."""
        arch, instruction, m = self.arch, self.instruction, self.wave_tile.m
        chunks = ceil_div(self.stage_bytes // CHUNK_BYTES, self.threads)
        in_flight = 0
        if self.loop == "prefetched":
            # Accumulators beyond 128 count twice: with 256 of them, gfx942 spilled.
            in_flight = (4 * chunks + 8) * (self.buffers - 1) + max(0, self.accumulators - 128)
        slice_words = max(4, instruction.depth // 4 // operand_groups(arch, instruction))
        operands = slice_words * (m // instruction.rows + 2)
        widened = self.accumulators + m if arch.has_warpgroup_multiply else 0
        scaling = 0
        if self.scales == "block":
            windows = ceil_div(self.tile.m * self.scale_panels, self.threads)
            scaling = m * self.scaled_columns // arch.wave_size + windows + 24
        return self.accumulators + in_flight + 3 * chunks + operands + widened + scaling + 32

    def registers_for(self, workgroups: int) -> int:
        """A lane's budget, if that many workgroups are to share four SIMDs."""
        return self.arch.registers_at(self._waves_per_simd(workgroups))

    @property
    def launch_bound(self) -> int:
        """The second argument of `__launch_bounds__`."""
        workgroups = self._workgroups_per_four_simds
        return self._waves_per_simd(workgroups) if self.arch.platform == "amd" else workgroups

    @property
    def workgroups_per_cu(self) -> int:
        """How many are sure to be resident."""
        return max(1, self._workgroups_per_four_simds // self.arch.cus_per_four_simds)

    @property
    def _workgroups_per_four_simds(self) -> int:
        """As many as LDS holds, while the registers fit with some to spare."""
        by_lds = self.arch.lds_bytes_per_four_simds // self.lds_bytes
        for count in range(min(by_lds, _MOST_WORKGROUPS_PER_CU), 1, -1):
            fits = self._waves_per_simd(count) <= self.arch.max_waves_per_simd
            if fits and self.register_estimate + _SPARE_REGISTERS <= self.registers_for(count):
                return count
        return 1

    def _waves_per_simd(self, workgroups: int) -> int:
        return ceil_div(workgroups * self.launch_threads // self.arch.wave_size, 4)


def loop_of(arch: Arch) -> str:
    """The header with the K loop of `baseline`."""
    return "copied" if arch.direct_to_lds_bytes == CHUNK_BYTES else "prefetched"


@cache
def lds_passes(arch: Arch, instruction: MatrixInstruction, pitch: int, swizzle: Swizzle) -> int:
    """How many passes LDS needs, at worst, for one phase of an operand read. 1 is no conflict."""
    banks = arch.lds_banks

    def bank(lane: int) -> int:
        line, group = arch.line_and_group(lane, instruction)
        chunk = group * swizzle.spacing ^ line * swizzle.step // 2 % swizzle.chunks
        return (line * pitch + chunk * CHUNK_BYTES) // 4 % banks.count

    return max(max(Counter(map(bank, phase)).values()) for phase in banks.phases_16_bytes)

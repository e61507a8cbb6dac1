"""A GEMM instance: what it computes, how it is arranged, and what that costs."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, ClassVar, NamedTuple

from hipkiln.arches import Arch, MatrixInstruction
from hipkiln.arches.elements import FP8, FP16, Element
from hipkiln.ops.base import Instance
from hipkiln.ops.gemm.sides import Side, best_swizzle
from hipkiln.ops.layout import CHUNK_BYTES, ceil_div, operand_groups, round_up

SCALE_BLOCK = 128  # The length of a scale block. Waves take K in such panels.
MX_BLOCK = 32
MOST_MX_WINDOW = 32  # In blocks, unless a step has more.
WIDENING_BYTES = 4  # To widen and scale a weight takes about as long as to read these from LDS.
_MX_SCALES_PER_THREAD = 8  # In each window.
_FEWEST_WAVE_ROWS = 16
_SPARE_REGISTERS = 8
_SCALES_PER_WINDOW = 1024
_MOST_UNSCALED_REGISTERS = 32
# On gfx942 and gfx950, the cycle model's busy share for each loop's best tile: of up to 128x128,
# for the two loops of `baseline`.
_MODELLED_BUSY = {
    "prefetched": {"row": 0.74, "block": 0.48},
    "copied": {"row": 0.44, "block": 0.29, "folded": 0.6},
    "staggered": {"row": 0.96, "block": 0.93},
}


class Mnk(NamedTuple):
    m: int
    n: int
    k: int


class Variant(NamedTuple):
    """What an instance computes."""

    a: Element
    b: Element
    # "row" or "block" for FP8. For MX: "weight" if only b has scales, or else "operand".
    scales: str
    grouped: bool

    @property
    def can_fold(self) -> bool:
        """For gemm/folded.h. fp16 has too little range for the usual scales of MXFP8."""
        return self.scales == "weight" and (self.a, self.b) != (FP16, FP8)

    def can_use(self, instruction: MatrixInstruction) -> bool:
        return self.a in instruction.elements and (instruction.scaled or self.scales != "operand")


@dataclass(frozen=True)
class GemmInstance(Instance):
    pipeline: ClassVar[str] = "baseline"
    tile_alignment_bytes: ClassVar[int] = SCALE_BLOCK

    variant: Variant
    reduction: str
    tile: Mnk
    buffers: int
    # These follow from the fields above and the number of waves: see resolve.py.
    wave_grid: Mnk
    instruction: MatrixInstruction
    # Alternatives that only timing can judge.
    smallest_instruction: bool = False
    streams_b: bool = False

    @property
    def op(self) -> str:  # type: ignore[override]  # One class serves both.
        return "gemm_fp8" if self.scales in ("row", "block") else "gemm_mx"

    @property
    def scales(self) -> str:
        return self.variant.scales

    @staticmethod
    def shallowest(variant: Variant) -> int:
        """The least tile.k."""
        return SCALE_BLOCK

    @cached_property
    def name(self) -> str:
        m, n, k = self.tile
        shape = f"m{m}_n{n}_k{k}_b{self.buffers}_w{self.waves}"
        shape += "_smallest" * self.smallest_instruction + "_streamed" * self.streams_b
        a, b, scales, grouped = self.variant
        kind = f"{a}_{b}" if self.op == "gemm_mx" else scales + "_grouped" * grouped
        return f"{self.op}_{kind}_{self.pipeline}_{self.reduction}_{shape}_{self.arch}"

    @property
    def axes(self) -> dict[str, Any]:
        a, b, scales, grouped = self.variant
        of_fp8 = {"scales": scales, "groups": "with" if grouped else "without"}
        return {
            "dtype": a.name,
            **(of_fp8 if self.op == "gemm_fp8" else {"b_dtype": b.name}),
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
        if self.scales != "weight":
            return "wave"
        return "folded" if self.arch.has_scaled_convert and self.variant.can_fold else "widened"

    @property
    def is_folded(self) -> bool:
        """Whether MX scales are applied as the weights widen: see gemm/folded.h."""
        return self.products.startswith("folded")

    @property
    def most_workgroups_per_cu(self) -> int:
        return 3

    @property
    def persistent(self) -> bool:
        """Whether a workgroup stays for further tiles."""
        return False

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
        if self.scales == "weight" and n < _FEWEST_WAVE_ROWS:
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
    def blocks_together(self) -> int:
        """How many blocks of widened weights the compiler may work on at once."""
        return 2 if self.accumulators <= 16 and not self.arch.replicated_operands else 1

    @property
    def lds_reads_per_product(self) -> float:
        """In bytes. Widening a weight counts as a read."""
        a_bytes, b_bytes = self.variant.a.bits / 8, self.variant.b.bits / 8
        if self.scales == "weight":
            b_bytes = WIDENING_BYTES
        return b_bytes / self.wave_tile.m + a_bytes / self.wave_tile.n

    @property
    def rank(self) -> tuple[float, ...]:
        """Among the arrangements of one tile, the lowest is taken."""
        return (self.lds_reads_per_product,)

    @property
    def products_per_ns(self) -> int:
        """Of a CU, for the selector: what its reads of LDS, or its matrix units, sustain."""
        banks = self.arch.lds_banks.count
        # Hopper's mma.sync widens FP8 to fp16 first. AMD's matrix rates grow with the banks.
        peak = 1400 if self.arch.has_warpgroup_multiply else 128.0 * banks
        if self.scales == "weight" and not self.arch.has_warpgroup_multiply:
            peak /= 2
        if self.arch.wave_size == 64:
            # The cost of widening weights is among their reads.
            like = "row" if self.scales in ("row", "weight") else "block"
            peak *= _MODELLED_BUSY[self.loop]["folded" if self.is_folded else like]
        return int(
            min(6.5 * banks / self.lds_reads_per_product, peak) / self.arch.cus_per_four_simds
        )

    # The LDS layout: see gemm/stage.h and gemm/baseline.h.

    @property
    def stage_bytes(self) -> int:
        m, n, k = self.tile
        return self.variant.a.bytes_of(m * k) + self.variant.b.bytes_of(n * k)

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.side(self.variant.a, self.tile.m), self.side(self.variant.b, self.tile.n)

    def side(self, element: Element, rows: int) -> Side:
        """Whole rows make the longest runs of neighbouring loads."""
        pitch, lane_bytes = element.bytes_of(self.tile.k), CHUNK_BYTES
        if self.scales == "weight":
            lane_bytes = element.bytes_of(MX_BLOCK) // operand_groups(self.arch, self.instruction)
        swizzle = best_swizzle(self.arch, self.instruction, pitch, lane_bytes)
        return Side(element, rows, pitch, swizzle)

    @property
    def window_scales(self) -> int:
        """How many of a row's scales are in LDS at once: see gemm/windows.h. 0 if none are."""
        m, _, k = self.tile
        if self.op == "gemm_fp8":
            return max(k // SCALE_BLOCK, _SCALES_PER_WINDOW // m) * (self.scales == "block")
        rows = max(self._window_rows) * (2 if self.scales == "operand" else 1)
        return max(k // MX_BLOCK, min(MOST_MX_WINDOW, _MX_SCALES_PER_THREAD * self.threads // rows))

    @property
    def _window_rows(self) -> tuple[int, int]:
        m, n, _ = self.tile
        of_blocks = m, ceil_div(n, SCALE_BLOCK)
        return {"row": (0, 0), "block": of_blocks, "weight": (0, n), "operand": (m, n)}[self.scales]

    @property
    def window_loads(self) -> int:
        """How many scales each thread loads for a window."""
        return sum(ceil_div(rows * self.window_scales, self.threads) for rows in self._window_rows)

    @property
    def window_bytes(self) -> int:
        rows, columns = sum(self._window_rows), self.window_scales
        padding = 4 if self.is_folded else 1
        size = rows * (columns | 4 if self.scales == "operand" else 4 * (columns + padding))
        size += self.scales == "weight"  # The empty table of a.
        size += 4 * self.waves * (self.is_folded and self.pipeline == "baseline")  # The votes.
        return round_up(size, self.tile_alignment_bytes) if columns else 0

    @property
    def loop_bytes(self) -> int:
        stages = self.buffers if loop_of(self.arch) == "copied" else 1
        return self.window_bytes + self.stage_bytes * stages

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
        if self.scales == "weight":
            return self.accumulators + in_flight + 3 * chunks + self.widening_registers + 32
        slice_words = max(4, instruction.depth // 4 // operand_groups(arch, instruction))
        operands = slice_words * (m // instruction.rows + 2)
        widened = self.accumulators + m if arch.has_warpgroup_multiply else 0
        scaling = 0
        if self.scales == "block":
            windows = ceil_div(self.tile.m * self.window_scales, self.threads)
            scaling = m * self.scaled_columns // arch.wave_size + windows + 24
            scaling += windows * self.variant.grouped
        if self.scales == "operand":
            scaling = 2 * self.window_loads + 24
        return self.accumulators + in_flight + 3 * chunks + operands + widened + scaling + 32

    @property
    def widening_registers(self) -> int:
        """What gemm/widened.h needs beside its sums."""
        rows, (m, n, _) = self.instruction.rows, self.wave_tile
        block_words = MX_BLOCK // 2 // operand_groups(self.arch, self.instruction)
        operands = block_words * (m + n) // rows
        return self.blocks_together * (operands + self.accumulators) + 2 * self.window_loads + 16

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
        for count in range(min(by_lds, self.most_workgroups_per_cu), 1, -1):
            fits = self._waves_per_simd(count) <= self.arch.max_waves_per_simd
            if fits and self.register_estimate + _SPARE_REGISTERS <= self.registers_for(count):
                return count
        return 1

    def _waves_per_simd(self, workgroups: int) -> int:
        return ceil_div(workgroups * self.launch_threads // self.arch.wave_size, 4)


def loop_of(arch: Arch) -> str:
    """The header with the K loop of `baseline`."""
    return "copied" if arch.direct_to_lds_bytes == CHUNK_BYTES else "prefetched"

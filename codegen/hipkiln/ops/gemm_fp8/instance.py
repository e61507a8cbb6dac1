"""A GEMM instance: what it computes, how it is arranged, and what that costs."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache, cached_property
from math import prod
from typing import Any, NamedTuple

from hipkiln.arches import Arch, MatrixInstruction
from hipkiln.ops.base import Instance
from hipkiln.ops.layout import CHUNK_BYTES, ceil_div, operand_groups, round_up

PANEL = 128  # The length of a scale block. Waves take K in such panels.
_STAGE_ALIGNMENT_BYTES = 128
_SCALES_PER_WINDOW = 1024
_MOST_UNSCALED_REGISTERS = 32


class Mnk(NamedTuple):
    m: int
    n: int
    k: int


class Swizzle(NamedTuple):
    """Row r's chunk c lies at `c ^ (r * step // 2 % chunks)`: see gemm/stage.h."""

    step: int
    chunks: int


@dataclass(frozen=True)
class GemmInstance(Instance):
    op = "gemm_fp8"

    scales: str
    reduction: str
    tile: Mnk
    buffers: int
    # These follow from the fields above and the number of waves: see resolve.py.
    wave_grid: Mnk
    instruction: MatrixInstruction
    given_up: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def name(self) -> str:
        m, n, k = self.tile
        shape = f"m{m}_n{n}_k{k}_b{self.buffers}_w{self.waves}"
        return f"gemm_fp8_{self.scales}_{self.reduction}_{shape}_{self.arch}"

    @property
    def axes(self) -> dict[str, Any]:
        return {
            "dtype": "fp8",
            "scales": self.scales,
            "reduction": self.reduction,
            "tile": self.tile._asdict(),
            "buffers": self.buffers,
            "waves": self.waves,
        }

    @property
    def kernels(self) -> tuple[str, ...]:
        return (self.name, f"{self.name}_reduce") if self.reduction == "separate" else (self.name,)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.given_up

    @property
    def loop(self) -> str:
        """The header with its K loop."""
        return "copied" if self.arch.direct_to_lds_bytes == CHUNK_BYTES else "staged"

    @property
    def waves(self) -> int:
        return prod(self.wave_grid)

    @property
    def threads(self) -> int:
        return self.waves * self.arch.wave_size

    @property
    def wave_tile(self) -> Mnk:
        return Mnk(*(size // waves for size, waves in zip(self.tile, self.wave_grid, strict=True)))

    @property
    def accumulators(self) -> int:
        return self.wave_tile.m * self.wave_tile.n // self.arch.wave_size

    @property
    def scaled_columns(self) -> int:
        """How many of a wave's columns are multiplied before their block scales are applied."""
        m, n, _ = self.wave_tile
        fitting = _MOST_UNSCALED_REGISTERS * self.arch.wave_size // m
        return min(n, PANEL, max(self.instruction.rows, fitting))

    # The LDS layout: see gemm/tiled.h.

    @property
    def stage_bytes(self) -> int:
        return (self.tile.m + self.tile.n) * self.tile.k

    @property
    def swizzle(self) -> Swizzle:
        return min(
            (Swizzle(step, chunks) for step in (1, 2, 4, 8) for chunks in self._swizzle_widths),
            key=lambda swizzle: lds_passes(self.arch, self.instruction, self.tile.k, swizzle),
        )

    @property
    def scale_panels(self) -> int:
        return max(self.tile.k // PANEL, _SCALES_PER_WINDOW // self.tile.m)

    @property
    def pass_rows(self) -> int:
        """As many as fit in the memory that the K loop leaves behind."""
        rows = self.tile.m
        while rows > self.instruction.rows and self._epilogue_bytes(rows) > self._loop_bytes:
            rows //= 2
        return rows

    @cached_property
    def lds_bytes(self) -> int:
        largest = max(self._loop_bytes, self._epilogue_bytes(self.pass_rows))
        return round_up(largest, _STAGE_ALIGNMENT_BYTES)

    @property
    def _swizzle_widths(self) -> tuple[int, ...]:
        return (8,) if self.tile.k == PANEL or self.instruction.rows < 16 else (8, 16)

    @property
    def _loop_bytes(self) -> int:
        scale_rows = self.tile.m + ceil_div(self.tile.n, PANEL) if self.scales == "block" else 0
        scale_bytes = round_up(4 * scale_rows * (self.scale_panels + 1), _STAGE_ALIGNMENT_BYTES)
        return scale_bytes + self.stage_bytes * (self.buffers if self.loop == "copied" else 1)

    def _epilogue_bytes(self, rows: int) -> int:
        m, n, _ = self.tile
        return 4 * (m + 2 * n + self.wave_grid.k * rows * (n + 4) + 1)

    # Occupancy.

    @cached_property
    def register_estimate(self) -> int:
        """Per lane. The tiles are counted; the rest is fitted to what the compilers report."""
        arch, instruction, m = self.arch, self.instruction, self.wave_tile.m
        chunks = ceil_div(self.stage_bytes // CHUNK_BYTES, self.threads)
        in_flight = 4 * chunks * (self.buffers - 1) if self.loop == "staged" else 0
        slice_words = max(4, instruction.depth // 4 // operand_groups(arch, instruction))
        operands = slice_words * (m // instruction.rows + 2)
        scaling = 0
        if self.scales == "block":
            windows = ceil_div(self.tile.m * self.scale_panels, self.threads)
            scaling = m * self.scaled_columns // arch.wave_size + windows + 8
        return self.accumulators + in_flight + 3 * chunks + operands + scaling + 32

    @property
    def fewest_waves_per_eu(self) -> int:
        return max(1, self.waves // 4)

    @property
    def waves_per_eu(self) -> int:
        """Room for a second workgroup, if LDS has it and the registers do with some to spare."""
        twice = max(2, self.waves // 2)
        fits = twice <= self.arch.waves_per_simd_for_lds(
            self.waves, self.lds_bytes
        ) and self.register_estimate * 5 // 4 <= self.arch.registers_at(twice)
        return twice if fits else self.fewest_waves_per_eu

    @property
    def workgroups_per_cu(self) -> int:
        """How many are sure to be resident."""
        by_lds = self.arch.lds_bytes_per_four_simds // self.lds_bytes
        by_registers = 4 * self.waves_per_eu // self.waves
        return max(1, min(by_lds, by_registers) // self.arch.cus_per_four_simds)

    @property
    def products_per_cycle(self) -> int:
        """Of a CU, for the selector: what the matrix units or the reads of LDS allow."""
        m, n, _ = self.wave_tile
        by_lds = 4 * self.arch.lds_banks.count * m * n // (m + n)
        return min(by_lds, 2048 * self.arch.lds_banks.count // 32)


@cache
def lds_passes(arch: Arch, instruction: MatrixInstruction, pitch: int, swizzle: Swizzle) -> int:
    """How many passes LDS needs, at worst, for one phase of an operand read. 1 is no conflict."""
    banks = arch.lds_banks

    def bank(lane: int) -> int:
        line, group = arch.line_and_group(lane, instruction)
        chunk = group ^ (line * swizzle.step // 2 % swizzle.chunks)
        return (line * pitch + chunk * CHUNK_BYTES) // 4 % banks.count

    return max(max(Counter(map(bank, phase)).values()) for phase in banks.phases_16_bytes)

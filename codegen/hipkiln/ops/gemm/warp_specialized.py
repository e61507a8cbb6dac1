"""The arrangement and the costs of gemm/warp_specialized.h."""

from dataclasses import dataclass
from functools import cached_property

from hipkiln.arches.elements import BF16, FP4, Element
from hipkiln.ops.gemm.instance import SCALE_BLOCK, WIDENING_BYTES, GemmInstance, Variant
from hipkiln.ops.gemm.sides import Side, Swizzle
from hipkiln.ops.layout import ceil_div, round_up

_WARPGROUP_WAVES = 4
_WARPGROUP_ROWS = 64
_FEWEST_WARPGROUP_COLUMNS = 16
_PRODUCER_REGISTERS = 40
_BOX_BYTES = 128
_PERSISTENT_TILE = (128, 256, 128)
_WAVE_EPILOGUE_BYTES = 16 * (128 + 16)


@dataclass(frozen=True)
class WarpSpecializedInstance(GemmInstance):
    """`waves` counts those that multiply."""

    pipeline = "warp_specialized"
    tile_alignment_bytes = 8 * SCALE_BLOCK
    producer_registers = _PRODUCER_REGISTERS

    @staticmethod
    def shallowest(variant: Variant) -> int:
        return _BOX_BYTES * 8 // variant.b.bits

    @property
    def products(self) -> str:
        is_tall = self.tile.m >= _WARPGROUP_ROWS
        if self.op == "gemm_fp8":
            return "warpgroup" if is_tall else "wave"
        side_by_side = self.wave_grid.n == self.waves >= _WARPGROUP_WAVES
        if is_tall and side_by_side and self.variant.can_fold:
            return "folded_warpgroup"
        # For the other pairs, folding would take as many instructions as it saves in a low tile.
        return "folded" if (self.variant.a, self.variant.b) == (BF16, FP4) else "widened"

    @property
    def most_workgroups_per_cu(self) -> int:
        """FP4's stages are small, and widening them needs many waves."""
        return 4 if self.is_folded else super().most_workgroups_per_cu

    @property
    def persistent(self) -> bool:
        is_plain = self.reduction == "none" and not self.variant.grouped
        return is_plain and self.tile == _PERSISTENT_TILE and self.wave_tile.n >= 64

    @property
    def divides(self) -> bool:
        if self.products != "warpgroup":
            return super().divides
        whole_groups = self.wave_grid.m >= _WARPGROUP_WAVES
        return super().divides and whole_groups and self.wave_tile.n >= _FEWEST_WARPGROUP_COLUMNS

    @property
    def scaled_columns(self) -> int:
        return (
            super().scaled_columns
            if self.products != "warpgroup"
            else min(self.wave_tile.n, SCALE_BLOCK)
        )

    @property
    def blocks_together(self) -> int:
        return 4 if self.accumulators <= 32 and self.products == "widened" else 1

    @property
    def lds_reads_per_product(self) -> float:
        if self.products == "folded_warpgroup":
            return WIDENING_BYTES / self.tile.m + BF16.bits / 8 / _WARPGROUP_ROWS
        if self.products != "warpgroup":
            return super().lds_reads_per_product
        return 1 / _WARPGROUP_ROWS + 1 / self.scaled_columns

    @property
    def rank(self) -> tuple[float, ...]:
        """Waves that share MX scales need barriers, which cost more than further reads of LDS."""
        share_scales = self.scales == "weight" and self.wave_grid.n < self.waves
        return share_scales, *super().rank

    @property
    def products_per_ns(self) -> int:
        if not self.products.endswith("warpgroup"):
            return super().products_per_ns
        return int(155 / self.lds_reads_per_product)

    # The tensor copy dictates the layout.

    def side(self, element: Element, rows: int) -> Side:
        return Side(element, rows, _BOX_BYTES, Swizzle(step=2, chunks=8, spacing=2))

    @property
    def window_scales(self) -> int:
        """Those of blocks of 128 travel with the stages."""
        return super().window_scales if self.op == "gemm_mx" else 0

    @property
    def loop_bytes(self) -> int:
        rows = self.tile.m + ceil_div(self.tile.n, SCALE_BLOCK) if self.scales == "block" else 0
        scale_bytes = round_up(4 * rows * self.tile.k // SCALE_BLOCK, self.tile_alignment_bytes)
        return self.window_bytes + self.buffers * (scale_bytes + self.stage_bytes)

    @cached_property
    def lds_bytes(self) -> int:
        """With the ring's barriers, and the list of the rows of a."""
        rest = 16 * self.buffers + 4 * self.tile.m * self.variant.grouped
        main = super().lds_bytes
        if self.persistent:
            factors = 2 * 4 * (self.tile.m + 2 * self.tile.n)
            main = self.loop_bytes + factors + self.waves * _WAVE_EPILOGUE_BYTES
        return sum(round_up(size, self.tile_alignment_bytes) for size in (main, rest))

    # Registers.

    @cached_property
    def register_estimate(self) -> int:
        if self.scales == "weight":
            operands = self.wave_tile.n if self.is_folded else self.wave_tile.m
            return self.accumulators + operands + 2 * self.window_loads + 40
        if self.products != "warpgroup":
            return 3 * self.accumulators + self.wave_tile.m * 2 + 32
        return self.accumulators + self.scaled_columns // 2 + 32

    @property
    def consumer_registers(self) -> int:
        """What the multiplying waves get by trading with a whole warpgroup; 0 if they need not."""
        groups = self.waves // _WARPGROUP_WAVES
        if self.products != "warpgroup" or self.register_estimate <= self.arch.registers_at(
            groups + 1
        ):
            return 0
        spare = self.arch.registers_at(groups + 1) * (groups + 1) - _PRODUCER_REGISTERS
        return min(self.arch.registers, spare // groups) // 8 * 8

    @property
    def producer_threads(self) -> int:
        """Those that have work. Only rows that no tensor copy brings are worth several waves."""
        return self.launch_threads - self.threads if self.variant.grouped else self.arch.wave_size

    @property
    def launch_threads(self) -> int:
        producers = _WARPGROUP_WAVES if self.consumer_registers else 1
        return self.threads + producers * self.arch.wave_size

    def registers_for(self, workgroups: int) -> int:
        if workgroups == 1 and self.consumer_registers:
            return self.consumer_registers
        return super().registers_for(workgroups)

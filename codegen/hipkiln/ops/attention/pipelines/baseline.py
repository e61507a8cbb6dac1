"""The LDS and registers of attention/baseline.h, the loop of `baseline` and `split_kv`."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from hipkiln.ops.attention.instance import AttentionInstance
from hipkiln.ops.base import DTYPE_BYTES, resident_workgroups
from hipkiln.ops.layout import (
    CHUNK_BYTES,
    ceil_div,
    line_pitch_bytes,
    operand_groups,
    transposed_pitch_bytes,
)


@dataclass(frozen=True)
class BaselineInstance(AttentionInstance):
    tile_orders: ClassVar[tuple[str, ...]] = ("linear", "even", "invariant")

    @property
    def own_speed(self) -> float:
        """On an H100, warp_specialized decodes most FP8 caches sooner, for all its larger tile."""
        decodes_fp8 = self.variant.splits_keys and self.variant.kv_dtype == "fp8"
        return 0.4 if decodes_fp8 and self.arch.has_warpgroup_multiply else self.speed

    # The LDS layout: see tile/lds.h.

    @property
    def value_bundle(self) -> int:
        """How many V rows a thread transposes together; 1 if the LDS read transposes them."""
        if self.instruction.element_bytes == 1:
            return 4
        groups = self.arch.wave_size // self.instruction.rows
        rows_per_read = self.arch.transposed_read_bytes // 2 * groups
        if rows_per_read and self.tile_kv % rows_per_read == 0:
            return 1
        return 4 if self.tile_kv // 4 * self._chunks(self.padded_head_dim_v) >= self.threads else 2

    @property
    def key_pitch_bytes(self) -> int:
        line_bytes = self.padded_head_dim * self.instruction.element_bytes
        return line_pitch_bytes(self.arch, self.instruction, line_bytes)

    @property
    def value_pitch_bytes(self) -> int:
        element_bytes = self.instruction.element_bytes
        if self.value_bundle == 1:
            return transposed_pitch_bytes(self.instruction, self.padded_head_dim_v * element_bytes)
        return line_pitch_bytes(self.arch, self.instruction, self.tile_kv * element_bytes)

    @property
    def value_tile_bytes(self) -> int:
        rows = self.tile_kv if self.value_bundle == 1 else self.padded_head_dim_v
        return rows * self.value_pitch_bytes

    @cached_property
    def lds_bytes(self) -> int:
        key_rows = self.tile_kv + self.tile_q * self.queries_in_lds
        return key_rows * self.key_pitch_bytes + self.value_tile_bytes

    # Occupancy.

    @cached_property
    def register_estimate(self) -> int:
        """Per lane. The tiles are counted; the rest is fitted to what the compilers report."""
        arch, variant, instruction = self.arch, self.variant, self.instruction
        columns = self.wave_rows // instruction.rows
        groups = arch.wave_size // instruction.rows

        def operand(length: int) -> int:
            return length * instruction.element_bytes // 4 // operand_groups(arch, instruction)

        output = columns * self.padded_head_dim_v // self.waves_v // groups
        queries = 0 if self.queries_in_lds else columns * operand(self.padded_head_dim)
        scores = columns * self.tile_kv // groups
        key_loads = ceil_div(self.tile_kv * self._chunks(self.padded_head_dim), self.threads)
        bundles = self.tile_kv // self.value_bundle * self._chunks(self.padded_head_dim_v)
        value_loads = self.value_bundle * ceil_div(bundles, self.threads)
        parts = 4 * max(key_loads, value_loads) * (variant.loads == "narrow")

        tiles = output + queries + scores + 4 * (key_loads + value_loads) + parts
        addresses = key_loads + value_loads + 8 * (variant.kv_layout == "paged")
        operands = 3 * max(4, operand(instruction.depth)) + columns * operand(self.tile_kv)
        rule = {"plain": 0, "computed": 16, "general": 16 + scores}[variant.scores]
        rounded_sums = columns * instruction.rows // groups * (variant.dtype == "fp8")
        if rule and arch.replicated_operands:
            rule += 48
        rule += 16 * variant.drops + variant.extra_registers
        if variant.splits_keys and arch.platform == "amd" and self.waves > 4:
            addresses += 8  # Each wave's place, kept from one tile of a share to the next.
        if variant.kv_dtype != variant.dtype and arch.platform == "amd":
            operands += 8 if arch.wave_size == 64 else 48  # FP8 chunks, while they are widened.
        if arch.platform == "nvidia":
            # ptxas loads operands far ahead, and widens FP8 operands to fp16 in registers.
            rule = max(rule, 24 if variant.splits_keys else 36)
            rule += 48 * (variant.dtype == "fp8") + 16 * (variant.loads == "narrow")
        total = tiles + addresses + operands + rule + rounded_sums + 8 * columns + 24
        # Past 256, registers come in classes or banks, and not every value may go in each.
        return total if total <= 256 else total * 9 // 8

    @property
    def workgroups_per_cu(self) -> int:
        """LDS may allow a workgroup or two more than a whole number of waves per SIMD says."""
        by_registers = self.arch.register_file * 4 // (5 * self.register_estimate)
        waves_per_simd = max(self.waves_per_eu, by_registers)
        return resident_workgroups(self.arch, self.lds_bytes, self.waves, waves_per_simd)

    def _chunks(self, head_dim: int) -> int:
        """How many chunks one row of K or V has in memory."""
        return head_dim * DTYPE_BYTES[self.variant.kv_dtype] // CHUNK_BYTES

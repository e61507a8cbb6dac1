"""The LDS and registers of attention/staged.h, the schedule of `baseline` and `split_kv`."""

from dataclasses import dataclass
from functools import cached_property

from hipkiln.ops.attention.instance import AttentionInstance
from hipkiln.ops.base import DTYPE_BYTES
from hipkiln.ops.layout import (
    CHUNK_BYTES,
    ceil_div,
    line_pitch_bytes,
    operand_groups,
    transposed_pitch_bytes,
)


@dataclass(frozen=True)
class StagedInstance(AttentionInstance):
    schedule = "staged"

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

    @cached_property
    def lds_bytes(self) -> int:
        key_rows = self.tile_kv + self.tile_q * self.queries_in_lds
        value_rows = self.tile_kv if self.value_bundle == 1 else self.padded_head_dim_v
        return key_rows * self.key_pitch_bytes + value_rows * self.value_pitch_bytes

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
        per_load = 8 if variant.loads == "narrow" else 4

        tiles = output + queries + scores + per_load * max(key_loads, value_loads)
        addresses = key_loads + value_loads + 8 * (variant.kv_layout == "paged")
        operands = 3 * max(4, operand(instruction.depth)) + columns * operand(self.tile_kv)
        rule = 16 + scores if variant.scores == "general" else 0
        rounded_sums = columns * instruction.rows // groups * (variant.dtype == "fp8")
        return tiles + addresses + operands + rule + rounded_sums + 8 * columns + 24

    def _chunks(self, head_dim: int) -> int:
        return head_dim * DTYPE_BYTES[self.variant.kv_dtype] // CHUNK_BYTES

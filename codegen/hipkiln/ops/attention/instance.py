"""An attention instance: what it computes, how it is arranged, and what that costs."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from hipkiln.arches import MatrixInstruction
from hipkiln.ops.base import DTYPE_BYTES, Instance
from hipkiln.ops.layout import (
    CHUNK_BYTES,
    ceil_div,
    line_pitch_bytes,
    operand_groups,
    round_up,
    transposed_pitch_bytes,
)

# Both products' depths and V's column blocks are padded to at least this.
MIN_PADDING = 16


@dataclass(frozen=True)
class Variant:
    """The axes that decide which calls an instance serves."""

    dtype: str
    kv_dtype: str
    head_dim: int
    head_dim_v: int
    kv_layout: str
    scores: str
    loads: str
    pipeline: str

    @property
    def splits_keys(self) -> bool:
        return self.pipeline == "split_kv"


@dataclass(frozen=True)
class AttentionInstance(Instance):
    op = "attention"

    variant: Variant
    tile_q: int
    tile_kv: int
    waves: int
    waves_per_eu: int
    # These follow from the fields above: see resolve.py.
    instruction: MatrixInstruction
    waves_v: int  # How many waves take the same queries, each with part of V's columns.
    queries_in_lds: bool
    given_up: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def name(self) -> str:
        v = self.variant
        words = [
            "attn",
            v.dtype,
            v.kv_dtype != v.dtype and f"kv{v.kv_dtype}",
            f"d{v.head_dim}",
            v.head_dim_v != v.head_dim and f"v{v.head_dim_v}",
            v.kv_layout != "dense" and v.kv_layout,
            v.scores != "plain" and v.scores,
            v.loads != "wide" and v.loads,
            v.pipeline,
            f"q{self.tile_q}_kv{self.tile_kv}_w{self.waves}_eu{self.waves_per_eu}",
            self.arch.name,
        ]
        return "_".join(word for word in words if word)

    @property
    def axes(self) -> dict[str, Any]:
        return {
            **asdict(self.variant),
            "tile": {"q": self.tile_q, "kv": self.tile_kv},
            "waves": self.waves,
            "waves_per_eu": self.waves_per_eu,
        }

    @property
    def kernels(self) -> tuple[str, ...]:
        return (self.name, f"{self.name}_merge") if self.variant.splits_keys else (self.name,)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.given_up

    @property
    def threads(self) -> int:
        return self.waves * self.arch.wave_size

    @property
    def wave_rows(self) -> int:
        return self.tile_q * self.waves_v // self.waves

    @property
    def padded_head_dim(self) -> int:
        return round_up(self.variant.head_dim, max(self.instruction.depth, MIN_PADDING))

    @property
    def padded_head_dim_v(self) -> int:
        block = max(self.instruction.rows, MIN_PADDING)
        return round_up(self.variant.head_dim_v, block * self.waves_v)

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

    @property
    def workgroups_per_cu(self) -> int:
        """How many are sure to be resident."""
        by_lds = self.arch.lds_bytes_per_four_simds // self.lds_bytes
        return max(
            1, min(by_lds, 4 * self.waves_per_eu // self.waves) // self.arch.cus_per_four_simds
        )

    def _chunks(self, head_dim: int) -> int:
        return head_dim * DTYPE_BYTES[self.variant.kv_dtype] // CHUNK_BYTES

"""The tiles, LDS and registers of attention/persistent.h."""

from dataclasses import dataclass
from functools import cached_property

from hipkiln.arches import Arch
from hipkiln.ops.attention.instance import Requested, Variant
from hipkiln.ops.attention.pipelines.fitting import (
    fastest_instruction,
    first_that_fits,
    require,
    require_lean,
    require_shape,
)
from hipkiln.ops.attention.pipelines.interleaving import WAVE_ROWS, InterleavingInstance
from hipkiln.ops.base import Unworkable

_WAVES, _WAVES_PER_EU = 8, 2
_TILE_Q = _WAVES * WAVE_ROWS


@dataclass(frozen=True)
class PersistentInstance(InterleavingInstance):
    persistent = True
    speed = 1.3

    @cached_property
    def lds_bytes(self) -> int:
        return self.stage_bytes * (2 if self.copies or self.reads_late else 1)

    @property
    def reads_late(self) -> bool:
        """Whether half of a product's operands are read only during it. That leaves registers for
        the page addresses of a large FP8 tile."""
        is_large = self.tile_kv == 64 and self.padded_head_dim > 64
        return self.variant.kv_dtype == "fp8" and self.has_regular_pages and is_large

    @property
    def late_sums(self) -> int:
        return min(super().late_sums, 8) if self.reads_late else super().late_sums

    @cached_property
    def register_estimate(self) -> int:
        dim, dim_v = self.padded_head_dim, self.padded_head_dim_v
        prefetch = max(self.prefetch_words(dim, 1), self.prefetch_words(dim_v, self.value_bundle))
        addresses = 24
        if self.variant.kv_layout == "paged":
            addresses += 8 if self.copies or self.reads_late else 16
        second_column = 32 * (self.arch.wave_size == 64 and self.instruction.rows < WAVE_ROWS)
        return (
            self.interleaving_words
            + second_column
            + self.words(self.tile_kv, max(dim, dim_v))
            + prefetch
            + addresses
        )


def resolve(arch: Arch, variant: Variant, requested: Requested) -> PersistentInstance:
    if arch.platform != "amd" or arch.cus_per_four_simds != 1:
        raise Unworkable(f"persistent is for CDNA, and {arch} is not")
    require_lean(variant)
    require_shape(variant, requested, tile_q=_TILE_Q, waves=_WAVES, waves_per_eu=_WAVES_PER_EU)
    rows = 16 if requested.alternatives.instruction == "smallest" else WAVE_ROWS
    return first_that_fits(
        PersistentInstance(
            arch,
            variant,
            tile_q=_TILE_Q,
            tile_kv=tile_kv,
            waves=_WAVES,
            waves_per_eu=_WAVES_PER_EU,
            instruction=instruction,
        )
        for tile_kv in require(variant, "tile.kv", requested.tile_kv, 64, 32)
        if (instruction := fastest_instruction(arch, variant, rows, tile_kv))
    )

"""The tiles, LDS and registers of attention/direct_k.h."""

from dataclasses import dataclass
from functools import cached_property

from hipkiln.arches import Arch
from hipkiln.ops.attention.instance import Requested, Variant
from hipkiln.ops.attention.pipelines.fitting import (
    fastest_instruction,
    first_that_fits,
    require,
    require_lean,
    within_lds_occupancy,
)
from hipkiln.ops.attention.pipelines.interleaving import BAND_ROWS, WAVE_ROWS, InterleavingInstance
from hipkiln.ops.base import Unworkable
from hipkiln.ops.layout import CHUNK_BYTES

_WAVES = 4
_SMALL_TILE_Q = 64


@dataclass(frozen=True)
class DirectKInstance(InterleavingInstance):
    speed = 1.3

    @property
    def guessed_speed(self) -> float:
        """It yields to `persistent` wherever that fills the GPU."""
        if self.tile_q == _SMALL_TILE_Q:
            return 1.0
        return 1.1 if self.padded_head_dim <= 128 else self.speed

    @property
    def keys_in_lds(self) -> bool:
        return self.copies

    @property
    def has_regular_pages(self) -> bool:
        """The even order and the copies of a large tile leave too few scalar registers."""
        is_crowded = self.copies and self.shares_keys and self.tile_q > _SMALL_TILE_Q
        return super().has_regular_pages and not is_crowded

    @property
    def value_bundle(self) -> int:
        """Each row of a bundle costs a page lookup."""
        return min(2, super().value_bundle)

    @cached_property
    def lds_bytes(self) -> int:
        return 2 * self.stage_bytes

    @cached_property
    def register_estimate(self) -> int:
        keys = 0 if self.copies else self.words(self.tile_kv, self.padded_head_dim)
        prefetch = self.prefetch_words(self.padded_head_dim_v, self.value_bundle)
        return self.interleaving_words + keys + prefetch + 96


def resolve(arch: Arch, variant: Variant, requested: Requested) -> DirectKInstance:
    if arch.platform != "amd" or arch.registers < 512:
        raise Unworkable(f"direct_k needs 512 registers a lane; {arch} has {arch.registers}")
    if variant.kv_dtype == "fp8":
        raise Unworkable("direct_k is for 16-bit K and V")
    require_lean(variant)
    # Straight to LDS, K comes in bands. Straight to registers, a step holds no more than 32 keys.
    tile_kv = BAND_ROWS if arch.direct_to_lds_bytes == CHUNK_BYTES else arch.instructions[0].rows
    require(variant, "tile.kv", requested.tile_kv, tile_kv)
    require(variant, "waves", requested.waves, _WAVES)
    tile_q = require(variant, "tile.q", requested.tile_q, _WAVES * WAVE_ROWS, _SMALL_TILE_Q)[0]
    occupancies = (2, 1) if tile_q == _SMALL_TILE_Q else (1,)
    instance = first_that_fits(
        DirectKInstance(
            arch,
            variant,
            tile_q=tile_q,
            tile_kv=tile_kv,
            waves=_WAVES,
            waves_per_eu=waves_per_eu,
            instruction=instruction,
        )
        for waves_per_eu in require(variant, "waves_per_eu", requested.waves_per_eu, *occupancies)
        if (instruction := fastest_instruction(arch, variant, tile_q // _WAVES, tile_kv))
    )
    return within_lds_occupancy(instance, requested)

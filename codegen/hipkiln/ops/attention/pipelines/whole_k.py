"""The tiles, LDS and registers of attention/whole_k.h."""

from dataclasses import dataclass
from functools import cached_property

from hipkiln.arches import Arch
from hipkiln.ops.attention.instance import Requested, Variant
from hipkiln.ops.attention.pipelines.fitting import (
    FittedInstance,
    fastest_instruction,
    first_that_fits,
    require,
    require_lean,
    within_lds_occupancy,
)

_WAVES = 4


@dataclass(frozen=True)
class WholeKInstance(FittedInstance):
    @property
    def slice_keys(self) -> int:
        return min(32, self.tile_kv // 2)

    @property
    def slices_ahead(self) -> int:
        """All of the next tile; or half, where a wave has twice the queries to hold."""
        return self.tile_kv // self.slice_keys * 64 // self.tile_q

    @cached_property
    def lds_bytes(self) -> int:
        return 2 * self.slice_keys * self.key_pitch_bytes + self.value_tile_bytes


def resolve(arch: Arch, variant: Variant, requested: Requested) -> WholeKInstance:
    require_lean(variant)
    require(variant, "waves", requested.waves, _WAVES)
    instance = first_that_fits(
        WholeKInstance(
            arch,
            variant,
            tile_q=tile_q,
            tile_kv=tile_kv,
            waves=_WAVES,
            waves_per_eu=waves_per_eu,
            instruction=instruction,
        )
        for tile_q in require(variant, "tile.q", requested.tile_q, 64, 128)[:1]
        for tile_kv in require(variant, "tile.kv", requested.tile_kv, 64, 32, 128)[:2]
        for waves_per_eu in require(variant, "waves_per_eu", requested.waves_per_eu, 2, 1)
        if (instruction := fastest_instruction(arch, variant, tile_q // _WAVES, tile_kv))
    )
    return within_lds_occupancy(instance, requested)

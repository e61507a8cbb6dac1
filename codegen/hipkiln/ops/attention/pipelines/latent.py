"""The tiles, LDS and registers of attention/latent.h."""

from dataclasses import dataclass
from functools import cached_property

from hipkiln.arches import Arch
from hipkiln.ops.attention.instance import Requested, Variant
from hipkiln.ops.attention.pipelines.fitting import (
    FittedInstance,
    fastest_instruction,
    first_that_fits,
    require,
)
from hipkiln.ops.base import Unworkable
from hipkiln.ops.layout import CHUNK_BYTES, ceil_div, line_pitch_bytes, operand_groups

_HEAD_DIM_V = 512
_WHOLE_ROWS_TILE_Q = 128  # With so many queries, each wave has its own.
_MOST_PARKED_DIMS = 384  # Of those queries.


@dataclass(frozen=True)
class LatentInstance(FittedInstance):
    speed = 1.3
    tile_orders = ("even", "linear", "invariant")

    @property
    def key_pitch_bytes(self) -> int:
        return line_pitch_bytes(self.arch, self.instruction, 2 * self.padded_head_dim)

    @property
    def is_crowded(self) -> bool:
        """Whether two waves with whole rows share a SIMD's registers."""
        return self.waves_v == 1 and self.waves_per_eu == 2

    @property
    def score_rule_type(self) -> str:
        frugal = "PlainScores<Config, RemadeMask<Config>>"
        return frugal if self.is_crowded or self.variant.mask_level else super().score_rule_type

    @property
    def parked_dims(self) -> int:
        """Of each query, how many lie in LDS."""
        return self.parked_slices * self._slice_dims

    @property
    def parked_slices(self) -> int:
        room = (self.arch.lds_bytes - self.tile_kv * self.key_pitch_bytes) // (2 * self.tile_q)
        return min(room, _MOST_PARKED_DIMS) // self._slice_dims if self.waves_v == 1 else 0

    @property
    def _slice_dims(self) -> int:
        return CHUNK_BYTES * operand_groups(self.arch, self.instruction) // 2

    @cached_property
    def lds_bytes(self) -> int:
        partial_scores = self.waves * self.wave_rows * self.tile_kv * 4 * (self.waves_v > 1)
        parked = 2 * self.tile_q * self.parked_dims
        return self.tile_kv * self.key_pitch_bytes + partial_scores + parked

    @cached_property
    def register_estimate(self) -> int:
        output = 4 * self.padded_head_dim_v // self.waves_v
        queries = 2 * (self.padded_head_dim - self.parked_dims) // self.waves_v
        scores = 4 * self.tile_kv * 2
        tiles = self.wave_rows * (output + queries + scores) // 4 // self.arch.wave_size
        prefetch = 4 * ceil_div(self.tile_kv * self._chunks(self.padded_head_dim), self.threads)
        return tiles + prefetch + (48 if self.is_crowded else 96)


def require_latent(variant: Variant) -> None:
    name = variant.pipeline
    if variant.head_dim not in (_HEAD_DIM_V, 576) or variant.head_dim_v != _HEAD_DIM_V:
        raise Unworkable(f"{name} has head_dim 512 or 576, and head_dim_v 512")
    if variant.dtype == "fp8" or variant.scores != "plain" or variant.loads != "wide":
        raise Unworkable(f"{name} is for 16-bit queries, plain scores and wide loads")
    if variant.kv_layout != "paged":
        raise Unworkable(f"{name} needs `kv_layout: paged`, which serves dense K and V too")


def resolve(arch: Arch, variant: Variant, requested: Requested) -> LatentInstance:
    if arch.has_warpgroup_multiply:
        raise Unworkable(f"latent is for CDNA; {arch} has latent_wgmma")
    require_latent(variant)
    if not arch.transposed_read_bytes and arch.accumulator_run != 4:
        raise Unworkable(f"latent cannot read a tile of K by columns on {arch}")
    largest = [_WHOLE_ROWS_TILE_Q] if arch.wave_size == 64 else []
    tile_q = require(variant, "tile.q", requested.tile_q, 64, 16, *largest)[0]
    if tile_q == _WHOLE_ROWS_TILE_Q and arch.lds_bytes < 2 * tile_q * _MOST_PARKED_DIMS:
        wave_rows, waves, tile_kv = 16, 8, 16
    else:  # With 32 lanes, a wave holds half as many rows, and loads twice as much of a tile.
        wave_rows, waves, tile_kv = min(tile_q, arch.wave_size // 2), 256 // arch.wave_size, 32
    require(variant, "tile.kv", requested.tile_kv, tile_kv)
    require(variant, "waves", requested.waves, waves)
    waves_v = waves * wave_rows // tile_q
    instruction = fastest_instruction(arch, variant, wave_rows, tile_kv)
    assert instruction

    def with_occupancy(waves_per_eu: int) -> LatentInstance:
        return LatentInstance(
            arch,
            variant,
            tile_q=tile_q,
            tile_kv=tile_kv,
            waves=waves,
            waves_per_eu=waves_per_eu,
            instruction=instruction,
            waves_v=waves_v,
        )

    alone = with_occupancy(waves // 4)
    two_fit = (tile_q, waves) == (16, 4) and 2 * alone.lds_bytes <= arch.lds_bytes_per_four_simds
    choices = (waves // 2, waves // 4) if two_fit else (waves // 4,)
    return first_that_fits(
        map(with_occupancy, require(variant, "waves_per_eu", requested.waves_per_eu, *choices))
    )

"""The tiles, LDS and registers of attention/warp_specialized.h."""

from dataclasses import dataclass, replace

from hipkiln.arches import Arch
from hipkiln.ops.attention.instance import Requested, Variant
from hipkiln.ops.attention.pipelines.wgmma import (
    BARRIER_BYTES,
    WARPGROUP_WAVES,
    WgmmaInstance,
    require_wgmma,
    tile_bytes,
)
from hipkiln.ops.base import DTYPE_BYTES, Unworkable, too_many_registers, too_much_lds
from hipkiln.ops.layout import round_up

_WARPGROUP_ROWS = 64
_WIDENED_ROWS = 32  # At once. See nvidia/conversions.h, as for the next two.
_TRANSPOSED_ROWS = 128
_LINES_OF_ONES = 8
_BIAS_RUN_KEYS = 32  # See attention/bias_chunks.h.
_LARGEST = 256  # Of a wgmma's columns, and of a tensor copy's rows.


@dataclass(frozen=True)
class WarpSpecializedInstance(WgmmaInstance):
    speed = 2
    tile_orders = ("linear", "even", "invariant")

    stages: int = 2
    raw_stages: int = 0  # Where FP8 waits to be widened or transposed.

    @property
    def own_speed(self) -> float:
        """On an H100, a step of 64 rows in the even order took 0.77 of the time of 128 rows."""
        return 1.5 if self.shares_keys and self.tile_q == _WARPGROUP_ROWS else self.speed

    @property
    def score_rule_type(self) -> str:
        if self._has_bias_chunks:
            return "GeneralScores<Config, true, BiasChunks<Config>>"
        if self.is_fp8 and self.overlaps and self.variant.scores == "plain":
            return "PlainScores<Config, RemadeMask<Config>>"
        return super().score_rule_type

    @property
    def held_steps(self) -> int:
        """How many of the queries' operands stay in registers."""
        return 0 if self.queries_in_lds else self.padded_head_dim // self.instruction.depth

    @property
    def schedules_apart(self) -> bool:
        """Whether it has a further warpgroup, which only schedules the tiles."""
        return self.waves_per_eu > _fewest_warpgroups(self.variant, self.waves)

    @property
    def is_fp8(self) -> bool:
        return self.variant.dtype == "fp8"

    @property
    def padded_head_dim_v(self) -> int:
        return round_up(self.variant.head_dim_v, 64) if self.is_fp8 else super().padded_head_dim_v

    @property
    def value_slice(self) -> int:
        """How many of V's columns an FP8 product takes at once."""
        return 128 if self.padded_head_dim_v == 128 else 64

    @property
    def overlaps(self) -> bool:
        """Whether a consumer has the registers to start a tile's scores and an output together."""
        return not self.is_fp8 or self.padded_head_dim_v <= 128

    @property
    def is_dense(self) -> bool:
        return self.variant.kv_layout == "dense"

    @property
    def has_merge(self) -> bool:
        """Beside a prelude, a plan has no room for the launches that split the last tiles."""
        return super().has_merge or not self.has_prelude

    @property
    def walks_back(self) -> bool:
        return self.variant.scores != "plain" and self.variant.masks != "any"

    @property
    def lds_bytes(self) -> int:
        dtype, dim, dim_v = self.variant.dtype, self.padded_head_dim, self.padded_head_dim_v
        keys, raw_keys = (tile_bytes(self.tile_kv, dim, each) for each in (dtype, "fp8"))
        values, raw_values = (tile_bytes(self.tile_kv, dim_v, each) for each in (dtype, "fp8"))
        if self.is_fp8:
            values, raw_keys = tile_bytes(dim_v + _LINES_OF_ONES, self.tile_kv, dtype), 0
        rings = self.stages * (keys + values) + self.raw_stages * (raw_keys + raw_values)
        bias = self._has_bias_chunks * self.tile_q * 2 * round_up(self.tile_kv, _BIAS_RUN_KEYS)
        return tile_bytes(self.tile_q, dim, dtype) + rings + bias + BARRIER_BYTES

    @property
    def producer_registers(self) -> int:
        if self.schedules_apart:
            return 64 if self.tile_q == _WARPGROUP_ROWS else 40
        return 32 if self.is_dense and not self.raw_stages else 40

    @property
    def _has_bias_chunks(self) -> bool:
        return self.variant.scores == "general" and not self._is_short_of_registers

    @property
    def _is_short_of_registers(self) -> bool:
        return self.padded_head_dim_v > 192

    @property
    def consumer_registers(self) -> int:
        """What the other warpgroups give up, the consumers share."""
        arch, groups, consumers = self.arch, self.waves_per_eu, self.waves // WARPGROUP_WAVES
        spare = arch.registers_at(groups) * groups - (groups - consumers) * self.producer_registers
        each = min(arch.registers, spare // consumers)
        return each - each % arch.register_granule

    @property
    def register_estimate(self) -> int:
        output, scores = self.padded_head_dim_v // 2, self.tile_kv // 2
        weights = self.tile_kv // 4
        if self.is_fp8:  # With a tile's own output, or else they replace the scores.
            weights = self.overlaps * (self.tile_kv // 8 + output - 8)
        query_bytes = self.padded_head_dim * DTYPE_BYTES[self.variant.dtype]
        queries = 0 if self.queries_in_lds else query_bytes // 8
        computed = 40 if self._is_short_of_registers else 24  # Fitted to where ptxas spills.
        general = 56 if self._has_bias_chunks else scores + 16
        rule = {"plain": 0, "computed": computed, "general": general}[self.variant.scores]
        rule += 16 * self.variant.drops + self.variant.extra_registers
        return output + scores + weights + queries + rule + 32


def resolve(arch: Arch, variant: Variant, requested: Requested) -> WarpSpecializedInstance:
    require_wgmma(arch, variant.pipeline)
    if variant.loads != "wide":
        raise Unworkable("warp_specialized is for wide loads")
    if max(variant.head_dim, variant.head_dim_v) > _LARGEST:
        raise Unworkable(f"warp_specialized serves head dims up to {_LARGEST}")
    tile_q = requested.tile_q or (requested.waves or 8) * _WARPGROUP_ROWS // WARPGROUP_WAVES
    consumers, rest = divmod(tile_q, _WARPGROUP_ROWS)
    waves = consumers * WARPGROUP_WAVES
    if rest or consumers > 3 or requested.waves not in (None, waves):
        raise Unworkable("warp_specialized has 4, 8 or 12 waves, each with 16 queries of the tile")
    warpgroups = _fewest_warpgroups(variant, waves)
    if warpgroups > 4:
        raise Unworkable("with an FP8 cache, warp_specialized has at most 128 queries in a tile")
    if variant.kv_layout == "paged" and warpgroups < 4 and requested.waves_per_eu == warpgroups + 1:
        warpgroups += 1  # To schedule.
    if requested.waves_per_eu not in (None, warpgroups):
        raise Unworkable(f"this tile needs waves_per_eu {warpgroups}, counting the waves that load")
    longest = _LARGEST if variant.kv_layout == "dense" else 128
    if (requested.tile_kv or 0) > longest:
        raise Unworkable(f"tile.kv is at most {longest} in this configuration")

    element_bytes = DTYPE_BYTES[variant.dtype]
    instruction = next(each for each in arch.instructions if each.element_bytes == element_bytes)
    choices = (_TRANSPOSED_ROWS,) if variant.dtype == "fp8" else (128, 112, 96, 64, 32)
    given_up: list[str] = []
    for tile_kv in [requested.tile_kv] if requested.tile_kv else choices:
        for queries_in_lds in (False, True):
            instance = WarpSpecializedInstance(
                arch,
                variant,
                tile_q=tile_q,
                tile_kv=tile_kv,
                waves=waves,
                waves_per_eu=warpgroups,
                instruction=instruction,
                queries_in_lds=queries_in_lds,
                raw_stages=(variant.kv_dtype == "fp8") + (variant.dtype == "fp8"),
            )
            if not (obstacle := _obstacle(instance)):
                return replace(_deepened(instance), notes=tuple(given_up))
        given_up.append(f"tile {tile_q}x{tile_kv} {obstacle}")
    raise Unworkable(given_up[-1])


def _fewest_warpgroups(variant: Variant, waves: int) -> int:
    """Those that compute, one that loads, and perhaps one that widens."""
    return waves // WARPGROUP_WAVES + 1 + (variant.kv_dtype != variant.dtype)


def _deepened(instance: WarpSpecializedInstance) -> WarpSpecializedInstance:
    """With more loads in flight, as far as LDS allows. On an H100, a third stage gained up to 6%
    on dense tensors. On pages it lost up to a quarter, as workgroups that share keys drift apart.
    """
    if instance.raw_stages:
        deeper = [replace(instance, raw_stages=count) for count in (4, 3, 2)]
    else:
        deeper = [replace(instance, stages=3)] if instance.is_dense else []
    return next((each for each in deeper if not _obstacle(each)), instance)


def _obstacle(instance: WarpSpecializedInstance) -> str:
    arch = instance.arch
    if instance.is_fp8 and instance.tile_kv != _TRANSPOSED_ROWS:
        return f"needs {_TRANSPOSED_ROWS} keys with FP8 queries"
    if instance.raw_stages and instance.tile_kv % _WIDENED_ROWS:
        return f"needs a multiple of {_WIDENED_ROWS} keys with an FP8 cache"
    if instance.lds_bytes > arch.lds_bytes:
        return too_much_lds(instance.lds_bytes, arch)
    if instance.register_estimate > instance.consumer_registers:
        return too_many_registers(instance.register_estimate, instance.consumer_registers)
    return ""

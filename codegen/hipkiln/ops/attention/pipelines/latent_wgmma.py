"""The tiles, LDS and registers of attention/latent_wgmma.h."""

from dataclasses import dataclass
from typing import ClassVar

from hipkiln.arches import KIB, Arch
from hipkiln.ops.attention.instance import Requested, Variant
from hipkiln.ops.attention.pipelines.fitting import require, require_shape
from hipkiln.ops.attention.pipelines.latent import require_latent
from hipkiln.ops.attention.pipelines.wgmma import (
    BARRIER_BYTES,
    WgmmaInstance,
    require_wgmma,
    tile_bytes,
)

_TILE_Q = 64
_WAVES = 8
_FACTOR_BYTES = KIB  # In the handover, after the weights.


@dataclass(frozen=True)
class LatentWgmmaInstance(WgmmaInstance):
    speed = 3.5
    tile_orders = ("even", "linear", "invariant")

    stages: ClassVar[int] = 2

    @property
    def registers(self) -> tuple[int, int, int]:
        """How the launch's registers are shared: by the leader, the follower and each producer."""
        if not self.raw_stages:
            return (224, 208, 72)
        return (240, 176, 48) if self.held_steps else (200, 184, 64)

    @property
    def held_steps(self) -> int:
        """How many of the queries' operands stay in registers."""
        return 8 if self.raw_stages and not self.is_invariant else 0

    @property
    def raw_stages(self) -> int:
        return 3 if self.variant.kv_dtype == "fp8" else 0

    @property
    def lds_bytes(self) -> int:
        rows, dim = self.tile_q + self.stages * self.tile_kv, self.padded_head_dim
        raw = self.raw_stages * tile_bytes(self.tile_kv, dim, "fp8")
        handover = self.tile_q * self.tile_kv * 2 + _FACTOR_BYTES
        return tile_bytes(rows, dim, self.variant.dtype) + raw + handover + BARRIER_BYTES

    @property
    def register_estimate(self) -> int:
        return max(self.registers)


def resolve(arch: Arch, variant: Variant, requested: Requested) -> LatentWgmmaInstance:
    require_wgmma(arch, variant.pipeline)
    require_latent(variant)
    warpgroups = 3 + (variant.kv_dtype == "fp8")
    require_shape(variant, requested, tile_q=_TILE_Q, waves=_WAVES, waves_per_eu=warpgroups)
    tile_kv = 32 if variant.kv_dtype == "fp8" else 64  # FP8 also needs LDS to wait in.
    require(variant, "tile.kv", requested.tile_kv, tile_kv)
    return LatentWgmmaInstance(
        arch,
        variant,
        tile_q=_TILE_Q,
        tile_kv=tile_kv,
        waves=_WAVES,
        waves_per_eu=warpgroups,
        instruction=arch.instructions[0],
        waves_v=2,
    )

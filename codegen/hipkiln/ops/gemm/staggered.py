"""The arrangement and the costs of gemm/staggered.h."""

from dataclasses import dataclass, replace
from functools import cached_property

from hipkiln.arches import Arch
from hipkiln.ops.base import Unworkable
from hipkiln.ops.gemm.instance import SCALE_BLOCK, GemmInstance, loop_of
from hipkiln.ops.gemm.resolve import Requested
from hipkiln.ops.layout import CHUNK_BYTES

_WAVES, _BUFFERS, _SHORTEST_SIDE = 8, 2, 128


@dataclass(frozen=True)
class StaggeredInstance(GemmInstance):
    pipeline = "staggered"

    @property
    def loop(self) -> str:
        return "staggered"

    @property
    def products(self) -> str:
        return "halved"

    @property
    def divides(self) -> bool:
        m, n, _ = self.wave_tile
        # Each of gemm/feed.h's passes has a chunk for every thread.
        parts = self.variant.a.bytes_of(self.tile.m // 2), self.variant.b.bytes_of(self.tile.n)
        if min(parts) * SCALE_BLOCK < self.threads * CHUNK_BYTES:
            return False
        return super().divides and m >= 2 * self.instruction.rows and n <= SCALE_BLOCK

    @cached_property
    def register_estimate(self) -> int:
        m, n, k = self.wave_tile
        a, b, _, grouped = self.variant
        operands = (a.bytes_of(m // 2) + b.bytes_of(n)) * k // 4 // self.arch.wave_size
        prefetched = loop_of(self.arch) == "prefetched"
        in_flight = 4 * self.stage_bytes // CHUNK_BYTES // self.threads * prefetched
        scaling = (self.accumulators + 16) * (self.scales == "block")
        if self.scales == "operand":
            scaling = (m + n) // self.instruction.rows + 2 * self.window_loads
        return self.accumulators + operands + in_flight + scaling + 4 * grouped + 28

    @property
    def _workgroups_per_four_simds(self) -> int:
        """Its own two groups of waves fill a SIMD's time."""
        return 1


def with_fixed_axes(arch: Arch, requested: Requested) -> Requested:
    if arch.platform != "amd" or arch.wave_size != 64:
        raise Unworkable(f"staggered is for CDNA, and {arch} is not")
    if min(requested.m, requested.n) < _SHORTEST_SIDE:
        raise Unworkable(f"staggered needs tile.m and tile.n of at least {_SHORTEST_SIDE}")
    for axis, asked, value in (
        ("tile.k", requested.k, SCALE_BLOCK),
        ("buffers", requested.buffers, _BUFFERS),
        ("waves", requested.waves, _WAVES),
    ):
        if asked not in (None, value):
            raise Unworkable(f"staggered needs {axis} {value}, not {asked}")
    return replace(requested, k=SCALE_BLOCK, buffers=_BUFFERS, waves=_WAVES)

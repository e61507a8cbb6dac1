"""Fills in every `auto`, so that an instance fits its LDS and registers.

It starts from a deep K tile and four buffers, and gives up depth before it gives up buffers. What
the matrix gives explicitly is never changed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from hipkiln.arches import KIB, Arch
from hipkiln.ops.base import Unworkable, too_many_registers, within_lds
from hipkiln.ops.gemm.instance import SCALE_BLOCK, GemmInstance, Mnk, Variant, loop_of

_DEPTHS = (1024, 512, 256, SCALE_BLOCK)
_BUFFERS = (4, 3, 2)
_LARGEST_AUTO_STAGE_BYTES = {"copied": 48 * KIB, "prefetched": 32 * KIB}
_POWERS_OF_TWO = (1, 2, 4, 8, 16)
_MOST_ACCUMULATORS_SHARING_K = 64


@dataclass(frozen=True)
class Requested:
    """None is `auto`."""

    m: int
    n: int
    k: int | None
    buffers: int | None
    waves: int | None
    smallest_instruction: bool = False
    streams_b: bool = False


def resolve(
    kind: type[GemmInstance], arch: Arch, variant: Variant, reduction: str, requested: Requested
) -> GemmInstance:
    bytes_per_k = variant.a.bytes_of(requested.m) + variant.b.bytes_of(requested.n)
    deepest = _LARGEST_AUTO_STAGE_BYTES[loop_of(arch)] // bytes_per_k
    shallowest = kind.shallowest(variant)
    if (requested.k or shallowest) < shallowest:
        raise Unworkable(f"{kind.pipeline} needs a tile.k of at least {shallowest} for FP4")
    depths = [k for k in _DEPTHS if shallowest <= k <= max(deepest, shallowest)]
    usual = 256 // arch.wave_size
    wave_counts = [usual, 2 * usual, usual // 2, max(2, usual // 4)]
    given_up: list[str] = []

    for buffers, k in product(
        [requested.buffers] if requested.buffers else _BUFFERS,
        [requested.k] if requested.k else depths,
    ):
        make = partial(
            kind,
            *(arch, variant, reduction, Mnk(requested.m, requested.n, k), buffers),
            smallest_instruction=requested.smallest_instruction,
            streams_b=requested.streams_b,
        )
        obstacles = []
        for waves in [requested.waves] if requested.waves else wave_counts:
            try:
                return replace(_arrange(arch, variant, make, waves), notes=tuple(given_up))
            except Unworkable as error:
                obstacles.append(str(error))
        given_up.append(f"tile.k {k} with {buffers} buffers {obstacles[0]}")
    raise Unworkable(obstacles[0])


def _arrange(
    arch: Arch, variant: Variant, make: Callable[..., GemmInstance], waves: int
) -> GemmInstance:
    """The best arrangement among those that fit."""
    arrangements = list(_arrangements(arch, variant, make, waves))
    fitting = within_lds(arrangements, arch, waves)
    workable = [each for each in fitting if each.register_estimate <= each.registers_for(1)]
    if not workable:
        nearest = min(fitting, key=lambda each: each.register_estimate)
        needed, budget = nearest.register_estimate, nearest.registers_for(1)
        raise Unworkable(too_many_registers(needed, budget))
    return min(workable, key=lambda each: each.rank)


def _arrangements(
    arch: Arch, variant: Variant, make: Callable[..., GemmInstance], waves: int
) -> Iterator[GemmInstance]:
    """Each way for the waves to share the tile, with the fastest instruction that suits it."""
    instructions = [each for each in arch.instructions if variant.can_use(each)]
    for waves_k, waves_n in product(_POWERS_OF_TWO, repeat=2):
        if waves_k * waves_n > waves:
            continue
        grid = Mnk(waves // (waves_k * waves_n), waves_n, waves_k)
        found = next((each for i in instructions if (each := make(grid, i)).divides), None)
        if found and (waves_k == 1 or found.accumulators <= _MOST_ACCUMULATORS_SHARING_K):
            yield found

"""Fills in every `auto`, so that an instance fits its LDS and registers.

It starts from a deep K tile and four buffers, and gives up depth before it gives up buffers. What
the matrix gives explicitly is never changed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from hipkiln.arches import KIB, Arch, MatrixInstruction
from hipkiln.ops.base import Unworkable
from hipkiln.ops.gemm_fp8.instance import PANEL, GemmInstance, Mnk

_DEPTHS = (1024, 512, 256, PANEL)
_BUFFERS = (4, 3, 2)
_LARGEST_AUTO_STAGE_BYTES = 48 * KIB
_POWERS_OF_TWO = (1, 2, 4, 8, 16)
_FEWEST_WAVE_ROWS = 16
_MOST_ACCUMULATORS_SHARING_K = 64


@dataclass(frozen=True)
class Wishes:
    """None is `auto`."""

    m: int
    n: int
    k: int | None
    buffers: int | None
    waves: int | None


def resolve(arch: Arch, scales: str, reduction: str, wishes: Wishes) -> GemmInstance:
    rows = wishes.m + wishes.n
    depths = [k for k in _DEPTHS if k == PANEL or rows * k <= _LARGEST_AUTO_STAGE_BYTES]
    usual = 256 // arch.wave_size
    wave_counts = [usual, 2 * usual, usual // 2, max(2, usual // 4)]
    given_up: list[str] = []

    for buffers, k in product(
        [wishes.buffers] if wishes.buffers else _BUFFERS, [wishes.k] if wishes.k else depths
    ):
        obstacles = []
        for waves in [wishes.waves] if wishes.waves else wave_counts:
            try:
                found = _arrange(
                    arch, scales, reduction, Mnk(wishes.m, wishes.n, k), buffers, waves
                )
            except Unworkable as error:
                obstacles.append(str(error))
            else:
                return replace(found, given_up=tuple(given_up))
        given_up.append(f"tile.k {k} with {buffers} buffers {obstacles[0]}")
    raise Unworkable(obstacles[0])


def _arrange(
    arch: Arch, scales: str, reduction: str, tile: Mnk, buffers: int, waves: int
) -> GemmInstance:
    """The arrangement that reads LDS least, among those that fit."""
    arrangements = [
        GemmInstance(arch, scales, reduction, tile, buffers, *choice)
        for choice in _choices(arch, tile, waves)
    ]
    if not arrangements:
        raise Unworkable(f"does not divide into {arch}'s matrix instructions and {waves} waves")
    fitting = [each for each in arrangements if each.lds_bytes <= arch.lds_bytes]
    if not fitting:
        least_kib = min(each.lds_bytes for each in arrangements) / KIB
        raise Unworkable(f"needs {least_kib:.1f} KiB of LDS; {arch} has {arch.lds_bytes // KIB}")
    budget = arch.registers_at(fitting[0].fewest_waves_per_eu)
    fewest = min(each.register_estimate for each in fitting)
    if fewest > budget:
        raise Unworkable(f"needs about {fewest} registers; a wave has {budget}")
    return min(
        (each for each in fitting if each.register_estimate <= budget),
        key=lambda each: 1 / each.wave_tile.m + 1 / each.wave_tile.n,
    )


def _choices(arch: Arch, tile: Mnk, waves: int) -> Iterator[tuple[Mnk, MatrixInstruction]]:
    """How the waves share the tile, and the fastest instruction that suits their parts."""
    for waves_k, waves_n in product(_POWERS_OF_TWO, repeat=2):
        waves_m = waves // (waves_k * waves_n)
        if not waves_m or waves_k * PANEL > tile.k:
            continue
        m, n = tile.m // waves_m, tile.n // waves_n
        if waves_k > 1 and m * n > _MOST_ACCUMULATORS_SHARING_K * arch.wave_size:
            continue
        suitable = [i for i in arch.instructions if i.element_bytes == 1 and i.rows <= min(m, n)]
        if suitable and m >= _FEWEST_WAVE_ROWS:
            yield Mnk(waves_m, waves_n, waves_k), suitable[0]

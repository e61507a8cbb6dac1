"""Fills in each `auto` of `baseline` and `split_kv`, so that the LDS and the registers suffice.

Tiles are tried in a fixed order, largest first. What the matrix gives explicitly is never changed.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from hipkiln.arches import KIB, Arch, MatrixInstruction
from hipkiln.ops.attention.instance import Requested, Variant
from hipkiln.ops.attention.pipelines.baseline import BaselineInstance
from hipkiln.ops.base import DTYPE_BYTES, Unworkable, too_many_registers, within_lds

_PREFILL_TILES = (
    (128, 64),
    (128, 32),
    (64, 64),
    (64, 32),
    (64, 16),
    (32, 32),
    (32, 16),
    (16, 32),
    (16, 16),
)
_DECODE_TILES = ((16, 64), (16, 32), (16, 16), (32, 64), (32, 32))
_FEWEST_WAVE_ROWS = 16
_MOST_THREADS = 1024
_SPARE_REGISTERS = 1.25  # Before the hint is raised, since the estimate may be this far short.
_MOST_WAVES_PER_EU = 4  # More hides no more latency, and only takes registers away.


def resolve(arch: Arch, variant: Variant, requested: Requested) -> BaselineInstance:
    _check(arch, requested)
    tiles = list(
        dict.fromkeys(
            (requested.tile_q or tile_q, requested.tile_kv or tile_kv)
            for tile_q, tile_kv in (_DECODE_TILES if variant.splits_keys else _PREFILL_TILES)
        )
    )
    wave_counts = (2, 4, 8, 1) if variant.splits_keys else (4, 8, 2, 1)
    best: BaselineInstance | None = None
    refusals: dict[tuple[int, int], str] = {}
    arranged: dict[tuple[int, int], list[BaselineInstance]] = {tile: [] for tile in tiles}

    for tile, waves in product(tiles, [requested.waves] if requested.waves else wave_counts):
        for waves_per_eu in (
            [requested.waves_per_eu] if requested.waves_per_eu else (max(2, waves // 4), 1)
        ):
            try:
                instance = _arrange(arch, variant, *tile, waves, waves_per_eu)
            except Unworkable as error:
                refusals.setdefault(tile, str(error))
                continue
            if best is None or _drawbacks(instance) < _drawbacks(best):
                best = instance
            arranged[tile].append(instance)
        if best is not None and not any(_drawbacks(best)):
            break

    if best is None:
        raise Unworkable(refusals[tiles[0]])
    if not requested.waves_per_eu:
        best = _with_highest_occupancy(best)
    given_up = []
    for tile in tiles[: tiles.index((best.tile_q, best.tile_kv))]:
        nearest = min(arranged[tile], key=_drawbacks, default=None)
        given_up.append(
            f"tile {tile[0]}x{tile[1]} {_describe(nearest) if nearest else refusals[tile]}"
        )
    return replace(best, notes=tuple(given_up))


def _check(arch: Arch, requested: Requested) -> None:
    for name, value in (("tile.kv", requested.tile_kv), ("waves", requested.waves)):
        if value and value.bit_count() != 1:
            raise Unworkable(f"{name} must be a power of two, not {value}")
    if (requested.waves or 1) * arch.wave_size > _MOST_THREADS:
        raise Unworkable(f"a workgroup has at most {_MOST_THREADS} threads")
    if (requested.waves_per_eu or 1) > arch.max_waves_per_simd:
        raise Unworkable(f"a SIMD of {arch} holds at most {arch.max_waves_per_simd} waves")


def _arrange(
    arch: Arch, variant: Variant, tile_q: int, tile_kv: int, waves: int, waves_per_eu: int
) -> BaselineInstance:
    """The first arrangement within the register budget, or failing that, the one nearest to it."""
    if waves > 4 * waves_per_eu:
        raise Unworkable(f"needs waves_per_eu of {waves // 4} or more for its {waves} waves")
    arrangements = [
        BaselineInstance(
            arch,
            variant,
            tile_q=tile_q,
            tile_kv=tile_kv,
            waves=waves,
            waves_per_eu=waves_per_eu,
            instruction=instruction,
            waves_v=waves_v,
            queries_in_lds=queries_in_lds,
        )
        for instruction, waves_v, queries_in_lds in _choices(arch, variant, tile_q, tile_kv, waves)
    ]
    fitting = within_lds(arrangements, arch, waves)
    instance = min(fitting, key=_excess_registers)
    if instance.register_estimate > 2 * arch.registers:
        raise Unworkable(_describe(instance))
    return instance


def _choices(
    arch: Arch, variant: Variant, tile_q: int, tile_kv: int, waves: int
) -> Iterator[tuple[MatrixInstruction, int, bool]]:
    """Instruction, waves_v and queries_in_lds, from the fastest to the most frugal."""
    for waves_v in (n for n in (1, 2, 4, 8) if n <= waves):
        wave_rows, rest = divmod(tile_q * waves_v, waves)
        if rest or wave_rows % _FEWEST_WAVE_ROWS:
            continue
        for queries_in_lds, instruction in product((False, True), arch.instructions):
            if (
                instruction.element_bytes == DTYPE_BYTES[variant.dtype]
                and wave_rows % instruction.rows == 0
                and tile_kv % max(instruction.rows, instruction.depth) == 0
            ):
                yield instruction, waves_v, queries_in_lds


def _budget(instance: BaselineInstance) -> int:
    """CDNA's upper 256 registers suit only accumulators. This loop spills if it needs them."""
    budget = instance.arch.registers_at(instance.waves_per_eu)
    return min(budget, 256) if instance.arch.wave_size == 64 else budget


def _excess_registers(instance: BaselineInstance) -> int:
    return max(0, instance.register_estimate - _budget(instance))


def _occupancy(instance: BaselineInstance) -> int:
    by_lds = instance.arch.waves_per_simd_for_lds(instance.waves, instance.lds_bytes)
    return min(by_lds, instance.waves_per_eu)


def _drawbacks(instance: BaselineInstance) -> tuple[int, ...]:
    """The gravest first: too few registers, scores computed more than once, and nothing to run
    while a workgroup waits. Decode waits for memory, and can afford its scores twice."""
    if instance.variant.splits_keys:
        alone = 2 * instance.lds_bytes > instance.arch.lds_bytes_per_four_simds
        return _excess_registers(instance), max(0, instance.waves_v - 2), alone
    return _excess_registers(instance), instance.waves_v - 1, _occupancy(instance) < 2


def _describe(instance: BaselineInstance) -> str:
    excess, repeats, _ = _drawbacks(instance)
    if excess:
        return too_many_registers(instance.register_estimate, _budget(instance))
    if repeats:
        return "has too few registers for whole output rows"
    return f"leaves too few waves on a CU, with {instance.lds_bytes / KIB:.1f} KiB of LDS"


def _with_highest_occupancy(instance: BaselineInstance) -> BaselineInstance:
    """A hint beyond what LDS allows would only make the compiler spill."""
    arch, waves = instance.arch, instance.waves
    step = max(1, waves // 4)
    by_lds = arch.waves_per_simd_for_lds(waves, instance.lds_bytes)
    needed = min(arch.registers, instance.register_estimate * _SPARE_REGISTERS)
    hints = range(step, min(by_lds, _MOST_WAVES_PER_EU) + 1, step)
    waves_per_eu = max(
        (n for n in hints if n <= instance.waves_per_eu or needed <= arch.registers_at(n)),
        default=step,
    )
    return _arrange(arch, instance.variant, instance.tile_q, instance.tile_kv, waves, waves_per_eu)

"""How a K tile of a or b lies in LDS, and how a wave reads it: see gemm/stage.h."""

from collections import Counter
from functools import cache
from typing import NamedTuple

from hipkiln.arches import Arch, MatrixInstruction
from hipkiln.arches.elements import Element
from hipkiln.ops.layout import CHUNK_BYTES, operand_groups


class Swizzle(NamedTuple):
    """Row r's chunk c lies at `c ^ (r * step // 2 % chunks)`."""

    step: int
    chunks: int
    spacing: int = 1  # In chunks, between the reads of neighbouring groups of lanes.


class Side(NamedTuple):
    element: Element
    rows: int
    line_bytes: int
    swizzle: Swizzle


@cache
def best_swizzle(
    arch: Arch, instruction: MatrixInstruction, pitch: int, lane_bytes: int
) -> Swizzle:
    widest = min(pitch // CHUNK_BYTES, 8 if instruction.rows < 16 else 16)
    widths = (widest,) if widest <= 8 else (8, 16)
    return min(
        (Swizzle(step, chunks) for step in (1, 2, 4, 8) for chunks in widths),
        key=lambda swizzle: (
            instruction.rows * swizzle.step // 2 % swizzle.chunks != 0,
            lds_passes(arch, instruction, pitch, swizzle, lane_bytes),
        ),
    )


def lds_passes(
    arch: Arch,
    instruction: MatrixInstruction,
    pitch: int,
    swizzle: Swizzle,
    lane_bytes: int = CHUNK_BYTES,
) -> int:
    """How many passes LDS needs, at worst, for one phase of an operand read. 1 is no conflict.

    The groups of lanes each take `lane_bytes` of a line, in turn.
    """
    banks, groups = arch.lds_banks, operand_groups(arch, instruction)
    narrow = {4: (tuple(range(32)),), 8: banks.phases_8_bytes}

    def address(lane: int) -> int:
        line, group = arch.line_and_group(lane, instruction)
        moved = line * swizzle.step // 2 % swizzle.chunks * CHUNK_BYTES
        return line * pitch + (group % groups * swizzle.spacing * lane_bytes ^ moved)

    return max(
        max(Counter(each // 4 % banks.count for each in {*map(address, phase)}).values())
        for phase in narrow.get(lane_bytes, banks.phases_16_bytes)
    )

"""The arithmetic of tiles: rounding sizes up, and row pitches that avoid bank conflicts in LDS."""

from collections import Counter
from functools import cache

from hipkiln.arches import Arch, MatrixInstruction

CHUNK_BYTES = 16


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def operand_groups(arch: Arch, instruction: MatrixInstruction) -> int:
    """Over how many lanes one line of an operand is spread."""
    return 1 if arch.replicated_operands else arch.wave_size // instruction.rows


@cache
def line_pitch_bytes(arch: Arch, instruction: MatrixInstruction, line_bytes: int) -> int:
    """The shortest pitch with the fewest bank conflicts, for `Slices::from_lds` in tile/mma.h."""
    groups = operand_groups(arch, instruction)
    piece_bytes = 16 if line_bytes % (16 * groups) == 0 else 8
    banks = arch.lds_banks
    phases = banks.phases_16_bytes if piece_bytes == 16 else banks.phases_8_bytes

    def passes(pitch: int, phase: tuple[int, ...]) -> int:
        places = (arch.line_and_group(lane, instruction) for lane in phase)
        addresses = {line * pitch + group % groups * piece_bytes for line, group in places}
        return max(Counter(address // 4 % banks.count for address in addresses).values())

    pitches = range(line_bytes, line_bytes + 4 * banks.count, CHUNK_BYTES)
    return min(pitches, key=lambda pitch: sum(passes(pitch, phase) for phase in phases))


def transposed_pitch_bytes(instruction: MatrixInstruction, row_bytes: int) -> int:
    """A transposing read takes one block's width from consecutive rows. With an odd number of such
    widths in the pitch, the rows fall on different banks."""
    width_bytes = instruction.rows * instruction.element_bytes
    return (ceil_div(row_bytes, width_bytes) | 1) * width_bytes

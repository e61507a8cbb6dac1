"""What the backward pipelines share: their matrix instruction, and how they settle `auto`."""

from collections.abc import Iterable

from hipkiln.arches import Arch, MatrixInstruction
from hipkiln.ops.attention_backward.instance import Pass, Requested
from hipkiln.ops.base import Unworkable, too_many_registers, too_much_lds
from hipkiln.ops.layout import operand_groups

_ANY = Requested(passes=None, tile_q=None, tile_kv=None)


def smallest_instruction(arch: Arch) -> MatrixInstruction:
    sixteen_bit = (each for each in arch.instructions if each.element_bytes == 2)
    return min(sixteen_bit, key=lambda each: each.rows)


def slice_words(arch: Arch) -> int:
    """A lane's words in each of the `Slices` of tile/mma.h, for a row of whole chunks."""
    instruction = smallest_instruction(arch)
    return max(4, instruction.depth // 2 // operand_groups(arch, instruction))


def slices(arch: Arch, head_dim: int) -> int:
    """How many of those a row has."""
    return head_dim // 2 // operand_groups(arch, smallest_instruction(arch)) // slice_words(arch)


def first_that_fits(
    arch: Arch, candidates: Iterable[tuple[Pass, int]], budget: int, asked: Requested = _ANY
) -> Pass:
    """Each candidate comes with an estimate of its registers."""
    obstacle, tiles = "", dict[str, None]()
    for each, registers in candidates:
        tiles[f"{each.step}x{each.own}"] = None
        if asked.tile_q not in (None, each.step) or asked.tile_kv not in (None, each.own):
            continue
        if each.lds_bytes > arch.lds_bytes:
            obstacle = too_much_lds(each.lds_bytes, arch)
        elif registers > budget:
            obstacle = too_many_registers(registers, budget)
        else:
            return each
    raise Unworkable(obstacle or f"its tiles of q x kv are {', '.join(tiles)}")

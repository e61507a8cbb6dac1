"""How every backward pipeline settles `auto`: it takes the first of its passes that fits."""

from collections.abc import Iterable

from hipkiln.arches import Arch
from hipkiln.ops.attention_backward.instance import Pass, Requested
from hipkiln.ops.base import Unworkable, too_many_registers, too_much_lds

ANY = Requested(None, None, None)


def first_that_fits(
    arch: Arch, candidates: Iterable[tuple[Pass, int]], budget: int, asked: Requested = ANY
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

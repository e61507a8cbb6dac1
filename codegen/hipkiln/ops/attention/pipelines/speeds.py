"""The speeds by which the dispatcher ranks gfx942's and gfx950's loops, from the cycle model."""

from typing import NamedTuple

from hipkiln.ops.attention.instance import AttentionInstance


class Busy(NamedTuple):
    """The matrix unit's modelled share of the time in percent, for bf16 at head dim 128."""

    dense: int  # With one workgroup on a CU.
    paged: int  # Likewise.
    even: int  # With as many as fit, which the even order always starts.


# By arch, pipeline and tile.q. tests/pipelines/test_busy.py holds these to the model.
MODELLED = {
    ("gfx942", "persistent", 256): Busy(91, 83, 83),
    ("gfx942", "direct_k", 128): Busy(76, 69, 69),
    ("gfx942", "direct_k", 64): Busy(57, 46, 57),
    ("gfx942", "whole_k", 64): Busy(36, 31, 31),
    ("gfx950", "persistent", 256): Busy(93, 88, 88),
    ("gfx950", "direct_k", 128): Busy(69, 59, 69),
    ("gfx950", "direct_k", 64): Busy(45, 38, 51),
    ("gfx950", "whole_k", 64): Busy(16, 23, 44),
}
_BASELINE_BUSY = 55


def modelled_speed(instance: AttentionInstance) -> float | None:
    """The speed relative to `baseline`, if the table has it.

    The dispatcher's cost.c charges for small tiles and for pages. The table's figures include
    those costs already, so this undoes the charge.
    """
    busy = MODELLED.get((instance.arch.name, instance.variant.pipeline, instance.tile_q))
    if busy is None:
        return None
    is_paged = instance.variant.kv_layout == "paged"
    own = busy.even if instance.shares_keys else busy.paged if is_paged else busy.dense
    charged = _charge(instance.tile_q, instance.tile_kv, is_paged) / _charge(128, 64, False)
    return round(charged * own / _BASELINE_BUSY, 2)


def _charge(tile_q: int, tile_kv: int, is_paged: bool) -> float:
    return (1 + 32 / tile_q) * (1 + 4 / tile_kv) * (1.1 if is_paged else 1)

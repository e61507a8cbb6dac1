"""The axes that arrange a GEMM's work, and which of their combinations make sense."""

from collections.abc import Mapping
from typing import Any

from hipkiln.arches import Arch
from hipkiln.ops.base import Axis, Unworkable
from hipkiln.ops.gemm.instance import SCALE_BLOCK, GemmInstance, Variant
from hipkiln.ops.gemm.resolve import Requested, resolve
from hipkiln.ops.gemm.staggered import StaggeredInstance, with_fixed_axes
from hipkiln.ops.gemm.warp_specialized import WarpSpecializedInstance

_LARGEST_SIDE = 256
_MOST_THREADS = 1024
_PIPELINES = {
    kind.pipeline: kind for kind in (GemmInstance, StaggeredInstance, WarpSpecializedInstance)
}


def pipeline(where: str) -> Axis:
    return Axis("pipeline", f"The design of the main loop. {where}", "baseline", tuple(_PIPELINES))


AXES = (
    Axis(
        "reduction",
        "What adds the partial sums when K is split: a `separate` kernel, or the last workgroup "
        "to finish (`last_arriver`). With `none`, the instance never splits K.",
        "separate",
        ("none", "separate", "last_arriver"),
    ),
    Axis(
        "tile",
        "A workgroup computes `m` by `n` results, and advances by `k` in each step. All are "
        "powers of two: `m` and `n` are at most 256, and `k` is at least 128. By default `m` is "
        "16, `n` is 64 and `k` is `auto`.",
        "auto",
        ("auto",),
        numbers=range(16, 2049, 16),
        fields=("m", "n", "k"),
    ),
    Axis(
        "buffers",
        "How many steps' inputs are held at once. One is multiplied while the others load.",
        "auto",
        ("auto",),
        numbers=range(2, 9),
    ),
    Axis(
        "waves",
        "How many waves of a workgroup multiply. It must be a power of two.",
        "auto",
        ("auto",),
        numbers=range(2, 17),
    ),
    Axis(
        "instruction",
        "`smallest` takes the 16x16 matrix instruction even where the 32x32 one fits. It may draw "
        "less power. Only gfx942 and gfx950 have both.",
        "largest",
        ("largest", "smallest"),
    ),
    Axis(
        "b_loads",
        "`streamed` marks the loads of `b` as non-temporal, so that they displace less from the "
        "caches. It is for `baseline` on gfx942 and gfx950.",
        "cached",
        ("cached", "streamed"),
    ),
)


def make(arch: Arch, variant: Variant, axes: Mapping[str, Any]) -> GemmInstance:
    given = {name: value for name, value in axes.items() if value != "auto"}
    tile = given.get("tile", {})
    requested = Requested(
        tile.get("m", 16),
        tile.get("n", 64),
        tile.get("k"),
        given.get("buffers"),
        given.get("waves"),
        smallest_instruction=axes["instruction"] == "smallest",
        streams_b=axes["b_loads"] == "streamed",
    )
    _check(arch, requested)
    kind = _PIPELINES[axes["pipeline"]]
    if kind is WarpSpecializedInstance and not arch.has_warpgroup_multiply:
        raise Unworkable(f"{arch} has no tensor copies, which warp_specialized needs")
    if requested.streams_b and kind is not GemmInstance:
        raise Unworkable(f"only baseline has `b_loads: streamed`, and not {kind.pipeline}")
    if kind is StaggeredInstance:
        requested = with_fixed_axes(arch, requested)
    return resolve(kind, arch, variant, axes["reduction"], requested)


def _check(arch: Arch, requested: Requested) -> None:
    if (requested.smallest_instruction or requested.streams_b) and arch.wave_size != 64:
        raise Unworkable(f"{arch} has no choice of `instruction` or `b_loads`")
    sizes = {
        "tile.m": requested.m,
        "tile.n": requested.n,
        "tile.k": requested.k,
        "waves": requested.waves,
    }
    for name, value in sizes.items():
        if value and value.bit_count() != 1:
            raise Unworkable(f"{name} must be a power of two, not {value}")
    if max(requested.m, requested.n) > _LARGEST_SIDE:
        raise Unworkable(f"tile.m and tile.n are at most {_LARGEST_SIDE}")
    if (requested.k or SCALE_BLOCK) < SCALE_BLOCK:
        raise Unworkable(f"tile.k is at least {SCALE_BLOCK}, the length of a scale block")
    if (requested.waves or 1) * arch.wave_size > _MOST_THREADS:
        raise Unworkable(f"a workgroup has at most {_MOST_THREADS} threads")

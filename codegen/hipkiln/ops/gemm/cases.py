"""The problems that try one instance at its own edges, and those that soak it, as their fields."""

from collections.abc import Iterator, Mapping
from typing import Any

from hipkiln.ops.gemm.instance import SCALE_BLOCK

Cases = Iterator[dict[str, Any]]

_EXACT = {"out_dtype": "fp32", "exact": True}
_BAND = 32
_MANY_GROUPS = 300  # More than a wave searches at once.


def at_edges(axes: Mapping[str, Any], unit: int) -> Cases:
    """Sizes below, at and above each tile edge; K that fills the buffers, and K that does not."""
    m, n, k = (axes["tile"][side] for side in "mnk")
    yield dict(m=m, n=n, k=k, views="contiguous")
    yield dict(m=m - 1, n=n + 1, k=unit, out_dtype="fp16", bias="fp16")
    yield dict(m=m + 1, n=n - 1, k=k + unit, bias="fp32", **_EXACT)
    yield dict(m=1, n=n, k=(axes["buffers"] + 2) * k - unit, bias="bf16")
    if axes.get("pipeline") == "warp_specialized" and axes["reduction"] == "none":
        # A workgroup may stay for further tiles, and a trial has at most 16 of them.
        yield dict(m=3 * m + 9, n=5 * n - 4, k=3 * k, bias="fp32", **_EXACT)
    if n >= SCALE_BLOCK:  # A whole band of gemm/work.h, and a short one.
        yield dict(m=(_BAND + 1) * m + 1, n=n + 1, k=unit, **_EXACT)
    if axes["reduction"] != "none":
        yield dict(m=m + 1, n=7, k=3 * k - unit, split_k=2, **_EXACT)
        yield dict(m=2, n=n + 2, k=k + unit, split_k=3, bias="bf16")


def routed(axes: Mapping[str, Any], unit: int) -> Cases:
    """Empty groups at both ends and between; groups around the tile's edge; rows left alone."""
    m, n, k = (axes["tile"][side] for side in "mnk")
    sizes = (0, m + 1, 0, 0, 2, m - 1, 0)
    yield dict(m=2 * m + 5, group_sizes=sizes, n=n + 1, k=k + unit, bias="fp32", **_EXACT)
    yield dict(m=m + 4, group_sizes=(1, m + 3), gather_from=9, n=5, k=2 * k + unit, **_EXACT)
    yield dict(m=3, group_sizes=(1, *[0] * _MANY_GROUPS, 2), n=3, k=unit)
    if axes["reduction"] != "none":
        split = dict(n=6, k=2 * k, split_k=2, bias="bf16")
        yield dict(m=7, group_sizes=(2, 0, 3), gather_from=4, **split)


def soaking(axes: Mapping[str, Any], unit: int, compute_units: int, grouped: bool) -> Cases:
    """Many short tiles; tiles that refill each buffer several times; and tiles that split K."""
    m, n, k = (axes["tile"][side] for side in "mnk")
    wide = {"n": compute_units * n, "split_k": 1}
    # Full tiles and nearly empty ones, which sm_90 loads in different ways.
    sizes = {"group_sizes": (m + 1, 0, 3 * m - 1)} if grouped else {}
    gathered = {"gather_from": m} if grouped else {}
    yield wide | dict(m=16 * m - 1, k=k + unit, bias="bf16") | gathered
    yield wide | dict(m=4 * m, k=(4 * axes["buffers"] + 1) * k) | sizes
    if axes["reduction"] != "none":
        yield wide | dict(m=2 * m, k=6 * k + unit, split_k=3, out_dtype="fp32") | gathered

"""The shapes of experts, and how much work a GEMM problem is."""

from typing import Any

from hipkiln.ops.gemm.problem import AnyGemm

# Every other expert is idle, and the r-th busiest has about 1/r of the busiest's rows.
_SKEWED = (30, 12, 151, 17, 9, 50, 14, 22, 76, 11, 19, 38, 10, 25, 13, 15)
# What a router that draws from 32 experts of slightly unequal popularity might give.
_ROUTED = (
    *(16, 9, 21, 13, 25, 11, 17, 14, 7, 19, 28, 12, 15, 20, 10, 18),
    *(23, 8, 16, 13, 22, 17, 6, 14, 26, 11, 19, 15, 12, 21, 18, 16),
)


def even(groups: int, rows: int, n: int, k: int) -> tuple[str, dict[str, Any]]:
    """A name, and the fields of a problem."""
    return f"{groups}x{rows}x{n}x{k}", dict(groups=groups, m=groups * rows, n=n, k=k)


def skewed(n: int, k: int) -> tuple[str, dict[str, Any]]:
    """As many groups and rows as `even(32, 16, n, k)` has."""
    sizes = [size for busy in _SKEWED for size in (busy, 0)]
    return f"32x16x{n}x{k}-skewed", dict(group_sizes=sizes, m=sum(sizes), n=n, k=k)


def routed(n: int, k: int) -> tuple[str, dict[str, Any]]:
    """The same, with every group busy."""
    return f"32x16x{n}x{k}-routed", dict(group_sizes=_ROUTED, m=sum(_ROUTED), n=n, k=k)


def flops(p: AnyGemm) -> int:
    return 2 * sum(p.sizes or [p.m]) * p.n * p.k


def bytes_moved(p: AnyGemm, a_row_bytes: int, b_row_bytes: int) -> int:
    """a, the output, and the b of each group that has rows, once each."""
    rows, needed = (sum(p.sizes), sum(map(bool, p.sizes))) if p.sizes else (p.m, 1)
    inputs = min(rows, p.rows_of_a) * a_row_bytes + needed * p.n * b_row_bytes
    return inputs + rows * p.n * (4 if p.out_dtype == "fp32" else 2)

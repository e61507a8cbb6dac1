"""The problems that try one instance at its own edges, and those that keep every CU busy."""

from collections.abc import Iterator, Mapping
from typing import Any

from hipkiln.ops.gemm import cases
from hipkiln.ops.gemm.instance import MOST_MX_WINDOW, MX_BLOCK
from hipkiln.ops.gemm_mx.problem import MxProblem


def edge_cases(name: str, axes: Mapping[str, Any]) -> Iterator[MxProblem]:
    # `baseline` may unroll its loop over the buffers, and each copy must get to start a window.
    k = (axes["buffers"] - 1) * max(axes["tile"]["k"], MOST_MX_WINDOW * MX_BLOCK) + MX_BLOCK
    many_windows = dict(m=2, n=3, k=k, out_dtype="fp32", exact=True)
    # gemm/widened.h multiplies only the half or the quarter of a tile that has rows.
    m = axes["tile"]["m"]
    sizes = (m // 4, m // 4 + 1, m // 2, m // 2 + 1)
    short = dict(m=sum(sizes), group_sizes=sizes, n=9, k=axes["tile"]["k"], views="contiguous")
    own = (many_windows, short)
    for fields in (*cases.at_edges(axes, MX_BLOCK), *own, *cases.routed(axes, MX_BLOCK)):
        yield _problem(name, axes, {"views": "strided", "split_k": 1} | fields)


def soak_cases(name: str, axes: Mapping[str, Any], compute_units: int) -> Iterator[MxProblem]:
    for fields in cases.soaking(axes, MX_BLOCK, compute_units, grouped=True):
        yield _problem(name, axes, fields)


def steady_cases(name: str, axes: Mapping[str, Any]) -> dict[str, MxProblem]:
    """Only some steps bring scales, which the hot loop alone does not show."""
    m, n, k = (axes["tile"][side] for side in "mnk")
    return {"with scales": _problem(name, axes, dict(m=m, n=n, k=32 * k, split_k=1))}


def _problem(name: str, axes: Mapping[str, Any], fields: dict[str, Any]) -> MxProblem:
    return MxProblem(instance=name, dtype=axes["dtype"], b_dtype=axes["b_dtype"], **fields)

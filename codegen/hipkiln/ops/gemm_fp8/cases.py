"""The problems that try one instance at its own edges."""

from collections.abc import Iterator, Mapping
from typing import Any

from hipkiln.ops.gemm_fp8.problem import GemmProblem


def edge_cases(name: str, axes: Mapping[str, Any]) -> Iterator[GemmProblem]:
    """Sizes below, at and above each tile edge; K that fills the buffers, and K that does not."""
    m, n, k = (axes["tile"][side] for side in "mnk")
    buffers = axes["buffers"]
    common = {"instance": name, "scales": axes["scales"], "views": "strided", "split_k": 1}

    def case(**fields: Any) -> GemmProblem:
        return GemmProblem(**common | fields)

    yield case(m=m, n=n, k=k, views="contiguous")
    yield case(m=m - 1, n=n + 1, k=16, out_dtype="fp16", bias="fp16")
    yield case(m=m + 1, n=n - 1, k=k + 16, out_dtype="fp32", bias="fp32", exact=True)
    yield case(m=1, n=n, k=(buffers + 2) * k - 16, bias="bf16")
    if axes["scales"] == "block":
        # More scales than one window of LDS holds, and more than one block of b. `baseline` may
        # unroll its loop over the buffers, and each copy must get to start a window.
        windows = max(1, buffers - 1) if axes.get("pipeline") == "baseline" else 1
        yield case(m=2, n=3, k=windows * max(k, 2**17 // m) + 144, out_dtype="fp32", exact=True)
        yield case(m=3, n=131, k=144)
    else:
        yield case(m=3, n=5, k=k - 16, scales="tensor")
    if axes["reduction"] != "none":
        yield case(m=m + 1, n=7, k=3 * k - 16, split_k=2, out_dtype="fp32", exact=True)
        yield case(m=2, n=n + 2, k=k + 16, split_k=3, bias="bf16")

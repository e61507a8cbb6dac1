"""The problems that try one instance at its own edges, and those that keep every CU busy."""

from collections.abc import Iterator, Mapping
from typing import Any

from hipkiln.ops.gemm import cases
from hipkiln.ops.gemm_fp8.problem import GemmProblem

_K_UNIT = 16


def edge_cases(name: str, axes: Mapping[str, Any]) -> Iterator[GemmProblem]:
    common: dict[str, Any] = {
        "instance": name,
        "scales": axes["scales"],
        "views": "strided",
        "split_k": 1,
    }
    grouped = axes.get("groups") == "with"
    for fields in (*cases.at_edges(axes, _K_UNIT), *_of_scales(axes)):
        yield GemmProblem(groups=1 if grouped else None, **common | fields)
    if grouped:
        for fields in cases.routed(axes, _K_UNIT):
            yield GemmProblem(**common | fields)
        common["scales"] = axes["scales"].replace("row", "tensor")
        yield GemmProblem(m=3, groups=2, n=131, k=144, **common)


def _of_scales(axes: Mapping[str, Any]) -> cases.Cases:
    m, k = axes["tile"]["m"], axes["tile"]["k"]
    if axes["scales"] == "block":
        # More scales than one window of LDS holds, and more than one block of b. `baseline` may
        # unroll its loop over the buffers, and each copy must get to start a window.
        windows = max(1, axes["buffers"] - 1) if axes.get("pipeline") == "baseline" else 1
        yield dict(m=2, n=3, k=windows * max(k, 2**17 // m) + 144, out_dtype="fp32", exact=True)
        yield dict(m=3, n=131, k=144)
    else:
        yield dict(m=3, n=5, k=k - _K_UNIT, scales="tensor")


def soak_cases(name: str, axes: Mapping[str, Any], compute_units: int) -> Iterator[GemmProblem]:
    for fields in cases.soaking(axes, _K_UNIT, compute_units, axes.get("groups") == "with"):
        yield GemmProblem(instance=name, scales=axes["scales"], **fields)

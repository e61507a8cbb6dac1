"""What the trials of both GEMMs share: the routing, the bias, and the judgement of the result."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hipkiln.ops.accuracy import Comparison, Floats, compare, sum_tolerance, tolerance
from hipkiln.ops.arrays import Arrays
from hipkiln.ops.gemm.problem import AnyGemm
from hipkiln.ops.parts import Given

_SAMPLES = 128  # About as many rows, and as many columns.

# Those rows of a and of b, scaled. It is given a, b and their scales, as if there were no groups.
Dequantizer = Callable[[Any, Any, Any, Any, Any, Any], tuple[Floats, Floats]]


def values(p: AnyGemm, arrays: Arrays, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    if p.exact and arrays.filled:
        return arrays.holding(arrays.random.integers(-3, 4, shape).astype(np.float32), dtype)
    return arrays.normal(shape, dtype)


def keywords(p: AnyGemm, arrays: Arrays) -> dict[str, Any]:
    given = {"out": arrays.blank((p.m, p.n), p.out_dtype)}
    if p.bias:
        given["bias"] = values(p, arrays, p.shape_of_b, p.bias)
    if sizes := p.sizes:
        given["group_ends"] = arrays.holding(np.cumsum(sizes), "int32")
    if p.gather_from and arrays.has_memory:
        rows = np.full(p.m, -1)  # Past the last end, they must not be used.
        used = sum(sizes) if sizes else p.m
        rows[:used] = arrays.random.integers(p.gather_from, size=used)
        given["a_rows"] = arrays.holding(rows, "int32")
    elif p.gather_from:
        given["a_rows"] = arrays.blank((p.m,), "int32")
    return given


def written(given: Given) -> dict[str, Any]:
    if given.get("group_ends") is None:
        return {}
    m, n = _shape(given)
    return {"out": np.arange(m)[:, None] < np.full(n, given["group_ends"].max(initial=0))}


def judge_product(
    given: Given,
    result: Any,
    sampled: bool,
    dequantized: Dequantizer,
    is_exact: Callable[[Floats, Floats], bool],
    sum_bits: int,
) -> list[Comparison]:
    """If `sampled`, only some rows and columns are compared, which is quick at any size.

    Rows that no group has must still hold NaN, if the call was given its `out`.
    """
    m, n = _shape(given)
    if result.shape != (m, n):
        return [compare("out", result, np.zeros((m, n)), np.ones((m, n)))]
    rows, columns = (np.arange(size) for size in (m, n))
    if sampled:
        rows, columns = (each[:: -(len(each) // _SAMPLES | 1)] for each in (rows, columns))
    result = result[np.ix_(rows, columns)]
    expected = np.full(result.shape, np.nan) if "out" in given else result.astype(np.float64)
    allowed = np.full(result.shape, 2.0**-126)
    sources = rows if given.get("a_rows") is None else given["a_rows"][rows]
    for own, b, b_scale, bias in _groups(given, rows):
        left, right = dequantized(given["a"], b, given["a_scale"], b_scale, sources[own], columns)
        exact = left @ right.T
        if bias is not None:
            exact += bias.reshape(-1)[columns].astype(np.float64)
        with np.errstate(over="ignore"):
            expected[own] = plain = exact.astype(result.dtype).astype(np.float64)
        if not is_exact(left, right):
            norm = np.sqrt(left**2 @ (right**2).T)
            of_sums = np.nan_to_num(sum_tolerance(norm, left.shape[1], sum_bits))
            allowed[own] = tolerance(exact, plain, result.dtype) + of_sums
            expected[own] = np.where(np.isinf(plain), plain, exact)
    return [compare("out", result, expected, allowed)]


def _shape(given: Given) -> tuple[int, int]:
    rows = given["a"] if given.get("a_rows") is None else given["a_rows"]
    return len(rows), given["b"].shape[-2]


def _groups(given: Given, rows: NDArray[Any]) -> Iterator[tuple[Any, Any, Any, Any]]:
    """For each group that has some of these rows: which they are, its b, b_scale and bias."""
    b, b_scale, bias = given["b"], given["b_scale"], given.get("bias")
    if given.get("group_ends") is None:
        yield slice(None), b, b_scale, bias
        return

    def own(tensor: Any, group: int) -> Any:
        return tensor if np.ndim(tensor) < 2 else tensor[group % len(tensor)]

    of_rows = np.searchsorted(given["group_ends"], rows, side="right")
    for group in np.unique(of_rows[of_rows < len(b)]):
        yield of_rows == group, b[group], own(b_scale, group), own(bias, group)

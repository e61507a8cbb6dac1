"""Random arguments for a backward problem, and the judgement of what comes back."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from hipkiln.arches import Arch
from hipkiln.ops.accuracy import DOT_ERROR, Comparison, compare, tolerance
from hipkiln.ops.arrays import Arrays
from hipkiln.ops.attention import reference, trial
from hipkiln.ops.attention_backward.problem import BIAS_AXES, BackwardProblem
from hipkiln.ops.attention_backward.reference import Backward
from hipkiln.ops.attention_backward.signature import Gradients

_OPTIONS = "scale", "causal", "window", "softcap", "dropout_p", "variant"


def arguments(problem: BackwardProblem, arrays: Arrays) -> dict[str, Any]:
    """`out` and `lse` are the reference's. Whatever the call may not read is NaN."""
    p = problem
    given = trial.arguments(p, arrays)
    out, q = given.pop("out"), given["q"]
    del given["return_lse"]
    if p.bias_axes is not None and p.bias:
        sizes = zip(BIAS_AXES, given["bias"].shape, strict=True)
        given["bias"] = arrays.normal(tuple(n if a in p.bias_axes else 1 for a, n in sizes), p.bias)
    lse_shape = (*q.shape[:-3], q.shape[-2], q.shape[-3])
    dout = arrays.normal(out.shape, p.dtype)

    if arrays.filled:
        options = {name: getattr(p, name) for name in _OPTIONS if getattr(p, name) is not None}
        out[...], lse = reference.attention(**given, **options)
        dout[np.isnan(out)] = q[np.isnan(out[..., 0])] = np.nan
        lse = arrays.holding(lse, "fp32")
    elif arrays.has_memory:  # Near the truth for random inputs, and no weight is over 1.
        lse = arrays.holding(np.full(lse_shape, np.log(max(p.lengths_k) + 400) + 0.5), "fp32")
    else:
        lse = arrays.blank(lse_shape, "fp32")
    if p.lse:
        given["dlse"] = arrays.normal(lse_shape, "fp32")
    results = {f"d{name}": arrays.blank(given[name].shape, p.dtype) for name in "qkv"}
    wants_dbias = p.bias_axes is not None
    return {"dout": dout, **given, "out": out, "lse": lse, "bias_grad": wants_dbias, **results}


def judge(
    given: Mapping[str, Any], result: Any, sampled: bool = False, arch: Arch | None = None
) -> list[Comparison]:
    """Compares what `attention_backward(**given)` returned, as NumPy arrays, with the reference."""
    dtype = given["q"].dtype
    known = {each.name for each in fields(Backward)}
    call = Backward(**{name: value for name, value in given.items() if name in known})
    with np.errstate(over="ignore", invalid="ignore"):
        exact = call.gradients(sampled)
        plain = replace(call, rounded=lambda x: x.astype(dtype).astype(float)).gradients(sampled)
        # Even fp32's error shows where terms cancel, or all of a key's weights underflow.
        nudged = replace(call, dot_error=DOT_ERROR, least_weight=2.0**-126).gradients(sampled)

    comparisons = []
    for name, *versions in zip(Gradients._fields, result, exact, plain, nudged, strict=True):
        if getattr(exact, name) is None:
            continue
        own, truth, rough, moved = map(np.atleast_1d, versions)
        if sampled:
            rows = ~np.isnan(truth[..., 0])
            own, truth, rough, moved = own[rows], truth[rows], rough[rows], moved[rows]
        narrowest = own.dtype if own.dtype.name == "bfloat16" else dtype
        with np.errstate(over="ignore", invalid="ignore"):
            allowed = tolerance(truth, rough.astype(own.dtype).astype(float), narrowest)
            slack = np.nan_to_num(np.abs(moved - truth)).max(-1, keepdims=True, initial=0)
        comparisons.append(compare(name, own, truth, allowed + slack))
    return comparisons

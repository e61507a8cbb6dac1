"""PyTorch's FlexAttention, as a peer for masks and variants."""

import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from hipkiln.ops.attention.variants import Definition, definition_of
from hipkiln.ops.parts import Given, Peer

_DTYPES = {"bool": torch.bool, "int": torch.int32, "float": torch.float32}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "times": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "modulo": operator.mod,
    "negate": operator.neg,
    "select": torch.where,
    "convert": torch.clone,
    "to_int": torch.clone,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&": operator.and_,
    "|": operator.or_,
    "!": operator.invert,
    **{name: getattr(torch, name) for name in ("abs", "exp", "log", "tanh")},
}


def flex(first: Given) -> Peer:
    """For dense calls. Its block mask is made once, and is not timed."""
    (batch, sq, heads, _), sk = first["q"].shape, first["k"].shape[1]
    variant = definition_of(first["variant"]) if "variant" in first else None
    spans, mask = first.get("key_spans"), first.get("mask")
    if mask is not None:
        mask = torch.nn.functional.pad(mask, (sk - mask.shape[-1], 0), value=True)
        mask = mask.expand(batch, heads, sq, sk)

    score_mod = own_mask = None
    if variant:
        in_torch = partial(_in_torch, variant, first.get("variant_args", {}), sk - sq)
        score_mod = in_torch(variant.results.score) if variant.changes_scores else None
        own_mask = in_torch(variant.results.is_visible) if variant.mask != "True" else None
    is_causal = first["causal"]

    def mask_mod(b: Any, h: Any, i: Any, j: Any) -> Any:
        seen = j <= i + (sk - sq) if is_causal else j >= 0
        if spans is not None:
            seen = seen & (spans[b, i, 0] <= j) & (j < spans[b, i, 1])
        if mask is not None:
            seen = seen & mask[b, h, i, j]
        return seen & own_mask(None, b, h, i, j) if own_mask else seen

    @cache
    def prepared() -> tuple[Any, Any]:
        torch.compiler.reset()  # Or it would stop compiling after a few problems.
        compiled = torch.compile(flex_attention, dynamic=False)
        if not (is_causal or own_mask) and spans is None and mask is None:
            return compiled, None
        varies = (mask is not None and mask.stride(1)) or (variant and "head" in variant.mask)
        return compiled, create_block_mask(mask_mod, batch, heads if varies else None, sq, sk)

    def call(given: Given) -> Any:
        compiled, blocks = prepared()
        q, k, v = (given[name].transpose(1, 2) for name in "qkv")
        out = compiled(q, k, v, score_mod, blocks, scale=given.get("scale"), enable_gqa=True)
        return out.transpose(1, 2)

    return call


def _in_torch(
    variant: Definition, arguments: Mapping[str, Any], shift: int, result: int
) -> Callable[..., Any]:
    """One of the variant's results, as a `score_mod`. `shift` aligns the queries at the end."""
    steps = [(number, *step) for number, step in variant.program.needed_for(result).items()]
    tables = [arguments[each.name] for each in variant.tables]
    scalars = [arguments[each.name] for each in variant.scalars]

    def evaluate(score: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        inputs = {"score": score, "batch": b, "head": h, "query": i + shift, "key": j}
        values: dict[int, Any] = {}
        for number, op, kind, numbers, value in steps:
            operands = [values[each] for each in numbers]
            if op in ("constant", "scalar"):
                own = j.new_full(
                    (), value if op == "constant" else scalars[int(value)], dtype=_DTYPES[kind]
                )
            elif op == "input":
                own = inputs[str(value)]
            elif op == "table":
                table = tables[int(value)]
                own = table[
                    tuple([x.clamp(0, n - 1) for x, n in zip(operands, table.shape, strict=True)])
                ]
            else:
                own = _FUNCTIONS[op](*operands)
            values[number] = own.to(_DTYPES[kind])
        return values[result]

    return evaluate

"""An attention call as a problem, for the log. It reads no tensor's contents.

Lengths that only an index tensor holds are made up to fit the bounds that the call gives, and so
are the contents of masks.
"""

import json
from typing import Any

from hipkiln.ops.attention.variants import definition_of, is_definition
from hipkiln.ops.problem import Numbers
from hipkiln.ops.signature import Fields


def logged(fields: Fields) -> dict[str, Any]:
    q, k, v, out = (fields[name] for name in ("q", "k", "v", "out"))
    packed = "cu_seqlens_q" in fields
    batch = fields["cu_seqlens_q"].shape[0] - 1 if packed else q.shape[0]
    queries = _lengths(q, batch, fields.get("max_seqlen_q"))
    pages = fields["block_table"].shape[1] if "block_table" in fields else 1
    keys = _lengths(k, batch, fields.get("max_seqlen_k"), pages)
    layouts = {"block_table": "paged", "cu_seqlens_k": "packed", "seqlens_k": "cache"}
    layout = next((layouts[name] for name in layouts if name in fields), "dense")
    window = fields.get("window_left", -1), fields.get("window_right", -1)
    are_aligned = all(map(is_aligned, (q, k, v))) and is_aligned(out, 8 * out.element_bytes)
    return {
        "batch": batch,
        "heads": q.shape[-2],
        "kv_heads": _unless(q.shape[-2], k.shape[-2]),
        "seqlen_q": queries,
        "seqlen_k": _unless(queries, keys),
        "head_dim": q.shape[-1],
        "head_dim_v": _unless(q.shape[-1], v.shape[-1]),
        "dtype": _dtype(q),
        "kv_dtype": _unless(_dtype(q), _dtype(k)),
        "out_dtype": "fp16" if (_dtype(q), out.dtype) == ("fp8", "fp16") else None,
        "out_scale": 1.0 if _dtype(out) == "fp8" else None,
        "packed": packed,
        "kv_layout": None if layout in ("paged", "packed" if packed else "dense") else layout,
        "page_size": max(1, k.shape[1]) if layout == "paged" else None,
        "window": None if window == (-1, -1) else Numbers(window),
        "scale": None,  # It changes neither the kernel nor its speed.
        "bias": fields["bias"].dtype if "bias" in fields else None,
        "alibi": "alibi_slopes" in fields,
        "sinks": "sinks" in fields,
        "lse": "lse" in fields,
        "key_spans": "causal" if "key_spans" in fields else None,
        "mask": _mask(fields["mask"].shape, max(queries), max(keys)) if "mask" in fields else None,
        "key_indices": fields["key_indices"].shape[-1] if "key_indices" in fields else None,
        "variant": _without_spaces(fields["variant"]) if "variant" in fields else None,
        "views": "contiguous" if are_aligned else "unaligned",
    }


def _lengths(tensor: Any, batch: int, bound: int | None, pages: int = 1) -> Numbers:
    """In a packed tensor, one sequence is as long as the bound, and the others share the rest."""
    tokens = pages * tensor.shape[-3]
    longest = min(bound or tokens, tokens)
    if len(tensor.shape) == 4 or tokens >= batch * longest or batch == 1:
        return Numbers([longest])
    share, spare = divmod(tokens - longest, batch - 1)
    return Numbers([longest, *[share + 1] * spare, *[share] * (batch - 1 - spare)])


def _mask(shape: tuple[int, ...], queries: int, keys: int) -> str:
    """The pattern of --mask that a mask of this shape is most like."""
    if shape[-1] <= queries < keys:
        return "tree"
    return "keys:128" if shape[-2] == 1 else "blocks:128"


def _without_spaces(variant: str) -> str:
    """A line of the log is split at spaces, so a definition must have none."""
    if not is_definition(variant):
        return variant
    return json.dumps(definition_of(variant).written, separators=(",", ":")).replace(" ", r"\u0020")


def _unless(default: object, value: Any) -> Any:
    return None if value == default else value


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).partition("_")[0]


def is_aligned(tensor: Any, size_bytes: int = 16) -> bool:
    """Whether every row starts on a multiple of that size."""
    steps = [step for size, step in zip(tensor.shape, tensor.strides, strict=True) if size > 1]
    offsets = [tensor.address, *(step * tensor.element_bytes for step in steps[:-1])]
    return not any(offset % size_bytes for offset in offsets)

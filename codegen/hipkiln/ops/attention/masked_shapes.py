"""Calls with masks and variants, beside the causal calls that they are measured against."""

import json
from dataclasses import replace

from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.problem import Numbers

_PREFILL = AttentionProblem(batch=2, heads=32, kv_heads=8, seqlen_q=Numbers([4096]))
_DRAFT = replace(_PREFILL, batch=64, seqlen_q=Numbers([16]), seqlen_k=Numbers([4096]), causal=True)
_LATENT = AttentionProblem(
    heads=128,
    kv_heads=1,
    seqlen_k=Numbers([32768]),
    head_dim=576,
    head_dim_v=512,
    v_in_k=True,
    page_size=64,
    key_indices=2048,
)

# As in the shipped matrix.
_RELATIVE = {
    "name": "relative",
    "arguments": {"table": "fp32[heads, 65]"},
    "score": "score + table[head, min(max(key - query, -32), 32) + 32]",
}
_STRIPES = {
    "name": "stripes",
    "arguments": {"period": "int"},
    "mask": "(query - key) % period == 0 or query - key < 64",
}

SHAPES = {
    "causal-4k": replace(_PREFILL, causal=True),
    "spans-causal": replace(_PREFILL, key_spans="causal"),
    "spans-prefix": replace(_PREFILL, key_spans="prefix:1024"),
    "spans-documents": replace(_PREFILL, key_spans="documents:1000"),
    "spans-padding": replace(_PREFILL, key_spans="padding:3000"),
    "mask-blocks": replace(_PREFILL, mask="blocks:128"),
    "variant-relative": replace(_PREFILL, variant=json.dumps(_RELATIVE)),
    "variant-stripes": replace(_PREFILL, variant=json.dumps(_STRIPES)),
    "draft-causal": _DRAFT,
    "draft-tree": replace(_DRAFT, mask="tree"),
    "sparse-decode": replace(_LATENT, batch=64, seqlen_q=Numbers([2])),
    "sparse-prefill": replace(_LATENT, seqlen_q=Numbers([2048])),
}

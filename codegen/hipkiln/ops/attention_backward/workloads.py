"""The standard shapes of training, and how much work a backward problem is."""

from dataclasses import replace
from math import log
from random import Random
from typing import Any

from hipkiln.ops.attention import workloads as forward
from hipkiln.ops.attention.masked_shapes import SHAPES
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.ops.parts import Workloads


def _shape(batch: int, heads: int, kv_heads: int, length: Any, **more: Any) -> BackwardProblem:
    return BackwardProblem(batch=batch, heads=heads, kv_heads=kv_heads, seqlen_q=length, **more)


def _documents(tokens: int) -> list[int]:
    random, lengths = Random(0), []
    while tokens:
        lengths.append(min(tokens, round(random.lognormvariate(log(600), 1)) + 1))
        tokens -= lengths[-1]
    return lengths


_TRAINING = {
    "bwd-gqa-4k-causal": _shape(2, 32, 8, 4096, causal=True),
    "bwd-16k-causal": _shape(1, 16, 16, 16384, causal=True),
    "bwd-4k": _shape(2, 24, 24, 4096),
    "bwd-d64-4k": _shape(4, 32, 32, 4096, head_dim=64),
    "bwd-d64-1k-causal": _shape(16, 12, 12, 1024, head_dim=64, causal=True),
    "bwd-d256-4k-causal": _shape(1, 16, 8, 4096, head_dim=256, causal=True),
}
_USUAL = _TRAINING["bwd-gqa-4k-causal"]

SUITES = {
    "backward": _TRAINING,
    "deterministic": {
        f"{name}-deterministic": replace(each, deterministic=True)
        for name, each in _TRAINING.items()
    },
    "backward-features": {
        "bwd-packed": _shape(1, 32, 8, _documents(16384), causal=True),
        "bwd-packed-d64": _shape(1, 9, 3, _documents(8192), head_dim=64, causal=True),
        "bwd-one-kv-head": _shape(1, 16, 1, 4096, causal=True),
        "bwd-cross-77": _shape(2, 10, 10, 4096, seqlen_k=77, head_dim=64),
        "bwd-d80": _shape(4, 16, 16, 2048, head_dim=80),
        "bwd-d192-v128": _shape(1, 32, 32, 4096, head_dim=192, head_dim_v=128, causal=True),
        "bwd-window-sinks": _shape(2, 64, 8, 4096, head_dim=64, window=(127, 0), sinks=True),
        "bwd-dropout": replace(_USUAL, dropout_p=0.1),
        "bwd-softcap": replace(_USUAL, softcap=50.0),
        "bwd-alibi": replace(_USUAL, alibi=True),
        "bwd-bias": _shape(2, 16, 16, 2048, bias="bf16"),
        "bwd-bias-grad": _shape(2, 16, 16, 2048, bias="bf16", bias_axes="hqk"),
    },
    "backward-masks": {
        "bwd-spans-causal": _shape(2, 32, 8, 4096, key_spans="causal"),
        "bwd-spans-documents": _shape(2, 32, 8, 4096, key_spans="documents:1000"),
        "bwd-spans-d64": _shape(2, 32, 8, 4096, head_dim=64, key_spans="causal"),
        "bwd-mask-causal": _shape(2, 32, 8, 4096, mask="causal"),
        "bwd-mask-padding": _shape(2, 32, 8, 4096, mask="padding:3000"),
        "bwd-mask-blocks": _shape(2, 32, 8, 4096, mask="blocks:128"),
        "bwd-variant-relative": _shape(2, 32, 8, 4096, variant=SHAPES["variant-relative"].variant),
        "bwd-variant-stripes": _shape(2, 32, 8, 4096, variant=SHAPES["variant-stripes"].variant),
    },
}


def flops(p: BackwardProblem) -> int:
    """Five products, however many an instance computes: 2.5 times the forward pass's two."""
    return forward.flops(p) // (p.head_dim + p.dim_of_v) * (3 * p.head_dim + 2 * p.dim_of_v)


def bytes_moved(p: BackwardProblem) -> int:
    """The forward pass's four tensors and their gradients, once each. Every key gets a gradient."""
    return forward.bytes_moved(p) + forward.bytes_moved(replace(p, window=None))


WORKLOADS = Workloads(SUITES, flops, bytes_moved, are_standard=False)

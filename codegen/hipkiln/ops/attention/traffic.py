"""Calls like those that a server sends: ragged batches, short chunks on long caches, and more."""

from dataclasses import replace
from math import log
from random import Random
from typing import Any

from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.problem import Numbers


def traffic(seed: int) -> dict[str, AttentionProblem]:
    """The seed draws the ragged lengths."""
    random = Random(seed)

    def log_normal(count: int) -> list[int]:
        return [round(random.lognormvariate(log(2200), 1)) + 1 for _ in range(count)]

    def between(least: int, most: int, count: int) -> list[int]:
        return [random.randint(least, most) for _ in range(count)]

    skewed, turns = log_normal(64), between(20, 90, 16)
    prefixes = [turn + cached for turn, cached in zip(turns, between(128, 12000, 16), strict=True)]
    ragged = _paged(1, between(128, 8192, 64))
    chunks = _paged([1500, 484, *[1] * 62], [9000, 484, *between(128, 8192, 62)])
    latent = _paged(1, [4096] * 128, heads=16, kv_heads=1, page_size=64)
    latent = replace(latent, head_dim=576, head_dim_v=512, v_in_k=True)
    dense = _dense(2, 32, 4096, kv_heads=8, causal=True)
    fp8_d128, fp8_d256 = (_dense(2, 2048 // d, 8192, head_dim=d, dtype="fp8") for d in (128, 256))
    return {
        "decode-one-long": _paged(1, [100_000, *[1000] * 63]),
        "decode-log-normal": _paged(1, skewed),
        "decode-ragged": ragged,
        "decode-ragged-loose": replace(ragged, room=Numbers([1, 131072])),
        "decode-fp8-cache": _paged(1, [4096] * 64, kv_dtype="fp8"),
        "queries-8": _paged(8, [4096] * 64, heads=64),
        "queries-17": _paged(17, [4096] * 64, heads=64),
        "chunks-and-decodes": chunks,
        "chunks-and-decodes-loose": replace(chunks, room=Numbers([65536, 131072])),
        "turns": _paged(turns, prefixes),
        "latent-h16": latent,
        "latent-h128": replace(latent, heads=128),
        "latent-h128-q2": replace(latent, heads=128, seqlen_q=Numbers([2])),
        "latent-log-normal": replace(latent, seqlen_k=Numbers(skewed)),
        "latent-fp8-cache": replace(latent, kv_dtype="fp8"),
        "fp8-d128": fp8_d128,
        "fp8-d128-causal": replace(fp8_d128, causal=True),
        "fp8-d256": fp8_d256,
        "fp8-d256-causal": replace(fp8_d256, causal=True),
        "prefill-paged": replace(dense, page_size=16),
        "prefill-fp8-cache": replace(dense, kv_dtype="fp8", page_size=16),
        "plain-4k": dense,
        "softcap-4k": replace(dense, softcap=30.0),
        "alibi-4k": replace(dense, alibi=True),
        "bias-4k": replace(dense, bias="bf16", causal=False),
        "d512-4k": _dense(1, 8, 4096, head_dim=512, causal=True),
        "short-1k-d64": _dense(16, 12, 1024, head_dim=64, causal=True),
        "short-512": _dense(32, 32, 512, kv_heads=8, causal=True),
    }


def _paged(queries: Any, keys: Any, **more: Any) -> AttentionProblem:
    usual: dict[str, Any] = {"heads": 32, "kv_heads": 8, "page_size": 16, "causal": True}
    return AttentionProblem(seqlen_q=queries, seqlen_k=keys, **usual | more)


def _dense(batch: int, heads: int, length: Any, **more: Any) -> AttentionProblem:
    return AttentionProblem(batch=batch, heads=heads, seqlen_q=length, **more)

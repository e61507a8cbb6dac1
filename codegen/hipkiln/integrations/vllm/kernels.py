"""Gets the kernels for a layer while vLLM builds it, by planning steps of many sizes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count, product
from typing import Any, Literal

import torch
from vllm.config import get_current_vllm_config
from vllm.platforms import current_platform

from hipkiln.integrations.torch_ops import dtype_name
from hipkiln.ops.attention import ATTENTION
from hipkiln.ops.layout import ceil_div
from hipkiln.runtime.library import Library
from hipkiln.runtime.loading import load
from hipkiln.runtime.preloaded import Preloaded
from hipkiln.runtime.tensors import Tensor, contiguous_strides, unbacked_address

FP8_CACHES = ("fp8", "fp8_e4m3")

_PAGE_SIZE = 16

_workspace_sizes = {0}  # In bytes: the largest that each kind of layer has planned.


@dataclass(frozen=True, kw_only=True)
class Calls:
    """What a layer's calls have in common, as far as the choice of kernels depends on it."""

    # A row of a paged cache holds a key and then its value. A latent cache's row is a key whose
    # first columns are its value. Packed keys are the step's own, with no cache.
    keys: Literal["paged", "latent", "packed"]
    heads: int
    kv_heads: int
    head_dim: int
    head_dim_v: int
    fp8_cache: bool = False
    window: tuple[int, int] | None = None
    softcap: float | None = None
    alibi: bool = False
    batch_invariant: bool = False
    spans: bool = False
    listed_keys: int = 0  # For each query, in `key_indices`.


def kernels_for(calls: Calls) -> Preloaded:
    """Returns the attention function for these calls, with all its kernels loaded.

    Call it while a model is being built: vLLM has then set its config, device and dtype.
    """
    config = get_current_vllm_config()
    scheduler = config.scheduler_config
    limits = _Limits(
        sequences=scheduler.max_num_seqs,
        tokens=scheduler.max_num_batched_tokens,
        keys=config.model_config.max_model_len,
    )
    library = _library(os.environ.get("HIPKILN_DEVICE") or _workers_gpu())
    kernels = _preloaded(library, calls, torch.get_default_dtype(), limits)
    _workspace_sizes.add(kernels.workspace_bytes)
    return kernels


def can_store_fp8(calls: Calls) -> bool:
    """Whether the result can be stored in vLLM's FP8 encoding.

    An arch may have another encoding or none, and a library may be too old.
    """
    sample = _sample(calls, torch.get_default_dtype(), batch=1, longest=1, tokens=1, keys=1)
    shape, fp8 = (1, calls.heads, calls.head_dim_v), dtype_name(current_platform.fp8_dtype())
    out = Tensor(unbacked_address(1), fp8, shape, contiguous_strides(shape))
    return kernels_for(calls).would_serve(sample | {"out": out, "out_scale": 1.0})


def touch_workspace(device: torch.device) -> None:
    """Allocates the largest workspace and frees it, as a call would.

    vLLM measures its peak memory in a step that skips attention, so it would not count it.
    """
    torch.empty(max(_workspace_sizes), dtype=torch.uint8, device=device)


@dataclass(frozen=True, kw_only=True)
class _Limits:
    sequences: int
    tokens: int
    keys: int


def _workers_gpu() -> str:
    return f"{'hip' if torch.version.hip else 'cuda'}:{torch.cuda.current_device()}"


@cache
def _library(device: str) -> Library:
    """This is not `hipkiln.torch`'s library, which may go on compiling."""
    return load(device=device)


@cache
def _preloaded(library: Library, calls: Calls, dtype: torch.dtype, limits: _Limits) -> Preloaded:
    return Preloaded(library, ATTENTION, [_sample(calls, dtype, *each) for each in _steps(limits)])


def _steps(limits: _Limits) -> Iterator[tuple[int, int, int, int]]:
    """Yields the sizes that `_sample` takes, for steps of every kind. The last is a long prompt."""
    for batch, longest in product(_up_to(limits.sequences)[::-1], _up_to(limits.tokens)):
        for tokens in (longest + batch - 1, longest * batch):
            for keys in (max(limits.keys, longest), longest):
                yield batch, longest, min(tokens, limits.tokens), keys


def _up_to(limit: int) -> list[int]:
    """The powers of two below `limit`, and `limit` itself."""
    return [*(1 << bits for bits in range((limit - 1).bit_length())), limit]


def _sample(
    calls: Calls, dtype: torch.dtype, batch: int, longest: int, tokens: int, keys: int
) -> dict[str, Any]:
    """Returns the arguments of a call to plan, whose tensors have no memory.

    The step has `batch` sequences and `tokens` queries in all. A sequence has up to `longest`
    queries and `keys` keys.
    """
    addresses = count(1 << 48, 1 << 48)

    def tensor(dtype: torch.dtype, *shape: int) -> Tensor:
        return Tensor(next(addresses), dtype_name(dtype), shape, contiguous_strides(shape))

    def columns(rows: Tensor, first: int, width: int) -> Tensor:
        address = rows.address + first * rows.element_bytes
        return Tensor(address, rows.dtype, (*rows.shape[:-1], width), rows.strides)

    sample = {
        "q": tensor(dtype, tokens, calls.heads, calls.head_dim),
        "cu_seqlens_q": tensor(torch.int32, batch + 1),
        "max_seqlen_q": longest,
        "window": calls.window,
        "softcap": calls.softcap,
        "alibi_slopes": tensor(torch.float32, calls.heads) if calls.alibi else None,
        "batch_invariant": calls.batch_invariant,
    }
    if calls.spans:
        sample["key_spans"] = tensor(torch.int32, tokens, 2)
    if calls.listed_keys:
        sample["key_indices"] = tensor(torch.int32, tokens, calls.listed_keys)
    kv_dtype = current_platform.fp8_dtype() if calls.fp8_cache else dtype
    first_of_v = 0 if calls.keys == "latent" else calls.head_dim
    row = calls.kv_heads, max(calls.head_dim, first_of_v + calls.head_dim_v)
    if calls.keys == "packed":
        rows = tensor(kv_dtype, max(tokens, keys), *row)
        sample |= {"cu_seqlens_k": tensor(torch.int32, batch + 1), "max_seqlen_k": keys}
    else:
        pages = ceil_div(keys, _PAGE_SIZE)
        rows = tensor(kv_dtype, pages, _PAGE_SIZE, *row)
        sample["block_table"] = tensor(torch.int32, batch, pages)
        sample["seqlens_k"] = tensor(torch.int32, batch)
    sample["k"] = columns(rows, 0, calls.head_dim)
    sample["v"] = columns(rows, first_of_v, calls.head_dim_v)
    return sample

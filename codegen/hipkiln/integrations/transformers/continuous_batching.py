"""transformers' `generate_batch`, whose steps are packed sequences over a paged cache.

Each step is causal, and comes with no mask. A layer's type in the config gives its window.
"""

from functools import wraps
from typing import Any

import torch
import transformers
from torch import Tensor

from hipkiln.errors import InputError
from hipkiln.integrations import lenient

_FIRST_VERSION = (5, 27)  # Earlier ones may treat the cache otherwise, and refuse our name.


def install(name: str) -> None:
    """Lets `name` batch and read pages, which transformers allows only to a closed list."""
    if tuple(map(int, transformers.__version__.split(".")[:2])) < _FIRST_VERSION:
        return
    try:
        from transformers.generation.continuous_batching import continuous_api, initialization

        manager = continuous_api.ContinuousBatchingManager
        switch = manager.switch_to_cb_friendly_attn
        check_pages = initialization.ensure_block_table_is_available
    except (ImportError, AttributeError):
        return  # Only `generate_batch` is lost, and it will say so.

    @wraps(switch)
    def keep_ours(self: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        if model.config._attn_implementation != name:
            switch(self, model, *arguments, **keywords)

    @wraps(check_pages)
    def allow_pages(config: Any, *arguments: Any, **keywords: Any) -> None:
        """The cache itself withholds the table from layers that it cannot make one for."""
        if config._attn_implementation != name:
            check_pages(config, *arguments, **keywords)

    manager.switch_to_cb_friendly_attn = keep_ours
    initialization.ensure_block_table_is_available = allow_pages


def is_step(given: dict[str, Any]) -> bool:
    return "write_index" in given and "cu_seq_lens_q" in given


def attend(
    module: Any, q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any], scores: dict[str, Any]
) -> Tensor:
    """The tensors are `[1, tokens, heads, dim]`.

    In decode, k and v are the new tokens', and the cache is read in place. Otherwise transformers
    has written them to the cache, and gathered all of each sequence's keys.
    """
    starts_q, starts_k = given["cu_seq_lens_q"], given["cu_seq_lens_k"]
    if not isinstance(starts_k, Tensor):
        raise InputError(
            f"hipkiln cannot serve {type(module).__name__} in generate_batch, "
            "since that layer does not update the cache itself"
        )
    k, v = k[0], v[0]
    if (table := given.get("block_table")) is None:
        keys = {"cu_seqlens_k": starts_k, "max_seqlen_k": given["max_length_k"]}
    else:
        keys = {"block_table": table, "seqlens_k": (lengths := starts_k.diff())}
        # A sequence that only pads the batch has no page, so it repeats the first one's write.
        rows = torch.arange(len(lengths), device=lengths.device) * (lengths > 0)
        last, page_size = lengths[rows] - 1, given["k_cache"].shape[1]
        place = table[rows, last // page_size], last % page_size
        given["k_cache"][place], given["v_cache"][place] = k[starts_q[rows]], v[starts_q[rows]]
        k, v = given["k_cache"], given["v_cache"]
    queries = {"cu_seqlens_q": starts_q, "max_seqlen_q": given["max_length_q"]}
    out = lenient.attention(q[0], k, v, window=_window(module), **queries, **keys, **scores)
    return out[None]


def _window(module: Any) -> tuple[int, int]:
    config = module.config
    if types := getattr(config, "layer_types", None):
        slides = types[module.layer_idx] == "sliding_attention"
    else:
        slides = getattr(config, "sliding_window", None) is not None
    return (config.sliding_window - 1 if slides else -1), 0

"""hipkiln as the flash back end of torch's own attention, once a program activates it.

It replaces the kernels of aten's flash ops, and torch's autograd goes on calling those ops. Their
`is_causal` is aligned bottom right, as ours is. Their results must have the strides that torch's
fake kernels promise, which are those of the operands.
"""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from hipkiln.integrations import autograd, lenient


def register() -> None:
    if register_impl := getattr(torch.nn.attention, "register_flash_attention_impl", None):
        register_impl("hipkiln", register_fn=Activation)


class Activation:
    """Creating one replaces aten's kernels, and `remove` restores them."""

    def __init__(self, dispatch_key: str = "CUDA") -> None:
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, kernel in _KERNELS.items():
                if hasattr(torch.ops.aten, name):
                    self._library.impl(name, kernel, dispatch_key)

    def remove(self) -> None:
        self._library._destroy()


def _forward_into(
    out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    longest_q: int,
    longest_k: int,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    *,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,  # It only tunes torch's kernels.
    rng_state: Tensor | None = None,
    **scores: Any,
) -> Tensor:
    lenient.refuse(return_debug_mask=return_debug_mask or None)
    given = _keywords(starts_q, starts_k, longest_q, longest_k, is_causal, **scores)
    if block_table is not None:
        given |= {"block_table": block_table, "cu_seqlens_k": None}
        if seqused_k is None and starts_k is not None:
            seqused_k = starts_k.diff()
    given |= {"q": q, "k": k, "v": v, "out": out, "return_lse": True, "seqlens_k": seqused_k}
    given |= {"alibi_slopes": alibi_slopes, "dropout_p": dropout_p, "rng_state": rng_state}
    with torch.no_grad():
        lse = autograd.attention(given, deterministic=False)[1]
    # These ops give a query that sees no key an LSE of +inf.
    return lse.nan_to_num_(nan=math.nan, posinf=math.inf, neginf=math.inf)


def _forward(q: Tensor, k: Tensor, v: Tensor, *others: Any, **keywords: Any) -> tuple[Tensor, ...]:
    """Takes the arguments of `_forward_into`, except for `out`."""
    dropout_p = others[4]
    state = autograd.new_rng_state(q) if dropout_p else q.new_empty(2, dtype=torch.int64)
    out = torch.empty_like(q)
    lse = _forward_into(out, q, k, v, *others, rng_state=state if dropout_p else None, **keywords)
    if torch.version.hip:  # There the state is still two scalars.
        return out, lse, state[0].clone(), state[1].clone(), q.new_empty(0)
    return out, lse, state.view(torch.uint64), q.new_empty((), dtype=torch.uint64), q.new_empty(0)


def _backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    longest_q: int,
    longest_k: int,
    dropout_p: float,
    is_causal: bool,
    state: Tensor,
    offset: Tensor,
    **scores: Any,
) -> tuple[Tensor, ...]:
    given = _keywords(starts_q, starts_k, longest_q, longest_k, is_causal, **scores)
    if dropout_p:
        state = state.view(torch.int64) if state.ndim else torch.stack([state, offset])
        given |= {"dropout_p": dropout_p, "rng_state": state}
    gradients = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
    lenient.flash_backward(dout, q, k, v, out, lse, gradients, **given)
    return gradients


def _keywords(
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    longest_q: int,
    longest_k: int,
    is_causal: bool,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
) -> dict[str, Any]:
    left, right = (-1 if side is None else side for side in (window_size_left, window_size_right))
    keywords = {"scale": scale, **lenient.flash_scores(is_causal, (left, right), 0.0)}
    if starts_q is None:
        return keywords
    keywords |= {"cu_seqlens_q": starts_q, "max_seqlen_q": longest_q}
    return keywords | {"cu_seqlens_k": starts_k, "max_seqlen_k": longest_k}


def _heads_first_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    layout = None, None, q.shape[1], k.shape[1]
    out, lse, *rest = _forward(
        q, k, v, *layout, dropout_p, is_causal, return_debug_mask, scale=scale
    )
    return out.transpose(1, 2), lse, *layout, *rest


def _heads_first_backward(*arguments: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    ours = [x.transpose(1, 2) for x in arguments[:5]]  # dout, q, k, v and out.
    return tuple(x.transpose(1, 2) for x in _backward(*ours, *arguments[5:], scale=scale))


_KERNELS = {
    "_flash_attention_forward": _forward,
    "_flash_attention_forward_no_dropout_inplace": _forward_into,
    "_flash_attention_backward": _backward,
    "_scaled_dot_product_flash_attention": _heads_first_forward,
    "_scaled_dot_product_flash_attention_backward": _heads_first_backward,
}

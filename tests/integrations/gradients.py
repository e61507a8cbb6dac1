"""Attention in plain torch, and a comparison of gradients with it."""

import math

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from hipkiln.ops.attention import dropout


def textbook(q, k, v, scale=None, causal=False, window=(-1, -1), softcap=None, **more):
    """The result and the LSE of dense tensors, in their dtype. `kept` is dropout's factors."""
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bihd,bjhd->bhij", q, k) * (scale or q.shape[-1] ** -0.5)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    queries, keys = scores.shape[-2:]
    ahead = (torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]).to(q.device)
    if (bias := more.pop("bias", None)) is not None:
        scores = scores + bias
    if (slopes := more.pop("alibi_slopes", None)) is not None:
        scores = scores - slopes[:, None, None] * ahead.abs()
    left, right = (math.inf if side < 0 else side for side in window)
    scores = scores.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -math.inf)
    if (sinks := more.pop("sinks", None)) is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    is_blind = (scores == -math.inf).all(-1, keepdim=True)
    scores = scores.masked_fill(is_blind, 0)
    weights = scores.softmax(-1)[..., :keys] * ~is_blind * more.pop("kept", 1)
    assert not more
    lse = scores.logsumexp(-1).masked_fill(is_blind[..., 0], -math.inf)
    return torch.einsum("bhij,bjhd->bihd", weights.to(v.dtype), v), lse


def torchs_sdpa(*operands, **keywords):
    """torch's definition, with its roundings in the operands' dtype."""
    was_allowed = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            return scaled_dot_product_attention(*operands, **keywords)
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(was_allowed)


def one_by_one(q, k, v, starts_q, starts_k, kept=None, **keywords):
    """The result for packed tensors."""
    outs = []
    for i in range(len(starts_q) - 1):
        rows, keys = (slice(*starts[i : i + 2].tolist()) for starts in (starts_q, starts_k))
        if kept is not None:
            keywords["kept"] = kept[i, :, : rows.stop - rows.start, : keys.stop - keys.start]
        outs.append(textbook(q[None, rows], k[None, keys], v[None, keys], **keywords)[0][0])
    return torch.cat(outs)


def factors(shape, p, state):
    """What dropout multiplies each weight of `[batch, heads, sq, sk]` by."""
    *row, key = np.indices(shape)
    kept = dropout.kept(dropout.row_words(*state.tolist(), *row), key, dropout.threshold(p))
    return torch.from_numpy(kept / (1 - p)).float().to(state.device)


def results_and_gradients(function, inputs):
    """Each result gets a seeded random gradient."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    generator = torch.Generator().manual_seed(1)
    given = [torch.randn(x.shape, generator=generator).bfloat16().to(x) for x in results]
    torch.autograd.backward(results, given)
    return [*(x.detach() for x in results), *(x.grad for x in inputs)]


def assert_close_to(plain, inputs, found):
    """As flash-attn has it: at most twice the error of `plain` in 16 bits, against float64."""
    rough = results_and_gradients(plain, inputs)
    exact = results_and_gradients(plain, [x.double() for x in inputs])
    assert len(found) == len(exact)
    for place, (ours, theirs, right) in enumerate(zip(found, rough, exact, strict=True)):
        is_finite = right.isfinite()
        assert ours.shape == right.shape and torch.equal(ours.isfinite(), is_finite), place
        error, allowed = ((x - right)[is_finite].norm() for x in (ours, theirs))
        rounding = 2**-9 * right[is_finite].norm()
        assert error <= 2 * allowed + rounding, (place, error, allowed)


def assert_gradients(ours, plain, *inputs):
    assert_close_to(plain, inputs, results_and_gradients(ours, inputs))

"""The reference against PyTorch, and the tolerance against results that are known to be wrong."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hipkiln.arches import ARCHES
from hipkiln.ops.attention import reference, trial
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.tools.trial import arguments


def pytorch(q, k, v, scale, window, bias, slopes, sinks, softcap):
    """One sequence. Masks, bias and ALiBi are added to the scores; a sink is a key of value 0."""
    q, k, v = (torch.from_numpy(np.asarray(x, np.float64)).transpose(0, 1) for x in (q, k, v))
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    sq, sk = q.shape[1], k.shape[1]
    band = torch.ones(sq, sk).tril(sk - sq + window[1]).triu(sk - sq - window[0])
    distance = (torch.arange(sq)[:, None] + sk - sq - torch.arange(sk)).abs()
    dots = q @ k.mT * scale
    mask = torch.from_numpy(bias[:, :sq, :sk]) - torch.from_numpy(slopes)[:, None, None] * distance
    mask = (mask + (softcap * torch.tanh(dots / softcap) - dots if softcap else 0)) + band.log()
    mask = torch.cat([mask, torch.from_numpy(sinks)[:, None, None].expand(-1, sq, 1)], -1)
    k, v = (torch.nn.functional.pad(x, (0, 0, 0, 1)) for x in (k, v))
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)
    return out.transpose(0, 1).numpy(), torch.logsumexp(q @ k.mT * scale + mask, -1).numpy()


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 12)), min_size=1, max_size=3),
    st.sampled_from(["packed", "cache", "paged"]),
    st.fixed_dictionaries({name: st.booleans() for name in ("causal", "alibi", "sinks")}),
    st.sampled_from([None, (2, 1), (0, 0), (-1, 3)]),
    st.sampled_from([None, 1.5]),
    st.sampled_from([None, "fp32"]),
    st.sampled_from(["fp16", "fp8"]),
)
def test_the_reference_agrees_with_pytorch(lengths, layout, flags, window, softcap, bias, kv_dtype):
    sqs, sks = zip(*lengths, strict=True)
    problem = AttentionProblem(
        heads=4, kv_heads=2, head_dim=8, head_dim_v=16, seqlen_q=sqs, seqlen_k=sks, packed=True,
        kv_layout=layout, page_size=5 if layout == "paged" else None, window=window, scale=0.4,
        softcap=softcap, bias=bias, dtype="fp16", kv_dtype=kv_dtype, **flags,
    )  # fmt: skip
    a = arguments(problem, ARCHES["gfx950"])
    del a["out"], a["return_lse"], a["batch_invariant"]
    out, lse = reference.attention(**a)

    def wide(name, absent, shape):
        return np.broadcast_to(np.asarray(a.get(name, absent), np.float64), shape).copy()

    left, right = (99 if side < 0 else side for side in window or (-1, -1))
    for b, (sq, sk) in enumerate(lengths):
        rows = slice(*a["cu_seqlens_q"][b : b + 2])
        kv = []
        for name in "kv":
            cache = np.nan_to_num(a[name].astype(np.float64))
            if layout == "paged":
                keys = cache[a["block_table"][b] % len(cache)].reshape(-1, *cache.shape[2:])
            else:
                keys = cache[a["cu_seqlens_k"][b] :] if layout == "packed" else cache[b]
            kv.append(keys[:sk] * wide(f"{name}_descale", 1, (len(sqs), 2))[b, :, None])
        expected, expected_lse = pytorch(
            a["q"][rows], *kv, 0.4, (left, 0 if flags["causal"] else right),
            wide("bias", 0, (len(sqs), 4, max(sqs), max(sks)))[b],
            wide("alibi_slopes", 0, (len(sqs), 4))[b], wide("sinks", -np.inf, 4), softcap,
        )  # fmt: skip
        assert out[rows].shape == (sq, 4, 16)
        np.testing.assert_allclose(out[rows], expected, atol=1e-12)
        np.testing.assert_allclose(lse[:, rows], expected_lse, atol=1e-12)


def test_the_reference_agrees_with_pytorchs_own_causal_and_grouped_forms():
    q, k, v = (torch.randn(2, n, 11, 8, dtype=torch.float64) for n in (6, 2, 2))
    expected = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    )
    out, _ = reference.attention(*(x.transpose(1, 2).numpy() for x in (q, k, v)), causal=True)
    np.testing.assert_allclose(out, expected.transpose(1, 2).numpy(), atol=1e-12)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_the_judge_passes_the_right_result_and_fails_near_misses(dtype, sampled):
    given = arguments(
        AttentionProblem(dtype=dtype, heads=2, seqlen_q=200, lse=True), ARCHES["gfx942"]
    )
    q, k, v = (given[name] for name in "qkv")

    def passes(out, lse):
        result = out.astype(q.dtype), lse.astype(np.float32)
        return [each.passed for each in trial.judge(given, result, sampled)]

    out, lse = reference.attention(q, k, v)
    assert passes(out, lse) == [True, True]
    assert passes(*reference.attention(q, k[:, 1:], v[:, 1:])) == [False, False]
    assert passes(out * (1 + 8 * float(ml_dtypes.finfo(q.dtype).eps)), lse) == [False, True]
    out[0, -1, 1, 5] = np.nan
    assert passes(out, lse) == [False, True]


def test_only_an_arch_that_cuts_fp8_sums_is_allowed_their_error():
    problem = AttentionProblem(dtype="fp8", heads=2, seqlen_q=64, seqlen_k=300, lse=True)
    given = arguments(problem, ARCHES["sm_90"])
    inputs = {name: given[name] for name in ("q", "k", "v", "q_descale", "k_descale", "v_descale")}

    def passes(arch, out, lse):
        result = out.astype(ml_dtypes.bfloat16), lse.astype(np.float32)
        return [each.passed for each in trial.judge(given, result, arch=ARCHES[arch])]

    cut = reference.attention(**inputs, round_scores=lambda scores: scores * (1 - 2.0**-11))
    assert passes("sm_90", *cut) == [True, True]
    assert passes("gfx950", *cut) == [True, False]
    fewer_keys = inputs | {name: given[name][:, 1:] for name in "kv"}
    assert passes("sm_90", *reference.attention(**fewer_keys)) == [False, False]

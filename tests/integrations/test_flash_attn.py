import math
from importlib import import_module

import pytest

from hipkiln import InputError
from integrations.helpers import assert_right, framework, ints, normal, parameters_of, run_example

torch = framework("torch")
flash = import_module("hipkiln.flash_attn")

OPTIONS = (
    "dropout_p=0.0 softmax_scale=None causal=False window_size=(-1, -1) softcap=0.0 "
    "alibi_slopes=None deterministic=False return_attn_probs=False"
)
LENGTHS = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
# Those of flash-attn 2.8.
SIGNATURES = {
    "flash_attn_func": f"q k v {OPTIONS}",
    "flash_attn_kvpacked_func": f"q kv {OPTIONS}",
    "flash_attn_qkvpacked_func": f"qkv {OPTIONS}",
    "flash_attn_varlen_func": f"q k v {LENGTHS} {OPTIONS} block_table=None",
    "flash_attn_varlen_kvpacked_func": f"q kv {LENGTHS} {OPTIONS}",
    "flash_attn_varlen_qkvpacked_func": f"qkv cu_seqlens max_seqlen {OPTIONS}",
    "flash_attn_with_kvcache": "q k_cache v_cache k=None v=None rotary_cos=None rotary_sin=None "
    "cache_seqlens=None cache_batch_idx=None cache_leftpad=None block_table=None "
    "softmax_scale=None causal=False window_size=(-1, -1) softcap=0.0 rotary_interleaved=True "
    "alibi_slopes=None num_splits=0 return_softmax_lse=False",
    "install": "version=2 replace=False",
}


def test_signatures():
    assert {name: parameters_of(getattr(flash, name)) for name in flash.__all__} == SIGNATURES


def every_option(device):
    """In flash-attn's order, and as the reference's keywords."""
    slopes = torch.tensor([0.1, 0.3], device=device)
    keywords = {"scale": 0.2, "window": (7, 2), "softcap": 3.0, "alibi_slopes": slopes}
    return (0.0, 0.2, False, (7, 2), 3.0, slopes, True, True), keywords | {"return_lse": True}


def test_dense_forms(device):
    [qkv] = normal(device, (2, 20, 3, 2, 64))
    q, k, v = qkv.unbind(2)
    options, keywords = every_option(device)
    for out, lse, probabilities in (
        flash.flash_attn_func(q, k, v, *options),
        flash.flash_attn_kvpacked_func(q, qkv[:, :, 1:], *options),
        flash.flash_attn_qkvpacked_func(qkv, *options),
    ):
        assert_right((out, lse), q, k, v, **keywords)
        assert probabilities.shape == (0,)


def test_varlen_forms(device):
    [qkv] = normal(device, (30, 3, 2, 64))
    q, k, v = qkv.unbind(1)
    starts = ints(device, [0, 3, 3, 30])
    options, keywords = every_option(device)
    for out, lse, _ in (
        flash.flash_attn_varlen_func(q, k, v, starts, starts, 27, starts.diff().max(), *options),
        flash.flash_attn_varlen_kvpacked_func(q, qkv[:, 1:], starts, starts, 27, 27, *options),
        flash.flash_attn_varlen_qkvpacked_func(qkv, starts, 27, *options),
    ):
        assert_right((out, lse), q, k, v, cu_seqlens_q=starts, cu_seqlens_k=starts, **keywords)


def test_varlen_on_pages(device):
    q, k, v = normal(device, (5, 4, 64), (4, 16, 2, 64), (4, 16, 2, 64))
    starts_q, starts_k = ints(device, [0, 1, 5]), ints(device, [0, 20, 29])
    table = ints(device, [[3, 1], [0, 2]])
    out = flash.flash_attn_varlen_func(
        q, k, v, starts_q, starts_k, 4, 20, causal=True, block_table=table
    )
    layout = {"cu_seqlens_q": starts_q, "seqlens_k": ints(device, [20, 9]), "block_table": table}
    assert_right(out, q, k, v, causal=True, **layout)


def test_any_head_dim_and_last_stride(device):
    q, k, v = normal(device, (1, 3, 2, 59), (1, 9, 2, 59), (1, 9, 2, 59))
    assert_right(flash.flash_attn_func(q, k, v), q, k, v)
    q, k, v = (x[..., ::2] for x in normal(device, *[(1, 3, 2, 128)] * 3))
    assert_right(flash.flash_attn_func(q, k, v, softcap=-1, window_size=(-2, -2)), q, k, v)


def test_a_row_with_no_key_has_an_lse_of_plus_infinity(device):
    q, k, v = normal(device, (1, 5, 1, 64), (1, 2, 1, 64), (1, 2, 1, 64))
    out, lse, _ = flash.flash_attn_func(q, k, v, causal=True, return_attn_probs=True)
    assert not out[:, :3].any()
    assert lse[0, 0].isposinf().tolist() == [True, True, True, False, False]


def rotated(x, angles, interleaved):
    """Of `[seq, heads, dim]` by `[seq, pairs]`, as complex numbers."""
    pairs = torch.arange(angles.shape[1])
    real, imaginary = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    turned = torch.complex(x[..., real].float(), x[..., imaginary].float()) * angles[:, None]
    x = x.clone()
    x[..., real], x[..., imaginary] = turned.real.bfloat16(), turned.imag.bfloat16()
    return x


@pytest.mark.parametrize("leftpad", [None, [0, 5]])
@pytest.mark.parametrize("layout", ["rows", "cache_batch_idx", "block_table"])
@pytest.mark.parametrize(
    ("interleaved", "mask"),
    [(True, {"causal": True}), (False, {"window_size": (9, -1)}), (False, {}), (None, {})],
)
def test_kvcache(device, layout, leftpad, interleaved, mask):
    new, lengths, starts = 3, [29, 14], leftpad or [0, 0]
    q, k, v, old, angles = normal(
        "cpu", (2, new, 4, 64), (2, new, 2, 64), (2, new, 2, 64), (2, 2, 32, 2, 64), (32, 16)
    )
    cos, sin = angles.cos(), angles.sin()
    table = {
        "rows": [[0], [1]],
        "cache_batch_idx": [[2], [0]],
        "block_table": [[5, 0], [1, 3]],
    }[layout]
    page_size = 32 // len(table[0])

    def stored(sequences):
        """K and V are unbound from one pool. What is not in use is NaN."""
        pool = torch.full((6, 2, page_size, 2, 64), math.nan).bfloat16()
        for pages, start, kv in zip(table, starts, sequences, strict=True):
            for position, token in enumerate(kv.unbind(1), start):
                pool[pages[position // page_size], :, position % page_size] = token
        return pool

    before = [old[b, :, starts[b] : lengths[b]] for b in range(2)]
    pool = stored(before).to(device)
    keywords = {"cache_leftpad": leftpad and ints(device, leftpad), **mask}
    if layout != "rows":
        keywords[layout] = ints(device, table).squeeze(1)
    if interleaved is not None:
        keywords |= {"rotary_cos": cos.to(device), "rotary_sin": sin.to(device)}
    out, lse = flash.flash_attn_with_kvcache(
        q.to(device),
        *pool.unbind(1),
        k.to(device),
        v.to(device),
        cache_seqlens=ints(device, lengths),
        rotary_interleaved=bool(interleaved),
        return_softmax_lse=True,
        **keywords,
    )

    after = []
    reference = {"causal": "causal" in mask, "window": mask.get("window_size"), "return_lse": True}
    for b, length in enumerate(lengths):
        queries, keys = q[b], k[b]
        if interleaved is not None:
            turns = torch.complex(cos.float(), sin.float())[length : length + new]
            queries = rotated(queries, turns if mask else turns[:1], interleaved)
            keys = rotated(keys, turns, interleaved)
        after.append(torch.cat([before[b], torch.stack([keys, v[b]])], 1))
        assert_right((out[b, None], lse[b, None]), queries[None], *after[b][:, None], **reference)
    torch.testing.assert_close(pool.cpu(), stored(after), equal_nan=True, rtol=0, atol=0)


def test_kvcache_without_appending(device):
    q, k, v = normal(device, (2, 1, 4, 64), (2, 40, 2, 64), (2, 40, 2, 64))
    attend = flash.flash_attn_with_kvcache
    assert_right(attend(q, k, v, num_splits=2), q, k, v)
    assert_right(attend(q, k, v, cache_seqlens=17), q, k[:, :17], v[:, :17])
    assert_right(attend(q, k, v, cache_leftpad=ints(device, [6, 6])), q, k[:, 6:], v[:, 6:])


@pytest.mark.parametrize("num_splits", [-1, 1, 4, 128])
@pytest.mark.parametrize("queries", [16, 17])
def test_any_num_splits_goes_with_any_number_of_queries(device, queries, num_splits):
    q, k, v = normal(device, (1, queries, 2, 64), (1, 40, 1, 64), (1, 40, 1, 64))
    out = flash.flash_attn_with_kvcache(q, k, v, causal=True, num_splits=num_splits)
    assert_right(out, q, k, v, causal=True)


NEW, COS = torch.ones(2, 1, 2, 64).bfloat16(), torch.ones(4, 8).bfloat16()
APPEND = {"k": NEW, "v": NEW, "cache_seqlens": 5}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (APPEND | {"v": None}, "k needs v"),
        (APPEND | {"cache_seqlens": None}, "k needs cache_seqlens"),
        (APPEND | {"cache_seqlens": 8}, "position to append at is 8"),
        (APPEND | {"cache_seqlens": -1}, "position to append at is -1"),
        (APPEND | {"cache_seqlens": torch.ones(2)}, "cache_seqlens .* must be int32 or int64"),
        (APPEND | {"cache_seqlens": 2.5}, "cache_seqlens must be an int or a tensor, not float"),
        (APPEND | {"cache_seqlens": [2, 5]}, "cache_seqlens must be an int or a tensor, not list"),
        (APPEND | {"v": NEW.half()}, "v is torch.float16"),
        (APPEND | {"k": NEW[:1]}, r"k is .* must be torch.bfloat16 \[2, 1, 2, 64\]"),
        (APPEND | {"k": NEW.clone().requires_grad_()}, "k requires grad"),
        (APPEND | {"cache_batch_idx": ints("cpu", [0, -1])}, "cache_batch_idx is -1"),
        (APPEND | {"rotary_cos": COS}, "rotary_cos needs rotary_sin"),
        (APPEND | {"rotary_cos": COS, "rotary_sin": COS}, "position in rotary_cos is 5"),
        (APPEND | {"rotary_cos": COS, "rotary_sin": COS[:, :4]}, "both must be"),
        ({"rotary_cos": COS, "rotary_sin": COS}, "rotary_cos needs k"),
        ({"cache_leftpad": ints("cpu", [0, -1])}, "cache_leftpad is -1"),
        ({"cache_leftpad": ints("cpu", [0, 2]), "cache_seqlens": 9}, "cache_seqlens is 9"),
        (APPEND | {"block_table": ints("cpu", [[0], [2]])}, "page to append to is 2"),
        ({"cache_batch_idx": ints("cpu", [0, 1]), "block_table": NEW}, "cannot both be given"),
    ],
)
def test_a_bad_kvcache_call_leaves_the_cache_alone(emulator, keywords, message):
    cache = torch.zeros(2, 2, 8, 2, 64).bfloat16()
    with pytest.raises(InputError, match=message):
        flash.flash_attn_with_kvcache(NEW, *cache, **keywords)
    assert not cache.any()


def test_a_refusal_is_a_runtime_error_as_flash_attn_s_are(emulator):
    for k in (NEW.half(), NEW[..., :32], NEW[:, :, :, None]):
        with pytest.raises(RuntimeError) as caught:
            flash.flash_attn_func(NEW, k, k)
        assert isinstance(caught.value, InputError) and isinstance(caught.value, ValueError)


def test_int64_lengths_and_rows(emulator):
    q, cache = normal(emulator, (2, 1, 2, 64), (3, 8, 2, 64))
    given = {"cache_seqlens": torch.tensor([3, 8]), "cache_batch_idx": torch.tensor([2, 0])}
    out = flash.flash_attn_with_kvcache(q, cache, cache, **given)
    assert_right(out, q, cache[[2, 0]], cache[[2, 0]], seqlens_k=ints(emulator, [3, 8]))


def test_refusals(emulator):
    with pytest.raises(InputError, match="dropout_p"):
        flash.flash_attn_func(NEW, NEW, NEW, 1.5)
    with pytest.raises(InputError, match="k must be a torch tensor, not ndarray"):
        flash.flash_attn_func(NEW, NEW.float().numpy(), NEW)
    with pytest.raises(InputError, match=r"qkv is .* must be \[\.\.\., 3, heads, dim\]"):
        flash.flash_attn_qkvpacked_func(NEW[:, :, None])


def test_a_decode_step_compiles_whole(device):
    q, k, v, cache, cos = normal(device, *[(2, 1, 2, 64)] * 3, (2, 3, 16, 2, 64), (16, 8))
    keywords = {
        "cache_seqlens": ints(device, [4, 9]),
        "cache_batch_idx": ints(device, [2, 0]),
        "cache_leftpad": ints(device, [1, 0]),
    }
    compiled = torch.compile(flash.flash_attn_with_kvcache, fullgraph=True, backend="aot_eager")
    other = cache.clone()
    expected = flash.flash_attn_with_kvcache(q, *cache, k, v, cos, cos, **keywords)
    out = compiled(q, other[0], other[1], k, v, cos, cos, **keywords)
    assert torch.equal(out, expected) and torch.equal(other, cache)


@pytest.mark.gpu
def test_a_captured_decode_step_replays_at_other_lengths(gpu):
    q, k, v, cache = normal(gpu, *[(2, 1, 2, 64)] * 3, (2, 2, 600, 2, 64))
    lengths = ints(gpu, [4, 9])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = flash.flash_attn_with_kvcache(q, *cache, k, v, cache_seqlens=lengths)
    for now in ([599, 0], [30, 301]):
        lengths.copy_(ints(gpu, now))
        graph.replay()
        assert all(torch.equal(cache[0, b, now[b]], k[b, 0]) for b in range(2))
        assert_right(out, q, *cache, seqlens_k=lengths + 1)


def test_the_example(device, capsys):
    run_example("flash_attn_decode", device)
    assert "the decode step equals" in capsys.readouterr().out

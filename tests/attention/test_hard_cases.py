"""Kinds of input that have broken other attention libraries."""

import mmap

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from attention.helpers import checked, faults
from hipkiln.errors import UnsupportedError
from hipkiln.ops.arrays import numpy_dtype
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.trial import judge
from hipkiln.ops.problem import Numbers
from hipkiln.tools.trial import arguments
from support.devices import GPU, arch_of, library_on
from support.planning import default_instances

# Between them: both wave sizes, both ways to transpose V, and replicated operands.
ARCHES = ["gfx942", "gfx950", "gfx1151", GPU]
PREFILL_AND_DECODE = pytest.mark.parametrize("queries", [70, 3])


@pytest.fixture(params=ARCHES)
def lib(request):
    return library_on(request.param)


def inputs(lib, **fields):
    """Outputs, padding and unused cache are NaN. The emulator refuses a read of fresh workspace."""
    problem = AttentionProblem(**{"heads": 2, "head_dim": 64, "lse": True} | fields)
    return arguments(problem, arch_of(lib))


def kernels(lib, given):
    return [launch.kernel for launch in lib.plan_attention(**given).launches]


def test_no_keys(lib):
    out, lse = checked(lib, inputs(lib, dtype="fp16", seqlen_q=(1, 2, 1, 2), seqlen_k=(0, 2, 0, 2)))
    assert (out[[0, 3]] == 0).all() and (lse[:, [0, 3]] == -np.inf).all()


@PREFILL_AND_DECODE
def test_an_empty_k(lib, queries):
    out, lse = checked(lib, inputs(lib, batch=2, seqlen_q=queries, seqlen_k=0))
    assert (out == 0).all() and (lse == -np.inf).all()
    given = inputs(lib, seqlen_q=queries, seqlen_k=0, sinks=True)
    assert (checked(lib, given)[1] == given["sinks"][:, None]).all()


@pytest.mark.parametrize(("queries", "keys"), [(5, 2), (300, 1)])
def test_more_queries_than_keys(lib, queries, keys):
    out, lse = checked(lib, inputs(lib, seqlen_q=queries, seqlen_k=keys, causal=True))
    assert (out[0, : queries - keys] == 0).all() and (lse[..., : queries - keys] == -np.inf).all()


def test_empty_splits(lib):
    given = inputs(lib, seqlen_q=1, seqlen_k=1, num_splits=8)
    assert kernels(lib, given)[-1].endswith("_merge")
    checked(lib, given)


@PREFILL_AND_DECODE
@pytest.mark.parametrize("boost", [0.6, 0.75, 40])
def test_a_late_score_far_above_the_others_in_one_row(lib, queries, boost):
    """The smaller boosts land on either side of the lazy rescale's threshold."""
    given = inputs(lib, seqlen_q=queries, seqlen_k=400)
    given["k"][0, 380] = boost * 1.5 * given["q"][0, 1].astype(np.float32)
    checked(lib, given)


@PREFILL_AND_DECODE
@pytest.mark.parametrize("value", [133120, -133120, 2.0**58])
def test_finite_scores_of_any_size(lib, queries, value):
    given = inputs(lib, seqlen_q=queries, seqlen_k=300, causal=True)
    given["q"][...], given["k"][...] = abs(value), value
    checked(lib, given)


@PREFILL_AND_DECODE
def test_a_bias_of_the_lowest_float_or_of_minus_infinity(lib, queries):
    given = inputs(lib, seqlen_q=queries, seqlen_k=300, bias="fp32")
    given["bias"][..., 0, :] = np.finfo(np.float32).min
    given["bias"][..., 1, :] = -np.inf
    given["bias"][..., 2, :200] = -np.inf
    out, _ = checked(lib, given)
    assert (out[0, 1] == 0).all()


@pytest.mark.parametrize("shape", [(), (90,), (70, 1), (2, 1, 1), (2, 1, 70, 90)])
def test_a_bias_broadcasts(lib, shape):
    bias = np.random.default_rng(0).standard_normal(shape).astype(np.float16)
    checked(lib, inputs(lib, batch=2, seqlen_q=70, seqlen_k=90) | {"bias": np.asarray(bias)})


@PREFILL_AND_DECODE
@pytest.mark.parametrize("softcap", [50.0, 1e6])
def test_softcap_on_scores_far_from_it(lib, queries, softcap):
    given = inputs(lib, seqlen_q=queries, seqlen_k=90, softcap=softcap)
    if softcap == 50:
        given["q"][...] = 25
        given["k"][0, ::3], given["k"][0, 1::3] = 25, -50  # Scores of 5000 and -10000.
    checked(lib, given)


@PREFILL_AND_DECODE
@pytest.mark.parametrize("scale", [0.0, -0.3, 1e-35])
def test_odd_scales_under_a_mask(lib, queries, scale):
    checked(lib, inputs(lib, seqlen_q=queries, seqlen_k=200, scale=scale, causal=True))


@PREFILL_AND_DECODE
@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1201", "gfx1250", GPU])
def test_fp8_weights_do_not_saturate(arch, queries):
    lib = library_on(arch)
    q, k = np.zeros((1, queries, 1, 64)), np.zeros((1, 300, 1, 64))
    q[..., 0], k[0, 290, 0, 0] = 1, 2.5
    q, k, v = (x.astype(numpy_dtype("fp8", arch_of(lib))) for x in (q, k, np.ones_like(k)))
    out = lib.attention(q, k, v, scale=1.0)
    assert out.dtype == bfloat16 and (out == 1).all()


@pytest.mark.parametrize("arch", ["gfx942", GPU])
@pytest.mark.parametrize("descale", [0.0, -0.5])
def test_descales_that_only_the_device_can_see(arch, descale):
    lib = library_on(arch)
    given = inputs(lib, seqlen_q=70, seqlen_k=200, kv_dtype="fp8", causal=True)
    checked(lib, given | {"k_descale": np.broadcast_to(np.float32(descale), (1, 2))})


def test_the_wrong_fp8_encoding_is_refused_with_the_conversion():
    x = np.zeros((1, 4, 1, 64), float8_e4m3fn)
    with pytest.raises(UnsupportedError, match=r"gfx942 is float8_e4m3fnuz. To convert it"):
        library_on("gfx942").attention(x, x, x)


@PREFILL_AND_DECODE
@pytest.mark.parametrize("window", [None, (20, 0)])
@pytest.mark.parametrize("layout", ["paged", "cache", "packed"])
def test_memory_that_is_not_in_use(lib, queries, layout, window):
    """With a window, that includes the early keys and their block table entries."""
    given = inputs(
        lib, batch=2, seqlen_q=queries, seqlen_k=(90, 250), kv_layout=layout, window=window
    )
    assert np.isnan(given["v"].astype(np.float32)).any()
    assert np.isfinite(checked(lib, given)[0].astype(np.float32)).all()


@PREFILL_AND_DECODE
@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1151"])
def test_far_addresses(arch, queries):
    lib, page = library_on(arch), (16, 2, 64)
    pool = np.frombuffer(mmap.mmap(-1, 9 << 29), bfloat16).reshape(-1, 2, *page)
    given = inputs(lib, seqlen_q=queries, seqlen_k=48, page_size=16)
    far = np.array([[len(pool) - 1, 5, len(pool) * 2 // 3]], np.int32)
    pool[far, 0], pool[far, 1] = (given[name][given["block_table"]] for name in "kv")
    checked(lib, given | {"k": pool[:, 0], "v": pool[:, 1], "block_table": far})
    # The same distances between the tokens of a dense tensor.
    spread = pool[:: len(pool) // 47][:48, :, 0].swapaxes(0, 1)
    dense = inputs(lib, seqlen_q=queries, seqlen_k=48)
    spread[0], spread[1] = dense["k"][0], dense["v"][0]
    checked(lib, dense | {"k": spread[:1], "v": spread[1:]})


@pytest.mark.gpu
@PREFILL_AND_DECODE
def test_far_addresses_on_the_gpu(queries):
    import torch

    lib = library_on(None)
    given = inputs(lib, dtype="fp16", seqlen_q=queries, seqlen_k=48, page_size=16, lse=False)
    pool = torch.empty((9 << 29) // 8192, 2, 16, 2, 64, dtype=torch.float16, device="cuda")
    far = torch.tensor([[len(pool) - 1, 5, len(pool) * 2 // 3]], dtype=torch.int32, device="cuda")
    for i, name in enumerate("kv"):
        pool[far, i] = torch.from_numpy(given[name][given["block_table"]]).cuda()
    out = lib.attention(**given | {"k": pool[:, 0], "v": pool[:, 1], "block_table": far})
    assert faults(judge(given, out)) == []


@PREFILL_AND_DECODE
def test_nothing_past_the_last_block_table_entry_is_read(lib, queries):
    """The emulator refuses such a read, of the table as of any tensor."""
    given = inputs(lib, seqlen_q=queries, seqlen_k=128, page_size=16)
    assert given["block_table"].shape == (1, 8)
    checked(lib, given)


@PREFILL_AND_DECODE
def test_views(lib, queries):
    given = inputs(lib, batch=2, seqlen_q=queries)
    q, k, v = (given[name] for name in "qkv")

    def heads_first(x):
        return x.swapaxes(1, 2).copy().swapaxes(1, 2)

    checked(lib, given | {"q": heads_first(q), "k": heads_first(k)})
    fused = np.concatenate([q, k, v, given["out"]], axis=2)
    checked(lib, given | dict(zip(("q", "k", "v", "out"), np.split(fused, 4, axis=2), strict=True)))
    checked(lib, given | {"q": q[::-1, ::-1], "k": k[:, ::-1, ::-1]})
    k, v = np.broadcast_to(k[:1, :, :1], k.shape), np.broadcast_to(v[:, :1], v.shape)
    checked(lib, given | {"k": k, "v": v})


def test_latent_attention_decodes_with_v_as_a_view_of_k(lib):
    given = inputs(
        lib, heads=20, kv_heads=1, seqlen_q=(1, 2), seqlen_k=(300, 45), head_dim=576,
        head_dim_v=512, page_size=64,
    )  # fmt: skip
    given["v"] = given["k"][..., :512]
    assert kernels(lib, given)[1].endswith("_merge")
    checked(lib, given)


@pytest.mark.parametrize("heads", [1, 3])
def test_packed_prefill_serves_a_sequence_that_is_longer_than_its_bound(lib, heads, monkeypatch):
    """On a GPU nothing checks the bound, and 0.1.0 wrote every row in spite of it."""
    given = inputs(lib, heads=heads, kv_heads=1, seqlen_q=(150, 1, 20), seqlen_k=(700, 5, 20))
    given |= {"max_seqlen_q": 20}
    monkeypatch.setattr("hipkiln.ops.attention.sequences.check_sequences", lambda *_: None)
    assert kernels(lib, given)[-1].endswith("_merge")
    checked(lib, given)


@PREFILL_AND_DECODE
def test_a_view_that_starts_one_element_in(lib, queries):
    given = inputs(lib, seqlen_q=queries, head_dim=72, views="unaligned")
    assert given["k"].ctypes.data % 16 == 2 and "narrow" in kernels(lib, given)[0]
    checked(lib, given)


@pytest.mark.parametrize("queries", [20, 1, 16])
@pytest.mark.parametrize("group", [5, 71])
def test_head_ratios(lib, queries, group):
    checked(
        lib, inputs(lib, heads=2 * group, kv_heads=2, seqlen_q=queries, seqlen_k=30, causal=True)
    )


@pytest.mark.parametrize("page_size", [1, 16, 32, 48, 1056])
def test_page_sizes_in_a_mixed_batch(lib, page_size):
    lengths = {"seqlen_q": (1, 40, 16, 0, 17), "seqlen_k": (1100, 1060, 49, 5, 17)}
    given = inputs(lib, kv_heads=1, page_size=page_size, causal=True, **lengths)
    checked(lib, given)
    apart = given | {"num_splits": 2}  # Then the short sequences have a launch of their own.
    assert len({kernel.removesuffix("_merge") for kernel in kernels(lib, apart)}) == 2
    given["out"][:] = np.nan
    checked(lib, apart)


@pytest.mark.parametrize("shape", [{"seqlen_q": 3}, {"seqlen_q": 300}, {"seqlen_q": (3, 70)}])
@pytest.mark.parametrize("feature", [{"softcap": 1.0}, {"sinks": True}, {"alibi": True}])
def test_no_argument_is_dropped(lib, shape, feature):
    given = inputs(lib, seqlen_k=300, **shape, **feature)
    checked(lib, given)
    without = {k: v for k, v in given.items() if k not in ("softcap", "sinks", "alibi_slopes")}
    assert faults(judge(given, lib.attention(**without)))


@pytest.mark.parametrize("feature", [{"softcap": 1.0}, {"sinks": True}, {"alibi": True}])
@pytest.mark.parametrize("arch", ["gfx950", GPU])
def test_each_pipeline_applies_an_argument_or_turns_the_call_down(arch, feature):
    lib = library_on(arch)
    smallest = {
        (each.axes["pipeline"], each.axes["scores"]): each
        for each in sorted(default_instances(lib.device.arch), key=lambda i: -i.lds_bytes)
        if each.axes.get("kv_dtype") == "bf16" and each.axes["loads"] == "wide"
        if not each.is_invariant
    }
    assert {"baseline", "split_kv"} < {pipeline for pipeline, _ in smallest}
    for (_, scores), instance in smallest.items():
        given = inputs(lib, seqlen_q=3, seqlen_k=70, instance=instance.name, **feature)
        if scores != "plain" or "sinks" in feature:
            checked(lib, given)
        else:
            with pytest.raises(UnsupportedError, match="needs `scores: general`"):
                lib.attention(**given)


def test_packed_decode(lib):
    ones = inputs(lib, batch=64, seqlen_q=1, seqlen_k=20, packed=True)
    assert ["split_kv" in kernel for kernel in kernels(lib, ones)] == [True]
    checked(lib, ones)
    long = inputs(lib, kv_heads=1, seqlen_q=(2, 4, 1), seqlen_k=32768)
    first, merge = kernels(lib, long)
    assert "split_kv" in first and merge == f"{first}_merge"
    checked(lib, long)


@pytest.mark.parametrize("arch", ["gfx950", GPU])
def test_65536_sequences(arch):
    q, k, v = np.random.default_rng(0).standard_normal((3, 65536, 1, 1, 8)).astype(np.float16)
    assert (library_on(arch).attention(q, k, v) == v).all()


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["dense", "paged"])
def test_a_last_round_of_few_tiles_is_split(layout):
    lib = library_on(None)
    tiles = lib.device.compute_units // 4 + 1
    given = inputs(
        lib, heads=4, head_dim=128, seqlen_q=128 * tiles - 9, seqlen_k=2000, kv_layout=layout
    )
    assert len(kernels(lib, given)) == (3 if arch_of(lib).has_warpgroup_multiply else 1)
    checked(lib, given)


def test_a_plan_follows_lengths_that_change_under_it(lib):
    given = inputs(lib, seqlen_q=(40, 1, 1), seqlen_k=300, kv_layout="paged", causal=True)
    plan = lib.plan_attention(**given)
    for name in ("cu_seqlens_q", "seqlens_k"):
        given[name].flags.writeable = True
    for boundaries, lengths in ([(0, 40, 41, 42), 300], [(0, 2, 20, 30), (2, 290, 0)]):
        given["cu_seqlens_q"][:], given["seqlens_k"][:] = boundaries, lengths
        given["out"][:] = np.nan
        assert faults(judge(given, plan.run())) == []


@PREFILL_AND_DECODE
def test_bf16_results_are_rounded_to_nearest(lib, queries):
    """Equal weights on 1, 1 + u, 1 + u and 1 + u average to 1 + 3u/4, which truncates to 1."""
    v = np.full((1, 4, 1, 64), 1 + 2.0**-7, bfloat16)
    v[0, 0] = 1
    out = lib.attention(np.zeros((1, queries, 1, 64), bfloat16), np.zeros_like(v), v)
    assert (out == 1 + 2.0**-7).all()


@PREFILL_AND_DECODE
def test_bf16_weights_are_rounded_to_nearest(lib, queries):
    """Truncated weights would lose 0.3% on average, and no longer add up to their fp32 sum."""
    given = inputs(lib, seqlen_q=queries, seqlen_k=2000, lse=False, scale=0.03)
    given["v"][...] = 1
    assert (lib.attention(**given) == 1).all()


@PREFILL_AND_DECODE
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", GPU])
@pytest.mark.parametrize("lead", [11, 15])
def test_weights_that_are_denormal_in_fp16_still_count(arch, lead, queries):
    """gfx90a's matrix instructions take them for zeros."""
    lib, keys = library_on(arch), 4096
    given = inputs(lib, dtype="fp16", heads=1, seqlen_q=queries, seqlen_k=keys, scale=1.0)
    given["q"][...], given["k"][...], given["v"][...] = 1, 0, 1
    given["k"][0, 0, 0, 0], given["v"][0, 0] = lead, 0
    out, _ = checked(lib, given | ({"num_splits": 1} if queries < 16 else {}))
    # At a lead of 15 a weight is five of fp16's smallest steps, so it may be a tenth off.
    np.testing.assert_allclose(out, 1 / (1 + np.exp(lead) / (keys - 1)), rtol=0.1)


@PREFILL_AND_DECODE
@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
def test_sinks_of_16_bits_and_lengths_of_64_are_read_in_place(lib, queries, dtype):
    lengths = {"seqlen_q": Numbers([queries, 2]), "seqlen_k": Numbers([90, 40])}
    given = inputs(lib, **lengths, packed=True, sinks=True)
    given["seqlens_k"] = np.array([90, 40], np.int32)
    names = ("cu_seqlens_q", "cu_seqlens_k", "seqlens_k")
    stored = {name: given[name].astype(np.int64) for name in names}
    stored["sinks"] = given["sinks"].astype(dtype)
    plan = lib.plan_attention(**given | stored | {"num_splits": 0})
    for _ in range(2):
        given["sinks"] = stored["sinks"].astype(np.float32)
        ours = [each.tobytes() for each in plan.run()]
        assert ours == [each.tobytes() for each in checked(lib, given)]
        stored["seqlens_k"][0] = given["seqlens_k"][0] = 75
        stored["sinks"][1] = 3


@pytest.mark.parametrize("shape", [(0, 2, 5, 7), (1, 1, 5, 7), (7,)])
def test_a_batch_of_none_with_a_bias(lib, shape):
    q, k = np.empty((0, 5, 2, 64), bfloat16), np.empty((0, 7, 2, 64), bfloat16)
    out, lse = lib.attention(q, k, k, bias=np.zeros(shape, np.float32), return_lse=True)
    assert (out.shape, lse.shape) == (q.shape, (0, 2, 5))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "keyword",
    [
        {"sinks": True},
        {"out_scale": 0.01},
        {"dropout_p": 0.3},
        {"alibi": True},
        {"softcap": 30.0},
        {"bias": "bf16"},
        {"window": (1000, -1)},
        {"key_spans": "random"},
        {"mask": "blocks:128"},
    ],
    ids=lambda keyword: next(iter(keyword)),
)
def test_a_few_more_tiles_than_the_gpu_has_cus(keyword):
    """The last queries may then get a launch of their own, which must not change their results."""
    lib = library_on(None)
    queries = 128 * (lib.device.compute_units // 2 + 1)
    checked(lib, inputs(lib, seqlen_q=queries, seqlen_k=2048, head_dim=128, **keyword))

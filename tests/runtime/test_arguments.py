"""Every keyword reaches the dispatcher, and what C cannot see is refused before it does."""

import ml_dtypes
import numpy as np
import pytest

from hipkiln import InputError
from hipkiln.runtime.keywords import AttentionKeywords
from runtime.helpers import last_problem, qkv, with_namespace

FP16, BF16, FP32, INT32 = 1, 2, 3, 4
ABSENT = {"data": 0, "dtype": 0, "rank": 0, "shape": [0] * 4, "stride": [0] * 4}


def described(array, dtype):
    pad = [0] * (4 - array.ndim)
    return {
        "data": array.ctypes.data,
        "dtype": dtype,
        "rank": array.ndim,
        "shape": [*array.shape, *pad],
        "stride": [*(step // array.itemsize for step in array.strides), *pad],
    }


def test_every_keyword_reaches_its_field_and_none_lingers(permissive):
    q, k, v = qkv()
    floats = {name: np.ones((2, 6), np.float32)[::-1, ::2] for name in ("bias", "alibi_slopes")}
    floats |= {"sinks": np.ones(2, np.float32), "v_descale": np.array(2, np.float32)}
    names = ("cu_seqlens_q", "cu_seqlens_k", "seqlens_k", "block_table", "rng_state")
    names += ("key_spans", "mask", "key_indices")
    integers = {name: np.zeros(3, np.int32) for name in names}
    plain = {"causal": True, "softcap": 30, "max_seqlen_q": 7, "max_seqlen_k": 2**40}
    plain |= {"num_splits": np.int64(3), "scale": np.float32(0.25), "batch_invariant": True}
    plain |= {"dropout_p": 0.5}
    out, workspace = np.empty_like(q), np.empty((10, 10), np.float32)
    keywords = {**floats, **integers, **plain, "out": out, "workspace": workspace}
    keywords |= {"window": (2**35, -1), "q_descale": 0.5, "k_descale": 4, "instance": "né %s"}
    keywords |= {"stream": 0, "return_lse": True, "out_scale": 8}
    assert {*keywords, "variant", "variant_args"} == AttentionKeywords.__annotations__.keys()

    plan = permissive.plan_attention(q, k, v, **keywords)
    seen = last_problem(permissive)
    expected = {name: described(array, FP32) for name, array in floats.items()}
    expected |= {name: described(array, INT32) for name, array in integers.items()}
    expected |= {n: described(a, FP16) for n, a in {"q": q, "k": k, "v": v, "out": out}.items()}
    expected |= plain | {"lse": described(plan.lse, FP32), "size": seen["size"], "has_scale": 1}
    expected |= {"has_window": 1, "window_left": 2**35, "window_right": -1}
    expected |= {"has_q_descale_value": 1, "q_descale_value": 0.5, "q_descale": ABSENT}
    expected |= {"has_k_descale_value": 1, "k_descale_value": 4, "k_descale": ABSENT}
    expected |= {"has_v_descale_value": 0, "v_descale_value": 0, "instance": "né %s".encode()}
    expected |= {"has_out_scale_value": 1, "out_scale_value": 8, "out_scale": ABSENT}
    expected |= {"workspace": {"data": workspace.ctypes.data, "bytes": 400}}
    assert {
        name: value for name, value in seen.items() if not name.startswith("variant")
    } == expected

    permissive.plan_attention(q, k, v, **dict.fromkeys(keywords))
    unset = (0, None, b"", ABSENT, [ABSENT] * 4, [0] * 8, {"data": 0, "bytes": 0})
    given = {name for name, value in last_problem(permissive).items() if value not in unset}
    assert given == {"size", "q", "k", "v", "out"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dropout_p": "0.1"}, "dropout_p must be a number"),
        ({"casual": True}, "no keyword 'casual'; did you mean causal"),
        ({"casual": None}, "no keyword 'casual'"),
        ({"causal": "no"}, "causal must be True or False"),
        ({"return_lse": 2}, "return_lse must be True or False"),
        ({"scale": "0.1"}, "scale must be a number"),
        ({"scale": True}, "scale must be a number"),
        ({"scale": np.ones(1)}, "scale must be a number"),
        ({"scale": 1e39}, "scale is out of fp32's range"),
        ({"scale": 10**400}, "scale is out of fp32's range"),
        ({"softcap": 1e-60}, "softcap is out of fp32's range"),
        ({"k_descale": "1"}, "k_descale must be a number or a tensor"),
        ({"window": 5}, "window must be a pair"),
        ({"window": (1, 2, 3)}, "window must be a pair"),
        ({"window": (1.5, 0)}, "window's left must be an int"),
        ({"window": (0, 2**64 - 1)}, "window_right is out of range"),
        ({"max_seqlen_q": 2**64 + 5}, "max_seqlen_q is out of range"),
        ({"max_seqlen_k": 9.0}, "max_seqlen_k must be an int"),
        ({"num_splits": -1}, "num_splits must be at least 1"),
        ({"num_splits": 2**32 + 1}, "num_splits is out of range"),
        ({"instance": 3}, "instance must be a str"),
        ({"instance": "a\0b"}, "instance must be a name"),
        ({"stream": "main"}, "stream must be a stream"),
        ({"stream": -1}, "stream is out of range"),
        ({"stream": 4096}, "stream cannot be used on the emulator"),
        ({"sinks": [0.0, 1.0]}, "sinks must be a NumPy array.* not list"),
        ({"sinks": np.zeros(2)}, "sinks has dtype float64"),
        ({"sinks": np.zeros(2, ">f4")}, "sinks has dtype >f4"),
        ({"sinks": np.zeros(2, np.uint8)}, "sinks has dtype uint8"),
        ({"sinks": np.zeros(2, "f4,u1")["f0"]}, "sinks has strides of .* not whole elements"),
        ({"sinks": np.ma.zeros(2, np.float32)}, "sinks is a masked array"),
        ({"bias": np.zeros((1,) * 5, np.float32)}, "bias has rank 5"),
        ({"out": np.broadcast_to(np.float16(0), (2, 5, 2, 64))}, "out is read-only"),
        ({"workspace": np.frombuffer(bytes(8), np.uint8)}, "workspace is read-only"),
        ({"workspace": np.empty(800, np.uint8)[::2]}, "workspace must be contiguous"),
        ({"workspace": np.empty(199, np.uint8), "num_splits": 2}, "too small.* needs 200 bytes"),
        ({"workspace": np.empty(0, np.uint8), "num_splits": 2}, "too small.* needs 200 bytes"),
    ],
)
def test_refusals(permissive, keywords, message):
    with pytest.raises(InputError, match=message):
        permissive.attention(*qkv(), **keywords)


def test_a_default_workspace_belongs_to_its_plan(permissive):
    plans, workspaces = [], []
    for _ in range(2):
        plans.append(permissive.plan_attention(*qkv(), num_splits=3))
        workspaces.append(last_problem(permissive)["workspace"])
    assert [plan.workspace_bytes for plan in plans] == [300, 300]
    assert all(w["bytes"] == 300 and w["data"] % 16 == 0 for w in workspaces)
    assert abs(workspaces[0]["data"] - workspaces[1]["data"]) >= 300


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (np.float16, np.float16),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        (ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16),
        (ml_dtypes.float8_e4m3fnuz, ml_dtypes.bfloat16),
    ],
)
def test_default_results(permissive, dtype, result):
    q, v = np.zeros((2, 5, 3, 192), dtype), np.zeros((2, 5, 3, 128), dtype)
    out, lse = permissive.attention(q, q, v, return_lse=True)
    assert (out.shape, out.dtype) == ((2, 5, 3, 128), result)
    assert (lse.shape, lse.dtype) == ((2, 3, 5), np.float32)


@pytest.mark.parametrize("kind", [np.asarray, with_namespace(np.from_dlpack)])
def test_a_result_too_large_to_hold_is_refused(lib, kind):
    q = np.broadcast_to(np.zeros(64, np.float16), (2**20, 2**20, 2**10, 64))
    with pytest.raises(InputError, match=r"out would have shape .* too large"):
        lib.attention(kind(q), q, q)


def test_packed_results_show_no_stale_memory(permissive):
    q, starts = np.ones((7, 1, 64), np.float16), np.array([0, 2], np.int32)
    np.ones_like(q), np.ones((1, 7), np.float32)  # Freed at once, for the results to reuse.
    out, lse = permissive.attention(
        q, q, q, cu_seqlens_q=starts, cu_seqlens_k=starts, return_lse=True
    )
    assert (out.shape, lse.shape) == ((7, 1, 64), (1, 7))
    assert not out.any() and not lse.any()


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("position", range(3))
def test_wrong_ranks_reach_the_dispatcher(lib, position, rank):
    tensors = qkv()
    tensors[position] = np.zeros((64,) * rank, np.float16)
    with pytest.raises(InputError, match=rf"\b{'qkv'[position]}\b"):
        lib.attention(*tensors, return_lse=True)


def test_an_overlapping_out_is_refused_and_left_alone(lib):
    q, k, v = qkv()
    with pytest.raises(InputError, match="overlap"):
        lib.attention(q, k, v, out=q)
    assert (q == qkv()[0]).all()

"""Both passes through the library, on the cases that a random draw would miss."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fnuz

import hipkiln
from attention.helpers import faults
from backward.helpers import mask_of
from hipkiln.ops.attention_backward.trial import judge
from hipkiln.runtime.library import target_of
from support.devices import GPU, library_on

DEVICES = ["gfx942", GPU]
STATE = np.array([7, 12])


def tensors(sq, sk, heads=2, kv_heads=1, batch=1, dtype=bfloat16):
    random = np.random.default_rng(0)
    shapes = [(sq, heads), (sk, kv_heads), (sk, kv_heads), (sq, heads)]
    return [random.standard_normal((batch, *shape, 64)).astype(dtype) for shape in shapes]


def checked(lib, q, k, v, dout, backward=(), **keywords):
    """Both passes get the keywords, and only the second those in `backward`."""
    out, lse = lib.attention(q, k, v, return_lse=True, **keywords)
    given = {"dout": dout, "q": q, "k": k, "v": v, "out": out, "lse": lse}
    given |= keywords | dict(backward)
    result = lib.attention_backward(**given)
    assert faults(judge(given, result)) == []
    return result


@pytest.mark.parametrize("arch", DEVICES)
def test_a_key_that_a_softcap_saturates_passes_the_check(arch):
    q, k, v, dout = tensors(1, 3, heads=1)
    k[:, 2] = 5 * q[:, 0]
    assert abs(checked(library_on(arch), q, k, v, dout, softcap=2.0).dk[:, 2]).max() < 1e-5


@pytest.mark.parametrize("arch", DEVICES)
def test_rows_that_see_no_key_give_zeros(arch):
    q, k, v, dout = tensors(70, 20)
    bias = np.zeros((70, 20), np.float32)
    bias[60] = -np.inf
    dlse = np.ones((1, 2, 70), np.float32)
    lib = library_on(arch)
    assert not checked(lib, q, k, v, dout, {"dlse": dlse}, causal=True).dq[:, :50].any()
    result = checked(lib, q, k, v, dout, {"bias_grad": True, "dlse": dlse}, causal=True, bias=bias)
    assert not result.dq[:, 60].any() and not result.dbias[60].any() and result.dq[:, 61].all()


@pytest.mark.parametrize("arch", DEVICES)
@pytest.mark.parametrize("lowest", [np.finfo(np.float32).min, -1e9])
def test_a_row_that_a_finite_bias_hides_whole_stays_finite(arch, lowest):
    q, k, v, dout = tensors(9, 40)
    bias = np.zeros((9, 40), np.float32)
    bias[3] = bias[:, 30:] = lowest
    dout[:, 3] = 0
    result = checked(library_on(arch), q, k, v, dout, bias=bias)
    assert not result.dk[:, 30:].any() and result.dv[:, :30].all()


@pytest.mark.parametrize("arch", DEVICES)
@pytest.mark.parametrize(("batch", "sq", "sk"), [(0, 5, 5), (1, 0, 5), (1, 5, 0)])
def test_empty_calls_write_zeros(arch, batch, sq, sk):
    result = checked(library_on(arch), *tensors(sq, sk, batch=batch), sinks=np.ones(2, np.float32))
    assert not any(each.any() for each in result if each is not None)


@pytest.mark.parametrize("arch", DEVICES)
def test_packed_rows_of_no_sequence_get_zeros_whatever_they_hold(arch):
    q, k, v, dout = (each[0] for each in tensors(400, 400))
    starts = np.array([70, 75, 75, 140], np.int32)
    for each in (q, k, v, dout):
        each[:70] = each[140:] = np.nan
    result = checked(library_on(arch), q, k, v, dout, cu_seqlens_q=starts, cu_seqlens_k=starts)
    assert not any(each[:70].any() or each[140:].any() for each in result[:3])


@pytest.mark.parametrize("arch", DEVICES)
def test_inputs_may_be_broadcast_and_results_slices_of_one_tensor(arch):
    q, k, v, dout = tensors(33, 33, kv_heads=2, batch=2)
    k, dout = np.broadcast_to(k[:1], k.shape), np.broadcast_to(dout[:1, :1, :1], q.shape)
    packed = np.empty((2, 33, 3, 2, 64), bfloat16)
    into = {name: packed[:, :, i] for i, name in enumerate(("dq", "dk", "dv"))}
    assert checked(library_on(arch), q, k, v, dout, into).dk is into["dk"]


def test_deterministic_calls_give_the_same_bits_in_any_order_of_workgroups():
    lib, (q, k, v, dout) = library_on("gfx942"), tensors(32, 1100, dtype=np.float16)
    out, lse = lib.attention(q, k, v, return_lse=True)

    def runs(**keywords):
        found = set()
        for target_of(lib).driver.seed in range(4):
            result = lib.attention_backward(dout, q, k, v, out, lse, **keywords)
            found.add(b"".join(each.tobytes() for each in result[:3]))
        return len(found)

    assert runs(deterministic=True) == 1 < runs()


@pytest.mark.parametrize("size", [2.0**-11, 600])
def test_fp16_survives_a_matrix_unit_without_denormals(size):
    q, k, v, dout = tensors(48, 200, dtype=np.float16)
    dout = np.copysign(abs(dout) + 0.2, dout) * np.float16(size)
    checked(library_on("gfx90a"), q, 3 * k, v, dout)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", GPU])
def test_both_passes_drop_the_weights_that_the_mask_names(arch):
    """With no scores, and one-hot values and gradients, the results spell the mask out."""
    lib, zeros = library_on(arch), np.zeros((2, 64, 3, 64), bfloat16)
    eye = np.ascontiguousarray(np.broadcast_to(np.eye(64, dtype=bfloat16)[:, None], zeros.shape))
    state = STATE.copy()
    keywords = {"dropout_p": 0.3, "rng_state": state}
    out, lse = lib.attention(zeros, zeros, eye, return_lse=True, **keywords)
    dv = lib.attention_backward(eye, zeros, zeros, eye, out, lse, **keywords).dv

    kept = mask_of(STATE, 0.3, (2, 3, 64, 64)).swapaxes(1, 2)
    for weights in (out, dv.transpose(0, 3, 2, 1)):
        assert weights.astype(float) == pytest.approx(kept / 64 / 0.7, rel=2**-7)
    assert lse == pytest.approx(np.log(64)) and (state == STATE).all()


def test_a_plan_names_its_results_and_runs_again():
    lib, (q, k, v, dout) = library_on("gfx942"), tensors(5, 9)
    plan = lib.plan_attention_backward(dout, q, k, v, *lib.attention(q, k, v, return_lse=True))
    first = plan.run().dv.copy()
    dout *= 2
    assert plan.run().dv is plan.dv and (plan.dv == 2 * first).all() and plan.dbias is None


TABLE = np.zeros((1, 1), np.int32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"block_table": TABLE}, hipkiln.UnsupportedError, "refuses block_table"),
        ({"k_descale": 2.0}, hipkiln.UnsupportedError, "refuses k_descale: FP8"),
        ({"batch_invariant": True}, hipkiln.UnsupportedError, "refuses batch_invariant"),
        ({"k": np.zeros((1, 9, 1, 64), float8_e4m3fnuz)}, hipkiln.UnsupportedError, "k is FP8"),
        ({"q": np.zeros((1, 5, 2, 512), bfloat16)}, hipkiln.UnsupportedError, "serves up to 256"),
        ({"bias_grad": True}, hipkiln.InputError, "there is no bias"),
        ({"dout": np.zeros((1, 4, 2, 64), bfloat16)}, hipkiln.InputError, "dout has shape"),
        ({"dlse": np.zeros((1, 2, 5), bfloat16)}, hipkiln.InputError, "dlse is bf16"),
        ({"dropout_p": 0.5}, hipkiln.InputError, "needs an rng_state"),
        ({"dropout_p": 1.5, "rng_state": STATE}, hipkiln.InputError, "from 0 to 1"),
        ({"dropout_p": np.nan, "rng_state": STATE}, hipkiln.InputError, "from 0 to 1"),
        ({"rng_state": STATE.astype(np.int32)}, hipkiln.InputError, "must be int64"),
    ],
)
def test_refusals(changes, error, message):
    q, k, v, dout = tensors(5, 9)
    given = {"dout": dout, "q": q, "k": k, "v": v, "out": q, "lse": np.zeros((1, 2, 5), np.float32)}
    given |= {"block_table": None, "batch_invariant": False, "return_lse": True}
    with pytest.raises(error, match=message):
        library_on("gfx942").attention_backward(**given | changes)


@pytest.mark.parametrize("arch", DEVICES)
def test_masks_of_runs_with_one_gap_or_none_at_any_alignment(arch):
    q, k, v, dout = tensors(150, 420, heads=1)
    keys = np.arange(420)
    run = (keys >= 9) & (keys < np.arange(260, 410)[:, None])
    gap = run.copy()
    gap[70, 200] = False
    for mask in (run, gap, run[:1], gap[:, 150:], ~run, run[::-1]):
        checked(library_on(arch), q, k, v, dout, mask=mask)
    bias = np.zeros(420, np.float32)
    checked(library_on(arch), q, k, v, dout, {"bias_grad": True}, mask=run & (keys < 99), bias=bias)


@pytest.mark.parametrize("arch", DEVICES)
def test_the_tiles_beyond_a_masks_last_key_are_not_read(arch):
    lib, (q, k, v, dout) = library_on(arch), tensors(40, 400)
    mask = np.arange(400)[None] < 100
    out, lse = lib.attention(q, k, v, mask=mask, return_lse=True)
    expected = lib.attention_backward(dout, q, k, v, out, lse, mask=mask)
    k[:, 256:] = v[:, 256:] = np.nan
    found = lib.attention_backward(dout, q, k, v, out, lse, mask=mask)
    assert all(map(np.array_equal, found[:3], expected[:3]))

"""merge_attention: its results on the emulator and a GPU, and its refusals."""

import re

import ml_dtypes
import numpy as np
import pytest

from attention.helpers import faults
from hipkiln import InputError, UnsupportedError
from hipkiln.arches import ARCHES
from hipkiln.matrix import make_instance
from hipkiln.ops.attention import reference as attention_reference
from hipkiln.ops.merge_attention import MERGE_ATTENTION, MergeProblem, reference
from hipkiln.runtime.binding import unbacked_fields
from hipkiln.tools.explain import explain
from hipkiln.tools.trial import arguments, attempt
from support.devices import GPU, arch_of, library_on
from support.planning import dispatcher_of, tensor

on_devices = pytest.mark.parametrize("arch", ["gfx942", GPU])
FP16 = make_instance("merge_attention", "gfx942", dtype="fp16")


def qkv():
    random = np.random.default_rng(0)
    shapes = (2, 20, 4, 64), (2, 48, 2, 64), (2, 48, 2, 64)
    return [random.standard_normal(shape).astype(np.float16) for shape in shapes]


def in_parts(attend, q, k, v, **keywords):
    parts = [attend(q, k[:, keys], v[:, keys], **keywords) for keys in np.s_[:7, 7:7, 7:30, 30:]]
    return [np.stack(each) for each in zip(*parts, strict=True)]


def assert_right(lib, outs, lses, **keywords):
    result = lib.merge_attention(outs, lses, **keywords)
    assert faults(reference.judge({"outs": outs, "lses": lses}, result)) == []
    return result


def test_the_reference_gives_attention_over_all_the_keys():
    merged = reference.merge_attention(*in_parts(attention_reference.attention, *qkv()))
    for ours, whole in zip(merged, attention_reference.attention(*qkv()), strict=True):
        np.testing.assert_allclose(ours, whole, atol=1e-12, equal_nan=False)


@on_devices
@pytest.mark.parametrize("packed", [False, True])
def test_it_joins_what_attention_returns(arch, packed):
    lib, (q, k, v) = library_on(arch), qkv()
    keywords = {"cu_seqlens_q": np.array([0, 20, 40], np.int32)} if packed else {}
    q = q.reshape(40, 4, 64) if packed else q
    out, lse = assert_right(lib, *in_parts(lib.attention, q, k, v, return_lse=True, **keywords))
    whole, whole_lse = attention_reference.attention(q, k, v, **keywords)
    np.testing.assert_allclose(out, whole, atol=3e-3, equal_nan=False)
    np.testing.assert_allclose(lse, whole_lse, atol=1e-4, equal_nan=False)


@on_devices
@pytest.mark.parametrize("seed", range(12))
def test_any_shape_and_view(arch, seed):
    random = np.random.default_rng(seed)
    problem = MergeProblem(
        dtype=("fp16", "bf16")[seed % 2],
        parts=int(random.integers(1, 12)),
        batch=int(random.integers(4)) or None,
        tokens=int(random.integers(1, 9)),
        heads=int(random.integers(1, 5)),
        head_dim=8 * int(random.integers(1, 70)),
        views=("contiguous", "strided", "unaligned")[seed % 3],
        seed=seed,
    )
    assert attempt(library_on(arch), problem).passed


@on_devices
@pytest.mark.parametrize("parts", [2, 5])
def test_special_values(arch, parts):
    outs = np.random.default_rng(0).standard_normal((parts, 6, 1, 8)).astype(ml_dtypes.bfloat16)
    lses = np.zeros((parts, 1, 6), np.float32)
    lses[:, 0, 0], outs[:, 0] = -np.inf, np.nan  # No part saw a key.
    lses[:-1, 0, 1], outs[:-1, 1] = -np.inf, np.inf  # Only the last did.
    lses[:, 0, 2], lses[0, 0, 2] = -3e38, 3e38
    lses[:, 0, 3] = -3e38
    lses[1, 0, 4] = np.nan
    lses[1, 0, 5] = np.inf
    out, lse = assert_right(library_on(arch), outs, lses)
    assert not out[0].any() and lse[0, 0] == -np.inf
    assert (out[1] == outs[-1, 1]).all() and lse[0, 1] == 0
    assert (out[2] == outs[0, 2]).all() and (out[5] == outs[1, 5]).all()
    assert np.isnan(out[4].astype(np.float32)).all() and np.isnan(lse[0, 4])


@on_devices
def test_parts_may_be_reversed_repeated_or_only_their_stride_unaligned(arch):
    lib = library_on(arch)
    given = arguments(MergeProblem(parts=3, tokens=2, heads=2, head_dim=8), arch_of(lib))
    outs, lses = given["outs"], given["lses"]
    assert_right(lib, outs[::-1], lses[::-1])
    assert_right(lib, np.broadcast_to(outs[0], outs.shape), np.broadcast_to(lses[0], lses.shape))
    padded = np.zeros((3, 33), outs.dtype)
    padded[:, :32] = outs.reshape(3, 32)
    assert_right(lib, padded[:, :32].reshape(outs.shape), lses)


@on_devices
def test_a_plan_runs_again_on_new_contents(arch):
    outs, lses = np.ones((2, 3, 1, 8), np.float16), np.zeros((2, 1, 3), np.float32)
    plan = library_on(arch).plan_merge_attention(outs, lses, out=(out := outs[0] * 0))
    outs[1] = 3
    result, lse = plan.run()
    assert result is out is plan.out and lse is plan.lse and plan.workspace_bytes == 0
    assert (out == 2).all() and np.allclose(lse, np.log(2))
    assert library_on(arch).plan_merge_attention(outs[:, :0], lses[..., :0]).launches == []


@pytest.fixture(scope="module")
def dispatcher():
    return dispatcher_of([FP16])


def outs_of(*shape, dtype="fp16", **keywords):
    return tensor(0, dtype, *shape, **keywords)


def lses_of(*shape, dtype="fp32", **keywords):
    return tensor(1, dtype, *shape, **keywords)


PART_BYTES = 2 * 5 * 4 * 64
MALFORMED = {
    "are [3, 5, 4, 64] and [2, 4, 5]; each must stack": {"lses": lses_of(2, 4, 5)},
    "are [] and []; each must stack": {"outs": outs_of(), "lses": lses_of()},
    "there are 0 parts": {"outs": outs_of(0, 5, 4, 64), "lses": lses_of(0, 4, 5)},
    "there are 1025 parts": {"outs": outs_of(1025, 5, 4, 64), "lses": lses_of(1025, 4, 5)},
    "each part of outs has rank 2": {"outs": outs_of(3, 5, 64)},
    "lses has shape [5, 4]; it must be [heads, tokens] = [4, 5]": {"lses": lses_of(3, 5, 4)},
    "lses is bf16; it must be fp32": {"lses": lses_of(3, 4, 5, dtype="bf16")},
    "out is bf16; it must be fp16": {"out": tensor(2, "bf16", 5, 4, 64)},
    "out has shape [5, 4, 32]": {"out": tensor(2, "fp16", 5, 4, 32)},
    "the last stride of outs is 2": {"outs": outs_of(3, 5, 4, 64, strides=(2560, 512, 128, 2))},
    "out overlaps outs": {"out": outs_of(5, 4, 64, offset_bytes=2 * PART_BYTES)},
    "out overlaps lses": {"out": lses_of(5, 4, 64, dtype="fp16", offset_bytes=160)},
    "reaches past any memory": {"lses": lses_of(3, 4, 5, strides=(1 << 60, 5, 1))},
}
UNSUPPORTED = {
    "outs is fp32; it must be fp16 or bf16": {"outs": outs_of(3, 5, 4, 64, dtype="fp32")},
    "head_dim is 60": {"outs": outs_of(3, 5, 4, 60)},
    "{op: merge_attention, arches: [gfx942], dtype: bf16}": {
        "outs": outs_of(3, 5, 4, 64, dtype="bf16")
    },
    "has no merge_attention instance other": {"instance": "other"},
    "split the batch": {"outs": outs_of(3, 1 << 26, 4, 64), "lses": lses_of(3, 4, 1 << 26)},
}


def plan(dispatcher, **changes):
    given = {"outs": outs_of(3, 5, 4, 64), "lses": lses_of(3, 4, 5)} | changes
    fields = unbacked_fields(MERGE_ATTENTION, given)
    return dispatcher.plan("merge_attention", "gfx942", 304, fields)


@pytest.mark.parametrize("message", MALFORMED | UNSUPPORTED)
def test_refusals(dispatcher, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        plan(dispatcher, **(MALFORMED | UNSUPPORTED)[message])
    assert (caught.type is UnsupportedError) == (message in UNSUPPORTED)


def test_out_may_lie_between_the_parts(dispatcher):
    outs = outs_of(3, 5, 4, 64, strides=(PART_BYTES, 256, 64, 1))
    assert plan(dispatcher, outs=outs, out=outs_of(5, 4, 64, offset_bytes=PART_BYTES)).launches


@pytest.mark.parametrize(
    ("dtype", "reason"),
    [("fp16", "serves the call"), ("bf16", "has `dtype: fp16`, and the call needs `dtype: bf16`")],
)
def test_it_is_explained(dispatcher, dtype, reason):
    verdicts = explain(dispatcher, MergeProblem(dtype=dtype), ARCHES["gfx942"]).verdicts
    assert verdicts == [(FP16.name, dtype == "fp16", reason)]

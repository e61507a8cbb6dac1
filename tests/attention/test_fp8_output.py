"""`out_scale`. Each instance's edge cases compare such a result with the reference too."""

import ml_dtypes
import numpy as np
import pytest

from attention.helpers import checked, faults
from hipkiln.errors import InputError, UnsupportedError
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.trial import judge
from hipkiln.tools.trial import arguments
from support.devices import GPU, arch_of, library_on


@pytest.fixture(params=["gfx942", "gfx950", GPU])
def lib(request):
    return library_on(request.param)


def inputs(lib, **fields):
    usual = {"heads": 2, "head_dim": 64, "seqlen_q": 70, "out_scale": 0.01}
    return arguments(AttentionProblem(**usual | fields), arch_of(lib))


@pytest.mark.parametrize("queries", [70, 1])
def test_one_key_gives_its_value_rounded_once_and_saturated(lib, queries):
    given = inputs(lib, seqlen_q=queries, seqlen_k=1, heads=1, out_scale=0.25)
    largest = float(ml_dtypes.finfo(given["out"].dtype).max)
    given["v"][..., :7] = [1e30, -1e4, np.nan, 0, 0.26, 0.27, 2.0**-11]
    out = lib.attention(**given)
    expected = [largest, -largest, np.nan, 0, 1, 1.125, 2.0**-9]
    np.testing.assert_array_equal(out[0, -1, 0, :7].astype(np.float32), expected)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_a_tensor_gives_the_bits_of_a_number_and_is_read_by_each_run(lib, shape):
    given = inputs(lib, seqlen_q=(70, 1), seqlen_k=(70, 900), page_size=16, lse=True)
    out, lse = (each.copy() for each in lib.attention(**given))
    scale = np.full(shape, 0.5, np.float32)
    plan = lib.plan_attention(**given | {"out_scale": scale})
    assert faults(judge(given | {"out_scale": scale}, plan.run())) == []
    scale[...] = 0.01
    assert plan.run()[0].tobytes() == out.tobytes()
    assert plan.lse[:, :71].tobytes() == lse[:, :71].tobytes()


@pytest.mark.parametrize("fields", [{}, {"head_dim": 72}, {"seqlen_q": 1, "seqlen_k": 2000}])
def test_it_takes_the_kernels_of_a_16_bit_result(lib, fields):
    plans = [lib.plan_attention(**inputs(lib, **fields, out_scale=s)) for s in (None, 1.0)]
    wide, narrow = ([launch.kernel for launch in plan.launches] for plan in plans)
    assert wide == narrow


def test_the_judge_notices_a_scale_that_is_a_little_off(lib):
    given = inputs(lib)
    checked(lib, given)
    assert faults(judge(given, lib.attention(**given | {"out_scale": 0.0104})))


def unaligned_out():
    return np.empty((1, 70, 2, 68), ml_dtypes.float8_e4m3fnuz)[..., 4:]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"out": None}, "out_scale needs an `out` of float8_e4m3fnuz.* the result is bf16"),
        ({"out_scale": None}, "out is float8_e4m3fnuz, which needs an out_scale"),
        *(({"out_scale": s}, "out_scale is .*from 2.-60 to 2.60") for s in (0, -1, np.inf, np.nan)),
        ({"out_scale": np.ones(2, np.float32)}, "out_scale must have exactly one element"),
        ({"out_scale": np.ones(0, np.float32)}, "out_scale must have exactly one element"),
        ({"out_scale": np.ones(1, np.float16)}, "out_scale is fp16; it must be fp32"),
        ({"out": np.empty((1, 70, 2, 64), ml_dtypes.float8_e4m3fn)}, "which is FP8 on gfx942"),
        ({"out_scale": "1"}, "out_scale must be a number or a tensor, not str"),
        ({"out": unaligned_out(), "num_splits": 2}, "alignment of 8 bytes.* without num_splits"),
    ],
)
def test_refusals(changes, message):
    lib = library_on("gfx942")
    with pytest.raises(InputError, match=message):
        lib.attention(**inputs(lib) | changes)


def test_an_arch_without_fp8_refuses_it():
    lib = library_on("gfx1151")
    with pytest.raises(UnsupportedError, match="out_scale is for FP8, and gfx1151 has no FP8"):
        lib.attention(**inputs(lib))

"""bf16 queries on an FP8 cache, which sm_90 multiplies in fp16, and its scheduling warpgroup."""

import numpy as np
import pytest

import hipkiln
from attention.helpers import checked
from hipkiln.matrix import make_instance
from hipkiln.ops.attention.cases import edge_cases
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.runtime.drivers import gpus
from hipkiln.tools.trial import arguments, attempt
from support.built import build
from support.devices import GPU, arch_of, library_on

SHAPES = {
    "decode": {"seqlen_q": 4},
    "prefill": {"seqlen_q": 130},
    "queries in LDS": {"seqlen_q": 130, "head_dim": 256},
    "latent": {"seqlen_q": 4, "head_dim": 576, "head_dim_v": 512, "v_in_k": True},
}


@pytest.fixture(params=["gfx942", GPU])
def lib(request):
    return library_on(request.param)


def inputs(lib, **fields):
    usual = {"heads": 4, "kv_heads": 1, "kv_dtype": "fp8", "seqlen_k": 300, "page_size": 16}
    return arguments(AttentionProblem(**usual | fields, causal=True), arch_of(lib))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("exponent", [-90, -30, 30, 90])
@pytest.mark.parametrize("sign", [1, -1])
def test_queries_far_outside_the_range_of_fp16(lib, shape, exponent, sign):
    given = inputs(lib, **SHAPES[shape], lse=True, scale=sign * 2.0 ** (-exponent - 4))
    given["q"][...] = given["q"].astype(np.float32) * 2.0**exponent
    checked(lib, given)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("value", [0, 1e-38, 1e30, np.inf, np.nan])
def test_a_query_changes_no_other(lib, shape, value):
    given = inputs(lib, **SHAPES[shape])
    before = lib.attention(**given).astype(np.float32)
    given["q"][0, 1, 0] = value
    after = lib.attention(**given).astype(np.float32)
    assert np.isfinite(after[0, 1, 0]).all() == np.isfinite(value)
    after[0, 1, 0] = before[0, 1, 0]
    np.testing.assert_allclose(after, before, atol=0.01)  # It may move its wave's maximum.


def test_small_elements_count_where_the_large_one_meets_a_zero(lib):
    given = inputs(lib, seqlen_q=4)
    given["q"][..., 0], given["k"][..., 0] = 2.0**24, 0
    checked(lib, given)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "axes",
    [
        {"tile_order": "linear", "waves_per_eu": 4},
        {"tile_order": "even", "waves_per_eu": 3, "tile": {"q": 64}, "dtype": "fp8"},
        {"tile_order": "invariant", "waves_per_eu": 3, "tile": {"q": 64}},
        {"tile_order": "invariant", "waves_per_eu": 4, "tile": {"q": 64}, "kv_dtype": "fp8"},
        {"kv_layout": "dense", "kv_dtype": "fp8", "head_dim": 256},
    ],
    ids=str,
)
def test_combinations_that_no_shipped_set_has(axes, tmp_path):
    if gpus()[0].arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    usual = {"dtype": "bf16", "head_dim": 128, "kv_layout": "paged"}
    instance = make_instance("attention", "sm_90", pipeline="warp_specialized", **usual | axes)
    build([instance], tmp_path)
    lib = hipkiln.load(tmp_path)
    cases = edge_cases(instance.name, instance.axes)
    assert [case.flags for case in cases if not attempt(lib, case).passed] == []

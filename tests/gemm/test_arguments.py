"""The forms that arguments take, and the refusals."""

import json

import ml_dtypes
import numpy as np
import pytest

import hipkiln
from gemm.helpers import arguments, fp8, named
from hipkiln import InputError, UnsupportedError
from hipkiln.ops.gemm_fp8.trial import judge
from support.commands import invoke
from support.needs import needs


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.fixture
def call(lib):
    a, b = fp8(lib, ones(3, 256)), fp8(lib, ones(5, 256))
    return {"a": a, "b": b, "a_scale": 1.0, "b_scale": 1.0}


@pytest.mark.parametrize("a_scale", [2.0, 2, 2 * ones(1), 2 * ones(3), 2 * ones(3, 1)])
@pytest.mark.parametrize("b_scale", [np.float32(1), ones(), ones(1, 1), ones(5), ones(1, 5)])
def test_every_form_of_row_and_column_scales(lib, call, a_scale, b_scale):
    out = lib.gemm_fp8(**call | {"a_scale": a_scale, "b_scale": b_scale})
    assert out.dtype == ml_dtypes.bfloat16
    assert out.astype(float).tolist() == [[512] * 5] * 3


def test_out_gives_the_dtype(lib, call):
    out = np.empty((3, 5), np.float16)
    assert lib.gemm_fp8(**call, out=out) is out
    assert (out == 256).all()


@pytest.mark.parametrize("dtype", [np.float16, np.dtype("float32"), ml_dtypes.bfloat16])
def test_out_dtype_may_be_a_dtype(lib, call, dtype):
    assert lib.gemm_fp8(**call, out_dtype=dtype).dtype == dtype


def test_empty_results_launch_nothing(lib, call):
    plan = lib.plan_gemm_fp8(**call | {"a": call["a"][:0]})
    assert (plan.launches, plan.run().shape) == ([], (0, 5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda c: {"a": c["a"][:, :24], "b": c["b"][:, :24]},
            "is 24; it must be a multiple of 16",
        ),
        (
            lambda c: {"a": c["a"][:, :32]},
            r"b has shape \[5, 256\]; it must be \[N, K\] = \[5, 32\]",
        ),
        (lambda c: {"a": c["a"][:, 1:17], "b": c["b"][:, :16]}, "rows of a lack an alignment"),
        (lambda c: {"b": c["b"].T.copy().T}, "last stride of b"),
        (lambda c: {"a": c["a"][0]}, "a has rank 1"),
        (lambda c: {"a": c["a"].astype(np.float16)}, "a is fp16; it must be FP8"),
        (lambda c: {"a_scale": ones(4)}, r"a_scale has shape \[4\] and b_scale is a scalar"),
        (lambda c: {"a_scale": ones(3, 2)}, r"for blocks of 128, \[3, 2\] and \[1, 2\]"),
        (lambda c: {"b_scale": ones(5, 2)}, r"\[1, N\] = \[1, 5\]"),
        (lambda c: {"b_scale": ones(5).astype(np.int32)}, "b_scale is int32; it must be fp32"),
        (lambda c: {"b_scale": ones(5).astype(np.uint8)}, "view them as float8_e8m0fnu"),
        (lambda c: {"a_scale": None}, "a_scale"),
        (lambda c: {"bias": ones(3)}, r"bias has shape \[3\]"),
        (lambda c: {"bias": np.ones(5, np.int32)}, "bias is int32"),
        (lambda c: {"out": ones(5, 3)}, r"out has shape \[5, 3\]"),
        (lambda c: {"out": ones(3, 5), "out_dtype": "fp16"}, "out_dtype is fp16, but out is fp32"),
        (lambda c: {"out": (out := ones(3, 5)), "bias": out[0]}, "out overlaps bias"),
        (lambda c: {"out_dtype": "fp8"}, "out_dtype must be"),
        (lambda c: {"split_k": -1}, "split_k must be at least 1"),
        (lambda c: {"split_k": 1025}, "split_k is 1025"),
        (lambda c: {"splitk": 2}, "did you mean split_k"),
        (lambda c: {"instance": "other"}, "no gemm_fp8 instance other"),
        (lambda c: {"split_k": 2, "workspace": np.zeros(64, np.uint8)}, "needs 16576 bytes"),
    ],
)
def test_refusals_name_their_cause(lib, call, change, message):
    with pytest.raises(InputError, match=message):
        lib.gemm_fp8(**call | change(call))


def test_a_named_instance_ignores_no_argument(lib, call):
    with pytest.raises(UnsupportedError, match="reduction: none"):
        lib.gemm_fp8(**call, instance=named(lib, "row", "none"), split_k=2)
    with pytest.raises(UnsupportedError, match="needs `scales: row`"):
        lib.gemm_fp8(**call, instance=named(lib, "block", "none"))


def test_ocp_is_refused_on_gfx942_with_the_conversion_that_works(built, lib):
    call = arguments(lib, m=4, n=6, k=64, out_dtype="fp32")
    gfx942 = hipkiln.load(built, device="emulator:gfx942")
    with pytest.raises(UnsupportedError, match=r"float8_e4m3fnuz\. To convert it"):
        gfx942.gemm_fp8(**call)
    a, a_scale = hipkiln.to_fnuz(call["a"], call["a_scale"])
    b, b_scale = hipkiln.to_fnuz(call["b"], call["b_scale"])
    assert judge(call, gfx942.gemm_fp8(a, b, a_scale, b_scale, out_dtype="fp32"))[0].passed


def test_torch_tensors_give_a_torch_tensor(lib):
    try:
        import torch
    except ImportError:
        needs(False, "needs torch")
    a, a_scale = hipkiln.quantize(torch.full((2, 32), 3.0), "row", "a")
    b, b_scale = hipkiln.quantize(torch.full((4, 32), 0.5), "tensor", "b")
    assert torch.equal(lib.gemm_fp8(a, b, a_scale, b_scale), torch.full((2, 4), 48.0).bfloat16())


def test_the_run_command(built):
    words = ["run", "gemm", "--m=3", "--n=9", "--scales=block", "--split-k=2", "--json"]
    result = invoke(*words, f"--library={built}", "--device=emulator:gfx942")
    report = json.loads(result.stdout)
    assert report["passed"]
    assert report["kernels"][1] == report["kernels"][0] + "_reduce"

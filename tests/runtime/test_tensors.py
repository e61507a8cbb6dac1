"""NumPy, torch and DLPack tensors are used in place, and results are of the caller's kind."""

import gc
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from hipkiln import InputError, quantize
from hipkiln.runtime.tensors import framework_of
from runtime.helpers import Foreign, assert_right, last_problem, qkv, with_namespace


class Legacy(Foreign):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_numpy(lib, dtype):
    q, k, v = (array.astype(dtype) for array in qkv())
    out = lib.attention(q, k, v, scale=0.1)
    assert type(out) is np.ndarray and out.dtype == dtype
    assert_right(out, q, k, v, scale=0.1)


def test_views_are_used_in_place(lib):
    q, k, v = qkv()
    heads_first = np.ascontiguousarray(q.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3)
    shared_k = np.broadcast_to(k[:1], k.shape)
    wide = np.full((2, 5, 2, 80), 7, np.float16)
    out = wide[..., 8:72]
    assert lib.attention(heads_first, shared_k, v, out=out) is out
    assert_right(out, q, shared_k, v)
    assert (wide[..., :8] == 7).all() and (wide[..., 72:] == 7).all()


def test_an_empty_problem_has_no_launch(lib):
    plan = lib.plan_attention(*qkv(queries=0))
    assert plan.launches == [] and plan.run().shape == (2, 0, 2, 64)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_torch(lib, torch, dtype):
    q, k, v = (torch.from_numpy(array).to(getattr(torch, dtype)) for array in qkv())
    out = lib.attention(q, k, v)
    assert type(out) is torch.Tensor and out.dtype == q.dtype
    assert_right(out.double(), *(tensor.double().numpy() for tensor in (q, k, v)))


def test_gradients_are_refused_only_while_they_are_recorded(lib, torch):
    q, k, v = map(torch.from_numpy, qkv())
    k.requires_grad_()
    with pytest.raises(InputError, match=r"k requires grad.*use hipkiln.torch"):
        lib.attention(q, k, v)
    with torch.no_grad():
        assert_right(lib.attention(q, k, v), *qkv())


def test_odd_torch_tensors_are_refused(permissive, torch):
    q, k, v = map(torch.from_numpy, qkv())
    for bias, message in [
        (torch.ones(5, 9, device="meta"), "bias is on meta, but .* emulator:gfx942"),
        (torch.ones(5, 9).to_sparse(), "bias is not a plain strided tensor"),
        (torch.ones(5, 9, dtype=torch.int16), "bias has dtype torch.int16"),
        (torch.ones(5, 9, dtype=torch.complex64).conj().imag, "bias is a lazily negated view"),
        (torch.nested.nested_tensor([torch.ones(5, 9)], layout=torch.jagged), "bias is a nested"),
    ]:
        with pytest.raises(InputError, match=message):
            permissive.attention(q, k, v, bias=bias)


@pytest.mark.parametrize("kind", [Foreign, Legacy])
def test_dlpack_without_a_namespace_needs_out(lib, kind):
    q, k, v = qkv()
    with pytest.raises(InputError, match="pass out="):
        lib.attention(*map(kind, (q, k, v)))
    out = kind(np.empty((2, 2, 5, 64), np.float16).transpose(0, 2, 1, 3))
    assert lib.attention(*map(kind, (q, k, v)), out=out) is out
    assert_right(out.inner, q, k, v)


@pytest.mark.parametrize("from_dlpack", [np.from_dlpack, lambda x: np.from_dlpack(x).copy()])
def test_dlpack_results_come_from_the_callers_namespace(lib, from_dlpack):
    array = with_namespace(from_dlpack)
    out = lib.attention(*map(array, qkv()))
    gc.collect()
    assert type(out) is array
    assert_right(out.inner, *qkv())


@pytest.mark.parametrize(
    ("dtype", "code"), [("bfloat16", 2), ("float8_e4m3fn", 5), ("float8_e4m3fnuz", 6)]
)
def test_dlpack_carries_the_dtypes_that_numpy_lacks(permissive, torch, dtype, code):
    q = torch.zeros(3, 5, 2, 64, dtype=getattr(torch, dtype))[1:]
    out, lse = permissive.attention(*[with_namespace(torch.from_dlpack)(q)] * 3, return_lse=True)
    seen = last_problem(permissive)
    assert (seen["q"]["dtype"], seen["q"]["data"]) == (code, q.data_ptr())
    assert (out.inner.dtype, out.inner.data_ptr()) == (torch.bfloat16, seen["out"]["data"])
    assert (lse.inner.dtype, lse.inner.shape) == (torch.float32, (2, 2, 5))


def test_pairs_of_fp4_are_refused_where_they_do_not_belong(lib, torch):
    if not hasattr(torch, "float4_e2m1fn_x2"):
        pytest.skip("needs torch 2.8")
    pairs = torch.zeros(1, 2, 1, 64, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    for q in (pairs, with_namespace(torch.from_dlpack)(pairs)):
        with pytest.raises(InputError, match="q is float4_e2m1fn_x2; it must be"):
            lib.attention(q, q, q)
    with pytest.raises(InputError, match="x must be a matrix of floats"):
        quantize(pairs[0, :, 0], "mxfp4", "b")


def test_dlpack_refusals(lib):
    class OnGpu(Foreign):
        def __dlpack_device__(self):
            return 10, 1

    class OnMetal(Foreign):
        def __dlpack_device__(self):
            return 8, 0

    q, k, v = qkv()
    frozen = np.empty_like(q)
    frozen.flags.writeable = False
    on_gpu = OnGpu(SimpleNamespace(__dlpack__=lambda **_: q.copy().__dlpack__()))
    for out, message in [
        (Foreign(frozen), "out is read-only"),
        (Legacy(frozen), "cannot take out through DLPack"),
        (Foreign(q.astype(np.float64)), "out has dtype 2 of DLPack, in 1 x 64 bits"),
        (on_gpu, "out is on hip:1, but the library was loaded for emulator:gfx942"),
        (OnMetal(q), "its device has DLPack type 8"),
    ]:
        with pytest.raises(InputError, match=message):
            lib.attention(q, k, v, out=out)


@pytest.mark.parametrize("kind", [lambda array: array, Foreign, Legacy])
def test_a_plan_holds_its_tensors_for_just_as_long_as_it_lives(lib, kind):
    q, k, v = qkv()
    plan, watch = lib.plan_attention(q, kind(k), v), weakref.ref(k)
    del k
    assert watch() is not None
    assert_right(plan.run(), *qkv())
    gc.disable()  # A cycle would hold device memory until some later collection.
    try:
        del plan
        assert watch() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("has_guards", [True, False])
def test_torch_recognises_only_tensors_of_the_same_layouts(torch, monkeypatch, has_guards):
    if not has_guards:
        monkeypatch.delattr(torch._C._dynamo.guards, "TensorGuards")
    first, x = torch.zeros(3), torch.zeros(4, 1, 4)
    recogniser = framework_of("x", x).recogniser
    recognises = recogniser([first, x])
    assert recognises(first.clone(), x.clone())
    for other in (
        x[:3],
        x[:, 0],
        x.transpose(0, 2),
        x.as_strided((4, 1, 4), (4, 8, 1)),
        x.int(),
        torch._neg_view(x),
        x.clone().requires_grad_(),
    ):
        assert not recognises(first, other)

    weight = x.clone().requires_grad_()
    with torch.no_grad():
        recognises = recogniser([weight])
        assert recognises(weight)
    assert not recognises(weight)

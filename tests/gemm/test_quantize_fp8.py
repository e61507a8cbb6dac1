"""`quantize` and `to_fnuz`."""

from importlib import import_module
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest

from hipkiln import InputError, quantize, to_fnuz
from hipkiln.ops.gemm_fp8.reference import dequantized
from support.needs import needs

RANDOM = np.random.default_rng(0)
A = RANDOM.standard_normal((5, 272)) * 10.0 ** RANDOM.uniform(-1, 1, (5, 1))
B = RANDOM.standard_normal((130, 272)).astype(ml_dtypes.bfloat16)
SHAPES = {"tensor": ((), ()), "row": ((5, 1), (1, 130)), "block": ((5, 3), (2, 3))}


@pytest.mark.parametrize("scales", SHAPES)
@pytest.mark.parametrize(("encoding", "largest"), [("ocp", 448), ("fnuz", 240)])
def test_quantized_values_fill_the_range_and_are_within_half_a_step(scales, encoding, largest):
    a, a_scale = quantize(A, scales, "a", encoding)
    b, b_scale = quantize(B, scales, "b", encoding)
    assert (a_scale.shape, b_scale.shape) == SHAPES[scales]
    assert a_scale.dtype == b_scale.dtype == np.float32
    assert np.abs(a.astype(float)).max() == largest
    restored = dequantized(a, b, a_scale, b_scale, np.arange(5), np.arange(130))
    for values, original, scale in zip(restored, (A, B), (a_scale, b_scale), strict=True):
        np.testing.assert_allclose(values, original.astype(float), 2**-4, scale.max() * 2**-10)


@pytest.mark.parametrize("scales", SHAPES)
@pytest.mark.parametrize("shape", [(2, 16), (0, 16), (2, 0)])
def test_zeros_and_empty_matrices(scales, shape):
    values, scale = quantize(np.zeros(shape), scales, "a")
    assert values.shape == shape
    assert not values.view(np.uint8).any()
    assert (scale > 0).all()


def test_to_fnuz_keeps_every_value():
    every = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn)
    values, scale = to_fnuz(every, 0.75)
    assert values.dtype == ml_dtypes.float8_e4m3fnuz
    np.testing.assert_array_equal(values.astype(float) * scale, every.astype(float) * 0.75)
    assert every.view(np.uint8).tolist() == list(range(256))


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_to_fnuz_takes_no_bytes_for_numbers(framework):
    needs(find_spec(framework), f"needs {framework}")
    xp = import_module(framework)
    dtypes = ml_dtypes if xp is np else xp
    x = xp.zeros((2, 16), dtype=dtypes.float8_e4m3fn)
    stored = xp.asarray([120, 0], dtype=xp.uint8)
    assert to_fnuz(x, stored.view(dtypes.float8_e8m0fnu))[1].tolist() == [2.0**-6, 2.0**-126]
    assert to_fnuz(x, xp.asarray([60000], dtype=xp.float16))[1].tolist() == [120000]
    with pytest.raises(InputError, match=r"uint8.*view them as float8_e8m0fnu"):
        to_fnuz(x, stored)
    with pytest.raises(InputError, match="not list"):
        to_fnuz(x, [0.5])


@pytest.mark.parametrize("scales", SHAPES)
def test_torch_agrees_with_numpy(scales):
    try:
        import torch
    except ImportError:
        needs(False, "needs torch")
    x = B.astype(np.float32)
    values, scale = to_fnuz(*quantize(x, scales, "b"))
    their_values, their_scale = to_fnuz(*quantize(torch.from_numpy(x), scales, "b"))
    np.testing.assert_array_equal(their_values.view(torch.uint8).numpy(), values.view(np.uint8))
    np.testing.assert_array_equal(their_scale.numpy(), scale)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantize(A, "rows", "a"), "scales must be one of"),
        (lambda: quantize(A, "row", "c"), "operand must be one of"),
        (lambda: quantize(A, "row", "a", "e5m2"), "encoding must be one of"),
        (lambda: quantize(A[0], "row", "a"), "matrix of floats"),
        (lambda: quantize([[1.0]], "row", "a"), "not list"),
        (lambda: to_fnuz(A, 1.0), "must be float8_e4m3fn"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()

"""`quantize` for MX, against the specification's rule and ml_dtypes' rounding."""

import ml_dtypes
import numpy as np
import pytest

from hipkiln import InputError, quantize
from hipkiln.ops.gemm_mx.reference import decoded

ELEMENTS = {"mxfp4": ml_dtypes.float4_e2m1fn, "mxfp8": ml_dtypes.float8_e4m3fn}


def samples():
    """Ties and all that saturates, at every size from fp32's denormals to its largest."""
    grid = np.arange(-512, 512).reshape(32, 32).T / 64
    noise = np.random.default_rng(0).standard_normal((32, 32)).clip(-4, 4)
    blocks = [x * 2.0**e for x in (grid, noise) for e in (-149, -130, -126, -3, 0, 124)]
    return np.stack([*blocks, np.zeros((32, 32))]).astype(np.float32).reshape(13, 16, 64)


@pytest.mark.parametrize("format", ELEMENTS)
def test_it_follows_the_specification(format):
    x, largest = samples(), float(ml_dtypes.finfo(ELEMENTS[format]).max)
    blocks = x.astype(float).reshape(13, 16, 2, 32)
    with np.errstate(divide="ignore"):
        exponents = np.floor(np.log2(np.abs(blocks).max(-1))) - np.floor(np.log2(largest))
    factors = 2.0 ** exponents.clip(-127, 127)[..., None]
    expected = (blocks / factors).clip(-largest, largest).astype(ELEMENTS[format]).astype(float)

    elements, scales = quantize(x, format, "b")
    assert (elements.dtype, scales.dtype) == ("u1" if format == "mxfp4" else ELEMENTS[format], "u1")
    np.testing.assert_array_equal(scales, np.log2(factors[..., 0]) + 127)
    np.testing.assert_array_equal(decoded(elements, None), expected.reshape(x.shape))


def test_the_even_value_is_in_the_low_bits():
    elements, scales = quantize(np.array([[0.5, -6] * 16]), "mxfp4", "a")
    assert (elements.tolist(), scales.tolist()) == ([[0xF1] * 16], [[127]])


@pytest.mark.parametrize("format", ELEMENTS)
@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
def test_what_fp32_cannot_hold_gives_its_block_a_scale_of_nan(format, bad):
    x = np.ones((1, 64))
    x[0, 40] = bad
    np.testing.assert_array_equal(decoded(*quantize(x, format, "a")), [[1] * 32 + [np.nan] * 32])


@pytest.mark.parametrize("format", ELEMENTS)
def test_torch_gives_the_same_bytes(format):
    torch = pytest.importorskip("torch")
    x = samples()
    of_torch = quantize(torch.from_numpy(x), format, "b")
    for ours, theirs in zip(quantize(x, format, "b"), of_torch, strict=True):
        assert ours.tobytes() == theirs.view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("scales", ["tensor", "row", "block"])
def test_fp8_groups_are_each_quantized_alone(scales):
    x = np.random.default_rng(0).standard_normal((3, 130, 144)) * [[[1]], [[10]], [[100]]]
    values, scale = quantize(x, scales, "b")
    assert scale.shape == {"tensor": (3, 1), "row": (3, 130), "block": (3, 2, 2)}[scales]
    for group in range(3):
        alone = quantize(x[group], scales, "b")
        assert [values[group].tobytes(), scale[group].tobytes()] == [a.tobytes() for a in alone]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 48)), "mxfp4", "a"), "must be a multiple of 32"),
        ((np.ones((2, 32)), "mxfp8", "a", "fnuz"), "which gfx942 takes too"),
        ((np.ones((2, 2, 32)), "mxfp8", "a"), "must be a matrix"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        quantize(*arguments)

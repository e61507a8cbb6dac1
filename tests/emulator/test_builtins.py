"""Lane exchange, conversions and arithmetic, against NumPy."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e4m3fnuz

from hipkiln.arches import ARCHES
from support.emulated import Kernels, aligned

TEXT = Path(__file__).with_name("builtins.h").read_text()
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on overflow and NaN.
equal = np.testing.assert_array_equal


@pytest.fixture(scope="module")
def kernels_of(tmp_path_factory):
    @cache
    def load(arch):
        names = ["lanes", "conversions", "arithmetic"] + ["swaps", "copies"] * (arch != "gfx942")
        return Kernels(tmp_path_factory.mktemp(arch), arch, TEXT, names)

    return load


def apply(kernels, name, x, y, *flag):
    results = aligned(np.zeros((12, len(x)), np.uint32))
    kernels.run(name, aligned(x), aligned(y), results, *flag, n=len(x), grid=(len(x) // 64, 1, 1))
    return results


def random_words():
    return np.random.default_rng(0).integers(0, 1 << 28, (2, 64), np.uint32)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
def test_lane_exchange(kernels_of, arch):
    size, (x, y), thread = ARCHES[arch].wave_size, random_words(), np.arange(64)
    lane = thread % size
    first = thread - lane
    votes = np.array([sum(int(x[f + i] & 1) << i for i in range(size)) for f in first], np.uint64)
    expected = [
        *(x[first], x[first + 5], x[first + y % size], x[thread ^ 16], x[thread | 3]),
        *(votes & 0xFFFFFFFF, votes >> 32, np.where(lane >= 3, x[first + 3], 0), np.full(64, 7)),
    ]
    if size == 32:
        expected += [votes, x[thread ^ 16], x[thread ^ 31]]
    equal(apply(kernels_of(arch), "lanes", x, y)[: len(expected)], expected)


@pytest.mark.parametrize(("arch", "row"), [("gfx950", 16), ("gfx950", 32), ("gfx1250", 16)])
def test_swaps(kernels_of, arch, row):
    x, y = random_words()
    results = apply(kernels_of(arch), "swaps", x, y, *[aligned([1])] * (row == 32))
    rows_x, rows_y = x.reshape(-1, 2, row), y.reshape(-1, 2, row)
    rows_x[:, 1], rows_y[:, 0] = rows_y[:, 0].copy(), rows_x[:, 1].copy()
    equal(results[:2], [x, y])


@pytest.mark.parametrize("arch", ["gfx950", "gfx1250"])
def test_copies_arrive(kernels_of, arch):
    source = aligned(np.arange(1, 161).reshape(40, 4), np.uint32)
    target = aligned(np.ones((64, 4)), np.uint32)
    kernels_of(arch).run("copies", source, target, n=40)
    equal(target[::-1], np.pad(source, ((0, 24), (0, 0))))


@pytest.mark.parametrize(("arch", "fp8"), [("gfx942", float8_e4m3fnuz), ("gfx950", float8_e4m3fn)])
def test_conversions(kernels_of, arch, fp8):
    codes = np.arange(1 << 16, dtype=np.uint32)
    # Every bf16 value, which covers FP8's ties; and then at, or beside, a tie of bf16 or of fp16.
    tails = np.random.default_rng(0).choice([1, 0x1000, 0x3000, 0x7FFF, 0x8000, 0x8001], 1 << 16)
    x, y = (codes << 16).view(np.float32), (codes << 16 | tails.astype(np.uint32)).view(np.float32)
    pairs = np.stack([x, y], axis=1)
    results = apply(kernels_of(arch), "conversions", x, y)

    def same(row, expected):
        found = results[row].view(expected.dtype).reshape(expected.shape).astype(np.float32)
        expected = expected.astype(np.float32)
        equal(found, expected)
        equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))

    for row, dtype in enumerate([np.float16, bfloat16] * 2):
        same(row, pairs.astype(dtype))
    same(4, codes.astype(np.uint16).view(np.float16).astype(np.float32))
    same(5, x)
    nearest = pairs.astype(np.float16)
    same(6, np.where(abs(nearest) > abs(pairs), np.nextafter(nearest, np.float16(0)), nearest))
    same(7, np.stack([x, y, y, x], axis=1).astype(fp8))
    for row in (8, 9):
        same(row, codes.astype(np.uint8).view(fp8).astype(np.float32))


def test_arithmetic(kernels_of):
    x = np.random.default_rng(0).normal(0, 4, 64).astype(np.float32)
    results = apply(kernels_of("gfx942"), "arithmetic", x, -(x * x))
    fused, explicit, exp2, log2, reciprocal, clamped = results[:6].view(np.float32)
    residue = (x.astype(np.float64) ** 2 - x * x).astype(np.float32)
    assert residue.any()
    equal([fused, explicit], [residue, residue])
    np.testing.assert_allclose([exp2, log2, reciprocal], [np.exp2(x), np.log2(x), 1 / x], rtol=3e-7)
    equal(clamped, x.clip(-2, 3))
    equal(results[6:8, 0], [0x87210D0A, 0xFF00FF00])


def test_transcendentals_know_no_denormals(kernels_of):
    x = np.resize(np.float32([-130, -np.inf, 1e-40]), 64)
    exp2, log2 = apply(kernels_of("gfx942"), "arithmetic", x, x)[2:4].view(np.float32)
    equal([exp2[0], exp2[1], log2[2]], [0, 0, -np.inf])

"""What the tests on the emulator and those on a GPU share."""

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from hipkiln.arches import ARCHES, find_arch
from hipkiln.library.manifest import Manifest
from hipkiln.matrix import make_instance, select
from hipkiln.ops.arrays import numpy_dtype
from hipkiln.ops.gemm.problem import OUT_DTYPES
from hipkiln.ops.gemm_fp8.problem import SCALE_MODES, GemmProblem
from hipkiln.tools import trial
from support.arches import AMD_ARCHES

EMULATED = [name for name in AMD_ARCHES if ARCHES[name].fp8]
COUNTER_BYTES = 16384
SPLITTING = ["separate", "last_arriver"]
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
NUMPY = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp8": ml_dtypes.float8_e4m3fn}
# The ends of e8m0, and both sides of each limit of gemm/folded.h.
EXPONENTS = (0, 1, 2, 9, 10, 113, 114, 127, 128, 129, 150, 245)


def small_instances(arch):
    """Both kinds of scales with each reduction, on tiles that differ in how waves share them."""
    shapes = {
        "separate": {"tile": {"m": 16, "n": 32, "k": 256}, "buffers": 3},
        "last_arriver": {"tile": {"m": 16, "n": 32, "k": 256}, "buffers": 4},
        "none": {"tile": {"m": 32, "n": 256, "k": 128}, "buffers": 2},
    }
    return [
        make_instance("gemm_fp8", arch, scales=scales, reduction=reduction, **shape)
        for scales in ("row", "block")
        for reduction, shape in shapes.items()
    ]


def shipped(*arches, sets=()):
    """Those without groups."""
    instances = select(None, sets, arches, ["gemm_fp8_*"]).instances
    return [each for each in instances if not each.variant.grouped]


def named(lib, scales, reduction, pipeline="baseline"):
    wanted = {
        "scales": scales.replace("tensor", "row"),
        "reduction": reduction,
        "pipeline": pipeline,
    }
    return next(
        each.name
        for each in Manifest.read(lib.folder).instances
        if each.arch == lib.device.arch and wanted.items() <= each.axes.items()
    )


def fp8(lib, values):
    return np.asarray(values, np.float32).astype(numpy_dtype("fp8", find_arch(lib.device.arch)))


def arguments(lib, **fields):
    return trial.arguments(GemmProblem(**fields), find_arch(lib.device.arch))


def assert_right(lib, **fields):
    outcome = trial.attempt(lib, GemmProblem(**fields))
    assert outcome.passed, [str(each) for each in outcome.comparisons]
    return outcome


@st.composite
def problems(draw, lib, longest_side):
    """Fields for `assert_right`, with any of the library's instances or with the selector's."""
    fields = {
        "m": draw(st.integers(0, longest_side)),
        "n": draw(st.integers(0, longest_side)),
        "k": 16 * draw(st.integers(0, 90)),
        "scales": draw(st.sampled_from(SCALE_MODES)),
        "out_dtype": draw(st.sampled_from(OUT_DTYPES)),
        "bias": draw(st.sampled_from((None, *OUT_DTYPES))),
        "views": draw(st.sampled_from(("contiguous", "strided"))),
        "exact": draw(st.booleans()),
        "seed": draw(st.integers(0, 99)),
    }
    fitting = [
        each
        for each in Manifest.read(lib.folder).instances
        if each.arch == lib.device.arch
        and each.axes.get("groups") == "without"
        and each.axes["scales"] == fields["scales"].replace("tensor", "row")
        and (fields["k"] or each.axes["pipeline"] == "baseline")
    ]
    instance = draw(st.sampled_from([None, *fitting]))
    splits = instance is None or instance.axes["reduction"] != "none"
    split_k = draw(st.sampled_from([None, 1, 2, 3, 5, 11])) if splits else None
    return fields | {"instance": instance and instance.name, "split_k": split_k}


def check_cancelling_partials(lib, instance, scales):
    """Two splits hold 2^22 and -2^22, and 1 is left. No type narrower than fp32 would keep it."""
    a, b = np.zeros((1, 768)), np.zeros((1, 768))
    a[0, :256], b[0, :256] = 128, 128
    a[0, 256], b[0, 256] = 1, 1
    a[0, 512:], b[0, 512:] = 128, -128
    one = np.ones((1, 6), np.float32) if scales == "block" else 1.0
    for split_k in (1, 2, 3):
        options = {"instance": instance, "split_k": split_k, "out_dtype": "fp32"}
        assert lib.gemm_fp8(fp8(lib, a), fp8(lib, b), one, one, **options).item() == 1


def check_every_mx_code(lib, dtype, b_dtype, **options):
    """Each row of b has one byte that is not zero, so that a NaN spoils no other."""
    codes = np.arange(256, dtype=np.uint8)
    b = np.zeros((256, 16 if b_dtype == "fp4" else 32), np.uint8)
    b[codes, codes % b.shape[1]] = codes
    if b_dtype == "fp4":
        values = np.stack([E2M1[b & 15], E2M1[b >> 4]], -1).reshape(256, 32)
    else:
        values = (b := b.view(NUMPY["fp8"])).astype(float)
    a = np.eye(32, dtype=NUMPY[dtype])
    a_scale = np.full((32, 1), 127, np.uint8) if dtype == "fp8" else None
    for exponent in (*EXPONENTS, 255):
        factor = np.nan if exponent == 255 else 2.0 ** (exponent - 127)
        b_scale = np.full((256, 1), exponent, np.uint8)
        out = lib.gemm_mx(a, b, a_scale, b_scale, out_dtype="fp32", **options)
        np.testing.assert_array_equal(out, np.eye(32) @ values.T * factor, f"{exponent} {options}")


def check_one_scale_past_fp16(lib, n, **options):
    """Whichever thread loads it, and in whichever window, no wave may fold it into its weights."""
    blocks, ones = 70, 0x22
    a, b = np.ones((1, 32 * blocks), np.float16), np.full((n, 16 * blocks), ones, np.uint8)
    for row, block in [(0, 0), (n - 1, 5), (n // 2 + 1, 33), (3, blocks - 1)]:
        b_scale = np.full((n, blocks), 127, np.uint8)
        b_scale[row, block] += 17
        out = lib.gemm_mx(a, b, None, b_scale, out_dtype="fp32", **options)
        np.testing.assert_array_equal(out[0], 32 * (2.0 ** (b_scale - 127)).sum(1), str(options))

"""`gemm_mx` on the emulator. tests/test_default_set.py tries every arch, and the simulator."""

import ml_dtypes
import numpy as np
import pytest

import hipkiln
from gemm.helpers import NUMPY, check_every_mx_code, check_one_scale_past_fp16
from hipkiln import InputError, UnsupportedError
from hipkiln.arches import ARCHES
from hipkiln.matrix import make_instance, select
from hipkiln.ops.base import Unworkable
from hipkiln.ops.gemm_mx.cases import edge_cases
from hipkiln.ops.gemm_mx.problem import MxProblem
from hipkiln.ops.gemm_mx.trial import judge
from hipkiln.runtime import log
from hipkiln.tools import trial
from hipkiln.tools.inspect import inspect
from support.arches import AMD_ARCHES
from support.built import build
from support.dispatched import dispatched

SMALL = {"tile": {"m": 16, "n": 32, "k": 128}, "waves": 2, "buffers": 2, "reduction": "none"}
# Each way to widen: gfx90a has no FP8 and flushes denormals, and gfx950 has conversions.
KINDS = [
    ("gfx90a", "fp16", "fp8"),
    ("gfx90a", "bf16", "fp8"),
    ("gfx90a", "fp16", "fp4"),
    ("gfx950", "bf16", "fp4"),
    ("gfx950", "fp16", "fp4"),
    ("gfx950", "bf16", "fp8"),
    ("gfx950", "fp8", "fp4"),
]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mx")
    instances = [make_instance("gemm_mx", on, dtype=a, b_dtype=b, **SMALL) for on, a, b in KINDS]
    build(instances, folder)
    return lambda arch="gfx950": hipkiln.load(folder, device=f"emulator:{arch}")


def arguments(**fields):
    return trial.arguments(MxProblem(**fields), ARCHES["gfx950"])


@pytest.mark.parametrize(("arch", "dtype", "b_dtype"), KINDS)
def test_every_code_is_exact_under_any_scale(load, arch, dtype, b_dtype):
    check_every_mx_code(load(arch), dtype, b_dtype)


def test_one_scale_that_cannot_be_folded_among_many_that_can(load):
    check_one_scale_past_fp16(load(), n=32)


@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
def test_a_scale_of_255_makes_its_own_column_nan_and_no_other(load, dtype):
    call = arguments(m=2, n=3, k=160, dtype=dtype)
    call["b"][1], call["b_scale"] = 0, call["b_scale"].copy()
    call["b_scale"][1, 4] = 255
    assert np.isnan(load().gemm_mx(**call)).tolist() == [[False, True, False]] * 2


def test_scales_of_a_and_b_that_cancel(load):
    a, ones = np.ones((1, 64), NUMPY["fp8"]), np.full((1, 32), 0x22, np.uint8)
    scales = np.array([[254, 0]], np.uint8)
    assert load().gemm_mx(a, ones, scales, scales[:, ::-1]).item() == 64


@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
def test_edges_and_the_width_of_gpt_oss(load, dtype):
    instance = make_instance("gemm_mx", "gfx950", dtype=dtype, **SMALL)
    gpt_oss = MxProblem(m=5, groups=3, n=33, k=2880, dtype=dtype, exact=True, out_dtype="fp32")
    for case in (*edge_cases(instance.name, instance.axes), gpt_oss):
        (comparison,) = trial.attempt(load(), case).comparisons
        assert comparison.passed and not (case.exact and comparison.largest_error), case.flags


@pytest.mark.parametrize("exact", [False, True])
def test_the_judge_notices_one_wrong_scale_and_traded_halves(load, exact):
    call = arguments(m=2, n=2, k=2880, out_dtype="fp32", exact=exact)
    b_scale, b = call["b_scale"].copy(), call["b"]
    b_scale[1, b_scale[1].argmax()] -= 1
    for wrong in ({"b_scale": b_scale}, {"b": b << 4 | b >> 4}):
        assert not judge(call, load().gemm_mx(**call | wrong))[0].passed


def test_scales_may_be_e8m0_and_have_any_strides(load):
    call = arguments(m=3, groups=2, n=5, k=96, dtype="fp8")
    for name in ("a_scale", "b_scale"):
        call[name] = np.asfortranarray(call[name]).view(ml_dtypes.float8_e8m0fnu)
    assert judge(call, load().gemm_mx(**call))[0].passed


def test_torchs_own_dtypes_directly_and_through_dlpack(load):
    torch = pytest.importorskip("torch", "2.8")

    class Foreign:
        def __init__(self, tensor):
            self.__dlpack_device__, self.tensor = tensor.__dlpack_device__, tensor

        def __dlpack__(self, **options):
            return self.tensor.__dlpack__(**options)

    b, b_scale = hipkiln.quantize(torch.full((4, 64), 0.75), "mxfp4", "b")
    a, b = torch.ones(2, 64).bfloat16(), b.view(torch.float4_e2m1fn_x2)
    for weights in (b, Foreign(b)):
        out = load().gemm_mx(a, weights, None, b_scale.view(torch.float8_e8m0fnu))
        assert torch.equal(out, torch.full((2, 4), 48.0).bfloat16())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"a": c["a"][:, :48], "b": c["b"][:, :24]}, "48; it must be a multiple of 32"),
        (lambda c: {"b": c["b"][:, :16]}, r"it must be \[N, K/2\] = \[5, 32\]"),
        (lambda c: {"b": c["b"].view(ml_dtypes.float8_e4m3fnuz)}, "b is float8_e4m3fnuz; it must"),
        (lambda c: {"b": np.tile(c["b"], 2)}, "if it is MXFP8, view it as float8_e4m3fn"),
        (lambda c: {"b": c["b"].view(np.int8)}, "MXFP4, view them as uint8"),
        (lambda c: {"b": c["a"]}, "b is bf16; it must be float8_e4m3fn, or pairs of FP4"),
        (lambda c: {"a": c["a"].astype("f4")}, "a is fp32; it must be bf16, fp16"),
        (lambda c: {"a_scale": c["b_scale"][:3]}, "a is bf16, so it takes no a_scale"),
        (lambda c: {"a": c["a"].astype(NUMPY["fp8"])}, "a_scale is missing"),
        (lambda c: {"b_scale": None}, "b_scale is missing"),
        (lambda c: {"b_scale": 1.0}, "b_scale must be a NumPy array"),
        (lambda c: {"b_scale": np.ones((5, 2), "f4")}, "it must be uint8 or float8_e8m0fnu"),
        (lambda c: {"b_scale": c["b_scale"].T}, r"it must be \[N, K/32\] = \[5, 2\]"),
        (
            lambda c: {"a": c["a"].astype("f2"), "b": np.zeros((5, 64), NUMPY["fp8"])},
            "dtype: fp16, b_dtype: fp8}",
        ),
    ],
)
def test_refusals_name_their_cause(load, change, message):
    call = arguments(m=3, n=5, k=64)
    with pytest.raises(InputError, match=message):
        load().gemm_mx(**call | change(call))


def test_mx_activations_are_refused_without_the_instructions(load):
    with pytest.raises(UnsupportedError, match="gfx90a has no scaled matrix instructions"):
        load("gfx90a").gemm_mx(**arguments(dtype="fp4"))
    with pytest.raises(Unworkable, match="gfx1201 has no scaled matrix instructions"):
        make_instance("gemm_mx", "gfx1201", dtype="fp8")


def test_the_log_has_the_call(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HIPKILN_LOG", str(tmp_path / "log"))
    fields = dict(m=6, groups=3, n=5, k=96, dtype="fp8")
    load().plan_gemm_mx(**arguments(**fields))
    assert [*log.read(tmp_path / "log").values()] == [MxProblem(**fields)]


@pytest.mark.parametrize("arch", ARCHES)
def test_default_serves_every_pair_of_types_that_the_arch_can(arch):
    instances = select(None, ["default"], [arch], ["gemm_mx_*"]).instances
    dtypes = ["bf16", "fp16"] + ["fp8", "fp4"] * (arch in ("gfx950", "gfx1250"))
    portable = [each.axes for each in instances if each.pipeline == "baseline"]
    served = {(axes["dtype"], axes["b_dtype"]) for axes in portable if axes["reduction"] != "none"}
    assert served == {(a, b) for a in dtypes for b in ("fp4", "fp8")}


@pytest.mark.parametrize("arch", [name for name in AMD_ARCHES if ARCHES[name].rates])
def test_tiles_for_decode_have_enough_weights_in_flight_for_the_memory(arch):
    """The rates are for 80% of its bandwidth."""
    rates, cus = ARCHES[arch].rates, ARCHES[arch].cus_per_four_simds
    needed = rates.memory_bytes / 0.8 * rates.memory_latency / cus
    instances = select(None, ["default"], [arch], ["gemm_mx_*", "gemm_fp8_*_grouped_*"]).instances
    for_decode = [each for each in instances if each.tile.m <= 32]
    assert for_decode
    for each in for_decode:
        step_bytes = each.variant.b.bytes_of(each.tile.n * each.tile.k)
        assert each.workgroups_per_cu * (each.buffers - 1) * step_bytes >= needed, each.name


@pytest.mark.parametrize(
    ("pattern", "floor"), [("fp8_fp8_staggered_*", 0.75), ("bf16_fp4_*_m128_n256_*", 0.58)]
)
def test_the_large_loops_of_gfx950_keep_their_floors_as_modelled(tmp_path, pattern, floor):
    instances = select(None, ["default"], ["gfx950"], [f"gemm_mx_{pattern}"]).instances
    manifest = build(instances, tmp_path, toolchain="bundled").manifest
    (built,) = manifest.instances
    report = inspect(tmp_path, manifest, built, paths=True)
    assert report.spills == 0 and report.busy_by_call["with scales"] >= floor


@pytest.mark.parametrize(
    ("arch", "dtype", "b_dtype", "tiles"),
    [
        ("sm_90", "bf16", "fp4", [32, 32, 128, 128]),
        ("sm_90", "bf16", "fp8", [32, 32, 128, 128]),
        ("sm_90", "fp16", "fp4", [16, 128, 128, 128]),
        ("sm_90", "fp16", "fp8", [16, 64, 64, 64]),
        ("gfx950", "bf16", "fp8", [16, 64, 64, 128]),
    ],
)
def test_larger_groups_get_taller_tiles(arch, dtype, b_dtype, tiles):
    chosen = []
    for rows in (16, 32, 64, 512):
        problem = MxProblem(groups=32, m=32 * rows, n=2880, k=2880, dtype=dtype, b_dtype=b_dtype)
        (instance,) = dispatched(arch, problem)
        chosen.append(instance.tile.m)
    assert chosen == tiles

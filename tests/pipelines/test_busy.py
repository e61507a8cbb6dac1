"""How busy the dispatched kernels keep the matrix unit, as modelled. These are not speeds."""

from dataclasses import replace

import pytest

from hipkiln.matrix import make_instance
from hipkiln.ops.attention.cases import steady_cases
from hipkiln.ops.attention.pipelines.speeds import MODELLED
from hipkiln.ops.attention.traffic import traffic
from hipkiln.ops.gemm_fp8.problem import GemmProblem
from hipkiln.tools.inspect import inspect
from hipkiln.tools.inspect.paths import simulated_path, simulated_trips
from support.built import build
from support.dispatched import SHAPES, dispatched

pytestmark = pytest.mark.slow

ARCHES = ("gfx942", "gfx950")
PREFILL = SHAPES["llama70b"]
FP8 = replace(PREFILL, dtype="fp8")
GEMM = GemmProblem(m=4096, n=4096, k=4096, scales="row")
# The least percentage on each of those arches.
FLOORS = {
    "dense": (PREFILL, 88, 88),
    "paged": (replace(PREFILL, page_size=16), 82, 82),
    "d64": (replace(PREFILL, head_dim=64), 70, 60),
    "d256": (replace(PREFILL, head_dim=256), 78, 80),
    "d256-paged": (replace(PREFILL, head_dim=256, page_size=16), 75, 78),
    "fp8-cache": (replace(PREFILL, kv_dtype="fp8"), 65, 65),
    # A ninth of these two loops' products only sums the weights: 74 is 65 without it, and 59 is 52.
    "fp8": (FP8, 74, 59),
    "fp8-paged": (replace(FP8, page_size=16), 64, 50),
    # A CU's 1,000 FLOP a cycle are 49% on gfx942, and 1,900 are 47% on gfx950.
    "latent": (traffic(0)["latent-h128"], 49, 47),
    "few-tiles": (replace(PREFILL, heads=8, seqlen_q=512, seqlen_k=4096), 55, 45),
    "d256-ragged": (replace(traffic(0)["chunks-and-decodes"], head_dim=256), 75, 69),
    "gemm-row": (GEMM, 90, 90),
    "gemm-block": (replace(GEMM, scales="block"), 88, 75),
}


@pytest.mark.parametrize("arch", ARCHES)
def test_no_loop_falls_below_its_floor(arch, tmp_path):
    instances = {name: dispatched(arch, problem)[-1] for name, (problem, *_) in FLOORS.items()}
    manifest = build(list(instances.values()), tmp_path, toolchain="bundled").manifest
    built = {each.name: each for each in manifest.instances}
    below = {}
    for name, (_, *floors) in FLOORS.items():
        report = inspect(tmp_path, manifest, built[instances[name].name])
        assert report.spills == 0, name
        if (busy := round(100 * report.modelled.busy)) < floors[ARCHES.index(arch)]:
            below[name] = busy, report.modelled.idle
    assert below == {}


def report_on(instance, folder, **options):
    manifest = build([instance], folder, toolchain="bundled").manifest
    return inspect(folder, manifest, manifest.instances[0], **options)


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize(("heads", "floors"), [(8, (55, 45)), (32, (72, 64))])
def test_a_small_grid_keeps_its_floor_with_one_workgroup_on_a_cu(arch, heads, floors, tmp_path):
    problem = replace(PREFILL, batch=1, heads=heads, seqlen_q=1024, seqlen_k=1024)
    report = report_on(*dispatched(arch, problem), tmp_path)
    assert 100 * report.busy_alone >= floors[ARCHES.index(arch)]


@pytest.mark.parametrize(("arch", "softcap", "alibi"), [("gfx942", 52, 70), ("gfx950", 40, 60)])
def test_softcap_and_alibi_keep_their_floors_on_their_own_paths(arch, softcap, alibi, tmp_path):
    report = report_on(*dispatched(arch, replace(PREFILL, alibi=True)), tmp_path, paths=True)
    busy = {call: 100 * share for call, share in report.busy_by_call.items()}
    assert softcap <= busy["softcap"] < busy["plain"] and alibi <= busy["ALiBi"] < busy["plain"]


def causal_prefill(arch, folder):
    """The built prefill kernel, and a causal call that has both plain and masked steps."""
    manifest = build(dispatched(arch, PREFILL), folder, toolchain="bundled").manifest
    (built,) = manifest.instances
    plain = steady_cases(built.name, built.axes)["plain"]
    return manifest, built, replace(plain, seqlen_k=1088, causal=True)


@pytest.mark.parametrize(("arch", "aiters"), [("gfx942", 670), ("gfx950", 378)])
def test_a_masked_step_has_no_more_instructions_than_aiters(arch, aiters, tmp_path):
    manifest, built, causal = causal_prefill(arch, tmp_path)
    trips = simulated_trips(tmp_path, manifest, built, causal)
    plain, masked = sorted(len(loop.instructions) / 2 for loop, _ in trips)  # Two steps a trip.
    assert plain + 64 <= masked <= aiters


@pytest.mark.parametrize(("arch", "aiters"), [("gfx942", 495), ("gfx950", 465)])
def test_the_prologue_has_no_more_instructions_than_aiters(arch, aiters, tmp_path):
    manifest, built, causal = causal_prefill(arch, tmp_path)
    lines = built.listing.read(tmp_path).decode().splitlines()
    path = simulated_path(tmp_path, manifest, built, causal)
    assert 200 < ["v_mfma" in lines[line - 1] for line in path].index(True) <= aiters


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize(("head_dim", "floor"), [(128, 73), (160, 62)])
def test_radeon_loops_read_ahead_of_their_products(arch, head_dim, floor, tmp_path):
    report = report_on(*dispatched(arch, replace(PREFILL, head_dim=head_dim)), tmp_path)
    assert 100 * report.modelled.busy >= floor and report.modelled.idle["LDS wait"] < 0.12


@pytest.mark.parametrize("loop", MODELLED, ids=str)
def test_the_dispatcher_ranks_by_what_the_model_says(loop, tmp_path):
    arch, pipeline, tile_q = loop
    axes = {"dtype": "bf16", "head_dim": 128, "pipeline": pipeline, "tile": {"q": tile_q}}
    columns = [{}, {"kv_layout": "paged"}, {"kv_layout": "paged", "tile_order": "even"}]
    instances = [make_instance("attention", arch, **axes, **each) for each in columns]
    manifest = build(instances, tmp_path, toolchain="bundled").manifest
    built = {each.name: each for each in manifest.instances}
    dense, paged, even = (inspect(tmp_path, manifest, built[each.name]) for each in instances)
    found = (100 * dense.busy_alone, 100 * paged.busy_alone, 100 * even.modelled.busy)
    assert found == pytest.approx(tuple(MODELLED[loop]), abs=3)

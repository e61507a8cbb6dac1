"""How busy the dispatched kernels keep the matrix unit, as modelled. These are not speeds."""

from dataclasses import replace

import pytest

from hipkiln.arches import ARCHES as RECORDS
from hipkiln.ops.attention.traffic import traffic
from hipkiln.ops.gemm_fp8.problem import GemmProblem
from hipkiln.toolchain import build
from hipkiln.tools.inspect import inspect
from hipkiln.tools.inspect.model import modelled
from support.dispatched import SHAPES, dispatched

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
    # A CU's 1,900 FLOP a cycle are 47% on gfx950.
    "latent": (traffic(0)["latent-h128"], 35, 47),
    "gemm-row": (GEMM, 90, 90),
    "gemm-block": (replace(GEMM, scales="block"), 88, 75),
}


@pytest.mark.parametrize("arch", ARCHES)
def test_no_loop_falls_below_its_floor(arch, tmp_path):
    instances = {name: dispatched(arch, problem)[0] for name, (problem, *_) in FLOORS.items()}
    manifest = build(list(instances.values()), tmp_path, toolchain="bundled").manifest
    built = {each.name: each for each in manifest.instances}
    below = {}
    for name, (_, *floors) in FLOORS.items():
        report = inspect(tmp_path, manifest, built[instances[name].name])
        assert report.spills == 0, name
        if (busy := round(100 * report.modelled.busy)) < floors[ARCHES.index(arch)]:
            below[name] = busy, report.modelled.idle
    assert below == {}


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize(("heads", "floors"), [(8, (48, 41)), (32, (68, 64))])
def test_a_small_grid_keeps_its_floor_with_one_workgroup_on_a_cu(arch, heads, floors, tmp_path):
    problem = replace(PREFILL, batch=1, heads=heads, seqlen_q=1024, seqlen_k=1024)
    manifest = build(dispatched(arch, problem), tmp_path, toolchain="bundled").manifest
    report = inspect(tmp_path, manifest, manifest.instances[0])
    alone = modelled(RECORDS[arch], report.instance, report.busiest_loop, report.waves, 1)
    assert 100 * alone.busy >= floors[ARCHES.index(arch)], alone.idle

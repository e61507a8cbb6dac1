"""The shipped `default` set, compiled. `make verify` does every instance; this is CI's share."""

import re
from fnmatch import fnmatch

import pytest

from hipkiln.arches import ARCHES
from hipkiln.errors import HipkilnError
from hipkiln.matrix import SHIPPED, select
from hipkiln.runtime.drivers.base import CPU_KINDS
from hipkiln.toolchain.compilers import Compilers
from hipkiln.tools.verify import verify
from support.arches import MAIN_ARCHES
from support.built import build
from support.needs import needs
from support.planning import default_instances

pytestmark = pytest.mark.slow

_SIZES = ("tile", "waves", "waves_per_eu", "head_dim", "head_dim_v", "buffers")


def traits(instance):
    """What takes an instance through other code than its neighbours."""
    layout = ("instruction", "queries_in_lds", "value_bundle")
    found = {(name, str(value)) for name, value in instance.axes.items() if name not in _SIZES}
    found |= {(name, getattr(instance, name, None)) for name in layout}
    found.add(("shares V's columns", getattr(instance, "waves_v", 1) > 1))
    found.add((instance.axes.get("pipeline"), "ragged", instance.axes.get("head_dim", 0) % 32 > 0))
    return {(instance.op, *trait) for trait in found}


def covering_sample(instances):
    """A few instances that between them have every trait."""
    missing, sample = set().union(*map(traits, instances)), []
    while missing:
        sample.append(max(instances, key=lambda each: len(traits(each) & missing)))
        missing -= traits(sample[-1])
    return sample


def spilling(manifest):
    return [each.name for each in manifest.instances if each.spills or each.scratch_bytes]


def assert_each_kernel_awaits_the_one_before(ptx):
    """The CUDA driver starts kernels early, so one that does not wait reads unfinished results.

    A merge may read sequence lengths first: the split launch has awaited their writer.
    """
    kernels = ptx.split(".visible .entry ")[1:]
    assert kernels
    for kernel in kernels:
        before, wait, _ = kernel.partition("griddepcontrol.wait")
        early = set(re.findall(r"\b(?:ld|st|atom|red|cp\.async)\S*\.global\S*", before))
        lengths = {"ld.global.u32"} if kernel.partition("(")[0].endswith("_merge") else set()
        assert wait and early <= lengths
        assert ".global.nc" not in kernel


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_it_compiles_without_spills_and_a_covering_sample_is_right(arch, tmp_path):
    instances = default_instances(arch)
    sample = covering_sample(instances)
    result = build(instances if arch == "gfx942" else sample, tmp_path, toolchain="bundled")
    manifest = result.manifest
    assert (spilling(manifest), result.warnings) == ([], {})
    if ARCHES[arch].emulated:
        names = {each.name for each in sample}
        chosen = [each for each in manifest.instances if each.name in names]
        placed = [(each, f"{kind}:{arch}") for each in chosen for kind in CPU_KINDS]
        verdicts = list(verify(tmp_path, manifest, placed))
        assert [failure for each in verdicts for failure in each.failures] == []
        assert len(verdicts) == 2 * len(sample)
        simulated = [each.coverage for each in verdicts if each.coverage]
        assert len(simulated) == len(sample)
        assert sum(c.reached for c in simulated) >= 0.9 * sum(c.total for c in simulated)
    else:
        for each in manifest.instances:
            assert_each_kernel_awaits_the_one_before(each.listing.read(tmp_path).decode())


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1250", "sm_90"])
def test_a_backward_instance_of_each_pipeline_is_right(arch, tmp_path):
    """Its machine code, that is. The other tests run the source."""
    dtype = "fp16" if arch == "gfx90a" else "bf16"
    patterns = [f"attn_bwd_{dtype}_d128_[iw]*_p1_*", f"attn_bwd_{dtype}_d128_baseline_*"]
    if arch == "gfx942":
        patterns += ["attn_bwd_fp16_d64_interleaved_p2_*", "attn_bwd_fp16_d64_general_*"]
    training = select(SHIPPED, ["training"], [arch]).instances
    sample = [each for each in training if any(fnmatch(each.name, p) for p in patterns)]
    manifest = build(sample, tmp_path, toolchain="bundled").manifest
    assert manifest.instances and spilling(manifest) == []
    if ARCHES[arch].emulated:
        placed = [(each, f"simulator:{arch}") for each in manifest.instances]
        assert [f for each in verify(tmp_path, manifest, placed) for f in each.failures] == []
    else:
        for each in manifest.instances:
            assert_each_kernel_awaits_the_one_before(each.listing.read(tmp_path).decode())


def test_gfx942_has_no_spills_through_hipcc(tmp_path):
    """`.ci/run` points hipcc at clang 19, the generation in ROCm 6.4.

    It has no time for the fp16 instances that also exist in bf16, beyond a covering sample.
    """
    try:
        Compilers().choose(ARCHES["gfx942"], "hipcc")
    except HipkilnError as error:
        needs(False, str(error))
    instances = default_instances("gfx942")
    names = {each.name for each in instances}
    twins = {name.replace("bf16", "fp16") for name in names if "bf16" in name}
    twins -= {each.name for each in covering_sample(instances)}
    chosen = [each for each in instances if each.name not in twins]
    assert spilling(build(chosen, tmp_path, toolchain="hipcc", launcher=[]).manifest) == []

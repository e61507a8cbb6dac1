"""The `default` set has no hole and no dead weight. These tests need its rows, and no kernel."""

import re
from itertools import product
from pathlib import Path

import pytest

from hipkiln.arches import ARCHES
from hipkiln.errors import UnsupportedError
from hipkiln.ops.attention.workloads import SUITES
from hipkiln.tools.explain import explain
from support import planning
from support.arches import MAIN_ARCHES
from support.planning import ALL_FP8, FP8_CACHE, HEAD_DIMS, LAYOUTS, SIXTEEN_BIT, call, plan

# Batch, heads, KV heads, queries.
DECODE = ((64, 32, 8, 1), (4, 32, 8, 16))
PREFILL = ((8, 64, 8, 4096), (1, 8, 8, 512), (1, 32, 8, 1024), (64, 32, 8, 40), (16, 32, 32, 384))
# With as many keys as queries.
PROMPTS = ((1, 2, 2, 256), (1, 8, 8, 512), (1, 32, 8, 1024), (1, 64, 8, 4096))
MANUAL = Path(__file__).parents[2] / "docs/attention.md"


def dtypes_of(arch):
    return SIXTEEN_BIT + (FP8_CACHE + ALL_FP8 if ARCHES[arch].fp8 else ())


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_every_promised_call_is_served_and_every_instance_serves_one(arch):
    instances = {each.name: each for each in planning.default_instances(arch)}
    reached = set()
    for problem in (each for suite in SUITES.values() for each in suite.values()):
        planned = explain(planning.default_dispatcher(arch), problem, ARCHES[arch]).planned
        reached.update(launch.instance for launch in planned.launches)
    for dtypes, dims, layout in product(dtypes_of(arch), HEAD_DIMS, LAYOUTS):
        cases = [(shape, False, True) for shape in DECODE + PREFILL]
        cases += product((*DECODE, PREFILL[0]), [True, "bias"], [True, False])
        for shape, general, aligned in cases:
            launches = plan(
                arch, **call(arch, dtypes, dims, layout, shape, general, aligned)
            ).launches
            chosen = [instances[launch.instance] for launch in launches]
            reached.update(launch.instance for launch in launches)
            if aligned and (dtypes[1] != "fp8" or dims[0] % 16 == 0):
                assert all(each.variant.loads == "wide" for each in chosen)
                if shape in DECODE or layout.startswith("packed"):
                    assert chosen[0].shares_keys
        for shape, general in product(PROMPTS, (False, True)):
            arguments = call(arch, dtypes, dims, layout, shape, general, keys=shape[-1])
            reached.update(launch.instance for launch in plan(arch, **arguments).launches)
    # test_invariance.py and masks/test_dispatch.py reach the others.
    usual = {n for n, each in instances.items() if each.op == "attention" and not each.is_invariant}
    masked = {name for name in usual if instances[name].has_prelude}
    assert usual - masked - reached == set()
    assert len(instances) - len(masked) <= 250 and len(masked) <= 64


@pytest.mark.parametrize("arch", MAIN_ARCHES)
@pytest.mark.parametrize("dim", [64, 72, 96, 128, 160, 256])
def test_common_head_dims_have_plain_instances_of_their_own_size(arch, dim):
    instances = {each.name: each for each in planning.default_instances(arch)}
    for dtypes, layout, causal in product(SIXTEEN_BIT, LAYOUTS, (False, True)):
        arguments = call(arch, dtypes, (dim, dim), layout, PREFILL[0])
        chosen = instances[plan(arch, **arguments, causal=causal).launches[-1].instance]
        assert (chosen.variant.scores, chosen.variant.loads) == ("plain", "wide")
        padding = max(chosen.padded_head_dim, chosen.padded_head_dim_v) - dim
        assert padding < max(16, chosen.instruction.rows, chosen.instruction.depth)


@pytest.mark.parametrize("arch", [name for name in MAIN_ARCHES if not ARCHES[name].fp8])
@pytest.mark.parametrize("dtypes", FP8_CACHE + ALL_FP8)
def test_fp8_is_refused_by_name_where_the_arch_has_none(arch, dtypes):
    with pytest.raises(UnsupportedError, match=f"{arch} has no FP8"):
        plan(arch, **call(arch, dtypes, (128, 128), "dense", PREFILL[0]))


def served_head_dims(arch, dtypes, shape):
    try:
        for each, layout, general in product(dtypes, LAYOUTS, (False, True)):
            plan(arch, **call(arch, each, (576, 512), layout, shape, general))
    except UnsupportedError:
        return "refused"
    return "to 576 / 512"


def test_the_manuals_table_is_what_the_dispatcher_answers():
    lines = [
        "| Arch | Evidence | fp16, bf16 | FP8 cache | FP8 Q, K, V | FP8 encoding "
        "| Matrix instructions |",
        "|---|---|---|---|---|---|---|",
    ]
    for name in MAIN_ARCHES:
        arch = ARCHES[name]
        served = [
            {served_head_dims(name, dtypes, shape) for shape in (DECODE[0], PREFILL[0])}
            for dtypes in (SIXTEEN_BIT, FP8_CACHE, ALL_FP8)
        ]
        used = {i.instruction for i in planning.default_instances(name) if i.op == "attention"}
        shapes = [f"{i}{' (FP8)' * (i.element_bytes == 1)}" for i in arch.instructions if i in used]
        cells = [
            name,
            "compiled, emulated, simulated" if arch.emulated else "ran on hardware",
            *(" or ".join(sorted(each)) for each in served),
            {"ocp": "`float8_e4m3fn`", "fnuz": "`float8_e4m3fnuz`", None: "none"}[arch.fp8],
            ", ".join(shapes) if arch.emulated else "`wgmma`, `mma.sync`",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    table = "\n".join(lines)
    found = re.search(r"^\| Arch \| Evidence.*?(?=\n\n)", MANUAL.read_text(), re.M | re.S)
    assert found and found[0] == table, f"docs/attention.md should have this table:\n\n{table}\n"

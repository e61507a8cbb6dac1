"""What the bundled compiler makes of the dispatched kernels. These are counts, not speeds."""

import math
import re
from dataclasses import replace
from itertools import groupby

import pytest

from hipkiln.ops.attention.traffic import traffic
from hipkiln.tools.inspect import inspect
from support.built import build
from support.dispatched import SHAPES, dispatched

# Per MFLOP of the hot loop, at most: non-matrix instructions, and the vector ones among them.
LIMITS = {
    ("gfx950", "llama70b"): (235, 145),
    ("gfx942", "llama70b"): (330, 230),
    ("gfx90a", "llama70b"): (330, 230),
    ("gfx950", "d256-8k-causal"): (174, 92),
    ("gfx942", "d256-8k-causal-paged"): (270, 190),
    ("gfx1250", "llama70b"): (480, 240),
    ("gfx1201", "llama70b"): (850, 500),
    ("gfx1100", "llama70b"): (1250, 750),
    ("gfx1151", "vit-d72"): (1300, 750),
}
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hot loops")]  # One worker builds them all.
each_kernel = pytest.mark.parametrize("kernel", LIMITS, ids="-".join)


@pytest.fixture(scope="module")
def instances():
    return {(arch, shape): dispatched(arch, SHAPES[shape])[0] for arch, shape in LIMITS}


@pytest.fixture(scope="module")
def reports(instances, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    manifest = build(list(instances.values()), folder, toolchain="bundled").manifest
    built = {each.name: each for each in manifest.instances}
    return {
        kernel: inspect(folder, manifest, built[instance.name], banks=True)
        for kernel, instance in instances.items()
    }


@each_kernel
def test_the_hot_loop_is_lean(reports, kernel):
    loop, (non_matrix, vector) = reports[kernel].loop, LIMITS[kernel]
    assert loop.non_matrix_per_mflop <= non_matrix
    assert loop.vector_per_mflop <= vector


@pytest.mark.parametrize(
    ("arch", "shape", "non_matrix", "vector"),
    [
        ("gfx950", "latent-h128", 230, 110),
        ("gfx942", "latent-h64", 350, 215),
        ("gfx942", "latent-h128", 430, 240),
        ("gfx950", "latent-h16", 730, 310),
        ("gfx942", "latent-h16", 820, 460),
    ],
)
def test_a_latent_loop_is_lean_and_loads_each_key_once(tmp_path, arch, shape, non_matrix, vector):
    heads = int(shape.removeprefix("latent-h"))
    (instance,) = dispatched(arch, replace(traffic(0)["latent-h128"], heads=heads))
    manifest = build([instance], tmp_path, toolchain="bundled").manifest
    report = inspect(tmp_path, manifest, manifest.instances[0], banks=False)
    loop = report.loop
    assert (report.spills, report.errors) == (0, [])
    assert loop.non_matrix_per_mflop <= non_matrix and loop.vector_per_mflop <= vector
    chunks = sum(each.load_bytes == 16 for each in loop.instructions)
    assert chunks == math.ceil(instance.tile_kv * 576 * 2 / (16 * instance.threads))


def test_the_vision_kernel_has_few_instructions_a_wmma(reports):
    assert reports["gfx1151", "vit-d72"].loop.instructions_per_matrix <= 11.8


@each_kernel
def test_causal_and_unmasked_calls_share_a_kernel(instances, kernel):
    arch, shape = kernel
    flipped = replace(SHAPES[shape], causal=not SHAPES[shape].causal)
    assert dispatched(arch, flipped) == [instances[kernel]]


@each_kernel
def test_nothing_spills_and_every_store_is_waited_for(reports, kernel):
    report = reports[kernel]
    assert (report.spills, report.scratch_bytes, report.errors) == (0, 0, [])


@each_kernel
def test_k_and_v_come_16_bytes_a_lane(reports, instances, kernel):
    instance, loop = instances[kernel], reports[kernel].loop
    page_lookups = {4} if instance.variant.kv_layout == "paged" else set()
    assert set(loop.load_widths) - page_lookups == {16}


@each_kernel
def test_reads_of_k_and_v_have_no_bank_conflicts(reports, kernel):
    reads = [use for use in reports[kernel].banks if use.access != "write"]
    assert reads
    assert [use for use in reads if use.conflicts] == []


@each_kernel
def test_two_waves_share_a_simd_up_to_head_dim_128(reports, instances, kernel):
    least = 2 if instances[kernel].variant.head_dim <= 128 else 1
    assert reports[kernel].occupancy.waves_per_simd >= least


def flops_behind_each_load(loop):
    """From the issue of each 16-byte load to the first wait that covers it, going round twice."""
    done, pending, hidden = 0, [], []
    for instruction in loop.instructions * 2:
        done += instruction.flops
        if instruction.load_bytes:
            pending.append((done, instruction.load_bytes))
        wait = re.search(r"vmcnt\((\d+)\)|s_wait_(?:load|async)cnt (\w+)", str(instruction))
        while wait and len(pending) > int(wait[1] or wait[2], 0):
            issued, size = pending.pop(0)
            hidden += [done - issued] * (size == 16)
    return hidden


@each_kernel
def test_each_load_is_in_flight_for_most_of_a_product(reports, instances, kernel):
    instance = instances[kernel]
    product = 2 * instance.wave_rows * instance.tile_kv * instance.padded_head_dim
    assert min(flops_behind_each_load(reports[kernel].loop)) >= 0.75 * product


@pytest.mark.parametrize("kernel", [("gfx950", "llama70b"), ("gfx950", "d256-8k-causal")])
def test_the_softmax_is_spread_between_the_matrix_instructions(reports, kernel):
    instructions = reports[kernel].loop.instructions
    runs = [
        [each.kind for each in run]
        for is_matrix, run in groupby(instructions, key=lambda each: each.kind == "matrix")
        if not is_matrix
    ]
    assert max(run.count("transcendental") for run in runs) <= 3
    interleaved = [run for run in runs if "barrier" not in run]
    assert max(run.count("vector") + run.count("transcendental") for run in interleaved) <= 8
    # Packed fp32 arithmetic cannot run beside a matrix instruction.
    assert not [each for each in instructions if re.match(r"v_pk_\w+_f32", each.opcode)]

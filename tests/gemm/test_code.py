"""What only the compiled code shows."""

import re
from itertools import product

import pytest

from gemm.helpers import EMULATED, shipped
from hipkiln.arches import ARCHES
from hipkiln.library.manifest import Manifest
from hipkiln.matrix import make_instance
from hipkiln.ops.gemm.sides import lds_passes
from support.built import build

WIDE_LOADS = {
    "gfx942": "(?:global|buffer)_load_dwordx4",
    "gfx950": "global_load_lds_dwordx4|buffer_load_dwordx4 .* lds",
    "gfx1201": "global_load_b128",
    "gfx1250": "global_load_async_to_lds_b128",
}
FENCES = {
    "gfx942": ("buffer_wbl2 sc1", "buffer_inv sc1"),
    "gfx950": ("buffer_wbl2 sc1", "buffer_inv sc1"),
    "gfx1250": ("global_wb scope:SCOPE_DEV", "global_inv scope:SCOPE_DEV"),
}


def listings(folder, arch, **axes):
    found = [
        each.listing.read(folder).decode()
        for each in Manifest.read(folder).instances
        if each.arch == arch and axes.items() <= each.axes.items()
    ]
    assert found
    return found


@pytest.mark.parametrize("arch", FENCES)
def test_the_last_arriver_fences_at_device_scope(built, arch):
    release, acquire = FENCES[arch]
    for text in listings(built, arch, reduction="last_arriver"):
        marks = f"{release}|{acquire}|s_barrier(?!_wait)|global_atomic_add"
        order = " ".join(re.findall(marks, text))
        assert f"{release} s_barrier global_atomic_add s_barrier {acquire}" in order


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_streamed_loads_are_those_of_b_alone(arch, tmp_path):
    instance = make_instance("gemm_fp8", arch, tile={"m": 16, "n": 64}, b_loads="streamed")
    build([instance], tmp_path)
    (text,) = listings(tmp_path, arch)
    loads = re.findall(r"global_load(?:_lds)?_dwordx4 .*", text.partition("s_endpgm")[0])
    assert 5 * sum(" nt" in load for load in loads) == 4 * len(loads) > 0


def test_gfx950_multiplies_while_copies_are_in_flight(built):
    for text in listings(built, "gfx950", reduction="separate"):
        blocks = [block for block in re.split(r"^\.LBB", text, flags=re.M) if "v_mfma" in block]
        assert blocks
        assert not any("vmcnt(0)" in block for block in blocks)


def test_gfx942_waits_only_for_the_oldest_buffer(built):
    (text,) = listings(built, "gfx942", scales="row", reduction="last_arriver")
    loop = text[text.index("s_barrier") : text.rindex("v_mfma")]
    loads_per_step, younger_buffers = (16 + 32) * 256 // 16 // 256, 2
    waits = [int(count) for count in re.findall(r"vmcnt\((\d+)\)", loop)]
    assert min(waits) == loads_per_step * younger_buffers


@pytest.mark.slow
@pytest.mark.parametrize("arch", EMULATED)
def test_the_default_set_does_not_spill_and_loads_16_bytes_a_lane(arch, tmp_path):
    """To be quick, it compiles those with the fewest registers to spare."""

    def spare_registers(each):
        return each.registers_for(each.workgroups_per_cu) - each.register_estimate

    instances = {each.name: each for each in sorted(shipped(arch), key=spare_registers)[:4]}
    build(list(instances.values()), tmp_path / "lib", toolchain="bundled")
    for each in Manifest.read(tmp_path / "lib").instances:
        instance = instances[each.name]
        assert (each.spills, each.scratch_bytes) == (0, 0), each.name
        assert each.lds_bytes == instance.lds_bytes
        # Every byte of a stage comes by a wide load, in the prologue and again in the loop.
        loads = len(re.findall(WIDE_LOADS[arch], each.listing.read(tmp_path / "lib").decode()))
        assert loads * 16 * instance.threads >= 2 * instance.stage_bytes, each.name


@pytest.mark.parametrize("arch", [*EMULATED, "sm_90"])
def test_operand_reads_have_no_bank_conflicts(arch):
    for each in shipped(arch, sets=["default", "tuning"]):
        for side in each.sides:
            assert lds_passes(ARCHES[arch], each.instruction, side.line_bytes, side.swizzle) == 1


@pytest.mark.parametrize("arch", EMULATED)
def test_tiles_from_16x32_to_256x256_resolve(arch):
    for m, n in product((16, 32, 64, 128, 256), (32, 64, 128, 256)):
        instance = make_instance("gemm_fp8", arch, tile={"m": m, "n": n})
        assert instance.lds_bytes <= ARCHES[arch].lds_bytes
        assert make_instance("gemm_fp8", arch, **instance.axes) == instance

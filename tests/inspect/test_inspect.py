"""`hipkiln inspect`, on compiled kernels."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from hipkiln.arches import ARCHES
from hipkiln.library.manifest import Manifest
from hipkiln.tools.inspect import inspect
from hipkiln.tools.inspect.occupancy import occupancy
from support.arches import AMD_ARCHES
from support.ungated import without_gate
from toolchain.tools import needs_nvcc

SMALL = "op: attention, dtype: fp16, head_dim: 64, tile: {q: 128, kv: 32}, waves: 4"
TILE_FLOPS = 2 * 128 * 32 * (64 + 64)
PRIMITIVES = "include/hipkiln/amd/primitives.h"


@pytest.fixture(scope="module")
def library(make):
    return make("build", AMD_ARCHES, SMALL)


def report_of(library, arch, **options):
    manifest = Manifest.read(library)
    (instance,) = (each for each in manifest.instances if each.arch == arch)
    return inspect(library, manifest, instance, **options)


@pytest.mark.parametrize("arch", AMD_ARCHES)
def test_the_report_fits_the_source_and_the_compilers_own_figures(library, arch):
    report = report_of(library, arch)
    listing = report.listing.read_text()
    assert report.loop.flops == TILE_FLOPS // 4
    assert set(report.loop.load_widths) == {16}
    assert report.occupancy.waves_per_simd == int(re.search(r"; Occupancy: (\d+)", listing)[1])
    assert report.lds_bytes == int(re.search(r"; LDSByteSize: (\d+)", listing)[1])
    assert report.errors == []
    lines = listing.split("\n")
    assert all(lines[each.line - 1].split()[0] == each.opcode for each in report.loop.instructions)


def test_many_instances_get_a_row_each(hipkiln, library):
    text = hipkiln("inspect", library)
    assert re.findall(r"^attn_\w+_(gfx\w+)\s+\d+ ", text, re.MULTILINE) == [
        each.arch for each in Manifest.read(library).instances
    ]
    assert "not speeds" in text


def test_one_instance_gets_its_strip_and_listing(hipkiln, library):
    loop = report_of(library, "gfx942").loop
    text = hipkiln("inspect", library, "--arch", "gfx942", "--listing")
    strip = "".join(re.findall(r"^[MveLGsw|.]+$", text, re.MULTILINE))
    assert (len(strip), strip.count("M")) == (len(loop.instructions), loop.mix["matrix"])
    listed = re.findall(r"^ +(\d+) (.) (.+?)(?:  ; modelled idle .*)?$", text, re.MULTILINE)
    assert listed == [
        (str(each.line), letter, str(each))
        for each, letter in zip(loop.instructions, strip, strict=True)
    ]
    assert re.search(r"\.h:\d+ +read +\d+ +\d+ +0 +1-way +measured", text)
    coloured = hipkiln("inspect", library, "--arch", "gfx942", "--no-banks", color=True)
    assert "\x1b[91mM" in coloured
    assert "bank" not in coloured


def test_one_instance_gets_its_modelled_stalls(hipkiln, library):
    modelled = report_of(library, "gfx942").modelled
    text = hipkiln("inspect", library, "--arch", "gfx942", "--listing", "--no-banks")
    assert f"modelled   the matrix unit is busy {modelled.busy:.0%} of the time" in text
    cause, line, _ = modelled.stalls[0]
    assert re.search(rf"^{cause} +{modelled.idle[cause]:.0%} +{line}\b", text, re.MULTILINE)
    assert re.search(rf"^ +{line} .* ; modelled idle .*%: {cause}", text, re.MULTILINE)


def test_the_simulated_path_of_a_plain_call_is_mostly_the_hot_loop(hipkiln, library):
    report = report_of(library, "gfx942", paths=True)
    commonest, _ = max(report.trips["plain"], key=lambda trip: trip[1])
    assert commonest.flops == report.loop.flops
    assert report.busy_by_call == {"plain": pytest.approx(report.modelled.busy, abs=0.04)}
    one = ("inspect", library, "--arch", "gfx942", "--no-banks")
    assert f"simulated calls: plain {report.busy_by_call['plain']:.0%}" in hipkiln(*one)
    assert "simulated calls" not in hipkiln(*one, "--no-paths")
    assert hipkiln(*one, "--arch", "gfx950", "--paths").count(" plain ") == 2


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_a_trip_lasts_as_long_as_all_waves_products_and_idle_time(library, arch):
    report = report_of(library, arch)
    waves, modelled = report.occupancy.waves_per_simd, report.modelled
    at_peak = waves * report.loop.flops / ARCHES[arch].rates.matrix_flops
    assert waves > 2 and modelled.cycles * modelled.busy == pytest.approx(at_peak, rel=0.1)
    assert report.busy_alone < modelled.busy


def test_an_arch_with_no_rates_says_so(hipkiln, library):
    assert "has no rates" in hipkiln("inspect", library, "--arch", "gfx1250", "--no-banks")


def test_every_arch_with_rates_is_modelled(hipkiln, library):
    for found in json.loads(hipkiln("inspect", library, "--json")):
        modelled = found["modelled"]
        assert (modelled is None) == (found["arch"] == "gfx1250")
        if modelled:
            assert 0.1 < modelled["busy"] < 1
            assert modelled["busy"] + sum(modelled["idle"].values()) == pytest.approx(1, abs=0.02)


def test_bank_conflicts_slow_the_modelled_loop(library):
    report = report_of(library, "gfx942", banks=True)
    conflicting = [replace(use, conflicts=7 * use.phases) for use in report.banks]
    assert replace(report, banks=conflicting).modelled.busy < report.modelled.busy - 0.1


def test_json(hipkiln, library):
    (found,) = json.loads(hipkiln("inspect", library, "--filter", "*950", "--listing", "--json"))
    loop = found["loop"]
    assert len(loop["instructions"]) == sum(loop["mix"].values()) == loop["length"]
    grades = {use["access"]: use["measured"] for use in found["banks"]}
    assert grades == {"read": True, "transposed read": False, "write": False}


def test_warnings(library):
    report = report_of(library, "gfx942", banks=True)
    assert report.warnings == []
    axes = report.instance.axes | {"waves_per_eu": 2}
    faulty = replace(
        report,
        instance=replace(report.instance, axes=axes),
        spills=3,
        scratch_bytes=16,
        occupancy=occupancy(ARCHES["gfx942"], 4, 128, 40_000),
        banks=[replace(use, conflicts=9, worst_ways=4) for use in report.banks],
    )
    spills, hint, *conflicts = faulty.warnings
    assert spills.startswith("3 spilled registers, 16 bytes of scratch")
    assert hint.startswith("waves_per_eu is 2, but LDS allows 1")
    assert conflicts  # Only where the phases were measured.
    assert all(each.startswith("4-way bank conflicts on the read at ") for each in conflicts)


def test_narrow_loads_are_warned_of(hipkiln, make, edit_template):
    words = ", ".join(f"load_buffer<u32>(buffer, offset + {n})" for n in range(0, 32, 8))
    wide = "__builtin_amdgcn_raw_buffer_load_b128(descriptor(buffer), offset, 0, 0)"
    edit_template(PRIMITIVES, wide, f"T{{{words}}}")
    text = hipkiln("inspect", make("build", ["gfx942"], SMALL), "--no-banks")
    assert "warning: narrow loads in the hot loop" in text


def test_a_barrier_without_its_wait_fails_in_each_family(hipkiln, make, edit_template):
    edit_template(PRIMITIVES, '__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");', "")
    edit_template(PRIMITIVES, '__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");', "")
    mended = make("build", ["gfx1201"], SMALL)
    assert "after these mends: LDS store at a barrier" in hipkiln("inspect", mended, "--no-banks")
    with without_gate():
        library = make("build", ["gfx950", "gfx1201"], SMALL)
    text = hipkiln("inspect", library, status=1)
    errors = re.findall(r"error: (.+_(gfx\w+)-.+):(\d+): .* LDS store on line (\d+)", text)
    assert {arch for _, arch, *_ in errors} == {"gfx950", "gfx1201"}
    for file, _, barrier, store in errors:
        lines = Path(file).read_text().split("\n")
        assert "s_barrier" in lines[int(barrier) - 1]
        assert re.match(r"\tds_(write|store)", lines[int(store) - 1])


def test_a_kernel_that_faults_on_the_emulator_is_still_reported(hipkiln, make, edit_template):
    edit_template("emulator/hipkiln/amd/primitives.h", "hipkiln::bare_barrier(site);", "")
    text = hipkiln("inspect", make("build", ["gfx942"], SMALL))
    assert "hot loop" in text
    assert re.search("warning: bank conflicts were not counted: .*LDS", text, re.DOTALL)


def test_gemm(make):
    report = report_of(make("build", ["gfx950"], "op: gemm_fp8"), "gfx950", banks=True)
    axes = report.instance.axes
    m, n, k = (axes["tile"][side] for side in "mnk")
    assert report.loop.flops == 2 * m * n * k // axes["waves"]
    assert report.errors == []
    assert any(use.access == "read" and use.phases for use in report.banks)


def test_ptx_gets_resources_and_no_loop(hipkiln, make):
    needs_nvcc()
    library = make("build", ["sm_90"], SMALL)
    (instance,) = Manifest.read(library).instances
    (found,) = json.loads(hipkiln("inspect", library, "--json"))
    assert (found["loop"], found["banks"]) == (None, None)
    assert found["lds_bytes"] == instance.lds_bytes > 0
    assert found["waves_per_simd"] == 512 // (-(-instance.vector_registers // 8) * 8)
    assert "for AMD only" in hipkiln("inspect", library)


def test_bad_input(hipkiln, library, tmp_path):
    assert "makes a library" in hipkiln("inspect", tmp_path, status=2)
    assert "no instance" in hipkiln("inspect", library, "--filter", "x", status=2)
    assert "for one instance, not 7" in hipkiln("inspect", library, "--listing", status=2)
    copy = shutil.copytree(library, tmp_path / "copy")
    (copy / Manifest.read(copy).instances[0].listing.path).write_text("")
    assert "not the file that was built" in hipkiln("inspect", copy, status=2)

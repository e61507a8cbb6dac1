"""Each arch's record against the compiler, a sample of each sibling, and the arches refused."""

import re
import subprocess
from functools import cache
from importlib.resources import files
from pathlib import Path
from random import Random

import pytest

from hipkiln.arches import ARCHES, find_arch
from hipkiln.cli._devices import default_device
from hipkiln.errors import InputError
from hipkiln.machine_code import gate
from hipkiln.ops.attention.workloads import SUITES
from hipkiln.runtime import drivers
from hipkiln.runtime.drivers.base import CPU_KINDS, Device
from hipkiln.toolchain.compilers import bundled_zig
from hipkiln.tools.explain import explain
from hipkiln.tools.inspect.occupancy import occupancy
from hipkiln.tools.verify import verify
from support.arches import MAIN_ARCHES, SIBLINGS
from support.built import build
from support.planning import default_instances, dispatcher_of

EVERY_AMD_ARCH = [name for name, arch in ARCHES.items() if arch.emulated]
WAVES = 4
# Registers a lane, and bytes of LDS. No other size of file or granule gives the same occupancies.
DEMANDS = [(count, 0) for count in (24, 65, 73, 97, 121, 129, 145, 169, 193, 217, 241, 256)]
DEMANDS += [(24, kib * 1024) for kib in (16, 32, 48, 64)]
PROBE = """
extern "C" __attribute__((global, amdgpu_flat_work_group_size({threads}, {threads})))
void probe_{registers}_{lds_bytes}(float* values) {{
  if constexpr ({lds_bytes} > 0) {{
    __attribute__((shared)) volatile char lds[{lds_bytes} + !{lds_bytes}];
    lds[int(values[1])] = 0;
  }}
  values[0] = __builtin_amdgcn_exp2f(values[__builtin_amdgcn_workitem_id_x()]) + 1;
  asm volatile("" ::: "v{last_register}");
}}
"""


@cache
def probe_listing(name):
    threads = WAVES * ARCHES[name].wave_size
    source = "".join(
        PROBE.format(threads=threads, registers=count, last_register=count - 1, lds_bytes=size)
        for count, size in DEMANDS
    )
    flags = f"-x hip --offload-arch={name} --offload-device-only -nogpuinc -nogpulib -std=c++20 -O1"
    command = [bundled_zig(), "clang", *flags.split(), "-S", "-", "-o", "-"]
    return subprocess.check_output(command, input=source, text=True)


@pytest.mark.parametrize("name", EVERY_AMD_ARCH)
def test_occupancy_is_the_compilers(name):
    ours = [occupancy(ARCHES[name], WAVES, *demand).waves_per_simd for demand in DEMANDS]
    assert ours == list(map(int, re.findall(r"; Occupancy: (\d+)", probe_listing(name))))


@pytest.mark.parametrize("name", [each for each in ARCHES if ARCHES[each].family == "rdna3"])
def test_the_gate_expects_a_wait_for_a_transcendental_where_the_compiler_writes_one(name):
    listing, rules = probe_listing(name), gate.RULES[ARCHES[name].gate_rules]
    without, waits = re.subn(r"s_waitcnt_depctr .*", "", listing)
    assert gate.faults_in(listing, rules) == []
    assert bool(gate.faults_in(without, rules)) == bool(waits)


@pytest.mark.parametrize("name", SIBLINGS)
def test_a_sibling_has_the_instructions_and_hazards_of_a_main_arch(name):
    def kind(arch):
        return arch.family, arch.revision, arch.atoms, arch.gate_rules, arch.instructions

    assert kind(ARCHES[name]) in {kind(ARCHES[each]) for each in MAIN_ARCHES}


def test_each_sibling_serves_the_standard_shapes():
    dispatcher = dispatcher_of([each for name in SIBLINGS for each in default_instances(name)])
    for name in SIBLINGS:
        for problem in (each for suite in SUITES.values() for each in suite.values()):
            assert explain(dispatcher, problem, ARCHES[name]).planned, (name, problem.flags)


@pytest.mark.slow
@pytest.mark.parametrize("name", [each for each in SIBLINGS if ARCHES[each].emulated])
def test_an_instance_of_a_sibling_passes_the_gate_and_is_right(name, tmp_path):
    small = [each for each in default_instances(name) if each.axes.get("head_dim") == 64]
    manifest = build([Random(name).choice(small)], tmp_path, toolchain="bundled").manifest
    (built,) = manifest.instances
    assert (built.spills, built.scratch_bytes) == (0, 0)
    verdicts = verify(tmp_path, manifest, [(built, f"{kind}:{name}") for kind in CPU_KINDS])
    assert [list(each.failures) for each in verdicts] == [[], []]


@pytest.mark.parametrize(
    ("arches", "index"), [(list(ARCHES), 1), (["gfx1103"], 0), (["gfx1102", "gfx1103"], 1)]
)
def test_the_default_device_is_a_card_before_a_cpus_graphics(monkeypatch, arches, index):
    present = [Device("hip", 0, "gfx1103", "780M", 12), Device("hip", 1, "gfx1102", "7600", 32)]
    monkeypatch.setattr(drivers, "_survey", lambda kind: (present if kind == "hip" else [], ""))
    monkeypatch.setattr(drivers, "_open_gpu", lambda device: device)
    assert drivers.open_driver(None, arches) == present[index]
    assert default_device(arches) == f"hip:{index}"


def test_no_header_tests_the_name_of_an_arch():
    headers = list(Path(str(files("hipkiln") / "templates")).rglob("*.h"))
    test = re.compile(r"^#\s*(el)?if.*(__gfx|__GFX)", re.MULTILINE)
    assert headers and [each for each in headers if test.search(each.read_text())] == []


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        ("gfx803 gfx900 gfx906 gfx90c gfx1010 gfx1012 gfx1030 gfx1036", "no matrix instructions"),
        ("gfx908 gfx908:xnack-", "an earlier kind"),
        ("gfx940 gfx941", "an early form of gfx942"),
        ("gfx1999 sm_80", "unknown arch .*; hipkiln has gfx90a"),
        ("rdna3", "is a family, and one arch is needed here; choose from gfx1100"),
        ("rdna1 RDNA2 RX-6800-XT Radeon_RX_5700", "no matrix instructions"),
        ("gfx110x gfx11 gfx115x", r"did you mean rdna3\?"),
        ("gfx1102,gfx1200", "repeat --arch"),
        ("780M Radeon-760M", "its arch is gfx1103"),
        ("RX-7800-XT", "its arch is gfx1101"),
    ],
)
def test_other_names_are_refused_with_the_reason(names, reason):
    for name in names.split():
        with pytest.raises(InputError, match=reason):
            find_arch(name)

"""The gate in a build: what it stores, what it refuses, and what `--toolchain auto` does then."""

import re
import subprocess
import warnings
from pathlib import Path
from unittest import mock

import pytest

from hipkiln.arches import ARCHES
from hipkiln.errors import BuildError
from hipkiln.library.manifest import Manifest
from hipkiln.machine_code import gate
from hipkiln.runtime.drivers.gpu import GpuDriver
from hipkiln.runtime.target import Target
from hipkiln.toolchain import flags, steps
from hipkiln.toolchain.compilers import Compilers
from support.ungated import without_gate
from toolchain import toy
from toolchain.tools import give_hipcc_clang
from toolchain.toy import SPILLING, Toy

# The compiler takes inline assembly on trust, and so adds no wait.
UNWAITED = """int loaded;
asm volatile("global_load_dword %0, %1, off" : "=v"(loaded) : "v"(arguments.out));
*arguments.out = loaded + kGeneration;"""
UNKNOWN = 'asm volatile("s_ttracedata");'


def only_with(version, body):
    return f"\n#if __clang_major__ == {version}\n{body}\n#endif\n"


def test_the_stored_listing_is_mended_and_is_what_was_assembled(tmp_path):
    instance = Toy(body=UNWAITED)
    [built] = toy.build(tmp_path, 0, [instance]).manifest.instances
    assert built.mends == Manifest.read(tmp_path).instances[0].mends == {"load in flight": 1}
    assert gate.faults_of(tmp_path, built) == []
    clang, object_, again = Compilers().bundled, tmp_path / "again.o", tmp_path / "again.co"
    assemble = (*flags.amd_assembler(instance.arch), "-c", tmp_path / built.listing.path)
    subprocess.run((*clang.assembler, *assemble, "-o", object_), check=True)
    subprocess.run((*clang.linker, *flags.AMD_LINKER, object_, "-o", again), check=True)
    assert again.read_bytes() == built.code_object.read(tmp_path)


def test_what_was_built_without_the_gate_or_under_other_rules_is_built_again(tmp_path, monkeypatch):
    instances = [Toy(ARCHES["gfx1250"])]
    with without_gate():
        [built] = toy.build(tmp_path, 0, instances).manifest.instances
    assert built.mends is None
    assert [fault.rule for fault in gate.faults_of(tmp_path, built)] == ["entry sequence"]
    assert toy.build(tmp_path, 0, instances).manifest.instances[0].mends == {"entry sequence": 1}
    assert not toy.build(tmp_path, 0, instances).compiled
    monkeypatch.setattr(steps, "_digest_of_gate", lambda: "other rules")
    assert toy.build(tmp_path, 0, instances).compiled


def test_a_fault_with_no_mend_fails_the_build_by_instance_line_and_rule(tmp_path):
    toy.build(tmp_path)
    with pytest.raises(BuildError) as caught:
        toy.build(tmp_path, 1, [Toy(body=UNKNOWN)], origins={Toy().name: "mine.yaml:3"})
    assert str(caught.value).startswith("toy_a_gfx942 (mine.yaml:3) failed")
    file, line = re.search(r"(?m)^(.*):(\d+): unknown instruction", str(caught.value)).groups()
    assert Path(file).read_text().split("\n")[int(line) - 1].strip() == "s_ttracedata"
    assert toy.check_whole(tmp_path) == 0


def test_auto_keeps_the_better_compilers_code(tmp_path, monkeypatch):
    give_hipcc_clang(19, tmp_path / "clang", monkeypatch)
    bodies = {
        "good": "",
        "refused": only_with(19, UNKNOWN),
        "spills": only_with(19, SPILLING),
        "no_better": SPILLING + only_with(22, UNKNOWN),
    }
    instances = [Toy(ARCHES["gfx1151"], label, body) for label, body in bodies.items()]
    for compiled in (4, 0):
        result = toy.build(tmp_path / "lib", 0, instances, toolchain="auto")
        compilers = [each.compiler.split()[0] for each in result.manifest.instances]
        assert compilers == ["hipcc", "bundled", "bundled", "hipcc"]
        assert len(result.compiled) == compiled
        refused, spills = result.taken_over.values()
        assert "refused by the gate" in refused and re.fullmatch(r"spills \d+ registers", spills)
    with pytest.raises(BuildError, match=r"(?s)with hipcc.*unknown instruction"):
        toy.build(tmp_path / "lib", 0, instances[1:2], toolchain="hipcc")
    with pytest.raises(BuildError, match=r"(?s)s_ttracedata.*did no better.*s_ttracedata"):
        toy.build(tmp_path / "lib", 0, [Toy(body=UNKNOWN)], toolchain="auto")


def load_twice(folder, driver):
    """The warnings of loading a toy kernel, as two plans would."""
    manifest = Manifest.read(folder)
    target = Target(folder, manifest, driver, dispatcher=mock.Mock())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            target.kernel(mock.Mock(instance=manifest.instances[0].name))
    return [str(each.message) for each in caught]


def test_a_faulty_kernel_from_before_the_gate_warns_once_and_only_on_a_gpu(tmp_path, monkeypatch):
    gpu, emulator = mock.MagicMock(GpuDriver, device="hip:0"), mock.MagicMock()
    with without_gate():
        toy.build(tmp_path / "faulty", 0, [Toy(body=UNWAITED)])
        toy.build(tmp_path / "sound", 0, [Toy(body=UNKNOWN)])
    [warning] = load_twice(tmp_path / "faulty", gpu)
    assert warning.startswith("toy_a_gfx942 can compute wrong") and "load in flight" in warning
    assert load_twice(tmp_path / "faulty", emulator) == load_twice(tmp_path / "sound", gpu) == []
    toy.build(tmp_path / "faulty", 0, [Toy(body=UNWAITED)])
    monkeypatch.delattr(gate, "faults_of")  # What has passed is not checked again.
    assert load_twice(tmp_path / "faulty", gpu) == []

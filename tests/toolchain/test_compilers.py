"""Each compiler: when it is chosen, and what is read from its output."""

import subprocess
import sys

import pytest

from hipkiln.arches import ARCHES
from hipkiln.errors import BuildError, InputError
from hipkiln.toolchain import compilers, metadata
from hipkiln.toolchain.compilers import Compilers
from support.arches import MAIN_ARCHES
from support.built import kernels_of
from toolchain import toy
from toolchain.tools import AWKWARD_NAME, give_hipcc_clang, needs_nvcc, script
from toolchain.toy import SPILLING, Toy

GFX942, GFX950, SM_90 = ARCHES["gfx942"], ARCHES["gfx950"], ARCHES["sm_90"]


@pytest.fixture
def only_tools(tmp_path, monkeypatch):
    """The one folder in which programs are found."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    return tmp_path / "bin"


def rocm_hipcc(folder, version):
    banner = f"HIP version: 6.4.0\nAMD clang version {version} (roc-6.4.0)\nInstalledDir: /llvm/bin"
    return script(folder / "hipcc", f"[ $HIP_PLATFORM = amd ] && echo '{banner}'")


def test_auto_takes_hipcc_for_the_arches_it_is_new_enough_for(only_tools):
    rocm_hipcc(only_tools, "19.0.0git")
    assert Compilers().choose(GFX942).compiler.name == "hipcc (clang 19.0.0)"
    assert Compilers().choose(GFX942, "bundled").compiler.name.startswith("bundled clang")
    choice = Compilers().choose(GFX950)
    assert choice.compiler.name.startswith("bundled clang")
    assert choice.passed_over == (
        f"gfx950 needs clang {GFX950.min_clang} or newer, and hipcc drives clang 19"
    )


def test_hipcc_is_found_in_rocm_path(only_tools, tmp_path):
    path = rocm_hipcc(tmp_path / "rocm/bin", "22.0.0git")
    assert Compilers().choose(GFX950).compiler.path == path


def test_a_broken_hipcc_is_passed_over_unless_it_was_asked_for(only_tools):
    script(only_tools / "hipcc", "echo 'clang++: not found' >&2; exit 127")
    assert Compilers().choose(GFX942).passed_over.endswith("failed: clang++: not found")
    with pytest.raises(BuildError, match="not found"):
        Compilers().choose(GFX942, "hipcc")


def test_missing_compilers_are_named(only_tools, monkeypatch):
    assert Compilers().choose(GFX942).passed_over == ""
    with pytest.raises(BuildError, match="hipcc is neither on PATH nor in ROCM_PATH"):
        Compilers().choose(GFX942, "hipcc")
    monkeypatch.setitem(sys.modules, "nvidia", None)
    with pytest.raises(BuildError, match="sm_90 needs nvcc"):
        Compilers().choose(SM_90)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(BuildError, match="pip install ziglang"):
        Compilers().choose(GFX942)
    rocm_hipcc(only_tools, "15.0.6")
    with pytest.raises(BuildError, match=r"hipcc drives clang 15.*pip install ziglang"):
        Compilers().choose(GFX942)


def test_real_hipcc_refuses_a_newer_arch_and_a_new_clang_recompiles(tmp_path, monkeypatch):
    folder = tmp_path / "library"
    give_hipcc_clang(19, tmp_path / "clang", monkeypatch)
    with pytest.raises(
        InputError, match=r"gfx950 needs clang \d+ or newer, and hipcc drives clang 19"
    ):
        toy.build(folder, 0, [Toy(GFX950)], toolchain="hipcc")
    assert not folder.exists()
    for version in (19, 22):
        give_hipcc_clang(version, tmp_path / "clang", monkeypatch)
        result = toy.build(folder, 0, [Toy()], toolchain="auto")
        [built] = result.manifest.instances
        assert built.compiler.startswith(f"hipcc (clang {version}.") and not result.warnings
        assert f"clang version {version}.".encode() in built.listing.read(folder)


@pytest.mark.parametrize("compiler", ["bundled", "hipcc", "nvcc"])
def test_the_name_of_the_folder_stays_text_and_out_of_the_library(compiler, tmp_path, monkeypatch):
    body = "static int __attribute__((shared)) kept; *arguments.out = *(volatile int*)&kept;"
    instance, options = Toy(body=body), {}
    if compiler == "hipcc":
        give_hipcc_clang(22, tmp_path / "clang", monkeypatch)
        options = {"toolchain": "hipcc"}
    if compiler == "nvcc":
        needs_nvcc()
        instance = Toy(SM_90, body=body)
    toy.build(tmp_path / "plain", 0, [instance], **options)
    monkeypatch.setenv("TMPDIR", str(tmp_path / AWKWARD_NAME))
    toy.build(tmp_path / AWKWARD_NAME, 0, [instance], **options)
    assert toy.published(tmp_path / AWKWARD_NAME) == toy.published(tmp_path / "plain")
    assert not list(tmp_path.rglob("ran"))


def test_a_compiler_may_live_in_an_awkward_folder_and_gives_the_same_bytes(tmp_path, monkeypatch):
    toy.build(tmp_path / "usual")
    for name in (AWKWARD_NAME.replace("\n", ""), AWKWARD_NAME):
        (tmp_path / name).symlink_to(compilers.bundled_zig().parent)
    monkeypatch.setattr(compilers, "bundled_zig", lambda: tmp_path / AWKWARD_NAME / "zig")
    with pytest.raises(InputError, match="line break"):
        toy.build(tmp_path / "library")
    zig = tmp_path / AWKWARD_NAME.replace("\n", "") / "zig"
    monkeypatch.setattr(compilers, "bundled_zig", lambda: zig)
    toy.build(tmp_path / "library")
    assert toy.published(tmp_path / "library") == toy.published(tmp_path / "usual")


def test_sm_90_builds_with_only_nvcc_and_cc(tmp_path, monkeypatch):
    needs_nvcc()
    monkeypatch.setitem(sys.modules, "ziglang", None)
    [built] = toy.build(tmp_path, 5, [Toy(SM_90)], toolchain="auto").manifest.instances
    assert built.compiler.startswith("nvcc ") and built.lds_bytes == Toy().lds_bytes
    assert built.code_object.read(tmp_path).startswith(b"\x7fELF")
    assert b".target sm_90a" in built.listing.read(tmp_path)
    assert toy.dispatcher(tmp_path).generation() == 5
    with pytest.raises(BuildError, match='identifier "undeclared" is undefined'):
        toy.build(tmp_path, 5, [Toy(SM_90, body="undeclared = 1;")])


@pytest.mark.parametrize("arch", [ARCHES[name] for name in MAIN_ARCHES], ids=str)
def test_metadata_gives_the_arguments_and_lds(arch, tmp_path):
    if arch.platform == "nvidia":
        needs_nvcc()
    body = "__attribute__((shared)) volatile int lds[32]; *arguments.out = lds[arguments.count];"
    [built] = toy.build(tmp_path, 0, [Toy(arch, body=body)]).manifest.instances
    kernel = kernels_of(tmp_path, built)[built.name]
    assert kernel.arguments == (metadata.Argument(0, 16, "by_value"),)
    assert (kernel.kernarg_bytes, kernel.lds_bytes) == (16, 128)
    assert (built.spills, built.scratch_bytes) == (0, 0)
    assert 0 < built.vector_registers < 32


@pytest.mark.parametrize("arch", [ARCHES["gfx1151"], SM_90], ids=str)
def test_spills_are_recorded(arch, tmp_path):
    if arch.platform == "nvidia":
        needs_nvcc()
    [built] = toy.build(tmp_path, 0, [Toy(arch, body=SPILLING)]).manifest.instances
    assert built.spills >= 280 - arch.registers
    assert built.scratch_bytes >= 4 * (280 - arch.registers)


def test_finding_a_compiler_imports_no_generator():
    code = (
        "import sys, hipkiln.toolchain.compilers, hipkiln.toolchain.metadata\n"
        "print({'jinja2', 'yaml', 'ninja'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

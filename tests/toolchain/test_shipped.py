"""The commands, on the kernels that hipkiln ships."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from hipkiln.arches import ARCHES
from hipkiln.generate import render
from hipkiln.library.manifest import Manifest
from hipkiln.toolchain import metadata
from support.commands import invoke
from toolchain import toy
from toolchain.tools import AWKWARD_NAME, give_hipcc_clang, needs_nvcc

MATRIX = """\
version: 1
arches: [gfx942, gfx950, sm_90]
sets:
  mine:
    - {op: attention, dtype: fp16, head_dim: 64}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "instances.yaml").write_text(MATRIX)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def templates(tmp_path, monkeypatch):
    """A copy of the templates, which hipkiln then uses."""
    copy = shutil.copytree(render._TEMPLATES, tmp_path / "templates")
    monkeypatch.setattr(render, "_TEMPLATES", copy)
    return copy


def hipkiln(*arguments):
    return invoke(*arguments, status=None)


def build(*arguments):
    return hipkiln("build", "--arch", "gfx942", "--toolchain", "bundled", *arguments)


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_two_folders_get_the_same_bytes(arch, tmp_path):
    if arch == "sm_90":
        needs_nvcc()
    folders = ["plain", os.fsdecode(AWKWARD_NAME.encode() + b"\xff")]
    for folder in folders:
        result = hipkiln("build", "--arch", arch, "-o", folder)
        assert result.exit_code == 0, result.output
    first, second = (toy.published(tmp_path / folder) for folder in folders)
    assert first == second
    [built] = Manifest.read(tmp_path / "plain").instances
    assert f"{arch}: 1 instance, by {built.compiler}" in result.stdout
    assert built.axes["head_dim"] == 64 and built.lds_bytes > 0


def test_a_changed_header_with_an_old_date_recompiles(templates):
    assert "1 compiled, 0 up to date" in build("-o", ".").stdout
    header = templates / "include/hipkiln/prelude.h"
    header.touch()
    assert "0 compiled, 1 up to date" in build("-o", ".").stdout
    header.write_text(header.read_text() + "// Changed.\n")
    os.utime(header, (0, 0))
    assert "1 compiled, 0 up to date" in build("-o", ".").stdout


def test_a_compile_error_exits_with_1_and_names_the_matrix_line(templates):
    (templates / "include/hipkiln/prelude.h").write_text("#error planted\n")
    result = build("-o", "lib")
    assert result.exit_code == 1
    assert "gfx942 (instances.yaml:5) failed to compile" in result.stderr
    assert "prelude.h:1:2: error: planted" in result.stderr


def test_a_spill_is_warned_of(monkeypatch):
    read = metadata.read
    monkeypatch.setattr(
        metadata, "read", lambda *given: {n: replace(k, spills=7) for n, k in read(*given).items()}
    )
    result = build("-o", "lib")
    assert result.exit_code == 0
    assert "gfx942 (instances.yaml:5) spills 7 registers" in result.stderr


def test_a_hipcc_too_old_is_refused_if_asked_for_and_else_passed_over(tmp_path, monkeypatch):
    give_hipcc_clang(19, tmp_path / "clang", monkeypatch)
    reason = f"gfx950 needs clang {ARCHES['gfx950'].min_clang} or newer, and hipcc drives clang 19"
    refused = hipkiln("build", "--arch", "gfx950", "--toolchain", "hipcc", "-o", "lib")
    assert refused.exit_code == 2 and reason in refused.stderr
    built = hipkiln("build", "--arch", "gfx950", "-o", "lib")
    assert "by bundled clang" in built.stdout and built.stdout.count("not by hipcc: ") == 1
    assert "hipcc drives clang 19, which is too old for gfx950" in built.stdout


@pytest.mark.parametrize(
    "option", [["-j", "0"], ["--launcher", "no-such-program"], ["--launcher", "'"]], ids=" ".join
)
def test_a_bad_option_is_refused_before_anything_is_written(option, tmp_path):
    result = build("-o", "lib", *option)
    assert result.exit_code == 2 and option[0] in result.stderr
    assert not (tmp_path / "lib").exists()


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "hipkiln", "build", "--arch", "gfx942", "-o", "lib"]
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # That is how a closed terminal ends.
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0 and b"compiling" in shown


def test_doctor_reports_every_arch_even_with_compilers_missing(monkeypatch):
    arches = {row["arch"]: row for row in json.loads(hipkiln("doctor", "--json").stdout)["arches"]}
    assert list(arches) == list(ARCHES)
    assert "clang" in arches["gfx942"]["compiler"]
    assert "emulator:gfx942" in arches["gfx942"]["devices"]
    assert "emulator:sm_90" not in arches["sm_90"]["devices"]

    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("ROCM_PATH", "/nowhere")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    result = hipkiln("doctor")
    assert result.exit_code == 0
    assert "pip install ziglang" in result.stdout and "emulator:" not in result.stdout

"""`verify` finds planted bugs, and says how to repeat each failure."""

import json
import shlex
import shutil

import pytest

from attention.helpers import hipkiln
from hipkiln.generate import render
from hipkiln.matrix import make_instance
from support.built import build
from support.ungated import without_gate


def test_verify_names_a_wrong_case_as_a_command_that_fails_again(tmp_path, monkeypatch):
    sources, path = render.shipped_sources(), "include/hipkiln/attention/work.h"
    assert "args.window_right + 1" in sources[path]
    sources[path] = sources[path].replace("args.window_right + 1", "args.window_right")
    monkeypatch.setattr(render, "shipped_sources", lambda: sources)
    build([make_instance("attention", "gfx950", dtype="fp16", head_dim=64)], tmp_path / "built")
    folder = shutil.move(tmp_path / "built", tmp_path / "a 'broken' library")

    result = hipkiln("verify", folder, "--device=emulator")
    assert result.exit_code == 1 and "0 of 1 instances passed" in result.output
    command = next(line for line in result.output.splitlines() if line.startswith("  hipkiln run"))
    again = hipkiln(*shlex.split(command)[1:])
    assert again.exit_code == 1 and "WRONG" in again.output


@pytest.mark.parametrize(
    ("header", "right", "wrong", "report"),
    [
        ("mask", "first_key < seen", "first_key + 1 < seen", "--window"),
        ("mask", "seen_by_all_.end;", "seen_by_all_.end + 1;", "--window"),
        ("scores", "bit_cast<int>(scale_) > bit_cast<int>(0x1p-100f)", "true", "--scale=-"),
        ("softmax", "any_lane(large)", "false", "--scale=1"),
        ("softmax", "kLifted ? 4 : 8", "kLifted ? 4 : 20", "--late-peak"),
        (
            "baseline",
            "rule.apply(",
            "((volatile u8*)args.out.data)[-1] = 1; rule.apply(",
            "primitive",
        ),
    ],
)
def test_verify_finds_a_planted_bug(tmp_path, header, right, wrong, report):
    path = f"include/hipkiln/attention/{header}.h"
    assert right in render.shipped_sources()[path]
    overlay = {path: render.shipped_sources()[path].replace(right, wrong)}
    instance = make_instance("attention", "gfx942", dtype="fp16", head_dim=64)
    build([instance], tmp_path, overlay=overlay)
    result = hipkiln("verify", tmp_path, "--device=emulator", "-j1")
    assert result.exit_code == 1 and report in result.output


def test_without_a_gpu_verify_emulates_and_simulates_and_says_which_passed(tmp_path, monkeypatch):
    monkeypatch.setattr("hipkiln.runtime.drivers.gpus", list)
    monkeypatch.setattr("hipkiln.tools.machine.start_failures", dict)
    instance = make_instance("gemm_fp8", "gfx942", tile={"m": 16, "n": 16})
    build([instance], tmp_path / "sound")
    first, again = (hipkiln("verify", tmp_path / "sound", "--resume", "--json") for _ in range(2))
    first, again = json.loads(first.stdout), json.loads(again.stdout)
    [entry], [resumed] = first["instances"], again["instances"]
    assert entry["passed_on"] == {"emulator:gfx942": True, "simulator:gfx942": True}
    assert resumed == entry | {"resumed": True}
    coverage = again["devices"][1]["coverage"]
    assert coverage == entry["coverage"] and 0 < coverage["reached"] <= coverage["total"]
    alone = hipkiln("verify", tmp_path / "sound", "--resume", "--device=simulator").output
    assert alone.startswith("simulator:gfx942 (simulated): 1 of 1") and "emulat" not in alone
    assert f"reached {coverage['reached'] / coverage['total']:.1%} of the instructions" in alone

    # The emulator has its own primitives, and so never sees this mistake.
    path, store = "include/hipkiln/amd/primitives.h", "*(HIPKILN_GLOBAL T*)address = "
    overlay = {path: render.shipped_sources()[path].replace(f"{store}value", f"{store}T{{}}")}
    build([instance], tmp_path / "wrong", overlay=overlay)
    result = hipkiln("verify", tmp_path / "wrong")
    assert result.exit_code == 1 and "--device=simulator:gfx942" in result.output
    assert "(emulated): 1 of 1" in result.output and "(simulated): 0 of 1" in result.output


def test_verify_fails_faulty_machine_code_from_before_the_gate(tmp_path):
    with without_gate():
        build([make_instance("gemm_fp8", "gfx1250", tile={"m": 16, "n": 16})], tmp_path)
    result = hipkiln("verify", tmp_path, "--device=emulator", "--resume")
    assert result.exit_code == 1 and "entry sequence" in result.output
    command = next(line for line in result.output.splitlines() if line.startswith("  hipkiln "))
    again = hipkiln(*shlex.split(command)[1:], "--no-banks")
    assert again.exit_code == 1 and "entry sequence" in again.output

"""`run`, `explain` and `verify`, on the quickstart set."""

import json
import multiprocessing
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files

import pytest
from click.testing import CliRunner

from hipkiln.arches import find_arch
from hipkiln.cli import main
from hipkiln.errors import DeviceError, InputError
from hipkiln.generate import render
from hipkiln.library.manifest import Manifest
from hipkiln.matrix import make_instance, select
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.workloads import bytes_moved
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.ops.flags import read_problem
from hipkiln.ops.problem import Numbers
from hipkiln.tools.explain import fields_of
from hipkiln.tools.trial import arguments
from hipkiln.tools.verify import verify
from support.built import build
from support.planning import attention_fields
from support.ungated import without_gate

ARCHES = ["gfx942", "gfx950", "gfx1151"]


def hipkiln(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quickstart")
    build(select(files("hipkiln") / "instances.yaml", ["quickstart"], ARCHES).instances, folder)
    return folder


@pytest.mark.xdist_group("quickstart")
class TestQuickstart:
    def test_every_instance_matches_float64_at_its_tile_edges_and_a_rerun_resumes(self, quickstart):
        first = hipkiln("verify", quickstart, "--device=emulator")
        assert first.exit_code == 0, first.output
        for arch in ARCHES:
            assert f"emulator:{arch} (emulated): 4 of 4 instances passed" in first.output
        again = json.loads(
            hipkiln("verify", quickstart, "--device=emulator", "--resume", "--json").stdout
        )
        assert [each["resumed"] for each in again["instances"]] == [True] * 12

    def test_a_killed_worker_ends_verify_with_a_remedy(self, quickstart):
        manifest = Manifest.read(quickstart)
        placed = [(each, f"emulator:{each.arch}") for each in manifest.instances]
        others = set(multiprocessing.active_children())
        verdicts = verify(quickstart, manifest, placed, jobs=1)
        next(verdicts)
        (worker,) = set(multiprocessing.active_children()) - others
        worker.kill()
        with pytest.raises(DeviceError, match=r"was killed.*--resume"):
            list(verdicts)

    def test_run_names_the_device_the_kernel_and_the_error(self, quickstart):
        words = ["run", "attention", "-l", quickstart, "--device=emulator:gfx950", "--seqlen-q=70"]
        assert (
            "device: emulator:gfx950 (emulated)\nkernel: attn_bf16_d128" in hipkiln(*words).output
        )
        report = json.loads(hipkiln(*words, "--json").stdout)
        assert report["passed"] and 0 < report["errors"]["out"] < 0.02

    def test_explain_gives_a_reason_for_every_instance(self, quickstart):
        words = ["explain", "attention", "-l", quickstart, "--arch=gfx942", "--head-dim=64"]
        report = json.loads(hipkiln(*words, "--json").stdout)
        reasons = {each["instance"][:13]: each["reason"] for each in report["instances"]}
        assert report["launches"][0]["kernel"].startswith("attn_bf16_d64") and len(reasons) == 4
        assert reasons["attn_bf16_d12"].startswith("would serve")
        assert reasons["attn_fp16_d64"].startswith("has dtype fp16")
        miss = hipkiln(*words, "--softcap=30")
        assert miss.exit_code == 1 and "head_dim: 64, scores: general}" in miss.output

    @pytest.mark.parametrize(
        "flags",
        [
            "--heads=0",
            "--seqlen-q=1,2 --seqlen-k=1,2,3",
            "--seqlen-q=1x",
            "--window=3",
            "--heads=3 --kv-heads=2",
        ],
    )
    def test_bad_input_exits_with_2(self, quickstart, flags):
        assert hipkiln("run", "attention", "-l", quickstart, *flags.split()).exit_code == 2


def test_explain_needs_no_build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = hipkiln("explain", "attention", "--arch=gfx1100", "--seqlen-q=1", "--seqlen-k=8192")
    assert (
        result.exit_code == 0 and "chosen: attn_bf16_d128_paged_general_split_kv" in result.output
    )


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


def test_explain_takes_problems_larger_than_memory_and_refuses_absurd_ones():
    flags = "--arch=gfx942 --heads=32 --kv-heads=8 --seqlen-q=1 --seqlen-k=131072 --page-size=256"
    assert "chosen: " in hipkiln("explain", "attention", *flags.split(), "--batch=4096").output
    for absurd, limit in [
        (f"--batch={10**20}", "it must be at most 1048576"),
        (f"--heads={10**21}", "it must be at most 2147483647"),
        (f"--seqlen-k=5,{10**21}", "it must be at most 2147483647"),
        (f"--heads={2**30} --kv-heads={2**30} --alibi", "over the limit of 4 PiB"),
    ]:
        result = hipkiln("explain", "attention", *flags.split(), *absurd.split())
        assert result.exit_code == 2 and limit in result.output


def test_planning_needs_no_memory():
    script = """
import resource
from hipkiln.arches import find_arch
from hipkiln.cli import main
from hipkiln.ops.flags import read_problem
from hipkiln.tools.explain import fields_of

resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9,) * 2)
huge = "attention --batch=4096 --heads=1048576 --kv-heads=1 --seqlen-k=1048576 --page-size=1"
print(fields_of(read_problem([*huge.split(), "--alibi"]), find_arch("gfx942"))["block_table"].shape)
main("explain attention --arch=gfx942 --batch=256 --heads=32 --seqlen-q=1 --seqlen-k=32768".split())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.startswith("(4096, 1048576)") and "chosen: " in printed


@pytest.mark.parametrize("views", ["contiguous", "strided", "unaligned"])
def test_a_plan_without_memory_is_of_the_tensors_that_a_run_makes(views):
    problem, arch = AttentionProblem(batch=3, seqlen_q=5, views=views), find_arch("gfx942")
    outlined, made = fields_of(problem, arch), attention_fields(**arguments(problem, arch, False))
    for name in ("q", "k", "v", "out"):
        assert outlined[name].address % 16 == made[name].address % 16
        assert (
            replace(made[name], address=outlined[name].address, value=None, device=None)
            == outlined[name]
        )


def test_lengths_are_written_as_they_are_read():
    assert Numbers.parse("2048,1x3,7") == (2048, 1, 1, 1, 7)
    problem = AttentionProblem(seqlen_q=(2048, 1, 1, 1), window=(-1, 0), causal=True)
    assert problem.flags == ["attention", "--seqlen-q=2048,1x3", "--causal", "--window=-1,0"]


def test_an_empty_value_is_read_back_but_a_missing_one_is_refused():
    problem = BackwardProblem(bias="bf16", bias_axes="")
    assert read_problem(problem.flags) == problem
    with pytest.raises(InputError, match="--bias-axes needs a value"):
        read_problem(["attention_backward", "--bias=bf16", "--bias-axes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--heads=3 --kv-heads=2", "--heads 3 is not a multiple of --kv-heads 2"),
        ("--heads=1 --kv-heads=2", "--heads 1 is not a multiple of --kv-heads 2"),
        ("--window=3", "--window takes two numbers"),
        ("--dropout-p=inf", "it must be from 0 to 1"),
    ],
)
def test_a_backward_problem_is_refused_before_the_reference_makes_its_inputs(flags, message):
    with pytest.raises(InputError, match=message):
        arguments(read_problem(["attention_backward", *flags.split()]), find_arch("gfx942"))


def test_an_fp8_result_counts_one_byte_for_each_element():
    problem = AttentionProblem(heads=2, seqlen_q=3, head_dim=64)
    assert bytes_moved(problem) - bytes_moved(replace(problem, out_scale=1.0)) == 2 * 3 * 64

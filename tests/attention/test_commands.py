"""`run`, `explain` and `verify`, on the quickstart set, and `explain` without a library."""

import json
import multiprocessing
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files

import pytest

from attention.helpers import hipkiln
from hipkiln.arches import find_arch
from hipkiln.errors import DeviceError
from hipkiln.library.manifest import Manifest
from hipkiln.matrix import select
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.tools.explain import fields_of
from hipkiln.tools.trial import arguments
from hipkiln.tools.verify import verify
from support.built import build
from support.planning import attention_fields

ARCHES = ["gfx942", "gfx950", "gfx1151"]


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

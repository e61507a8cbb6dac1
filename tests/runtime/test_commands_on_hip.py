"""The commands on a stand-in AMD GPU: when all goes well, and when HIP or a kernel fails."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hipkiln.matrix import make_instance
from runtime.helpers import HERE, python
from support.built import build

pytestmark = pytest.mark.xdist_group("commands on hip")

ONE_CU, RADEON, UNKNOWN = "gfx942 1 0x4c", "gfx1201 32 0x4e", "gfx1030 40 0x36"
SMALL = {"tile": {"m": 16, "n": 16, "k": 128}, "buffers": 2, "waves": 1}
ROW, BLOCK = (make_instance("gemm_fp8", "gfx942", scales=s, **SMALL) for s in ("row", "block"))
PERSISTENT = make_instance("attention", "gfx942", dtype="fp16", head_dim=64, pipeline="persistent")
ONLY_ROW = f"--filter={ROW.name}"
TWO_GEMMS = "--filter=gemm*_m16_n16_*"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first") / "lib"
    build([BLOCK, ROW, PERSISTENT], folder)
    return folder


class Machine:
    def __init__(self, rocm, folder):
        self.folder, self._log = folder, folder / "launches"
        self._settings = {
            "ROCM_PATH": rocm["ROCM_PATH"],
            "PYTHONPATH": os.pathsep.join(map(str, [*rocm["first_on_path"], *sys.path])),
            "CUDA_VISIBLE_DEVICES": "-1",
            "LAUNCHES": self._log,
            "STAND_IN_GPU": ONE_CU,
        }

    def start(self, *words, **settings):
        return subprocess.Popen(
            [sys.executable, HERE / "stand_in/command.py", *words],
            cwd=self.folder,
            env=os.environ | self._settings | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *words, status=0, **settings):
        with self.start(*words, **settings) as process:
            printed = process.communicate()[0]
        assert process.returncode == status, printed
        return printed

    def launches(self):
        """For each: the process, the kernel and its workgroups."""
        return [line.split() for line in self._log.read_text().splitlines()]

    def await_launch(self, process, kernel):
        while not (self._log.exists() and kernel in self._log.read_text()):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)

    def report(self):
        return json.loads((self.folder / "hipkiln-report.json").read_text())


@pytest.fixture
def machine(rocm, library, tmp_path):
    (tmp_path / "lib").symlink_to(library)
    return Machine(rocm, tmp_path)


def commands_in(printed):
    return [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  hipkiln ")]


class TestVerify:
    def test_a_sound_instance_is_soaked_and_only_an_equal_soak_is_resumed(self, machine, tmp_path):
        words, fresh = ("verify", "lib", ONLY_ROW, "--resume"), {"XDG_CACHE_HOME": tmp_path}
        machine.run(*words, "--soak=0", **fresh)
        printed = machine.run(*words, "--soak=3", **fresh)
        assert printed.endswith("1 of 1 instances passed, on 7 cases and 9 runs of the soak\n")
        [verdict] = json.loads(machine.run(*words, "--soak=3", "--json", **fresh))["instances"]
        assert (verdict["resumed"], verdict["soak_runs"]) == (True, 9)

    def test_one_spoilt_tile_in_one_run_fails_the_soak_and_its_command(self, machine):
        race = {"status": 1, "MISHAP": f"race {ROW.name}"}
        printed = machine.run("verify", "lib", ONLY_ROW, "--soak=3", **race)
        assert f"FAILED {ROW.name}\n1 of 3 runs gave different bits from the first" in printed
        [command] = commands_in(printed)
        assert "WRONG. 1 of 3 runs" in machine.run(*command, **race)
        assert "3 runs gave the same bits" in machine.run(*command)

    @pytest.mark.parametrize("idle", ["soak_compare", "gemm"])
    def test_a_soak_in_which_nothing_happens_is_no_pass(self, machine, idle):
        words = "run", "gemm", "--n=16", "--k=128", "--soak=2"
        assert "cannot tell" in machine.run(*words, status=1, MISHAP=f"skip {idle}")

    def test_attention_is_soaked_without_leaving_the_device(self, machine):
        flags = "--dtype=fp16 --head-dim=64 --heads=1 --seqlen-q=5,70 --sinks --lse --soak=2"
        assert "2 runs gave the same bits" in machine.run("run", "attention", *flags.split())

    def test_a_merge_is_verified_and_soaked(self, machine, tmp_path):
        (folder := tmp_path / "lib").unlink()  # The stand-in looks for kernels there.
        build([make_instance("merge_attention", "gfx942", dtype="bf16")], folder)
        printed = machine.run("verify", "lib", "--soak=2")
        assert printed.endswith("1 of 1 instances passed, on 6 cases and 4 runs of the soak\n")

    def test_on_304_cus_a_persistent_workgroup_still_takes_several_tiles(self, machine):
        flags = f"--dtype=fp16 --head-dim=64 --seqlen-q=3 --instance={PERSISTENT.name}"
        machine.run("run", "attention", *flags.split(), STAND_IN_GPU="gfx942 304 0x4c")
        spread, crowded = (int(workgroups) for _, _, workgroups in machine.launches())
        assert spread == 8 and crowded <= 4

    @pytest.mark.parametrize(
        ("mishap", "reason"),
        [
            ("abort", "its process died (Aborted)\nMemory access fault by GPU"),
            ("hang", "it hung: there was no result after 60 seconds"),
            ("fail", "hip:0: hipStreamSynchronize failed with hipErrorLaunchFailure"),
        ],
    )
    def test_a_lost_worker_is_put_down_to_its_case_and_the_rest_go_on(
        self, machine, mishap, reason
    ):
        words = "verify", "lib", TWO_GEMMS, "--soak=0"
        printed = machine.run(*words, status=1, MISHAP=f"{mishap} {BLOCK.name}", HURRY="1")
        assert f"FAILED {BLOCK.name}\n{reason}" in printed
        assert "1 of 2 instances passed" in printed and "NO soak" in printed
        [command] = commands_in(printed)
        assert f"--instance={BLOCK.name}" in command
        assert len({process for process, _, _ in machine.launches()}) == 2

    def test_workers_end_when_verify_is_killed(self, machine):
        with machine.start("verify", "lib", ONLY_ROW, "--soak=0", MISHAP="hang") as process:
            machine.await_launch(process, ROW.name)
            process.kill()
            assert process.communicate(timeout=60)[0] == ""  # Nothing holds the pipe.


def test_a_host_of_many_cores_puts_a_few_workers_on_its_gpu(rocm, library):
    script = """
import os, sys, pathlib
from hipkiln.library.manifest import Manifest
from hipkiln.tools import verify, workers
os.sched_getaffinity = lambda process: range(192)
workers.run = lambda tasks, jobs: print(jobs) or (each for each in ())
manifest = Manifest.read(folder := pathlib.Path(sys.argv[1]))
for device in ("hip:0", "emulator:gfx942"):
    list(verify.verify(folder, manifest, [(each, device) for each in manifest.instances]))
"""
    assert python("-c", script, library, **rocm).split() == ["4", "192"]


class TestWhenHipFailsToStart:
    REASON = "HIP failed to start: hipGetDeviceCount failed with hipErrorNotInitialized"

    @pytest.mark.parametrize(
        ("words", "status"),
        [("doctor", 0), ("verify lib", 2), ("run gemm", 2), ("init", 2), ("build -o x", 2)],
    )
    def test_each_command_gives_the_reason(self, machine, words, status):
        printed = machine.run(*words.split(), status=status, STAND_IN_START_ERROR="3")
        assert self.REASON in printed and "passed" not in printed

    def test_the_emulator_can_still_be_asked_for(self, machine):
        words = "verify", "lib", ONLY_ROW, "--device=emulator"
        assert "(emulated): 1 of 1" in machine.run(*words, STAND_IN_START_ERROR="3")

    def test_the_report_holds_the_reason(self, machine):
        machine.run("report", status=1, STAND_IN_START_ERROR="3")
        assert self.REASON in machine.report()["problem"]

    @pytest.mark.parametrize(("driver", "fails"), [("absent", False), ("present", True)])
    def test_no_device_is_a_failure_where_the_kernel_has_one(self, rocm, tmp_path, driver, fails):
        script = """
import pathlib, sys
from hipkiln.runtime.drivers import hip
from hipkiln.tools.machine import start_failures
hip._KERNEL_DRIVER, hip._VISIBILITY_SETTINGS = pathlib.Path(sys.argv[1]), ()
print("hip" in start_failures())
"""
        (tmp_path / "present").touch()
        printed = python("-c", script, tmp_path / driver, **rocm, STAND_IN_START_ERROR="100")
        assert printed == f"{fails}\n"


class TestAnArchThatHipkilnLacks:
    @pytest.mark.parametrize("words", ["init", "build -o x", "run gemm --device=hip:0"])
    def test_no_advice_leads_to_a_refusal(self, machine, words):
        printed = machine.run(*words.split(), status=2, STAND_IN_GPU=UNKNOWN)
        assert "no kernels for gfx1030" in printed and "--arch gfx1030" not in printed
        assert '"emulator"' in printed and not (machine.folder / "instances.yaml").exists()

    def test_verify_says_that_the_gpu_had_no_part(self, machine):
        printed = machine.run("verify", "lib", ONLY_ROW, STAND_IN_GPU=UNKNOWN)
        assert "NOT run on hardware: there is no GPU here for gfx942 (hip:0 is gfx1030" in printed


@pytest.mark.parametrize(
    ("gpu", "settings", "compute_units"),
    [
        (RADEON, {}, 64),
        (RADEON, {"GPU_ENABLE_WGP_MODE": "1"}, 64),
        ("gfx1201 64 0x4e", {"GPU_ENABLE_WGP_MODE": "false"}, 64),
        ("gfx1103 6 0x44", {}, 12),
        (UNKNOWN, {}, 80),
        ("gfx942 304 0x4c", {}, 304),
    ],
)
def test_doctor_counts_cus_where_hip_counts_pairs(machine, gpu, settings, compute_units):
    report = json.loads(machine.run("doctor", "--json", STAND_IN_GPU=gpu, **settings))
    assert report["gpus"][0]["compute_units"] == compute_units


class TestReport:
    QUICK = "report", TWO_GEMMS, "--soak=0"
    TIMED = "report", "--filter=gemm*row*_m16_n16_*", "--soak=0", "--bench=decode"

    def test_it_names_an_abort_says_what_it_skipped_and_keeps_nothing_private(self, machine):
        machine.run(*self.QUICK, status=1, MISHAP="abort gemm_fp8_block")
        report = machine.report()
        assert report["finished"] and report["device"]["arch"] == "gfx942"
        assert report["versions"]["hip"] == "60342134"
        built = report["build"]["instances"][0]
        assert "clang" in built["compiler"] and isinstance(built["mends"], dict)
        assert (report["verify"]["instances"], report["verify"]["passed"]) == (2, 1)
        [failure] = report["verify"]["failures"]
        assert failure["instance"].startswith("gemm_fp8_block")
        assert failure["reason"].endswith("by GPU node-1, says hsa.c")
        assert failure["command"].endswith("--library=lib --device=hip:0")
        assert report["timing"]["skipped"].startswith("timing needs torch")
        for private in (Path.home(), machine.folder, sys.prefix, socket.gethostname()):
            assert str(private) not in json.dumps(report)
        assert "exists; pass --force" in machine.run(*self.QUICK, status=2)
        assert machine.report() == report

    def test_timing_goes_on_after_our_kernel_hangs(self, machine):
        mishap = {"MISHAP": "hang kernel_of_decode-b64", "WITH_TORCH": "1"}
        machine.run(*self.TIMED, status=1, HURRY="1", **mishap)
        timing = machine.report()["timing"]
        [crash] = timing["crashes"]
        assert crash["kernels"] == ["kernel_of_decode-b64"] and "hung" in crash["reason"]
        assert [each["name"] for each in timing["shapes"]] == ["decode-b1-32k"]

    def test_a_peer_that_aborts_is_named_and_the_others_are_timed(self, machine):
        machine.run(*self.TIMED, MISHAP="abort peer A", WITH_TORCH="1")
        timing = machine.report()["timing"]
        assert [(each["contender"], each["is_peer"]) for each in timing["crashes"]] == [("A", True)]
        timed = [["median_us" in each for each in shape["timings"]] for shape in timing["shapes"]]
        assert timed == [[True, False, True]] * 2

    @pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
    def test_an_interrupted_one_has_what_came_before(self, machine, ending):
        with machine.start(*self.QUICK, MISHAP="hang gemm_fp8_row") as process:
            machine.await_launch(process, "gemm_fp8_row")
            process.send_signal(ending)
            process.communicate(timeout=60)
        report = machine.report()
        assert not report["finished"] and report["verify"]["passed"] == 1

"""`hipkiln bench`, with a `measure` of the test's own in place of the GPU."""

import json
import re
import sys
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from hipkiln.ops.attention.workloads import bytes_moved
from hipkiln.runtime import loading
from hipkiln.runtime.drivers.base import Device
from hipkiln.tools.bench import device
from hipkiln.tools.bench.results import OURS, Measurement, Timing
from hipkiln.tools.bench.suites import named, suites
from support.commands import invoke


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    state = SimpleNamespace(problems=[], ours=Timing(OURS, False, ["kernel"], [9.0, 10.0, 12.0]))

    def measure(_, name, problem, with_peers, rounds):
        state.problems.append(problem)
        peers = [Timing("slow", True, [], [40.0]), Timing("<fast>", True, [], [20.0])]
        return Measurement(name, problem.flags, 10**9, 10**7, [state.ours, *peers * with_peers])

    card = SimpleNamespace(device=Device("hip", 0, "gfx942", "Card & Co", 304))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(device, "check_timeable", lambda _: None)
    monkeypatch.setattr(device, "check_torch_can_use", lambda _: None)
    monkeypatch.setattr(loading, "load", lambda *_: card)
    module = SimpleNamespace(measure=measure)
    monkeypatch.setitem(sys.modules, "hipkiln.tools.bench.measure", module)
    return state


def hipkiln(arguments, status=0):
    return invoke(*arguments.split(), status=status)


def test_the_table_the_json_and_the_chart_agree(gpu):
    result = hipkiln("bench decode llama70b --json --chart c.svg")
    report = json.loads(result.stdout)
    assert [each["name"] for each in report["problems"]] == [*suites()["decode"], "llama70b"]
    assert report["problems"][0]["timings"][0] == {
        "contender": OURS,
        "kernels": ["kernel"],
        "median_us": 10,
        "spread": 0.3,
        "tflops": 100,
        "gb_per_s": 1000,
        "ratio_to_best_peer": 2,
    }
    assert "over 3 problems: geometric mean 2.00" in result.stderr
    assert list(ElementTree.parse("c.svg").getroot().itertext()).count("2.00 x <fast>") == 3


@pytest.mark.parametrize("arguments", ["gemm --m 3 -l gemm", "-l attention gemm --m=3"])
def test_a_problem_of_one_s_own(gpu, arguments):
    hipkiln(f"bench {arguments}")
    assert [each.flags for each in gpu.problems] == [["gemm", "--m=3"]]


def test_a_log_gives_each_problem_once(gpu, tmp_path):
    (tmp_path / "log").write_text("v1 gemm --m=3 # a\nv1 attention # b\nv1 gemm --m=3 # c\n")
    assert "log:2" in hipkiln("bench --log log").stdout
    assert [each.flags for each in gpu.problems] == [["gemm", "--m=3"], ["attention"]]


@pytest.mark.parametrize(("wrong", "word"), [(True, "WRONG"), (False, "not timed")])
def test_a_wrong_result_fails_and_so_does_none(gpu, wrong, word):
    gpu.ours = Timing(OURS, False, refusal="why", wrong=wrong)
    assert f"{word}: why" in hipkiln("bench llama70b", status=1).stdout


@pytest.mark.parametrize("command", ["bench", "tune"])
def test_what_cannot_be_timed_is_refused_by_name(command, monkeypatch):
    assert "the emulator cannot" in hipkiln(f"{command} --device emulator:gfx942", 2).stderr
    assert "did you mean prefill?" in hipkiln(f"{command} prefil", 2).stderr
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "needs torch" in hipkiln(command, 2).stderr
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace())
    monkeypatch.setattr(device, "gpus", list)
    assert "needs a GPU" in hipkiln(command, 2).stderr


def test_a_chart_with_nowhere_to_go_is_refused_before_any_timing(gpu):
    assert "--chart" in hipkiln("bench --chart missing/c.svg", 2).stderr
    assert not gpu.problems


def test_the_list_names_the_suites_that_make_up_the_standard_one():
    listed = re.search(r"(?s)\nstandard:(.*?)\n\S", hipkiln("bench --list").stdout)[1]
    assert named(listed.replace(",", " ").split()) == named(["standard"])


def test_the_random_suite_is_fixed_and_held_out():
    drawn = named(["random"])
    assert len(drawn) == 10 and next(iter(drawn)) == "b4-h24-s3121-d64"
    assert {each.head_dim for each in drawn.values()} == {64, 80, 128}
    assert all(each.seqlen_q[0] % 16 for each in drawn.values())
    assert not set(drawn.values()) & set(named(["standard"]).values())


def test_a_seed_draws_the_ragged_lengths_of_the_traffic_suite():
    first, again, other = (list(named([n]).values()) for n in ("traffic", "traffic:0", "traffic:7"))
    assert first == again != other
    assert not set(first) & set(named(["standard"]).values())


def test_a_latent_cache_counts_once():
    (latent,) = named(["latent-h16"]).values()
    apart = bytes_moved(replace(latent, v_in_k=False))
    assert apart - bytes_moved(latent) == 128 * 4096 * 512 * 2

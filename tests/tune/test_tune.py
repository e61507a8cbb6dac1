"""`hipkiln tune`, with a timer of the test's own in place of the GPU."""

import shlex
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from hipkiln.matrix import SHIPPED, select
from hipkiln.matrix.tables import read_table, table_text
from hipkiln.tools import explain
from hipkiln.tools.bench import device
from hipkiln.tools.bench.results import Measurement, Timing
from hipkiln.tools.tune import timer
from support.commands import invoke
from tune.helpers import DEVICE, choice, dispatcher_of, finding

MATRIX = """\
version: 1
arches: [gfx942]
tables: [tuning/card-a.jsonl]
sets:
  default:
    - {op: attention, dtype: bf16, head_dim: [128, 256], kv_layout: paged}
    - {op: attention, dtype: bf16, head_dim: 128, kv_layout: paged, pipeline: split_kv}
    - {op: gemm_fp8}
  tuning:
    - {op: attention, dtype: [fp16, bf16], head_dim: 128, tile: [{q: 32, kv: 32}, {q: 64, kv: 32}]}
"""
TABLE = Path("tuning/card-a.jsonl")


@pytest.fixture(scope="module")
def dispatchers():
    return {}


@pytest.fixture
def gpu(tmp_path, monkeypatch, dispatchers):
    """The first of `favourites` that a candidate's label holds gives its rank."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Path("instances.yaml").write_text(MATRIX)
    state = SimpleNamespace(favourites=[], wrong=set(), interrupt_at=None, timed={}, built=[])

    def time(name, problem, keywords):
        if name == state.interrupt_at:
            raise KeyboardInterrupt
        state.timed[name] = keywords
        timings = []
        for label in keywords:
            wrong = any(name == where and part in label for where, part in state.wrong)
            rank = next((i for i, part in enumerate(state.favourites, 1) if part in label), 99)
            timings.append(Timing(label, False, [], [] if wrong else [float(rank)], wrong=wrong))
        return Measurement(name, problem.flags, 0, 0, timings)

    def built(instances, _device, tuning, **_):
        state.unforced = [each for each in instances if each.name not in tuning.unranked]
        state.built = [instance.name for instance in instances]
        return nullcontext(timer.Built(time, "clang 22"))

    def dispatcher_for(instances, _, tuning):
        key = *(instance.name for instance in instances), tuning
        return dispatchers.get(key) or dispatchers.setdefault(key, dispatcher_of(instances, tuning))

    monkeypatch.setattr(device, "timed_device", lambda *_: DEVICE)
    monkeypatch.setattr(timer, "built", built)
    monkeypatch.setattr(explain, "dispatcher_for", dispatcher_for)
    return state


def tune(arguments, status=0):
    return invoke("tune", *arguments.split(), status=status).output


def winners():
    return [each.instance for each in read_table(TABLE).values() if not each.wrong]


def test_the_winners_reach_the_dispatcher(gpu):
    gpu.favourites = ["in 6 splits", "the heuristics", "q32"]
    printed = tune("gqa4-4k decode-b1-32k mixed-paged 16x1536x7168-row")
    assert "3 to go" in printed and "build again" in printed
    assert not any("fp16" in name or "d256" in name for name in gpu.built)
    assert {each.compiler for each in read_table(TABLE).values()} == {"clang 22"}

    selection = select(None)
    dispatcher = dispatcher_of(selection.instances, selection.tuning)
    choices = {f.flags: choice(dispatcher, f.flags) for f in selection.tuning.findings}
    [prefill, mixed, decode, gemm] = choices.values()
    assert "q32" in prefill[0][0] and prefill[1:] == (1, True)
    assert len(mixed[0]) == 2
    assert "split_kv" in decode[0][0] and decode[1:] == gemm[1:] == (6, True)


def test_a_matrix_with_no_candidates_of_its_own_is_told_of_the_shipped_ones(gpu):
    assert "--matrix" not in tune("gqa4-4k")
    Path("instances.yaml").write_text(MATRIX.partition("  tuning:")[0])
    assert f"pass --matrix {shlex.quote(str(SHIPPED))}" in tune("gqa4-4k --again")


def test_the_heuristics_that_compete_are_those_of_the_default_set(gpu):
    cheaper = (
        "    - {op: attention, dtype: bf16, head_dim: 128, kv_layout: paged, pipeline: persistent}"
    )
    Path("instances.yaml").write_text(MATRIX + cheaper)
    tune("mixed-paged")
    assert any("persistent" in label for label in gpu.timed["mixed-paged"])
    assert [each.variant.pipeline for each in gpu.unforced] == ["baseline", "split_kv"]


def test_a_problem_that_only_the_tuning_set_serves_is_tuned(gpu):
    tune("attention --dtype fp16")
    assert "fp16" in winners()[0]


def test_split_counts_include_one_and_those_that_fill_the_device(gpu):
    tune("decode-b1-32k")
    counts = {each["num_splits"] for each in gpu.timed["decode-b1-32k"].values()}
    assert {1, 2, 304 // 8, 2 * 304 // 8} <= counts


def test_prefill_is_timed_as_a_table_would_run_it_with_no_count_forced(gpu):
    tune("gqa4-4k")
    assert {each["num_splits"] for each in gpu.timed["gqa4-4k"].values()} == {None}


def test_an_interrupted_run_resumes(gpu):
    gpu.interrupt_at = "llama70b"
    tune("gqa4-4k llama70b", status=1)
    assert len(winners()) == 1
    gpu.interrupt_at, gpu.timed = None, {}
    assert "has 1 of 2 problems" in tune("gqa4-4k llama70b")
    assert list(gpu.timed) == ["llama70b"] and len(winners()) == 2
    gpu.built = None
    tune("gqa4-4k llama70b")
    assert gpu.built is None


def test_one_wrong_result_costs_an_instance_all_its_rows(gpu):
    gpu.favourites, gpu.wrong = ["q32", "q64"], {("llama70b", "q32")}
    assert "WRONG" in tune("gqa4-4k llama70b", status=1)
    assert len(winners()) == 2 and all("q64" in name for name in winners())
    gpu.wrong = set()
    tune("gqa-2k")
    assert not any("q32" in label for label in gpu.timed["gqa-2k"])
    tune("llama70b --again")
    assert sum("q32" in name for name in winners()) == 1


def test_a_stale_row_is_timed_again_and_other_devices_keep_theirs(gpu):
    tune("gqa4-4k")
    [row] = read_table(TABLE).values()
    foreign = finding(row.flags, None, product="Card B")
    TABLE.write_text(table_text([replace(row, instance="retired"), foreign]))
    tune("gqa4-4k")
    assert list(read_table(TABLE).values()) == [row, foreign]


def test_a_log_is_tuned_without_what_its_calls_forced(gpu):
    Path("log").write_text("v1 gemm --m=1 --split-k=2\nv1 gemm --m=1\nv1 gemm --scales=block\n")
    printed = tune("--log log -o other.jsonl", status=1)
    assert "skipping log:3" in printed and "add it to your matrix" in printed
    assert [each.flags for each in read_table(Path("other.jsonl")).values()] == ["gemm --m=1"]


def test_calls_with_nothing_to_tune_are_skipped_unless_they_are_all(gpu):
    Path("log").write_text("v1 merge_attention\nv1 gemm --m=1\n")
    tune("--log log")
    assert [each.flags for each in read_table(TABLE).values()] == ["gemm --m=1"]
    assert "merge_attention has nothing to tune" in tune("merge_attention", status=2)


def test_a_file_that_is_no_table_is_left_alone(gpu):
    assert "instances.yaml:1: " in tune("gemm --m 4 -o instances.yaml", status=2)
    assert Path("instances.yaml").read_text() == MATRIX

"""HIPKILN_LOG, and reading it back."""

import gc
import gzip
import json
import multiprocessing
import resource
import tracemalloc
from dataclasses import replace

import pytest

import hipkiln
from hipkiln import InputError, toolchain
from hipkiln.arches import ARCHES
from hipkiln.matrix import make_instance
from hipkiln.ops import OPS
from hipkiln.ops.flags import read_problem
from hipkiln.runtime import log
from hipkiln.runtime import recorder as recording
from hipkiln.runtime.plan_reader import Planned, PlannedLaunch
from hipkiln.runtime.recorder import Recorder
from hipkiln.tools.bench.suites import named
from hipkiln.tools.explain import fields_of
from hipkiln.tools.trial import arguments
from support.commands import invoke

ARCH = ARCHES["gfx942"]
PLANNED = Planned([PlannedLaunch("instance", "kernel", (1, 1, 1), (1, 1, 1), 0, b"")], 0)


def logged(path, problem, fields=None):
    Recorder(path).record(OPS[problem.op], fields or fields_of(problem, ARCH), PLANNED)
    return list(log.read(path).values())


def test_flags_give_every_named_problem_back():
    for problem in named(["standard", "random"]).values():
        assert read_problem(problem.flags) == problem


@pytest.mark.parametrize(
    "flags",
    [
        "attention",
        "attention --batch=3 --kv-heads=2 --seqlen-q=1 --seqlen-k=99 --causal --num-splits=2",
        "attention --head-dim=192 --head-dim-v=128 --dtype=fp16 --kv-dtype=fp8 --page-size=32",
        "attention --dtype=fp8 --out-dtype=fp16 --kv-layout=cache --window=7,-1 --softcap=30.0",
        "attention --bias=fp32 --alibi --sinks --lse --views=unaligned --instance=mine",
        "attention --batch=4 --packed",
        "attention --batch-invariant",
        "gemm --m=3 --scales=tensor --out-dtype=fp32 --bias=fp16",
        "gemm --scales=block --split-k=4",
        "gemm",
        "merge_attention --dtype=fp16 --parts=3 --batch=2 --tokens=1 --heads=5 --head-dim=72",
        "merge_attention",
    ],
)
def test_a_call_is_logged_as_the_problem_that_made_it(flags, tmp_path):
    problem = read_problem(flags.split())
    assert logged(tmp_path / "log", problem) == [problem]


def test_packed_lengths_come_from_the_bounds_alone(tmp_path):
    problem = named(["mixed-paged"])["mixed-paged"]
    fields = fields_of(problem, ARCH)
    for name in ("cu_seqlens_q", "seqlens_k", "block_table"):
        fields[name] = replace(fields[name], address=8, value=None)  # Reading it would fault.
    fields["q"] = replace(fields["q"], shape=(2048 + 63, 32, 128))
    assert logged(tmp_path / "log", problem, fields) == [replace(problem, packed=True)]


def test_a_program_logs_each_problem_once_and_explain_reads_it(tmp_path, monkeypatch):
    instance = make_instance("attention", "gfx942", dtype="fp16", head_dim=16, tile={"q": 32})
    toolchain.build([instance], tmp_path / "lib")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HIPKILN_LOG", "calls.log")
    flags = [f"attention --seqlen-q={length} --head-dim=16 --dtype=fp16" for length in (5, 9)]
    for _ in range(2):
        lib = hipkiln.load("lib", "emulator:gfx942")
        for each in flags * 2:
            lib.attention(**arguments(read_problem(each.split()), ARCH))
    lines = (tmp_path / "calls.log").read_text().splitlines()
    assert lines == [f"v1 {each} # {instance.name}" for each in flags]

    result = invoke("explain", "-l", "lib", "--log", "calls.log", "--json")
    reports = [
        (each["name"], each["launches"][0]["instance"]) for each in json.loads(result.stdout)
    ]
    assert reports == [("calls.log:1", instance.name), ("calls.log:2", instance.name)]

    (tmp_path / "typed.log").write_text(f"v1 {flags[0]}\nv1 attention --heads=3 --kv-heads=2\n")
    result = invoke("explain", "-l", "lib", "--log", "typed.log", status=2)
    assert "typed.log:2: q's 3 heads" in result.output

    monkeypatch.setenv("HIPKILN_LOG", "missing/calls.log")
    with pytest.raises(InputError, match="cannot append to HIPKILN_LOG"):
        hipkiln.load("lib", "emulator:gfx942")


def _log_many(path, n):
    recorder = Recorder(path)
    for m in range(1, 101):
        problem = read_problem(["gemm", f"--m={m}", f"--n={n}"])
        recorder.record(OPS[problem.op], fields_of(problem, ARCH), PLANNED)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_share_a_file(tmp_path):
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_log_many, args=(tmp_path / "log", n)) for n in (2, 3, 4, 5)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(log.read(tmp_path / "log")) == 400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "has no logged calls"),
        ("v1 gemm\nv2 gemm\n", "log:2: this hipkiln reads lines that start with v1"),
        (f"v1 gemm --m={10**21}\n", "it must be at most 2147483647"),
        pytest.param("v1 " * 10**6, "log:1: the line is over the limit", id="long"),
        pytest.param(
            "".join(f"v1 attention --seqlen-q={n}x1048576\n" for n in range(1000)),
            "log:17: .* over the limit of 16,777,216 sequences",
            id="repeats",
        ),
        ("v1\n", "log:1: unknown op"),
        ("v1 gemm --m=x\n", "--m cannot be 'x'"),
        ("v1 gemm --m=-1\n", "--m must be at least 0"),
        ("v1 attention --causal=no\n", "--causal cannot be 'no'"),
        ("v1 attention --head=3\n", "did you mean --heads?"),
    ],
)
def test_a_bad_line_is_refused_by_its_number(text, message, tmp_path):
    (tmp_path / "log").write_text(text)
    with pytest.raises(InputError, match=message):
        log.read(tmp_path / "log")


def test_a_log_reads_as_people_edit_and_save_it(tmp_path):
    typed = "# Mine\r\n\r\n  v1\tgemm --m 3 --scales=Block\rv1 attention --window -1,0 --causal  "
    (tmp_path / "log").write_bytes(typed.encode("utf-8-sig"))
    assert [" ".join(each.flags) for each in log.read(tmp_path / "log").values()] == [
        "gemm --m=3 --scales=block",
        "attention --causal --window=-1,0",
    ]


@pytest.mark.parametrize(
    "save", [lambda t: t.encode("utf-16"), lambda t: gzip.compress(t.encode())]
)
def test_a_log_in_another_encoding_is_refused_for_that(save, tmp_path):
    (tmp_path / "log").write_bytes(save("v1 gemm --m=3\n"))
    with pytest.raises(InputError, match="log:1: this is not UTF-8 text"):
        log.read(tmp_path / "log")


def test_a_last_line_that_looks_cut_is_read_with_a_warning(tmp_path, caplog):
    (tmp_path / "log").write_text("v1 gemm --m=64 # instance\nv1 gemm --m=12")
    assert [each.m for each in log.read(tmp_path / "log").values()] == [64, 12]
    assert "log:2 has no `#` and no newline" in caplog.text


def gemm(m):
    return read_problem(["gemm", f"--m={m}"])


def record(recorder, m):
    recorder.record(OPS["gemm_fp8"], fields_of(gemm(m), ARCH), PLANNED)


@pytest.mark.parametrize("saved", ["v1 gemm --m=1 # instance", "v1 gemm --m=1"])
def test_a_file_saved_without_a_last_newline_keeps_both_problems(saved, tmp_path):
    (tmp_path / "log").write_text(saved)
    assert logged(tmp_path / "log", gemm(2)) == [gemm(1), gemm(2)]


def test_a_full_disk_cuts_no_line_and_fails_no_call(tmp_path, caplog):
    recorder = Recorder(tmp_path / "log")
    record(recorder, 5)
    before, limits = (tmp_path / "log").read_text(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(f"{before}v1 gemm --m=1"), limits[1]))
    try:
        for m in (128, 256):
            record(recorder, m)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "log").read_text() == before
    assert caplog.text.count("will lack some calls") == 1
    record(recorder, 128)
    assert list(log.read(tmp_path / "log").values()) == [gemm(5), gemm(128)]


def test_logging_is_bounded_in_memory_and_on_disk(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(recording, "_MOST_REMEMBERED", 16)
    monkeypatch.setattr(log, "MAX_FILE_BYTES", 20_000)
    recorder = Recorder(tmp_path / "log")
    record(recorder, 1)
    tracemalloc.start()
    for m in range(2, 700):
        record(recorder, m)
    gc.collect()
    ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, recording.__file__)])
    tracemalloc.stop()
    assert sum(trace.size for trace in ours.traces) < 5_000 and not caplog.text
    for m in range(700, 1000):
        record(recorder, m)
    assert "it has reached the limit" in caplog.text and 700 < len(log.read(tmp_path / "log")) < 999


def test_a_huge_file_is_refused_by_readers_and_fails_no_call(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        file.truncate(10**10)
    record(Recorder(tmp_path / "log"), 1)
    with pytest.raises(InputError, match="over the limit of 64 MiB"):
        log.read(tmp_path / "log")

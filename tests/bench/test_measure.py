"""The code that times kernels. Without a GPU, the emulator runs them, and a clock counts calls."""

import sys
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from hipkiln.ops.attention import peers
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.runtime.repeats import Repeats
from hipkiln.tools.bench import measure
from hipkiln.tools.bench.results import OURS
from support.devices import GPU, arch_of, library_on

CALL_US = 250
RAGGED = AttentionProblem(
    heads=4, kv_heads=2, seqlen_q=(3, 1), seqlen_k=(40, 9), head_dim=64, page_size=16, causal=True
)


@pytest.fixture
def library(monkeypatch):
    """On the emulator, with graphs whose replay takes CALL_US for each call that they hold."""
    library, state = library_on("gfx942"), SimpleNamespace(now_ms=0, calls=0)

    class Graph:
        def replay(self):
            state.now_ms += self.calls * CALL_US / 1000

    @contextmanager
    def capturing(graph):
        state.calls = 0
        yield
        graph.calls = state.calls

    class Event(SimpleNamespace):
        def record(self):
            self.ms = state.now_ms

        def synchronize(self):
            pass

        def elapsed_time(self, end):
            return end.ms - self.ms

    def counted(*arguments):
        state.calls += 1
        return run(*arguments)

    run, randn = Repeats.run, torch.randn
    monkeypatch.setattr(Repeats, "run", counted)
    monkeypatch.setattr(measure, "_MOST_COPIES", 2)
    monkeypatch.setattr(measure, "_GRAPH_US", 4 * CALL_US)
    monkeypatch.setattr(torch, "randn", lambda count, device: randn(count))
    for name, value in {"CUDAGraph": Graph, "graph": capturing, "Event": Event}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (8 << 30, 8 << 30))
    return library


def test_the_copies_take_at_most_a_quarter_of_the_gpus_memory(library, monkeypatch):
    arch = arch_of(library)
    assert len(measure._copies(RAGGED, arch)) == 2
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (1 << 10, 1 << 10))
    assert len(measure._copies(RAGGED, arch)) == 1


def test_a_time_is_that_of_one_call_and_a_wrong_result_gets_none(library):
    candidates = {OURS: {}, "other scale": {"scale": 1.0}, "refused": {"softcap": -1.0}}
    ours, wrong, refused = measure.measure(library, "x", RAGGED, candidates, rounds=3).timings
    assert ours.samples_us == [CALL_US] * 3 and "split_kv" in ours.kernels[0]
    assert wrong.wrong and "differs" in wrong.refusal and not wrong.samples_us
    assert not refused.wrong and "softcap" in refused.refusal and not refused.samples_us


def test_installed_peers_get_the_same_call_and_must_agree(library, monkeypatch):
    def flash_attention_3(q, k, v, cache_seqlens, page_table, cu_seqlens_q, causal, **others):
        tables = {"seqlens_k": cache_seqlens, "block_table": page_table}
        out = library.attention(q, k, v, cu_seqlens_q=cu_seqlens_q, causal=causal, **tables)
        return out.nan_to_num()  # Rows of no sequence may hold anything.

    def flash_mla(q, k, block_table, seqlens, dim_v, schedule, splits, **others):
        v = k[..., -dim_v:]  # The wrong columns.
        return library.attention(q, k, v, block_table=block_table, seqlens_k=seqlens), None

    modules = {
        "flash_attn_interface": SimpleNamespace(flash_attn_with_kvcache=flash_attention_3),
        "flash_mla": SimpleNamespace(
            flash_mla_with_kvcache=flash_mla, get_mla_metadata=lambda *_: (None, None)
        ),
    }
    monkeypatch.setattr(peers, "find_spec", modules.get)
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)

    def verdicts(problem):
        timings = measure.measure(library, "x", problem, rounds=1).timings
        return {each.contender: each.refusal.partition(" by")[0] for each in timings}

    assert verdicts(RAGGED) == {OURS: "", "FlashAttention-3": ""}
    assert verdicts(replace(RAGGED, seqlen_q=1, head_dim_v=32, v_in_k=True)) == {
        OURS: "",
        "FlashAttention-3": "",
        "FlashMLA": "a row differs from the checked result",
    }


@pytest.mark.parametrize("arch", [GPU])
def test_on_a_gpu_ours_and_a_peer_are_timed(arch):
    problem = AttentionProblem(heads=4, seqlen_q=512, head_dim=64, causal=True)
    measured = measure.measure(library_on(arch), "x", problem, rounds=2)
    assert len(measured.timings[0].samples_us) == 2 and measured.timings[0].median_us > 0
    assert measured.best_peer

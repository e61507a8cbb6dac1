"""Captures a step of the back end's own classes, and replays it: `captured KIND DEVICE`.

A graph keeps the step's numbers and addresses, and sees new values in its tensors. The emulator
has no graphs, so there the same step is run again.
"""

import sys

import torch
from vllm.config import CUDAGraphMode

from engines.layers import (
    DIM,
    HEADS,
    KV_HEADS,
    LATENT_SPEC,
    LONG,
    LONGEST,
    PAGE,
    RANK,
    ROPE,
    builder_of,
    building_a_model,
    common_step,
    latent_layer_of,
    layer_of,
)
from integrations.helpers import assert_right, ints, normal

PAGES = 3 * LONGEST // PAGE


def paged(table):
    """Even lengths are captured. Prompts beside decode, and a place that is unused, follow."""
    with building_a_model(**LONG) as config:
        layer = layer_of()
    config.compilation_config.cudagraph_mode = CUDAGraphMode.FULL
    common = common_step([0, 8, 16, 24], [8, 8, 8], table)
    step = builder_of(layer, config, device=table.device).build_for_cudagraph_capture(common)
    q, cache = normal(table.device, (24, HEADS, DIM), (PAGES, KV_HEADS, PAGE, 2 * DIM))
    k, v = cache.transpose(1, 2).split(DIM, dim=-1)

    def attend():
        return layer.impl.forward(layer, q, None, None, cache, step, torch.empty_like(q))

    steps = [
        ([0, 1, 23, 24], [LONGEST, 30, 1]),
        ([0, 1, 20, 20], [17, 700, 0]),
        ([0, 1, 2, 3], [333, 1000, 65]),
    ]
    assert_replays(attend, common, steps, q, k, v)


def latent(table):
    """Only decode is captured, here with two drafts for each sequence."""
    with building_a_model("deepseek_v3", **LONG) as config:
        layer = latent_layer_of(scale=0.1)
    common = common_step([0, 3, 6, 9], [3, 3, 3], table)
    builder = builder_of(layer, config, LATENT_SPEC, table.device)
    step = builder.build_for_cudagraph_capture(common)
    q, cache = normal(table.device, (9, HEADS, RANK + ROPE), (PAGES, PAGE, RANK + ROPE))
    k = cache.unsqueeze(2)

    def attend():
        return layer.impl.forward_mqa(q.split([RANK, ROPE], dim=-1), cache, step, layer)[0]

    steps = [([0, 3, 6, 9], [LONGEST, 30, 3]), ([0, 1, 4, 4], [17, 700, 0])]
    assert_replays(attend, common, steps, q, k, k[..., :RANK], scale=0.1)


def assert_replays(attend, common, steps, q, k, v, **keywords):
    """As in vLLM, one call comes before the capture."""
    out, graph = attend(), None
    if q.is_cuda:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = attend()
    layout = {
        "cu_seqlens_q": common.query_start_loc,
        "seqlens_k": common.seq_lens,
        "block_table": common.block_table_tensor,
    }
    for seed, (starts, lengths) in enumerate(steps, 1):
        common.query_start_loc[:], common.seq_lens[:] = ints("cpu", starts), ints("cpu", lengths)
        common.block_table_tensor[:] = common.block_table_tensor.roll(1, 0)
        q[:] = normal("cpu", q.shape, seed=seed)[0]
        if graph:
            out.fill_(torch.nan)
            graph.replay()
        else:
            out = attend()
        used = starts[-1]
        assert_right(out[:used], q[:used], k, v, causal=True, **layout, **keywords)


if __name__ == "__main__":
    kind, device = sys.argv[1:]
    pages = torch.randperm(PAGES, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        {"paged": paged, "latent": latent}[kind](pages.int().view(3, -1).to(device))

"""Host time of a call on torch tensors, beside PyTorch's own: `host_overhead.py LIBRARY`.

Needs a GPU, and a library that serves fp16 at head dim 64, dense and paged. The problems are so
small that the GPU keeps up, so these are times of the host alone.
"""

import statistics
import sys
import time
from contextlib import nullcontext
from functools import partial
from itertools import accumulate, cycle

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention as sdpa

import hipkiln
from hipkiln.ops.attention import ATTENTION
from hipkiln.runtime.preloaded import Preloaded

CALLS, ROUNDS = 200, 50
ADDRESSES, SHAPES = 5000, 1000  # More than any cache holds.
LAYERS, STEPS, TURN = 32, 40, 10
HEADS, KV_HEADS, DIM, PAGE_SIZE, TABLE_PAGES, KEYS = 8, 2, 64, 16, 256, 48

randn = partial(torch.randn, dtype=torch.float16, device="cuda")
ints = partial(torch.tensor, dtype=torch.int32, device="cuda")


def microseconds(function):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        function()
    return (time.perf_counter() - start) / CALLS * 1e6


def single_calls(lib):
    q, k, v, out = randn(4, 1, 32, 1, 64)
    elsewhere = cycle([tuple(each) for each in randn(ADDRESSES, 3, 1, 32, 1, 64)])
    reshaped = cycle([tuple(randn(3, 1, 32 + i % 32, 1 + i // 32, 64)) for i in range(SHAPES)])
    heads_first = [tensor.transpose(1, 2) for tensor in (q, k, v)]
    heads_first_elsewhere = cycle([tuple(each) for each in randn(ADDRESSES, 3, 1, 1, 32, 64)])
    plan = lib.plan_attention(q, k, v)
    contenders = {
        "lib.attention": lambda: lib.attention(q, k, v),
        "  with out=": lambda: lib.attention(q, k, v, out=out),
        "  at new addresses": lambda: lib.attention(*next(elsewhere)),
        "  of a new shape": lambda: lib.attention(*next(reshaped)),
        "plan.run": plan.run,
        "PyTorch's attention": lambda: sdpa(*heads_first),
        "  at new addresses ": lambda: sdpa(*next(heads_first_elsewhere)),
        "PyTorch's zero_": out.zero_,
    }
    rounds = [[microseconds(each) for each in contenders.values()] for _ in range(ROUNDS)]
    report(f"Single calls of {plan.launches[0].kernel}", contenders, rounds)


def dense_step(lib, number):
    """For each contender, a function that makes the step's calls, and a context for it."""
    stacked = randn(LAYERS, 3, 1, 32 + number, HEADS, DIM)
    layers = [tuple(each) for each in stacked]
    heads_first = [tuple(each) for each in stacked.transpose(-2, -3)]

    def ours():
        for q, k, v in layers:
            lib.attention(q, k, v, causal=True)

    def torchs():
        for q, k, v in heads_first:
            sdpa(q, k, v, is_causal=True)

    return {
        "lib.attention": (ours, nullcontext()),
        "PyTorch's attention": (torchs, nullcontext()),
        "  with its flash kernel": (torchs, sdpa_kernel(SDPBackend.FLASH_ATTENTION)),
    }


def served_step(lib, prompt, number):
    """Sequences that decode, and one with `prompt` queries. torch gets packed keys, not pages."""
    queries = [1] * (1 + number) + [prompt]
    batch, tokens = len(queries), sum(queries)
    starts, key_starts = ints([0, *accumulate(queries)]), ints(range(0, KEYS * batch + 1, KEYS))
    lengths, table = ints([KEYS] * batch), ints([0, 1, 2, 3]).repeat(batch, TABLE_PAGES // 4)
    qs, outs = randn(2, LAYERS, tokens, HEADS, DIM)
    caches = randn(LAYERS, 4, KV_HEADS, PAGE_SIZE, 2 * DIM).transpose(2, 3).split(DIM, dim=-1)
    paged = [*zip(qs, *caches, outs, strict=True)]
    packed = [*zip(qs, *randn(2, LAYERS, KEYS * batch, KV_HEADS, DIM), strict=True)]
    step = {
        "cu_seqlens_q": starts,
        "max_seqlen_q": prompt,
        "block_table": table,
        "seqlens_k": lengths,
        "scale": 0.125,
        "causal": True,
    }
    attend = Preloaded(lib, ATTENTION, [dict(zip("qkv", paged[0], strict=False)) | step])

    def ours():
        for q, k, v, out in paged:
            attend(q=q, k=k, v=v, out=out, **step)

    def public():
        for q, k, v in packed:
            varlen_attn(q, k, v, starts, key_starts, prompt, KEYS, scale=0.125, window_size=(-1, 0))

    def private(flash=torch.ops.aten._flash_attention_forward.default):
        for q, k, v in packed:
            flash(q, k, v, starts, key_starts, prompt, KEYS, 0.0, True, False, scale=0.125)

    return {
        "Preloaded": (ours, nullcontext()),
        "PyTorch's varlen_attn": (public, nullcontext()),
        "  the operator under it": (private, nullcontext()),
    }


def step_microseconds(function, context):
    torch.cuda.synchronize()
    with context:
        start = time.perf_counter()
        function()
        return (time.perf_counter() - start) / LAYERS * 1e6


def steps(title, step_of):
    """No shape comes twice, and every layer has its own tensors.

    Contenders take turns of several steps, so that none starts every step in the wake of another.
    """
    rounds = []
    for first in range(0, STEPS, TURN):
        turn = [step_of(number) for number in range(first, first + TURN)]
        contenders = turn[0]
        times = [[step_microseconds(*step[name]) for step in turn] for name in contenders]
        rounds += zip(*times, strict=True)
    report(f"{title}, in steps of {LAYERS} layers", contenders, rounds)


def report(title, names, rounds):
    print(title)
    for name, times in zip(names, zip(*rounds, strict=True), strict=True):
        print(f"  {name:26}{statistics.median(times):8.1f} us", flush=True)


def main(folder):
    lib = hipkiln.load(folder)
    torch.cuda.set_device(lib.device.index)
    print(f"{lib.device.product}, torch {torch.__version__}: median host time of a call")
    single_calls(lib)
    steps("Dense tensors", partial(dense_step, lib))
    steps("A server's decode", partial(served_step, lib, 1))
    steps("A server's decode with a prompt", partial(served_step, lib, 40))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Host time of a call on torch tensors, beside PyTorch's own: `host_overhead.py LIBRARY`.

Needs a GPU, and a library that serves fp16 prefill at head dim 64. The problem is so small that
the GPU keeps up, so these are times of the host alone.
"""

import statistics
import sys
import time
from functools import partial
from itertools import cycle

import torch

import hipkiln

CALLS, ROUNDS = 200, 50
ADDRESSES, SHAPES = 5000, 1000  # More than any cache holds.


def microseconds(function):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        function()
    return (time.perf_counter() - start) / CALLS * 1e6


def main(folder):
    lib = hipkiln.load(folder)
    torch.cuda.set_device(lib.device.index)
    randn = partial(torch.randn, dtype=torch.float16, device="cuda")
    q, k, v, out = randn(4, 1, 32, 1, 64)
    elsewhere = cycle([tuple(each) for each in randn(ADDRESSES, 3, 1, 32, 1, 64)])
    reshaped = cycle([tuple(randn(3, 1, 32 + i % 32, 1 + i // 32, 64)) for i in range(SHAPES)])
    heads_first = [tensor.transpose(1, 2) for tensor in (q, k, v)]
    heads_first_elsewhere = cycle([tuple(each) for each in randn(ADDRESSES, 3, 1, 1, 32, 64)])
    sdpa = torch.nn.functional.scaled_dot_product_attention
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
    print(f"{lib.device.product}, torch {torch.__version__}: median host time of a call")
    print(f"kernel: {plan.launches[0].kernel}")
    for name, times in zip(contenders, zip(*rounds, strict=True), strict=True):
        print(f"{name:22}{statistics.median(times):6.1f} us")


if __name__ == "__main__":
    main(*sys.argv[1:])

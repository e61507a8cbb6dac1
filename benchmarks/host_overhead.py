"""Host time of a call on torch tensors, beside PyTorch's own: `host_overhead.py LIBRARY`.

Needs a GPU, and a library that serves fp16 at head dim 64. The problem is so small that the GPU
keeps up, so these are times of the host alone.
"""

import statistics
import sys
import time

import torch

import hipkiln

CALLS, ROUNDS = 200, 50


def microseconds(function):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        function()
    return (time.perf_counter() - start) / CALLS * 1e6


def main(folder):
    lib = hipkiln.load(folder)
    torch.cuda.set_device(lib.device.index)
    q, k, v, out = torch.randn(4, 1, 32, 1, 64, dtype=torch.float16, device="cuda")
    heads_first = [tensor.transpose(1, 2) for tensor in (q, k, v)]
    sdpa = torch.nn.functional.scaled_dot_product_attention
    contenders = {
        "lib.attention": lambda: lib.attention(q, k, v),
        "lib.attention(out=)": lambda: lib.attention(q, k, v, out=out),
        "plan.run": lib.plan_attention(q, k, v).run,
        "PyTorch's attention": lambda: sdpa(*heads_first),
        "PyTorch's zero_": out.zero_,
    }
    rounds = [[microseconds(each) for each in contenders.values()] for _ in range(ROUNDS)]
    print(f"{lib.device.product}, torch {torch.__version__}: median host time of a call")
    for name, times in zip(contenders, zip(*rounds, strict=True), strict=True):
        print(f"{name:22}{statistics.median(times):6.1f} us")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Dresses a CPU build of torch as a ROCm one on the stand-in: `rocm_torch LIBRARY`."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import hipkiln
from hipkiln.runtime import repeats
from hipkiln.runtime.call import prepare
from runtime.helpers import assert_right, qkv
from runtime.stand_in.machine import GpuArray, calls, capture, emulate, hip, ok, on_device

current_streams = {1: 0}
recorded = []


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    @classmethod
    def of(cls, array):
        memory = GpuArray.of(array, device=1)
        tensor = torch.from_numpy(memory.view).as_subclass(cls)
        tensor.memory = memory
        return tensor

    def get_device(self):
        return 1

    def new_empty(self, shape, dtype):
        return pool[shape, dtype].pop()

    def record_stream(self, stream):
        recorded.append((self.dtype, stream))


torch.empty_like = lambda like: like.new_empty(like.shape, like.dtype)
torch.version.hip = "7.0"
torch._C._cuda_getCurrentRawStream = current_streams.get
torch.cuda.current_stream = lambda device: current_streams[1]

emulate(Path(sys.argv[1]))
lib = hipkiln.load(sys.argv[1], device="hip:1")
arrays = qkv(keys=200)
workspace_bytes = lib.plan_attention(*arrays, num_splits=2).workspace_bytes
pool = {
    (arrays[0].shape, torch.float16): [OnGpu.of(np.full_like(arrays[0], np.nan))],
    ((workspace_bytes,), torch.uint8): [OnGpu.of(np.zeros(workspace_bytes, np.uint8))],
}
q, k, v = map(OnGpu.of, arrays)
with on_device(1):
    stream = ok(hip.hipStreamCreate())

calls()
plan = lib.plan_attention(q, k, v, num_splits=2)
assert calls() == [] and not any(pool.values())

current_streams[1] = int(stream)
with capture(stream) as replay:
    calls()
    plan.run(), plan.run()
    assert calls() == ["hipModuleLaunchKernel"] * 4
assert recorded == [(torch.uint8, int(stream))]
assert np.isnan(plan.out.memory.read()).all()
replay()
assert_right(plan.out.memory.read(), *arrays)

# From the third call of a pattern on, only the dispatcher sees anything of it.
current_streams[1] = 0
slow_calls = []
repeats.prepare = lambda *arguments: slow_calls.append(1) or prepare(*arguments)
for seed in range(6):
    arrays = qkv(seed, keys=200)
    pool[arrays[0].shape, torch.float16].append(OnGpu.of(np.full_like(arrays[0], np.nan)))
    pool[(workspace_bytes,), torch.uint8].append(OnGpu.of(np.zeros(workspace_bytes, np.uint8)))
    out = lib.attention(*map(OnGpu.of, arrays), num_splits=2, window=(150, 0))
    with on_device(1):
        ok(hip.hipStreamSynchronize(0))
    assert_right(out.memory.read(), *arrays, window=(150, 0))
assert len(slow_calls) == 2

usual = {"out": out, "num_splits": 1, "scale": 0.5, "window": (1, 0)}
for _ in range(3):
    assert lib.attention(q, k, v, **usual) is out
for operands, change, refusal in [
    ((q, k, v), {"out": q}, "out overlaps q"),
    ((q, k, v), {"num_splits": True}, "must be an int"),
    ((q, k, v), {"scale": 1e300}, "out of fp32's range"),
    ((q, k, v), {"window": (True, 0)}, "must be an int"),
    ((q, k, v), {"window": (object(), 0)}, "must be an int"),
    ((q, k, OnGpu.of(arrays[2][:, :100].copy())), {}, "v has shape"),
    ((q, k, torch._neg_view(v).as_subclass(OnGpu)), {}, "lazily negated"),
    ((OnGpu.of(arrays[0]).requires_grad_(), k, v), {}, "requires grad"),
    ((OnGpu.of(arrays[0].astype(np.float32)), k, v), {}, "q is fp32"),
]:
    with pytest.raises(hipkiln.InputError, match=refusal):
        lib.attention(*operands, **usual | change)

# Shapes that take turns take the slow path twice. So does a call with one tensor in two places.
slow_calls.clear()
for seed in range(4):
    for keys, shared in [(70, False), (90, False), (110, True)]:
        arrays = qkv(seed, keys=keys)
        q, k, v = map(OnGpu.of, arrays)
        lib.attention(q, k, k if shared else v, **usual)
        with on_device(1):
            ok(hip.hipStreamSynchronize(0))
        values = arrays[1 if shared else 2]
        assert_right(out.memory.read(), *arrays[:2], values, scale=0.5, window=(1, 0))
assert len(slow_calls) == 2 * 3
print("passed")

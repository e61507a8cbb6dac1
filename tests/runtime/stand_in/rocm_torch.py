"""Dresses a CPU build of torch as a ROCm one on the stand-in: `rocm_torch LIBRARY`."""

import sys
from pathlib import Path

import numpy as np
import torch

import hipkiln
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
print("passed")

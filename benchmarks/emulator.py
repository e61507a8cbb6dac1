"""How fast the emulator compiles and computes attention on one core. This is no GPU's speed.

python benchmarks/emulator.py [ARCH ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np

import hipkiln
from hipkiln.arches import ARCHES

HEADS, LENGTH, HEAD_DIM = 2, 1024, 128
MATRIX = f"""
version: 1
arches: [{{arch}}]
sets:
  one:
    - op: attention
      dtype: [fp16, bf16]
      head_dim: {HEAD_DIM}
"""


def children_cpu_s():
    times = os.times()
    return times.children_user + times.children_system


def measure(library, dtype):
    """The CPU seconds that compiling took, and then GFLOP/s at best of three."""
    shape = (3, 1, LENGTH, HEADS, HEAD_DIM)
    q, k, v = np.random.default_rng(0).normal(size=shape).astype(dtype)
    before_s = children_cpu_s()
    plan = library.plan_attention(q, k, v, out=np.empty_like(q))
    compile_s = children_cpu_s() - before_s
    runs_s = []
    for _ in range(3):
        before_s = time.thread_time()
        plan.run()
        runs_s.append(time.thread_time() - before_s)
    return compile_s, 4 * HEADS * LENGTH**2 * HEAD_DIM / min(runs_s) / 1e9


def main(arches):
    print("The first compile includes the runtime's.\narch     dtype     compile s  GFLOP/s")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        for arch in arches:
            matrix, output = Path(folder, "matrix.yaml"), Path(folder, arch)
            matrix.write_text(MATRIX.format(arch=arch))
            build = [sys.executable, "-m", "hipkiln", "build", matrix, "-o", output]
            subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
            library = hipkiln.load(output, device=f"emulator:{arch}")
            for dtype in (np.float16, ml_dtypes.bfloat16):
                compile_s, gflops = measure(library, dtype)
                print(f"{arch:8} {dtype.__name__:9} {compile_s:9.2f} {gflops:8.1f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [name for name, arch in ARCHES.items() if arch.emulated])

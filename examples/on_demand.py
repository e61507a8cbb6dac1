"""Attention with no matrix and no build: the first call compiles the kernel that it needs.

Without a GPU: HIPKILN_DEVICE=emulator:gfx942 python examples/on_demand.py
"""

import ml_dtypes
import numpy as np

import hipkiln

lib = hipkiln.load()
q, k, v = np.random.default_rng(0).standard_normal((3, 1, 128, 4, 64)).astype(ml_dtypes.bfloat16)
out = lib.attention(q, k, v, causal=True)

assert np.array_equal(out[:, 0], v[:, 0])  # The first query sees one key.
print(f"{lib.device}: {out.shape} from {lib.folder}")

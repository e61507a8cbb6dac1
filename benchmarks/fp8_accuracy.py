"""The error of attention in each type, against float64 on the same inputs.

Usage: python benchmarks/fp8_accuracy.py [DEVICE], such as emulator:gfx950.
"""

import sys

import numpy as np

import hipkiln
from hipkiln.arches import find_arch
from hipkiln.ops.attention import reference
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.tools.trial import arguments


def main(device: str | None = None) -> None:
    library = hipkiln.load(device=device)
    print(f"On {library.device}: the error's RMS, as a share of the result's RMS")
    for dtype, kv_dtype in (("fp16", "fp16"), ("bf16", "bf16"), ("bf16", "fp8"), ("fp8", "fp8")):
        problem = AttentionProblem(heads=2, seqlen_k=2048, dtype=dtype, kv_dtype=kv_dtype)
        given = arguments(problem, find_arch(library.device.arch))
        del given["out"], given["return_lse"], given["batch_invariant"]
        exact, _ = reference.attention(**given)
        error = library.attention(**given).astype(np.float64) - exact
        print(f"Q {dtype}, K and V {kv_dtype}: {np.linalg.norm(error) / np.linalg.norm(exact):.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])

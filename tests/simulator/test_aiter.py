"""AITER's hand-written bf16 attention kernels, which owe nothing to this project or its compiler.

They are not shipped here. With AITER set to a clone of ROCm/aiter, this runs and models them.
"""

import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from hipkiln.arches import ARCHES
from hipkiln.machine_code.listing import kernel_names, read_kernel
from hipkiln.machine_code.loops import hottest, matrix_loops
from hipkiln.machine_code.model import Conditions, Residents, estimate
from hipkiln.ops.attention.trial import judge
from hipkiln.runtime.drivers.base import Launch
from hipkiln.runtime.drivers.simulator import Simulator
from support.emulated import region

FOLDERS = {"gfx942": "hsa/gfx942/fmha_v3_fwd/MI300", "gfx950": "hsa/gfx950/fmha_v3_fwd"}
KERNELS = [
    pytest.param(arch, file, id=f"{arch}-{file.stem}")
    for arch, folder in (FOLDERS if "AITER" in os.environ else {}).items()
    for file in sorted(Path(os.environ["AITER"], folder).glob("*bf16*.co"))
]
BATCH, HEADS, KV_HEADS, QUERIES, KEYS = 2, 2, 1, 530, 600


def disassembly(arch, file):
    objdump = shutil.which("llvm-objdump-22") or "llvm-objdump"
    command = [objdump, "-D", "-j", ".rodata", "-j", ".text", f"--mcpu={arch}", file]
    return subprocess.check_output(command, text=True)


def launch_of(arch, file, name, tensors):
    """Each argument takes 16 bytes. A causal workgroup takes a tile from each end."""
    q, k, v, out, lse, starts_q, starts_k = tensors.values()
    head_dim, causal, packed = q.shape[-1], "causal" in file.name, "group" in file.name
    tile, threads = (256, 512) if head_dim == 128 else (128, 256)
    heads_first = (arch, head_dim) == ("gfx942", 192)
    tiles = -(-QUERIES // (tile * (2 if causal and not heads_first else 1)))
    grid = (HEADS, tiles, BATCH) if heads_first else (tiles, HEADS, BATCH)

    def strides(tensor):
        return tensor.strides[1], tensor.strides[2], tensor.strides[0] * (not packed)

    starts = [each.ctypes.data * packed for each in (starts_q, starts_k)]
    arguments = [each.ctypes.data for each in (out, q, k, v, lse)]
    arguments += [np.float32(head_dim**-0.5).view(np.uint32), QUERIES]
    arguments += [q.strides[1], tile * q.strides[1], *strides(q)[1:], HEADS // KV_HEADS]
    arguments += [*strides(k), 0 if heads_first else 3 if causal else 5, 1, KEYS, head_dim, 128]
    arguments += [HEADS, *strides(v), *strides(out), *starts, lse.strides[1], *starts, *[0] * 9]
    kernarg = b"".join(struct.pack("Q8x", each) for each in arguments)
    grid = (HEADS, BATCH, tiles) if packed else grid
    return Launch(name, file, grid, (threads, 1, 1), 0, kernarg)


@pytest.mark.parametrize(("arch", "file"), KERNELS)
def test_a_kernel_gives_the_right_result(arch, file):
    head_dim, random = 192 if "192" in file.name else 128, np.random.default_rng(0)
    q = random.standard_normal((BATCH, QUERIES, HEADS, head_dim)).astype(bfloat16)
    k = random.standard_normal((BATCH, KEYS, KV_HEADS, head_dim)).astype(bfloat16)
    v = random.standard_normal((BATCH, KEYS, KV_HEADS, 128)).astype(bfloat16)
    out = np.full((BATCH, QUERIES, HEADS, 128), np.nan, bfloat16)
    lse = np.full((BATCH, HEADS, QUERIES), np.nan, np.float32)
    if "group" in file.name:
        lse = lse.reshape(HEADS, BATCH, QUERIES).transpose(1, 0, 2)
    tensors = {"q": q, "k": k, "v": v, "out": out, "lse": lse}
    for name, length in (("starts_q", QUERIES), ("starts_k", KEYS)):
        tensors[name] = np.arange(BATCH + 1, dtype=np.int32) * length

    listing, simulator = disassembly(arch, file), Simulator(arch)
    (name,) = kernel_names(listing)
    # Most of those for gfx950 refill LDS with no barrier since other waves read it.
    loaded = simulator.load_listing(listing, file.name, [name], checks_races=arch == "gfx942")
    roles = {name: "output" if name in ("out", "lse") else "input" for name in tensors}
    regions = [region(name, roles[name], tensor) for name, tensor in tensors.items()]
    simulator.prepare([(loaded[name], launch_of(arch, file, name, tensors))], regions)(0)

    given = {"q": q, "k": k, "v": v, "causal": "causal" in file.name, "return_lse": True}
    of_out, of_lse = judge(given, (out, lse))
    # The tolerance is for rounding to nearest, and rounding toward zero errs twice as much.
    assert of_out.share_of_tolerance <= (2 if "rtz" in file.name else 1) and of_lse.passed


@pytest.mark.parametrize("folder", [FOLDERS["gfx942"]] * ("AITER" in os.environ))
def test_the_model_ranks_the_roundings_in_their_published_order(folder):
    shares = []
    for rounding in ("rtz", "rtna", "rtne"):
        file = Path(os.environ["AITER"], folder, f"fwd_hd128_bf16_{rounding}.co")
        listing = disassembly("gfx942", file)
        loops = matrix_loops(read_kernel(listing, *kernel_names(listing)))
        earlier, later = sorted(loops, key=lambda loop: loop.lines)
        shares.append(estimate(ARCHES["gfx942"], earlier, Residents(8), Conditions(), later).busy)
    assert shares == pytest.approx([0.96, 0.82, 0.77], abs=0.02)


# The waves of a workgroup, how many barriers behind its later half runs, and the manual's figure.
IN_THE_MANUAL = {
    "gfx950/fmha_v3_fwd/fwd_hd128_bf16.co": (8, 0, 0.88),
    "gfx942/fmha_v3_fwd/MI300/fwd_hd128_fp8.co": (8, 0, 0.73),
    "gfx950/fmha_v3_fwd/fwd_hd128_fp8.co": (8, 4, 0.47),
    "gfx942/mla/mla_dec_stage1_bf16_a16w16_subQ128_mqa128.co": (4, 0, 0.60),
    "gfx950/mla/mla_a16w16_qh32_qseqlen4_gqaratio32_msk0_ps.co": (4, 0, 0.56),
    "gfx942/fp8gemm_blockscale/fp8gemm_bf16_blockscale_BpreShuffle_128x128.co": (4, 0, 0.76),
}


@pytest.mark.parametrize("path", IN_THE_MANUAL if "AITER" in os.environ else ())
def test_the_model_gives_the_manuals_figure(path):
    arch, (waves, behind, figure) = path.partition("/")[0], IN_THE_MANUAL[path]
    listing = disassembly(arch, Path(os.environ["AITER"], "hsa", path))
    loops = matrix_loops(read_kernel(listing, *kernel_names(listing)))
    conditions, residents = Conditions(streams="/mla/" in path), Residents(waves, 1, behind)
    halves = sorted(loops, key=lambda loop: loop.lines)[:2] if waves == 8 else [hottest(loops)]
    found = estimate(ARCHES[arch], halves[0], residents, conditions, *halves[1:])
    assert found.busy == pytest.approx(figure, abs=0.01)

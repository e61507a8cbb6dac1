"""Each pipeline, forced, on the emulator. Left to itself, a problem this small gets small tiles."""

import mmap
import random
from functools import cache

import numpy as np
import pytest

from hipkiln.ops import OPS
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.trial import judge
from hipkiln.runtime.drivers.emulator import Emulator
from hipkiln.runtime.library import Library
from hipkiln.runtime.on_demand import OnDemandTarget
from hipkiln.tools.trial import arguments, attempt
from support.planning import default_instances

# Between them: every pipeline with every feed, key stream and KV layout that it is built with.
KERNELS = [
    "gfx950 attn_bf16_d64_persistent",
    "gfx950 attn_bf16_d96_paged_persistent",
    "gfx950 attn_fp8_d64_paged_persistent",
    "gfx942 attn_fp8_d128_paged_persistent",
    "gfx942 attn_bf16_d64_paged_persistent",
    "gfx1250 attn_bf16_d72_persistent",
    "gfx942 attn_bf16_d256_paged_direct_k",
    "gfx950 attn_bf16_d256_direct_k",
    "gfx950 attn_bf16_d96_paged_direct_k_q64",
    "gfx942 attn_bf16_d64_paged_direct_k_q64",
    "gfx90a attn_bf16_d96_paged_whole_k_q64",
    "gfx1201 attn_bf16_d64_whole_k_q64",
]


@cache
def library_on(arch):
    """With three CUs, so that a persistent workgroup takes several tiles."""
    return Library(OnDemandTarget(Emulator(arch, compute_units=3)))


class Forced:
    def __init__(self, kernel):
        arch, prefix = kernel.split()
        self.library = library_on(arch)
        named = (each for each in default_instances(arch) if each.name.startswith(prefix))
        (self.instance,) = (each for each in named if not each.shares_keys)
        self.paged = self.instance.variant.kv_layout == "paged"

    def problem(self, **fields):
        variant = self.instance.variant
        own = {"dtype": variant.dtype, "head_dim": variant.head_dim, "heads": 1, "lse": True}
        return AttentionProblem(instance=self.instance.name, **own | fields)

    def inputs(self, **fields):
        return arguments(self.problem(**fields), self.instance.arch)

    def check(self, given):
        result = self.library.attention(**given)
        assert [str(each) for each in judge(given, result) if not each.passed] == []

    def attempt(self, problem):
        outcome = attempt(self.library, problem)
        assert outcome.passed, [*map(str, outcome.comparisons), *problem.flags]
        assert outcome.kernels == [self.instance.name]


def forcing(kernels):
    return pytest.mark.parametrize("forced", kernels, indirect=True)


@pytest.fixture
def forced(request):
    return Forced(request.param)


SIXTEEN_BIT = [kernel for kernel in KERNELS if "bf16" in kernel]


@pytest.mark.slow
@forcing(KERNELS)
def test_edge_cases(forced):
    for problem in OPS["attention"].edge_cases(forced.instance.name, forced.instance.axes):
        forced.attempt(problem)


@forcing(KERNELS)
def test_random_problems(forced):
    """Their loops are long enough to turn twice, and end on either buffer."""
    draw = random.Random(forced.instance.name)
    for tiles in (5, 6, 7):
        layout = draw.choice(["dense", "packed", "cache", *["paged"] * 3 * forced.paged])
        keys = tiles * forced.instance.tile_kv - draw.randrange(20)
        problem = forced.problem(
            batch=2,
            heads=2,
            kv_heads=1,
            seqlen_q=draw.randint(17, 60),
            seqlen_k=keys if layout == "dense" else (keys, draw.randrange(100)),
            head_dim=forced.instance.variant.head_dim - draw.choice([0, 16, 48]),
            kv_layout=layout,
            page_size=draw.choice([1, 16, 48, 1056]) if layout == "paged" else None,
            views="strided",
            causal=draw.random() < 0.5,
            window=draw.choice([None, None, (150, 3)]),
            sinks=draw.random() < 0.5,
            late_peak=True,
        )
        forced.attempt(problem)


@forcing(["gfx90a attn_bf16_d64_persistent"])
def test_a_causal_call_whose_longest_tiles_are_assigned_in_pairs(forced):
    length = 8 * forced.instance.tile_q - 5
    forced.attempt(forced.problem(seqlen_q=length, causal=True))


@forcing(SIXTEEN_BIT)
def test_the_reference_moves_in_every_step(forced):
    """In one row, each tile has a score far above all before it."""
    tile = forced.instance.tile_kv
    given = forced.inputs(seqlen_q=40, seqlen_k=5 * tile)
    query = given["q"][0, 7, 0].astype(np.float32)
    one_logit = query * len(query) ** 0.5 / (query @ query)
    for step in range(5):
        given["k"][0, step * tile + 9, 0] = 10 * step * one_logit
    forced.check(given)


@forcing(SIXTEEN_BIT)
def test_huge_scores_and_a_negative_scale(forced):
    given = forced.inputs(seqlen_q=40, seqlen_k=3 * forced.instance.tile_kv, causal=True)
    forced.check(given | {"scale": -0.3})
    given["q"][...], given["k"][...] = 133120, 133120
    forced.check(given)


PAGED = [kernel for kernel in SIXTEEN_BIT if "paged" in kernel]
REGULAR = [kernel for kernel in PAGED if "whole_k" not in kernel]


@forcing(REGULAR)
@pytest.mark.parametrize("page_size", [None, 2, 16, 48, 128])
def test_tiles_that_start_on_a_page_or_within_one(forced, page_size):
    """Whole tiles on pages of a power of two get their addresses a shorter way."""
    keys = 4 * forced.instance.tile_kv + 9
    for window in (None, (keys - 20 - 13, 0)):  # The first key is 0, or 13.
        fields = {"page_size": page_size, "window": window, "views": "strided"}
        forced.attempt(forced.problem(seqlen_q=20, seqlen_k=keys, **fields))


@forcing(REGULAR[:1])
@pytest.mark.parametrize("apart", [1 << 23, 1 << 24])
def test_keys_far_apart_within_a_page(forced, apart):
    """The page is 2 GiB or 4 GiB long. From 16 MiB between keys, addresses go the long way."""
    given = forced.inputs(seqlen_q=20, seqlen_k=256, page_size=256)
    memory = np.frombuffer(mmap.mmap(-1, 256 * apart), given["k"].dtype).reshape(1, 256, 1, -1)
    head_dim, page = given["k"].shape[-1], given["block_table"][0, 0]
    k, v = memory[..., :head_dim], memory[..., head_dim : 2 * head_dim]
    k[0], v[0] = given["k"][page], given["v"][page]
    forced.check(given | {"k": k, "v": v, "block_table": np.zeros((1, 1), np.int32)})


@forcing(PAGED)
def test_pages_beyond_4_gib(forced):
    given = forced.inputs(seqlen_q=40, seqlen_k=48, page_size=16)
    page = given["k"][0]
    memory = np.frombuffer(mmap.mmap(-1, 9 << 29), page.dtype)
    pool = memory[: len(memory) - len(memory) % (2 * page.size)].reshape(-1, 2, *page.shape)
    far = np.array([[len(pool) - 1, 5, len(pool) * 2 // 3]], np.int32)
    pool[far, 0], pool[far, 1] = (given[name][given["block_table"]] for name in "kv")
    forced.check(given | {"k": pool[:, 0], "v": pool[:, 1], "block_table": far})

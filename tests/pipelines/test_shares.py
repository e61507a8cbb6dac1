"""The even order: the kernels' own division of work, run with the dispatcher's arguments."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest

from hipkiln.arches import ARCHES
from hipkiln.ops.attention import trial
from hipkiln.ops.attention.cases import edge_cases
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.traffic import traffic
from hipkiln.tools.trial import arguments
from support.arches import MAIN_ARCHES
from support.devices import GPU, arch_of, library_on
from support.emulated import Kernels, aligned
from support.planning import attention_fields, default_dispatcher, default_instances

ARCH = "gfx942"
INSTANCES = {each.name: each for each in default_instances(ARCH) if each.op == "attention"}
TILES = {(each.tile_q, each.tile_kv) for each in INSTANCES.values() if each.shares_keys}
SHARING = [
    name
    for name, each in INSTANCES.items()
    if "n_bf16_d128" in name and each.shares_keys and not each.has_prelude
]
RAGGED = [
    "decode-one-long",
    "decode-log-normal",
    "decode-ragged",
    "decode-ragged-loose",
    "queries-8",
    "queries-17",
    "chunks-and-decodes",
    "chunks-and-decodes-loose",
    "turns",
    "latent-log-normal",
]

# Appends a record for each piece that a workgroup takes. `a` is the kernel argument; `b` has the
# count and the two index tensors, and `d` is for the cuts.
SOURCE = """
#define reread(args) (args)  // They are a copy here, and not the kernel's own argument.
#include "hipkiln/attention/shares.h"
template <int TileQ, int TileKv>
struct Config { static constexpr int kTileQ = TileQ, kTileKv = TileKv, kWaves = 1; };

template <class Order>
void record(const Args& io) {
  u32 words[sizeof(attention::Args) / 4];
  for (u32 i = 0; i < sizeof(words) / 4; i += 2) {
    const auto pair = load_constant<Words<2>>(io.a + 4 * i);
    words[i] = pair[0], words[i + 1] = pair[1];
  }
  auto args = bit_cast<attention::Args>(words);
  if (args.seqlens_k.data) args.seqlens_k = {io.b + 4, 4};
  if (args.cu_seqlens_q.data) args.cu_seqlens_q = {io.b + 4 + 4 * args.batch, 4};
  args.notes = io.d;
  attention::for_each_work<Order>(args, [&](attention::Work work) {
    if (thread_index() != 0) return;
    const int fields[] = {int(workgroup_index()), work.sequence.index, work.kv_head,
                          work.rows.begin, work.rows.end, work.keys.begin, work.keys.end};
    u8* const row = io.c + sizeof(fields) * atomic_add((u32*)io.b, 1);
    for (int i = 0; i < 7; ++i) store_global(row + 4 * i, fields[i]);
  });
}
""" + "".join(
    f"KERNEL(q{q}_kv{kv}, 64) {{ record<attention::EvenShares<Config<{q}, {kv}>>>(args); }}\n"
    for q, kv in sorted(TILES)
)


def launches_of(problem, compute_units, arch=ARCH):
    fields = attention_fields(**arguments(problem, ARCHES[arch], filled=False))
    return default_dispatcher(arch).plan("attention", arch, compute_units, fields).launches


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    kernels = Kernels(tmp_path_factory.mktemp("shares"), ARCH, SOURCE)

    def share(problem, compute_units):
        """For each launch but the merges: its instance, and the record of each piece."""
        problem = replace(problem, kv_layout="paged")
        for launch in launches_of(problem, compute_units):
            if launch.kernel.endswith("_merge"):
                continue
            instance = INSTANCES[launch.instance]
            assert instance.shares_keys
            tables = aligned([0, *problem.lengths_k, 0, *np.cumsum(problem.lengths_q)], np.int32)
            pieces = aligned(np.zeros((1 << 14, 7)), np.int32)
            cuts = aligned(np.zeros((launch.grid[0], 4)), np.int32)
            kernarg = aligned(np.frombuffer(launch.kernarg, np.uint8))
            name, roles = f"q{instance.tile_q}_kv{instance.tile_kv}", ("input", *["output"] * 3)
            kernels.run(name, kernarg, tables, pieces, cuts, grid=launch.grid, roles=roles)
            yield instance, pieces[: tables[0]]

    return share


def steps_of(instance, pieces):
    return np.maximum(0, -((pieces[:, 5] - pieces[:, 6]) // instance.tile_kv))


def assert_each_row_meets_its_keys_once(problem, pieces):
    """For a causal call."""
    group, tiles = problem.heads // problem.kv_heads, defaultdict(list)
    for _, *tile, begin, end in pieces.tolist():
        tiles[tuple(tile)].append((begin, end))
    rows_done = defaultdict(int)
    for (sequence, kv_head, first_row, end_row), spans in sorted(tiles.items()):
        assert rows_done[sequence, kv_head] == first_row
        rows_done[sequence, kv_head] = end_row
        edges = [0, *(edge for span in sorted(spans) if span[0] < span[1] for edge in span)]
        cached = problem.lengths_k[sequence] - problem.lengths_q[sequence]
        edges.append(max(0, cached + (end_row - 1) // group + 1))
        assert edges[::2] == edges[1::2]
    assert rows_done == {
        (sequence, kv_head): queries * group
        for sequence, queries in enumerate(problem.lengths_q)
        for kv_head in range(problem.kv_heads)
        if queries
    }


@pytest.mark.parametrize("compute_units", [110, 256, 304])
@pytest.mark.parametrize("name", RAGGED)
def test_all_work_is_done_once_and_no_cu_has_much_more_than_its_share(share, name, compute_units):
    """Workgroups are taken to go to the CUs in turn. Launches follow one another, and a step of
    each is weighed as the dispatcher weighs it."""
    problem = traffic(seed=compute_units)[name]
    launches = list(share(problem, compute_units))
    assert_each_row_meets_its_keys_once(problem, np.concatenate([each for _, each in launches]))
    busiest = ideal = 0
    for instance, pieces in launches:
        work = steps_of(instance, pieces) * instance.tile_kv * (instance.tile_q + 32)
        busiest += np.bincount(pieces[:, 0] % compute_units, work, compute_units).max()
        ideal += work.sum() / compute_units
    assert busiest <= 1.15 * ideal


@pytest.mark.parametrize("seed", range(12))
def test_any_batch_is_covered_once_on_any_number_of_cus(share, seed):
    random = np.random.default_rng(seed)
    batch, kv_heads = int(random.choice([2, 5, 70, 140])), int(random.choice([1, 2, 3, 8]))
    queries = random.choice([0, 1, 1, 7, 17, 900 // batch], batch)
    problem = AttentionProblem(
        heads=kv_heads * int(random.choice([1, 3, 8])),
        kv_heads=kv_heads,
        seqlen_q=[*queries.tolist(), 40] if seed % 3 else [int(random.integers(1, 900 // batch))],
        seqlen_k=[*random.choice([0, 1, 64, 500, 3001], batch).tolist(), 5000],
        causal=True,
        instance=str(random.choice(SHARING)),
    )
    pieces = [each for _, each in share(problem, int(random.choice([1, 7, 38])))]
    assert_each_row_meets_its_keys_once(problem, np.concatenate(pieces))


@pytest.mark.parametrize("tiles", [2, 3, 4, 6])
def test_the_tiles_of_a_packed_query_walk_their_keys_side_by_side(share, tiles):
    instance = min((INSTANCES[name] for name in SHARING), key=lambda each: each.tile_q)
    lengths = {"seqlen_q": [1, 3, 0, 2, 1], "seqlen_k": [900, 3001, 5, 64, 2000]}
    heads = {"heads": tiles * instance.tile_q, "kv_heads": 1}
    problem = AttentionProblem(**heads, **lengths, causal=True, instance=instance.name)
    ((_, pieces),) = share(problem, 24)
    assert_each_row_meets_its_keys_once(problem, pieces)
    walkers = Counter((sequence, begin, end) for _, sequence, *_, begin, end in pieces.tolist())
    assert tiles % 2 or all(count % 2 == 0 for count in walkers.values())


@pytest.mark.parametrize("name", ["decode-ragged", "chunks-and-decodes"])
def test_loose_bounds_change_neither_the_grids_nor_the_work(share, name):
    problems = traffic(0)[name], traffic(0)[f"{name}-loose"]
    tight, loose = ([each.grid for each in launches_of(p, 110)] for p in problems)
    assert tight == loose
    tight, loose = ([sorted(each.tolist()) for _, each in share(p, 110)] for p in problems)
    assert tight == loose


def test_tiles_of_one_length_are_not_cut_to_even_out_a_few_steps(share):
    problem = replace(traffic(0)["latent-h128"], heads=64)
    for compute_units, is_cut in ((132, False), (140, True)):
        ((_, pieces),) = share(problem, compute_units)
        assert_each_row_meets_its_keys_once(problem, pieces)
        assert (len(pieces) > problem.sequences) == is_cut


@pytest.mark.parametrize("arch", MAIN_ARCHES)
def test_any_query_count_on_a_long_cache_fills_the_device(arch):
    compute_units = ARCHES[arch].compute_units
    for queries in (1, 2, 3, 8, 9, 16, 17, 32, 33, 100, 128, 129, 512):
        problem = AttentionProblem(kv_heads=1, seqlen_q=queries, seqlen_k=131072, causal=True)
        assert launches_of(problem, compute_units, arch)[0].grid[0] >= compute_units / 1.1, queries


@pytest.mark.parametrize("name", SHARING)
def test_the_edge_cases_cut_tiles_into_few_pieces_and_into_many(share, name):
    counts = set()
    for case in edge_cases(name, INSTANCES[name].axes):
        if case.seed:
            ((_, pieces),) = share(case, 1 + case.seed)
            counts |= set(np.unique(pieces[:, 1:4], axis=0, return_counts=True)[1])
    assert {1, 2} <= counts and max(counts) > 8


@pytest.mark.parametrize("arch", [ARCH, GPU])
def test_a_plan_runs_again_with_other_lengths_and_repeats_its_bits(arch):
    library = library_on(arch)
    longest = AttentionProblem(
        heads=4, kv_heads=2, seqlen_q=(40, 1, 1, 3), seqlen_k=900, head_dim=64, page_size=16
    )
    given = arguments(replace(longest, causal=True, room=(64, 4096)), arch_of(library))
    given |= {name: given[name].copy() for name in ("cu_seqlens_q", "seqlens_k")}
    plan, results = library.plan_attention(**given), []
    for queries, keys in [
        ((1, 0, 41, 3), (900, 5, 70, 0)),
        ((2, 2, 1, 40), (3, 900, 400, 800)),
    ] * 2:
        given["cu_seqlens_q"][1:], given["seqlens_k"][:] = np.cumsum(queries), keys
        assert all(each.passed for each in trial.judge(given, plan.run()))
        results.append(plan.out.tobytes())
    assert results[:2] == results[2:]

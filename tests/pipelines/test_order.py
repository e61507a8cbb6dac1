"""The kernels' own tile order, run on the emulator with the arguments that the dispatcher gives."""

import heapq
from dataclasses import replace

import numpy as np
import pytest

from hipkiln.arches import ARCHES
from hipkiln.matrix import make_instance
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.tools.trial import arguments
from support.dispatched import SHAPES
from support.emulated import Kernels, aligned
from support.planning import attention_fields, default_instances, dispatcher_of

ARCH = "gfx942"
KEYS_A_STEP = 64

AXES = {
    (128, "xcd"): {"pipeline": "persistent"},
    (128, "one_die"): {"pipeline": "persistent", "tile_order": "linear"},
    (128, "linear"): {"pipeline": "baseline"},
    (256, "xcd"): {"pipeline": "direct_k"},
    (256, "one_die"): {"pipeline": "direct_k", "tile_order": "linear"},
}
INSTANCES = {
    f"{order}{head_dim}": make_instance("attention", ARCH, dtype="bf16", head_dim=head_dim, **axes)
    for (head_dim, order), axes in AXES.items()
}
ORDERS = {
    name: each.order_type.replace("Config", f"Config<{each.tile_q}>")
    for name, each in INSTANCES.items()
}

# Appends a record for each tile that a workgroup takes.
SOURCE = """
#include "hipkiln/attention/xcd_order.h"
template <int TileQ> struct Config { static constexpr int kTileQ = TileQ; };

struct Recording {
  attention::Args args;  // First, since the order rereads it from the launch.
  Args io;               // a is the count of the records, and b the records.
};

template <class Order>
void record(const Recording& to) {
  if (thread_index() != 0) return;
  attention::for_each_work<Order>(to.args, [&](attention::Work work) {
    const int fields[] = {int(workgroup_index()), work.sequence.index, work.heads.begin,
                          work.rows.begin, work.keys.size()};
    u8* const row = to.io.b + sizeof(fields) * atomic_add((u32*)to.io.a, 1);
    for (int i = 0; i < 5; ++i) store_global(row + 4 * i, fields[i]);
  });
}
""" + "".join(
    f'extern "C" __global__ __launch_bounds__(64, 1) void {name}(const Recording to) '
    f"{{ record<attention::{order}>(to); }}\n"
    for name, order in ORDERS.items()
)


@pytest.fixture(scope="module")
def assignment(tmp_path_factory):
    kernels = Kernels(tmp_path_factory.mktemp("order"), ARCH, SOURCE, list(ORDERS))
    dispatcher = dispatcher_of(list(INSTANCES.values()))

    def assignment(problem, compute_units, order="xcd"):
        """The instance, and a row for each tile: workgroup, sequence, head, first query, keys."""
        instance = INSTANCES[name := f"{order}{problem.head_dim}"]
        problem = replace(problem, instance=instance.name)
        fields = attention_fields(**arguments(problem, ARCHES[ARCH], filled=False))
        (launch,) = dispatcher.plan("attention", ARCH, compute_units, fields).launches
        count, tiles = aligned([0], np.uint32), aligned(np.zeros((1 << 14, 5)), np.int32)
        kernels.run(name, count, tiles, grid=launch.grid, prefix=launch.kernarg)
        return instance, tiles[: count[0]]

    return assignment


def causal(batch, heads, kv_heads, length):
    return AttentionProblem(
        batch=batch, heads=heads, kv_heads=kv_heads, seqlen_q=length, causal=True
    )


@pytest.mark.parametrize("order", ["xcd", "one_die", "linear"])
@pytest.mark.parametrize("compute_units", [1, 2, 7, 8, 9, 16, 38, 110, 228, 256, 304, 1000])
def test_every_tile_runs_exactly_once(assignment, compute_units, order):
    shapes = [(1, 1, 1, 257), (3, 5, 5, 700), (2, 24, 3, 1024), (1, 71, 1, 513), (9, 6, 6, 8192)]
    # Between two and four rounds, the longest tiles are assigned in pairs.
    shapes += [(1, 1, 1, 256 * n) for n in (2 * compute_units + 1, 4 * compute_units - 1)]
    shapes += [(1, compute_units // 4 + 1, 1, 2300)]
    for batch, heads, kv_heads, length in shapes:
        instance, tiles = assignment(causal(batch, heads, kv_heads, length), compute_units, order)
        assert sorted(map(tuple, tiles[:, 1:4].tolist())) == [
            (sequence, head, first)
            for sequence in range(batch)
            for head in range(heads)
            for first in range(0, length, instance.tile_q)
        ]


@pytest.mark.parametrize("order", ["xcd", "one_die"])
@pytest.mark.parametrize("compute_units", [110, 228, 256, 304])
@pytest.mark.parametrize(
    "problem",
    [
        *(pytest.param(p, id=name) for name, p in SHAPES.items() if name.endswith("-causal")),
        pytest.param(replace(SHAPES["llama70b"], causal=True), id="llama70b"),
        pytest.param(replace(SHAPES["long-16k"], causal=True), id="long-16k"),
        pytest.param(causal(4, 32, 32, 4096), id="many-sections"),
    ],
)
def test_the_busiest_workgroup_is_within_a_tenth_of_ideal(
    assignment, problem, compute_units, order
):
    instance, tiles = assignment(problem, compute_units, order)
    steps = -(-tiles[:, 4] // KEYS_A_STEP)
    if instance.persistent:
        loads = np.bincount(tiles[:, 0], steps)
    else:  # The hardware gives each workgroup in turn to the first CU that is free.
        loads = [0] * compute_units
        for length in steps[np.argsort(tiles[:, 0])]:
            heapq.heapreplace(loads, loads[0] + length)
    assert max(loads) <= 1.1 * max(steps.sum() / compute_units, steps.max())


@pytest.mark.parametrize("shape", [(2, 8, 8, 8192), (16, 12, 12, 1024), (2, 32, 8, 4096)])
def test_hoppers_persistent_grid_is_even_over_many_sections(assignment, shape):
    hopper = default_instances("sm_90")
    orders = {each.order_type for each in hopper if each.op == "attention" and each.persistent}
    assert not any("QueryTiles" in order for order in orders)
    _, tiles = assignment(replace(causal(*shape), head_dim=128), 132, "one_die")
    loads = np.bincount(tiles[:, 0], -(-tiles[:, 4] // KEYS_A_STEP))
    assert loads.max() <= 1.05 * loads.mean()


@pytest.mark.parametrize("compute_units", [256, 304])
@pytest.mark.parametrize(
    "problem",
    [
        *(pytest.param(SHAPES[n], id=n) for n in ("llama70b", "long-16k", "gqa-2k-causal")),
        pytest.param(causal(1, 40, 8, 4096), id="pairs"),
    ],
)
def test_a_kv_head_stays_on_one_xcd(assignment, problem, compute_units):
    _, tiles = assignment(problem, compute_units)
    group = problem.heads // problem.kv_heads
    places = {(sequence, head // group, place % 8) for place, sequence, head, *_ in tiles.tolist()}
    assert len(places) == problem.batch * problem.kv_heads

"""Problems by name: each op's standard shapes, and some that no table was tuned on."""

import re
from collections.abc import Sequence
from random import Random

from hipkiln.errors import InputError, suggest
from hipkiln.ops import OPS
from hipkiln.ops.attention import masked_shapes
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.traffic import traffic
from hipkiln.ops.problem import Numbers, Problem

Suite = dict[str, Problem]

_RANDOM_COUNT = 10


def suites_of_ops() -> dict[str, Suite]:
    """The suites that the ops declare in their workloads."""
    return {
        name: dict(suite)
        for op in OPS.values()
        if op.workloads
        for name, suite in op.workloads.suites.items()
    }


def parts_of_standard() -> list[str]:
    """The names of the suites that `standard` combines."""
    return [
        name
        for op in OPS.values()
        if op.workloads and op.workloads.are_standard
        for name in op.workloads.suites
        if name not in op.workloads.except_for
    ]


def suites() -> dict[str, Suite]:
    found = suites_of_ops()
    found["standard"] = {n: p for part in parts_of_standard() for n, p in found[part].items()}
    # No table was tuned on these.
    found["random"] = _random_suite()
    found["traffic"] = dict(traffic(0))
    found["masks"] = dict(masked_shapes.SHAPES)
    return found


def named(names: Sequence[str]) -> Suite:
    """The problems of these suites and single shapes. `traffic:7` draws its lengths from seed 7."""
    known = suites()
    known |= {name: {name: problem} for suite in known.values() for name, problem in suite.items()}
    for name in names:
        if seeded := re.fullmatch(r"traffic:([0-9]{1,18})", name):
            known[name] = {f"{key}:{seeded[1]}": p for key, p in traffic(int(seeded[1])).items()}
        if name not in known:
            raise InputError(f"there is no suite or shape {name!r}; {suggest(name, known)}")
    return {key: problem for name in names for key, problem in known[name].items()}


def _random_suite() -> Suite:
    random, suite = Random(0), Suite()
    for i in range(_RANDOM_COUNT):
        batch, heads = random.choice((1, 2, 3, 4)), random.choice((8, 12, 16, 24, 32))
        kv_heads, head_dim = heads // random.choice((1, 2, 4)), (64, 80, 128)[i % 3]
        length = random.randrange(1001, 6000, 2)  # Odd, and so no multiple of a tile.
        causal = random.random() < 0.5
        name = f"b{batch}-h{heads}-s{length}-d{head_dim}" + "-causal" * causal
        suite[name] = AttentionProblem(
            batch=batch,
            heads=heads,
            kv_heads=kv_heads,
            seqlen_q=Numbers([length]),
            head_dim=head_dim,
            causal=causal,
        )
    return suite

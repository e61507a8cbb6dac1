"""How the dispatcher's files depend on one another, and what it does at a plan's edges."""

import re
from functools import partial
from graphlib import TopologicalSorter

import pytest

from hipkiln.errors import UnsupportedError
from hipkiln.generate import render, tree
from hipkiln.matrix import make_instance
from shipping.helpers import HERE, needs_programs, run
from support.planning import dispatcher_of, plan, tensor

HOPPER = {"dtype": "bf16", "head_dim": 128, "pipeline": "warp_specialized"}
PLAIN = make_instance("attention", "sm_90", **HOPPER)
DROPPING = make_instance("attention", "sm_90", **HOPPER, dropout="with")


@pytest.fixture(scope="module")
def plan_on_hopper():
    """Plans a call whose 136 tiles are a few more than the 132 CUs."""
    inputs = [tensor(slot, "bf16", 1, 4352, 4, 128) for slot in range(3)]
    return partial(plan, "sm_90", *inputs, dispatcher_of([PLAIN, DROPPING]))


def dispatcher_sources():
    sources = render.shipped_sources() | render.render([])
    return {path: text for path, text in sources.items() if path.startswith("dispatch/")}


def test_no_files_depend_on_one_another_in_a_circle():
    """A source and its header count as one."""
    uses = {}
    for path, text in dispatcher_sources().items():
        own = path.removeprefix("dispatch/").rpartition(".")[0]
        uses.setdefault(own, set()).update({*re.findall(r'#include "(.+)\.h"', text)} - {own})
    assert {"overlap", "tensor"} <= uses["checks"]
    TopologicalSorter(uses).prepare()  # Its error lists the circle.
    for shared in (name for name in uses if "/" not in name):
        assert not any(f"{used.partition('/')[0]}/rows" in uses for used in uses[shared]), shared


def test_a_plan_that_is_full_refuses_the_call(tmp_path):
    needs_programs("gcc")
    tree.sync(tmp_path, dispatcher_sources())
    files = ("dispatch/planner.c", "dispatch/message.c", HERE / "plan_limits.c")
    run("gcc", "-std=c11", "-Idispatch", *files, "-o", "limits", cwd=tmp_path)
    # How many were accepted, then HIPKILN_UNSUPPORTED, and no launch left in the plan.
    assert run(tmp_path / "limits").splitlines() == [
        "4 2 0 the call needs more than the 4 launches of a plan",
        "1 2 0 toy has an argument of 1025 bytes; the limit is 1024",
        "4 2 0 toy needs more than the 4 tensor maps of a launch",
    ]


def test_the_last_queries_get_no_launch_of_their_own_with_dropout(plan_on_hopper):
    """That launch numbers them from 0, so they would take the first queries' masks."""
    assert len(plan_on_hopper().launches) == 3
    assert len(plan_on_hopper(dropout_p=0.5, rng_state=tensor(4, "int64", 2)).launches) == 1


def test_a_misspelt_instance_gets_the_nearest_name(plan_on_hopper):
    def advice(name):
        with pytest.raises(UnsupportedError, match="has no attention instance") as raised:
            plan_on_hopper(instance=name)
        return str(raised.value).partition("; ")[2]

    assert advice(PLAIN.name.replace("d128", "d182")) == f"did you mean {PLAIN.name}?"
    assert advice(DROPPING.name.removesuffix("_sm_90")) == f"did you mean {DROPPING.name}?"
    assert advice("attn_other") == ""

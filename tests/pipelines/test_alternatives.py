"""Attention's axes that only a GPU can settle: each changes the code, and none is the default."""

import re

import pytest

from hipkiln.arches import ARCHES
from hipkiln.matrix import SHIPPED, make_instance, select
from hipkiln.ops.attention.traffic import traffic
from hipkiln.ops.base import Unworkable
from hipkiln.tools.explain import explain
from support.built import build
from support.dispatched import SHAPES
from support.planning import dispatcher_of

PERSISTENT = {"dtype": "bf16", "head_dim": 64, "pipeline": "persistent"}
DECODE = {"dtype": "bf16", "head_dim": 64, "pipeline": "split_kv", "kv_layout": "paged"}


def listing_of(folder, **axes):
    instance = make_instance("attention", "gfx942", **axes)
    (built,) = build([instance], folder, toolchain="bundled").manifest.instances
    return built.listing.read(folder).decode().partition("s_endpgm\n.Lfunc_end")[0]


def test_the_smallest_instruction_is_the_only_one(tmp_path):
    listing = listing_of(tmp_path, **PERSISTENT, instruction="smallest")
    assert set(re.findall(r"v_mfma_f32_(\d+x\d+)", listing)) == {"16x16"}


@pytest.mark.parametrize(("priority", "level"), [("loads", "0"), ("products", "1")])
def test_products_follow_their_priority(tmp_path, priority, level):
    listing = listing_of(tmp_path, **PERSISTENT, priority=priority)
    order = "".join(re.findall(r"(?<=s_setprio )\d|v_mfma|s_barrier", listing))
    assert set(re.findall(r"(\d)v_mfma", order)) == {level}


def test_streamed_loads_are_those_of_k_and_v(tmp_path):
    cached = listing_of(tmp_path / "cached", **DECODE)
    streamed = listing_of(tmp_path / "streamed", **DECODE, kv_loads="streamed")
    loads = re.findall(r"global_load_dwordx4 .*", streamed)
    assert " nt" not in cached and len(loads) > sum(" nt" in each for each in loads) > 0


@pytest.mark.parametrize(
    ("arch", "axes", "named"),
    [
        ("gfx90a", PERSISTENT | {"instruction": "smallest"}, "instruction"),
        ("gfx942", PERSISTENT | {"instruction": "smallest", "dtype": "fp8"}, "instruction"),
        ("gfx942", DECODE | {"priority": "products"}, "priority"),
        ("gfx942", PERSISTENT | {"kv_loads": "streamed"}, "kv_loads"),
        ("sm_90", DECODE | {"kv_loads": "streamed"}, "kv_loads"),
    ],
)
def test_one_that_would_change_nothing_is_refused(arch, axes, named):
    with pytest.raises(Unworkable, match=named):
        make_instance("attention", arch, **axes)


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_the_tuning_set_has_each_and_only_a_table_prefers_it(arch):
    instances = select(SHIPPED, ["default", "tuning"], [arch]).instances
    unusual = [each for each in instances if each.op == "attention" and each.alternatives.unusual]
    words = {word for each in unusual for word in each.alternatives.unusual}
    assert words == {"smallest", "products", "streamed"}
    dispatcher = dispatcher_of(instances)
    for problem in (SHAPES | traffic(0)).values():
        launches = explain(dispatcher, problem, ARCHES[arch]).planned.launches
        assert not {each.instance for each in launches} & {each.name for each in unusual}

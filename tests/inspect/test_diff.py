"""`hipkiln diff`"""

import json
import re

import pytest

from hipkiln.manifest import Manifest
from hipkiln.tools import tables

PREFILL = "op: attention, dtype: bf16, head_dim: 128, waves: 4, tile: {q: 128, kv: 32}"
DECODE = "op: attention, dtype: bf16, head_dim: 128, pipeline: split_kv"
GEMM = "op: gemm_fp8, scales: row"
STAGED = "include/hipkiln/attention/staged.h"
ARCH = ["gfx942"]


@pytest.fixture(scope="module")
def old(make):
    return make("build", ARCH, PREFILL, GEMM)


def statuses(found):
    return {each["name"].split("_")[0]: each["status"] for each in found["instances"]}


def test_a_library_equals_itself(hipkiln, old):
    found = json.loads(hipkiln("diff", old, old, "--json"))
    assert found == {"compiled": True, "instances": [], "unchanged": 2, "shapes": []}
    assert "0 added, 0 removed, 0 changed, 2 unchanged" in hipkiln("diff", old, old)


def test_instances_come_and_go_and_shapes_follow(hipkiln, make, old):
    new = make("build", ARCH, PREFILL, DECODE)
    found = json.loads(hipkiln("diff", old, new, "--json"))
    assert statuses(found) == {"attn": "added", "gemm": "removed"}
    added, removed = found["instances"]
    shapes = {each["shape"]: (each["old"], each["new"]) for each in found["shapes"]}
    assert "baseline" in shapes["decode-b64"][0]
    assert shapes["decode-b64"][1] == added["name"]
    assert shapes["16x1536x7168-row"] == (removed["name"], None)
    assert "llama70b" not in shapes

    markdown = hipkiln("diff", old, new, "--markdown")
    assert f"| gfx942 | 16x1536x7168-row | {removed['name']} | not served |" in markdown
    assert f"| {added['name']} | added | {added['new']['vector_registers']} |" in markdown


def test_a_changed_kernel_shows_its_figures(hipkiln, make, old, edit_template):
    edit_template("include/hipkiln/amd/wave.h", "sched_barrier(0);", "sched_barrier(0); ")
    edit_template(STAGED, "__syncthreads();", "__syncthreads(); __builtin_amdgcn_s_setprio(0);")
    new = make("build", ARCH, PREFILL, GEMM)
    found = json.loads(hipkiln("diff", old, new, "--json"))
    assert statuses(found) == {"attn": "changed"}  # A header's spaces change no code object.
    (change,) = found["instances"]
    for side, library in (("old", old), ("new", new)):
        (built,) = (each for each in Manifest.read(library).instances if each.op == "attention")
        assert change[side]["vector_registers"] == built.vector_registers
    before, after = change["old"]["loop_length"], change["new"]["loop_length"]
    assert f"{before} -> {after} ({after - before:+})" in hipkiln("diff", old, new)


def test_generated_folders_are_compared_by_what_each_instance_includes(hipkiln, make):
    before = make("generate", ARCH, PREFILL, GEMM, flags=["--no-headers"])
    after = make("generate", ARCH, PREFILL, GEMM)
    header = after / STAGED
    header.write_text(header.read_text() + "// Edited.\n")
    found = json.loads(hipkiln("diff", before, after, "--json"))
    assert statuses(found) == {"attn": "changed"}
    assert (found["compiled"], found["unchanged"], found["shapes"]) == (False, 1, [])


def test_generated_folders_plan_with_their_own_dispatchers(hipkiln, make):
    before, after = (make("generate", ARCH, PREFILL) for _ in range(2))
    rows = after / "dispatch/attention/rows.c"
    rows.write_text(rows.read_text().replace("DTYPE_BF16", "DTYPE_FP16"))
    assert re.search(r"llama70b +attn_\w+ +not served", hipkiln("diff", before, after))
    rows.write_text("not C")
    assert "rows.c failed to compile" in hipkiln("diff", before, after, status=1)


def test_bad_input(hipkiln, make, old, tmp_path):
    assert "neither a library nor" in hipkiln("diff", old, tmp_path / "absent", status=2)
    assert "two of a kind" in hipkiln("diff", old, make("generate", ARCH, GEMM), status=2)
    assert "does not go with" in hipkiln("diff", old, old, "--json", "--markdown", status=2)


def test_markdown_cells_stay_text():
    *_, row = tables.markdown(["name"], [["a|b\n<i>*c*_d_ e_f"]])
    assert row == r"| a\|b \<i>\*c\*\_d\_ e_f |"

"""`hipkiln diff`"""

import json
import re
import subprocess

import pytest

from hipkiln.generate.tree import LEDGER_NAME
from hipkiln.library.manifest import Manifest
from hipkiln.ops.attention.instance import AttentionInstance
from hipkiln.tools import formatting
from hipkiln.tools.diff.replacements import replacements

PREFILL = "op: attention, dtype: bf16, head_dim: 128, waves: 4, tile: {q: 128, kv: 32}"
DECODE = "op: attention, dtype: bf16, head_dim: 128, pipeline: split_kv"
GEMM = "op: gemm_fp8, scales: row"
BASELINE = "include/hipkiln/attention/baseline.h"
ARCH = ["gfx942"]
NO_NEWS = {"pairs": [], "worse": {}, "variants": []}


@pytest.fixture(scope="module")
def old(make):
    return make("build", ARCH, PREFILL, GEMM)


def statuses(found):
    return {each["name"].split("_")[0]: each["status"] for each in found["instances"]}


def test_a_library_equals_itself(hipkiln, old):
    found = json.loads(hipkiln("diff", old, old, "--json"))
    assert found == {"compiled": True, "instances": [], "unchanged": 2, "shapes": []} | NO_NEWS
    assert hipkiln("diff", old, old) == "Instances: 2 unchanged\n"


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


def test_a_new_tile_is_paired_with_the_old_and_its_loss_comes_first(hipkiln, make):
    entries = [f"{DECODE}, waves: 2, tile: {{q: 16, kv: {kv}}}" for kv in (32, 64)]
    before, after = make("build", ARCH, entries[0]), make("build", ARCH, entries[1], GEMM)
    found = json.loads(hipkiln("diff", before, after, "--json"))
    (pair,) = found["pairs"]
    old, new = pair["old"]["waves_per_simd"], pair["new"]["waves_per_simd"]
    assert (pair["status"], found["worse"]) == ("replaced", {pair["name"]: ["waves_per_simd"]})
    assert [each["status"] for each in found["instances"]] == ["removed", "added", "added"]

    text = hipkiln("diff", before, after).splitlines()
    assert text[:7] == [
        *("Instances: 1 added, 1 replaced, 0 unchanged", "", "Instances that got worse: 1", ""),
        *(f"replaced {pair['name']}", f"     was {pair['old_name']}"),
        f"   worse waves/SIMD {old:g} -> {new:g} ({new - old:+g})",
    ]
    assert max(map(len, text)) <= 100
    assert not any("decode-b64" in line for line in text)  # It only follows its instance.
    assert "{kv32 -> kv64}" in hipkiln("diff", before, after, "--markdown")


def test_a_loop_that_loses_its_overlap_got_worse(hipkiln, make, old, edit_template):
    edit_template(BASELINE, ".fetch();", '.fetch(); asm volatile("s_waitcnt vmcnt(0)");')
    new = make("build", ARCH, PREFILL, GEMM)
    worse = json.loads(hipkiln("diff", old, new, "--json"))["worse"]
    assert list(worse.values()) == [["modelled_busy_percent"]]
    assert re.search(r"worse modelled busy % \d+ -> \d+ \(-\d+\)", hipkiln("diff", old, new))


def test_the_same_code_under_another_name_is_a_rename(hipkiln, make, old, monkeypatch):
    name = AttentionInstance.name.func
    monkeypatch.setattr(AttentionInstance, "name", property(lambda self: f"new_{name(self)}"))
    new = make("build", ARCH, PREFILL, GEMM)
    (pair,) = json.loads(hipkiln("diff", old, new, "--json"))["pairs"]
    assert (pair["status"], pair["old"]) == ("renamed", pair["new"])


def test_only_instances_of_one_dtype_and_arch_are_paired_the_nearest_first():
    names = "attn_{}_baseline_q{}_kv{}_w4_eu2_{}".format
    old = [names("bf16_d64", q, 32, "gfx942") for q in (64, 128)]
    new = [names("bf16_d64", q, 64, "gfx942") for q in (64, 128)]
    old += [names("fp16_d64", 64, 32, "gfx942"), names("bf16_d96", 64, 32, "gfx950")]
    new += [names("bf16_d96", 64, 32, "gfx942")]
    assert replacements(old, new) == dict(zip(new[:2], old[:2], strict=True))


@pytest.mark.parametrize(
    ("after", "is_paired"),
    [("d96_computed", True), ("d64_paged_computed", True), ("d64", True), ("d96_paged", False)],
)
def test_an_edit_of_one_axis_is_paired_whatever_the_axis(after, is_paired):
    old, new = (f"attn_bf16_{x}_baseline_q64_kv32_w4_eu2_gfx942" for x in ("d64_computed", after))
    assert replacements([old], [new]) == ({new: old} if is_paired else {})


def test_check_shows_a_new_tile_as_a_renamed_file(hipkiln, make):
    folder = make("generate", ARCH, PREFILL, GEMM, flags=["--no-headers"])
    matrix = folder.with_name("instances.yaml")
    matrix.write_text(matrix.read_text().replace("kv: 32", "kv: 64"))
    command = ("generate", matrix, "-o", folder, "--no-headers", "--check")
    text = hipkiln(*command, status=1)
    assert re.search(r"^replaced attn_\w+\{kv32.* -> kv64.*\}", text, re.MULTILINE)
    assert "rename from instances/" in text and "/dev/null" not in text
    assert len(text.splitlines()) < 70
    subprocess.run(["git", "apply"], input=text, text=True, cwd=folder, check=True)
    assert LEDGER_NAME in hipkiln(*command, status=1).splitlines()[0]  # All else is applied.


def test_a_changed_kernel_shows_its_figures(hipkiln, make, old, edit_template):
    edit_template("include/hipkiln/amd/wave.h", "sched_barrier(0);", "sched_barrier(0); ")
    edit_template(BASELINE, "__syncthreads();", "__syncthreads(); __builtin_amdgcn_s_setprio(0);")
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
    header = after / BASELINE
    header.write_text(header.read_text() + "// Edited.\n")
    found = json.loads(hipkiln("diff", before, after, "--json"))
    assert statuses(found) == {"attn": "changed"}
    assert (found["compiled"], found["unchanged"], found["shapes"]) == (False, 1, [])


def test_generated_folders_plan_with_their_own_dispatchers(hipkiln, make):
    before, after = (make("generate", ARCH, PREFILL) for _ in range(2))
    rows = after / "dispatch/attention/rows.c"
    rows.write_text(rows.read_text().replace("DTYPE_BF16", "DTYPE_FP16"))
    assert re.search(
        r"(?s)no longer served.*llama70b.*was attn_\w+\s+now not served",
        hipkiln("diff", before, after),
    )
    rows.write_text("not C")
    assert "rows.c failed to compile" in hipkiln("diff", before, after, status=1)


def test_bad_input(hipkiln, make, old, tmp_path):
    assert "neither a library nor" in hipkiln("diff", old, tmp_path / "absent", status=2)
    assert "two libraries" in hipkiln("diff", old, make("generate", ARCH, GEMM), status=2)
    assert "does not go with" in hipkiln("diff", old, old, "--json", "--markdown", status=2)


def test_markdown_cells_stay_text():
    *_, row = formatting.markdown(["name"], [["a|b\n<i>*c*_d_ e_f"]])
    assert row == r"| a\|b \<i>\*c\*\_d\_ e_f |"

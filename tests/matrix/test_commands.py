"""`init`, `list` and `generate`, with the real ops and templates."""

import json
import shlex
from pathlib import Path

import pytest

from hipkiln.cli import _selection
from hipkiln.errors import InputError
from hipkiln.generate.render import render
from hipkiln.matrix import make_instance
from hipkiln.ops import OPS
from hipkiln.runtime.drivers.base import Device
from support.commands import invoke


@pytest.fixture(autouse=True)
def gpus(tmp_path, monkeypatch):
    """Runs each test in an empty folder. Append an arch to plug in a GPU."""
    present = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "hipkiln.runtime.drivers.gpus",
        lambda: [Device("hip", index, arch, "GPU", 8) for index, arch in enumerate(present)],
    )
    return present


def hipkiln(arguments, status=0):
    return invoke(*shlex.split(arguments), status=status)


def listed(arguments=""):
    return json.loads(hipkiln(f"list --json {arguments}").stdout)


def edit(old, new):
    matrix = Path("instances.yaml")
    matrix.write_text(matrix.read_text().replace(old, new))


def contents(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def test_the_starter_matrix_lists_every_axis_resolved():
    hipkiln("init")
    rows = listed()
    assert sorted((row["arch"], row["dtype"], row["head_dim"]) for row in rows) == [
        ("gfx942", dtype, head_dim) for dtype in ("bf16", "fp16") for head_dim in (64, 128)
    ]
    names = [row.pop("name") for row in rows]
    assert [line.split()[0] for line in hipkiln("list").stdout.splitlines()] == names
    assert list(rows[0]) == ["op", "arch", *(axis.name for axis in OPS["attention"].axes)]
    assert [make_instance(**row).name for row in rows] == names


def test_init_takes_the_known_gpus_and_overwrites_only_when_forced(gpus):
    Path("instances.yaml").write_text("mine")
    assert "--force" in hipkiln("init", status=2).stderr
    assert Path("instances.yaml").read_text() == "mine"
    gpus += ["gfx950", "gfx1036", "gfx950"]
    assert "gfx1036" in hipkiln("init --force").stderr
    assert {row["arch"] for row in listed()} == {"gfx950"}


def test_building_the_shipped_matrix_takes_the_gpus_present(gpus):
    def arches_built():
        selection = _selection.select(None, ["quickstart"], [], [], building=True)
        return {instance.arch.name for instance in selection.instances}

    with pytest.raises(InputError, match="--arch"):
        arches_built()
    gpus.append("gfx950")
    assert arches_built() == {"gfx950"}
    both = listed("--set quickstart --arch native --arch gfx942")
    assert {row["arch"] for row in both} == {"gfx942", "gfx950"}


def test_native_passes_over_a_gpu_that_the_matrix_is_not_for(gpus):
    hipkiln("init --arch gfx1100")
    gpus.append("gfx1103")
    assert "add gfx1103 to its arches" in hipkiln("list --arch native", status=2).stderr
    gpus.append("gfx1100")
    assert "not for gfx1103" in hipkiln("list --arch native").stderr
    assert {row["arch"] for row in listed("--arch native")} == {"gfx1100"}


def test_building_a_local_matrix_needs_no_gpu():
    hipkiln("init")
    assert len(_selection.select(None, [], [], [], building=True).instances) == 4


def test_list_gives_pruned_combinations_with_reasons():
    hipkiln("init")
    edit("# exclude", "exclude")
    (row,) = listed("--pruned")
    assert (row["dtype"], row["head_dim"], row["reason"]) == ("fp16", 64, "excluded on line 11")
    assert hipkiln("list --pruned").stdout.splitlines() == [
        "line 8: attention on gfx942, dtype: fp16, head_dim: 64",
        "  excluded on line 11",
    ]
    hipkiln("list --pruned --filter '*'", status=2)


def test_a_mistake_exits_with_2_and_writes_nothing():
    hipkiln("init")
    edit("bf16", "bf61")
    assert "instances.yaml:9: dtype must be" in hipkiln("generate -o out", status=2).stderr
    assert not Path("out").exists()


def test_generated_text_depends_on_neither_paths_nor_the_layout_of_the_matrix():
    hipkiln("init 'a $b.yaml'")
    hipkiln("init")
    edit("[fp16, bf16]", "[bf16, FP16]\n\n")
    edit("default:", "\n  '*/ ../other':")
    hipkiln("generate 'a $b.yaml' -o one")
    hipkiln("generate -o 'two $%é'")
    assert contents("one") == contents("two $%é")


def test_check_reports_drift_and_generate_removes_stale_instances():
    hipkiln("init")
    hipkiln("generate -o out --check", status=1)
    assert not Path("out").exists()
    hipkiln("generate -o out")
    assert hipkiln("generate -o out --check").stdout == ""
    before = contents("out")
    stale = next(row["name"] for row in listed() if row["dtype"] == "fp16")
    edit("[fp16, bf16]", "bf16")
    diff = hipkiln("generate -o out --check", status=1).stdout
    assert f"--- a/instances/gfx942/{stale}.hip\n+++ /dev/null\n" in diff
    assert contents("out") == before
    hipkiln("generate -o out")
    assert stale not in str(contents("out"))
    assert len(list(Path("out/instances/gfx942").iterdir())) == 2


def test_no_headers_keeps_only_what_is_rendered():
    hipkiln("init")
    hipkiln("generate -o out")
    assert "dispatch/hipkiln.h" in contents("out")
    hipkiln("generate -o out --no-headers")
    assert contents("out").keys() == {
        ".hipkiln-ledger",
        "include/hipkiln/arch/gfx942.h",
        "dispatch/arches.h",
        *(f"dispatch/{op}/rows.c" for op in OPS),
        *(f"dispatch/{op}/lookup.c" for op in OPS),
        *(f"instances/gfx942/{row['name']}.hip" for row in listed()),
    }


def test_an_op_without_instances_still_has_rows():
    assert render([]).keys() >= {f"dispatch/{op}/rows.c" for op in OPS}

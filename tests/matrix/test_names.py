"""Names and paths that mean something to C, Ninja or a shell stay text."""

import json

import hipkiln
from hipkiln.matrix import make_instance
from hipkiln.matrix.tables import table_text
from hipkiln.ops.gemm_fp8.problem import GemmProblem
from hipkiln.tools.trial import attempt
from support.commands import invoke
from tune.helpers import finding

NAME = """a b 'c' "d" $HOME $(touch ran) %s%n é \\ ??/*/"""
FILE_NAME = NAME.replace("/", "")


def test_a_set_a_product_and_every_path(tmp_path, monkeypatch):
    home = tmp_path / FILE_NAME
    (home / "inner").mkdir(parents=True)
    monkeypatch.chdir(home)
    row = finding("gemm --m=2 --n=3 --k=16", make_instance("gemm_fp8", "gfx942"), product=NAME)
    (home / f"{FILE_NAME}.jsonl").write_text(table_text([row]))
    matrix = {"version": 1, "arches": "gfx942", "tables": f"../{FILE_NAME}.jsonl"}
    matrix["sets"] = {f"../{NAME}": {"op": "gemm_fp8"}}
    (file := home / f"inner/{FILE_NAME}.yaml").write_text(json.dumps(matrix))
    before = set(tmp_path.rglob("*"))

    output = home / f"inner/../{FILE_NAME}"
    invoke("build", file, f"--set=../{NAME}", "-o", output)
    assert all(path.is_relative_to(home / FILE_NAME) for path in set(tmp_path.rglob("*")) - before)
    assert attempt(hipkiln.load(output, "emulator"), GemmProblem(m=2, n=3, k=16)).passed
    words = ["explain", "--library", str(output), "--compute-units=304", *row.flags.split()]
    assert NAME in invoke(*words).stdout

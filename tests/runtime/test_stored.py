"""A library that hipkiln 0.1.0 built must keep working. Never build the archive again.

It holds the library, and the matrix and the tuning table that it was built from.
"""

import json
import tarfile

import pytest

import hipkiln
from hipkiln.library.manifest import host_platform
from hipkiln.matrix import select
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.gemm_fp8.problem import GemmProblem
from hipkiln.ops.merge_attention import MergeProblem
from hipkiln.runtime.header import Header
from hipkiln.tools.trial import attempt
from runtime.helpers import HEADER_TEXT, HERE
from support.commands import invoke
from support.needs import needs


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    needs(host_platform() == "linux-x86_64", "the stored library is for x86-64 Linux")
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(HERE.parent / "data/formats-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize(
    "problem",
    [
        AttentionProblem(dtype="fp16", head_dim=64, seqlen_q=2, seqlen_k=99, num_splits=2),
        GemmProblem(m=3, n=40, k=1024, split_k=2),
    ],
    ids=lambda problem: problem.op,
)
def test_it_computes(stored, problem):
    assert attempt(hipkiln.load(stored / "lib", "emulator:gfx942"), problem).passed


def test_it_refuses_a_later_op_by_name(stored):
    with pytest.raises(hipkiln.LibraryError, match="too old to support merge_attention; rebuild"):
        attempt(hipkiln.load(stored / "lib", "emulator:gfx942"), MergeProblem())


@pytest.mark.parametrize(("name", "value"), [("batch_invariant", True), ("out_scale", 0.5)])
def test_it_refuses_a_later_keyword_by_name(stored, name, value):
    problem = AttentionProblem(dtype="fp16", head_dim=64, seqlen_q=2, **{name: value})
    with pytest.raises(hipkiln.LibraryError, match=f"too old to support {name}; rebuild"):
        attempt(hipkiln.load(stored / "lib", "emulator:gfx942"), problem)


def test_it_is_inspected(stored):
    result = invoke("inspect", stored / "lib", "--banks", "--json")
    assert [bool(report["banks"]) for report in json.loads(result.stdout)] == [True, True]


def test_its_matrix_and_table_are_read(stored):
    selection = select(stored / "instances.yaml")
    assert [instance.op for instance in selection.instances] == ["attention", "gemm_fp8"]
    assert len(selection.tuning.findings) + len(selection.warnings) == 1


def test_the_c_api_has_only_grown(stored):
    then, now = Header((stored / "lib/hipkiln.h").read_text()), Header(HEADER_TEXT)
    assert then.constants.items() <= now.constants.items()
    for name, old in then.structs.items():
        new = now.structs[name]
        assert old.fields.items() <= new.fields.items()
        for added in new.fields.keys() - old.fields.keys():
            assert "size" in old.fields, f"{name} cannot grow"
            in_padding = new.fields[added].offset < old.size_bytes
            assert not in_padding, f"{name}.{added} lies in padding, which callers may leave unset"

"""The header's reader, and planning with no device and no memory."""

import ctypes
import subprocess

import pytest

from hipkiln import InputError, LibraryError, UnsupportedError
from hipkiln.library.manifest import Manifest
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.runtime.header import Header
from hipkiln.runtime.problem_writer import ProblemWriter
from hipkiln.runtime.target import open_dispatcher
from hipkiln.runtime.tensors import Tensor, contiguous_strides
from runtime.helpers import HEADER_TEXT, compile_c
from support.planning import attention_fields


@pytest.fixture(scope="module")
def dispatcher(built):
    return open_dispatcher(built, Manifest.read(built))


def problem(dim=64, **keywords):
    shape = (64, 4096, 32, dim)
    tensors = [Tensor(n << 40, "fp16", shape, contiguous_strides(shape)) for n in (1, 2, 3)]
    return "attention", "gfx942", 304, attention_fields(*tensors, **keywords)


def test_layouts_and_constants_are_the_compilers(tmp_path):
    header = Header(HEADER_TEXT)
    ours = dict(header.constants)
    for name, layout in header.structs.items():
        ours[f"sizeof({name})"] = layout.size_bytes
        ours |= {f"offsetof({name}, {key})": field.offset for key, field in layout.fields.items()}
    assert len(header.structs) == HEADER_TEXT.count("typedef struct")
    prints = "".join(f'printf("%ld ", (long){expression});' for expression in ours)
    source = tmp_path / "layouts.c"
    source.write_text(
        f"#include <stddef.h>\n#include <stdio.h>\n{HEADER_TEXT}\nint main(void) {{ {prints} }}"
    )
    printed = subprocess.check_output([compile_c(tmp_path / "layouts", source)]).split()
    assert dict(zip(ours, map(int, printed), strict=True)) == ours


def test_plans_for_tensors_that_do_not_exist(dispatcher):
    (launch,) = dispatcher.plan(*problem()).launches
    assert "gfx942" in launch.instance and "fp16" in launch.instance
    assert all((n << 40).to_bytes(8, "little") in launch.kernarg for n in (1, 2, 3))


def test_explains_every_instance_of_the_arch(dispatcher):
    planned, message, verdicts = dispatcher.explain(*problem())
    assert (planned, message) == (dispatcher.plan(*problem()), "")
    assert {v.instance for v in verdicts if v.chosen} == {planned.launches[0].instance}
    assert len(verdicts) == 2 and all(v.reason for v in verdicts if not v.chosen)


def test_an_unserved_problem_is_explained_but_not_planned(dispatcher):
    planned, message, verdicts = dispatcher.explain(*problem(dim=256))
    assert planned is None and verdicts and not any(v.chosen for v in verdicts)
    with pytest.raises(UnsupportedError) as caught:
        dispatcher.plan(*problem(dim=256))
    assert str(caught.value) == message


def test_a_malformed_problem_is_neither(dispatcher):
    for ask in (dispatcher.plan, dispatcher.explain):
        with pytest.raises(InputError, match="softcap") as caught:
            ask(*problem(softcap=float("nan")))
        assert caught.type is InputError


@pytest.mark.parametrize(("later_field", "status"), [(0, "OK"), (1, "UNSUPPORTED")])
def test_a_c_caller_with_a_later_header_is_served_unless_it_sets_a_new_field(
    built, later_field, status
):
    text = HEADER_TEXT.replace("} hipkiln_attention_p", "int64_t later;\n} hipkiln_attention_p")
    header = Header(text)
    device, plan = (header.structs[f"hipkiln_{name}"].ctype() for name in ("device", "plan"))
    device.size[0], device.compute_units[0], device.arch[0] = ctypes.sizeof(device), 304, b"gfx942"
    plan.size[0] = ctypes.sizeof(plan)
    writer = ProblemWriter(header, header.structs["hipkiln_attention_problem"])
    given = writer.problem(problem()[-1] | {"later": later_field})
    c = ctypes.CDLL(built / Manifest.read(built).dispatcher.path)
    answer = c.hipkiln_plan_attention(ctypes.byref(device), given, ctypes.byref(plan))
    assert answer == header.constants[f"HIPKILN_{status}"]
    assert plan.launch_count[0] == (status == "OK")


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("HIPKILN_ABI_VERSION = ", "HIPKILN_ABI_VERSION = 9", "its ABI is 9"),
        ("int32_t rank;", "int32_t rank : 3;", "cannot read the field"),
    ],
)
def test_a_header_of_another_age_is_refused(built, old, new, why):
    file = built / Manifest.read(built).dispatcher.path
    with pytest.raises(LibraryError, match=f"{why}.*hipkiln build"):
        Dispatcher(file, HEADER_TEXT.replace(old, new))

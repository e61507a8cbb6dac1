"""The HIP driver, through the real hip-python, against a stand-in libamdhip64 with two GPUs."""

import ast
import shutil

import pytest

from runtime.helpers import HERE, keep_arch, python

SCENARIOS = [
    node.name
    for node in ast.parse((HERE / "stand_in/scenarios.py").read_text()).body
    if isinstance(node, ast.FunctionDef) and not node.args.args
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario, rocm, built, built_permissive):
    arguments = "-m", "runtime.stand_in.scenarios", scenario, built, built_permissive
    assert python(*arguments, **rocm) == "passed\n"


def test_torch_lends_its_stream_and_its_allocator(rocm, built, torch):
    if torch.version.hip:
        pytest.skip("this torch has a real HIP runtime, which test_gpu.py covers")
    printed = python("-m", "runtime.stand_in.rocm_torch", built, ROCM_PATH=rocm["ROCM_PATH"])
    assert printed == "passed\n"


def test_a_gpu_needs_no_jinja_yaml_or_compiler(rocm, copied):
    script = """
import ctypes, os, sys, numpy, hipkiln
hip = ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/libamdhip64.so")
launched = []
run = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: launched.append(1) or 0)
ctypes.c_void_p.in_dll(hip, "stand_in_run").value = ctypes.cast(run, ctypes.c_void_p).value
q = numpy.zeros((1, 1, 1, 64), numpy.float16)
hipkiln.load(sys.argv[1]).attention(q, q, q)
print(len(launched), *sys.modules)
"""
    launches, *modules = python("-c", script, copied, **rocm, PATH="").split()
    assert launches == "1"
    unwanted = ("jinja2", "yaml", "ziglang", "ninja", "click", "torch", "hipkiln.toolchain")
    unwanted += ("hipkiln.matrix", "hipkiln.generate.render", "hipkiln.runtime.drivers.emulator")
    unwanted += ("ml_dtypes",)  # It is slow to import, and fp16 has no need of it.
    assert [name for name in modules if name.startswith(unwanted)] == []


def test_the_default_gpu_is_one_that_the_library_was_built_for(rocm, copied):
    keep_arch(copied, "gfx950")
    script = """
import sys, hipkiln
print(hipkiln.load(sys.argv[1]).device)
try:
    hipkiln.load(sys.argv[1], device="hip:0")
except hipkiln.LibraryError as error:
    print(error)
"""
    device, error = python("-c", script, copied, **rocm).splitlines()
    assert device == "hip:1"
    assert "built for gfx950, but hip:0 is gfx942" in error and "build --arch gfx942" in error


@pytest.fixture
def rocm_torch(rocm, tmp_path):
    """Adds a torch that, like the ROCm wheels, loads a copy of the runtime from its own folder."""
    (tmp_path / "torch/lib").mkdir(parents=True)
    shutil.copy(rocm["ROCM_PATH"] / "lib/libamdhip64.so", tmp_path / "torch/lib")
    (tmp_path / "torch/__init__.py").write_text(
        "import ctypes\nruntime = ctypes.CDLL(__path__[0] + '/lib/libamdhip64.so')"
    )
    return rocm | {"first_on_path": [tmp_path, *rocm["first_on_path"]]}


@pytest.mark.parametrize("first", ["import torch", "gpus(); assert 'torch' not in sys.modules"])
def test_the_runtime_is_torchs_whichever_comes_first(rocm_torch, tmp_path, first):
    script = f"""
import sys
from hipkiln.runtime.drivers import gpus
{first}
assert gpus()
import torch
from rocm.bindings import hip
torch.runtime.hipSetDevice(1)
assert hip.hipGetDevice()[1] == 1
mapped = [line for line in open("/proc/self/maps") if "libamdhip64" in line]
print(*{{line.split(maxsplit=5)[5].strip() for line in mapped}})
"""
    assert python("-c", script, **rocm_torch) == f"{tmp_path}/torch/lib/libamdhip64.so\n"


def test_two_runtimes_are_refused_by_name(rocm_torch, built):
    script = """
import sys, hipkiln, torch
from rocm.bindings import hip
hip.hipGetDeviceCount()
try:
    hipkiln.load(sys.argv[1], device="hip:0")
except hipkiln.HipkilnError as error:
    print(error)
"""
    assert "two HIP runtimes" in python(
        "-c", script, built, **rocm_torch, CUDA_VISIBLE_DEVICES="-1"
    )

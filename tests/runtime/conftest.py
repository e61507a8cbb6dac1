import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

import hipkiln
from hipkiln.arches import ARCHES
from hipkiln.matrix import make_instance
from hipkiln.runtime.drivers import gpus
from runtime.helpers import HERE, compile_c, with_stand_in_dispatcher
from support.built import build
from support.needs import needs


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A library for gfx942 and gfx950, in fp16. Only gfx942 has bf16, and only gfx950 decode."""
    folder = tmp_path_factory.mktemp("built") / "lib"
    wanted = [("gfx942", "fp16"), ("gfx942", "bf16"), ("gfx950", "fp16")]
    instances = [make_instance("attention", a, dtype=d, head_dim=64) for a, d in wanted]
    decode = {"dtype": "fp16", "head_dim": 64, "pipeline": "split_kv"}
    instances.append(make_instance("attention", "gfx950", **decode))
    build(instances, folder)
    return folder


@pytest.fixture
def copied(built, tmp_path):
    return shutil.copytree(built, tmp_path / "a 'copy'", ignore=shutil.ignore_patterns(".*"))


@pytest.fixture(scope="session")
def lib(built):
    return hipkiln.load(built, device="emulator:gfx942")


@pytest.fixture(scope="session")
def built_permissive(built, tmp_path_factory):
    return with_stand_in_dispatcher(built, tmp_path_factory.mktemp("permissive") / "lib")


@pytest.fixture(scope="session")
def permissive(built_permissive):
    return hipkiln.load(built_permissive, device="emulator:gfx942")


@pytest.fixture(scope="session")
def torch():
    try:
        import torch
    except ImportError:
        needs(False, "needs torch")
    return torch


@pytest.fixture(scope="session")
def gpu():
    known = [device for device in gpus() if device.arch in ARCHES]
    if not known:
        pytest.skip("needs a GPU")
    return known[0]


@pytest.fixture(scope="session")
def rocm(tmp_path_factory):
    """The environment of a process that finds the stand-in, and no torch with a runtime in it."""
    needs(find_spec("rocm"), "needs hip-python")
    folders = [Path("/usr/include"), Path("/opt/rocm/include")]
    headers = next((f for f in folders if (f / "hip/hip_runtime_api.h").exists()), None)
    needs(headers, "needs HIP's headers (Debian: libamdhip64-dev)")
    root = tmp_path_factory.mktemp("rocm")
    flags = ("-shared", "-fPIC", "-pthread", "-idirafter", headers)
    compile_c(root / "lib/libamdhip64.so", HERE / "stand_in/amdhip64.c", *flags)
    (root / "hidden").mkdir()
    for name in ("torch", "rocm_sdk"):
        (root / f"hidden/{name}.py").write_text("raise ImportError")
    return {"ROCM_PATH": root, "first_on_path": [root / "hidden"]}

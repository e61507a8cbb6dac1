import shutil

import pytest

import hipkiln
from hipkiln import toolchain
from hipkiln.matrix import make_instance
from runtime.helpers import with_stand_in_dispatcher
from support.needs import needs


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A library for gfx942 and gfx950, in fp16. Only gfx942 has bf16, and only gfx950 decode."""
    folder = tmp_path_factory.mktemp("built") / "lib"
    wanted = [("gfx942", "fp16"), ("gfx942", "bf16"), ("gfx950", "fp16")]
    instances = [make_instance("attention", a, dtype=d, head_dim=64) for a, d in wanted]
    decode = {"dtype": "fp16", "head_dim": 64, "pipeline": "split_kv"}
    instances.append(make_instance("attention", "gfx950", **decode))
    toolchain.build(instances, folder)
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

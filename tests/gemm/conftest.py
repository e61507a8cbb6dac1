import pytest

import hipkiln
from gemm.helpers import EMULATED, small_instances
from support.built import build


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gemm") / "lib"
    build([each for arch in EMULATED for each in small_instances(arch)], folder)
    return folder


@pytest.fixture(scope="session", params=EMULATED)
def each_lib(built, request):
    return hipkiln.load(built, device=f"emulator:{request.param}")


@pytest.fixture(scope="session")
def lib(built):
    return hipkiln.load(built, device="emulator:gfx950")

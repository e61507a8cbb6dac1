"""A test that takes `device` runs on the emulator, and again under the gpu mark."""

import os
from fnmatch import fnmatchcase

import pytest

from hipkiln.arches import ARCHES
from hipkiln.matrix.shipped import default_instances
from hipkiln.runtime.drivers import gpus
from hipkiln.runtime.repeats import Repeats
from support.built import build


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One for all of xdist's workers. These tests keep to bf16 at head dim 64, to share kernels."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "on-demand"


@pytest.fixture
def environment(monkeypatch, shared_cache):
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_cache))
    monkeypatch.delenv("HIPKILN_LIBRARY", raising=False)
    monkeypatch.delenv("HIPKILN_DEVICE", raising=False)
    return monkeypatch


@pytest.fixture
def emulator(environment):
    environment.setenv("HIPKILN_DEVICE", "emulator:gfx942")
    return "cpu"


@pytest.fixture(scope="session")
def gpu_library(tmp_path_factory):
    """Built ahead, since all of it compiles side by side in the time of one first use.

    HIPKILN_TEST_LIBRARY may name one that has the sets `default` and `training` already.
    """
    if built := os.environ.get("HIPKILN_TEST_LIBRARY"):
        return built
    known = [device for device in gpus() if device.arch in ARCHES]
    if not known:
        pytest.skip("needs a GPU")
    instances = default_instances(known[0].arch).values()
    patterns = "attn_bf16*_d64_*", "attn_bwd_bf16_d64_*", "attn_bf16_d128_*_narrow_*"
    wanted = [i for i in instances if any(fnmatchcase(i.name, each) for each in patterns)]
    masked = [i for i in instances if i.axes.get("masks") == "any" and i not in wanted]
    wanted += [i for i in masked if i.name.startswith("attn_bf16_d128_")]
    wanted += [i for i in instances if i.name.startswith("merge_attention_bf16")]
    wanted += [i for i in instances if i.axes.get("scales") == "row" and i.axes["tile"]["m"] == 16]
    wanted += [i for i in instances if fnmatchcase(i.name, "gemm_mx_bf16_fp4_*_m16_*")]
    folder = tmp_path_factory.mktemp("integrations") / "lib"
    build(wanted, folder)
    return folder


@pytest.fixture
def gpu(environment, gpu_library):
    environment.setenv("HIPKILN_LIBRARY", str(gpu_library))
    return "cuda"


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """As torch names it."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def library_calls(monkeypatch):
    """The op's name and the keywords of each call that reaches the library."""
    calls, run = [], Repeats.run

    def recorded(self, op, operands, keywords):
        calls.append((op.name, keywords))
        return run(self, op, operands, keywords)

    monkeypatch.setattr(Repeats, "run", recorded)
    return calls


@pytest.fixture
def attention_calls(monkeypatch):
    """The keywords that are not None, of each call that an adapter makes of `lenient.attention`."""
    from hipkiln.integrations import lenient

    calls, attention = [], lenient.attention

    def recorded(*operands, **keywords):
        calls.append({name: value for name, value in keywords.items() if value is not None})
        return attention(*operands, **keywords)

    monkeypatch.setattr(lenient, "attention", recorded)
    return calls

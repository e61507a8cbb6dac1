"""`make vllm` installs vLLM and runs these tests. Each starts it in another process."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent

collect_ignore_glob = [] if find_spec("vllm") else ["test_*.py"]


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("engines")


@pytest.fixture
def vllm_on_the_gpu(monkeypatch, caches):
    """hipkiln takes the GPU, and HIPKILN_LIBRARY if it is set. vLLM gets the tests' platform."""
    paths = [HERE / "plugins", HERE.parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    for name in ("HIPKILN_DEVICE", "VLLM_TARGET_DEVICE", "VLLM_PLUGINS"):
        monkeypatch.delenv(name, raising=False)
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "HF_HOME": os.environ.get("HF_HOME", Path.home() / ".cache/huggingface"),
        "XDG_CACHE_HOME": caches,
        "XDG_CONFIG_HOME": caches,
        "TRITON_INTERPRET": 1,
        "OMP_NUM_THREADS": 1,
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_NO_USAGE_STATS": 1,
        "DO_NOT_TRACK": 1,
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return monkeypatch


@pytest.fixture
def vllm_environment(vllm_on_the_gpu, monkeypatch):
    """vLLM runs its model runner for GPUs, whose Triton kernels are interpreted on the CPU."""
    monkeypatch.delenv("HIPKILN_LIBRARY", raising=False)
    monkeypatch.setenv("HIPKILN_DEVICE", "emulator:gfx942")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return monkeypatch

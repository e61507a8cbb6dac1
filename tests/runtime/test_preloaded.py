"""A server's kernels are compiled when it starts, and never afterwards."""

import numpy as np
import pytest

import hipkiln
from hipkiln.library.manifest import Manifest
from hipkiln.ops.attention import ATTENTION
from hipkiln.runtime.preloaded import Preloaded
from hipkiln.runtime.target import NotCompiled
from runtime.helpers import assert_right, qkv


def test_a_size_that_was_not_foreseen_gets_the_spare(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("HIPKILN_LIBRARY", raising=False)
    lib = hipkiln.load(device="emulator:gfx942")
    prompt, step = qkv(queries=40, keys=40), qkv(queries=1, keys=40)
    attend = Preloaded(lib, ATTENTION, [dict(zip("qkv", prompt, strict=True))])
    [compiled] = Manifest.read(lib.folder).instances

    with pytest.raises(NotCompiled, match="split_kv"):
        lib.attention(*step)
    for q, k, v in (prompt, step):
        assert_right(attend(q=q, k=k, v=v), q, k, v)
    assert Manifest.read(lib.folder).instances == [compiled]


def test_what_a_built_library_lacks_is_refused_at_once(lib):
    q = np.zeros((1, 40, 2, 128), np.float16)
    with pytest.raises(hipkiln.UnsupportedError, match="head_dim"):
        Preloaded(lib, ATTENTION, [{"q": q, "k": q, "v": q}])

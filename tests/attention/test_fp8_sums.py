"""Hopper's FP8 wgmma keeps 14 bits of a sum, and attention's error must not grow with length."""

import ml_dtypes
import numpy as np
import pytest

import hipkiln
from hipkiln.matrix import make_instance
from hipkiln.ops.attention import reference
from hipkiln.runtime.drivers import gpus
from hipkiln.toolchain import build


@pytest.mark.gpu
@pytest.mark.parametrize("head_dim", [128, 256])
def test_values_of_one_sign_are_averaged_as_well_over_long_sequences(tmp_path, head_dim):
    """Their sum grows with every key, so a unit that kept it would soon drop each new term."""
    if gpus()[0].arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    instance = make_instance(
        "attention", "sm_90", pipeline="warp_specialized", dtype="fp8", head_dim=head_dim
    )
    build([instance], tmp_path)
    library, random = hipkiln.load(tmp_path), np.random.default_rng(0)
    for length in (1024, 131072):
        q, k = (random.standard_normal((1, n, 1, head_dim)) for n in (64, length))
        q, k, v = (x.astype(ml_dtypes.float8_e4m3fn) for x in (q, k, random.uniform(1, 2, k.shape)))
        out = library.attention(q, k, v, num_splits=1, out=np.empty(q.shape, np.float16))
        exact, _ = reference.attention(q, k, v)
        assert np.abs(out / exact - 1).max() < 2**-7

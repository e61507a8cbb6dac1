import os

import pytest

# Test workers already fill the cores. This must come before NumPy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    from hipkiln.runtime.drivers import gpus

    if item.get_closest_marker("gpu") and not gpus():
        pytest.skip("needs a GPU")

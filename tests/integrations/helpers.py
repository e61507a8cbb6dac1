"""What the tests of frameworks share. It imports torch late, so that tests can skip without it."""

import inspect
import os
import runpy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import ml_dtypes
import pytest

from hipkiln.ops.attention import trial
from support.needs import needs

EXAMPLES = Path(__file__).parents[2] / "examples"


def framework(name):
    """Imports it, or skips the whole module. `needs` alone may not skip at a module's top."""
    try:
        needs(find_spec(name), f"needs {name}")
    except pytest.skip.Exception as skip:
        pytest.skip(skip.msg, allow_module_level=True)
    return import_module(name)


def run_example(name, device):
    """Returns its variables. For the emulator's sake, it hides any GPU."""
    with patch("torch.cuda.is_available", lambda: device == "cuda"), patch.dict(os.environ):
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def normal(device, *shapes, seed=0):
    import torch

    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator).bfloat16().to(device) for shape in shapes]


def qkv(device, queries=20, keys=33):
    return normal(device, (2, queries, 4, 64), (2, keys, 2, 64), (2, keys, 2, 64))


def ints(device, values):
    import torch

    return torch.tensor(values, dtype=torch.int32, device=device)


def compiled(function, device, **options):
    """Compiles it as one graph. Inductor takes too long on the CPU."""
    import torch

    backend = "inductor" if device == "cuda" else "aot_eager"
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def parameters_of(function):
    """Their names and defaults, as in `q k causal=False`."""
    parameters = inspect.signature(function).parameters.values()
    return " ".join(str(each.replace(annotation=each.empty)) for each in parameters)


def as_numpy(value):
    if not hasattr(value, "cpu"):
        return value
    if str(value.dtype) == "torch.bfloat16":
        return value.cpu().float().numpy().astype(ml_dtypes.bfloat16)
    return value.cpu().numpy()


def assert_right(result, q, k, v, **keywords):
    """Within the project's tolerance of `attention(q, k, v, **keywords)` in float64."""
    given = {"q": q, "k": k, "v": v, **keywords}
    result = tuple(map(as_numpy, result)) if isinstance(result, tuple) else as_numpy(result)
    for comparison in trial.judge({name: as_numpy(x) for name, x in given.items()}, result):
        assert comparison.passed, str(comparison)

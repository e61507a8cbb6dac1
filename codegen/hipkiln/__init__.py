"""Attention and FP8 GEMM kernels for AMD GPUs, generated from a YAML matrix."""

from importlib import import_module
from typing import TYPE_CHECKING

from hipkiln.errors import (
    BuildError,
    DeviceError,
    HipkilnError,
    InputError,
    LibraryError,
    UnsupportedError,
)

__version__ = "0.1.0"
__all__ = [
    "BuildError",
    "DeviceError",
    "HipkilnError",
    "InputError",
    "Library",
    "LibraryError",
    "Plan",
    "UnsupportedError",
    "load",
    "quantize",
    "to_fnuz",
]

# These need NumPy, which the command line should not wait for.
_LAZY = {"Library": "runtime.library", "load": "runtime.library", "Plan": "runtime.plan"}
_LAZY |= {"quantize": "fp8", "to_fnuz": "fp8"}

if TYPE_CHECKING:
    from hipkiln.fp8 import quantize, to_fnuz
    from hipkiln.runtime.library import Library, load
    from hipkiln.runtime.plan import Plan
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})

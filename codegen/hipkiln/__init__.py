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
from hipkiln.library.version import __version__ as __version__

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
_LAZY = {
    "Library": "runtime.library",
    "Plan": "runtime.plan",
    "load": "runtime.loading",
    "quantize": "runtime.quantization",
    "to_fnuz": "runtime.quantization",
}

if TYPE_CHECKING:
    from hipkiln.runtime.library import Library
    from hipkiln.runtime.loading import load
    from hipkiln.runtime.plan import Plan
    from hipkiln.runtime.quantization import quantize, to_fnuz
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})

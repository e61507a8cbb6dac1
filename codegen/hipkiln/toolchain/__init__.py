"""Compilers, the Ninja build, code object metadata, and publishing a library.

The builder is imported on first use: the emulator needs `compilers`, and must not load Jinja.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hipkiln.toolchain.builder import BuildResult, build, build_dispatcher

__all__ = ["BuildResult", "build", "build_dispatcher"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.builder"), name)

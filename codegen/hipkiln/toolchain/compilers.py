"""Which compilers are installed, and which of them builds an arch."""

from importlib.util import find_spec
from pathlib import Path

from hipkiln.errors import BuildError


def bundled_zig() -> Path:
    """The executable of the ziglang wheel. `zig clang` is the bundled clang."""
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        raise BuildError("the bundled clang is missing; `pip install ziglang` provides it")
    return Path(package.origin).with_name("zig")

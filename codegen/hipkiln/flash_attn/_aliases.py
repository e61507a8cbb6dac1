"""Gives hipkiln's modules the names of another package, for imports and for its version."""

import sys
from collections.abc import Iterator, Mapping
from importlib import metadata
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from types import ModuleType

from hipkiln.errors import InputError


def add(modules: Mapping[str, ModuleType], distribution: str, version: str, replace: bool) -> None:
    """Makes each key of `modules` import its value. The first is the top-level one."""
    name, ours = next(iter(modules.items()))
    if (imported := sys.modules.get(name)) is ours:
        return
    if imported is not None:
        raise InputError(
            f"another {name} has been imported already, and its users would keep it; "
            "call hipkiln.flash_attn.install before anything imports it"
        )
    if not replace and (real := find_spec(name)) and real.origin:  # A bare folder has no origin.
        raise InputError(
            f"{name} is installed, as {real.origin}; to hide it from this process, "
            "pass replace=True"
        )
    sys.modules.update(modules)
    sys.meta_path.insert(0, _Finder(_Listing(distribution, version, name)))


class _Listing(metadata.Distribution):
    """Projects ask `importlib.metadata` whether a package is installed, and in which version."""

    def __init__(self, name: str, version: str, module: str) -> None:
        fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        self._files = {"METADATA": f"{fields}Summary: hipkiln stands in for it\n"}
        self._files["top_level.txt"] = module

    def read_text(self, filename: str) -> str | None:
        return self._files.get(filename)

    def locate_file(self, path: str | PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _Finder(metadata.DistributionFinder):
    def __init__(self, listing: _Listing) -> None:
        self._listing = listing

    def find_spec(self, *_: object, **__: object) -> None:
        return None

    def find_distributions(
        self, context: metadata.DistributionFinder.Context | None = None
    ) -> Iterator[metadata.Distribution]:
        wanted = context and context.name
        if not wanted or wanted.lower().replace("-", "_") == self._listing.name:
            yield self._listing

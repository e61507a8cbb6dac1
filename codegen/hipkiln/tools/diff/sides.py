"""One side of a comparison: a library, or a folder that `hipkiln generate` wrote."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from hipkiln.arches import find_arch
from hipkiln.errors import BuildError, InputError
from hipkiln.generate import tree
from hipkiln.generate.render import shipped_sources
from hipkiln.library import installed
from hipkiln.ops.attention.extras import variants_among
from hipkiln.ops.attention.variants import Definition
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.runtime.target import open_dispatcher
from hipkiln.toolchain.builder import compile_dispatcher
from hipkiln.toolchain.includes import Includes
from hipkiln.toolchain.publisher import HEADER_SOURCE
from hipkiln.tools.inspect import inspect

_SOURCE_FOLDERS = ("instances", "include", "dispatch")
_SOURCE_SUFFIXES = (".hip", ".h", ".c")


class Figures(NamedTuple):
    vector_registers: int
    spills: int
    lds_bytes: int
    waves_per_simd: float
    loop_length: int | None
    non_matrix_per_mflop: int | None
    modelled_busy_percent: int | None


class Side(ABC):
    kind: str
    arches: set[str]
    digests: dict[str, str]  # By instance. Equal digests mean an unchanged instance.
    variants: Mapping[str, Definition] = {}  # Only a library keeps their text.

    @abstractmethod
    def figures(self, name: str) -> Figures | None:
        """None if nothing was compiled."""

    @abstractmethod
    def nameless_digest(self, name: str) -> str:
        """Of an instance's code, without its name and its comments."""

    @abstractmethod
    def dispatcher(self, arch: str) -> Dispatcher: ...


def open_side(folder: Path) -> Side:
    libraries = installed.library_folders(folder)
    if (folder / tree.LEDGER_NAME).exists() and libraries != [folder]:
        return _Generated(folder)
    if libraries:
        return _Library(folder)
    raise InputError(
        f"{folder} is neither a library nor a generated folder; "
        "`hipkiln build -o DIR` makes a library, and `hipkiln generate -o DIR` a generated folder"
    )


class _Library(Side):
    """A library, or a folder of libraries."""

    kind = "library"

    def __init__(self, folder: Path) -> None:
        self._libraries = installed.by_arch(folder)
        self._instances = {each.name: each for each in installed.instances(self._libraries)}
        self.arches = set(self._libraries)
        self.variants = variants_among(each.axes for each in self._instances.values())
        self.digests = {name: each.code_object.sha256 for name, each in self._instances.items()}

    def figures(self, name: str) -> Figures:
        instance = self._instances[name]
        report = inspect(*self._libraries[instance.arch], instance)
        loop = report.loop
        return Figures(
            vector_registers=report.vector_registers,
            spills=report.spills,
            lds_bytes=report.lds_bytes,
            waves_per_simd=report.occupancy.waves_per_simd,
            loop_length=len(loop.instructions) if loop else None,
            non_matrix_per_mflop=round(loop.non_matrix_per_mflop) if loop else None,
            modelled_busy_percent=round(100 * report.modelled.busy) if report.modelled else None,
        )

    def nameless_digest(self, name: str) -> str:
        instance = self._instances[name]
        folder, manifest = self._libraries[instance.arch]
        if "listings" in manifest.left_out:
            return self.digests[name]
        listing = instance.listing.read(folder).decode()
        comment = ";.*" if find_arch(instance.arch).platform == "amd" else "//.*"
        return _digest(re.sub(rf"\s*{comment}", "", listing.replace(name, "")))

    def dispatcher(self, arch: str) -> Dispatcher:
        return open_dispatcher(*self._libraries[arch])


class _Generated(Side):
    kind = "generated folder"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources = {
            file.relative_to(folder).as_posix(): file.read_text(encoding="utf-8", errors="replace")
            for name in _SOURCE_FOLDERS
            for file in sorted((folder / name).rglob("[!.]*"))
            if file.suffix in _SOURCE_SUFFIXES
        }
        if HEADER_SOURCE not in self._sources:  # It was generated with --no-headers.
            self._sources = shipped_sources() | self._sources
        includes = Includes(self._sources)
        hashes = {path: _digest(text) for path, text in self._sources.items()}
        paths = [path for path in map(PurePosixPath, self._sources) if path.suffix == ".hip"]
        self.arches = {path.parent.name for path in paths}
        self._texts = {  # Its source, and then a digest of each header.
            path.stem: self._sources[str(path)] + "".join(hashes[p] for p in includes.of(str(path)))
            for path in paths
        }
        self.digests = {name: _digest(text) for name, text in self._texts.items()}

    def nameless_digest(self, name: str) -> str:
        return _digest(re.sub("//.*", "", self._texts[name].replace(name, "")))

    def figures(self, name: str) -> None:
        return None

    def dispatcher(self, arch: str) -> Dispatcher:
        return self._dispatcher

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        """Compiled from the folder's own sources, so that a change of rules shows too."""
        with TemporaryDirectory() as temporary:
            file = Path(temporary, "dispatcher.so")
            try:
                file.write_bytes(compile_dispatcher(self._sources, Path(temporary)))
            except BuildError as error:
                raise BuildError(f"in {self._folder}, {error}") from None
            return Dispatcher(file, self._sources[HEADER_SOURCE])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

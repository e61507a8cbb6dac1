"""One side of a comparison: a library, or a folder that `hipkiln generate` wrote."""

import hashlib
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from hipkiln import tree
from hipkiln.errors import BuildError, InputError
from hipkiln.manifest import FILE_NAME, Manifest
from hipkiln.render import shipped_sources
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.runtime.target import open_dispatcher
from hipkiln.toolchain import runner
from hipkiln.toolchain.builder import dispatcher_steps_of
from hipkiln.toolchain.compilers import Compilers
from hipkiln.toolchain.includes import Includes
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


class Side(ABC):
    kind: str
    arches: set[str]
    digests: dict[str, str]  # By instance. Equal digests mean an unchanged instance.

    @abstractmethod
    def figures(self, name: str) -> Figures | None:
        """None if nothing was compiled."""

    @property
    @abstractmethod
    def dispatcher(self) -> Dispatcher: ...


def open_side(folder: Path) -> Side:
    if (folder / FILE_NAME).exists():
        return _Library(folder)
    if (folder / tree.LEDGER_NAME).exists():
        return _Generated(folder)
    raise InputError(
        f"{folder} is neither a library nor a generated folder; "
        "`hipkiln build -o DIR` makes the one, and `hipkiln generate -o DIR` the other"
    )


class _Library(Side):
    kind = "library"

    def __init__(self, folder: Path) -> None:
        self._folder, self._manifest = folder, Manifest.read(folder)
        self._instances = {each.name: each for each in self._manifest.instances}
        self.arches = set(self._manifest.arches)
        self.digests = {name: each.code_object.sha256 for name, each in self._instances.items()}

    def figures(self, name: str) -> Figures:
        report = inspect(self._folder, self._manifest, self._instances[name])
        loop = report.loop
        return Figures(
            report.vector_registers,
            report.spills,
            report.lds_bytes,
            report.occupancy.waves_per_simd,
            len(loop.instructions) if loop else None,
            round(loop.non_matrix_per_mflop) if loop else None,
        )

    @cached_property
    def dispatcher(self) -> Dispatcher:
        return open_dispatcher(self._folder, self._manifest)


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
        if "dispatch/hipkiln.h" not in self._sources:  # It was generated with --no-headers.
            self._sources = shipped_sources() | self._sources
        includes = Includes(self._sources)
        hashes = {path: _digest(text) for path, text in self._sources.items()}
        paths = [path for path in map(PurePosixPath, self._sources) if path.suffix == ".hip"]
        self.arches = {path.parent.name for path in paths}
        self.digests = {
            path.stem: _digest("".join(hashes[p] for p in (str(path), *includes.of(str(path)))))
            for path in paths
        }

    def figures(self, name: str) -> None:
        return None

    @cached_property
    def dispatcher(self) -> Dispatcher:
        """Compiled from the folder's own sources, so that a change of rules shows too."""
        steps = dispatcher_steps_of(self._sources, Compilers().host)
        needed = {path: self._sources[path] for step in steps[:-1] for path in step.inputs}
        with TemporaryDirectory() as temporary, TemporaryFile() as lock:
            work = Path(temporary)
            tree.sync(work, needed)
            report = runner.run(steps, work, lock.fileno(), jobs=None, progress=None)
            if not report.succeeded:
                printed = "".join(report.printed[name] for name in report.failed)
                raise BuildError(f"the dispatcher of {self._folder} does not compile:\n{printed}")
            return Dispatcher(work / steps[-1].output, self._sources["dispatch/hipkiln.h"])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

"""`load()` without a folder: plans over `default` and `training`, and compiles what plans name.

The user's cache has a folder for each arch, hipkiln and compiler. In it, `planner` is a dispatcher
with a row for every instance, and `library` is an ordinary library of those compiled so far.
Jinja and YAML are imported only to compile.
"""

import hashlib
import logging
import os
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

from hipkiln.arches import find_arch
from hipkiln.errors import InputError, LibraryError
from hipkiln.library import installed
from hipkiln.library.cache import entry, mended, unusable
from hipkiln.library.locks import ForkBarrier, file_lock
from hipkiln.library.manifest import Manifest, StoredFile, host_platform
from hipkiln.library.version import __version__
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.runtime.drivers.base import Driver
from hipkiln.runtime.structs import Planned
from hipkiln.runtime.target import NotCompiled, Target
from hipkiln.toolchain.compilers import Compiler, Compilers
from hipkiln.toolchain.publisher import HEADER_SOURCE, name_hash

_CACHE = "on-demand"

_importing = ForkBarrier()  # A child would wait for ever for a module that was half imported.


class OnDemandTarget(Target):
    """Its folder holds the instances compiled so far."""

    def __init__(self, driver: Driver) -> None:
        self._arch = find_arch(driver.device.arch)
        self._compilers = Compilers()
        fingerprint = _fingerprint(self._compilers.choose(self._arch).compiler)
        self._entry = partial(entry, _CACHE, f"{self._arch}-{fingerprint}")
        in_use = ExitStack()  # For as long as the library is: its plans name files there.
        self._root = in_use.enter_context(self._entry())
        weakref.finalize(self, in_use.close)
        folder = self._root / "library"
        with self._locked():
            planner = self._open_planner(folder)
        super().__init__(folder, _manifest_so_far(folder), driver, planner)

    def provide(self, planned: Planned, stream: Callable[[], int]) -> None:
        """Compiles the missing ones side by side. The lock keeps builds from retiring files."""
        names = {each.instance for each in planned.launches if each.instance not in self._kernels}
        if not names:
            return
        if not self.may_compile:
            raise NotCompiled(f"{', '.join(sorted(names))} was not compiled at start-up")
        with self._locked():
            manifest = _manifest_so_far(self.folder)
            if missing := [name for name in names if not _holds(self.folder, manifest, name)]:
                if self.gpu and self.gpu.is_capturing(stream()):
                    raise InputError(
                        f"cannot compile {', '.join(sorted(missing))} under graph capture; "
                        "as a warm-up, make the same call once before the capture"
                    )
                manifest = self._compile({*missing, *(each.name for each in manifest.instances)})
            self.manifest = manifest
            self._instances |= {instance.name: instance for instance in manifest.instances}
            for name in names:
                self._load(name)

    def _compile(self, names: Collection[str]) -> Manifest:
        """Ninja skips those that it has compiled before."""
        with _importing:
            from hipkiln.matrix.shipped import default_instances
            from hipkiln.toolchain import build

        _announce(self._root.parent)
        instances = default_instances(self._arch.name)
        wanted = [instances[name] for name in sorted(names)]
        make = partial(build, wanted, self.folder, compilers=self._compilers)
        return mended(make, self.folder).manifest

    def _open_planner(self, library: Path) -> Dispatcher:
        folder = self._root / "planner"
        whole = [file for file in folder.glob("*.so") if name_hash(file.read_bytes()) in file.name]
        if not whole:
            with _importing:
                from hipkiln.matrix.shipped import default_set
                from hipkiln.toolchain import build_dispatcher

            rows = default_set(self._arch.name)
            build = partial(build_dispatcher, rows.instances, folder, rows.tuning)
            whole = [mended(partial(build, ahead_of=library), folder, library)]
        return Dispatcher(whole[0], (files("hipkiln") / "templates" / HEADER_SOURCE).read_text())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """It makes the folder again, if the user has deleted it since."""
        try:
            with self._entry(), file_lock(self._root / "lock"):
                yield
        except OSError as error:
            raise unusable(error) from error


def _manifest_so_far(folder: Path) -> Manifest:
    with suppress(LibraryError):
        return Manifest.read(folder)
    return Manifest(__version__, host_platform(), StoredFile("", ""), "", {}, [])


def _holds(folder: Path, manifest: Manifest, name: str) -> bool:
    """Damaged files count as absent: building again mends them."""
    own = [f for i in manifest.instances if i.name == name for f in (i.code_object, i.listing)]
    try:
        for file in (*own, *manifest.sources.values()):
            file.read(folder)
    except LibraryError:
        return False
    return bool(own)


@cache
def _announce(folder: Path) -> None:
    logging.getLogger("hipkiln").warning(
        "hipkiln is compiling kernels on first use, into %s. "
        "To use a prebuilt library instead, set HIPKILN_LIBRARY.",
        folder,
    )


def _fingerprint(compiler: Compiler) -> str:
    """Of all that shapes the binaries."""
    return name_hash(ascii([_package_hash(), compiler.identity, host_platform()]).encode())


@cache
def _package_hash() -> str:
    digest = hashlib.sha256()
    for path, content in installed.own_files():
        digest.update(os.fsencode(path) + b"\0" + content + b"\0")
    return digest.hexdigest()

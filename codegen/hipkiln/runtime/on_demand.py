"""`load()` without a folder: plans over `default` and `training`, and compiles what plans name.

The user's cache has a folder for each arch, hipkiln and compiler. In it, `planner` is a dispatcher
with a row for every instance, and `library` is an ordinary library of those compiled so far. A
variant that a call defines gets a planner of its own.
Jinja and YAML are imported only to compile.
"""

import hashlib
import logging
import os
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from hipkiln.arches import find_arch
from hipkiln.errors import InputError, LibraryError, UnsupportedError
from hipkiln.library import installed
from hipkiln.library.cache import entry, mended, unusable
from hipkiln.library.locks import ForkBarrier, file_lock
from hipkiln.library.manifest import Manifest, StoredFile, host_platform
from hipkiln.library.version import __version__
from hipkiln.ops.attention.variants import Definition, definition_of, is_definition
from hipkiln.ops.base import Instance, Op
from hipkiln.ops.signature import Fields
from hipkiln.runtime.dispatcher import Dispatcher
from hipkiln.runtime.drivers.base import Driver
from hipkiln.runtime.plan_reader import Planned
from hipkiln.runtime.target import NotCompiled, Target
from hipkiln.toolchain.compilers import Compiler, Compilers
from hipkiln.toolchain.hashes import name_hash
from hipkiln.toolchain.publisher import HEADER_SOURCE

if TYPE_CHECKING:
    from hipkiln.matrix.tables import Tuning

    _Rows = tuple[list[Instance], Tuning]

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
        self._planners: dict[tuple[str, str, Definition], Dispatcher] = {}  # By op and dtype too.
        planner = self._open_planner("planner", folder, self._default_rows)
        super().__init__(folder, _manifest_so_far(folder), driver, planner)

    def find_variant(self, op: Op, fields: Fields) -> tuple[Dispatcher, Definition]:
        if not is_definition(text := fields["variant"]):
            raise UnsupportedError(
                f"an on-demand library has no matrix to find the variant {text!r} in; pass a "
                "mapping that defines it, or load a library that was built with it"
            )
        given, dtype = definition_of(text), fields["q"].dtype.partition("_")[0]
        variant = replace(given, name=f"v{given.digest}")
        key = op.name, dtype, variant
        if key not in self._planners:
            name = f"planner-{op.name}-{dtype}-{variant.name}"
            self._planners[key] = self._open_planner(
                name, self.folder, partial(self._variant_rows, *key)
            )
        return self._planners[key], variant

    def provide(self, planned: Planned, stream: Callable[[], int]) -> None:
        """Compiles the missing instances in parallel, and loads them.

        The lock keeps another process's build from removing their files in between.
        """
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
                manifest = self._compile(missing, manifest)
            self.manifest = manifest
            self._instances |= {instance.name: instance for instance in manifest.instances}
            for name in names:
                self._load(name)

    def _compile(self, names: Collection[str], so_far: Manifest) -> Manifest:
        """Builds the library again with these added. Ninja skips what it has compiled before."""
        with _importing:
            from hipkiln.matrix import make_instance
            from hipkiln.toolchain import build

        _announce(self._root.parent)
        variants = list(self._planners)  # Another thread may add one meanwhile.
        known = self._default_rows()[0] + [
            i for key in variants for i in self._variant_rows(*key)[0]
        ]
        wanted = {each.name: each for each in known if each.name in names}
        wanted |= {i.name: make_instance(i.op, i.arch, **i.axes) for i in so_far.instances}
        instances = [wanted[name] for name in sorted(wanted)]
        make = partial(build, instances, self.folder, compilers=self._compilers)
        return mended(make, self.folder).manifest

    def _default_rows(self) -> "_Rows":
        with _importing:
            from hipkiln.matrix.shipped import default_set

        rows = default_set(self._arch.name)
        return rows.instances, rows.tuning

    def _variant_rows(self, op: str, dtype: str, variant: Definition) -> "_Rows":
        with _importing:
            from hipkiln.matrix.shipped import with_variant
            from hipkiln.matrix.tables import UNTUNED

        return with_variant(self._arch.name, op, dtype, variant), UNTUNED

    def _open_planner(self, name: str, library: Path, rows: Callable[[], "_Rows"]) -> Dispatcher:
        """Builds it, unless the cache has an undamaged one: a file's name holds its hash."""
        folder = self._root / name
        with self._locked():
            whole = [f for f in folder.glob("*.so") if name_hash(f.read_bytes()) in f.name]
            if not whole:
                with _importing:
                    from hipkiln.toolchain import build_dispatcher

                instances, tuning = rows()
                build = partial(build_dispatcher, instances, folder, tuning, ahead_of=library)
                whole = [mended(build, folder, library)]
            header = files("hipkiln") / "templates" / HEADER_SOURCE
            return Dispatcher(whole[0], header.read_text())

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
    """A hash of everything that shapes the binaries."""
    return name_hash(ascii([_package_hash(), compiler.identity, host_platform()]).encode())


@cache
def _package_hash() -> str:
    digest = hashlib.sha256()
    for path, content in installed.own_files():
        digest.update(os.fsencode(path) + b"\0" + content + b"\0")
    return digest.hexdigest()

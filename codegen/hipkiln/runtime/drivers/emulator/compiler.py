"""Compiles instance sources, and the runtime that they call, for this CPU."""

import hashlib
import json
import platform
import posixpath
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hipkiln.arches import Arch
from hipkiln.errors import BuildError, DeviceError, LibraryError
from hipkiln.library import locks
from hipkiln.library.cache import entry
from hipkiln.runtime.drivers.emulator.interface import Kernel, load_runtime

# The bytes at a path such as `hipkiln generate` gives, or None if there is no such file.
ReadSource = Callable[[str], bytes | None]

_RUNTIME_SOURCE = "emulator/runtime/runtime.cpp"
_MAIN = "main.cpp"
_INCLUDE_FOLDERS = ("emulator", "include", ".")  # The emulator's primitives.h comes first.
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_CPU_FEATURES = {"avx2", "bmi2", "f16c", "fma"}
_FLAGS = (
    *("-target", "x86_64-linux-gnu", "-march=x86-64-v3", "-std=c++20", "-nostdinc"),
    *("-fPIC", "-fno-plt", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti"),
    *("-fno-asynchronous-unwind-tables", "-fno-strict-aliasing", "-fno-math-errno"),
    "-ffp-contract=fast-honor-pragmas",
    "-fmacro-prefix-map=./=",
    "-Wno-psabi",
    *(f"-I{folder}" for folder in _INCLUDE_FOLDERS),
)
_KERNEL_FLAGS = (
    # On attention, -O1 runs up to 3x slower and compiles no faster; vectorising gains nothing.
    *("-O2", "-fno-vectorize", "-fno-slp-vectorize"),
    "-fno-finite-loops",  # An endless loop stays one, and is reported.
    "-fstack-clash-protection",  # A large frame cannot jump its stack's guard.
    *("-mllvm", "-trap-unreachable"),
)
_DIGEST_BYTES = hashlib.sha256().digest_size
_LIBC_FOLDERS = ("x86-linux-gnu", "generic-glibc", "x86-linux-any", "any-linux-any")


@dataclass(frozen=True)
class _Unit:
    """The key of a shared object in the cache. It omits the compiler: a warm cache needs none."""

    main: str
    files: dict[str, bytes]
    flags: tuple[str, ...]
    uses_libc: bool = False
    runtime: Path | None = None

    def file_name(self) -> str:
        hashes = {path: hashlib.sha256(text).hexdigest() for path, text in self.files.items()}
        runtime = self.runtime and self.runtime.name
        facts = [self.main, hashes, self.flags, runtime]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32] + ".so"


def load_kernels(
    read: ReadSource, source: str, names: Sequence[str], arch: Arch
) -> dict[str, object]:
    main = f'#include "{source}"\n#include "emulator/entry.h"\n'
    main += "".join(f"HIPKILN_EXPORT_KERNEL({name})\n" for name in names)
    kernel_files = _with_includes(read, source, "emulator/entry.h")
    # Clang defines these for the GPU. The sources in older libraries test them.
    flags = (*_FLAGS, *_KERNEL_FLAGS, f"-D__{arch.name}__", f"-D__GFX{arch.generation}__")
    with built_runtime(read, _RUNTIME_SOURCE) as runtime_file:
        load_runtime(runtime_file)
        with _built(_Unit(main, kernel_files, flags, runtime=runtime_file), source) as file:
            return {name: Kernel(file, name) for name in names}


def built_runtime(
    read: ReadSource, source: str, flags: Sequence[str] = ()
) -> AbstractContextManager[Path]:
    """Compiles the emulator's runtime or the simulator, unless the cache has it."""
    _check_host()
    main, files = f'#include "{source}"\n', _with_includes(read, source)
    return _built(_Unit(main, files, (*_FLAGS, "-O2", *flags), uses_libc=True), source)


@cache
def _check_host() -> None:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise DeviceError(f"the emulator needs Linux on x86-64, not {platform.platform()}")
    if missing := _CPU_FEATURES.difference(Path("/proc/cpuinfo").read_text().split()):
        raise DeviceError(f"the emulator needs a CPU with {', '.join(sorted(missing))}")


def _with_includes(read: ReadSource, *roots: str) -> dict[str, bytes]:
    """These files and all that they may include. The compiler is shown no others."""
    files: dict[str, bytes] = {}

    def add(path: str) -> bool:
        if path in files:
            return True
        if path.startswith(("/", "../")) or (text := read(path)) is None:
            return False
        files[path] = text
        for name in _INCLUDE.findall(text):
            for folder in (posixpath.dirname(path), *_INCLUDE_FOLDERS):
                if add(posixpath.normpath(posixpath.join(folder, name.decode()))):
                    break
        return True

    for root in roots:
        if not add(posixpath.normpath(root)):
            raise LibraryError(f"the emulator needs {root}, which is not among the sources")
    return files


@contextmanager
def _built(unit: _Unit, title: str) -> Iterator[Path]:
    """The file stays until the block ends. Once it is loaded, nothing needs it."""
    name = unit.file_name()
    with entry("emulator", name.removesuffix(".so")) as folder:
        try:
            if not _is_whole(folder / name):
                _compile(unit, title, folder / name)
        except OSError as error:
            raise BuildError(f"cannot compile {title} for the emulator: {error}") from None
        yield folder / name


def _is_whole(file: Path) -> bool:
    """It ends in the digest of the rest. Loading one that was cut short would kill the process."""
    content = file.read_bytes() if file.exists() else b""
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


def _compile(unit: _Unit, title: str, file: Path) -> None:
    with tempfile.TemporaryDirectory(dir=file.parent) as name:
        folder = Path(name)
        for path, text in {**unit.files, _MAIN: unit.main.encode()}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(text)
        for command in _commands(unit, file.name):
            if (done := locks.run(command, cwd=folder)).returncode:
                raise BuildError(f"{title} does not compile for the emulator:\n{done.stderr}")
        content = (folder / file.name).read_bytes()
        (folder / file.name).write_bytes(content + hashlib.sha256(content).digest())
        (folder / file.name).replace(file)


def _commands(unit: _Unit, output: str) -> list[list[str]]:
    from hipkiln.toolchain.compilers import bundled_zig

    zig = bundled_zig()
    compile_ = [str(zig), "clang", *unit.flags, "-c", _MAIN, "-o", "main.o"]
    if unit.uses_libc:
        libc = [zig.parent / "lib/libc/include" / folder for folder in _LIBC_FOLDERS]
        compile_ += [f"-isystem{folder}" for folder in (zig.parent / "lib/include", *libc)]
        compile_ += ["-D__GLIBC_MINOR__=17"]
    link = [str(zig), "ld.lld", "-shared", "-Bsymbolic", "-soname", output, "-o", output, "main.o"]
    return [compile_, link + ([str(unit.runtime)] if unit.runtime else [])]

"""Which compilers are installed, and which of them builds an arch."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from hipkiln.arches import Arch
from hipkiln.errors import BuildError, InputError, suggest
from hipkiln.library import locks

TOOLCHAINS = ("auto", "hipcc", "bundled")

Command = tuple[str, ...]


@dataclass(frozen=True)
class Compiler:
    name: str  # With its version: what the manifest records.
    path: str
    identity: str  # Changes whenever the same command may give other output.


@dataclass(frozen=True)
class Clang(Compiler):
    major: int
    device_compiler: Command
    assembler: Command
    linker: Command


@dataclass(frozen=True)
class HostCompiler(Compiler):
    compiler: Command
    linker: Command


@dataclass(frozen=True)
class Choice:
    compiler: Compiler  # A Clang for AMD arches, else nvcc.
    passed_over: str = ""  # Why an installed hipcc was not chosen.
    has_second: bool = False  # Whether the bundled clang retries an instance that compiles badly.


def bundled_zig() -> Path:
    """The executable of the ziglang wheel. `zig clang` is the bundled clang."""
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        raise BuildError("the bundled clang is missing; `pip install ziglang` provides it")
    return Path(package.origin).with_name("zig")


class Compilers:
    """Looks for each compiler once, when first asked. One that is absent raises BuildError."""

    def choose(self, arch: Arch, toolchain: str = "auto") -> Choice:
        if toolchain not in TOOLCHAINS:
            raise InputError(f"unknown toolchain {toolchain!r}; {suggest(toolchain, TOOLCHAINS)}")
        if arch.platform == "nvidia":
            return Choice(self.nvcc)
        if toolchain == "hipcc":
            if reason := _too_old(self.hipcc, arch):
                raise InputError(f"{reason}; use a newer ROCm, or `--toolchain bundled`")
            return Choice(self.hipcc)
        reason = ""
        if toolchain == "auto" and _hipcc_path():
            found = self._hipcc
            reason = str(found) if isinstance(found, BuildError) else _too_old(found, arch)
            if not reason:
                return Choice(self.hipcc, has_second=bool(find_spec("ziglang")))
        try:
            return Choice(self.bundled, reason)
        except BuildError as error:
            raise BuildError(f"{reason}; {error}" if reason else str(error)) from None

    def why_not_hipcc(self, arches: Iterable[Arch]) -> str:
        """In one sentence, why an installed hipcc cannot build some of these."""
        if not _hipcc_path():
            return ""
        if isinstance(hipcc := self._hipcc, BuildError):
            return str(hipcc)
        newer = {arch.name: arch.min_clang for arch in arches if arch.min_clang > hipcc.major}
        if not newer:
            return ""
        return (
            f"hipcc drives clang {hipcc.major}, which is too old for {', '.join(newer)}; "
            f"clang {max(newer.values())} would do"
        )

    @cached_property
    def bundled(self) -> Clang:
        zig = str(bundled_zig())
        version, banner = _probe((zig, "clang", "--version"), _CLANG_VERSION)
        return Clang(
            name=f"bundled clang {version}",
            path=zig,
            identity=banner.partition("InstalledDir")[0],
            major=int(version.partition(".")[0]),
            device_compiler=(zig, "clang", "-x", "hip", "--offload-device-only"),
            assembler=(zig, "clang"),
            linker=(zig, "ld.lld"),
        )

    @property
    def hipcc(self) -> Clang:
        if isinstance(self._hipcc, BuildError):
            raise self._hipcc
        return self._hipcc

    @cached_property
    def _hipcc(self) -> Clang | BuildError:
        try:
            return _find_hipcc()
        except BuildError as error:
            return error

    @cached_property
    def nvcc(self) -> Compiler:
        wheels = find_spec("nvidia")
        folders = wheels.submodule_search_locations or [] if wheels else []
        path = _which("nvcc", *(Path(folder, "cu13", "bin") for folder in folders))
        if path is None:
            raise BuildError(
                "sm_90 needs nvcc, which is not on PATH; hipkiln's `nvcc` extra installs it"
            )
        version, banner = _probe((path, "--version"), r"release [\d.]+, V([\d.]+)")
        settings = _settings("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
        return Compiler(f"nvcc {version}", path, banner + settings)

    @cached_property
    def host(self) -> HostCompiler:
        """What compiles the dispatcher."""
        if find_spec("ziglang"):
            clang = self.bundled
            headers = Path(clang.path).parent / "lib" / "include"
            compiler = (clang.path, "clang", "-nostdinc", "-isystem", str(headers))
            return HostCompiler(clang.name, clang.path, clang.identity, compiler, clang.linker)
        path = _which("cc")
        if path is None:
            raise BuildError("the dispatcher needs `cc` on PATH, or `pip install ziglang`")
        version, banner = _probe((path, "--version"), r"(\d+\.\d+\.\d+)")
        return HostCompiler(f"cc {version}", path, banner, (path,), (path,))


# Without it hipcc guesses, and picks NVIDIA wherever nvcc exists.
ENVIRONMENT = {"HIP_PLATFORM": "amd"}

_CLANG_VERSION = r"clang version (\d+(?:\.\d+)*)"


def _too_old(hipcc: Clang, arch: Arch) -> str:
    if hipcc.major >= arch.min_clang:
        return ""
    return f"{arch} needs clang {arch.min_clang} or newer, and hipcc drives clang {hipcc.major}"


def _hipcc_path() -> str | None:
    return _which("hipcc", Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "bin"))


def _find_hipcc() -> Clang:
    path = _hipcc_path()
    if path is None:
        raise BuildError("hipcc is neither on PATH nor in ROCM_PATH")
    # Given no arch, hipcc would go looking for GPUs.
    version, banner = _probe((path, "--offload-arch=gfx90a", "--version"), _CLANG_VERSION)
    # hipcc links against the host's runtime, so its own clang and lld finish the listing.
    tools = Path(banner.partition("InstalledDir: ")[2].partition("\n")[0])
    return Clang(
        name=f"hipcc (clang {version})",
        path=path,
        identity=banner + _settings("HIPCC_COMPILE_FLAGS_APPEND"),
        major=int(version.partition(".")[0]),
        device_compiler=(path, "--genco"),
        assembler=(str(tools / "clang"),),
        linker=(str(tools / "ld.lld"),),
    )


def _which(program: str, *other_folders: Path) -> str | None:
    found = shutil.which(
        program, path=os.pathsep.join(map(str, [*os.get_exec_path(), *other_folders]))
    )
    return str(Path(found).absolute()) if found else None


def _settings(*variables: str) -> str:
    """The environment variables through which a user adds flags to a compiler."""
    return "".join(f"{name}={os.environ.get(name, '')}\n" for name in variables)


def _probe(command: Command, version_pattern: str) -> tuple[str, str]:
    """A compiler's version, and all that it printed."""
    try:
        run = locks.run(command, env=os.environ | ENVIRONMENT)
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from None
    found = re.search(version_pattern, run.stdout)
    if run.returncode or not found:
        last_line = (run.stderr.strip() or "no version").rpartition("\n")[2]
        raise BuildError(f"{command[0]} --version failed: {last_line}")
    return found[1], run.stdout

"""Stand-in programs and real compilers, for tests of builds."""

import shutil

from hipkiln.errors import BuildError
from hipkiln.toolchain.compilers import Compilers
from support.needs import needs

AWKWARD_NAME = """a b 'c' "d" $HOME $(touch ran) `x %s é #;&|*:\\\nz"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def needs_nvcc():
    try:
        Compilers().nvcc  # noqa: B018
    except BuildError as error:
        needs(False, str(error))


def give_hipcc_clang(version, folder, monkeypatch):
    """Debian's hipcc runs `clang++-15` from HIP_CLANG_PATH."""
    clang = shutil.which(f"clang-{version}")
    needs(shutil.which("hipcc") and clang, f"needs hipcc and clang-{version}")
    folder.mkdir(exist_ok=True)
    for name in ("clang", "clang++", "clang-15", "clang++-15"):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(clang)
    monkeypatch.setenv("HIP_CLANG_PATH", str(folder))

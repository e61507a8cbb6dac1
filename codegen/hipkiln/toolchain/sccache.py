"""Makes a kernel's compilation look like one that sccache knows.

sccache passes by any command with `-S`, and cannot tell what `zig clang` is. So it is shown a
script that takes plain `-c` commands. It hashes that script's text as the compiler's identity.
"""

import shlex
import subprocess
from collections.abc import Iterable
from pathlib import Path

from hipkiln.toolchain.compilers import Command
from hipkiln.toolchain.hashes import hash_of

_FOLDER = "sccache"
_SCRIPT = """\
#!/bin/sh
# For the compiler {identity}. Its path is left out, so that other machines share results.
for word do
  shift
  case $word in -c) set -- "$@" -S ;; -x | c++) ;; *) set -- "$@" "$word" ;; esac
done
exec "$HIPKILN_COMPILER" {arguments} -x hip "$@"
"""


def is_launcher(launcher: Command) -> bool:
    return any(Path(word).name == "sccache" for word in launcher)


def script(compiler: Command, identity: str) -> str:
    return _SCRIPT.format(identity=hash_of(identity), arguments=shlex.join(compiler[1:]))


def command(launcher: Command, compiler: Command, script: str, source: str, output: str) -> Command:
    compile_ = (f"./{_path(script)}", "-x", "c++", "-c", source, "-o", output)
    return ("env", f"HIPKILN_COMPILER={compiler[0]}", *launcher, *compile_)


def prepare(launcher: Command, scripts: Iterable[str], work: Path) -> None:
    for text in set(scripts):
        file = work / _path(text)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
    # A server that a compile step started would inherit the folder's lock, and keep it. This query
    # starts one only if none runs, unlike --start-server. A failure comes again in the first step.
    quiet = subprocess.DEVNULL
    subprocess.run((*launcher, "--dist-status"), stdin=quiet, stdout=quiet, stderr=quiet)


def _path(script: str) -> str:
    return f"{_FOLDER}/{hash_of(script)}/clang++"

"""The file that HIPKILN_LOG names: a line for each distinct problem that a program ran.

    v1 attention --heads=32 --seqlen-q=2048 --causal # attn_bf16_d128_...

Each line bears the version, and is appended whole or not at all, so processes may share a file.
"""

import errno
import fcntl
import io
import logging
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hipkiln.errors import InputError
from hipkiln.library import locks
from hipkiln.library.limited_read import read_limited
from hipkiln.ops.flags import Tally, read_problem
from hipkiln.ops.problem import Problem

VERSION = "v1"
MAX_FILE_BYTES = 64 << 20
MAX_LINE_CHARACTERS = 1 << 20

_LIMIT = f"the limit of {MAX_FILE_BYTES >> 20} MiB for a log"


def line(problem: Problem, instances: Iterable[str]) -> str:
    return " ".join([VERSION, *problem.flags, "#", *instances]) + "\n"


def append(path: Path, text: str) -> None:
    """Raises OSError, and then leaves the file as it was: half a line may read as a whole one."""
    content = text.encode(errors="replace")
    with locks.private(lambda: _open(path)) as file:
        if not content or not stat.S_ISREG(os.fstat(file).st_mode):
            return _write(file, content)
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)
        size_bytes = os.fstat(file).st_size
        if size_bytes and not _ends_a_line(path, size_bytes):
            content = b"\n" + content
        if size_bytes + len(content) > MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, f"it has reached {_LIMIT}")
        try:
            _write(file, content)
        except OSError:
            os.ftruncate(file, size_bytes)
            raise


def _open(path: Path) -> int:
    """Without blocking, so that a pipe that nobody reads holds up no call."""
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)


def _write(file: int, content: bytes) -> None:
    while content:
        content = content[os.write(file, content) :]


def _ends_a_line(path: Path, size_bytes: int) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return os.pread(file.fileno(), 1, size_bytes - 1) == b"\n"
    return False


def lines(path: Path) -> Iterator[str]:
    content = read_limited(path, MAX_FILE_BYTES, f"is over {_LIMIT}; remove some of its lines")
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace")


def read(path: Path) -> dict[str, Problem]:
    """The distinct problems, each under the name `FILE:LINE` of its first line."""
    names: dict[Problem, str] = {}
    seen, tally = {""}, Tally()
    previous = ""
    for number, each in enumerate(lines(path), 1):
        # hipkiln ends each line with a comment and a newline. A hand-written log may have neither.
        if "#" in previous and each.strip() and not {"#", "\n"} & set(each):
            logging.getLogger("hipkiln").warning(
                "%s:%d has no `#` and no newline, so it may have been cut short", path, number
            )
        previous = each
        if (text := each.partition("#")[0].strip()) in seen:
            continue
        seen.add(text)
        try:
            names.setdefault(tally.count(_problem(text)), f"{path}:{number}")
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    if not names:
        raise InputError(f"{path} has no logged calls")
    return {name: problem for problem, name in names.items()}


def _problem(text: str) -> Problem:
    if len(text) > MAX_LINE_CHARACTERS:
        raise InputError(f"the line is over the limit of {MAX_LINE_CHARACTERS:,} characters")
    if "\0" in text or "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError("this is not UTF-8 text; if the log is compressed or UTF-16, convert it")
    version, *words = text.split()
    if version != VERSION:
        raise InputError(f"this hipkiln reads lines that start with {VERSION}")
    return read_problem(words)

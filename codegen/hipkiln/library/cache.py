"""The user's cache: what hipkiln compiles on demand, and what it remembers.

It has a folder for each kind of thing, and in that a folder for each entry. A process that uses an
entry shares a lock on it, and only an entry that nobody has locked is ever removed.
"""

import atexit
import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from hipkiln.errors import BuildError, InputError
from hipkiln.library.locks import open_lock_file

KINDS = ("on-demand", "dispatcher", "emulator", "verified", "tune", "soak", "report")
LIMIT_VARIABLE = "HIPKILN_CACHE_MB"

_DEFAULT_LIMIT_MB = 2000
_TRIM_EVERY_S = 60  # Measuring the cache visits each of its files.
_MOST_TRIES = 1000
_IN_USE = ".in-use"
_TRIMMED = ".trimmed"

Made = TypeVar("Made")

_kept = ExitStack()
atexit.register(_kept.close)


class Entry(NamedTuple):
    last_used: float
    path: Path
    size_bytes: int


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "hipkiln"


def cache_folder(kind: str) -> Path:
    """Made if need be. The cache holds code, so only its user, or root, may have written it."""
    folder = root()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        facts = folder.stat()
        if facts.st_uid == os.geteuid():
            if facts.st_mode & 0o077 and os.access(folder, os.W_OK):
                folder.chmod(0o700)
        elif facts.st_uid != 0 or facts.st_mode & 0o022:
            raise unusable("it belongs to another user")
        (folder / kind).mkdir(exist_ok=True)
    except OSError as error:
        raise unusable(error.strerror) from None
    return folder / kind


def unusable(cause: object) -> BuildError:
    return BuildError(
        f"cannot use the cache {root()}: {cause}; set XDG_CACHE_HOME to a folder of your own"
    )


@contextmanager
def entry(kind: str, name: str) -> Iterator[Path]:
    """An entry's folder, made if need be, and safe from removal until the block ends."""
    folder = cache_folder(kind) / name
    is_new = not folder.exists()
    try:
        lock = _hold(folder)
    except OSError as error:
        raise unusable(error.strerror) from None
    try:
        with suppress(OSError):  # A read-only cache stays as it is.
            os.utime(folder)
            if is_new:
                _trim_now_and_then()
        yield folder
    finally:
        os.close(lock)
        with suppress(OSError):
            if is_new and [*folder.iterdir()] == [folder / _IN_USE]:  # Nothing came of it.
                _remove(folder)


def kept_entry(kind: str, name: str) -> Path:
    """Like `entry`, until the process ends."""
    return _kept.enter_context(entry(kind, name))


def mended(make: Callable[[], Made], *folders: Path) -> Made:
    """Calls `make`, and if that refuses, empties the folders and calls it again.

    A build will not replace a file that it takes for somebody else's. In the cache, such a file is
    only damage.
    """
    try:
        return make()
    except InputError:
        for path in [path for folder in folders for path in folder.glob("*")]:
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name != _IN_USE:
                path.unlink()
        return make()


def limit_bytes() -> int:
    text = os.environ.get(LIMIT_VARIABLE, "").strip() or str(_DEFAULT_LIMIT_MB)
    if not text.isdecimal() or len(text) > 12:
        raise InputError(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not {text!r}")
    return int(text) * 10**6


def entries() -> list[Entry]:
    """The least recently used comes first. In hipkiln 0.1.0, some were plain files."""
    found = []
    for path in (path for kind in KINDS for path in root().glob(f"{kind}/*")):
        with suppress(FileNotFoundError):
            if path.suffix != ".lock":
                found.append(Entry(path.lstat().st_mtime, path, _size_bytes(path)))
    return sorted(found)


def trim(to_bytes: int) -> None:
    """Removes entries, the least recently used first, until the rest fit or are in use."""
    found = entries()
    excess = sum(each.size_bytes for each in found) - to_bytes
    for each in found:
        if excess > 0 or not to_bytes:
            with suppress(BlockingIOError, FileNotFoundError):
                _remove(each.path)
                excess -= each.size_bytes


def _trim_now_and_then() -> None:
    limit, stamp = limit_bytes(), root() / _TRIMMED
    if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _TRIM_EVERY_S:
        stamp.touch()
        trim(limit)


def _hold(folder: Path) -> int:
    """Makes the folder and locks it.

    A forked child shares the lock, as it should: it has all that its parent had loaded.
    """
    for _ in range(_MOST_TRIES):
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
        with suppress(FileNotFoundError):  # It was removed meanwhile.
            return _lock(folder, fcntl.LOCK_SH)
    raise unusable(f"{folder} keeps disappearing")


def _lock(folder: Path, how: int) -> int:
    lock = open_lock_file(folder / _IN_USE)
    try:
        fcntl.flock(lock, how)
        if not os.path.samestat(os.fstat(lock), (folder / _IN_USE).stat()):
            raise FileNotFoundError
    except BaseException:
        os.close(lock)
        raise
    return lock


def _remove(path: Path) -> None:
    """A folder goes by one rename, so nobody finds half of it."""
    if not stat.S_ISDIR(path.lstat().st_mode):  # It raises if the folder is gone for a moment.
        return path.unlink()
    lock = _lock(path, fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        doomed = path.rename(path.with_name(f"removed-{os.urandom(8).hex()}"))
    finally:
        os.close(lock)
    shutil.rmtree(doomed, ignore_errors=True)


def _size_bytes(path: Path) -> int:
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    size_bytes = 0
    for inner in path.iterdir():
        with suppress(FileNotFoundError):
            size_bytes += _size_bytes(inner)
    return size_bytes

"""Keeps a folder's generated files up to date, beside files that belong to someone else.

A ledger in the folder lists what hipkiln wrote, with digests. A listed file is overwritten even
if it was edited, but deleted only if it was not. Links inside the folder are never followed.
"""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from hipkiln.errors import InputError
from hipkiln.library.manifest import PRIVATE_FOLDER

LEDGER_NAME = ".hipkiln-ledger"
LEDGER_VERSION = 1

_Ledger = set[tuple[str, str]]  # Paths and digests. A path has two while it is being rewritten.


@dataclass
class Changes:
    """Relative paths."""

    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    abandoned: list[str] = field(default_factory=list)  # No longer wanted, but edited: left alone.


def sync(folder: Path, files: Mapping[str, str], keeps_others: bool = False) -> Changes:
    """Make `folder` hold `files` (relative path -> text), touching only what differs.

    With `keeps_others`, it leaves the files of earlier runs that are not among these.
    """
    before, after = _read_ledger(folder), _ledger_of(files)
    changes = _compare(folder, files, before)
    if keeps_others:
        changes.removed, after = [], before | after
    # Claim the files before writing them, so that the next run can finish an interrupted one.
    if not after <= before:
        _replace(folder / LEDGER_NAME, _ledger_text(before | after))
    for path in changes.removed:
        (folder / path).unlink()
        with contextlib.suppress(OSError):  # Up to the first folder that is not empty.
            for parent in PurePosixPath(path).parents[:-1]:
                (folder / parent).rmdir()
    for path in changes.written:
        _replace(folder / path, files[path])
    if not before <= after:
        _replace(folder / LEDGER_NAME, _ledger_text(after))
    return changes


def drift(folder: Path, files: Mapping[str, str]) -> dict[str, tuple[str | None, str | None]]:
    """What `sync` would change: by path, the text before and after. None is no file."""
    before, after = _read_ledger(folder), _ledger_of(files)
    changes = _compare(folder, files, before)
    texts = {path: files.get(path) for path in sorted(changes.written + changes.removed)}
    if not texts and before != after:  # Otherwise its lines would only repeat the news.
        texts = {LEDGER_NAME: _ledger_text(after)}
    return {path: (_text_of(folder / path), text) for path, text in texts.items()}


def _text_of(file: Path) -> str | None:
    return file.read_bytes().decode(errors="replace") if file.exists() else None


def _compare(folder: Path, files: Mapping[str, str], ledger: _Ledger) -> Changes:
    """Raises InputError if anything that hipkiln did not write is in the way."""

    @cache
    def obstacle_at(path: str) -> str | None:
        """The first part of a relative path that exists and is not a real folder."""
        if not path:
            return None
        above = obstacle_at(path.rpartition("/")[0])
        return above or (None if _file_type(folder / path) in (None, stat.S_IFDIR) else path)

    changes = Changes()
    obstacles = set()
    listed = {path for path, _ in ledger}
    for path in sorted(listed | files.keys()):
        obstacle = obstacle_at(path.rpartition("/")[0])
        kind = None if obstacle else _file_type(folder / path)
        content = (folder / path).read_bytes() if kind == stat.S_IFREG else None
        if path not in files:
            if content is not None:
                unedited = (path, _digest(content)) in ledger
                (changes.removed if unedited else changes.abandoned).append(path)
        elif obstacle:
            obstacles.add(obstacle)
        elif content != files[path].encode():
            if kind is None or (kind == stat.S_IFREG and path in listed):
                changes.written.append(path)
            else:
                obstacles.add(path)
    if obstacles:
        raise InputError(
            "hipkiln did not write these and will not replace them; move them, or choose another "
            "folder:" + "".join(f"\n  {folder / path}" for path in sorted(obstacles))
        )
    return changes


def _file_type(file: Path) -> int | None:
    try:
        return stat.S_IFMT(file.lstat().st_mode)
    except FileNotFoundError:
        return None


def _replace(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".hipkiln-{os.urandom(8).hex()}")
    try:
        partial.write_bytes(text.encode())
        partial.replace(file)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _stays_inside(path: str) -> bool:
    return path.isprintable() and not {"", ".", "..", LEDGER_NAME} & set(path.split("/"))


def _ledger_of(files: Mapping[str, str]) -> _Ledger:
    for path in files:
        if not _stays_inside(path):
            raise InputError(f"{path!r} is not a plain path inside the output folder")
    return {(path, _digest(text.encode())) for path, text in files.items()}


def _ledger_text(ledger: Iterable[tuple[str, str]]) -> str:
    rows = "".join(f"{digest} {path}\n" for path, digest in sorted(ledger))
    return f"hipkiln ledger {LEDGER_VERSION}\n{rows}"


def _read_ledger(folder: Path) -> _Ledger:
    file = folder / LEDGER_NAME
    try:
        header, *rows = file.read_text(encoding="utf-8", errors="replace").splitlines() or [""]
    except FileNotFoundError:
        return set()
    except NotADirectoryError:
        raise InputError(f"{folder} is not a folder") from None
    is_private = folder.name == PRIVATE_FOLDER
    remedy = f"delete {folder}" if is_private else "restore it, or generate into an empty folder"
    version = re.fullmatch(r"hipkiln ledger ([0-9]{1,9})", header)
    if not version:
        raise InputError(f"{file}:1: the ledger of generated files is damaged; {remedy}")
    if int(version[1]) > LEDGER_VERSION:
        raise InputError(
            f"{file} has version {version[1]}, and this hipkiln reads up to {LEDGER_VERSION}; "
            "upgrade hipkiln, or generate into an empty folder"
        )
    ledger = set()
    for line, row in enumerate(rows, 2):
        match = re.fullmatch(r"([0-9a-f]{16}) (.+)", row)
        if not match or not _stays_inside(match[2]):
            raise InputError(f"{file}:{line}: the ledger of generated files is damaged; {remedy}")
        ledger.add((match[2], match[1]))
    return ledger

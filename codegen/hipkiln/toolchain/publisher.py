"""Writes a library folder so that a reader always finds one whole library there.

Files are published under names that hold their hash, and renaming the manifest into place is the
only commit. A ledger records each file before it appears, and only what the ledger lists, with the
bytes it lists, is ever deleted.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hipkiln.errors import BuildError, InputError, LibraryError
from hipkiln.library import manifest
from hipkiln.library.locks import file_lock
from hipkiln.library.manifest import PRIVATE_FOLDER, Manifest, StoredFile
from hipkiln.toolchain.hashes import name_hash

HEADER = "hipkiln.h"
HEADER_SOURCE = f"dispatch/{HEADER}"

_LEDGER = "published-v1.json"


@contextmanager
def publishing(folder: Path, on_wait: Callable[[], None] | None = None) -> Iterator["Publisher"]:
    """Takes the folder for one build."""
    try:
        if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
            raise InputError(f"cannot build into {folder}: it is not a folder")
        _refuse_foreign_manifest(folder)  # Before anything at all is written.
        private = _inside(folder, PRIVATE_FOLDER)
        private.mkdir(parents=True, exist_ok=True)
        with file_lock(private / "lock", on_wait) as lock:
            (private / ".gitignore").write_text("*\n")
            yield Publisher(folder, lock)
    except OSError as error:
        raise BuildError(f"cannot build into {folder}: {error}") from error


class Publisher:
    def __init__(self, folder: Path, lock: int) -> None:
        self.folder = folder
        self.private = folder / PRIVATE_FOLDER
        self.lock = lock
        self.previous = _manifest_if_whole(folder)
        self._previous_files = files_of(self.previous) if self.previous else set()
        self._ledger = self._read_ledger() | self._previous_files
        self._pending: dict[StoredFile, Path] = {}
        self._unhashed: set[str] = set()
        self._pending_folder = self.private / "pending"
        shutil.rmtree(self._pending_folder, ignore_errors=True)
        self._pending_folder.mkdir()

    def add(self, path: str, content: bytes) -> StoredFile:
        """Sets a file aside for `publish`, unless the folder has it already."""
        file = StoredFile(path, _sha256(content))
        if _content(self.folder / path) != content:
            self._pending[file] = self._pending_folder / str(len(self._pending))
            self._pending[file].write_bytes(content)
        return file

    def add_hashed(self, stem: str, suffix: str, content: bytes) -> StoredFile:
        return self.add(f"{stem}-{name_hash(content)}{suffix}", content)

    def add_unhashed(self, name: str, content: bytes) -> StoredFile:
        """A file with a fixed name, which could be somebody else's."""
        found = _content(self.folder / name)
        if found and found != content and StoredFile(name, _sha256(found)) not in self._ledger:
            raise _in_the_way(self.folder / name)
        self._unhashed.add(name)
        return self.add(name, content)

    def read(self, file: StoredFile) -> bytes:
        """The bytes of a file that was added."""
        return self._pending.get(file, self.folder / file.path).read_bytes()

    def publish(self) -> None:
        """Moves the pending files into the folder. No manifest names them yet."""
        self._write_ledger(self._ledger | set(self._pending))
        while self._pending:
            self._move_in(*self._pending.popitem())

    def commit(self, new: Manifest) -> None:
        """Publishes a library. The one before it stays whole, for processes that still use it."""
        # A file with no hash in its name waits until its library is the current one.
        waiting = {f: self._pending.pop(f) for f in list(self._pending) if f.path in self._unhashed}
        self._ledger |= set(waiting)
        self.publish()
        self._replace(self.folder / manifest.FILE_NAME, new.to_json().encode())
        for file, pending in waiting.items():
            self._move_in(file, pending)
        kept = files_of(new) | self._previous_files
        self._delete(self._ledger - kept)
        self._write_ledger(kept)

    def _move_in(self, file: StoredFile, pending: Path) -> None:
        path = Path(file.path)
        _inside(self.folder, str(path.parent)).mkdir(parents=True, exist_ok=True)
        pending.replace(self.folder / path)

    def _delete(self, files: Iterable[StoredFile]) -> None:
        for file in files:
            with suppress(InputError):  # It is gone, was edited, or is not in this folder.
                path = _inside(self.folder, file.path)
                file.read(self.folder)
                path.unlink()
                with suppress(OSError):  # At the first folder that is not empty.
                    for parent in Path(file.path).parents[:-1]:
                        (self.folder / parent).rmdir()

    def _read_ledger(self) -> set[StoredFile]:
        try:
            return {StoredFile(*file) for file in json.loads((self.private / _LEDGER).read_bytes())}
        except (FileNotFoundError, ValueError, TypeError):
            return set()

    def _write_ledger(self, files: set[StoredFile]) -> None:
        self._ledger = files
        entries = sorted((file.path, file.sha256) for file in files)
        self._replace(self.private / _LEDGER, json.dumps(entries).encode())

    def _replace(self, path: Path, content: bytes) -> None:
        if _content(path) != content:
            pending = self._pending_folder / path.name
            pending.write_bytes(content)
            pending.replace(path)


def files_of(library: Manifest) -> set[StoredFile]:
    files = {library.dispatcher, *library.sources.values(), *library.c_package}
    if header := library.sources.get(HEADER_SOURCE):
        files.add(StoredFile(HEADER, header.sha256))
    for instance in library.instances:
        files |= {instance.code_object, instance.listing}
    return files


def _manifest_if_whole(folder: Path) -> Manifest | None:
    with suppress(LibraryError):
        return Manifest.read(folder)
    return None


def _refuse_foreign_manifest(folder: Path) -> None:
    """A damaged manifest of hipkiln's own is no obstacle: building again is its remedy."""
    file = folder / manifest.FILE_NAME
    found = _content(file)
    if found and found.strip(b"\0") and b'"hipkiln_version"' not in found:
        raise _in_the_way(file)


def _in_the_way(file: Path) -> InputError:
    return InputError(
        f"hipkiln did not write {file} and will not replace it; move it, or choose another folder"
    )


def _inside(folder: Path, path: str) -> Path:
    if not (folder / path).resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder / path} leads out of {folder}; build into another folder")
    return folder / path


def _content(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return None
    except (IsADirectoryError, NotADirectoryError):
        raise _in_the_way(next(p for p in (file, *file.parents) if p.exists())) from None


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

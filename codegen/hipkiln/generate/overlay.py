"""`--templates DIR`: a kernel writer's files, laid over the shipped templates."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from types import MappingProxyType

from hipkiln.errors import InputError

# Text by path, as under the shipped `templates/`.
Overlay = Mapping[str, str]
NO_OVERLAY: Overlay = MappingProxyType({})

SOURCE_FOLDERS = ("include", "dispatch", "emulator")  # Their files are used as they are.

_SUFFIXES = (".h", ".hpp", ".inc", ".c", ".cpp", ".hip", ".j2")
_RENAMED = {  # Paths of hipkiln 0.1.0, without their suffixes, and what they are now.
    "attention/staged": "attention/baseline",
    "attention/opposed": "attention/persistent",
    "attention/interleaved": "attention/direct_k",
    "attention/woven": "attention/interleaving",
    "gemm/staged": "gemm/prefetched",
    **{f"gemm_fp8/{name}": f"gemm/{name}" for name in ("call", "cost", "select", "tuned")},
    "tile/staging": "tile/prefetch",
    "tile/slabs": "tile/segments",
}
_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)


def read(folder: Path, shipped: Collection[str]) -> Overlay:
    """Refuses a file that no build would read, since an edit to it would seem to change nothing."""
    files = {}
    for file in sorted(folder.rglob("*")):
        path = file.relative_to(folder).as_posix()
        if file.suffix in _SUFFIXES and "/." not in f"/{path}":
            files[path] = _text(file, path)
    for path in files:
        for old, new in _RENAMED.items():
            if path not in shipped and (now := path.replace(f"{old}.", f"{new}.")) in shipped:
                raise InputError(f"{folder / path} is now {now}; make your edit in that file")
        if path not in shipped and not _is_addition(PurePosixPath(path), files):
            likely = [other for other in shipped if other.endswith(f"/{Path(path).name}")]
            likely = likely or get_close_matches(path, shipped, n=1)
            hint = f"; did you mean {' or '.join(likely)}?" if likely else ""
            raise InputError(
                f"{folder / path} replaces no shipped template, and is not a file under include/ "
                f"that another of yours includes{hint}"
            )
    return files


def unemulated(files: Overlay, shipped: Collection[str]) -> dict[str, str]:
    """The headers that the emulator replaces, each with the file that replaces it."""
    twins = {path: re.sub("^include/", "emulator/", path) for path in files}
    return {path: twin for path, twin in twins.items() if twin != path and twin in shipped}


def _text(file: Path, path: str) -> str:
    if not _PLAIN_PATH.fullmatch(path):
        raise InputError(f"{file}: a template's path may hold only letters, digits and ._+-")
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {file}: {error}") from None


def _is_addition(path: PurePosixPath, files: Overlay) -> bool:
    """Whether a build would read this file, though it replaces none."""
    if path.parts[0] == "dispatch" and path.suffix == ".c":
        return True  # Each of these is compiled.
    named = re.compile(rf"""["'</]{re.escape(path.name)}["'>]""")
    in_reach = path.suffix == ".j2" or path.parts[0] in SOURCE_FOLDERS
    return in_reach and any(named.search(text) for text in files.values())
